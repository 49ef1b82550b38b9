"""The records that every format's reader yields, and their validation."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sidelong.app.datasets.text import normalize_name
from sidelong.app.errors import MediaError
from sidelong.app.sources.images import read_image_layout

_MIN_BOX_SIDE = 1e-3  # pixels
_MAX_BOX_RATIO = 3  # to the image's longer side: training crops the whole box, with padding beyond the edges


@dataclass(frozen=True, eq=False)
class LabeledImage:
    """An image and its N boxes. A column that the label file lacks is `None`, and a blank value is NaN.

    Attributes:
        xyxy: Shape (N, 4), in pixels of the upright image.
        ignore: Shape (N,). True for a box that is neither a positive nor a negative.
        yaw, pitch, roll: Shape (N,), in degrees.
        reach: Shape (N,). For a sheet of cropped positives, the extent of real pixels around each box.
        source: Shape (N,). The name of each box's original data set.
        landmarks: Shape (N, 5, 2), in pixels.
        frame: Shape (N,). The frame index, if `path` is a video.
    """

    path: Path
    xyxy: NDArray[np.float32]
    ignore: NDArray[np.bool_]
    yaw: NDArray[np.float32] | None = None
    pitch: NDArray[np.float32] | None = None
    roll: NDArray[np.float32] | None = None
    reach: NDArray[np.float32] | None = None
    source: NDArray[np.object_] | None = None
    landmarks: NDArray[np.float32] | None = None
    frame: NDArray[np.float32] | None = None

    def get_columns(self) -> dict[str, Any]:
        """Return the per-box arrays that are present, by field name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


class Box(NamedTuple):
    """One parsed box. `location` is its position in the label file, such as "line 3"."""

    location: str
    xyxy: Sequence[float]
    label: str = ""
    ignore: bool = False


@dataclass(frozen=True)
class Entry:
    """One image as a label file lists it: with every class, and not yet validated.

    Attributes:
        location: The image's position in `file`, for error messages.
        box_locations, labels: The position in `file` and the class name of each box.
        size: The image's width and height according to `file`. 0 or NaN means unknown.
        split: The key of its split in a YOLO `data.yaml`, if one split was selected.
    """

    file: Path
    location: str
    image: LabeledImage
    box_locations: Sequence[str]
    labels: Sequence[str]
    size: Sequence[float]
    split: str = ""

    @classmethod
    def from_boxes(cls, file: Path, location: str, path: Path, boxes: list[Box], size: Sequence[float] = ()) -> Entry:
        """Build the entry of the image at `path`."""
        xyxy = np.array([box.xyxy for box in boxes], np.float32).reshape(-1, 4)
        image = LabeledImage(path, xyxy, np.array([box.ignore for box in boxes], bool))
        return cls(file, location, image, [box.location for box in boxes], [box.label for box in boxes], size)

    def extract_class(self, class_name: str) -> LabeledImage:
        """Return the boxes of the normalized `class_name` and those without a class, in upright coordinates.

        Raises:
            MediaError: The image is unreadable, or a box is empty, outside the image or too large.
        """
        indexes = np.flatnonzero([normalize_class_name(name) in (class_name, "") for name in self.labels])
        image = replace(self.image, **{name: column[indexes] for name, column in self.image.get_columns().items()})

        def check_boxes(is_valid: np.ndarray | np.bool_, cause: str) -> None:
            if not is_valid.all():
                raise make_row_error(self.file, self.box_locations[indexes[is_valid.argmin()]], cause)

        sides = image.xyxy[:, 2:] - image.xyxy[:, :2]
        check_boxes((sides > _MIN_BOX_SIDE).all(1), "the box is empty: its width and height must be positive")
        check_boxes((abs(image.xyxy) > 1).any(1), "the box is within the first pixel; give pixels, not fractions")
        if image.frame is not None and (image.frame > 0).any():
            return image
        with wrap_row_errors(self.file, self.location):
            image, size = _orient_labels(image, tuple(self.size))
        is_inside = ((image.xyxy[:, 2:] > 0) & (image.xyxy[:, :2] < size)).all(1)
        check_boxes(is_inside | image.ignore, f"the box lies outside its image, which is {size[0]} x {size[1]}")
        fits = (sides <= _MAX_BOX_RATIO * max(size)).all(1)
        check_boxes(fits | image.ignore, f"the box is far larger than its image, which is {size[0]} x {size[1]}")
        return image


def normalize_class_name(name: str) -> str:
    """Return a key that ignores case, whitespace and a trailing period."""
    return " ".join(normalize_name(name).split()).rstrip(".")


def make_row_error(file: Path, location: str, cause: object) -> MediaError:
    """Return an error that names `file` and, unless it is empty, `location`."""
    return MediaError(file, f"{location}: {cause}" if location else str(cause))


@contextmanager
def wrap_row_errors(file: Path, location: str) -> Iterator[None]:
    """Convert a missing image, a missing key or an invalid value to a `MediaError` at `location` in `file`."""
    try:
        yield
    except KeyError as error:
        raise make_row_error(file, location, f"{error} is missing") from error
    except (MediaError, ValueError, TypeError, AttributeError) as error:
        raise make_row_error(file, location, error) from error


def _orient_labels(image: LabeledImage, stated: tuple[float, ...]) -> tuple[LabeledImage, tuple[int, int]]:
    """Return the labels in upright coordinates, and the upright size.

    Most tools label the upright image. A tool that ignores the EXIF orientation has `stated` the stored size.
    """
    size, orientation = read_image_layout(image.path)
    if stated in (size, ()) or not all(side > 0 for side in stated):
        return image, size
    if stated != orientation.transform_size(size):
        raise MediaError(image.path, f"is {size[0]} x {size[1]}, but was labelled as {stated[0]:g} x {stated[1]:g}")
    corners = np.sort(orientation.transform_points(image.xyxy.reshape(-1, 2, 2), size), axis=1)
    landmarks = None if image.landmarks is None else orientation.transform_points(image.landmarks, size)
    return replace(image, xyxy=corners.reshape(-1, 4), landmarks=landmarks), size
