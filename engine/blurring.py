"""Face redaction."""

import math
from functools import partial
from typing import Literal, get_args

import cv2
import numpy as np
from numpy.typing import NDArray

from sidelong.detections import Detections
from sidelong.patch_edits import PatchEdit, apply_edits
from sidelong.validation import check_image

BlurStyle = Literal["mosaic", "blur", "solid"]
BlurShape = Literal["rectangle", "ellipse"]
BLUR_STYLES: tuple[BlurStyle, ...] = get_args(BlurStyle)
BLUR_SHAPES: tuple[BlurShape, ...] = get_args(BlurShape)
BLUR_MARGIN = 0.2

_CELL_COUNT = 5  # along a mask's longer side at any size: about four across the face
_MIN_ELLIPSE_MARGIN = math.sqrt(0.5) - 0.5  # that of the ellipse through the box's corners
_FEATHER_WIDTH = 0.15  # as a fraction of the ellipse's radius
_EDGE_DISTANCE = 0.1  # as a fraction of the box's size; a face this near the image's edge may continue past it


def blur(
    image: NDArray[np.uint8],
    faces: Detections,
    style: BlurStyle = "mosaic",
    margin: float = BLUR_MARGIN,
    shape: BlurShape = "rectangle",
    cover: NDArray[np.uint8] | None = None,
) -> NDArray[np.uint8]:
    """Return a copy of `image` with each face's box masked.

    Args:
        image: uint8, grayscale, BGR or BGRA.
        faces: Detections in the pixels of `image`.
        style: "mosaic" and "blur" keep at most 5 × 5 colors of a face; "solid" is black, and keeps nothing.
        margin: How far the mask extends past each side of the box, as a fraction of its width or height.
        shape: An "ellipse" is opaque over the whole box at any margin, and is feathered outside it.
        cover: A uint8 grayscale, BGR or BGRA image to stretch over each mask. Its transparent pixels show `style`.

    Raises:
        ValueError: `style` or `shape` is unknown, `margin` is negative or not finite, or `cover` is empty.

    Example:
        >>> redacted = blur(image, Detector(min_size=12, max_roll=180, threshold=0.15).detect(image))
    """
    check_image(image)
    return apply_edits(image.copy(), plan_masks(image.shape[1::-1], faces, style, margin, shape, cover))


def plan_masks(
    image_size: tuple[int, ...],
    faces: Detections,
    style: BlurStyle,
    margin: float,
    shape: BlurShape,
    cover: NDArray[np.uint8] | None,
) -> list[PatchEdit]:
    """Return the edits that `blur` applies to an image of `image_size`, which is (width, height)."""
    for name, value, choices in ("style", style, BLUR_STYLES), ("shape", shape, BLUR_SHAPES):
        if value not in choices:
            raise ValueError(f"{name} is {value!r}; it must be one of {', '.join(choices)}")
    if not 0 <= margin < np.inf:
        raise ValueError(f"margin is {margin}; it must be 0 or more")
    if cover is not None:
        check_image(cover)
        if not cover.size:
            raise ValueError(f"cover has shape {cover.shape}; it must not be empty")
    mipmaps = [] if cover is None or not len(faces) else _build_mipmaps(cover)
    boxes, is_ellipse, base_edits, cover_edits = faces.xyxy.reshape(-1, 2, 2), shape == "ellipse", [], []
    # The smallest first, so that a coarse mask is never averaged into a fine one.
    for box in boxes[(boxes[:, 1] - boxes[:, 0]).prod(1).argsort()]:
        opaque_box = _expand_box(box, max(margin, _MIN_ELLIPSE_MARGIN) if is_ellipse else margin)
        outer_box = _expand_box(opaque_box, _FEATHER_WIDTH / 2) if is_ellipse else opaque_box
        (left, top), (right, bottom) = patch_box = outer_box.clip(0, image_size).astype(int)
        if left < right and top < bottom:
            edge_box = _expand_box(box, _EDGE_DISTANCE)
            radius = _compute_ellipse_radius(opaque_box, patch_box, edge_box, image_size) if is_ellipse else None
            region = slice(top, bottom), slice(left, right)
            base_edits.append(PatchEdit(*region, partial(_paint_base, style, radius)))
            if mipmaps:
                cover_edits.append(PatchEdit(*region, partial(_paint_cover, mipmaps, opaque_box - (left, top), radius)))
    return base_edits + cover_edits  # so that no cover is averaged into an overlapping base


