"""The decorators that compile kernels."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numpy.typing import NDArray

from sidelong.kernels.cache import KernelCache

type Array = NDArray[Any]

# Kernels allocate nothing, so they need no reference counting, which would cost run time and compile time.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    compiled = njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no cache directory is writable: compile in every process
        compiled._cache = KernelCache(function)
    return compiled


def inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a small function that is inlined into the kernels that call it."""
    return njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)(function)
