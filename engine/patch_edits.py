"""Drawing and masking as edits of small regions, so that a caller can convert only those regions to BGR."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np


class PatchEdit(NamedTuple):
    """A non-empty region of an image, and a function that modifies it in place.

    Attributes:
        paint: Receives the region's pixels: uint8, shape (height, width, channels).
    """

    rows: slice
    columns: slice
    paint: Callable[[np.ndarray], None]


def apply_edits(canvas: np.ndarray, edits: Iterable[PatchEdit]) -> np.ndarray:
    """Apply `edits` to `canvas` in place and in order, and return it."""
    for rows, columns, paint in edits:
        paint(np.atleast_3d(canvas)[rows, columns])
    return canvas