def _paint_base(style: BlurStyle, radius: np.ndarray | None, patch: np.ndarray) -> None:
    """Mask `patch`. `radius` is from `_compute_ellipse_radius`, or None for a rectangle."""
    mask = _redact_patch(patch, style)
    if radius is not None:
        opacity = ((1 + _FEATHER_WIDTH - radius) / _FEATHER_WIDTH).clip(0, 1)
        mask = np.rint(mask * opacity + patch * (1 - opacity))
    patch[:] = mask


def _paint_cover(mipmaps: list[np.ndarray], box: np.ndarray, radius: np.ndarray | None, patch: np.ndarray) -> None:
    """Stretch the cover over `box`, which is [[left, top], [right, bottom]] in the pixels of `patch`."""
    size = box[1] - box[0]
    source = next((level for level in reversed(mipmaps) if (level.shape[1::-1] >= size).all()), mipmaps[0])
    scale = size.clip(1) / source.shape[1::-1]
    matrix = np.column_stack([np.diag(scale), box[0] + (scale - 1) / 2])
    bgra = cv2.warpAffine(source, matrix, patch.shape[1::-1], borderMode=cv2.BORDER_REPLICATE).astype(np.float32)
    if radius is not None:  # clip to the ellipse, with a 1 px ramp
        bgra *= ((1 - radius) * float(size.min() / 2) + 0.5).clip(0, 1)
    colors = cv2.cvtColor(bgra, cv2.COLOR_BGRA2GRAY)[..., None] if patch.shape[2] == 1 else bgra[..., : patch.shape[2]]
    patch[:] = np.rint(colors + patch * (1 - bgra[..., 3:] / 255)).clip(0, 255)


def _expand_box(box: np.ndarray, margin: float) -> np.ndarray:
    """Return `box` with `margin` of its size added on each side, rounded outwards to whole pixels."""
    padding = margin * (box[1] - box[0])
    return np.array([np.floor(box[0] - padding), np.ceil(box[1] + padding)])


def _compute_ellipse_radius(
    ellipse_box: np.ndarray, patch_box: np.ndarray, edge_box: np.ndarray, image_size: tuple[int, ...]
) -> np.ndarray:
    """Return float32, shape (height, width, 1): for each pixel of `patch_box`, 1 on the ellipse and 0 at its center.

    On each side where `edge_box` reaches the image's edge, the shape continues to that edge at its full width.
    """
    offsets = []
    for (low, high), (start, stop), (edge_low, edge_high), length in zip(
        ellipse_box.T, patch_box.T, edge_box.T, image_size, strict=True
    ):
        offset = (2 * np.arange(start, stop) + 1 - low - high) / max(high - low, 1)
        offset = offset.clip(0 if edge_low <= 0 else -np.inf, 0 if edge_high >= length else np.inf)
        offsets.append(offset.astype(np.float32))
    return np.sqrt(offsets[0][:, None] ** 2 + offsets[1][:, None, None] ** 2)


def _redact_patch(patch: NDArray[np.uint8], style: BlurStyle) -> np.ndarray:
    if style == "solid":
        return np.array([0, 0, 0, 255][: patch.shape[2]], np.uint8)
    height, width = patch.shape[:2]
    cell_size = max(width / _CELL_COUNT, height / _CELL_COUNT, 2)
    grid_size = max(1, round(width / cell_size)), max(1, round(height / cell_size))
    coarse = cv2.resize(patch, grid_size, interpolation=cv2.INTER_AREA)
    interpolation = cv2.INTER_NEAREST_EXACT if style == "mosaic" else cv2.INTER_CUBIC
    return cv2.resize(coarse, (width, height), interpolation=interpolation).reshape(patch.shape)


def _build_mipmaps(cover: NDArray[np.uint8]) -> list[np.ndarray]:
    """Return `cover` at halved sizes, as premultiplied BGRA, so that a transparent pixel's color never bleeds."""
    channel_count = np.atleast_3d(cover).shape[2]
    conversion = {1: cv2.COLOR_GRAY2BGRA, 3: cv2.COLOR_BGR2BGRA, 4: cv2.COLOR_RGBA2mRGBA}[channel_count]
    mipmaps: list[np.ndarray] = [cv2.cvtColor(cover, conversion)]
    while min(mipmaps[-1].shape[:2]) > 1:
        mipmaps.append(cv2.resize(mipmaps[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return mipmaps
