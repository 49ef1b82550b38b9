import threading
import time

from sidelong.concurrency import CPU_COUNT, map_in_threads


def test_pool_leaves_one_core_to_calling_thread():
    def get_thread(_):
        time.sleep(0.002)
        return threading.current_thread()

    threads = set(map_in_threads(get_thread, range(20 * CPU_COUNT), CPU_COUNT + 2))
    assert len(threads) <= max(CPU_COUNT, 2)
