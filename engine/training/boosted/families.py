"""The two feature families, behind the one interface that `train_view` uses.

Patches are flat and include the margin. A `path` is the sequence of views that a window must pass.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from sidelong.classic.stages import MAX_RECTANGLES, SUBSET_WORDS, Stages
from sidelong.classic.windows import find_passing_windows
from sidelong.kernels.channels import CELL_SIZE
from sidelong.kernels.jit import Array
from sidelong.kernels.scan import BIN_COUNT, GROUP_SIZE, MAX_SCORE, MAX_VOTE, VOTES_PER_LOGIT
from sidelong.model import BoostedView
from sidelong.training.boosted.feature_search import BlockSearch
from sidelong.training.boosted.floatboost import MAX_INT8_VOTE, BoostingRule, StrongClassifier
from sidelong.training.boosted.rectangle_search import RectangleSearch
from sidelong.training.boosted.windows import WindowSamples, crop_margin
from sidelong.training.recipe import LevelRecipe

type Family = BlockFamily | RectangleFamily

_CASCADE_SHARPNESS = 0.3  # after many stages, the hit count is more informative than the last stage's sum


def create_blank_view(window: tuple[int, int], group_count: int = 0) -> BoostedView:
    """Return a view of `group_count` groups of zero votes, which accepts every window."""
    count = GROUP_SIZE * group_count
    arrays = np.zeros((count, 4, 3), np.int8), np.zeros(count, np.uint8), np.zeros((count, BIN_COUNT), np.int8)
    mean = np.zeros(window[::-1], np.uint8)
    return BoostedView(0, (0.0, 0.0), (0.0, 0.0), 0.0, 0, 0, *arrays, np.zeros(group_count, np.int16), mean)


def create_family(level: LevelRecipe, window: tuple[int, int]) -> Family:
    """Return the feature family of `level`, for a `window` of (width, height) pixels."""
    return (BlockFamily if level.family == "planes" else RectangleFamily)(level, window)


def _create_rule(level: LevelRecipe, max_vote: int) -> BoostingRule:
    return BoostingRule(
        backtrack=level.boosting == "float",
        discrete=level.boosting in ("discrete", "asymmetric"),
        stump=level.weak_learner == "stump",
        exponential=level.loss == "exponential",
        asymmetry=level.asymmetry if level.boosting == "asymmetric" else 1.0,
        max_vote=max_vote,
        shrinkage=level.shrinkage,
    )


class BlockFamily:
    """Blocks on the feature channels. The score accumulates over all stages, and is tested after each group."""

    length_multiple = GROUP_SIZE  # of a stage
    stride = CELL_SIZE  # between windows, in pixels

    def __init__(self, level: LevelRecipe, window: tuple[int, int]) -> None:
        self.level, self.window, self.rule = level, window, _create_rule(level, MAX_VOTE)
        self.test_interval = GROUP_SIZE if level.cascade else None

    def create_view(self) -> BoostedView:
        """Return a view without classifiers."""
        return create_blank_view(self.window)

    def classify_patches(self, patches: Array, path: Sequence[Any]) -> Array:
        """Return whether each patch passes `path`."""
        return WindowSamples(patches, self.window).score_path(path)[1]

    def start_stage(self, patches: Array, path: Sequence[Any], rng: Generator) -> tuple[Array, BlockSearch]:
        """Return a stage's initial scores and its feature search. The first half of `patches` are positives."""
        samples, level = WindowSamples(patches, self.window), self.level
        return samples.score_path(path)[0], BlockSearch(samples, level, self.rule, rng)

    def append_stage(self, view: Any, strong: StrongClassifier, thresholds: Array, score_offset: int) -> BoostedView:
        """Return `view` extended by the classifiers of `strong`."""
        blocks, biases = zip(*(weak.feature for weak in strong.weak_classifiers), strict=True)
        group_count = (len(view) + len(blocks)) // GROUP_SIZE
        earlier = view.thresholds if self.level.cascade else np.full(group_count - 1, -MAX_SCORE)
        return replace(
            view,
            blocks=np.concatenate([view.blocks, np.array(blocks, np.int8)]),
            biases=np.r_[view.biases, np.array(biases, np.uint8)],
            tables=np.concatenate([view.tables, [weak.table for weak in strong.weak_classifiers]]),
            thresholds=np.r_[earlier, thresholds].clip(-MAX_SCORE, MAX_SCORE).astype(np.int16),
            score_offset=score_offset,
        )


