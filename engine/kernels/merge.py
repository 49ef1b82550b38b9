"""Weighted non-maximum suppression."""

import math

from sidelong.kernels.candidates import ASPECT, COLUMN_COUNT, ROLL, SCORE, SIZE, VIEW, X, Y, wrap_degrees
from sidelong.kernels.jit import Array, inline, kernel

# Cluster within each view; cluster across views; or cluster across views and drop the other overlapping candidates.
MERGE_PER_VIEW, MERGE_CLUSTERS, MERGE_AND_SUPPRESS = range(3)

_CLUSTER_IOU, _CLUSTER_ROLL = 0.5, 50.0
_SUPPRESSION_IOU, _SUPPRESSION_COVERAGE = 0.3, 0.7  # the coverage is a fraction of the smaller box
_SEARCH_RADIUS = 1.25  # around a seed's center, relative to its size
_MAX_SQUARE_ASPECT = math.log(2)  # boxes are compared as squares, unless one side is over twice the other


@inline
def _get_relative_width(candidate: Array) -> float:
    if abs(candidate[ASPECT]) <= _MAX_SQUARE_ASPECT:
        return 1.0
    return math.exp(-candidate[ASPECT] / 2 * math.cos(math.radians(2.0 * candidate[ROLL])))


@inline
def _intersect_intervals(distance: float, length_a: float, length_b: float) -> float:
    return max(min((length_a + length_b) / 2 - abs(distance), length_a, length_b), 0.0)


@kernel
def merge_sorted_candidates(
    candidates: Array, order: Array, mode: int, temperature: float, consumed: Array, out: Array
) -> int:
    """Grow a cluster from each unconsumed candidate in `order`, and write its mean to `out`. Returns the cluster count.

    `candidates` are sorted by x, and weighted by `exp(score / temperature)`. A cluster's score is the log-sum-exp of
    its members' scores, so that many weak hits count as one strong hit. `consumed` is bool scratch, all false.
    """
    count = 0
    for rank in range(len(candidates)):
        index = order[rank]
        if consumed[index]:
            continue
        seed, weight_sum = candidates[index], 0.0
        out[count, :] = 0
        width = _get_relative_width(seed)
        while index > 0 and candidates[index - 1, X] > seed[X] - _SEARCH_RADIUS * width * seed[SIZE]:
            index -= 1
        while index < len(candidates) and candidates[index, X] <= seed[X] + _SEARCH_RADIUS * width * seed[SIZE]:
            other, index = candidates[index], index + 1
            intersection = _intersect_intervals((seed[X] - other[X]) / width, seed[SIZE], other[SIZE])
            intersection *= _intersect_intervals((seed[Y] - other[Y]) * width, seed[SIZE], other[SIZE])
            if consumed[index - 1] or intersection == 0 or (mode == MERGE_PER_VIEW and other[VIEW] != seed[VIEW]):
                continue
            iou = intersection / (seed[SIZE] * seed[SIZE] + other[SIZE] * other[SIZE] - intersection)
            roll_delta = wrap_degrees(other[ROLL] - seed[ROLL])
            if iou >= _CLUSTER_IOU and abs(roll_delta) <= _CLUSTER_ROLL:
                weight = math.exp((other[SCORE] - seed[SCORE]) / temperature)
                weight_sum += weight
                for column in range(COLUMN_COUNT):
                    out[count, column] += weight * (roll_delta if column == ROLL else other[column] - seed[column])
                consumed[index - 1] = True
            elif mode == MERGE_AND_SUPPRESS:
                # A much larger box is kept: the seed may be only an eye of that face.
                side = max(min(seed[SIZE], other[SIZE]), other[SIZE] / 1.6)
                consumed[index - 1] = iou >= _SUPPRESSION_IOU or intersection >= _SUPPRESSION_COVERAGE * side * side
        if weight_sum > 0:  # else the seed's size is 0 or NaN
            for column in range(COLUMN_COUNT):
                out[count, column] = seed[column] + out[count, column] / weight_sum
            out[count, SCORE], out[count, VIEW] = seed[SCORE] + temperature * math.log(weight_sum), seed[VIEW]
            count += 1
    return count
