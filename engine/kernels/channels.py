"""Feature channels: the block sums that a boosted classifier reads instead of an integral image.

A cell is 2 × 2 pixels. A channel has a byte for each cell: the sum over the block that starts at that cell, divided by
the local contrast. So a block sum is one load, and adjacent windows read adjacent bytes.
"""

from typing import Any, NamedTuple

import numpy as np

from sidelong.kernels import vector
from sidelong.kernels.jit import Array, inline, kernel
from sidelong.kernels.vector import LANES, cast, full, load, maximum, minimum, multiply_pairs, store, subtract_sat

CELL_SIZE = 2  # pixels
CHANNEL_MARGIN = 3  # cells of context that a cell's channels need on each side
MAX_CHANNEL_VALUE = 63  # six bits, so that a feature's blocks and its bias add up within a byte


class FeatureChannel(NamedTuple):
    """The measure that is summed, and the block's size in cells."""

    measure: str
    width: int
    height: int


# An edge is named by the direction of its gradient: "down right" finds edges that run from bottom left to top right.
_EDGES = "across", "down", "down right", "down left"
_LINES = "dark column", "light column", "dark row", "light row"
_MEASURES = "gray", "gradient", *_EDGES, *_LINES
FEATURE_CHANNELS = (
    *(FeatureChannel(measure, side, side) for side in (1, 2, 3) for measure in _MEASURES),
    FeatureChannel("gray", 2, 1),
    FeatureChannel("gray", 1, 2),
)
BLOCK_SHAPES = np.array([(channel.height, channel.width) for channel in FEATURE_CHANNELS])
_MEASURE_COUNT, _CELL_LANES = len(_MEASURES), LANES // 2
_CONTRAST_EPSILON = 250  # added to the contrast, so that noise in flat areas is not amplified
_GAIN = 7.0 * 65536  # a weak classifier has 16 bins of one unit, so this sets its resolution


def allocate_channels(cells: int) -> tuple[Array, Array]:
    """Allocate the scratch sums and the channels, for an image of up to `cells` cells."""
    # Rows that are an odd number of cache lines apart share no cache sets.
    length = (cells + vector.BUFFER_PADDING) // 128 * 128 + 192
    sums = vector.copy_aligned(np.zeros((_MEASURE_COUNT + 2, length), np.int16))
    return sums, vector.copy_aligned(np.zeros((len(FEATURE_CHANNELS), length), np.uint8))


@inline
def _compute_gradients(pixels: Array, offset: int, step: int) -> Any:
    """Return the absolute central difference, and how much darker and lighter the center is than its two neighbors."""
    before, after = load(pixels, offset - step, LANES), load(pixels, offset + step, LANES)
    center = load(pixels, offset, LANES)
    mean = cast(cast(before, np.uint16) + cast(after, np.uint16) + 1 >> 1, np.uint8)
    difference = subtract_sat(before, after) | subtract_sat(after, before)
    return difference, subtract_sat(mean, center), subtract_sat(center, mean)


@inline
def _sum_cells(upper: Any, lower: Any) -> Any:
    ones = full(LANES, np.int8(1))
    return multiply_pairs(upper, ones) + multiply_pairs(lower, ones)


@inline
def _sum_five(sums: Array, offset: int, step: int) -> Any:
    near = load(sums, offset - step, _CELL_LANES) + load(sums, offset + step, _CELL_LANES)
    far = load(sums, offset - 2 * step, _CELL_LANES) + load(sums, offset + 2 * step, _CELL_LANES)
    return load(sums, offset, _CELL_LANES) + near + far


@inline
def _apply_gain(sums: Any, gain: Any) -> Any:
    return cast(cast(sums, np.int32) * cast(gain, np.int32) >> 16, np.int16)


@inline
def _sum_square(channels: Array, offset: int, columns: int) -> Any:
    upper = load(channels, offset, LANES) + load(channels, offset + 1, LANES)
    return upper + load(channels, offset + columns, LANES) + load(channels, offset + columns + 1, LANES)


