"""Aligned face crops."""

import cv2
import numpy as np
from numpy.typing import NDArray

from sidelong.detections import Detection, Detections
from sidelong.validation import check_image

_EYES_TO_MOUTH = 0.42  # relative to the face's size, as in the median training face
_EYES_TO_CENTER = 0.15


def crops(image: NDArray[np.uint8], faces: Detections, size: int = 112, margin: float = 0.2) -> NDArray[np.uint8]:
    """Return an upright square crop of each face. Pixels outside the image are black.

    With landmarks, the midpoints of the eyes and of the mouth fall on the same pixels in every crop, at any yaw.
    Otherwise the box is centered and its roll is removed.

    Args:
        image: uint8, grayscale, BGR or BGRA.
        faces: N detections in the pixels of `image`.
        size: The side of a crop in pixels.
        margin: The padding on each side of the face, as a fraction of its size.

    Returns:
        uint8, shape (N, size, size), followed by the channel axis if `image` has one.

    Raises:
        ValueError: `size` is below 1, or `margin` is negative or not finite.

    Example:
        >>> for index, crop in enumerate(crops(image, faces, size=160)):
        ...     cv2.imwrite(f"face-{index}.png", crop)
    """
    check_image(image)
    if size < 1 or not 0 <= margin < np.inf:
        raise ValueError(f"size is {size} and margin {margin}; size must be 1 or more, and margin 0 or more")
    image = np.ascontiguousarray(image)
    result = np.empty((len(faces), size, size, *image.shape[2:]), np.uint8)
    for crop, face in zip(result, faces, strict=True):
        center, axis = _get_center_and_axis(face)
        crop[:] = _warp_crop(image, center, axis * (1 + 2 * margin), size).reshape(crop.shape)
    return result


def _get_center_and_axis(face: Detection) -> tuple[np.ndarray, np.ndarray]:
    """Return the face's center, and the vector towards its chin whose length is its size."""
    if face.landmarks is not None:
        eyes, mouth = face.landmarks[:2].mean(0), face.landmarks[3:].mean(0)
        axis = (mouth - eyes) / _EYES_TO_MOUTH
        return eyes + _EYES_TO_CENTER * axis, axis
    start, end, roll = face.xyxy[:2], face.xyxy[2:], np.radians(face.roll or 0)
    return (start + end) / 2, np.sqrt((end - start).prod()) * np.array([-np.sin(roll), np.cos(roll)])


def _warp_crop(image: NDArray[np.uint8], center: np.ndarray, axis: np.ndarray, size: int) -> np.ndarray:
    # `warpAffine` aliases when it downsamples, so warp at about the source resolution and then average.
    side = size * int(np.clip(np.ceil(np.hypot(*axis) / size), 1, 8))
    axes = np.array([[axis[1], axis[0]], [-axis[0], axis[1]]], float) / side
    to_image = np.column_stack([axes, center - 0.5 - axes.sum(1) * (side - 1) / 2])
    supersampled = cv2.warpAffine(image, to_image, (side, side), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return cv2.resize(supersampled, (size, size), interpolation=cv2.INTER_AREA)
