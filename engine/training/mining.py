"""Randomly transformed scenes, in which the detector's own search mines negatives."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from sidelong.image_pyramid import ImagePyramid, build_image_pyramid
from sidelong.kernels.candidates import ASPECT, ROLL, SIZE, X, Y
from sidelong.kernels.jit import Array
from sidelong.model import Model
from sidelong.training.augmentation import simulate_low_light
from sidelong.training.backend import Backend
from sidelong.training.context import TrainingContext
from sidelong.training.dataset import Scenes

_MAX_NEGATIVE_IOU = 0.25
_MAX_IGNORED_FRACTION = 0.5  # of a negative's area that may lie in an `ignore` box


class AugmentedScene(NamedTuple):
    """A scene at a random scale, rotation and exposure, so that it yields new negatives each time."""

    scenes: Scenes
    scene_index: int
    pyramid: ImagePyramid
    min_size: float  # from which `pyramid` is searched
    mirrored: bool
    axis: complex  # a point of `pyramid`, after any mirroring, is at `origin + axis * point` in the scene
    origin: complex

    def map_to_scene(self, candidates: Array) -> Array:
        """Return a copy of `candidates` in the coordinates of the original scene."""
        rows, sign = candidates.copy(), -1 if self.mirrored else 1
        points = self.origin + self.axis * (sign * rows[:, X] + 1j * rows[:, Y])
        rows[:, X], rows[:, Y] = points.real, points.imag
        rows[:, SIZE] *= abs(self.axis)
        rows[:, ROLL] = sign * rows[:, ROLL] + math.degrees(np.angle(self.axis))
        return rows

    def select_negatives(self, candidates: Array) -> Array:
        """Return the `candidates` that are negatives, still in the coordinates of `pyramid`."""
        return candidates[compute_negative_mask(self.scenes, self.scene_index, self.map_to_scene(candidates))]


def compute_negative_mask(scenes: Scenes, scene_index: int, candidates: Array) -> Array:
    """Return which `candidates` lie in the scene and match none of its boxes. A small part of an object is negative."""
    boxes, centers, sizes = scenes.xyxy[scene_index], candidates[:, None, [X, Y]], candidates[:, [SIZE]]
    radii = sizes[:, None] / 2 * np.exp(candidates[:, None, [ASPECT]].clip(-4, 4) * np.array([-0.5, 0.5]))
    overlaps = (np.minimum(centers + radii, boxes[:, 2:]) - np.maximum(centers - radii, boxes[:, :2])).clip(0).prod(2)
    matches = overlaps >= _MAX_NEGATIVE_IOU * (sizes**2 + (boxes[:, 2:] - boxes[:, :2]).prod(1) - overlaps)
    matches |= (overlaps >= _MAX_IGNORED_FRACTION * sizes**2) & scenes.ignore[scene_index]
    inside = (centers >= 0) & (centers <= scenes.images.tables[scene_index, 0, 1:])
    return ~matches.any(1) & inside.all((1, 2))


def generate_scenes(
    context: TrainingContext, model: Model, rng: Generator, max_zoom: float = 1.0
) -> Iterator[AugmentedScene]:
    """Yield the training scenes endlessly, shuffled and augmented. Half are upsampled further, by up to `max_zoom`."""
    scenes = context.dataset.scenes
    while True:
        for index in rng.permutation(len(scenes.xyxy)).tolist():
            context.raise_if_cancelled()
            zoom = max_zoom ** max(rng.uniform(-1, 1), 0)
            yield _augment_scene(scenes, index, model, zoom, context.recipe.mirror and rng.random() < 0.5, rng)


def _augment_scene(
    scenes: Scenes, index: int, model: Model, zoom: float, mirrored: bool, rng: Generator
) -> AugmentedScene:
    image = scenes.images.get_image(index)
    angle = rng.choice((rng.normal(0, 0.05), rng.integers(4) * np.pi / 2, rng.uniform(0, 2 * np.pi)), p=(0.6, 0.2, 0.2))
    # The finest scale searched is near the model's default, and covers the scene's objects from about `min_size`.
    min_size = model.object_size * (2 if model.min_size > 1.5 * model.object_size else 1)
    axis = complex(model.min_size / min_size / zoom * rng.uniform(0.75, 1.25) * np.exp(1j * angle))
    sign, center = -1 if mirrored else 1, complex(*image.shape[::-1]) / 2
    span = center / abs(axis) * 2
    width, height = map(math.ceil, (span.imag, span.real) if abs(math.sin(angle)) > 0.7 else (span.real, span.imag))
    origin = center - axis * complex(sign * width, height) / 2
    shift = origin + axis * complex(sign, 1) / 2 - (0.5 + 0.5j)  # OpenCV's coordinates are of pixel centers
    matrix = np.array([[sign * axis.real, -axis.imag, shift.real], [sign * axis.imag, axis.real, shift.imag]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(image, matrix, (width, height), None, flags, cv2.BORDER_REPLICATE)
    if rng.random() < 0.15:
        darkened = simulate_low_light(warped.reshape(1, 1, -1).astype(np.float32), Backend(rng))
        warped = darkened.clip(0, 255).astype(np.uint8).reshape(warped.shape)
    return AugmentedScene(scenes, index, build_image_pyramid(warped), min_size, mirrored, axis, origin)
