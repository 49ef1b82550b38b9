"""Load the test sets from a directory that has one subdirectory of labelled images for each."""

from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from sidelong.app.datasets import read_labels
from sidelong.app.sources.images import read_image

type LabeledSample = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]  # image, xyxy, ignore, yaw

DIRECTORIES = {"profile": "profile", "pose": "pointing04", "mit-cmu": "mit-cmu"}  # the others are derived from FDDB
ROTATIONS = {"tilt": (45, 30, -30, -45), "spin": range(-15, -360, -30)}  # degrees clockwise


def load_suite(data: Path, name: str) -> Iterator[LabeledSample]:
    angles, rng = cycle(ROTATIONS.get(name, [0])), np.random.default_rng(0)
    for labels in read_labels(data / DIRECTORIES.get(name, "fddb")):
        image, xyxy = read_image(labels.path), labels.xyxy
        if angle := next(angles):
            image, xyxy = rotate_sample(image, xyxy, angle)
        if name == "dim":
            noise = rng.normal(0, 3, image.shape[:2])[..., None]
            image = (0.2 * cv2.GaussianBlur(image, (0, 0), 1) + noise).clip(0, 255).astype(np.uint8)
        yield image, xyxy, labels.ignore, labels.yaw


def rotate_sample(image: np.ndarray, xyxy: np.ndarray, degrees: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the rotated image on a gray canvas that contains it, and the bounds of each box's inscribed ellipse."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    rotation, sides = np.array([[cos, -sin], [sin, cos]]), np.array(image.shape[1::-1])
    canvas = np.ceil(abs(rotation) @ sides)
    shift = (canvas - rotation @ sides) / 2
    centers = (xyxy[:, :2] + xyxy[:, 2:]) / 2 @ rotation.T + shift
    half_sizes = np.sqrt((xyxy[:, 2:] - xyxy[:, :2]) ** 2 @ rotation.T**2) / 2
    image = cv2.warpAffine(image, np.c_[rotation, shift], canvas.astype(int).tolist(), borderValue=(114, 114, 114))
    return image, np.c_[centers - half_sizes, centers + half_sizes]


def load_frames(data: Path, width: int, height: int, count: int = 40) -> list[np.ndarray]:
    """Return the first `count` images of FDDB, scaled and cropped to `width` × `height`."""
    return [resize_to_cover(image, width, height) for image, *_ in islice(load_suite(data, "fddb"), count)]


def resize_to_cover(image: np.ndarray, width: int, height: int) -> np.ndarray:
    scale = 1.001 * max(width / image.shape[1], height / image.shape[0])
    return cv2.resize(image, None, fx=scale, fy=scale)[:height, :width].copy()
