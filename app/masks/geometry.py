"""Measures of `xyxy` boxes, in arrays whose last axis has length 4."""

import numpy as np

_EDGE_DISTANCE = 0.35  # relative to a box's side; nearer than this, the frame may cut the face


def compute_centers(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[..., :2] + xyxy[..., 2:]) / 2


def compute_sizes(xyxy: np.ndarray) -> np.ndarray:
    """Return `sqrt(width * height)`."""
    return np.sqrt((xyxy[..., 2:] - xyxy[..., :2]).clip(0).prod(-1))


def compute_intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the N × M intersection areas of N and M boxes."""
    corners = np.maximum(first[:, None, :2], second[:, :2]), np.minimum(first[:, None, 2:], second[:, 2:])
    return (corners[1] - corners[0]).clip(0).prod(-1)


def compute_ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the N × M intersections over union of N and M boxes."""
    intersections = compute_intersections(first, second)
    return intersections / (compute_sizes(first)[:, None] ** 2 + compute_sizes(second) ** 2 - intersections + 1e-6)


def extend_to_edges(xyxy: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Clip boxes to a frame of `size`, (width, height), and move each side that is near an edge onto it."""
    edges = np.array([0, 0, *size], np.float32)
    clipped = xyxy.clip(0, (*size, *size))
    sides = np.tile(clipped[..., 2:] - clipped[..., :2], 2)
    return np.where(abs(clipped - edges) < _EDGE_DISTANCE * sides.clip(0, min(size) / 3), edges, clipped)
