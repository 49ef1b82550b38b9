"""Keyframes: a structured array with one row per box, in ascending order of time."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sidelong import Detections
from sidelong.app.sources.time_range import TIME_TOLERANCE

NO_TRACK_ID = 0  # of a live detection that no track covers yet
POSE_FIELDS = ("yaw", "pitch", "roll", "landmarks")  # NaN where unknown
KEYFRAME_DTYPE = np.dtype(
    [
        ("time", np.float64),
        ("origin", np.uint8),
        ("gap_after", np.bool_),  # the track has no box between this keyframe and the next
        ("xyxy", np.float32, 4),
        ("score", np.float32),
        ("yaw", np.float32),
        ("pitch", np.float32),
        ("roll", np.float32),
        ("landmarks", np.float32, (5, 2)),
    ]
)
# The precision of the mask file. Keyframes are rounded in memory too, so a saved file renders identically.
DECIMALS = {"time": 6, "xyxy": 1, "score": 4, **dict.fromkeys(POSE_FIELDS, 1)}

type Keyframes = NDArray[Any]


class Origin(IntEnum):
    """The source of a keyframe's box."""

    DETECTED = 0
    INTERPOLATED = 1
    MANUAL = 2


def create_keyframes(times: ArrayLike, xyxy: ArrayLike, origin: Origin = Origin.MANUAL) -> Keyframes:
    """Return keyframes with a score of 1 and no pose, from N `times` in seconds and N × 4 boxes in pixels."""
    keyframes = np.zeros(np.size(times), KEYFRAME_DTYPE)
    keyframes["time"], keyframes["xyxy"] = times, np.reshape(xyxy, (-1, 4))
    keyframes["origin"], keyframes["score"] = origin, 1
    for name in POSE_FIELDS:
        keyframes[name] = np.nan
    return keyframes


def convert_to_keyframes(faces: Detections, time: float) -> Keyframes:
    """Return one detected keyframe at `time` for each of `faces`."""
    keyframes = create_keyframes(np.full(len(faces), time), faces.xyxy, Origin.DETECTED)
    for name in ("score", *POSE_FIELDS):
        if (column := getattr(faces, name)) is not None:
            keyframes[name] = column
    return keyframes


def convert_to_detections(keyframes: Keyframes, track_ids: ArrayLike) -> Detections:
    """Return `keyframes` in descending order of score. A pose field that no row has is None."""
    order = (-keyframes["score"]).argsort(kind="stable")
    pose = {name: keyframes[name][order] for name in POSE_FIELDS if not np.isnan(keyframes[name]).all()}
    return Detections(keyframes["xyxy"][order], keyframes["score"][order], **pose, track_id=np.take(track_ids, order))


def round_keyframes(keyframes: Keyframes) -> Keyframes:
    """Return a read-only copy of `keyframes` at the precision of the mask file."""
    rounded = keyframes.copy()
    for name, decimals in DECIMALS.items():
        rounded[name] = keyframes[name].astype(float).round(decimals)
    rounded.flags.writeable = False
    return rounded


def sample_keyframes(keyframes: Keyframes, times: ArrayLike) -> Keyframes:
    """Return the keyframe at each of `times`, or the linear interpolation of its neighbors.

    A time before the first keyframe, after the last one or in a gap gives no row.
    """
    times, key_times = np.atleast_1d(np.asarray(times, float)), keyframes["time"]
    indexes = key_times.searchsorted(times + TIME_TOLERANCE) - 1
    samples = keyframes[indexes]
    is_exact = abs(samples["time"] - times) <= TIME_TOLERANCE
    if is_exact.all():
        return samples
    is_between = ~is_exact & (indexes >= 0) & (indexes < len(keyframes) - 1) & ~samples["gap_after"]
    before, after = samples[is_between], keyframes[indexes[is_between] + 1]
    weights = (times[is_between] - before["time"]) / (after["time"] - before["time"])
    for name in DECIMALS:
        difference = after[name] - before[name]
        if name == "roll":
            difference = (difference + 180) % 360 - 180
        before[name] += (difference.T * weights).T
    before["origin"] = Origin.INTERPOLATED
    samples[is_between] = before
    return samples[is_exact | is_between]
