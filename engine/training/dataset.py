"""Splits labeled images into a tile around each positive, scenes for mining negatives, and validation scenes."""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from sidelong.errors import TrainingError
from sidelong.image_pyramid import compute_pyramid_layout, fill_image_pyramid
from sidelong.kernels.candidates import ASPECT, COLUMN_COUNT, LANDMARKS, PITCH, ROLL, SIZE, YAW, X, Y
from sidelong.kernels.jit import Array
from sidelong.kernels.patches import extract_patches
from sidelong.training.recipe import Recipe

_TILE_RADIUS = 1.06  # from a tile's center to its side, in object sizes
_PIXEL_BUDGET = 1_000_000_000  # for tiles, and separately for scenes
_MAX_GRAY_CHROMA = 3  # an image whose channels differ by no more is stored as grayscale
_MAX_REPLICA_DIFFERENCE = 1.0  # adjacent lines that differ by fewer gray levels are a replicated border


@dataclass(frozen=True, eq=False)
class Example:
    """An image and the labels of its N objects. NaN is an unknown label.

    Attributes:
        image: uint8 grayscale, shape (height, width), or BGR, shape (height, width, 3).
        xyxy: The boxes, shape (N, 4), in pixels. Unless `reach` is given, every object must have one.
        ignore: bool, shape (N,): boxes that are neither positives nor negatives.
        yaw, pitch, roll: Shape (N,), in degrees.
        reach: Shape (N,): the distance from each object's center to the nearest border of its source photograph, in
            object sizes. An image with `reach` is a sheet of crops, and supplies no negatives.
        landmarks: Shape (N, 5, 2), in pixels.
        source: Shape (N,): the name of each object's data set.
    """

    image: Array
    xyxy: Array
    ignore: Array
    yaw: Array | None = None
    pitch: Array | None = None
    roll: Array | None = None
    reach: Array | None = None
    landmarks: Array | None = None
    source: Array | None = None

    def scale_by(self, scale: float) -> Example:
        """Return this example with its image and coordinates scaled by `scale`, which is at most 1."""
        if scale == 1:
            return self
        size = [max(round(side * scale), 1) for side in self.image.shape[1::-1]]
        image, points = cv2.resize(self.image, size, interpolation=cv2.INTER_AREA), self.landmarks
        return replace(self, image=image, xyxy=self.xyxy * scale, landmarks=None if points is None else points * scale)


class ImageStore(NamedTuple):
    """Many images, and their grayscale pyramids in one buffer.

    Attributes:
        tables: The `ImagePyramid.table` of each image, with offsets into `pixels`.
        sources: Each image, shape (height, width, 1 or 3).
    """

    pixels: Array
    tables: Array
    sources: list[Array]

    @classmethod
    def from_images(cls, images: list[Array]) -> ImageStore:
        """Build the pyramids of `images` in one contiguous pixel buffer."""
        starts = np.cumsum([0, *(compute_pyramid_layout(*image.shape[:2])[1] for image in images)])
        pixels = np.zeros(starts[-1], np.uint8)
        pyramids = [fill_image_pyramid(image, pixels[starts[index] :]) for index, image in enumerate(images)]
        tables = np.array([pyramid.table for pyramid in pyramids])
        tables[:, :, 0] += starts[:-1, None]
        store = cls(pixels, tables, [])
        store.sources.extend(x if x.ndim == 3 else store.get_image(n)[..., None] for n, x in enumerate(images))
        return store

    def get_image(self, index: int) -> Array:
        """Return an image in grayscale."""
        start, width, height = self.tables[index, 0]
        return self.pixels[start : start + width * height].reshape(height, width)

    def extract_patches(self, image_indices: Array, candidates: Array, grid: Array) -> Array:
        """Sample each of N candidates from its image. Returns uint8, shape (N, points of `grid`)."""
        area = grid.shape[1]
        patches, scratch = np.empty((len(candidates), area), np.uint8), np.empty((4, area), np.int32)
        extract_patches(self.pixels, self.tables[image_indices], candidates, grid, scratch, patches)
        return patches


