"""Edits of a `MaskTrack`. Each returns a new one that shares the unchanged tracks, so undo is keeping the old one.

Times are seconds of the source, and boxes are `xyxy` in its upright pixels. An invalid argument raises `ValueError`.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sidelong.app.masks.keyframes import TIME_TOLERANCE, Keyframes, Origin, create_keyframes, sample_keyframes
from sidelong.app.masks.track import MaskTrack, TimeRange, Track, TrackState

_LISTED_FACE_COUNT = 3


class FacePoint(NamedTuple):
    """A point on a face, in upright pixels, at `time` in seconds. None is for an image."""

    x: float
    y: float
    time: float | None = None


def get_next_id(mask_track: MaskTrack) -> int:
    """Return the id that `add_track` or `split_track` gives to its new track."""
    return max((track.id for track in mask_track.tracks), default=0) + 1


def set_state(mask_track: MaskTrack, track_ids: Iterable[int], state: TrackState) -> MaskTrack:
    """Mask, keep or remove the tracks with `track_ids`."""
    return _put_tracks(mask_track, *(replace(mask_track.get_track(track_id), state=state) for track_id in track_ids))


def add_track(mask_track: MaskTrack, keyframes: Keyframes) -> MaskTrack:
    """Add a masked track. `create_keyframes` builds `keyframes`."""
    return _put_tracks(mask_track, Track(get_next_id(mask_track), keyframes))


def set_muted(mask_track: MaskTrack, ranges: Iterable[TimeRange]) -> MaskTrack:
    """Replace the muted ranges. Those that overlap are merged."""
    merged: list[TimeRange] = []
    for start, end in sorted(ranges):
        if not 0 <= start < end:
            raise ValueError(f"a muted range must have 0 <= start < end, got {start:g} and {end:g}")
        if merged and start <= merged[-1].end:
            start, end = merged[-1].start, max(end, merged.pop().end)
        merged.append(TimeRange(start, end))
    return replace(mask_track, muted=tuple(merged))


def set_keyframe(mask_track: MaskTrack, track_id: int, time: float, xyxy: ArrayLike) -> MaskTrack:
    """Set a manual box at `time`. Interpolated keyframes between it and an observed neighbor are deleted."""
    track = mask_track.get_track(track_id)
    keyframe, keyframes = create_keyframes(time, xyxy), track.keyframes
    before = keyframes[keyframes["time"] < time - TIME_TOLERANCE]
    after = keyframes[keyframes["time"] > time + TIME_TOLERANCE]
    keyframe["gap_after"] = keyframes["gap_after"][: len(keyframes) - len(after)][-1:].any()
    if len(before) + len(after) == len(keyframes):  # in a gap, the new keyframe extends the segment before it
        before["gap_after"][-1:] = False
    is_before_fixed = (before["origin"] != Origin.INTERPOLATED) | before["gap_after"]
    is_after_fixed = (after["origin"] != Origin.INTERPOLATED) | after["gap_after"]
    is_before_fixed[1:] |= before["gap_after"][:-1]
    is_before_fixed[:1] = is_after_fixed[-1:] = True  # the ends of a segment define its span
    is_after_fixed[:1] |= keyframe["gap_after"]
    before = before[: len(before) - is_before_fixed[::-1].argmax()] if len(before) else before
    after = after[is_after_fixed.argmax() :] if len(after) else after
    return _put_tracks(mask_track, replace(track, keyframes=np.concatenate([before, keyframe, after])))


def remove_keyframe(mask_track: MaskTrack, track_id: int, time: float) -> MaskTrack:
    """Delete the keyframe at `time`, which must not be the track's only one."""
    track = mask_track.get_track(track_id)
    keyframes = track.keyframes.copy()
    if not (is_removed := abs(keyframes["time"] - time) <= TIME_TOLERANCE).any():
        raise ValueError(f"track {track_id} has no keyframe at {time:g} s")
    keyframes["gap_after"][:-1] |= (is_removed & keyframes["gap_after"])[1:]
    return _put_tracks(mask_track, replace(track, keyframes=keyframes[~is_removed]))


def set_span(mask_track: MaskTrack, track_id: int, start_time: float, end_time: float) -> MaskTrack:
    """Set the times of a track's first and last frame. Where the span grows, the nearest box is held."""
    if not 0 <= start_time <= end_time < np.inf:
        raise ValueError(f"a span must have 0 <= start_time <= end_time, got {start_time:g} and {end_time:g}")
    track = mask_track.get_track(track_id)
    return _put_tracks(mask_track, replace(track, keyframes=_resize_span(track.keyframes, start_time, end_time)))


def split_track(mask_track: MaskTrack, track_id: int, time: float) -> MaskTrack:
    """Move the frames from `time` on to a new track in the same state. No frame loses its box."""
    track = mask_track.get_track(track_id)
    if not track.start_time + 4 * TIME_TOLERANCE < time <= track.end_time + TIME_TOLERANCE:
        span = f"({track.start_time:g}, {track.end_time:g}]"
        raise ValueError(f"time must be in {span} to split track {track_id}, got {time:g}")
    # The first part ends just before `time`, because frames may lie between `time` and the previous keyframe.
    keyframes, end_time = track.keyframes, time - 3 * TIME_TOLERANCE
    first = [keyframes[keyframes["time"] < end_time - TIME_TOLERANCE], sample_keyframes(keyframes, end_time)]
    second = [sample_keyframes(keyframes, time), keyframes[keyframes["time"] > time + TIME_TOLERANCE]]
    new_track = Track(get_next_id(mask_track), np.concatenate(second), track.state)
    return _put_tracks(mask_track, replace(track, keyframes=np.concatenate(first)), new_track)


