"""`MaskTrack`: the masks of one image or video. It is immutable, and `edits` returns modified copies."""

import hashlib
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sidelong import Detections
from sidelong.app.errors import MediaError, wrap_errors
from sidelong.app.files import open_media
from sidelong.app.masks.keyframes import (
    KEYFRAME_DTYPE,
    TIME_TOLERANCE,
    Keyframes,
    convert_to_detections,
    round_keyframes,
    sample_keyframes,
)
from sidelong.app.sources.time_range import WHOLE_SOURCE, TimeRange


class TrackState(Enum):
    """Only a `MASKED` track is rendered. `KEPT` is a spared person, and `REMOVED` a false detection."""

    MASKED = auto()
    KEPT = auto()
    REMOVED = auto()


@dataclass(frozen=True, eq=False)
class Track:
    """One face or object over time.

    Attributes:
        id: Positive, and unique in its `MaskTrack`.
        keyframes: At least one. They are stored rounded and read-only.

    Raises:
        ValueError: `keyframes` is empty or out of order, or has a box that is empty or not finite.
    """

    id: int
    keyframes: Keyframes
    state: TrackState = TrackState.MASKED

    def __post_init__(self) -> None:
        if self.keyframes.flags.writeable:  # otherwise it is already rounded, and shared between edits
            object.__setattr__(self, "keyframes", round_keyframes(self.keyframes))
        times, xyxy = self.keyframes["time"], self.keyframes["xyxy"]
        if not len(times):
            raise ValueError(f"track {self.id} must have at least one keyframe")
        if (is_unordered := ~(np.diff(times, prepend=-1) > TIME_TOLERANCE)).any():
            raise ValueError(f"track {self.id}: keyframe times must increase, got {times[is_unordered][0]:g} s")
        if (is_invalid := ~(np.isfinite(xyxy).all(1) & (xyxy[:, 2:] > xyxy[:, :2]).all(1))).any():
            time, box = times[is_invalid][0], xyxy[is_invalid][0].astype(float).round(1).tolist()
            raise ValueError(f"track {self.id}: xyxy at {time:g} s must have x1 < x2 and y1 < y2, got {box}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Track) and self._get_content() == other._get_content()

    @property
    def start_time(self) -> float:
        return float(self.keyframes["time"][0])

    @property
    def end_time(self) -> float:
        """The time of the last keyframe."""
        return float(self.keyframes["time"][-1])

    def _get_content(self) -> tuple[int, TrackState, bytes]:
        return self.id, self.state, self.keyframes.tobytes()


@dataclass(frozen=True)
class MaskTrack:
    """The masks of one image or video, and what was searched to find them. An image is one frame at time 0.

    Attributes:
        name: The source's POSIX path relative to the searched directory, or its file name.
        sha256: Of the source's bytes, in hexadecimal.
        size: The (width, height) of the first upright frame.
        searched: The frames that may be rendered. Its end is infinite if the search reached the end of the source.
        frame_count: The number of frames searched.
        tracks: In ascending order of id.
        muted: The ranges of the audio to silence.
        cut_times: The time of the first frame of each shot but the first.
        dropped: The best detection of each weak track that was not masked, in order of time. For review only.
        search_fingerprint: Identifies the model and the limits of the search.
    """

    name: str
    sha256: str
    size: tuple[int, int]
    searched: TimeRange = WHOLE_SOURCE
    frame_count: int = 1
    tracks: tuple[Track, ...] = ()
    muted: tuple[TimeRange, ...] = ()
    cut_times: tuple[float, ...] = ()
    dropped: Keyframes = field(default_factory=lambda: np.empty(0, KEYFRAME_DTYPE), compare=False)
    search_fingerprint: str = ""

    def get_track(self, track_id: int) -> Track:
        """Return the track with `track_id`, or raise `ValueError`."""
        for track in self.tracks:
            if track.id == track_id:
                return track
        raise ValueError(f"{self.name} has no track with the id {track_id}")

    def get_faces(self, time: float, *states: TrackState) -> Detections:
        """Return the boxes at `time` of the tracks in one of `states` (default: `MASKED`), with their track ids."""
        rows, track_ids = [np.empty(0, KEYFRAME_DTYPE)], []
        for index in np.flatnonzero((self._spans[:, 0] <= time) & (time <= self._spans[:, 1])):
            if (track := self.tracks[index]).state in (states or (TrackState.MASKED,)):
                rows.append(sample_keyframes(track.keyframes, time))
                track_ids += [track.id] * len(rows[-1])
        return convert_to_detections(np.concatenate(rows), np.array(track_ids, np.int64))

    def count_masks(self) -> int:
        """Return the number of keyframes of the masked tracks. After a search, that is one per face and frame."""
        return sum(len(track.keyframes) for track in self.tracks if track.state is TrackState.MASKED)

    def is_source(self, path: Path) -> bool:
        """Whether `path` has the content that was searched. Raises `MediaError` if it cannot be read."""
        return hash_file(path) == self.sha256

    def check_source(self, path: Path, time_range: TimeRange = WHOLE_SOURCE) -> None:
        """Raise `MediaError` unless `path` has the content that was searched, and all of `time_range` was searched."""
        if not self.is_source(path):
            raise MediaError(path, "is not the file that was searched for these masks: its SHA-256 differs")
        if not self.searched.contains_range(time_range):
            raise MediaError(path, f"was searched only {self.searched}, so it cannot be rendered {time_range}")

    @cached_property
    def _spans(self) -> NDArray[np.float64]:
        spans = np.array([(track.start_time, track.end_time) for track in self.tracks]).reshape(-1, 2)
        return spans + np.array([-TIME_TOLERANCE, TIME_TOLERANCE])


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the content of `path`, in hexadecimal, or raise `MediaError`."""
    with open_media(path) as file, wrap_errors(path):
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
