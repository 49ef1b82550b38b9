"""Convert decoded video frames to the BGR images that a player would display."""

import av
import cv2
import numpy as np
import PIL.Image
from av.video.reformatter import Interpolation, VideoReformatter

from sidelong.app.sources.color import convert_to_bgr
from sidelong.app.sources.frame import Image
from sidelong.app.sources.orientation import UPRIGHT, Orientation
from sidelong.app.sources.tone_mapping import tone_map_image
from sidelong.app.sources.yuv import (
    DEFAULT_COLOR_TAGS,
    ColorTags,
    convert_yuv_to_bgr,
    is_supported_yuv,
    read_color_tags,
    view_planes,
)
from sidelong.app.sources.yuv_image import YuvImage

_ACCURATE_SCALING = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_DEINTERLACE_KERNEL = np.array([[0.25], [0.5], [0.25]])


class FrameConverter:
    """Converts the frames of one video, and caches its conversion tables.

    Args:
        use_alpha: Composite transparent pixels on white instead of ignoring the alpha channel.
    """

    def __init__(self, use_alpha: bool = False) -> None:
        self._use_alpha = use_alpha
        self._reformatter = VideoReformatter()

    def convert_frame(self, frame: av.VideoFrame, pixel_aspect: float = 1) -> Image:
        """Return deinterlaced SDR BGR, shape (height, width, 3), with square pixels and the display matrix applied."""
        image = self._convert_colors(frame)
        if frame.interlaced_frame:
            image = cv2.filter2D(image, -1, _DEINTERLACE_KERNEL)
        if pixel_aspect != 1:
            image = cv2.resize(image, compute_display_size(frame, pixel_aspect), interpolation=cv2.INTER_CUBIC)
        return _read_orientation(frame).transform_image(image)

    def _convert_colors(self, frame: av.VideoFrame) -> np.ndarray:
        if self._use_alpha:
            return convert_to_bgr(PIL.Image.fromarray(self._reformatter.reformat(frame, format="rgba").to_ndarray()))
        tags = read_color_tags(frame)
        if is_supported_yuv(frame, tags):
            return convert_yuv_to_bgr(view_planes(frame), tags, frame.format.components[0].bits)
        image = self._reformatter.reformat(
            frame,
            format="bgr48le" if tags.is_hdr else "bgr24",
            src_colorspace=None if frame.colorspace == tags.colorspace else tags.colorspace,
            interpolation=_ACCURATE_SCALING,
        ).to_ndarray()
        return tone_map_image(image, tags.color_trc, tags.color_primaries) if tags.is_hdr else image


def wrap_yuv_frame(frame: av.VideoFrame, pixel_aspect: float) -> YuvImage | None:
    """Return `frame` upright and unconverted, or None unless it is 8-bit 4:2:0 SDR that needs no resampling."""
    tags = read_color_tags(frame)
    is_resampled = frame.interlaced_frame or pixel_aspect != 1 or frame.width % 2 or frame.height % 2
    is_supported = frame.format.name in ("yuv420p", "yuvj420p") and is_supported_yuv(frame, tags) and not tags.is_hdr
    if is_resampled or not is_supported:
        return None
    orientation, planes = _read_orientation(frame), view_planes(frame)
    return YuvImage(planes if orientation == UPRIGHT else list(map(orientation.transform_image, planes)), tags)


def select_output_tags(frame: av.VideoFrame) -> ColorTags:
    """Return the tags under which the converted `frame` encodes back to its own YUV levels and colours."""
    tags = read_color_tags(frame)
    return tags if is_supported_yuv(frame, tags) and not tags.is_hdr else DEFAULT_COLOR_TAGS


def compute_display_size(frame: av.VideoFrame, pixel_aspect: float) -> tuple[int, int]:
    """Return (width, height) with square pixels, before rotation. Neither dimension shrinks."""
    return round(frame.width * max(pixel_aspect, 1)), round(frame.height / min(pixel_aspect, 1))


def _read_orientation(frame: av.VideoFrame) -> Orientation:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return Orientation(*np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].tolist()) if matrix else UPRIGHT
