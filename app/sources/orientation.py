"""The rotations by multiples of 90° and the flips that make images and videos upright."""

from typing import NamedTuple

import cv2
import numpy as np

from sidelong.app.sources.frame import Image


class Orientation(NamedTuple):
    """A display matrix, which maps the stored pixel (x, y) to (ax + cy, bx + dy), rounded to a multiple of 90°."""

    a: int
    b: int
    c: int
    d: int

    @property
    def is_transposed(self) -> bool:
        """Whether the x and y axes are swapped."""
        return abs(self.b) > abs(self.a)

    @property
    def axis_flips(self) -> tuple[bool, bool]:
        """Whether x and y are each reversed, after transposition."""
        return (self.c < 0, self.b < 0) if self.is_transposed else (self.a < 0, self.d < 0)

    def transform_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """Convert a stored (width, height) to the upright one, or the reverse."""
        return size[::-1] if self.is_transposed else size

    def transform_image(self, image: np.ndarray) -> Image:
        """Return `image`, shape (height, width, 3), upright and contiguous."""
        if self.is_transposed:
            image = cv2.transpose(image)
        if any(self.axis_flips):
            image = cv2.flip(image, -1 if all(self.axis_flips) else int(self.axis_flips[0]))
        return np.ascontiguousarray(image, np.uint8)

    def transform_points(self, points: np.ndarray, upright_size: tuple[int, int]) -> np.ndarray:
        """Convert `points`, shape (..., 2) as (x, y), from stored to upright pixel coordinates."""
        points = points[..., ::-1] if self.is_transposed else points
        return np.where(self.axis_flips, np.array(upright_size, points.dtype) - points, points)


UPRIGHT = Orientation(1, 0, 0, 1)
EXIF_ORIENTATIONS = {
    2: Orientation(-1, 0, 0, 1),
    3: Orientation(-1, 0, 0, -1),
    4: Orientation(1, 0, 0, -1),
    5: Orientation(0, 1, 1, 0),
    6: Orientation(0, 1, -1, 0),
    7: Orientation(0, -1, -1, 0),
    8: Orientation(0, -1, 1, 0),
}
