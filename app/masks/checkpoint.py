"""An append-only file of observations, from which a stopped search resumes."""

import io
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from sidelong.app.errors import wrap_errors
from sidelong.app.masks.observations import THUMBNAIL_SIZE, Observation

FLUSH_INTERVAL = 10.0  # seconds: the work that a kill can lose

_FRAME_DTYPE = np.dtype(
    [("time", "f8"), ("face_count", "i4"), ("size", "i4", 2), ("thumbnail", "u1", (THUMBNAIL_SIZE, THUMBNAIL_SIZE))]
)


class SearchCheckpoint:
    """Stores each chunk as three `.npy` arrays. The file is created by the first flush, so a short search has none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._buffer = io.BytesIO()
        self._valid_size = 0
        self._flush_time = time.monotonic()

    def read_chunks(self) -> Iterator[list[Observation]]:
        """Yield the stored chunks, up to the first one that is truncated."""
        with suppress(OSError, EOFError, ValueError), self.path.open("rb") as file:
            while True:
                frames, keyframes, appearances = (np.load(file) for _ in range(3))
                self._valid_size, ends = file.tell(), frames["face_count"].cumsum()[:-1]
                sizes = map(tuple, frames["size"].tolist())
                faces = np.split(keyframes, ends), np.split(appearances, ends)
                yield list(map(Observation, frames["time"].tolist(), *faces, frames["thumbnail"], sizes, strict=True))

    def append_chunk(self, chunk: Sequence[Observation]) -> None:
        """Buffer `chunk`, and flush if `FLUSH_INTERVAL` has passed."""
        frames = [(item.time, len(item.keyframes), item.frame_size, item.thumbnail) for item in chunk]
        encoded = io.BytesIO()  # an interrupt must not leave a part of a chunk in the buffer
        np.save(encoded, np.array(frames, _FRAME_DTYPE))
        np.save(encoded, np.concatenate([item.keyframes for item in chunk]))
        np.save(encoded, np.concatenate([item.appearances for item in chunk]))
        self._buffer.write(encoded.getvalue())
        if time.monotonic() - self._flush_time >= FLUSH_INTERVAL:
            self.flush()

    def flush(self) -> None:
        """Append the buffered chunks to the file, or raise `MediaError`."""
        if data := self._buffer.getvalue():
            with wrap_errors(self.path):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with self.path.open("ab") as file:
                    file.truncate(self._valid_size)
                    file.write(data)
            self._buffer, self._valid_size = io.BytesIO(), self._valid_size + len(data)
        self._flush_time = time.monotonic()

    def delete_file(self) -> None:
        with suppress(OSError):
            self.path.unlink()
