"""The thread pool that all detectors share. Numba's `parallel=True` can abort when it is called from two threads."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache

CPU_COUNT = os.process_cpu_count() or 1


@cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """Return this process's pool: one inherited through `fork` has no threads."""
    # The calling thread occupies one core. The executor adds a worker whenever none is idle, up to this limit.
    return ThreadPoolExecutor(max(1, CPU_COUNT - 1), thread_name_prefix="sidelong")


def _submit_task(task: Callable[[], None]) -> Future[None]:
    pool = _get_pool(os.getpid())
    try:
        return pool.submit(task)
    except KeyboardInterrupt:  # the pool may not have registered a new thread, which would block the exit
        _get_pool.cache_clear()
        pool.shutdown(wait=False)
        raise


def map_in_threads[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job], thread_count: int, stop_event: threading.Event | None = None
) -> list[Result]:
    """Return `function(job)` for each of `jobs`, computed on this thread and up to `thread_count - 1` others.

    The first exception, including `KeyboardInterrupt`, sets `stop_event` for long jobs to poll. It is raised when all
    threads have finished.
    """
    results: dict[int, Result] = {}
    errors: list[BaseException] = []
    futures: list[Future[None]] = []
    queue = enumerate(jobs)

    def run_and_capture_error(task: Callable[[], object]) -> None:
        try:
            task()
        except BaseException as error:
            errors.append(error)
            if stop_event:
                stop_event.set()

    def drain_queue() -> None:
        for index, job in queue:
            results[index] = function(job)

    def start_workers() -> None:
        worker_count = min(thread_count, len(jobs)) - 1
        with suppress(RuntimeError):  # the main thread has exited, so the pool is shut down: this thread does all jobs
            futures.extend(_submit_task(lambda: run_and_capture_error(drain_queue)) for _ in range(worker_count))
        drain_queue()

    run_and_capture_error(start_workers)
    for future in futures:
        while not (future.cancel() or future.done()):
            run_and_capture_error(future.result)
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(jobs))]
