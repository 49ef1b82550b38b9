"""Ordered, bounded concurrency for the stages of a pipeline."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import repeat, takewhile


@contextmanager
def open_thread_pool(worker_count: int) -> Iterator[Executor]:
    """Open a thread pool. On exit, it waits for running tasks and cancels the queued ones."""
    pool = ThreadPoolExecutor(worker_count)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], worker_count: int, buffer_size: int
) -> Generator[R]:
    """Yield `function(item)` in order, at most `buffer_size` items ahead. Closing the generator joins its threads."""
    with open_thread_pool(worker_count) as pool:
        yield from pool.map(function, items, buffersize=buffer_size)


def prefetch_items[T](items: Iterable[T], buffer_size: int = 3) -> Generator[T]:
    """Yield `items`, iterating them on a separate thread, at most `buffer_size` items ahead."""
    singletons = ([item] for item in items)
    with closing(map_in_threads(lambda _: next(singletons, []), repeat(None), 1, buffer_size)) as results:
        for (item,) in takewhile(bool, results):
            yield item
