"""Extraction of patches at any position, size and roll."""

import math
from typing import Any

import numpy as np

from sidelong.kernels import vector
from sidelong.kernels.candidates import ROLL, SIZE, X, Y
from sidelong.kernels.jit import Array, inline, kernel
from sidelong.kernels.vector import LANES, cast, full, load, load_scalar, maximum, minimum, reinterpret, store

PATCH_STD = 22  # of a normalized patch, whose mean is 64
CHROMA_GAIN, CHROMA_EPSILON = 96, 8  # see `append_chroma`
STD_EPSILON = 2.0  # gray levels added to the standard deviation, so that a flat patch stays flat
_PIXEL_LANES = 16
_QUAD_BYTES = 4 * _PIXEL_LANES
MAX_SAMPLING_STEP = 1.6  # octave pixels per patch pixel, above which the next octave is read


def build_sampling_grid(width: int, height: int, size: float) -> Array:
    """Return the x and y of each patch pixel relative to the center, divided by the object's `size` in pixels."""
    y, x = (np.indices((height, width)).reshape(2, -1) + 0.5 - [[height / 2], [width / 2]]) / size
    return np.stack([x, y]).astype(np.float32)


@inline
def _compute_coordinates(grid: Array, offset: int, center: float, x_factor: float, y_factor: float, count: int) -> Any:
    """Return one coordinate of the sample points, in 1/16 pixels and clipped to `count` pixels."""
    x, y = load(grid, offset, _PIXEL_LANES), load(grid, grid.shape[1] + offset, _PIXEL_LANES)
    exact = x * x_factor + y * y_factor + (16 * center - 7.5)
    return minimum(maximum(cast(exact, np.int32), 0), 16 * (count - 1))


