"""The boosting loop: add the best weak classifier, then remove any whose removal lowers the loss.

This is FloatBoost (Li, Zhu, Zhang, Blake, Zhang and Shum). Without backtracking it is the AdaBoost variant that a
`BoostingRule` selects. Scores are integer votes, `VOTES_PER_LOGIT` to one unit of log odds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sidelong.kernels.boosting import compute_removal_losses
from sidelong.kernels.jit import Array
from sidelong.kernels.scan import BIN_COUNT, MAX_VOTE, VOTES_PER_LOGIT

MAX_INT8_VOTE = np.iinfo(np.int8).max
_MAX_MARGIN = 20 * VOTES_PER_LOGIT
_MARGINS = np.arange(-_MAX_MARGIN - MAX_INT8_VOTE, _MAX_MARGIN + MAX_INT8_VOTE + 1) / VOTES_PER_LOGIT
# The loss and the sample weight at each margin. Logistic weights are at most 1, so a wrong label cannot dominate.
_LOGISTIC_TABLES = np.logaddexp(0, -_MARGINS), 1 / (1 + np.exp(_MARGINS))
_EXPONENTIAL_TABLES = np.exp(-_MARGINS / 2), np.exp(-_MARGINS / 2)
_SMOOTHING = 0.002  # the fraction of the total weight that is added to each bin
_MIN_REMOVAL_GAIN = 0.0015  # of the initial loss: a smaller gain costs another search, and only overfits
_LOGISTIC_STEP = 0.7  # times the log ratio; 1 is exact for the exponential loss, and near zero for the logistic


@dataclass(frozen=True)
class BoostingRule:
    """The variant of boosting. Histograms have shape (..., 2, bins), with the negatives' weights first."""

    backtrack: bool = True
    discrete: bool = False  # all votes of a weak classifier have one magnitude
    stump: bool = False  # the bins are merged into two
    exponential: bool = False  # else the loss is logistic
    asymmetry: float = 1.0  # the cost of a false negative relative to a false positive, by the last round
    max_vote: int = MAX_VOTE
    shrinkage: float = 1.0

    @property
    def margin_tables(self) -> tuple[Array, Array]:
        """The lookup tables by margin: of the exponential loss if `exponential`, else of the logistic loss."""
        return _EXPONENTIAL_TABLES if self.exponential else _LOGISTIC_TABLES

    def compute_costs(self, histograms: Array) -> Array:
        """Return each feature's weighted error if `discrete`, else the Bhattacharyya overlap of the classes."""
        return self._sum_overlaps(_split_bins(histograms)).min(-1) if self.stump else self._sum_overlaps(histograms)

    def compute_votes(self, histograms: Array) -> Array:
        """Return an int8 vote for each bin of one feature, from the log ratio of the classes' weights."""
        pseudocount, repeats = _SMOOTHING * histograms.sum(), np.ones(histograms.shape[1], int)
        if self.stump:
            splits = _split_bins(histograms)
            best = int(self._sum_overlaps(splits).argmin())
            histograms, repeats = splits[best], np.array([best + 1, len(splits) - best])
        elif not self.discrete:
            padded = np.pad(histograms, [(0, 0), (1, 1)])
            histograms = histograms + 0.25 * (padded[:, :-2] + padded[:, 2:])
        negatives, positives = histograms + pseudocount
        log_ratios = np.log(positives / negatives)
        if self.discrete:
            incorrect, correct = np.sort(histograms, 0).sum(1) + pseudocount
            log_ratios = np.where(log_ratios > 0, 1, -1) * np.log(correct / incorrect)
        votes = np.rint((1 if self.exponential else _LOGISTIC_STEP) * self.shrinkage * VOTES_PER_LOGIT * log_ratios)
        return votes.clip(-self.max_vote, self.max_vote).astype(np.int8).repeat(repeats)

    def _sum_overlaps(self, histograms: Array) -> Array:
        negatives, positives = histograms[..., 0, :], histograms[..., 1, :]
        return (np.minimum(negatives, positives) if self.discrete else np.sqrt(negatives * 1.0 * positives)).sum(-1)


class WeakClassifier(NamedTuple):
    """A feature, its vote for each bin, and its vote for each training sample."""

    feature: Any
    table: Array
    votes: Array