class Positives(NamedTuple):
    """The labeled objects, each in its own square tile."""

    tiles: ImageStore
    rows: Array  # each object as a candidate, in its tile's pixels; unknown columns are NaN
    valid_regions: Array  # the part of each tile that is not replicated border: left, top, right, bottom


class Scenes(NamedTuple):
    """Whole images, in which every object has a box."""

    images: ImageStore
    xyxy: list[Array]
    ignore: list[Array]


class Dataset(NamedTuple):
    """All the data of a training run."""

    positives: Positives
    scenes: Scenes
    validation: Scenes
    outputs: tuple[str, ...]  # which of yaw, pitch, roll and landmarks are labeled
    digest: str  # of the pixels and labels


class _BoundedSample(list[Any]):
    """Keeps every item offered or, beyond `budget` bytes, an evenly spaced subset."""

    def __init__(self, budget: int) -> None:
        self.budget, self.offered_count, self._stride, self._byte_count = budget, 0, 1, 0

    def offer_item(self, byte_count: int, create_item: Callable[..., object], *args: object) -> None:
        """`create_item` is called only if the item is kept."""
        if self.offered_count % self._stride == 0:
            self.append(create_item(*args))
            self._byte_count += byte_count
        self.offered_count += 1
        if self._byte_count > self.budget:
            self[:], self._stride, self._byte_count = self[::2], 2 * self._stride, self._byte_count // 2