class RectangleFamily:
    """Haar features on the integral image, with the methods of `BlockFamily`. A cascade's stages start from zero."""

    length_multiple, stride, test_interval = 1, 1, None

    def __init__(self, level: LevelRecipe, window: tuple[int, int]) -> None:
        self.level, self.window, self.rule = level, window, _create_rule(level, MAX_INT8_VOTE)

    def create_view(self) -> Stages:
        """Return a view with no stages."""
        mean, ints, floats = np.zeros(self.window[::-1], np.uint8), np.empty(0, np.int32), np.empty(0, np.float32)
        features = ints.reshape(0, MAX_RECTANGLES, 4), floats.reshape(0, MAX_RECTANGLES), np.empty(0, bool)
        nodes = ints.reshape(0, 3), floats, ints.reshape(0, SUBSET_WORDS)
        sharpness = _CASCADE_SHARPNESS if self.level.cascade else 1.0
        return Stages(0, (0.0, 0.0), (0.0, 0.0), 0.0, 0, sharpness, mean, *features, *nodes, floats, ints, ints, floats)

    def classify_patches(self, patches: Array, path: Sequence[Any]) -> Array:
        """Return whether each of the N `patches` passes every view of `path`. Boolean, shape (N,)."""
        return np.isfinite(self._compute_sums(patches, path))

    def start_stage(self, patches: Array, path: Sequence[Any], rng: Generator) -> tuple[Array, RectangleSearch]:
        """Return the initial int32 score of each of `patches`, in votes, and the feature search for a new stage."""
        sums = np.nan_to_num(self._compute_sums(patches, () if self.level.cascade else path))
        search = RectangleSearch(crop_margin(patches, self.window), self.level, self.rule, rng)
        return np.rint(sums * VOTES_PER_LOGIT).astype(np.int32), search

    def _compute_sums(self, patches: Array, path: Sequence[Stages]) -> Array:
        """Return each patch's sum in the last stage, or NaN if it is rejected."""
        if not path:
            return np.zeros(len(patches))
        (width, height), sums = self.window, np.full(len(patches), np.nan)
        stacked = crop_margin(patches, self.window).reshape(-1, width)
        _, y, passing_sums = find_passing_windows(path[-1], stacked, (1, height)).T
        sums[y.astype(int) // height] = passing_sums
        return sums

    def append_stage(self, view: Any, strong: StrongClassifier, thresholds: Array, score_offset: int) -> Stages:
        """A table of votes becomes a chain of nodes on one feature, with a node wherever the vote changes."""
        names = "rectangles", "weights", "tilted", "nodes", "splits", "leaves", "trees"
        lists = {name: list(getattr(view, name)) for name in names}
        for (rectangles, weights, edges), table, _ in strong.weak_classifiers:
            changes = np.flatnonzero(table[1:] != table[:-1]).tolist() or [0]
            right_children = [*range(1, len(changes)), -len(changes)]
            lists["nodes"] += [(-index, right, len(lists["tilted"])) for index, right in enumerate(right_children)]
            lists["splits"] += list(edges[changes])
            lists["leaves"] += list(table[[*changes, -1]] / VOTES_PER_LOGIT)
            lists["trees"].append(len(changes))
            lists["rectangles"].append(rectangles)
            lists["weights"].append(weights)
            lists["tilted"].append(False)
        closed_count = len(view.stages) if self.level.cascade else 0
        lists["stages"] = [*view.stages[:closed_count], len(lists["trees"]) - view.stages[:closed_count].sum()]
        lists["thresholds"] = [*view.thresholds[:closed_count], (thresholds[-1] - 0.5) / VOTES_PER_LOGIT]
        return replace(view, **{name: np.array(values, getattr(view, name).dtype) for name, values in lists.items()})
