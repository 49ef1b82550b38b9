"""Errors that are shown to the user as one line."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_FATAL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


class MediaError(Exception):
    """An error in a file, stream or device: `MediaError(name, cause)`, or `MediaError(message)`.

    Attributes:
        is_fatal: Whether every later file of a batch would fail too, as on a full disk.
    """

    is_fatal = False

    def __init__(self, *parts: str | os.PathLike[str]) -> None:
        # Formatted at once: a `Path` from a Dask worker cannot be unpickled on another platform.
        super().__init__(": ".join([*map(format_path, parts[:-1]), str(parts[-1])]))


class UsageError(Exception):
    """Invalid arguments, regardless of file contents."""


class StdoutClosed(Exception):
    """The reader of stdout, such as `head`, closed the pipe."""


def format_path(path: str | os.PathLike[str]) -> str:
    """Return `path` as one printable line, with control characters and undecodable bytes escaped."""
    text = os.fsencode(path).decode(errors="backslashreplace")
    return "".join(repr(char)[1:-1] if char < " " or char == "\x7f" else char for char in text)


@contextmanager
def wrap_errors(name: str | os.PathLike[str], *error_types: type[Exception]) -> Iterator[None]:
    """Convert an `OSError`, or one of `error_types`, to a `MediaError` for `name`."""
    caught_types: tuple[type[Exception], ...] = (OSError, *error_types)
    try:
        yield
    except caught_types as error:
        wrapped = MediaError(name, getattr(error, "strerror", None) or str(error).partition("\n")[0])
        wrapped.is_fatal = getattr(error, "errno", None) in _FATAL_ERRNOS
        raise wrapped from error


@contextmanager
def wrap_stdout_errors() -> Iterator[None]:
    """Like `wrap_errors`, for a write to stdout. A closed pipe raises `StdoutClosed`."""
    with wrap_errors("standard output"):
        try:
            yield
        except OSError as error:
            if isinstance(error, ConnectionError) or (sys.platform == "win32" and error.errno == errno.EINVAL):
                raise StdoutClosed from error
            raise
