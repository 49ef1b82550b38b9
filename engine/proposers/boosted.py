"""The boosted pyramid as a proposer."""

import threading
from functools import lru_cache

import numpy as np

from sidelong.image_pyramid import ImagePyramid
from sidelong.kernels.candidates import COLUMN_COUNT
from sidelong.kernels.channels import CELL_SIZE, allocate_channels
from sidelong.kernels.jit import Array
from sidelong.kernels.resample import allocate_taps
from sidelong.kernels.scan import GROUP_SIZE, PackedCascade, ScanBuffers
from sidelong.kernels.tiles import NO_PEAK, QUADRANT_COUNT, TileBuffers, scan_tiles
from sidelong.kernels.vector import BUFFER_PADDING
from sidelong.model import Model
from sidelong.model.validation import MAX_LEVELS
from sidelong.proposers.cascade import EXHAUSTIVE_DENSITY, MAX_TILE_SIZE, CascadeProposer, ViewTree


def _allocate_tile_buffers(border: int) -> TileBuffers:
    columns, rows = (side + 2 * border for side in MAX_TILE_SIZE)
    pixels = np.zeros(CELL_SIZE**2 * columns * rows + BUFFER_PADDING, np.uint8)
    peaks = np.full(QUADRANT_COUNT * columns * rows, NO_PEAK, np.int32)
    taps = allocate_taps(CELL_SIZE * columns)
    hits = np.empty((int(EXHAUSTIVE_DENSITY * columns * rows), 3), np.int32)
    return TileBuffers(taps, pixels, *allocate_channels(columns * rows), peaks, ScanBuffers.allocate(MAX_LEVELS), hits)


class _Workspace(threading.local):
    """A thread's scratch memory. It is reused across frames, as page faults would cost more than the search."""

    def __init__(self) -> None:
        self.get_tile_buffers = lru_cache(2)(_allocate_tile_buffers)
        self.candidates = np.empty((4096, COLUMN_COUNT), np.float32)


_workspace = _Workspace()


class BoostedProposer(CascadeProposer):
    """Classifies one window per cell with a tree of soft cascades on the feature channels."""

    rotations = 3

    def __init__(self, model: Model, view_tree: ViewTree) -> None:
        super().__init__(model, view_tree)
        leaf_depth, table, end = max(depth for depth, _ in view_tree), [], 0
        for depth, view in view_tree:
            start, end = end, end + len(view.thresholds)
            has_four_blocks = (view.blocks[:, 2] != view.blocks[:, 3]).any()
            table.append((depth, start, end, has_four_blocks, depth == leaf_depth, view.score_offset))
        blocks = np.concatenate([view.blocks for view in self.views]).reshape(-1, GROUP_SIZE, 4, 3)
        self.cascade = PackedCascade(
            views=np.array(table, np.int32),
            poses=self.view_poses,
            blocks=np.ascontiguousarray(blocks.transpose(3, 0, 2, 1), np.int32),
            biases=np.concatenate([view.biases for view in self.views]).repeat(4),
            tables=np.concatenate([view.tables for view in self.views]),
            thresholds=np.concatenate([view.thresholds for view in self.views]),
        )

    def propose_candidates(self, pyramid: ImagePyramid, tiles: Array, peaks_only: bool) -> Array:
        """Scan `tiles` with the boosted cascade. See `Proposer.propose_candidates`."""
        border, buffers = self.tile_border, _workspace.get_tile_buffers(self.tile_border)
        while True:
            out = _workspace.candidates
            count = scan_tiles(*pyramid[:2], tiles, self.cascade, border, peaks_only, self.max_density, buffers, out)
            if count >= 0:
                return out[:count].copy()
            _workspace.candidates = np.empty((-2 * count, COLUMN_COUNT), np.float32)
