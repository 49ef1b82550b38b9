"""glibc malloc tuning. Per-thread arenas retain freed memory: 150 MB, with new threads for each source."""

import ctypes
import sys

_M_ARENA_MAX = -8  # from malloc.h
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")


def use_single_arena() -> None:
    """Make all threads started from now on allocate from one arena."""
    if _LIBC and _IS_GLIBC:
        _LIBC.mallopt(_M_ARENA_MAX, 1)


def trim_heap() -> None:
    """Return free heap pages to the operating system, for example after closing a codec."""
    if _LIBC and _IS_GLIBC:
        _LIBC.malloc_trim(0)
