"""Merging candidates, and converting them to `Detections`."""

from collections.abc import Sequence

import numpy as np

from sidelong.detections import Detections
from sidelong.kernels.candidates import COLUMN_COUNT, LANDMARKS, PITCH, ROLL, SCORE, YAW, X
from sidelong.kernels.jit import Array
from sidelong.kernels.merge import merge_sorted_candidates
from sidelong.kernels.postprocess import compute_boxes

_ANGLE_COLUMNS = {"yaw": YAW, "pitch": PITCH, "roll": ROLL}


def merge_candidates(candidates: Array, mode: int, temperature: float) -> Array:
    """Cluster overlapping candidates, and return the score-weighted mean of each cluster.

    Args:
        candidates: float32, shape (N, COLUMN_COUNT), with raw scores.
        mode: One of the `MERGE_` constants of `kernels.merge`.
        temperature: A candidate's weight is `exp(score / temperature)`.
    """
    candidates = candidates.take(candidates[:, X].argsort(kind="stable"), 0)
    order, out = (-candidates[:, SCORE]).argsort(kind="stable"), np.empty_like(candidates)
    return out[: merge_sorted_candidates(candidates, order, mode, temperature, np.zeros(len(candidates), bool), out)]


def convert_to_detections(
    candidates: Array, outputs: Sequence[str], image_shape: tuple[int, int], threshold: float, ids: Array | None = None
) -> Detections:
    """Return the candidates that score at least `threshold` and overlap the image, in descending order of score.

    Args:
        candidates: float32, shape (N, COLUMN_COUNT), with calibrated scores.
        outputs: The optional fields of `Detections` to fill.
        ids: int64, shape (N,): the track ids.
    """
    order = (-candidates[:, SCORE]).argsort(kind="stable")
    xyxy, columns = np.empty((len(order), 4), np.float32), np.empty((COLUMN_COUNT, len(order)), np.float32)
    count = compute_boxes(candidates, float(threshold), image_shape, order, xyxy, columns)
    fields = {name: columns[_ANGLE_COLUMNS[name], :count] for name in outputs if name != "landmarks"}
    if "landmarks" in outputs:
        fields["landmarks"] = columns[LANDMARKS:, :count].T.copy().reshape(-1, 5, 2)
    track_id = None if ids is None else ids[order[:count]]
    return Detections(xyxy[:count], columns[SCORE, :count], **fields, track_id=track_id)
