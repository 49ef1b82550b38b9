"""A video frame that stays in YUV, because converting all of it to BGR and back costs more than detection."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from av.video.reformatter import ColorRange

from sidelong import PatchEdit, apply_edits
from sidelong.app.sources.frame import Image
from sidelong.app.sources.yuv import (
    ColorTags,
    Planes,
    approximate_yuv_as_bgr,
    convert_bgr_to_yuv,
    convert_yuv_to_bgr,
    crop_planes,
)


class YuvImage:
    """Immutable 8-bit 4:2:0 SDR pixels, and the edits that are applied whenever they are read.

    Attributes:
        shape: (height, width), both even.
    """

    def __init__(self, planes: Planes, tags: ColorTags, edits: Sequence[PatchEdit] = ()) -> None:
        self.tags, self.shape = tags, planes[0].shape
        self._planes, self._edits = planes, edits

    def with_edits(self, edits: Sequence[PatchEdit]) -> YuvImage:
        """Return this image with `edits` applied after its own."""
        return YuvImage(self._planes, self.tags, [*self._edits, *edits])

    @cached_property
    def bgr(self) -> Image:
        """All pixels as BGR, shape (height, width, 3)."""
        return apply_edits(convert_yuv_to_bgr(self._planes, self.tags), self._edits)

    @property
    def approximate_bgr(self) -> Image:
        """Like `bgr`, by `approximate_yuv_as_bgr` where that applies."""
        if self._edits or self.tags.color_range == ColorRange.JPEG:
            return self.bgr
        return approximate_yuv_as_bgr(self._planes, self.tags)

    def copy_planes(self, targets: Planes) -> None:
        """Write the pixels to `targets`. Only edited regions are converted, so all others keep their exact levels."""
        for target, plane in zip(targets, self._planes, strict=True):
            target[:] = plane
        for rows, columns, paint in self._edits:
            even_rows, even_columns = (np.s_[span.start & ~1 : (span.stop + 1) & ~1] for span in (rows, columns))
            planes = crop_planes(targets, even_rows, even_columns)
            patch, top, left = convert_yuv_to_bgr(planes, self.tags), rows.start & 1, columns.start & 1
            paint(patch[top : top + rows.stop - rows.start, left : left + columns.stop - columns.start])
            convert_bgr_to_yuv(patch, self.tags, planes)
