"""A view of the boosted pyramid: a soft cascade on the feature channels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sidelong.classic.stages import MAX_NODES
from sidelong.kernels.channels import BLOCK_SHAPES, CELL_SIZE, FEATURE_CHANNELS
from sidelong.kernels.jit import Array
from sidelong.kernels.scan import BIN_COUNT, GROUP_SIZE, MAX_SCORE, MAX_VOTE
from sidelong.model.base_view import BaseView, Block
from sidelong.model.validation import MAX_WINDOW, require, require_array, require_range, require_values


def _permute_channels(swaps: dict[str, str], transpose: bool) -> Array:
    swaps |= {b: a for a, b in swaps.items()}
    targets = ((swaps.get(name, name), *((h, w) if transpose else (w, h))) for name, w, h in FEATURE_CHANNELS)
    return np.array([FEATURE_CHANNELS.index(target) for target in targets])


_MIRRORED_CHANNELS = _permute_channels({"down right": "down left"}, transpose=False)
_ROTATED_CHANNELS = _permute_channels(
    {"down right": "down left", "across": "down", "dark column": "dark row", "light column": "light row"},
    transpose=True,
)


@dataclass(frozen=True, eq=False)
class BoostedView(BaseView):
    """A soft cascade of N weak classifiers.

    Attributes:
        score_offset: The score at which the log odds are 0 on the training windows.
        removed_count: The weak classifiers that FloatBoost removed.
        blocks: int8, shape (N, 4, 3): channel, row and column, in cells from the window's center. Signs are +, -, +, -.
        biases: uint8, shape (N,).
        tables: int8, shape (N, BIN_COUNT): the vote of each bin.
        thresholds: int16, shape (N / GROUP_SIZE,): the rejection threshold after each group.
        mean: uint8, the window's shape: the mean positive sample.
    """

    score_offset: int
    removed_count: int
    blocks: Array
    biases: Array
    tables: Array
    thresholds: Array
    mean: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        weak_count = GROUP_SIZE * self.thresholds.size
        require(weak_count <= MAX_NODES, f"a view has over {MAX_NODES:,} classifiers: {weak_count:,}")
        require_array("thresholds", self.thresholds, np.int16, None)
        require_array("blocks", self.blocks, np.int8, weak_count, 4, 3)
        require_array("biases", self.biases, np.uint8, weak_count)
        require_array("tables", self.tables, np.int8, weak_count, BIN_COUNT)
        require_array("mean", self.mean, np.uint8, None, None)
        require_values("the blocks' channels", self.blocks[..., 0], 0, len(FEATURE_CHANNELS) - 1)
        require_values("tables", self.tables, -MAX_VOTE, MAX_VOTE)
        require_values("thresholds", self.thresholds, -MAX_SCORE, MAX_SCORE)
        require_range("zero", self.score_offset, -MAX_SCORE, MAX_SCORE)

    def __len__(self) -> int:
        """Return the number of weak classifiers."""
        return len(self.biases)

    @classmethod
    def validate_levels(cls, window: tuple[int, int], views: Sequence[Sequence[Self]], level_count: int) -> None:
        is_valid = all(0 < side <= MAX_WINDOW and side % (2 * CELL_SIZE) == 0 for side in window)
        require(is_valid, f"window is {window}; its sides must be multiples of {2 * CELL_SIZE}, up to {MAX_WINDOW}")
        radius = np.array(window[::-1]) // (2 * CELL_SIZE)
        for blocks in (view.blocks for level in views for view in level):
            inside = (blocks[..., 1:] >= -radius) & (blocks[..., 1:] + BLOCK_SHAPES[blocks[..., 0]] <= radius)
            require(inside.all(), f"a view's block does not fit the window {window}")
        max_score = sum(max(int(abs(view.tables).max(1).sum()) for view in level) for level in views)
        require_range("the largest sum of votes", max_score, 0, MAX_SCORE)

    def mirror_view(self) -> BoostedView:
        channel, row, column = np.moveaxis(self.blocks, 2, 0)
        blocks = np.dstack([_MIRRORED_CHANNELS[channel], row, -column - BLOCK_SHAPES[channel, 1]]).astype(np.int8)
        return replace(super().mirror_view(), blocks=blocks, mean=self.mean[:, ::-1])

    def rotate_view(self) -> BoostedView:
        """Return the view for objects rotated by 90° clockwise. It is exact, and reads the same channels."""
        channel, row, column = np.moveaxis(self.blocks, 2, 0)
        blocks = np.dstack([_ROTATED_CHANNELS[channel], column, -row - BLOCK_SHAPES[channel, 0]]).astype(np.int8)
        angle = 90 if sum(self.roll) / 2 <= 90 else -270
        roll = self.roll[0] + angle, self.roll[1] + angle
        return replace(self, roll=roll, blocks=blocks, mean=np.rot90(self.mean, -1))

    def get_feature_blocks(self, count: int) -> list[list[Block]]:
        """Return the blocks of the first `count` features, for drawing."""
        y, x = (side // 2 for side in self.mean.shape)
        sides = (CELL_SIZE * BLOCK_SHAPES).tolist()
        return [
            [
                (x + CELL_SIZE * column, y + CELL_SIZE * row, sides[channel][1], sides[channel][0], (-1) ** index)
                for index, (channel, row, column) in enumerate(blocks[:2] if blocks[2] == blocks[3] else blocks)
            ]
            for blocks in self.blocks[:count].tolist()
        ]