class StrongClassifier(NamedTuple):
    """The result of boosting. At a score of `score_offset`, the two classes have equal weight."""

    weak_classifiers: list[WeakClassifier]
    score_offset: int
    removed_count: int


def run_boosting(
    find_feature: Callable[[Array], tuple[Any, Array]],
    labels: Array,
    scores: Array,
    count: int,
    rule: BoostingRule,
    should_stop: Callable[[int, Array], bool] = lambda count, scores: False,
) -> StrongClassifier:
    """Select up to `count` weak classifiers.

    Args:
        find_feature: Takes the N sample weights, and returns a feature and each sample's bin.
        labels: int8, shape (N,): 1 for a positive and -1 for a negative.
        scores: The initial scores in votes, shape (N,).
        should_stop: Takes the number of selected classifiers and the current scores.
    """
    loss_table, weight_table = rule.margin_tables
    selected: list[WeakClassifier] = []
    scores, removed_count = scores.astype(np.int32), 0
    signed_votes = np.empty((count, len(labels)), np.int8)  # positive where a vote is for the correct class
    offset = _balance_classes(labels, scores, int(np.median(scores)), rule)
    min_gain = _MIN_REMOVAL_GAIN * loss_table[_index_margins(labels, scores, offset)].sum()
    min_losses = {0: np.inf}  # by number of classifiers
    while len(selected) < count and not (selected and should_stop(len(selected), scores)):
        weights = weight_table[_index_margins(labels, scores, offset)]
        if rule.asymmetry != 1:  # applied gradually, or the first classifier would absorb all of it
            weights *= rule.asymmetry ** (labels * (len(selected) + 1) / (2 * count))
        feature, bins = find_feature(weights)
        width = max(BIN_COUNT, int(bins.max()) + 1)
        table = rule.compute_votes(np.bincount(bins + width * (labels > 0), weights, 2 * width).reshape(2, width))
        selected.append(WeakClassifier(feature, table, table[bins]))
        signed_votes[len(selected) - 1] = labels * table[bins]
        scores += table[bins]
        offset = _balance_classes(labels, scores, offset, rule, step_count=0 if rule.discrete else 1)
        loss = loss_table[_index_margins(labels, scores, offset)].sum()
        min_losses[len(selected)] = min(min_losses.get(len(selected), np.inf), loss)

        while rule.backtrack and len(selected) > 1:
            losses = np.empty(len(selected) - 1)  # removing the newest would only undo the last step
            margins = _index_margins(labels, scores, offset)
            compute_removal_losses(signed_votes[: len(losses)], margins, loss_table, losses)
            worst = int(losses.argmin())
            if losses[worst] >= min_losses[len(losses)] - min_gain:
                break
            min_losses[len(losses)] = losses[worst]
            scores -= selected.pop(worst).votes
            signed_votes[worst : len(selected)] = signed_votes[worst + 1 : len(selected) + 1]
            removed_count += 1
    offset = _balance_classes(labels, scores, offset, rule) if rule.discrete else offset
    return StrongClassifier(selected, offset, removed_count)


def _balance_classes(labels: Array, scores: Array, offset: int, rule: BoostingRule, step_count: int = 12) -> int:
    """Move `offset` towards the minimum of the loss, where the two classes have equal weight."""
    for _ in range(step_count):
        weights = rule.margin_tables[1][_index_margins(labels, scores, offset)]
        negatives, positives = np.bincount(labels > 0, weights, 2) + 1e-9
        offset += round(VOTES_PER_LOGIT * 0.7 * np.log(negatives / positives))
    return offset


def _index_margins(labels: Array, scores: Array, offset: int) -> Array:
    """Return each sample's margin as an index into `margin_tables`."""
    return (labels * (scores - offset)).clip(-_MAX_MARGIN, _MAX_MARGIN) + (_MAX_MARGIN + MAX_INT8_VOTE)


def _split_bins(histograms: Array) -> Array:
    """Return the two-bin histograms of every possible split, shape (..., splits, classes, 2)."""
    sums = histograms.cumsum(-1)
    return np.stack([sums[..., :-1], sums[..., -1:] - sums[..., :-1]], -1).swapaxes(-2, -3)
