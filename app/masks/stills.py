"""The choice of masks in a still image, where other faces, not other frames, confirm a weak detection."""

import math

import cv2
import numpy as np

from sidelong.app.masks.geometry import compute_centers, compute_sizes
from sidelong.app.masks.keyframes import Keyframes, convert_to_keyframes, round_keyframes
from sidelong.app.masks.observations import add_full_search
from sidelong.app.masks.search import MaskSearch
from sidelong.app.sources.frame import Frame, Image

_NEUTRAL_SIZE = 0.03  # of the image's size: an isolated box of this size needs the threshold itself
_MIN_ISOLATED_RATIO = 0.4  # of the threshold; a large photograph has thousands of tiny windows
_SUPPORT_GAIN = 70  # one sure and similar neighbor divides the required score by this
_MIN_SUPPORTING_SCORE = 0.02
# Standard deviations within a crowd: of the log size, of x and y in face sizes, and of two log color ratios.
_LOG_SIZE_SPREAD, _POSITION_SPREAD, _COLOR_SPREAD = 0.35, (12, 2), 0.08


def find_still_faces(search: MaskSearch, image: Image) -> tuple[Keyframes, Keyframes]:
    """Return the detections in `image` to mask, from left to right, and those that narrowly fail.

    A false mask costs its area while a leak costs the same at any size, so the required score falls with the area.
    It also falls next to faces of a similar size, height and color: in a crowd, a weak detection is usually a face.
    """
    keyframes = convert_to_keyframes(search.create_detector(is_full=False).detect(image), 0)
    keyframes = round_keyframes(add_full_search(search, Frame(image, 0, 0.0), keyframes, min_score=0))
    keyframes = keyframes[(keyframes["xyxy"][:, 2:] - keyframes["xyxy"][:, :2] >= 1).all(1)]
    keyframes = keyframes[keyframes["xyxy"][:, 0].argsort(kind="stable")]
    sizes = compute_sizes(keyframes["xyxy"]) / (_NEUTRAL_SIZE * math.sqrt(math.prod(image.shape[:2])))
    ratios = (sizes**2).clip(_MIN_ISOLATED_RATIO) / (1 + _SUPPORT_GAIN * _compute_support(image, keyframes))
    is_masked = keyframes["score"] >= search.compute_min_scores(keyframes, ratios).round(4)
    return keyframes[is_masked], keyframes[~is_masked & (keyframes["score"] >= search.sure_score / 2)]


def _compute_support(image: Image, keyframes: Keyframes) -> np.ndarray:
    """Return, for each detection, the sum of the others' scores weighted by their similarity to it."""
    sizes, centers = compute_sizes(keyframes["xyxy"]), compute_centers(keyframes["xyxy"])
    colors = np.log(np.reshape([_compute_skin_color(image, xyxy) for xyxy in keyframes["xyxy"]], (-1, 3)) + 16)
    features = np.column_stack([np.log(sizes) / _LOG_SIZE_SPREAD, np.diff(colors) / _COLOR_SPREAD])
    support = np.zeros(len(keyframes))
    for index in np.flatnonzero(keyframes["score"] >= _MIN_SUPPORTING_SCORE):
        offsets = np.hstack(
            [features - features[index], (centers - centers[index]) / sizes[:, None] / _POSITION_SPREAD]
        )
        weights = np.exp(-(offsets**2).sum(1) / 2)
        weights[index] = 0
        support += keyframes["score"][index] * weights
    return support


def _compute_skin_color(image: Image, xyxy: np.ndarray) -> tuple[float, ...]:
    """Return the mean BGR color of the middle of a box. Only its ratios are used, so the skin's lightness is not."""
    left, top, right, bottom = (xyxy + np.tile(xyxy[2:] - xyxy[:2], 2) * (0.2, 0.3, -0.2, -0.15)).astype(int)
    return tuple(cv2.mean(image[top : bottom + 1, left : right + 1]))[:3]
