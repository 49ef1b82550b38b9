"""The masks of the file or directory that the window shows."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from sidelong.app.errors import MediaError
from sidelong.app.masks.building import VideoMaskBuilder, build_image_masks
from sidelong.app.masks.search import MaskSearch
from sidelong.app.masks.track import MaskTrack
from sidelong.app.sources.frame import Frame

_MIN_UPDATE_INTERVAL = 0.5  # seconds
_MAX_UPDATE_LOAD = 0.1  # the fraction of the search's time spent building partial masks


class FileMasks:
    """Searches a video on a thread, or each image when it is first shown, as an export of `path` would.

    Args:
        path: The video, image or directory.
        image_paths: The frames' files. Empty for a video.
        search: The model and the limits.
        on_change: Called from the search thread after an attribute changes.

    Attributes:
        mask_tracks: By source name. A video's is partial while `is_searching`.
        fraction: Of the video that has been searched.
        error_message: Why the search failed, or None.
    """

    def __init__(
        self, path: Path, image_paths: Sequence[Path], search: MaskSearch, on_change: Callable[[], None]
    ) -> None:
        self.path, self.search = path, search
        self.mask_tracks: dict[str, MaskTrack] = {}
        self.is_searching = not image_paths
        self.fraction = 0.0
        self.error_message: str | None = None
        self._image_paths, self._on_change = image_paths, on_change
        self._cancel_event = threading.Event()
        self._thread = threading.Thread(target=self._search_video, name="mask-search", daemon=True)
        if self.is_searching:
            self._thread.start()

    def find_masks(self, frame: Frame) -> tuple[MaskTrack, Frame] | None:
        """Return the masks for `frame`, and the frame on their timeline; or None if it has not been searched yet.

        Raises:
            MediaError: An image cannot be read.
        """
        if not self._image_paths:
            mask_track = self.mask_tracks.get(self.path.name)
            return (mask_track, frame) if mask_track and mask_track.searched.contains_time(frame.time) else None
        path = self._image_paths[frame.index]
        name = path.name if path == self.path else path.relative_to(self.path).as_posix()
        if name not in self.mask_tracks or not self.mask_tracks[name].is_source(path):
            self.mask_tracks[name] = replace(build_image_masks(path, frame.image, self.search), name=name)
        return self.mask_tracks[name], replace(frame, time=0.0)

    def get_finished_masks(self) -> dict[str, MaskTrack]:
        """Return the masks that an export need not search for again."""
        return {} if self.is_searching or self.error_message else dict(self.mask_tracks)

    def close(self, wait: bool = False) -> None:
        """Cancel the search."""
        self._cancel_event.set()
        if wait and self._thread.is_alive():
            self._thread.join()

    def _search_video(self) -> None:
        try:
            builder, update_time = VideoMaskBuilder(self.path, self.search), time.monotonic() + _MIN_UPDATE_INTERVAL
            with closing(builder.search_frames()) as fractions:
                for fraction in fractions:
                    if self._cancel_event.is_set():
                        return
                    if (start_time := time.monotonic()) >= update_time:
                        self.fraction, self.mask_tracks[self.path.name] = fraction, builder.build_masks()
                        duration = time.monotonic() - start_time
                        update_time = start_time + max(_MIN_UPDATE_INTERVAL, duration / _MAX_UPDATE_LOAD)
                        self._on_change()
            self.fraction, self.mask_tracks[self.path.name] = 1, builder.build_masks()
        except (MediaError, MemoryError) as error:
            self.error_message = str(error) or "out of memory"
        self.is_searching = False
        self._on_change()
