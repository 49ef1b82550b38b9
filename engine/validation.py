"""Validation of the public API's arguments."""

import math
import numbers
import stat
from pathlib import Path

import numpy as np

MAX_PIXELS = 250_000_000  # offsets within an image are 32-bit


def check_image(image: np.ndarray) -> None:
    """Raise `TypeError` or `ValueError` unless `image` is a uint8 grayscale, BGR or BGRA array."""
    expected = "pass a uint8 array of height × width (gray), × 3 (BGR) or × 4 (BGRA)"
    if image is None:
        raise TypeError(f"the image is None, as from a failed cv2.imread or read(): {expected}")
    if not isinstance(image, np.ndarray):
        raise TypeError(f"the image is a {type(image).__name__}: {expected}")
    if image.dtype != np.uint8:
        raise TypeError(f"the image is {image.dtype}: {expected}, with values from 0 to 255")
    if image.ndim != 2 and image.shape[2:] not in ((1,), (3,), (4,)):
        raise ValueError(f"the image has shape {image.shape}: {expected}")
    if image.shape[0] * image.shape[1] > MAX_PIXELS:
        raise ValueError(f"the image is {image.shape[1]} × {image.shape[0]}: the limit is {MAX_PIXELS:,} pixels")


def check_range(name: str, value: float, low: float, high: float = math.inf, error: type = ValueError) -> float:
    """Return `value` as a float. Raise `error`, naming the parameter, unless it is a number in [`low`, `high`]."""
    if not (isinstance(value, numbers.Real) and low <= value <= high):
        allowed = f"{low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
        raise error(f"{name} is {value!r}; it must be {allowed}")
    return float(value)


def check_regular_file(path: Path, max_bytes: float = math.inf, limit_description: str = "") -> int:
    """Return the size of `path` in bytes.

    Raises:
        OSError: `path` is larger than `max_bytes`, or is no regular file: a pipe would block, and a device has no end.
    """
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise OSError("is a directory, a pipe or a device, not a file")
    if status.st_size > max_bytes:
        raise OSError(f"is over the limit of {limit_description}")
    return status.st_size
