"""FloatBoost's backtracking."""

import numpy as np

from sidelong.training.boosted.floatboost import BoostingRule, run_boosting

LABELS = np.repeat(np.int8([1, -1]), 2000)


def boost_features(candidates, count, backtrack):
    """Boost `(name, accuracy)` features in order, with independent errors. Returns names, removals and error."""
    rng = np.random.default_rng(0)
    features = (
        (name, np.uint8(8 * ((LABELS > 0) == (rng.random(len(LABELS)) < accuracy)))) for name, accuracy in candidates
    )
    strong = run_boosting(lambda _: next(features), LABELS, np.zeros(len(LABELS), int), count, BoostingRule(backtrack))
    margins = LABELS * (sum(weak.votes.astype(int) for weak in strong.weak_classifiers) - strong.score_offset)
    return [weak.feature for weak in strong.weak_classifiers], strong.removed_count, (margins <= 0).mean()


def test_floatboost_removes_redundant_classifier():
    candidates = [("poor", 0.55), ("good", 0.85), ("fair", 0.8), ("passable", 0.75)]
    adaboost, floatboost = boost_features(candidates, 3, backtrack=False), boost_features(candidates, 3, backtrack=True)
    assert adaboost[:2] == (["poor", "good", "fair"], 0)
    assert floatboost[:2] == (["good", "fair", "passable"], 1)
    assert floatboost[2] < adaboost[2]


def test_floatboost_keeps_useful_classifiers():
    assert boost_features([("good", 0.85), ("fair", 0.78), ("poor", 0.65)], 3, backtrack=True)[:2] == (
        ["good", "fair", "poor"],
        0,
    )