def join_tracks(mask_track: MaskTrack, track_ids: Iterable[int]) -> MaskTrack:
    """Make one track, with the lowest id, of tracks that show one person at different times.

    It is masked if any of them was. No box is added between them. Where two overlap in time, detected and manual
    keyframes replace interpolated ones.
    """
    tracks = [mask_track.get_track(track_id) for track_id in sorted(set(track_ids))]
    if len(tracks) < 2:
        raise ValueError(f"track_ids must name at least 2 tracks, got {len(tracks)}")
    segments = [segment for track in tracks for segment in _split_segments(track.keyframes)]
    segments.sort(key=lambda segment: _get_observed_times(segment)[0])
    for earlier, later in pairwise(segments):
        if (time := _get_observed_times(later)[0]) <= _get_observed_times(earlier)[-1] + TIME_TOLERANCE:
            raise ValueError(f"the tracks cannot be joined, because two of them show a face at {time:g} s")
    joined = segments[0]
    for later in segments[1:]:
        joined["gap_after"][-1] = joined["time"][-1] + 4 * TIME_TOLERANCE < later["time"][0]
        start_time = max(later["time"][0], _get_observed_times(joined)[-1] + 2 * TIME_TOLERANCE)
        parts = joined[joined["time"] < start_time - TIME_TOLERANCE], later[later["time"] >= start_time]
        joined = np.concatenate(parts)
    state = next(state for state in TrackState if any(track.state is state for track in tracks))
    remaining = tuple(track for track in mask_track.tracks if track.id not in {joined.id for joined in tracks})
    return _put_tracks(replace(mask_track, tracks=remaining), Track(tracks[0].id, joined, state))


def find_track_at(mask_track: MaskTrack, x: float, y: float, time: float = 0.0) -> int | None:
    """Return the id of the masked or kept track whose box contains the point, or None.

    Of several, a detected or manual box precedes an interpolated one, and then the nearest center wins.
    """
    matches = []
    for track in mask_track.tracks:
        if track.state is not TrackState.REMOVED and len(sample := sample_keyframes(track.keyframes, time)):
            x1, y1, x2, y2 = sample["xyxy"][0]
            distance = max(abs(x1 + x2 - 2 * x) / (x2 - x1), abs(y1 + y2 - 2 * y) / (y2 - y1))
            nearest = track.keyframes[abs(track.keyframes["time"] - time).argmin()]
            if distance <= 1:
                matches.append((nearest["origin"] == Origin.INTERPOLATED, distance, track.id))
    return min(matches)[2] if matches else None


def keep_face(mask_track: MaskTrack, point: FacePoint) -> MaskTrack:
    """Spare the track at `point`. If there is none, the `ValueError` lists the nearest faces."""
    time = point.time or 0.0
    if (track_id := find_track_at(mask_track, point.x, point.y, time)) is not None:
        return set_state(mask_track, [track_id], TrackState.KEPT)
    nearest = []
    for track in mask_track.tracks:
        if track.state is not TrackState.REMOVED:
            keyframe = track.keyframes[abs(track.keyframes["time"] - time).argmin()]
            x, y = keyframe["xyxy"].reshape(2, 2).mean(0)
            time_distance = 0 if track.start_time <= time <= track.end_time else abs(keyframe["time"] - time)
            face = FacePoint(round(x), round(y), None if point.time is None else keyframe["time"])
            nearest.append((time_distance, np.hypot(x - point.x, y - point.y), _format_point(face)))
    listed = " ".join(text for *_, text in sorted(nearest)[:_LISTED_FACE_COUNT])
    hint = f"the nearest faces are at {listed}" if listed else "no face was found in the file"
    raise ValueError(f"there is no face at {_format_point(point)}; {hint}")


def _format_point(point: FacePoint) -> str:
    return f"{point.x:g},{point.y:g}" + ("" if point.time is None else f"@{point.time:.10g}")


def _put_tracks(mask_track: MaskTrack, *tracks: Track) -> MaskTrack:
    tracks_by_id = {track.id: track for track in (*mask_track.tracks, *tracks)}
    return replace(mask_track, tracks=tuple(tracks_by_id[track_id] for track_id in sorted(tracks_by_id)))


def _resize_span(keyframes: Keyframes, start_time: float, end_time: float) -> Keyframes:
    def get_boundary(time: float) -> Keyframes:
        if keyframes["time"][0] <= time <= keyframes["time"][-1]:
            return sample_keyframes(keyframes, time)
        held = keyframes[[0 if time < keyframes["time"][0] else -1]]
        held["time"], held["origin"] = time, Origin.INTERPOLATED
        return held

    keyframes = keyframes.copy()
    keyframes["gap_after"][-1] = False
    is_inside = (start_time + TIME_TOLERANCE < keyframes["time"]) & (keyframes["time"] < end_time - TIME_TOLERANCE)
    parts = [get_boundary(start_time), keyframes[is_inside], get_boundary(end_time)]
    return np.concatenate(parts if end_time - start_time > 2 * TIME_TOLERANCE else parts[:1])


def _split_segments(keyframes: Keyframes) -> list[Keyframes]:
    return np.split(keyframes.copy(), np.flatnonzero(keyframes["gap_after"][:-1]) + 1)


def _get_observed_times(keyframes: Keyframes) -> np.ndarray:
    """Return the times of the detected and manual keyframes, or of all keyframes if there are none."""
    is_observed = keyframes["origin"] != Origin.INTERPOLATED
    return keyframes["time"][is_observed | ~is_observed.any()]
