"""The manifest: a hidden, append-only file that identifies what `sidelong detect` wrote, and from what."""

import hashlib
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from sidelong.app.errors import wrap_errors

MANIFEST_NAME = ".sidelong-manifest"
NO_STATE = "-"


class ManifestEntry(NamedTuple):
    """The origin of one output. All but `mode` are hashes, so a published manifest reveals no names.

    Attributes:
        mode: `masked` or `plain`.
        fingerprint: Of the model and the flags.
        input_id: Of the input's resolved path.
        input_state: From `get_file_state`, or `NO_STATE` if the input has not been processed without error.
        output_state: From `get_file_state`, or `NO_STATE` if no file has been written.
    """

    mode: str
    fingerprint: str
    input_id: str
    input_state: str
    output_state: str = NO_STATE


class Manifest:
    """Entries by name, one per line. The last line for a name wins, and a truncated line is ignored."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def entries(self) -> dict[str, ManifestEntry]:
        """The entries that the file had when it was first read, by the hash of their names."""
        with wrap_errors(self.path), suppress(FileNotFoundError, NotADirectoryError), self.path.open("rb") as file:
            rows = (line.decode("ascii", "replace").split() for line in file if line.endswith(b"\n"))
            return {row[0]: ManifestEntry(*row[1:]) for row in rows if len(row) == 1 + len(ManifestEntry._fields)}
        return {}

    def get_entry(self, name: str) -> ManifestEntry | None:
        """Return what an earlier run recorded for `name`, if anything."""
        return self.entries.get(hash_text(name))

    def append_entry(self, name: str, entry: ManifestEntry) -> None:
        """Record `entry` for later runs."""
        with wrap_errors(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(f"{hash_text(name)} {' '.join(entry)}\n".encode())


class DirectoryManifest(Manifest):
    """The manifest of an output directory. Names are POSIX paths relative to `directory`."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory / MANIFEST_NAME)
        self.directory = directory

    def get_name(self, path: Path) -> str:
        """Return the name of the entry for `path`, which is under the directory."""
        return path.relative_to(self.directory).as_posix()

    def is_own_file(self, path: Path) -> bool:
        """Whether Sidelong wrote `path`, and it has not been modified since."""
        entry = self.get_entry(self.get_name(path))
        return entry is not None and entry.output_state == get_file_state(path) != NO_STATE

    def is_incomplete(self, path: Path) -> bool:
        """Whether a run began to write `path` and did not finish. The file may or may not be its output."""
        entry = self.get_entry(self.get_name(path))
        return entry is not None and entry.input_state == NO_STATE


def get_file_state(path: Path) -> str:
    """Return a hash of the size and modification time of `path`, or `NO_STATE` if it is inaccessible."""
    try:
        status = path.stat()
    except OSError:
        return NO_STATE
    return hash_text(f"{status.st_size} {status.st_mtime_ns}")


def hash_text(text: str) -> str:
    """Return 64 bits of the SHA-256 of `text`, in hexadecimal."""
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
