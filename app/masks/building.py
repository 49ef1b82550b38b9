"""The first pass: search a whole file, and build its `MaskTrack`."""

import hashlib
from array import array
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from sidelong.app.errors import MediaError
from sidelong.app.masks.checkpoint import SearchCheckpoint
from sidelong.app.masks.coverage import cover_frames, grow_weak_boxes
from sidelong.app.masks.keyframes import Origin, round_keyframes
from sidelong.app.masks.linking import MAX_OCCLUSION, TrackletLinker, join_tracklets
from sidelong.app.masks.observations import Observation, observe_frames
from sidelong.app.masks.search import FILE_MODEL, MaskSearch
from sidelong.app.masks.shots import ShotDetector
from sidelong.app.masks.stills import find_still_faces
from sidelong.app.masks.track import MaskTrack, Track, hash_file
from sidelong.app.sources.frame import Image
from sidelong.app.sources.images import is_image, read_image
from sidelong.app.sources.time_range import WHOLE_SOURCE, TimeRange
lazy from sidelong import load_model
lazy from sidelong.app.sources.video import VideoFile  # PyAV is slow to import, and images do not need it


def build_mask_track(
    path: Path | str,
    search: MaskSearch | None = None,
    time_range: TimeRange = WHOLE_SOURCE,
    on_progress: Callable[[float], None] = lambda _: None,
) -> MaskTrack:
    """Search an image or a video for faces, and return its masks. A damaged video gives those of its decodable frames.

    Args:
        path: The file.
        search: The model and the limits. The default is the most accurate bundled model.
        time_range: The part of a video to search.
        on_progress: Receives the searched fraction of a video. An exception that it raises stops the search.

    Raises:
        MediaError: The file cannot be read, or has no frame in `time_range`.
    """
    path, search = Path(path), search or MaskSearch(load_model(FILE_MODEL))
    if is_image(path):
        return build_image_masks(path, read_image(path), search)
    builder = VideoMaskBuilder(path, search, time_range)
    with closing(builder.search_frames()) as fractions:
        for fraction in fractions:
            on_progress(fraction)
    return builder.build_masks()


def build_image_masks(path: Path, image: Image, search: MaskSearch) -> MaskTrack:
    """Return the masks of `image`, which was decoded from `path`. Ids increase from left to right."""
    masked, dropped = find_still_faces(search, image)
    return MaskTrack(
        path.name,
        hash_file(path),
        (image.shape[1], image.shape[0]),
        tracks=tuple(Track(index + 1, masked[[index]]) for index in range(len(masked))),
        dropped=dropped,
        search_fingerprint=search.fingerprint,
    )


class VideoMaskBuilder:
    """The search of one video. It holds a bounded number of frames, and the detections of the masked tracks.

    Args:
        path, search, time_range: As for `build_mask_track`.
        checkpoint_directory: Where to save the progress. A search of the same content and settings resumes from it.
    """

    def __init__(
        self,
        path: Path,
        search: MaskSearch,
        time_range: TimeRange = WHOLE_SOURCE,
        checkpoint_directory: Path | None = None,
    ) -> None:
        self._path, self._search, self._time_range = path, search, time_range
        self._sha256 = hash_file(path)
        key = hashlib.sha256(f"{self._sha256} {search.fingerprint} {time_range!r}".encode()).hexdigest()[:16]
        self.checkpoint = checkpoint_directory and SearchCheckpoint(checkpoint_directory / f".sidelong-search-{key}")
        self.damage_message: str | None = None
        self._linker, self._shots = TrackletLinker(search), ShotDetector()
        self._frame_times = array("d")
        self._frame_size = 0, 0
        self._searched_end: float | None = None

    def search_frames(self) -> Generator[float]:
        """Run the search, and yield its completed fraction. If it is stopped, the checkpoint is flushed.

        Raises:
            MediaError: The file cannot be read, or has no frame in the time range.
        """
        previous = None
        for chunk in self.checkpoint.read_chunks() if self.checkpoint else ():
            previous = self._add_chunk(chunk)
        try:
            with VideoFile(self._path) as video:
                # Searched frames are decoded again, because a seek is not exact in a file with broken timestamps.
                frames = islice(video.read_range(self._time_range), len(self._frame_times), None)
                with closing(observe_frames(self._search, frames, previous)) as chunks:
                    for chunk in chunks:
                        if self.checkpoint:
                            self.checkpoint.append_chunk(chunk)
                        yield compute_fraction(video, self._time_range, self._add_chunk(chunk).time)
        except BaseException:
            with suppress(MediaError):  # do not mask the original error
                if self.checkpoint:
                    self.checkpoint.flush()
            raise
        self.damage_message = video.damage_message
        self._searched_end = self._time_range.end if video.end_time > self._time_range.end else np.inf

    def build_masks(self) -> MaskTrack:
        """Return the masks so far. Until the search ends, `searched` omits its last seconds, whose masks may grow."""
        frame_times, tracks = np.array(self._frame_times), list[Track]()
        for detections in join_tracklets(self._linker.get_tracklets(), self._shots.cut_times):
            min_scores = self._search.compute_min_scores(detections)
            keyframes = cover_frames(detections, min_scores, frame_times, self._frame_size, self._shots)
            tracks.append(Track(len(tracks) + 1, grow_weak_boxes(keyframes, self._frame_size)))
        start = float(frame_times[:1].min(initial=self._time_range.start))  # that of the frame displayed then
        end = self._searched_end or max(frame_times.max(initial=0) - 2 * MAX_OCCLUSION, start)
        return MaskTrack(
            self._path.name,
            self._sha256,
            self._frame_size,
            TimeRange(start, float(end)),
            len(frame_times),
            tuple(tracks),
            cut_times=tuple(round(time, 6) for time in self._shots.cut_times),
            dropped=round_keyframes(self._linker.get_dropped()),
            search_fingerprint=self._search.fingerprint,
        )

    def _add_chunk(self, chunk: list[Observation]) -> Observation:
        """Return the last observation."""
        if not self._frame_times:
            self._frame_size = chunk[0].frame_size
        for observation in chunk:
            self._frame_times.append(observation.time)
            is_cut = self._shots.add_thumbnail(observation.time, observation.thumbnail)
            self._linker.add_observation(observation, is_cut)
        return chunk[-1]


def select_observed_tracks(mask_track: MaskTrack) -> MaskTrack:
    """Return the tracks to report when nothing is masked: no padding, and in a video no single detections."""
    tracks = []
    for track in mask_track.tracks:
        indexes = np.flatnonzero(track.keyframes["origin"] != Origin.INTERPOLATED)
        if len(indexes) >= min(mask_track.frame_count, 2):
            tracks.append(replace(track, keyframes=track.keyframes[indexes[0] : indexes[-1] + 1]))
    return replace(mask_track, tracks=tuple(tracks))


def compute_fraction(video: VideoFile, time_range: TimeRange, time: float) -> float:
    """Return the fraction of `time_range` that precedes `time`, or 0 if the duration is unknown."""
    duration = min(time_range.end, video.duration) - time_range.start
    return min(max(time - time_range.start, 0) / duration, 1) if duration > 0 else 0
