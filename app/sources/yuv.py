"""Convert between YUV and BGR with rounding, so that a round trip reproduces every in-gamut 8-bit level.

swscale's default converter truncates, which darkens each export, and its accurate one is several times slower.
"""

import math
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc

from sidelong.app.sources.frame import Image
from sidelong.app.sources.tone_mapping import MAX_SIGNAL, tone_map_image

type Planes = list[np.ndarray]  # Y, U and V

_BT709, _UNSPECIFIED, _BT470BG, _SMPTE170M, _BT2020 = 1, 2, 5, 6, 9  # values of AVColorSpace
_RED_BLUE_WEIGHTS = {
    _BT709: (0.2126, 0.0722),
    _BT470BG: (0.299, 0.114),
    _SMPTE170M: (0.299, 0.114),
    _BT2020: (0.2627, 0.0593),
}
_STRIP_PIXELS = 2**16  # converted at a time, so that intermediate arrays stay in the CPU cache
_PLANAR_FORMAT = re.compile(r"yuv[aj]?4[124][0124]p(\d+le)?")


class ColorTags(NamedTuple):
    """A video's colour metadata, as FFmpeg's enum values. The default is limited-range BT.709."""

    colorspace: int = _BT709
    color_range: int = ColorRange.MPEG
    color_primaries: int = ColorPrimaries.BT709
    color_trc: int = ColorTrc.BT709

    @property
    def is_hdr(self) -> bool:
        """Whether the transfer function is PQ or HLG."""
        return self.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)


DEFAULT_COLOR_TAGS = ColorTags()


def read_color_tags(frame: av.VideoFrame) -> ColorTags:
    """Return the tags of `frame`, with the values that players assume in place of unspecified ones."""
    is_hdr = ColorTags(color_trc=frame.color_trc).is_hdr
    is_hd = max(frame.width, frame.height) >= 1280 or min(frame.width, frame.height) >= 720
    is_full_range = frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")
    default_colorspace = _BT2020 if is_hdr else _BT709 if is_hd else _SMPTE170M
    default_primaries = ColorPrimaries.BT2020 if is_hdr else ColorPrimaries.BT709
    return ColorTags(
        default_colorspace if frame.colorspace == _UNSPECIFIED else frame.colorspace,
        ColorRange.JPEG if is_full_range else ColorRange.MPEG,
        default_primaries if frame.color_primaries in (0, ColorPrimaries.UNSPECIFIED) else frame.color_primaries,
        ColorTrc.BT709 if frame.color_trc in (0, ColorTrc.UNSPECIFIED) else frame.color_trc,
    )


def is_supported_yuv(frame: av.VideoFrame, tags: ColorTags) -> bool:
    """Whether `frame` is planar YUV with a BT.601, BT.709 or BT.2020 matrix."""
    return tags.colorspace in _RED_BLUE_WEIGHTS and _PLANAR_FORMAT.fullmatch(frame.format.name) is not None


def view_planes(frame: av.VideoFrame) -> Planes:
    """Return the Y, U and V planes of a planar `frame`, without copying."""
    dtype = np.uint8 if frame.format.components[0].bits == 8 else np.uint16
    return [np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width] for plane in frame.planes[:3]]


def convert_yuv_to_bgr(planes: Planes, tags: ColorTags, bit_depth: int = 8) -> np.ndarray:
    """Return `planes` as 8-bit BGR, shape (height, width, 3). HDR is tone-mapped."""
    height, width = planes[0].shape
    y_factor, x_factor = math.ceil(height / planes[1].shape[0]), math.ceil(width / planes[1].shape[1])
    matrix = _build_bgr_matrix(tags, bit_depth)
    image = np.empty((height, width, 3), np.uint8)
    for rows in _split_rows(height, width):
        luma, *chroma = crop_planes(planes, rows, np.s_[0:width], y_factor, x_factor)
        # Replicated chroma is restored exactly by the 2 × 2 mean of `convert_bgr_to_yuv`.
        chroma = [cv2.merge([plane] * x_factor).reshape(len(plane), -1).repeat(y_factor, 0) for plane in chroma]
        yuv = cv2.merge([luma, *(plane[: len(luma), :width] for plane in chroma)])
        bgr = cv2.transform(yuv.astype(np.uint16, copy=False), matrix)  # the uint8 transform has too little precision
        if tags.is_hdr:
            image[rows] = tone_map_image(bgr, tags.color_trc, tags.color_primaries)
        else:
            cv2.convertScaleAbs(bgr, image[rows])
    return image


