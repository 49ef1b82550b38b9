"""Interleaved timing, which is unbiased on a machine whose speed drifts."""

from collections.abc import Callable, Mapping, Sequence
from time import perf_counter

import numpy as np


def time_call[T](function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    """Return the result and the duration in seconds. A function that runs in another process reports its own."""
    start_time = perf_counter()
    result = function(*arguments)
    return result, getattr(function, "last_duration", perf_counter() - start_time)


def measure_milliseconds(
    functions: Mapping[str, Callable[[np.ndarray], object]], images: Sequence[np.ndarray], round_count: int = 5
) -> dict[str, float]:
    """Return each function's mean over `images` of the median duration in `round_count` interleaved rounds."""
    seconds = np.empty((len(functions), round_count, len(images)))
    for round_index in range(round_count):
        for function_index, function in enumerate(functions.values()):
            function(images[-1])  # warm the CPU caches
            seconds[function_index, round_index] = [time_call(function, image)[1] for image in images]
    return dict(zip(functions, (1000 * np.median(seconds, 1).mean(1)).tolist(), strict=True))
