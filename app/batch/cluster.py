"""A Dask cluster as an `Executor`."""

import logging
import operator
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from distributed import Client, KilledWorker
from distributed.client import ClosedClientError

from sidelong.app.errors import MediaError, wrap_errors

CONNECT_TIMEOUT = 10  # seconds


class ClusterExecutor(Executor):
    """Serializes each function once, not once per call, because it holds a model that is costly to unpickle.

    Attributes:
        thread_count: The total over all workers.
    """

    def __init__(self, client: Client) -> None:
        self.thread_count = sum(client.nthreads().values())
        self._client, self._executor = client, client.get_executor(pure=False)
        # A task is recomputed after the loss of its worker; scattered data is not.
        self._upload_function = lru_cache(1)(lambda function: client.submit(lambda: function, pure=False))
        self._pending: dict[Future[Any], bool] = {}  # the thread that pops a future completes it
        threading.Thread(target=self._cancel_on_disconnect, name="cluster", daemon=True).start()

    def submit[R](self, function: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        """Schedule `function(*args, **kwargs)` on a worker."""
        remote_future = self._executor.submit(operator.call, self._upload_function(function), *args, **kwargs)
        future = Future[R]()

        def copy_outcome(_: object) -> None:
            if not self._pending.pop(future, False):
                return  # already cancelled by `_cancel_on_disconnect`
            if remote_future.cancelled():
                future.cancel()
            elif not future.set_running_or_notify_cancel():
                return  # cancelled by the caller
            elif error := remote_future.exception():
                future.set_exception(error)
            else:
                future.set_result(remote_future.result())

        self._pending[future] = True
        remote_future.add_done_callback(copy_outcome)
        return future

    def _cancel_on_disconnect(self) -> None:
        """Dask never completes a future whose result it was fetching when the scheduler disconnected."""
        while self._client.status != "closed" or self._pending:
            time.sleep(0.2)
            while self._client.status != "running" and self._pending:
                with suppress(KeyError):
                    self._pending.popitem()[0].cancel()


@contextmanager
def connect_cluster(address: str, on_message: Callable[[str], None]) -> Iterator[ClusterExecutor]:
    """Connect to the scheduler at `address`, and wait for a worker. Exiting cancels the pending tasks.

    Raises:
        MediaError: The scheduler is unreachable or disconnects, or the workers cannot run a task.
    """
    for name in ("distributed", "distributed.client", "tornado.application"):  # they log the errors raised below
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with wrap_errors(address, ValueError):
        client = Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
    try:
        if not client.nthreads():
            on_message("waiting for a worker to join the scheduler")
            client.wait_for_workers(1)
        yield ClusterExecutor(client)
    except (CancelledError, ClosedClientError) as error:
        raise MediaError(address, "the scheduler disconnected; --resume continues the batch") from error
    except KilledWorker as error:
        raise MediaError(address, "one file crashed every worker that processed it; see their logs") from error
    except ImportError as error:
        raise MediaError(address, f"a worker needs the same installation of Sidelong ({error})") from error
    finally:
        client.close()
