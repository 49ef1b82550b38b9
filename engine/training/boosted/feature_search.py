"""Evolutionary feature search: random features first, then mutations of the best."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.random import Generator

from sidelong.kernels.boosting import compute_overlaps
from sidelong.kernels.channels import BLOCK_SHAPES, FEATURE_CHANNELS, MAX_CHANNEL_VALUE
from sidelong.kernels.histograms import compute_block_histograms
from sidelong.kernels.jit import Array
from sidelong.kernels.scan import BIN_COUNT
from sidelong.kernels.vector import copy_aligned
from sidelong.training.boosted.floatboost import BoostingRule
from sidelong.training.boosted.windows import WindowSamples
from sidelong.training.recipe import LevelRecipe

_CHANNEL_COUNT = len(FEATURE_CHANNELS)
# For each channel, the channels with the same block shape, repeated to equal length.
_SIMILAR = np.array([np.resize(np.flatnonzero((row == BLOCK_SHAPES).all(1)), _CHANNEL_COUNT) for row in BLOCK_SHAPES])
_GENERATION_COUNT, _PARENT_COUNT, _ELITE_COUNT = 6, 10, 64
_MAX_BIAS = 255 - 2 * MAX_CHANNEL_VALUE
_MAX_RELATIVE_WEIGHT = 16  # to the mean; a larger exponential weight would quantize the others to zero


class FeatureSearch(ABC):
    """Evaluates about `level.feature_count` features for each one selected. The first half of samples are positive."""

    def __init__(self, sample_count: int, level: LevelRecipe, rule: BoostingRule, rng: Generator) -> None:
        self.positive_count, self.level, self.rule, self.rng = sample_count // 2, level, rule, rng
        self._bins, self._sums = copy_aligned(np.empty(sample_count, np.uint8)), np.empty((3, 128), np.int32)
        self._elite = self._draw_features(_ELITE_COUNT)

    def find_best(self, weights: Array) -> tuple[object, Array]:
        """Return the feature with the lowest cost under the sample `weights`, and each sample's bin."""
        rng = self.rng
        if self.rule.exponential:
            weights = weights.clip(0, _MAX_RELATIVE_WEIGHT * weights.mean())
        quantized = copy_aligned((weights * (126.9 / weights.max()) + rng.random(len(weights))).astype(np.uint8))
        features = np.concatenate([self._elite, self._draw_features(self.level.feature_count // 4)])
        shifts = np.zeros(len(features), int)
        costs = self._compute_costs(features, shifts, quantized)
        for generation in range(_GENERATION_COUNT):
            ranking = np.unique(costs, return_index=True)[1]
            if generation == 1:  # still diverse enough to seed the next search
                self._elite = features[ranking[:_ELITE_COUNT]]
            parents = np.sort(rng.choice(ranking[: _PARENT_COUNT - generation], self.level.feature_count // 8))
            children = self._mutate_features(features[parents])
            child_shifts = shifts[parents] + rng.integers(-2, 3, len(parents)) * (rng.random(len(parents)) < 0.3)
            costs = np.r_[costs, self._compute_costs(children, child_shifts, quantized)]
            features, shifts = np.concatenate([features, children]), np.r_[shifts, child_shifts]
        best = [costs.argmin()]
        return self._export_feature(features[best], shifts[best])

    @abstractmethod
    def _draw_features(self, count: int) -> Array: ...

    @abstractmethod
    def _mutate_features(self, features: Array) -> Array: ...

    @abstractmethod
    def _compute_costs(self, features: Array, shifts: Array, weights: Array) -> Array:
        """Return the cost of each feature, with its bins offset by its shift. `weights` are 7-bit."""

    @abstractmethod
    def _export_feature(self, features: Array, shifts: Array) -> tuple[object, Array]:
        """Return the only element of `features` in the form that a view stores, and each sample's bin."""


class BlockSearch(FeatureSearch):
    """Searches features of two to four equal blocks, each (channel, row, column), with signs +, -, +, -."""

    def __init__(self, samples: WindowSamples, level: LevelRecipe, rule: BoostingRule, rng: Generator) -> None:
        self.samples, self._radius = samples, np.array(samples.shape[1:]) // 2
        positives, negatives = np.split(samples.table.reshape(-1, samples.count), 2, axis=1)
        self._means = (positives[:, :1024].mean(1) + negatives[:, :1024].mean(1)) / 2
        super().__init__(samples.count, level, rule, rng)

    def _export_feature(self, features: Array, shifts: Array) -> tuple[object, Array]:
        blocks, biases = self._center_features(features, shifts)
        return (blocks[0], int(biases[0])), self.samples.compute_bins(blocks[0], biases[0])

    def _center_features(self, blocks: Array, shifts: Array) -> tuple[Array, Array]:
        """Return each feature with the sign that needs a positive bias, and the bias that centers it in the bins."""
        means = self._means[self.samples.get_row_indices(blocks)] @ (1, -1, 1, -1) + shifts
        blocks = np.where(means[:, None, None] > 0, blocks[:, [1, 0, 3, 2]], blocks)
        return blocks, (BIN_COUNT / 2 + abs(means)).astype(np.int64).clip(0, _MAX_BIAS)

    def _compute_costs(self, features: Array, shifts: Array, weights: Array) -> Array:
        blocks, biases = self._center_features(features, shifts)
        offsets = np.ascontiguousarray(self.samples.get_row_indices(blocks) * self.samples.count)
        arguments = self.samples.table.reshape(-1), self.positive_count, weights, offsets, biases, self._bins
        if self.rule.stump or self.rule.discrete:
            histograms = np.empty((len(blocks), 2, BIN_COUNT), np.int32)
            compute_block_histograms(*arguments, self._sums[0], histograms)
            return self.rule.compute_costs(histograms)
        overlaps = np.empty(len(blocks))
        compute_overlaps(*arguments, self._sums, overlaps)
        return overlaps

    def _draw_features(self, count: int) -> Array:
        rng, blocks = self.rng, np.empty((count, 4, 3), np.int64)
        blocks[..., 0] = rng.integers(_CHANNEL_COUNT, size=(count, 1))
        blocks[..., 1:] = rng.integers(-self._radius, self._radius, (count, 1, 2)) + rng.integers(-2, 3, (count, 4, 2))
        blocks[:, 3] = blocks[:, 2]  # they cancel, which leaves two blocks
        return self._mutate_features(blocks)

    def _mutate_features(self, features: Array) -> Array:
        """Move one block or a pair, or change its channel, or add a second pair."""
        rng, count, radius = self.rng, len(features), self._radius
        blocks, is_pair = features.copy(), (features[:, 2] == features[:, 3]).all(1)
        grows = is_pair & (rng.random(count) < 0.5 * (self.level.max_blocks > 2))
        blocks[grows, 2:] = blocks[grows, :2]
        block_index = np.where(grows, rng.integers(2, 4, count), rng.integers(0, np.where(is_pair, 2, 4)))[:, None]
        whole_pair = rng.random((count, 1)) < 0.25
        mutated = (np.arange(4) == block_index) | whole_pair & (np.arange(4) // 2 == block_index // 2)
        choice = rng.random((count, 1))
        step = np.where(choice < 0.5, rng.integers(-1, 2, (count, 2)), rng.integers(-radius, radius + 1, (count, 2)))
        blocks[..., 1:] += (mutated & (choice < 0.75))[..., None] * step[:, None]
        channel = _SIMILAR[blocks[:, 0, 0], rng.integers(_CHANNEL_COUNT, size=count)]
        blocks[..., 0] = np.where(mutated & (choice > 0.65), channel[:, None], blocks[..., 0])
        blocks[..., 1:] = blocks[..., 1:].clip(-radius, radius - BLOCK_SHAPES[blocks[..., 0]])
        is_pair &= ~grows
        blocks[is_pair, 2:] = blocks[is_pair, :1]
        if self.level.max_blocks == 3:
            blocks[~is_pair, 3] = blocks[~is_pair, 1]
        return blocks
