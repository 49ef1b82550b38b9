"""Seekable frame sequences: videos and lists of images."""

from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np

from sidelong.app.errors import MediaError, wrap_errors
from sidelong.app.sources.frame import Frame, Image
from sidelong.app.sources.images import decode_image, is_image, list_images
from sidelong.app.sources.video import VideoFile

SLIDE_DURATION = 2.0  # seconds per image in a slide show

type Clip = VideoFile | IndexedClip  # a seekable frame sequence; `VideoFile` documents the common members


def open_clip(path: Path) -> Clip:
    """Open a video, an image or a directory of images, or raise `MediaError`."""
    with wrap_errors(path):
        if not path.is_dir():
            return ImageSequence([path]) if is_image(path) else VideoFile(path)
    if paths := list_images(path):
        return ImageSequence(paths)
    raise MediaError(path, "contains no images")


class IndexedClip(ABC):
    """A clip with random access to `frame_count` images, at `frame_rate` frames per second."""

    def __init__(self, frame_count: int, frame_rate: float) -> None:
        self.frame_count = frame_count
        self.frame_rate = frame_rate
        self.duration = frame_count / frame_rate
        self.damage_message: str | None = None

    @abstractmethod
    def read_image(self, index: int) -> Image:
        """Return the BGR image of frame `index`, in [0, frame_count)."""

    def seek(self, time: float) -> Frame:
        """Return the frame that is displayed at `time`, in seconds, clamped to the clip."""
        return self._read_frame(min(max(int(time * self.frame_rate + 1e-6), 0), self.frame_count - 1))

    def read_after(self, frame: Frame) -> Frame | None:
        """Return the frame after `frame`, or None at the end."""
        return self._read_frame(frame.index + 1) if frame.index + 1 < self.frame_count else None

    def read_before(self, frame: Frame) -> Frame | None:
        """Return the frame before `frame`, or None at the start."""
        return self._read_frame(frame.index - 1) if frame.index else None

    def close(self) -> None:  # noqa: B027 - there is no resource to release
        pass

    def _read_frame(self, index: int) -> Frame:
        return Frame(self.read_image(index), index, index / self.frame_rate)


class ImageSequence(IndexedClip):
    """Image files as a clip. Unless it is the only one, an unreadable file sets `damage_message` and is black."""

    def __init__(self, paths: list[Path]) -> None:
        super().__init__(len(paths), 1 / SLIDE_DURATION)
        self.paths = paths

    def read_image(self, index: int) -> Image:
        try:
            image, self.damage_message = decode_image(self.paths[index])
        except MediaError as error:
            if self.frame_count == 1:
                raise
            self.damage_message = str(error)
            return np.zeros((480, 640, 3), np.uint8)
        return image
