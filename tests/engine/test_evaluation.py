import numpy as np
import pytest

from sidelong import Detections, evaluate
from sidelong.evaluation import FALSE_POSITIVE, IGNORED, match_detections

A, B, C, FAR = (0, 0, 40, 40), (100, 0, 140, 40), (200, 0, 240, 40), (500, 500, 540, 540)


@pytest.mark.parametrize(
    ("boxes", "scores", "expected"),
    [
        ([A, FAR], [0.9, 0.8], [0, FALSE_POSITIVE]),
        ([A, (2, 2, 42, 42)], [0.5, 0.9], [FALSE_POSITIVE, 0]),  # the higher score is matched
        ([(30, 0, 70, 40)], [0.9], [FALSE_POSITIVE]),
        ([B, B, (110, 10, 120, 20)], [0.9, 0.8, 0.7], [IGNORED] * 3),
        ([], [], []),
    ],
)
def test_match_detections_classifies_each_box(boxes, scores, expected):
    assert match_detections(Detections(boxes, scores), [A, B], [False, True]).tolist() == expected


def test_metrics_match_a_worked_example():
    tiny = (300, 0, 310, 10)
    first = Detections([A, FAR, B, tiny], [0.9, 0.8, 0.7, 0.6], yaw=[5, 0, 50, 0])
    images = [
        (first, np.array([A, B, C, tiny]), np.zeros(4, bool), np.array([0, 60, 0, 0])),
        (Detections([A], [0.3]), np.empty((0, 4)), np.zeros(0, bool), None),
    ]
    result = evaluate(images, min_size=24)
    assert (result.image_count, result.false_positives["image"].tolist()) == (2, [0, 1])
    assert result.compute_recall_curve() == pytest.approx([1 / 3, 2 / 3, 2 / 3])
    assert [result.get_detected_mask(limit).tolist() for limit in (0, 9)] == [
        [True, False, False],
        [True, True, False],
    ]
    assert result.compute_average_precision() == pytest.approx(1 / 3 + 2 / 9)
    np.testing.assert_equal(result.faces["predicted_yaw"], [5, 50, np.nan])


def test_face_tied_with_a_false_positive_needs_it_allowed():
    result = evaluate([(Detections([A, FAR], [0.5, 0.5]), np.array([A]), np.array([False]), None)])
    assert result.compute_recall_curve().tolist() == [0, 1] and not result.get_detected_mask(0).any()
