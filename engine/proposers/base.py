"""The interface of a proposer."""

import math
from abc import ABC, abstractmethod
from itertools import pairwise, product

import numpy as np

from sidelong.caching import cache_per_object
from sidelong.image_pyramid import OCTAVE_COUNT, ImagePyramid
from sidelong.kernels.jit import Array
from sidelong.kernels.resample import UNIT_STEP
from sidelong.kernels.tiles import HEIGHT, TILE_COLUMN_COUNT, TOP, WIDTH

_MAX_RELATIVE_SIZE = 1.5  # of an object to the image

type Region = tuple[float, float, float, float]  # left, top, right and bottom, in source pixels


class Proposer(ABC):
    """Plans tiles and searches them.

    A table of tiles is int64, with the columns of `kernels.tiles`. The rows are independent, so threads and the tracker
    can split them. A proposer is cached for the lifetime of its model, so it must not hold a reference to the `Model`.

    Attributes:
        stage_name: The name under which `inspect` reports it.
        needs_screening: Whether its candidates go through the first verifier, which is the least accurate.
        scales_per_octave: The resolution of the fixed grid of scales. Scale 0 is the source resolution.
        cell_size: The distance between cells, in pixels of a scale.
        cell_offset: The position of a cell's center, in cells.
        max_tile_size: The width and height of the largest tile, in cells.
        tile_border: The cells of context that are computed on each side of a tile.
        windows_per_cell: The windows that are classified in each cell.
        cost_per_cell: The time for a cell, relative to the boosted pyramid. It sets how many threads are used.
    """

    stage_name, needs_screening = "pyramid", True
    scales_per_octave: int
    cell_size: int
    cell_offset = 0.0
    max_tile_size: tuple[int, int]
    tile_border: int
    windows_per_cell = 1
    cost_per_cell = 1.0

    @abstractmethod
    def plan_scales(self, min_size: float, max_size: float, is_whole_image: bool) -> list[tuple[int, int]]:
        """Return the index and the score penalty of each scale for these object sizes, finest first."""

    def get_octave_and_step(self, scale_index: int) -> tuple[int, int]:
        """Return the octave that a scale is resampled from, and the fixed-point resampling step."""
        octave = min(max(scale_index // self.scales_per_octave, 0), OCTAVE_COUNT - 1)
        return octave, round(UNIT_STEP * 2 ** (scale_index / self.scales_per_octave - octave))

    @cache_per_object
    def plan_tiles(self, image_shape: tuple[int, int], min_size: float, max_size: float) -> Array:
        """Return the tiles that cover an image, for objects of `min_size` to `max_size` pixels. Do not modify them."""
        height, width = image_shape
        max_size = min(max_size, _MAX_RELATIVE_SIZE * math.sqrt(height * width), 4 * min(image_shape))
        tiles = self.plan_region_tiles((0, 0, width, height), min_size, max_size, True) if max_size >= min_size else []
        return np.array(tiles, np.int64).reshape(-1, TILE_COLUMN_COUNT)

    def plan_region_tiles(
        self, region: Region, min_size: float, max_size: float, is_whole_image: bool = False
    ) -> list[tuple[int, ...]]:
        """Return the rows of the tiles for objects of `min_size` to `max_size` pixels centered in `region`."""
        tiles: list[tuple[int, ...]] = []
        for scale_index, penalty in self.plan_scales(min_size, max_size, is_whole_image):
            octave, step = self.get_octave_and_step(min(scale_index, OCTAVE_COUNT * self.scales_per_octave - 1))
            cell_size = self.cell_size * step * 2**octave / UNIT_STEP
            intervals = []
            for low, high, max_length in zip(region[:2], region[2:], self.max_tile_size, strict=True):
                start = math.floor(low / cell_size) + (not self.cell_offset)
                length = max(math.ceil(high / cell_size) - start, 1)
                count = -(-length // max_length)
                intervals.append(list(pairwise(start + length * index // count for index in range(count + 1))))
            for (top, bottom), (left, right) in product(intervals[1], intervals[0]):
                tiles.append((octave, step, left, top, right - left, bottom - top, penalty))
        return tiles

    @abstractmethod
    def propose_candidates(self, pyramid: ImagePyramid, tiles: Array, peaks_only: bool) -> Array:
        """Search `tiles`, which may be empty. Several threads may call this at once.

        Args:
            peaks_only: Whether windows that are not local maxima of the score may be dropped.

        Returns:
            A new float32 array of shape (N, COLUMN_COUNT), in source pixels and in the order of `tiles`.
        """

    @cache_per_object
    def plan_partial_tiles(
        self, image_shape: tuple[int, int], min_size: float, max_size: float, part_index: int, part_count: int
    ) -> Array:
        """Return one of `part_count` parts of `plan_tiles` with equal costs. Tiles are split between rows of cells."""
        tiles = self.plan_tiles(image_shape, min_size, max_size).copy()
        costs = (tiles[:, WIDTH] + 2 * self.tile_border) * (tiles[:, HEIGHT] + 2 * self.tile_border)
        fractions = (costs.sum() * np.array([[part_index], [part_index + 1]]) / part_count - costs.cumsum()) / costs + 1
        start_rows, end_rows = np.rint(fractions.clip(0, 1) * tiles[:, HEIGHT]).astype(np.int64)
        tiles[:, TOP] += start_rows
        tiles[:, HEIGHT] = end_rows - start_rows
        return tiles[end_rows > start_rows]

    def partition_tiles(self, tiles: Array, part_count: int) -> list[Array]:
        """Split `tiles` into at most `part_count` consecutive runs with about equal cell counts."""
        cell_counts = tiles[:, WIDTH] * tiles[:, HEIGHT]
        midpoints = cell_counts.cumsum() - cell_counts / 2
        return np.split(tiles, np.searchsorted(midpoints, cell_counts.sum() * np.arange(1, part_count) / part_count))

    def count_windows(self, tiles: Array) -> int:
        """Return the number of windows in `tiles`."""
        return int(tiles[:, WIDTH] @ tiles[:, HEIGHT]) * self.windows_per_cell

    def estimate_cost(self, tiles: Array) -> float:
        """Return the time to search `tiles`, in cells of the boosted pyramid."""
        return int(tiles[:, WIDTH] @ tiles[:, HEIGHT]) * self.cost_per_cell
