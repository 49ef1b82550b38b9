"""Atomic file writes."""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def write_atomically(path: Path, commit: Callable[[Path, Path], object] = Path.replace) -> Iterator[BinaryIO]:
    """Open a hidden temporary file that replaces `path` if the block succeeds, and is removed otherwise.

    Args:
        path: The target. Its parent directories are created.
        commit: Moves the finished temporary file, its first argument, to `path`, its second.
    """
    temporary_path = path.with_name(f"{_get_temporary_prefix(path)}{os.urandom(4).hex()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        commit(temporary_path, path)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def create_stale_file_remover(directory: Path) -> Callable[[Path], None]:
    """Return a function that removes the temporary files that a killed process left for one path under `directory`.

    Those of other paths may belong to a running process.
    """
    temporary_paths = list(directory.rglob(".sidelong-*.part"))

    def remove_stale_files(path: Path) -> None:
        for temporary_path in temporary_paths:
            if temporary_path.parent == path.parent and temporary_path.name.startswith(_get_temporary_prefix(path)):
                temporary_path.unlink(missing_ok=True)

    return remove_stale_files


def _get_temporary_prefix(path: Path) -> str:
    return f".sidelong-{zlib.crc32(os.fsencode(path.name)):08x}-"
