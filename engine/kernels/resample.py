"""Bilinear resampling of grayscale images, downsampling by a factor of 2 at most.

Images are stored in one flat buffer. A row of a table of images is `start, width, height`.
"""

from typing import Any

import numpy as np

from sidelong.kernels.jit import Array, inline, kernel
from sidelong.kernels.vector import LANES, cast, gather, load, multiply_pairs, reinterpret, shuffle_bytes, store

UNIT_STEP = 1 << 16  # steps are fixed-point numbers
_PIXEL_LANES, _GROUP_COUNT = LANES // 2, LANES // 16
_ZERO: Any = np.int64(0)  # a plain int would specialize `resample_region` for its literal value


def allocate_taps(width: int) -> Array:
    """Allocate the scratch of `resample_region`, for rows of up to `width` pixels."""
    return np.empty((3, width + 64), np.int32)


@inline
def _map_to_source(index: int, step: int, count: int) -> int:
    """Return the position of an output pixel's center among `count` source pixels, in 1/16 pixels."""
    return min(max(((2 * index + 1) * step - UNIT_STEP + UNIT_STEP // 16) >> 13, 0), 16 * (count - 1))


@kernel
def resample_region(
    pixels: Array, image: Array, step: int, region: tuple[int, int, int, int], out: Array, taps: Array
) -> None:
    """Write `region` (left, top, width, height) of `image` scaled by `UNIT_STEP / step`. The border is replicated.

    `out` is flat, and needs `BUFFER_PADDING` extra bytes.
    """
    left, top, width, height = region
    # 8 output pixels read 16 bytes at most, so one shuffle pairs each source pixel with its right neighbor.
    starts, shuffles, weights = taps[0], taps[1], taps[2]
    for group in range((width + _PIXEL_LANES - 1) // _PIXEL_LANES * _GROUP_COUNT):
        starts[group] = first = _map_to_source(left + 8 * group, step, image[1]) >> 4
        for column in range(8 * group, 8 * group + 8):
            x = _map_to_source(left + column, step, image[1])
            shuffles[column] = (x >> 4) - first | ((x + 15 >> 4) - first) << 8
            weights[column] = 16 - (x & 15) | (x & 15) << 8
    for row in range(height):
        y = _map_to_source(top + row, step, image[2])
        upper, lower = image[0] + (y >> 4) * image[1], image[0] + (y + 15 >> 4) * image[1]
        for vector in range((width + _PIXEL_LANES - 1) // _PIXEL_LANES):
            column, group = vector * _PIXEL_LANES, vector * _GROUP_COUNT
            shuffle = reinterpret(cast(load(shuffles, column, _PIXEL_LANES), np.int16), np.uint8)
            weight = reinterpret(cast(load(weights, column, _PIXEL_LANES), np.int16), np.int8)
            above = shuffle_bytes(gather(pixels, upper, starts, group, _GROUP_COUNT, 16), shuffle)
            below = shuffle_bytes(gather(pixels, lower, starts, group, _GROUP_COUNT, 16), shuffle)
            blend = multiply_pairs(above, weight) * (16 - (y & 15)) + multiply_pairs(below, weight) * (y & 15)
            store(out, row * width + column, cast(blend + 128, np.uint16) >> 8)


@kernel
def downsample_by_two(pixels: Array, octaves: Array, taps: Array) -> None:
    """Fill each image of `octaves` after the first with the previous one at half the resolution."""
    for index in range(1, len(octaves)):
        start, region = octaves[index, 0], (_ZERO, _ZERO, octaves[index, 1], octaves[index, 2])
        resample_region(pixels, octaves[index - 1], 2 * UNIT_STEP + _ZERO, region, pixels[start:], taps)
