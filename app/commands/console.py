"""Console output: results on stdout; messages and progress on stderr."""

import re
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

lazy from tqdm import tqdm

from sidelong.app.errors import StdoutClosed, wrap_stdout_errors

_BAR_DELAY = 0.5  # seconds
_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {desc}, {remaining} left"
_COMPILE_NOTICE_DELAY = 3.0  # seconds: loading cached kernels takes less


def print_result(text: str) -> None:
    """Print `text` on stdout. If the pipe is closed, the command continues."""
    with suppress(StdoutClosed), wrap_stdout_errors():
        print(text, flush=True)


def print_message(message: str) -> None:
    """Print `message` on stderr, after the program's name. If stderr is unwritable, the command continues."""
    with suppress(OSError):
        print(f"sidelong: {message}", file=sys.stderr, flush=True)


def format_count(count: float, noun: str) -> str:
    """Return `count` and `noun`, pluralized: `1 face`, `1,200 faces`."""
    return f"{count:,} {noun if count == 1 else pluralize_noun(noun)}"


def pluralize_noun(noun: str) -> str:
    """Return the regular English plural of `noun`. One that is already plural, as class names often are, is kept."""
    if noun.lower().endswith(("ss", "us", "x", "ch", "sh")):
        return f"{noun}es"
    if re.search("[^aeiou]y$", noun):
        return f"{noun[:-1]}ies"
    return noun if noun.lower().endswith("s") else f"{noun}s"


def warm_up_with_notice(warm_up: Callable[[], None]) -> None:
    """If stderr is a terminal, call `warm_up`, and print a notice if it has to compile the kernels."""
    if sys.stderr.isatty():
        timer = threading.Timer(_COMPILE_NOTICE_DELAY, print_message, ["compiling the engine (first run only)"])
        timer.start()
        try:
            warm_up()
        finally:
            timer.cancel()


class ProgressBar(AbstractContextManager["ProgressBar"]):
    """A progress bar that is shown if `enabled` and stderr is a terminal, and erased on exit."""

    def __init__(self, enabled: bool = True) -> None:
        self._bar = None
        if enabled and sys.stderr.isatty():
            self._bar = tqdm(total=1, bar_format=_BAR_FORMAT, leave=False, miniters=0, delay=_BAR_DELAY)

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def set_progress(self, fraction: float, description: str) -> None:
        """Show `description` and the completed `fraction`, in [0, 1]."""
        if self._bar is not None:
            self._bar.set_description_str(description, refresh=False)
            self._bar.update(min(fraction, 0.9999) - self._bar.n)

    def print_message(self, message: str) -> None:
        """Print `message` on its own line, above the bar."""
        if self._bar is not None:
            self._bar.clear()
        print_message(message)
