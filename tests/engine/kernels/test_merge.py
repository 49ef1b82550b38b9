"""Merging, calibration and boxes, against the reference implementations, at sizes that fill no whole vector."""

import numpy as np
import pytest
import reference_kernels as reference
from numpy.testing import assert_allclose, assert_array_equal
from random_models import create_random_candidates

from sidelong.boxes import merge_candidates
from sidelong.kernels.candidates import ASPECT, COLUMN_COUNT, ROLL, SCORE, SIZE, YAW, X, Y
from sidelong.kernels.merge import MERGE_AND_SUPPRESS, MERGE_CLUSTERS, MERGE_PER_VIEW
from sidelong.kernels.postprocess import calibrate_scores, compute_boxes


@pytest.mark.parametrize("mode", [MERGE_PER_VIEW, MERGE_CLUSTERS, MERGE_AND_SUPPRESS])
def test_merge_candidates_matches_reference(rng, mode):
    rows = create_random_candidates(rng, 501, sizes=(20, 60))
    merged = merge_candidates(rows, mode, 1.5)
    assert_allclose(merged, reference.merge_candidates(rows, mode, 1.5), atol=1e-3)
    assert 1 < len(merged) < len(rows)


@pytest.mark.parametrize(("offset", "roll", "count"), [((11, 0), 0, 2), ((0, 22), 0, 1), ((22, 0), 90, 1)])
def test_merge_keeps_adjacent_tall_objects_apart(offset, roll, count):
    rows = np.zeros((2, COLUMN_COUNT), np.float32)
    rows[:, [SIZE, ASPECT, ROLL]], rows[1, [X, Y]] = (24, np.log(4), roll), offset  # 12 × 48 px
    assert len(merge_candidates(rows, MERGE_AND_SUPPRESS, 1.0)) == count


def test_calibration_and_boxes_match_reference(rng):
    rows = create_random_candidates(rng, 101)
    probabilities = 1 / (1 + np.exp(-(0.7 * rows[:, SCORE] - 0.2 + 0.5 * (abs(rows[:, YAW]) / 90).clip(0, 1))))
    calibrate_scores(rows, (0.7, -0.2, 0.5), 10.0, 90.0)
    assert_allclose(
        rows[:, SCORE], np.where((rows[:, SIZE] >= 10) & (rows[:, SIZE] <= 90), probabilities, -1), atol=1e-6
    )

    boxes, order = np.array([reference.compute_bounds(row, 67, 91) for row in rows]), rng.permutation(len(rows))
    selected = order[((rows[:, SCORE] >= 0.3) & (boxes[:, 2:] > boxes[:, :2]).all(1))[order]]
    xyxy, columns = np.empty((len(rows), 4), np.float32), np.empty((COLUMN_COUNT, len(rows)), np.float32)
    count = compute_boxes(rows, 0.3, (67, 91), order, xyxy, columns)
    rows[:, ROLL] = (rows[:, ROLL] + 180) % 360 - 180
    assert_array_equal(order[:count], selected)
    assert_allclose(xyxy[:count], boxes[selected], atol=1e-3)
    assert_allclose(columns.T[:count], rows[selected], atol=1e-3)
