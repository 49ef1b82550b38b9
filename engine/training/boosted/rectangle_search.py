"""Searches Haar features of equal rectangles: adjacent (Viola and Jones), or disjoint (Li and others)."""

import numpy as np
from numpy.random import Generator

from sidelong.classic.stages import MAX_RECTANGLES, compute_corners
from sidelong.kernels.classic_scan import MIN_CONTRAST
from sidelong.kernels.histograms import compute_rectangle_histograms, compute_rectangle_values
from sidelong.kernels.jit import Array
from sidelong.kernels.scan import BIN_COUNT
from sidelong.kernels.vector import copy_aligned
from sidelong.training.boosted.feature_search import FeatureSearch
from sidelong.training.boosted.floatboost import BoostingRule
from sidelong.training.recipe import LevelRecipe

# A feature is a sequence of pairs: its template's index (twice), the block size, and each block's top left corner.
_TEMPLATE, _SIZE, _CORNERS = 0, 1, 2
# A template's rectangles are x, y, width and height in blocks, and a weight. Adjacent ones are the whole and its
# parts, as in OpenCV: two in a row, two in a column, three in a row, three in a column, and four in a square.
_UNUSED = (0, 0, 0, 0, 0)
_ADJACENT = np.array(
    [
        [(0, 0, 2, 1, -1), (1, 0, 1, 1, 2), _UNUSED, _UNUSED],
        [(0, 0, 1, 2, -1), (0, 1, 1, 1, 2), _UNUSED, _UNUSED],
        [(0, 0, 3, 1, -1), (1, 0, 1, 1, 3), _UNUSED, _UNUSED],
        [(0, 0, 1, 3, -1), (0, 1, 1, 1, 3), _UNUSED, _UNUSED],
        [(0, 0, 2, 2, -1), (0, 0, 1, 1, 2), (1, 1, 1, 1, 2), _UNUSED],
    ]
)
_DISJOINT_WEIGHTS = (1, -1, 0, 0), (1, -2, 1, 0), (1, -1, 1, -1)
_DISJOINT = np.array([[(0, 0, 1, 1, weight) if weight else _UNUSED for weight in row] for row in _DISJOINT_WEIGHTS])
_TEMPLATES = {"touching": (_ADJACENT, [2, 2, 3, 3, 4]), "apart": (_DISJOINT, [2, 3, 4])}  # with their block counts
_WINDOW_SUM = 16_000  # of a window whose pixels all equal one standard deviation, so that features fit in int16
_STUMP_BIN_COUNT = 8 * BIN_COUNT


class RectangleSearch(FeatureSearch):
    """Searches on uint8 `images` of shape (N, window height, window width). The first half are positives."""

    def __init__(self, images: Array, level: LevelRecipe, rule: BoostingRule, rng: Generator) -> None:
        (count, height, width), (templates, block_counts) = images.shape, _TEMPLATES[level.family]
        self._window, self._templates = np.array([width, height]), templates[np.array(block_counts) <= level.max_blocks]
        self._pixel_scale = _WINDOW_SUM / (width * height)
        gains = self._pixel_scale / images[:, 1:-1, 1:-1].std((1, 2), np.float32).clip(MIN_CONTRAST)
        self._integrals = copy_aligned(np.zeros((height + 1, width + 1, count), np.int16))
        sums = np.zeros((width, count), np.float32)
        for y in range(height):
            sums += images[:, y].cumsum(1, np.int32).T
            self._integrals[y + 1, 1:] = np.rint(sums * gains).astype(np.int32)  # overflow cancels in differences
        self._values = copy_aligned(np.empty(count, np.int16))
        super().__init__(count, level, rule, rng)

    def _decode_features(self, features: Array) -> tuple[Array, Array, Array]:
        """Return each feature's rectangles, the offsets of their corners in the flat integrals, and their weights."""
        templates, size = self._templates[features[:, _TEMPLATE, 0]], features[:, [_SIZE]]
        rectangles = np.dstack([features[:, _CORNERS:] + templates[..., :2] * size, templates[..., 2:4] * size])
        rows = compute_corners(rectangles, np.zeros(len(features), bool)) @ (1, self._window[0] + 1)
        return rectangles, rows * len(self._values), templates[..., 4].astype(np.int16)

    def _compute_costs(self, features: Array, shifts: Array, weights: Array) -> Array:
        _, offsets, factors = self._decode_features(features)
        samples, out = (self._integrals.ravel(), self.positive_count), np.empty((len(features), 2, BIN_COUNT), np.int32)
        scratch = self._values, self._bins, self._sums[0]
        compute_rectangle_histograms(*samples, weights, offsets, factors, shifts / 4, *scratch, out)
        return self.rule.compute_costs(out)

    def _export_feature(self, features: Array, shifts: Array) -> tuple[object, Array]:
        """The exported feature is its rectangles, their weights, and the bin edges in the units of the scan."""
        rectangles, offsets, factors = (array[0] for array in self._decode_features(features))
        integrals, count = self._integrals.ravel(), _STUMP_BIN_COUNT if self.rule.stump else BIN_COUNT
        start, width = compute_rectangle_values(integrals, offsets, factors, self.positive_count, self._values)
        start, width = start + width * shifts[0] / 4, width * BIN_COUNT / count
        edges = (start + width * np.arange(1, count)) / (self._pixel_scale * (self._window - 2).prod())
        return (rectangles, factors, edges), ((self._values - start) / width).clip(0, count - 1).astype(np.uint8)

    def _draw_features(self, count: int) -> Array:
        rng, features = self.rng, np.empty((count, _CORNERS + MAX_RECTANGLES, 2), np.int64)
        features[:, _TEMPLATE] = rng.integers(len(self._templates), size=(count, 1))
        features[:, _SIZE] = size = (self._window * 0.6) ** rng.random((count, 2)) + 0.5  # log-uniform
        extent = size * self._templates[features[:, _TEMPLATE, 0], 0, 2:4]
        features[:, _CORNERS:] = (rng.random((count, 2)) * (self._window - extent + 1))[:, None]
        features[:, _CORNERS + 1 :] += (rng.normal(0, 1.5, (count, MAX_RECTANGLES - 1, 2)) * size[:, None]).astype(int)
        return self._clip_features(features)

    def _mutate_features(self, features: Array) -> Array:
        """Resize or move blocks by up to two pixels, or change the template."""
        rng, count = self.rng, len(features)
        steps = rng.choice((-2, -1, -1, 1, 1, 2), features.shape) * (rng.random(features.shape) < 0.35)
        steps[:, _TEMPLATE] = rng.integers(len(self._templates), size=(count, 1)) * (rng.random((count, 1)) < 0.1)
        features = features + steps
        features[:, _TEMPLATE] %= len(self._templates)
        return self._clip_features(features)

    def _clip_features(self, features: Array) -> Array:
        blocks = self._templates[features[:, _TEMPLATE, 0], 0, 2:4]
        features[:, _SIZE] = features[:, _SIZE].clip(1, self._window // blocks)
        features[:, _CORNERS:] = features[:, _CORNERS:].clip(0, (self._window - features[:, _SIZE] * blocks)[:, None])
        if self.level.family == "touching":
            features[:, _CORNERS:] = features[:, [_CORNERS]]
        return features
