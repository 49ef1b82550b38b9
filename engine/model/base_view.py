"""The base class of a cascade's views."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from sidelong.model.validation import require, require_range

type Block = tuple[int, int, int, int, int]  # x, y, width and height in window pixels, and sign


@dataclass(frozen=True, eq=False)
class BaseView:
    """A classifier for a range of poses.

    Attributes:
        parent: The index of the view in the previous level whose passing windows this one classifies.
        yaw, roll: The ranges covered, in degrees.
        aspect: The log of the objects' height over their width.
    """

    parent: int
    yaw: tuple[float, float]
    roll: tuple[float, float]
    aspect: float

    def __post_init__(self) -> None:
        require_range("the largest angle of yaw and roll", max(map(abs, (*self.yaw, *self.roll))), 0, 360)
        require_range("aspect", self.aspect, -4, 4)

    @property
    def name(self) -> str:
        """The pose range as text."""
        pose = f"yaw {self.yaw[0]:g}° to {self.yaw[1]:g}°"
        if self.yaw == (-90, 90):
            pose = f"shape 1 : {math.exp(self.aspect):.1f}"
        return f"{pose}, roll {sum(self.roll) / 2:g}°"

    @classmethod
    def validate_levels(cls, window: tuple[int, int], views: Sequence[Sequence[Self]], level_count: int) -> None:
        """Validate a model of `level_count` levels whose boosted levels have these `views`."""
        require(level_count == 1, f"a classic cascade is mixed with other kinds or levels: {level_count} levels")

    def describe_features(self) -> str:
        """Return the text that `Model.describe` appends to the description of this view's level."""
        return ""

    def mirror_view(self) -> Self:
        """Return the view for horizontally flipped images."""
        return replace(self, yaw=(0 - self.yaw[1], 0 - self.yaw[0]), roll=(0 - self.roll[1], 0 - self.roll[0]))
