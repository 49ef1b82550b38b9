"""A convolutional network as a proposer: it is evaluated at every cell of a coarse grid, once per octave."""

import math
import threading

import numpy as np

from sidelong.caching import cache_per_object
from sidelong.image_pyramid import ImagePyramid
from sidelong.kernels.candidates import COLUMN_COUNT, SCORE
from sidelong.kernels.convolution import LayerBuffers, pack_layers
from sidelong.kernels.jit import Array
from sidelong.kernels.network import DenseGrid, scan_densely
from sidelong.kernels.resample import allocate_taps
from sidelong.model.network import DENSE_MAX_ROLL, DenseNetwork
from sidelong.proposers.base import Proposer

_MAX_TILE_PIXELS = 384, 256  # width and height, so that a tile's activations fit in the L2 cache
_MULTIPLY_ADDS_PER_COST = 5000  # take about as long as one cell of the boosted pyramid


class DenseProposer(Proposer):
    """Proposes the objects that the boosted pyramid misses: cut by the image's edge, dark, or hard to see."""

    stage_name, needs_screening, scales_per_octave, cell_offset = "dense network", False, 2, 0.5

    def __init__(self, dense: DenseNetwork, max_roll: float) -> None:
        network, self.min_size_ratio = dense.network, dense.min_size_ratio
        self.object_size, self.score_threshold = network.object_size, network.score_threshold
        self.small_scale_penalty = network.large_scale_threshold_offset
        self.cell_size, border = network.stride, (network.patch_size[0] - network.stride) // 2
        self.tile_border = -(-border // self.cell_size)
        self.max_tile_size = _MAX_TILE_PIXELS[0] // self.cell_size, _MAX_TILE_PIXELS[1] // self.cell_size
        self._output_scales = network.output_scales[: SCORE + 1].copy()  # the verifiers provide the landmarks
        # A network with rotated weights finds rotated objects.
        self._rotations = []
        for roll in (0, 90, -90, 180) if max_roll > DENSE_MAX_ROLL else (0,):
            if abs(roll) - DENSE_MAX_ROLL < max_roll:
                layers = [
                    (x.stride, np.rot90(x.weights, -roll // 90, (1, 2)), x.biases, x.shifts) for x in network.layers
                ]
                stride, weights, biases, shifts = layers[-1]
                layers[-1] = stride, weights[: SCORE + 1], biases[: SCORE + 1], shifts[: SCORE + 1]
                self._rotations.append(
                    (pack_layers(layers), DenseGrid(self.cell_size, border, self.object_size, float(roll)))
                )
        self.windows_per_cell = len(self._rotations)
        self.cost_per_cell = self.windows_per_cell * dense.multiply_adds_per_cell / _MULTIPLY_ADDS_PER_COST

    def plan_scales(self, min_size: float, max_size: float, is_whole_image: bool) -> list[tuple[int, int]]:
        """Return the index and score penalty of one scale per octave of `min_size` to `max_size`, finest first."""
        # A scale covers one octave of sizes around `object_size`, so the first one starts at or below `min_size`.
        min_size *= self.min_size_ratio if is_whole_image else 1
        finest, coarsest = (math.floor(2 * math.log2(size / self.object_size) + 1.05) for size in (min_size, max_size))
        indexes = range(max(finest, -2), coarsest + 1, 2)
        penalty = 100 * self.small_scale_penalty
        return [(index, -round(penalty * min(rank / 2, 1))) for rank, index in enumerate(indexes)]

    def allocate_buffers(self) -> tuple[LayerBuffers, Array]:
        """Allocate the scratch memory for the largest tile."""
        layers, grid = self._rotations[0]
        width, height = (side * grid.stride + 2 * grid.border for side in self.max_tile_size)
        return LayerBuffers.allocate(layers, 1, height, width), allocate_taps(width)

    def propose_candidates(self, pyramid: ImagePyramid, tiles: Array, peaks_only: bool) -> Array:
        """Run the dense network over `tiles` at each rotation. See `Proposer.propose_candidates`."""
        out = np.empty((self.count_windows(tiles), COLUMN_COUNT), np.float32)
        count, (buffers, taps) = 0, _workspace.get_buffers(self)
        for layers, grid in self._rotations:
            arguments = layers, self._output_scales, grid, float(self.score_threshold), buffers, taps
            count += scan_densely(pyramid.pixels, pyramid.table, tiles, *arguments, out[count:])
        return out[:count]


class _Workspace(threading.local):
    """A thread's scratch memory for each proposer, reused across frames."""

    def __init__(self) -> None:
        self.get_buffers = cache_per_object(DenseProposer.allocate_buffers)


_workspace = _Workspace()
