"""Poll for a condition, so that tests do not depend on the machine's speed."""

import time

WAIT_TIMEOUT = 120  # seconds: includes compiling the kernels


def wait_until(condition, sleep=time.sleep):
    """Return the first true value of `condition`."""
    deadline = time.monotonic() + WAIT_TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition is still false after {WAIT_TIMEOUT} s"
        sleep(0.005)
    return value
