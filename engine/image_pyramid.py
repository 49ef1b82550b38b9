"""The engine's input: an image as grayscale octaves in one flat buffer."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from sidelong.kernels.jit import Array
from sidelong.kernels.resample import allocate_taps, downsample_by_two
from sidelong.kernels.vector import BUFFER_PADDING

OCTAVE_COUNT = 16
_DARK_PEAK, _NORMAL_PEAK, _MAX_GAIN = 100, 200, 25
_GRAY_CONVERSIONS = {3: cv2.COLOR_BGR2GRAY, 4: cv2.COLOR_BGRA2GRAY}


class ImagePyramid(NamedTuple):
    """A grayscale image at successively halved resolutions.

    Attributes:
        pixels: uint8, flat: all the octaves.
        table: int64, shape (OCTAVE_COUNT, 3): each octave's offset in `pixels`, width and height.
        source: uint8, shape (height, width, channels), contiguous and read-only: the image, for its color.
    """

    pixels: Array
    table: Array
    source: Array

    @property
    def shape(self) -> tuple[int, int]:
        """The source image's height and width."""
        return int(self.table[0, 2]), int(self.table[0, 1])


@lru_cache(64)
def compute_pyramid_layout(height: int, width: int) -> tuple[Array, int]:
    """Return `ImagePyramid.table` and the length of `ImagePyramid.pixels`, for an image of this size."""
    rows, offset = [], 0
    for _ in range(OCTAVE_COUNT):
        rows.append((offset, width, height))
        offset += width * height
        width, height = (width + 1) // 2, (height + 1) // 2
    return np.array(rows, np.int64), offset + BUFFER_PADDING


def build_image_pyramid(image: Array) -> ImagePyramid:
    """Build the pyramid of an image that passed `check_image`. A dark image is amplified first."""
    if not image.size:
        image = np.zeros((1, 1), np.uint8)  # also too small to contain an object
    pixels = np.empty(compute_pyramid_layout(*image.shape[:2])[1], np.uint8)
    pyramid = fill_image_pyramid(image, pixels)
    # Contrast normalization has a noise floor, which a dark image falls below. A pixel of octave 3 is an 8 × 8 mean.
    start, end = pyramid.table[3:5, 0].tolist()
    if (peak := int(pixels[start:end].max())) < _DARK_PEAK:
        gain = min(_NORMAL_PEAK / max(peak, 1), _MAX_GAIN)
        pyramid = fill_image_pyramid(cv2.convertScaleAbs(pyramid.source, alpha=gain), pixels)
    return pyramid


def fill_image_pyramid(image: Array, pixels: Array) -> ImagePyramid:
    """Write the octaves of `image` to the start of `pixels`, with its exposure unchanged."""
    height, width = image.shape[:2]
    table, gray = compute_pyramid_layout(height, width)[0], pixels[: height * width].reshape(height, width)
    source = np.ascontiguousarray(image).reshape(height, width, -1)
    source.flags.writeable = False  # of this view only: every image then has the same Numba type
    if source.shape[2] in _GRAY_CONVERSIONS:
        cv2.cvtColor(source, _GRAY_CONVERSIONS[source.shape[2]], gray)
    else:
        gray[:] = source[..., 0]
    downsample_by_two(pixels, table, allocate_taps(width // 2 + 1))
    return ImagePyramid(pixels, table, source)
