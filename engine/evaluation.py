"""Evaluation of detections against ground-truth boxes.

In descending order of score, each detection is matched to the unmatched face with the highest IoU, if that is high
enough. One that overlaps an ignored box is not counted. Every other one, including a duplicate, is a false positive.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sidelong.detections import Detections

FALSE_POSITIVE = -1
IGNORED = -2
MATCH_IOU = 0.35  # loose, since detectors and data sets draw their boxes differently

_IGNORED_IOU = 0.2
_IGNORED_COVERAGE = 0.5  # of the detection's area


def match_detections(
    faces: Detections, xyxy: ArrayLike, ignore: ArrayLike, iou: float = MATCH_IOU
) -> NDArray[np.int64]:
    """Return, for each of `faces`, the index of the matched box, `FALSE_POSITIVE` or `IGNORED`.

    Args:
        xyxy: M × 4. One image's ground-truth boxes.
        ignore: M. True for a box that is neither a positive nor a negative.
        iou: The minimum IoU of a match.
    """
    boxes, ignored = np.asarray(xyxy, float).reshape(-1, 4), np.asarray(ignore, bool)
    detected = faces.xyxy.astype(float)[:, None]
    sides = np.minimum(detected[..., 2:], boxes[:, 2:]) - np.maximum(detected[..., :2], boxes[:, :2])
    intersection = sides.clip(0).prod(2)
    detected_area = _compute_areas(detected).clip(1e-9)
    ious = intersection / (detected_area + _compute_areas(boxes) - intersection)

    is_ignored = ((ious >= _IGNORED_IOU) | (intersection >= _IGNORED_COVERAGE * detected_area))[:, ignored].any(1)
    matches = np.where(is_ignored, IGNORED, FALSE_POSITIVE)
    ious[:, ignored] = -1
    order = np.argsort(-faces.score, kind="stable")
    for row in order[(ious >= iou).any(1)[order]]:
        best = ious[row].argmax()
        if ious[row, best] >= iou:
            matches[row], ious[:, best] = best, -1
    return matches


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One model's results on a set of images.

    Attributes:
        faces: A row for each labelled face that counts: `image` (its index), `xyxy`, labelled `yaw` (or NaN), and
            the `score` (-inf for a miss) and `predicted_yaw` of the detection matched to it.
        false_positives: A row for each, in descending order of score: `image`, `xyxy`, `score`.
    """

    image_count: int
    faces: np.ndarray
    false_positives: np.ndarray

    @property
    def sizes(self) -> NDArray[np.float64]:
        """Each face's `sqrt(width * height)`, in pixels."""
        return np.sqrt(_compute_areas(self.faces["xyxy"]))

    def get_detected_mask(self, max_false_positives: int) -> NDArray[np.bool_]:
        """Return which faces are detected at the lowest threshold with at most `max_false_positives`."""
        return self.faces["score"] > self.false_positives["score"][max_false_positives:].max(initial=-np.inf)

    def compute_recall_curve(self) -> NDArray[np.float64]:
        """Return the recall, from 0 to 1, at each number of false positives from 0 to all."""
        thresholds = np.append(self.false_positives["score"], -np.inf)
        missed = np.searchsorted(np.sort(self.faces["score"]), thresholds, side="right")
        return (len(self.faces) - missed) / max(len(self.faces), 1)

    def compute_average_precision(self) -> float:
        """Return the area under the interpolated precision-recall curve."""
        recall = self.compute_recall_curve()
        hits = recall * len(self.faces)
        precision = hits / (hits + np.arange(len(hits))).clip(1)
        return float(np.diff(recall, prepend=0) @ np.maximum.accumulate(precision[::-1])[::-1])


_BOX_DTYPE = np.dtype([("image", int), ("xyxy", float, 4), ("score", float)])
_FACE_DTYPE = np.dtype([*_BOX_DTYPE.descr, ("yaw", float), ("predicted_yaw", float)])


def evaluate(
    results: Iterable[tuple[Detections, np.ndarray, np.ndarray, np.ndarray | None]],
    min_size: float = 0,
    iou: float = MATCH_IOU,
) -> Evaluation:
    """Match the detections of a set of images to their ground truth.

    Args:
        results: For each image: its detections, M × 4 boxes, M ignore flags, and M yaws in degrees or `None`.
        min_size: Labelled faces under this size, in pixels, are ignored.
        iou: The minimum IoU of a match.

    Example:
        >>> detector = Detector(threshold=0)
        >>> result = evaluate((detector.detect(image), xyxy, ignore, None) for image, xyxy, ignore in labelled)
        >>> recall = result.get_detected_mask(10).mean()
    """
    faces, false_positives = [np.empty(0, _FACE_DTYPE)], [np.empty(0, _BOX_DTYPE)]
    for index, (detected, xyxy, ignore, yaw) in enumerate(results):
        ignored = np.asarray(ignore, bool) | (np.sqrt(_compute_areas(xyxy)) < min_size)
        matches = match_detections(detected, xyxy, ignored, iou)
        hits, unmatched = matches >= 0, detected[matches == FALSE_POSITIVE]

        rows = _build_table(_FACE_DTYPE, image=index, xyxy=xyxy, score=-np.inf, yaw=yaw, predicted_yaw=None)
        rows["score"][matches[hits]] = detected.score[hits]
        if detected.yaw is not None:
            rows["predicted_yaw"][matches[hits]] = detected.yaw[hits]
        faces.append(rows[~ignored])
        false_positives.append(_build_table(_BOX_DTYPE, image=index, xyxy=unmatched.xyxy, score=unmatched.score))
    ranked = np.concatenate(false_positives)
    return Evaluation(len(faces) - 1, np.concatenate(faces), ranked[np.argsort(-ranked["score"], kind="stable")])


def _build_table(dtype: np.dtype, xyxy: np.ndarray, **columns: ArrayLike | None) -> np.ndarray:
    table = np.empty(len(xyxy), dtype)
    for name, column in {"xyxy": xyxy, **columns}.items():
        table[name] = np.nan if column is None else column
    return table


def _compute_areas(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[..., 2:] - xyxy[..., :2]).prod(-1)
