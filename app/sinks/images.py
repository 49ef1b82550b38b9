"""Encode and write still images."""

import math
from pathlib import Path

import cv2

from sidelong.app.errors import MediaError
from sidelong.app.files import open_atomic
from sidelong.app.sources.frame import Image
from sidelong.app.sources.images import IMAGE_OUTPUT_SUFFIXES

_ENCODER_PARAMS = {".webp": [cv2.IMWRITE_WEBP_QUALITY, 95]}  # as for JPEG: the default is lossless, and slow
_MAX_SIDES = {".webp": 16_383, ".jpg": 65_500, ".jpeg": 65_500, ".png": 10**6}  # above these, OpenCV logs and fails


def write_image(path: Path, image: Image, *, force: bool = False) -> None:
    """Write an image atomically, without metadata.

    Args:
        path: The output file. Its suffix selects the format.
        image: BGR uint8, shape (height, width, 3).
        force: Whether to replace an existing file.

    Raises:
        MediaError: The format cannot hold `image`, or `path` may not or cannot be written.
    """
    suffix = path.suffix.lower()
    if suffix not in IMAGE_OUTPUT_SUFFIXES:
        raise MediaError(path, f"an image's name must end in one of {' '.join(IMAGE_OUTPUT_SUFFIXES)}")
    if max(image.shape) > (max_side := _MAX_SIDES.get(suffix, math.inf)):
        raise MediaError(path, f"{image.shape[1]} x {image.shape[0]} is too large for {suffix} (at most {max_side} px)")
    is_encoded, data = cv2.imencode(suffix, image, _ENCODER_PARAMS.get(suffix, []))
    if not is_encoded:
        raise MediaError(path, f"the image could not be encoded as {suffix}")
    with open_atomic(path, force=force) as file:
        file.write(data.data)
