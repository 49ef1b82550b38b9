"""A classic cascade: stages of small decision trees on Haar or LBP features.

Kernels check no bounds, so every value that becomes an index is validated here.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sidelong.kernels.jit import Array
from sidelong.model.base_view import BaseView, Block
from sidelong.model.validation import require, require_array

MAX_SIDE = 256  # of a window in pixels, so that its sum of squares fits in 32 bits
MAX_NODES = 200_000
MAX_RECTANGLES = 4  # in a Haar feature
SUBSET_WORDS = 8  # a bit for each of the 256 patterns
_MAX_VALUE = 1e9  # of any number, so that no sum is infinite


@dataclass(frozen=True, eq=False)
class Stages(BaseView):
    """A view in which each stage sums the leaves of its trees, and rejects a window whose sum is below its threshold.

    A Haar feature is a weighted sum of rectangles divided by the window's contrast, and branches left below the split.
    A local binary pattern (LBP) compares 3 × 3 copies of one rectangle, and branches left if it is in the subset.
    """

    removed_count: int  # weak classifiers that FloatBoost removed
    sharpness: float  # log odds per unit above the last threshold; with 0, hits are only counted
    mean: Array  # the mean positive, with the window's shape
    rectangles: Array  # features × MAX_RECTANGLES × (x, y, width, height)
    weights: Array  # features × MAX_RECTANGLES
    tilted: Array  # for each feature: whether its rectangles are rotated by 45° clockwise about their first corners
    nodes: Array  # nodes × (left, right, feature); a child > 0 is a node of the same tree, else a negated leaf index
    splits: Array  # for each node
    subsets: Array  # nodes × SUBSET_WORDS, or empty for Haar features
    leaves: Array  # each tree has one more than it has nodes
    trees: Array  # the node count of each tree
    stages: Array  # the tree count of each stage
    thresholds: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        features, nodes = self.tilted.size, self.splits.size
        require_array("mean", self.mean, np.uint8, None, None)
        require_array("rectangles", self.rectangles, np.int32, features, MAX_RECTANGLES, 4)
        require_array("weights", self.weights, np.float32, features, MAX_RECTANGLES)
        require_array("tilted", self.tilted, np.bool_, features)
        require_array("nodes", self.nodes, np.int32, nodes, 3)
        require_array("splits", self.splits, np.float32, nodes)
        require_array("subsets", self.subsets, np.int32, nodes if self.subsets.size else 0, SUBSET_WORDS)
        require_array("leaves", self.leaves, np.float32, nodes + self.trees.size)
        require_array("trees", self.trees, np.int32, None)
        require_array("stages", self.stages, np.int32, None)
        require_array("thresholds", self.thresholds, np.float32, len(self.stages))
        check_window(*self.window)
        require(max(features, nodes) <= MAX_NODES, f"it has over {MAX_NODES:,} nodes or features")
        numbers = np.r_[self.weights.ravel(), self.splits, self.leaves, self.thresholds, self.sharpness]
        require((abs(numbers) <= _MAX_VALUE).all(), f"a value is too large (over {_MAX_VALUE:g}) or not a number")
        require((self.stages > 0).all() and self.stages.sum() == len(self.trees), "a stage's trees are missing")
        require((self.trees > 0).all() and self.trees.sum() == nodes, "a tree's nodes are missing")
        require(((self.nodes[:, 2] >= 0) & (self.nodes[:, 2] < features)).all(), "a node has no such feature")
        children, size = self.nodes[:, :2], self.trees.repeat(self.trees)[:, None]
        is_valid = np.where(
            children > 0, (children > self.node_indices[:, None]) & (children < size), children >= -size
        )
        require(is_valid.all(), "a node leads to no leaf and to no later node")
        inside = ((self.corners >= 0) & (self.corners <= self.window)).all((1, 2))
        inside &= (self.rectangles >= 0).all((1, 2))
        require(inside.all(), f"feature {np.append(inside, False).argmin()} does not lie in the window")
        require(not (self.is_lbp and self.tilted.any()), "an LBP feature is tilted")

    def __len__(self) -> int:
        """Return the number of weak classifiers."""
        return len(self.trees)

    @property
    def window(self) -> tuple[int, int]:
        """The window's (width, height), in pixels."""
        return self.mean.shape[1], self.mean.shape[0]

    @property
    def is_lbp(self) -> bool:
        """Whether the features are local binary patterns rather than Haar features."""
        return len(self.subsets) > 0

    @cached_property
    def node_indices(self) -> Array:
        """Each node's index within its tree."""
        return np.arange(len(self.nodes)) - (self.trees.cumsum() - self.trees).repeat(self.trees)

    @cached_property
    def corners(self) -> Array:
        """Features × 16 × (x, y): four for each Haar rectangle, or an LBP feature's grid, row by row."""
        if self.is_lbp:
            first = self.rectangles[:, :1].astype(np.int64)
            return first[..., :2] + first[..., 2:] * np.indices((4, 4)).reshape(2, -1).T[:, ::-1]
        return compute_corners(self.rectangles, self.tilted)

    def describe_features(self) -> str:
        """Return the stage count and the feature type, as a suffix for the model's description."""
        return f", in {len(self.stages)} stages of {'LBP' if self.is_lbp else 'Haar'} features"

    def mirror_view(self) -> Stages:
        """Return the view for horizontally flipped objects. Raises `ModelError` for LBP or tilted features."""
        require(not (self.is_lbp or self.tilted.any()), "only upright Haar features can be mirrored")
        rectangles = self.rectangles.copy()
        rectangles[..., 0] = self.window[0] - rectangles[..., 0] - rectangles[..., 2]
        return replace(super().mirror_view(), rectangles=rectangles, mean=self.mean[:, ::-1])

    def get_feature_blocks(self, count: int) -> list[list[Block]]:
        """Return the blocks of the first `count` upright features, for display."""
        upright = [feature for feature in self.nodes[self.node_indices == 0, 2] if not self.tilted[feature]]
        return [self._get_blocks(feature) for feature in upright[:count]]

    def _get_blocks(self, feature: int) -> list[Block]:
        if self.is_lbp:
            x, y, width, height = self.rectangles[feature, 0].tolist()
            return [(x, y, 3 * width, 3 * height, 1), (x + width, y + height, width, height, -1)]
        weighted = zip(self.rectangles[feature].tolist(), self.weights[feature], strict=True)
        return [(x, y, width, height, 1 if weight > 0 else -1) for (x, y, width, height), weight in weighted if weight]


def check_window(width: int, height: int) -> None:
    """Raise `ModelError` if a side of the window is out of range."""
    fits = min(width, height) >= 4 and max(width, height) <= MAX_SIDE
    require(fits, f"the window's sides must be in [4, {MAX_SIDE}], got {width} × {height}")


def compute_corners(rectangles: Array, tilted: Array) -> Array:
    """Return the corners, shape (features, 16, 2). A rectangle's sum is the integral at its four times +, -, -, +."""
    start, width, height = np.split(rectangles.astype(np.int64), [2, 3], 2)
    is_tilted = tilted[:, None, None]
    top_edge, left_edge = width * np.where(is_tilted, (1, 1), (1, 0)), height * np.where(is_tilted, (-1, 1), (0, 1))
    corners = start, start + top_edge, start + left_edge, start + top_edge + left_edge
    return np.stack(corners, 2).reshape(-1, 4 * MAX_RECTANGLES, 2)