def build_dataset(examples: Iterable[Example], recipe: Recipe, budget: int = _PIXEL_BUDGET) -> Dataset:
    """Split `examples`, keeping at most about `budget` pixels of tiles and as many of scenes.

    Raises:
        TrainingError: If the training or the validation images have no boxes.
    """
    object_size, (short, long) = max(34.0, 1.5 * recipe.object_size), sorted(recipe.window)
    side = round(2 * object_size * max(_TILE_RADIUS * math.sqrt(long / short), 0.6 * long / recipe.object_size))
    digest, keep_color = hashlib.sha256(), any(network.has_color for network in recipe.networks)
    objects, scenes, validation = _BoundedSample(budget), _BoundedSample(budget), _BoundedSample(budget // 4)
    for example in examples:
        rows = _convert_to_rows(example)
        gray = example.image if example.image.ndim == 2 else cv2.cvtColor(example.image, cv2.COLOR_BGR2GRAY)
        labels = example.xyxy, rows[:, ROLL:], example.ignore
        digest.update(gray.tobytes() + b"".join(array.tobytes() for array in labels))
        if not (
            keep_color and example.image.ndim == 3 and np.ptp(example.image[::8, ::8], axis=2).max() > _MAX_GRAY_CHROMA
        ):
            example = replace(example, image=gray)
        if example.reach is None:
            # Evenly spaced, so that each class or camera of a sorted data set is represented.
            scene_count = scenes.offered_count + validation.offered_count
            if validation.offered_count < math.ceil(scene_count * recipe.validation_fraction):
                validation.offer_item(gray.size, replace, example)
                continue
            scenes.offer_item(gray.size, replace, example)
        for index in np.flatnonzero(~example.ignore).tolist():
            objects.offer_item(side * side, _extract_tile, example, rows, index, object_size, side)

    validation_ids = set()
    for scene in validation:
        rows = _convert_to_rows(scene)
        validation_ids |= {_get_object_id(scene, rows, index) for index in np.flatnonzero(~scene.ignore).tolist()}
    kept = [entry for *entry, object_id in objects if not object_id or object_id not in validation_ids]
    if not kept or not validation_ids:
        raise TrainingError("too few images have boxes: some are needed to train on, and others to hold back")
    tiles, tile_rows, regions = zip(*kept, strict=True)
    positives = Positives(ImageStore.from_images(list(tiles)), np.array(tile_rows), np.array(regions, np.float32))
    columns = {"yaw": YAW, "pitch": PITCH, "roll": ROLL, "landmarks": LANDMARKS}
    outputs = tuple(name for name, column in columns.items() if not np.isnan(positives.rows[:, column]).all())
    return Dataset(positives, _pack_scenes(scenes), _pack_scenes(validation), outputs, digest.hexdigest())


def _pack_scenes(examples: list[Example]) -> Scenes:
    images = ImageStore.from_images([example.image for example in examples])
    return Scenes(images, [example.xyxy for example in examples], [example.ignore for example in examples])


def _convert_to_rows(example: Example) -> Array:
    rows = np.full((len(example.xyxy), COLUMN_COUNT), np.nan, np.float32)
    width, height = (example.xyxy[:, 2:] - example.xyxy[:, :2]).T
    rows[:, [X, Y]] = (example.xyxy[:, 2:] + example.xyxy[:, :2]) / 2
    rows[:, SIZE], rows[:, ASPECT] = np.sqrt(width * height), np.log(height / width)
    for column, labels in (YAW, example.yaw), (PITCH, example.pitch), (ROLL, example.roll):
        rows[:, column] = np.nan if labels is None else labels
    if example.landmarks is not None:
        rows[:, LANDMARKS:] = example.landmarks.reshape(len(rows), COLUMN_COUNT - LANDMARKS)
    # An axis-aligned box understates the aspect ratio of a rotated object: at 45° it is always square.
    attenuation = np.cos(np.radians(2 * np.nan_to_num(rows[:, ROLL])))
    rows[:, ASPECT] = np.where(attenuation > 0.75, rows[:, ASPECT] / attenuation.clip(0.75), np.nan)
    return rows


def _get_object_id(example: Example, rows: Array, index: int) -> tuple:
    """Return a key that matches an object on a sheet with the same one in a scene, or () if labels are missing."""
    pose = rows[index, [YAW, PITCH, ROLL]]
    return () if example.source is None or np.isnan(pose).any() else (example.source[index], *pose.tolist())


def _extract_tile(example: Example, rows: Array, index: int, object_size: float, side: int) -> tuple:
    """Return an object's tile, its row in the tile's pixels, the tile's valid region, and the object's ID."""
    row, image_size = rows[index].copy(), example.image.shape[1::-1]
    scale = object_size / row[SIZE]
    span = side if abs(scale - 1) < 0.05 else max(round(side / scale), 1)  # a scale near 1 would only blur
    corner = np.rint(row[[X, Y]] - span / 2).astype(int)
    xs, ys = (np.arange(start, start + span).clip(0, end - 1) for start, end in zip(corner, image_size, strict=True))
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    tile, scale = cv2.resize(example.image[np.ix_(ys, xs)], (side, side), interpolation=interpolation), side / span
    row[[X, Y]], row[SIZE] = (row[[X, Y]] - corner) * scale, row[SIZE] * scale
    row[LANDMARKS:] = (row[LANDMARKS:] - np.tile(corner, 5)) * scale

    region = (np.r_[-corner, image_size - corner] * scale).clip(0, side)
    if example.reach is not None and example.reach[index] < _TILE_RADIUS:
        # `reach` describes only the nearest border. The others are where adjacent lines stop differing.
        radius = example.reach[index] * row[SIZE]
        for axis, center in enumerate(row[[X, Y]]):
            differences = abs(np.diff(np.atleast_3d(tile).astype(np.int16), axis=1 - axis)).mean((axis, 2))
            changes = np.flatnonzero(differences > _MAX_REPLICA_DIFFERENCE)
            region[axis] = max(changes.min(initial=center - radius), region[axis])
            region[axis + 2] = min(changes.max(initial=center + radius - 2) + 2, region[axis + 2])
    return tile, row, region, _get_object_id(example, rows, index)
