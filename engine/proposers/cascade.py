"""The scales and tiles of a sliding-window cascade, boosted or classic."""

import copy
import math
from typing import Any

import numpy as np

from sidelong.image_pyramid import OCTAVE_COUNT, ImagePyramid
from sidelong.kernels.candidates import ASPECT, COLUMN_COUNT, ROLL, SIZE, VIEW, YAW, X, Y
from sidelong.kernels.channels import CELL_SIZE, CHANNEL_MARGIN
from sidelong.kernels.jit import Array
from sidelong.kernels.scan import VOTES_PER_LOGIT
from sidelong.model import Model
from sidelong.proposers.base import Proposer

MAX_TILE_SIZE = 256, 160  # width and height in cells, so that a tile's feature channels fit in the L2 cache
# Limits on the candidates per cell, which bound the memory that a permissive model can take.
MAX_DENSITY = 0.5  # for detection: the bundled models reach 0.2 on crowds
EXHAUSTIVE_DENSITY = 16.0  # for training and counting, which need every hit
_PENALTY_OCTAVES = 2  # over which the small-scale penalty falls to 0

type ViewTree = list[tuple[int, Any]]  # the depth and the view, in depth-first order


class CascadeProposer(Proposer):
    """Slides the views of `view_tree` over the scales of `model`.

    Attributes:
        rotations: How many successive 90° rotations of the views can be searched.
        max_density: The candidates per cell above which a tile gives only those with the highest scores.
        view_poses: float32, shape (views, COLUMN_COUNT): the candidate that each view's hits are initialized from.
    """

    rotations, cell_size, max_tile_size = 0, CELL_SIZE, MAX_TILE_SIZE
    max_density = MAX_DENSITY

    def __init__(self, model: Model, view_tree: ViewTree) -> None:
        self.object_size, self.scales_per_octave = model.object_size, model.scales_per_octave
        self.small_scale_penalty = model.small_scale_penalty
        self.tile_border = max(model.window) // (2 * CELL_SIZE) + CHANNEL_MARGIN  # enough for any rotation
        self.views = [view for _, view in view_tree]
        self.view_poses = np.zeros((len(self.views), COLUMN_COUNT), np.float32)
        self.view_poses[:, [SIZE, ASPECT, YAW, ROLL, VIEW]] = [
            (self.object_size, view.aspect, sum(view.yaw) / 2, sum(view.roll) / 2, index)
            for index, view in enumerate(self.views)
        ]

    def get_scale_index(self, size: float) -> int:
        """Return the index of the scale nearest to an object of `size` pixels. Scale 0 is the source resolution."""
        return math.floor(self.scales_per_octave * math.log2(size / self.object_size) + 0.5)

    def plan_scales(self, min_size: float, max_size: float, is_whole_image: bool) -> list[tuple[int, int]]:
        """Return the index and score penalty of each scale for `min_size` to `max_size` pixels, finest first."""
        # Scales lie on a fixed grid, so the size limits only select among them. An object at the boundary between two
        # scales is found by both.
        coarsest = min(self.get_scale_index(max_size), OCTAVE_COUNT * self.scales_per_octave - 1)
        indexes = range(min(self.get_scale_index(min_size * 1.02), coarsest), coarsest + 1)
        # The finest scales have most of the windows and few of the objects, so they need a higher score.
        penalty = VOTES_PER_LOGIT * self.small_scale_penalty * is_whole_image
        weights = (max(1 - rank / (_PENALTY_OCTAVES * self.scales_per_octave), 0) for rank in range(len(indexes)))
        return [(index, round(penalty * weight)) for index, weight in zip(indexes, weights, strict=True)]

    def count_passing_windows(self, pyramid: ImagePyramid, tiles: Array) -> int:
        """Return the number of windows in `tiles` that pass at least one leaf view."""
        proposer = copy.copy(self)
        proposer.max_density = EXHAUSTIVE_DENSITY
        batches = (proposer.propose_candidates(pyramid, tile[None], peaks_only=False) for tile in tiles)
        return sum(len(np.unique(hits[:, X] + 1j * hits[:, Y])) for hits in batches)
