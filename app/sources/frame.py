"""The frame type that every source yields."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from sidelong import PatchEdit, apply_edits

if TYPE_CHECKING:  # not a lazy import: `dataclass` evaluates field annotations, which would load PyAV
    from sidelong.app.sources.yuv_image import YuvImage

type Image = NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class Frame:
    """One frame of a source.

    Attributes:
        pixels: Upright BGR, shape (height, width, 3), or a `YuvImage`, which is converted only on demand.
        index: Zero-based position in the source.
        time: Seconds since the source's first frame.
    """

    pixels: Image | YuvImage
    index: int
    time: float

    @property
    def image(self) -> Image:
        """The pixels as BGR. Read-only."""
        return self.pixels if isinstance(self.pixels, np.ndarray) else self.pixels.bgr

    @property
    def detector_image(self) -> Image:
        """The pixels as BGR, within 2 levels of `image` and faster to convert. Read-only."""
        return self.pixels if isinstance(self.pixels, np.ndarray) else self.pixels.approximate_bgr

    @property
    def size(self) -> tuple[int, int]:
        """(width, height) in pixels."""
        height, width = self.pixels.shape[:2]
        return width, height

    def with_edits(self, edits: Sequence[PatchEdit]) -> Frame:
        """Return a copy with `edits` applied to its pixels."""
        if isinstance(self.pixels, np.ndarray):
            return replace(self, pixels=apply_edits(self.pixels.copy(), edits))
        return replace(self, pixels=self.pixels.with_edits(edits))
