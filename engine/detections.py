"""The result of a detection.

Coordinates are pixels of the image given, with (0, 0) at the top left corner of the first pixel. Angles are degrees.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

View = Literal["left", "frontal", "right"]
FRONTAL_YAW = 30.0  # a face with a smaller absolute yaw is frontal

_VIEWS = np.array(["left", "frontal", "right"])
_COLUMN_TYPES: dict[str, tuple[type, tuple[int, ...]]] = {
    "xyxy": (np.float32, (4,)),
    "score": (np.float32, ()),
    "yaw": (np.float32, ()),
    "pitch": (np.float32, ()),
    "roll": (np.float32, ()),
    "landmarks": (np.float32, (5, 2)),
    "track_id": (np.int64, ()),
}


class Detection(NamedTuple):
    """One row of `Detections`."""

    xyxy: NDArray[np.float32]
    score: float
    yaw: float | None
    pitch: float | None
    roll: float | None
    view: View | None
    landmarks: NDArray[np.float32] | None
    track_id: int | None


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays with a row for each face, in descending order of score. Unavailable fields are `None`.

    Attributes:
        xyxy: N × 4. The axis-aligned bounds of the face at any roll, clipped to the image.
        score: N. From 0 to 1, comparable across views.
        yaw, pitch, roll: N each. Positive looks to the image's right, looks up, is clockwise.
        landmarks: N × 5 × 2. Eyes, nose, mouth corners; of each pair, first the one on the image's left when upright.
        track_id: N. From a `Tracker`.

    Example:
        >>> for face in faces[faces.score > 0.9]:
        ...     x1, y1, x2, y2 = face.xyxy.astype(int)
    """

    xyxy: NDArray[np.float32]
    score: NDArray[np.float32]
    yaw: NDArray[np.float32] | None = None
    pitch: NDArray[np.float32] | None = None
    roll: NDArray[np.float32] | None = None
    landmarks: NDArray[np.float32] | None = None
    track_id: NDArray[np.int64] | None = None

    def __post_init__(self) -> None:
        count = len(self.score)
        for name, column in self._get_columns().items():
            dtype, shape = _COLUMN_TYPES[name]
            column = np.asarray(column, dtype)
            if column.shape != (count, *shape):
                if count or column.size:
                    raise ValueError(f"{name} has shape {column.shape}; {count} faces need {(count, *shape)}")
                column = column.reshape(0, *shape)
            object.__setattr__(self, name, column)

    @classmethod
    def empty(cls) -> Detections:
        """Return detections with no rows."""
        return cls(np.empty((0, 4), np.float32), np.empty(0, np.float32))

    @property
    def view(self) -> NDArray[np.str_] | None:
        """N. "left", "frontal" or "right": the direction of each face, as seen in the image."""
        if self.yaw is None:
            return None
        return _VIEWS[1 + (self.yaw >= FRONTAL_YAW) - (self.yaw <= -FRONTAL_YAW)]

    def __len__(self) -> int:
        return len(self.score)

    @overload
    def __getitem__(self, index: int) -> Detection: ...
    @overload
    def __getitem__(self, index: slice | list[int] | NDArray[Any]) -> Detections: ...
    def __getitem__(self, index: Any) -> Detection | Detections:
        if isinstance(index, int | np.integer):
            return next(iter(self[[int(index)]]))
        return Detections(**{name: column[index] for name, column in self._get_columns().items()})

    def __iter__(self) -> Iterator[Detection]:
        def get_values(column: NDArray[Any] | None) -> Any:
            if column is None:
                return [None] * len(self)
            return column.tolist() if column.ndim == 1 else column

        return map(Detection._make, zip(*(get_values(getattr(self, name)) for name in Detection._fields), strict=True))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Detections):
            return NotImplemented
        columns, others = self._get_columns(), other._get_columns()
        return columns.keys() == others.keys() and all(np.array_equal(columns[name], others[name]) for name in columns)

    def _get_columns(self) -> dict[str, Any]:
        return {name: column for name in _COLUMN_TYPES if (column := getattr(self, name)) is not None}
