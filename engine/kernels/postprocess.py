"""Score calibration and bounding boxes."""

import math

from sidelong.kernels.candidates import ASPECT, COLUMN_COUNT, ROLL, SCORE, SIZE, YAW, X, Y, wrap_degrees
from sidelong.kernels.jit import Array, kernel


@kernel
def calibrate_scores(
    candidates: Array, calibration: tuple[float, float, float], min_size: float, max_size: float
) -> None:
    """Convert raw scores to probabilities, in place. A candidate outside the size limits gets -1."""
    slope, intercept, profile_term = calibration
    for index in range(len(candidates)):
        row = candidates[index]
        logit = slope * row[SCORE] + intercept + profile_term * min(abs(row[YAW]) / 90, 1.0)
        row[SCORE] = 1 / (1 + math.exp(-logit)) if min_size <= row[SIZE] <= max_size else -1


@kernel
def compute_boxes(
    candidates: Array, threshold: float, shape: tuple[int, int], order: Array, xyxy: Array, columns: Array
) -> int:
    """Select, in `order`, the candidates that reach `threshold` and overlap an image of `shape`. Returns their count.

    Writes their indexes to `order`, their ellipses' clipped bounds to `xyxy`, and their transpose to `columns`.
    """
    count = 0
    for index in order:
        row = candidates[index]
        ratio = math.exp(min(max(row[ASPECT], -4.0), 4.0))
        mix = (1 - math.cos(math.radians(2.0 * row[ROLL]))) / 2 * (ratio - 1 / ratio)
        radius_x, radius_y = row[SIZE] / 2 * math.sqrt(1 / ratio + mix), row[SIZE] / 2 * math.sqrt(ratio - mix)
        for side in range(2):
            xyxy[count, 2 * side] = min(max(row[X] + (2 * side - 1) * radius_x, 0.0), shape[1])
            xyxy[count, 2 * side + 1] = min(max(row[Y] + (2 * side - 1) * radius_y, 0.0), shape[0])
        if row[SCORE] >= threshold and xyxy[count, 0] < xyxy[count, 2] and xyxy[count, 1] < xyxy[count, 3]:
            for column in range(COLUMN_COUNT):
                columns[column, count] = row[column]
            columns[ROLL, count] = wrap_degrees(row[ROLL])
            order[count], count = index, count + 1
    return count
