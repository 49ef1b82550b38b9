"""Conversion of a face's detections to a box in every frame in which it may be visible."""

from bisect import bisect_left, bisect_right

import numpy as np

from sidelong.app.masks.geometry import compute_sizes
from sidelong.app.masks.keyframes import Keyframes, Origin, sample_keyframes
from sidelong.app.masks.linking import MAX_OCCLUSION, estimate_velocity
from sidelong.app.masks.shots import ShotDetector

_PADDING = 0.4  # seconds before the first detection and after the last: a face is partly hidden as it enters or leaves
_CUT_PADDING = 0.1  # seconds past a cut, which may be a flash or a fast pan
# Evidence is the log odds above the threshold. Frames are correlated, so only the best few count, and each is capped.
_CONFIRMING_EVIDENCE, _MAX_HIT_EVIDENCE, _COUNTED_HIT_COUNT = 8.0, 4.0, 5
_LARGE_AREA_FRACTION = 0.02  # of the frame
_MAX_GROWTH = 0.25  # of each side of a box whose score is 0, relative to its size
_MAX_SMOOTHING = 0.06  # how far smoothing may move a side, relative to the box's size


def cover_frames(
    detections: Keyframes,
    min_scores: np.ndarray,
    frame_times: np.ndarray,
    frame_size: tuple[int, int],
    shots: ShotDetector,
) -> Keyframes:
    """Return one keyframe per frame: smoothed `detections`, interpolated gaps, and padding at both ends.

    Args:
        detections: Of one face.
        min_scores: The score that each needs to be masked on its own evidence. At least one reaches it.
        frame_times: Of every frame searched.
        frame_size: (width, height).
        shots: The cuts and blends among those frames.
    """
    is_hit = detections["score"] >= min_scores
    evidence = _compute_log_odds(detections["score"][is_hit]) - _compute_log_odds(min_scores[is_hit])
    # A false mask costs its area, and a large face is easy to detect, so a large box needs higher odds.
    area_ratios = compute_sizes(detections["xyxy"][is_hit]) ** 2 / (_LARGE_AREA_FRACTION * np.prod(frame_size))
    evidence -= np.log(area_ratios.clip(1))
    evidence = np.sort(evidence.clip(0, _MAX_HIT_EVIDENCE))[-_COUNTED_HIT_COUNT:].sum()
    confidence = min(evidence / _CONFIRMING_EVIDENCE, 1) ** 2
    if confidence < 1:  # a false detection must not grow into seconds of masks
        distances = abs(detections["time"][:, None] - detections["time"][is_hit]).min(1)
        detections = detections[distances <= confidence * _PADDING]
        skips_frames = np.diff(frame_times.searchsorted(detections["time"])) > 1
        detections["gap_after"][:-1] = skips_frames & (np.diff(detections["time"]) > 2 * confidence * _PADDING)
    first, last = frame_times.searchsorted(detections["time"][[0, -1]])
    keyframes = _smooth_boxes(sample_keyframes(detections, frame_times[first : last + 1]))
    start_time, end_time = _get_padded_span(keyframes["time"][0], keyframes["time"][-1], confidence, shots)
    is_confirmed = confidence == 1  # then an adjacent frame is covered at any frame rate
    start = max(min(frame_times.searchsorted(start_time), first - is_confirmed), 0)
    end = max(frame_times.searchsorted(end_time, "right"), last + 1 + is_confirmed)
    before = _extrapolate_boxes(keyframes, frame_times[start:first])
    after = _extrapolate_boxes(keyframes[::-1], frame_times[last + 1 : end])
    return np.concatenate([before, keyframes, after])


def grow_weak_boxes(keyframes: Keyframes, frame_size: tuple[int, int]) -> Keyframes:
    """Return a copy in which each box grows as its score falls, because its position is less certain."""
    grown, sizes = keyframes.copy(), compute_sizes(keyframes["xyxy"]).clip(0, min(frame_size) / 6)
    grown["xyxy"] += np.outer(_MAX_GROWTH * (1 - keyframes["score"]) * sizes, (-1, -1, 1, 1))
    return grown


def _compute_log_odds(scores: np.ndarray) -> np.ndarray:
    return np.log((scores + 1e-6) / (1 - scores + 1e-6))


def _get_padded_span(start: float, end: float, confidence: float, shots: ShotDetector) -> tuple[float, float]:
    padded_start, padded_end = start - confidence * _PADDING, end + confidence * _PADDING
    for blend_start, blend_end in shots.blends if confidence == 1 else []:
        if blend_start <= start and padded_start <= blend_end:
            padded_start = min(padded_start, max(blend_start - _CUT_PADDING, start - MAX_OCCLUSION))
        if end <= blend_end and blend_start <= padded_end:
            padded_end = max(padded_end, min(blend_end + _CUT_PADDING, end + MAX_OCCLUSION))
    cut_times = [-np.inf, *shots.cut_times, np.inf]
    shot_start, shot_end = cut_times[bisect_right(cut_times, start) - 1], cut_times[bisect_left(cut_times, end + 1e-9)]
    return max(padded_start, shot_start - _CUT_PADDING), min(padded_end, shot_end + _CUT_PADDING)


def _smooth_boxes(keyframes: Keyframes) -> Keyframes:
    """Apply a binomial filter, which has no lag. The ends are reflected, so that steady motion is unchanged."""
    xyxy, limits = keyframes["xyxy"], _MAX_SMOOTHING * compute_sizes(keyframes["xyxy"])[:, None]
    padded = np.pad(xyxy, ((2, 2), (0, 0)), "reflect", reflect_type="odd")
    smoothed = sum(weight / 16 * padded[index : index + len(xyxy)] for index, weight in enumerate((1, 4, 6, 4, 1)))
    limits = np.minimum(limits, (xyxy[:, 2:] - xyxy[:, :2]).min(1, keepdims=True) / 4)
    keyframes["xyxy"] += (smoothed - xyxy).clip(-limits, limits)
    return keyframes


def _extrapolate_boxes(keyframes: Keyframes, times: np.ndarray) -> Keyframes:
    """Continue the first of `keyframes` to `times`. Each box covers both a face that moves on and one that stops."""
    padding = keyframes[:1].repeat(len(times))
    motion = estimate_velocity(keyframes) * (times - keyframes["time"][0]).clip(-_PADDING, _PADDING)[:, None]
    size = compute_sizes(keyframes["xyxy"][0])
    lag = motion - motion.clip(-size / 2, size / 2)  # a fast face does not stop at once
    padding["xyxy"] += np.hstack([np.minimum(motion, lag), np.maximum(motion, lag)])
    padding["landmarks"] += motion[:, None]
    padding["time"], padding["origin"], padding["gap_after"] = times, Origin.INTERPOLATED, False
    return padding