@kernel
def compute_channels(pixels: Array, columns: int, rows: int, sums: Array, channels: Array) -> None:
    """Compute the channels of a flat image of `columns` × `rows` cells. They are invalid within `CHANNEL_MARGIN`."""
    pitch, stride = CELL_SIZE * columns, sums.shape[1]
    for row in range(1, rows - 1):
        for index in range((columns + _CELL_LANES - 1) // _CELL_LANES):
            cell = row * columns + index * _CELL_LANES
            upper = CELL_SIZE * row * pitch + index * LANES
            lower = upper + pitch
            x1, x2 = _compute_gradients(pixels, upper, 1), _compute_gradients(pixels, lower, 1)
            y1, y2 = _compute_gradients(pixels, upper, pitch), _compute_gradients(pixels, lower, pitch)
            a1, a2 = _compute_gradients(pixels, upper, pitch + 1)[0], _compute_gradients(pixels, lower, pitch + 1)[0]
            b1, b2 = _compute_gradients(pixels, upper, pitch - 1)[0], _compute_gradients(pixels, lower, pitch - 1)[0]
            store(sums, cell, _sum_cells(load(pixels, upper, LANES), load(pixels, lower, LANES)))
            store(sums, stride + cell, _sum_cells(x1[0], x2[0]) + _sum_cells(y1[0], y2[0]))
            # An oriented edge is the gradient's excess over that in the perpendicular direction.
            store(sums, 2 * stride + cell, _sum_cells(subtract_sat(x1[0], y1[0]), subtract_sat(x2[0], y2[0])))
            store(sums, 3 * stride + cell, _sum_cells(subtract_sat(y1[0], x1[0]), subtract_sat(y2[0], x2[0])))
            store(sums, 4 * stride + cell, _sum_cells(subtract_sat(a1, b1), subtract_sat(a2, b2)))
            store(sums, 5 * stride + cell, _sum_cells(subtract_sat(b1, a1), subtract_sat(b2, a2)))
            store(sums, 6 * stride + cell, _sum_cells(x1[1], x2[1]) << 1)
            store(sums, 7 * stride + cell, _sum_cells(x1[2], x2[2]) << 1)
            store(sums, 8 * stride + cell, _sum_cells(y1[1], y2[1]) << 1)
            store(sums, 9 * stride + cell, _sum_cells(y1[2], y2[2]) << 1)

    # The image is now processed as one long row. Values that wrap around fall in the margin.
    first = CHANNEL_MARGIN * columns
    vectors = ((rows - 2 * CHANNEL_MARGIN) * columns + _CELL_LANES - 1) // _CELL_LANES
    grays, gradients = _MEASURE_COUNT * stride, (_MEASURE_COUNT + 1) * stride
    for index in range(vectors):
        cell = first + index * _CELL_LANES
        store(sums, grays + cell, _sum_five(sums, cell, columns))
        store(sums, gradients + cell, _sum_five(sums, stride + cell, columns))
    for index in range(vectors):
        cell = first + index * _CELL_LANES
        contrast = cast(_sum_five(sums, gradients + cell, 1), np.uint16)
        gain = cast(full(_CELL_LANES, np.float32(_GAIN)) / (cast(contrast, np.float32) + _CONTRAST_EPSILON), np.int16)
        gray = _apply_gain(load(sums, cell, _CELL_LANES) * 25 - _sum_five(sums, grays + cell, 1), gain)
        store(channels, cell, minimum(maximum(gray + 32, 0), MAX_CHANNEL_VALUE))
        gain, half_gain = gain << 4, gain << 3
        for channel in range(1, _MEASURE_COUNT):
            doubled = load(sums, channel * stride + cell, _CELL_LANES) << 1
            scaled = _apply_gain(doubled, half_gain if channel == 1 else gain)
            store(channels, channel * stride + cell, minimum(scaled, MAX_CHANNEL_VALUE))

    vectors = (vectors + 1) // 2
    for channel in range(_MEASURE_COUNT):
        # The 2 × 2 blocks, then the 3 × 3: four overlapping 2 × 2 blocks, so that the center has the highest weight.
        for start in (first + channel * stride, first + channel * stride + grays):
            for index in range(vectors):
                offset = start + index * LANES
                square = _sum_square(channels, offset, columns)
                value = square >> 2 if channel == 0 else minimum(square >> 1, MAX_CHANNEL_VALUE)
                store(channels, grays + offset, value)
    for index in range(vectors):
        cell = first + index * LANES
        gray_cells = load(channels, cell, LANES)
        store(channels, 3 * grays + cell, gray_cells + load(channels, cell + 1, LANES) >> 1)
        store(channels, 3 * grays + stride + cell, gray_cells + load(channels, cell + columns, LANES) >> 1)