def approximate_yuv_as_bgr(planes: Planes, tags: ColorTags) -> np.ndarray:
    """Convert limited-range 8-bit 4:2:0 `planes`, of even size, to BT.601 and then with OpenCV's fast converter.

    Rounding twice makes in-gamut colours differ by up to 2 levels from those of `convert_yuv_to_bgr`, without bias.
    """
    luma, u, v = planes
    if tags.colorspace not in (_BT470BG, _SMPTE170M):
        matrix = _build_yuv_matrix(ColorTags(_SMPTE170M), 8) @ np.linalg.inv(_build_yuv_matrix(tags, 8))
        matrix[0, 3] += 128  # luma has a weight of 1, plus a signed correction that depends on chroma alone
        correction, u, v = (cv2.addWeighted(planes[1], row[1], planes[2], row[2], row[3]) for row in matrix[:3])
        correction, luma = cv2.merge([correction] * 2).reshape(len(u), -1), np.empty(luma.shape, np.uint8)
        for parity in 0, 1:
            cv2.addWeighted(planes[0][parity::2], 1, correction, 1, -128, luma[parity::2])
    return cv2.cvtColorTwoPlane(luma, cv2.merge([u, v]), cv2.COLOR_YUV2BGR_NV12)


def convert_bgr_to_yuv(image: Image, tags: ColorTags, planes: Planes) -> None:
    """Write the BGR `image`, which has even dimensions, to 8-bit 4:2:0 `planes`, with the SDR `tags`."""
    # 8 fractional bits, so that chroma is rounded only after subsampling.
    matrix = _build_yuv_matrix(tags, 8)[:3] * (256 / 255, 256 / 255, 256 / 255, 256)
    height, width = image.shape[:2]
    for rows in _split_rows(height, width):
        channels = cv2.split(cv2.transform(image[rows].astype(np.uint16), matrix))
        for channel, plane in zip(channels, crop_planes(planes, rows, np.s_[0:width]), strict=True):
            subsampled = cv2.resize(channel, plane.shape[::-1], interpolation=cv2.INTER_AREA)
            plane[:] = cv2.convertScaleAbs(subsampled, alpha=1 / 256)


def _split_rows(height: int, width: int) -> Iterator[slice]:
    step = 4 * (_STRIP_PIXELS // (4 * width) + 1)  # a multiple of every chroma subsampling factor
    return (np.s_[top : top + step] for top in range(0, height, step))


def crop_planes(planes: Planes, rows: slice, columns: slice, y_factor: int = 2, x_factor: int = 2) -> Planes:
    """Return views of the region `rows`, `columns`, in luma pixels. The factors are the chroma subsampling."""
    chroma_rows = slice(rows.start // y_factor, math.ceil(rows.stop / y_factor))
    chroma_columns = slice(columns.start // x_factor, math.ceil(columns.stop / x_factor))
    return [planes[0][rows, columns], *(plane[chroma_rows, chroma_columns] for plane in planes[1:])]


@cache
def _build_bgr_matrix(tags: ColorTags, bit_depth: int) -> np.ndarray:
    return np.linalg.inv(_build_yuv_matrix(tags, bit_depth))[:3] * (MAX_SIGNAL if tags.is_hdr else 255)


@cache
def _build_yuv_matrix(tags: ColorTags, bit_depth: int) -> np.ndarray:
    """Return the homogeneous matrix, shape (4, 4), from BGR in [0, 1] to YUV code values."""
    red, blue = _RED_BLUE_WEIGHTS[tags.colorspace]
    luma = np.array([blue, 1 - red - blue, red])
    unit = 2 ** (bit_depth - 8)
    is_full_range = tags.color_range == ColorRange.JPEG
    luma_span, chroma_span = (256 * unit - 1,) * 2 if is_full_range else (219 * unit, 224 * unit)
    return np.array(
        [
            [*luma * luma_span, 0 if is_full_range else 16 * unit],
            [*((1, 0, 0) - luma) * chroma_span / (2 - 2 * blue), 128 * unit],
            [*((0, 0, 1) - luma) * chroma_span / (2 - 2 * red), 128 * unit],
            [0, 0, 0, 1],
        ]
    )
