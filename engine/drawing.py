"""Converts `Detections` to lines and labels for any renderer, and renders them with OpenCV."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from sidelong.detections import Detection, Detections
from sidelong.patch_edits import PatchEdit, apply_edits
from sidelong.validation import check_image

type Color = tuple[int, int, int]  # red, green, blue
type Point = tuple[float, float]

# From Okabe and Ito's palette, which is distinguishable with any kind of color blindness.
VIEW_COLORS: dict[str | None, Color] = {
    "left": (86, 180, 233),
    "frontal": (240, 228, 66),
    "right": (213, 94, 0),
    None: (240, 228, 66),
}

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class Overlay:
    """Selects the elements that are drawn for each face."""

    box: bool = True
    roll: bool = True
    landmarks: bool = True
    view: bool = True
    score: bool = True
    track_id: bool = True


class Annotation(NamedTuple):
    """One face's drawing, in the image's pixels. The label, in black on `color`, has its bottom left at `anchor`."""

    color: Color
    lines: list[list[Point]]
    dots: list[Point]
    label: str
    anchor: Point


def build_annotations(
    faces: Detections, overlay: Overlay | None = None, mirror_width: float | None = None
) -> list[Annotation]:
    """Return an annotation for each face, the highest score last so that it is drawn on top.

    Args:
        overlay: The elements to include. The default is all.
        mirror_width: The image's width, to annotate a mirrored copy. "left" then refers to that copy.
    """
    if mirror_width is not None:
        faces = _mirror_detections(faces, mirror_width)
    return [_annotate_face(face, overlay or Overlay()) for face in faces][::-1]


def draw(image: NDArray[np.uint8], faces: Detections, overlay: Overlay | None = None) -> NDArray[np.uint8]:
    """Return a color copy of `image` with `faces` drawn on it.

    Args:
        image: uint8, grayscale, BGR or BGRA.
        faces: Detections in the pixels of `image`.
        overlay: The elements to draw. The default is all.

    Example:
        >>> cv2.imshow("faces", draw(image, detector.detect(image), Overlay(score=False)))
    """
    check_image(image)
    channels = np.atleast_3d(image)
    canvas = np.repeat(channels, 3, axis=2) if channels.shape[2] == 1 else channels.copy()
    return apply_edits(canvas, plan_annotations(image.shape[1::-1], faces, overlay))


def plan_annotations(image_size: tuple[int, ...], faces: Detections, overlay: Overlay | None) -> list[PatchEdit]:
    """Return the edits that `draw` applies to a color image of `image_size`, which is (width, height)."""
    thickness, edits = max(1, round(max(image_size) / 500)), []
    for color, lines, dots, label, anchor in build_annotations(faces, overlay):
        bgra = (*color[::-1], 255)
        if points := [*dots, *(point for line in lines for point in line)]:
            bounds = np.array([np.min(points, 0) - 2 * thickness - 2, np.max(points, 0) + 2 * thickness + 3])
            edits += _plan_patch(image_size, bounds, partial(_draw_shapes, lines, dots, bgra, thickness))
        if label:
            edits += _plan_label(image_size, label, anchor, bgra)
    return edits


def _annotate_face(face: Detection, overlay: Overlay) -> Annotation:
    left, top, right, bottom = face.xyxy.tolist()
    lines = [[(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]] if overlay.box else []
    if overlay.roll and face.roll is not None:
        # The tick points to the top of the head, and ends on the ellipse inscribed in the box.
        x, y = (left + right) / 2, (top + bottom) / 2
        dx, dy = np.sin(np.radians(face.roll)), -np.cos(np.radians(face.roll))
        radius = 1 / np.hypot(2 * dx / max(right - left, 1), 2 * dy / max(bottom - top, 1))
        lines.append([(float(x + dx * radius * fraction), float(y + dy * radius * fraction)) for fraction in (0.6, 1)])
    points = list(map(tuple, face.landmarks.tolist())) if overlay.landmarks and face.landmarks is not None else []
    labels = [
        f"#{face.track_id}" if overlay.track_id and face.track_id is not None else None,
        face.view if overlay.view else None,
        f"{face.score:.2f}" if overlay.score else None,
    ]
    return Annotation(VIEW_COLORS[face.view], lines, points, " ".join(filter(None, labels)), (left, top))


def _mirror_detections(faces: Detections, width: float) -> Detections:
    xyxy = faces.xyxy[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0)
    landmarks = None if faces.landmarks is None else faces.landmarks[:, [1, 0, 2, 4, 3]] * (-1, 1) + (width, 0)
    yaw, roll = (None if angle is None else -angle for angle in (faces.yaw, faces.roll))
    return replace(faces, xyxy=xyxy, landmarks=landmarks, yaw=yaw, roll=roll)


def _plan_patch(image_size: tuple[int, ...], bounds: np.ndarray, paint: Callable[..., None]) -> list[PatchEdit]:
    """Return the edit of `bounds`, shape (2, 2), unless it is outside the image. `paint` gets the patch's origin."""
    (left, top), (right, bottom) = bounds.clip(0, image_size).astype(int).tolist()
    edit = PatchEdit(slice(top, bottom), slice(left, right), partial(paint, (left, top)))
    return [edit] if left < right and top < bottom else []


def _draw_shapes(
    lines: list[list[Point]], dots: list[Point], bgra: tuple[int, ...], thickness: int, origin: Point, patch: np.ndarray
) -> None:
    polylines = [_to_fixed_point(line, origin) for line in lines]
    cv2.polylines(patch, polylines, False, bgra, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
    for x, y in _to_fixed_point(dots, origin).tolist():
        cv2.circle(patch, (x, y), (thickness + 1) * 12, bgra, cv2.FILLED, cv2.LINE_AA, _SUBPIXEL_BITS)


def _to_fixed_point(points: list[Point], origin: Point) -> NDArray[np.int32]:
    """Convert to OpenCV's fixed-point coordinates, whose origin is the center of the first pixel."""
    return np.round((np.reshape(points, (-1, 2)).clip(-1e6, 1e6) - origin - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)


def _plan_label(image_size: tuple[int, ...], label: str, anchor: Point, bgra: tuple[int, ...]) -> list[PatchEdit]:
    scale = max(0.4, max(image_size) / 2400)
    thickness, padding = max(1, round(scale * 1.5)), round(scale * 7)
    (width, height), _ = cv2.getTextSize(label, _FONT, scale, thickness)
    width, height = width + 2 * padding, height + 2 * padding
    x, y = max(0, min(round(anchor[0]), image_size[0] - width)), max(round(anchor[1]), height)

    def draw_label(_origin: Point, patch: np.ndarray) -> None:
        cv2.rectangle(patch, (0, 0), (width, height), bgra, cv2.FILLED)
        cv2.putText(patch, label, (padding, height - padding), _FONT, scale, (0, 0, 0, 255), thickness, cv2.LINE_AA)

    return _plan_patch(image_size, np.array([(x, y - height), (x + width + 1, y + 1)]), draw_label)
