"""Open and list input files, and write output files atomically without replacing an input."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from sidelong import check_regular_file, write_atomically
from sidelong.app.errors import MediaError, format_path, wrap_errors


def open_media(path: Path) -> BinaryIO:
    """Open a regular, non-empty file. Libraries get the file object, because they misinterpret some names."""
    with wrap_errors(path):
        if not check_regular_file(path):
            raise MediaError(path, "the file is empty")
        return path.open("rb")


def read_input(path: Path, max_bytes: int, description: str) -> bytes:
    """Read a regular file of at most `max_bytes`. `description` names the file type in the `MediaError`."""
    with wrap_errors(path):
        check_regular_file(path, max_bytes, f"{max_bytes / 10**6:g} MB for {description}")
        return path.read_bytes()


def stat_if_exists(path: Path) -> os.stat_result | None:
    """Return the status of `path`, or None if it is missing. Unlike `Path.exists`, raise on an overlong name."""
    with wrap_errors(path):
        try:
            return path.stat()
        except FileNotFoundError, NotADirectoryError:
            return None


def get_file_id(path: Path) -> int | str | None:
    """Return a value that all names of a file share, or None if `path` is inaccessible."""
    try:
        status = path.stat()
    except OSError:
        return None
    # Some Windows drives, such as network and cloud ones, report inode 0 for every file.
    return status.st_dev << 128 | status.st_ino if status.st_ino else os.path.normcase(os.path.realpath(path))


def expand_wildcards(names: Iterable[str]) -> list[str]:
    """Expand `*` and `?`, which Windows shells do not. An existing name, or one with no match, is kept as it is."""
    expanded = []
    for name in names:
        is_pattern = ("*" in name or "?" in name) and "://" not in name and not os.path.lexists(name)
        matches = glob.glob(name.replace("[", "[[]")) if is_pattern else []  # noqa: PTH207 - it may be absolute
        expanded += sort_naturally(matches) or [name]
    return expanded


def walk_directory(
    directory: Path, suffixes: tuple[str, ...], on_error: Callable[[MediaError], None] | None = None
) -> Iterator[str]:
    """Yield the relative paths of the files under `directory`, in natural order.

    Args:
        directory: The root. Hidden entries and symbolic links to directories are skipped.
        suffixes: The lowercase suffixes to include.
        on_error: Called for each unreadable directory. If None, the error is raised.
    """
    try:
        with wrap_errors(directory), os.scandir(directory) as entries:
            names = [e.name + os.sep * e.is_dir(follow_symlinks=False) for e in entries if not e.name.startswith(".")]
    except MediaError as error:
        if on_error is None:
            raise
        on_error(error)
        return
    for name in sort_naturally(names):
        if name.endswith(os.sep):
            yield from (name + child for child in walk_directory(directory / name, suffixes, on_error))
        elif name.lower().endswith(suffixes):
            yield name


def sort_naturally(names: Iterable[str]) -> list[str]:
    """Sort `names` case-insensitively, comparing digits as numbers: `2.jpg` precedes `10.jpg`."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda match: match[0].zfill(20), name.casefold()), name))


def check_output_path(path: Path, *, force: bool = False, inputs: Iterable[Path] = (), resumable: bool = False) -> None:
    """Raise `MediaError` unless `path` may be written.

    Args:
        path: The output file.
        force: Whether an existing file may be replaced.
        inputs: Files that are never replaced, under any of their names.
        resumable: Whether the message suggests `--resume`.
    """
    if not stat_if_exists(path):
        return
    with wrap_errors(path):
        check_regular_file(path)
        if get_file_id(path) in map(get_file_id, inputs):
            raise MediaError(path, "is an input, and an input is never replaced")
    if not force:
        hint = ", and --resume continues a stopped batch" if resumable else ""
        raise MediaError(path, f"already exists; --force replaces it{hint}")


@contextmanager
def open_atomic(path: Path, *, force: bool = False, inputs: Iterable[Path] = ()) -> Iterator[BinaryIO]:
    """Open `path` for an atomic write, after `check_output_path`.

    Raises:
        MediaError: `path` may not or cannot be written. If only the final rename fails, as when a player on Windows
            has `path` open, the finished file is kept under another name, which the message gives.
    """

    def commit_file(temporary_path: Path, _: Path) -> None:
        try:
            check_output_path(path, force=force)
            with wrap_errors(path):
                temporary_path.replace(path)
        except MediaError as error:
            fallback_path = path.with_stem(f"{path.stem[:48]}-{os.urandom(4).hex()}")
            temporary_path.rename(fallback_path)
            raise MediaError(f"{error}; the new file was saved as {format_path(fallback_path)}") from error

    check_output_path(path, force=force, inputs=inputs)
    with wrap_errors(path), write_atomically(path, commit_file) as file:
        yield file