@kernel
def extract_patches(pixels: Array, octaves: Array, candidates: Array, grid: Array, taps: Array, out: Array) -> None:
    """Sample each candidate's patch bilinearly, with its roll removed. The image's border is replicated.

    `octaves` has shape (images, octaves, 3), with one image in all or one per candidate. A patch's area is a multiple
    of 16, and `taps` is int32 scratch of shape (4, area).
    """
    area = grid.shape[1]
    for index in range(len(candidates)):
        image = octaves[index if len(octaves) > 1 else 0]
        size, octave = np.float64(candidates[index, SIZE]), 0
        while size * abs(grid[0, 1] - grid[0, 0]) > MAX_SAMPLING_STEP * (1 << octave) and octave + 1 < len(image):
            octave += 1
        start, width, height, scale = image[octave, 0], image[octave, 1], image[octave, 2], 1 / (1 << octave)
        angle = math.radians(np.float64(candidates[index, ROLL]))
        cos, sin = 16 * size * scale * math.cos(angle), 16 * size * scale * math.sin(angle)
        for vector_index in range(area // _PIXEL_LANES):
            offset = vector_index * _PIXEL_LANES
            x = _compute_coordinates(grid, offset, candidates[index, X] * scale, cos, -sin, width)
            y = _compute_coordinates(grid, offset, candidates[index, Y] * scale, sin, cos, height)
            store(taps, offset, (y >> 4) * width + (x >> 4))
            store(taps, area + offset, x & 15)
            store(taps, 2 * area + offset, y & 15)
        # The only scalar loop: it gathers each sample's 2 × 2 source pixels in two loads.
        quads = taps[3].view(np.uint8)
        for offset in range(area):
            corner = start + load_scalar(taps, offset)
            store(quads, 4 * offset, load(pixels, corner, 2))
            store(quads, 4 * offset + 2, load(pixels, corner + width, 2))
        for vector_index in range(area // _PIXEL_LANES):
            offset = vector_index * _PIXEL_LANES
            x, y = load(taps, area + offset, _PIXEL_LANES), load(taps, 2 * area + offset, _PIXEL_LANES)
            x_weights = x * 255 + 16  # two bytes: 16 - x and x
            quad_weights = reinterpret(x_weights | x_weights << 16, np.int8)
            row_sums = vector.multiply_pairs(load(quads, 4 * offset, _QUAD_BYTES), quad_weights)
            products = reinterpret(row_sums * reinterpret(y * 65535 + 16, np.int16), np.uint32)
            store(out, index * area + offset, (products & 65535) + (products >> 16) + 128 >> 8)


@kernel
def normalize_patches(patches: Array, count: int, area: int) -> None:
    """Normalize each patch's mean and standard deviation, in 7 bits, in place."""
    for index in range(count):
        sums = squares = full(_PIXEL_LANES, np.int32(0))
        for vector_index in range(area // _PIXEL_LANES):
            gray = cast(load(patches, index * area + vector_index * _PIXEL_LANES, _PIXEL_LANES), np.int32)
            sums, squares = sums + gray, squares + gray * gray
        mean = vector.reduce_sum(sums) / area
        gain = PATCH_STD / (math.sqrt(max(vector.reduce_sum(squares) / area - mean * mean, 0.0)) + STD_EPSILON)
        for vector_index in range(area // _PIXEL_LANES):
            offset = index * area + vector_index * _PIXEL_LANES
            gray = cast(cast(load(patches, offset, _PIXEL_LANES), np.float32) * gain + (64.5 - mean * gain), np.int32)
            store(patches, offset, minimum(maximum(gray, 0), 127))


@kernel
def append_chroma(luma: Array, source: Array, candidates: Array, grid: Array, taps: Array, out: Array) -> None:
    """Write four bytes for each pixel of the normalized patches in `luma`: itself, blue − green, red − green, and 0.

    The differences are those of the nearest pixel of `source`, multiplied by `CHROMA_GAIN` over the sum of the patch's
    mean green and `CHROMA_EPSILON`, and centered on 64. They are 64 for a grayscale `source`.
    """
    (height, width, depth), area, words = source.shape, grid.shape[1], taps[1].view(np.uint8)
    for index in range(len(candidates)):
        angle = math.radians(np.float64(candidates[index, ROLL]))
        cos, sin = 16 * candidates[index, SIZE] * math.cos(angle), 16 * candidates[index, SIZE] * math.sin(angle)
        for offset in range(0, area, _PIXEL_LANES):
            x = _compute_coordinates(grid, offset, np.float64(candidates[index, X]), cos, -sin, width)
            y = _compute_coordinates(grid, offset, np.float64(candidates[index, Y]), sin, cos, height)
            store(taps, offset, ((y + 8 >> 4) * width + (x + 8 >> 4)) * depth)
        green_sum = 0
        for offset in range(area * (depth > 1)):
            pixel = load_scalar(taps, offset)
            store(words, 4 * offset, load(source, pixel, 2))
            store(words, 4 * offset + 2, load(source, pixel + 2, 1))
            green_sum += load_scalar(source, pixel + 1)
        gain = int(256 * CHROMA_GAIN / (green_sum / area + CHROMA_EPSILON)) * (depth > 1)
        for offset in range(0, area, _PIXEL_LANES):
            bgr = load(taps, area + offset, _PIXEL_LANES)
            blue = minimum(maximum((((bgr & 255) - (bgr >> 8 & 255)) * gain + 128 >> 8) + 64, 0), 127)
            red = minimum(maximum((((bgr >> 16 & 255) - (bgr >> 8 & 255)) * gain + 128 >> 8) + 64, 0), 127)
            pixels = cast(load(luma, index * area + offset, _PIXEL_LANES), np.int32) | blue << 8 | red << 16
            store(out, 4 * (index * area + offset), reinterpret(pixels, np.uint8))


@kernel
def compress_intensities(pixels: Array, count: int) -> None:
    """Map 8 bits to 7 in place, by a piecewise-linear square root, which keeps the contrast of dark regions."""
    for offset in range(0, count, LANES):
        gray = load(pixels, offset, LANES)
        dark = minimum(minimum(gray, 64) * 3, minimum(gray, 128) + 16)
        store(pixels, offset, minimum(dark, minimum((gray >> 1) + 32, (gray >> 2) + 64)))
