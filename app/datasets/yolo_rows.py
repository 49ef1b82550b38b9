"""Interpret the values that follow the class index in a YOLO row.

A row is either a box (center x, center y, width, height) that keypoints, a confidence or a track id may follow, or
the vertices of a polygon. The format does not say which, so a sample of the data set's rows decides by majority.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

MIN_POLYGON_VALUES = 6


class RowLayout(NamedTuple):
    """Whether rows of `MIN_POLYGON_VALUES` or more are polygons, and whether each polygon ends in a track id."""

    has_polygons: bool = False
    has_track_ids: bool = False


def infer_row_layout(rows: Sequence[np.ndarray]) -> RowLayout:
    """Return the layout that fits most of `rows`, each of which has at least `MIN_POLYGON_VALUES` values."""
    has_boxes = 2 * sum(map(_resembles_box, rows)) > len(rows)
    last_values = np.array([values[-1] for values in rows])
    return RowLayout(not has_boxes, bool((last_values % 1 == 0).all() and (last_values >= 2).any()))


def compute_corners(values: np.ndarray, layout: RowLayout) -> np.ndarray:
    """Return the top left and bottom right corners of a row's object, shape (2, 2), as fractions of the image."""
    coordinates = values[: len(values) - layout.has_track_ids]
    coordinates = coordinates[: len(coordinates) // 2 * 2]  # an odd value is a confidence
    if layout.has_polygons and len(coordinates) >= MIN_POLYGON_VALUES and not _is_out_of_range(coordinates):
        vertices = coordinates.reshape(-1, 2)
        return np.array([vertices.min(0), vertices.max(0)])
    return values[:2] + np.outer([-0.5, 0.5], values[2:4])


def _is_out_of_range(values: np.ndarray) -> bool:
    """A vertex may be slightly outside the image, but -1 is a missing landmark and 2 is a visibility or a track id."""
    return bool(((values <= -1) | (values >= 2)).any())


def _resembles_box(values: np.ndarray) -> bool:
    extras = values[4:]
    if _is_out_of_range(extras[:-1]) or (len(extras) <= 3 and (extras % 1 == 0).any()):
        return True
    if len(extras) % 3 == 0 and np.isin(extras[2::3], (0, 1, 2)).all():  # visibility flags
        return True
    extras = extras[:-1] if extras[-1] >= 1 else extras  # a track id
    tables = (extras[: len(extras) // width * width].reshape(-1, width) for width in (2, 3) if len(extras) >= width)
    return any(_are_keypoints(table[:, :2], values[:2], values[2:4]) for table in tables)


def _are_keypoints(points: np.ndarray, center: np.ndarray, size: np.ndarray) -> bool:
    """Keypoints lie within their box, and the box's `center` and `size` are implausible as two further vertices."""
    offsets = points[(points > 0).any(1)] - center  # a missing keypoint is at the origin, or negative
    if not len(offsets):
        return True
    if (abs(offsets) > 0.75 * size).any():
        return False
    is_size_remote = np.linalg.norm(size - center) > 2 * np.linalg.norm(offsets, axis=1).max()
    return bool(is_size_remote) or cv2.pointPolygonTest(cv2.convexHull(offsets.astype(np.float32)), (0, 0), True) > 1e-4
