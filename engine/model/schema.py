"""A model: levels of boosted views, followed by any number of networks."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sidelong.classic.stages import MAX_SIDE, Stages
from sidelong.kernels.jit import Array
from sidelong.model.base_view import Block
from sidelong.model.boosted import BoostedView
from sidelong.model.network import DenseNetwork, Network
from sidelong.model.validation import (
    MAX_DENSE_NETWORKS,
    MAX_LEVELS,
    MAX_VIEWS,
    check_class_name,
    require,
    require_range,
)

OUTPUTS = ("yaw", "pitch", "roll", "landmarks")


@dataclass(frozen=True, eq=False)
class BoostedLevel:
    """A level of the detector pyramid: one view for each range of poses."""

    views: tuple[BoostedView | Stages, ...]

    def describe_level(self) -> str:
        """Return one line of text about this level."""
        weak_count, removed_count = sum(map(len, self.views)), sum(view.removed_count for view in self.views)
        text = f"{len(self.views)} view{'s' * (len(self.views) > 1)}, {weak_count:,} weak classifiers"
        return f"{text} ({removed_count:,} removed in training){self.views[0].describe_features()}"


class ViewSummary(NamedTuple):
    """A view's mean positive sample, and the blocks of its first features."""

    name: str
    mean: Array
    features: list[list[Block]]


@dataclass(frozen=True, eq=False)
class Model:
    """A trained detector.

    Attributes:
        window: The sliding window's width and height, in pixels.
        object_size: The size of an object in the window, in pixels.
        min_size, max_roll, threshold: The defaults of `Detector`.
        small_scale_penalty: The log odds subtracted from the windows of the finest scale searched.
        merge_temperature: The softmax temperature with which candidates are merged.
        calibration: The slope, intercept and profile term that map a raw score to log odds.
        outputs: The members of `OUTPUTS` that the model predicts.
        dense_networks: The networks that propose candidates beside the boosted levels.
        class_name: What it detects, as a singular noun.
        name: The stem of the file's name. It is not saved.
    """

    window: tuple[int, int]
    object_size: float
    scales_per_octave: int
    min_size: float
    max_roll: float
    threshold: float
    small_scale_penalty: float
    merge_temperature: float
    calibration: tuple[float, float, float]
    outputs: tuple[str, ...]
    levels: tuple[BoostedLevel | Network, ...]
    dense_networks: tuple[DenseNetwork, ...] = ()
    class_name: str = "object"
    name: str = "model"

    def __post_init__(self) -> None:
        require_range("size", self.object_size, 4, MAX_SIDE)
        require_range("scales_per_octave", self.scales_per_octave, 1, 16)
        require_range("min_size", self.min_size, self.object_size / 2)
        require_range("max_roll", self.max_roll, 0, 180)
        require_range("threshold", self.threshold, 0, 1)
        require_range("handicap", self.small_scale_penalty, 0, 20)
        require_range("softness", self.merge_temperature, 0.01, 100)
        require(set(self.outputs) <= set(OUTPUTS), f"an output is unknown; each must be one of {', '.join(OUTPUTS)}")
        require_range("the boosted level count", len(self.boosted_levels), 1, MAX_LEVELS)
        require_range("the level count", len(self.levels), 1, MAX_LEVELS)
        require(self.levels == (*self.boosted_levels, *self.networks), "a boosted level follows a network")
        require_range("the dense network count", len(self.dense_networks), 0, MAX_DENSE_NETWORKS)
        check_class_name(self.class_name)
        views, parent_count = [level.views for level in self.boosted_levels], 1
        for level_views in views:
            require_range("a level's view count", len(level_views), 1, MAX_VIEWS)
            for view in level_views:
                require_range("parent", view.parent, 0, parent_count - 1)
                require_range("a view's classifier count", len(view), 1)
                require(type(view) is type(views[0][0]), "a classic cascade is mixed with other kinds or levels")
            parent_count = len(level_views)
        views[0][0].validate_levels(self.window, views, len(self.levels))  # type: ignore[arg-type]
        for shape in {view.mean.shape for level_views in views for view in level_views}:
            require(shape == self.window[::-1], f"a mean of shape {shape} does not fit the window {self.window}")

    @property
    def min_supported_size(self) -> int:
        """The lower bound of `min_size`, in pixels: an image is upsampled by a factor of 2 at most."""
        return math.ceil(self.object_size / 2)

    @cached_property
    def boosted_levels(self) -> tuple[BoostedLevel, ...]:
        """The levels that propose candidates."""
        return tuple(level for level in self.levels if isinstance(level, BoostedLevel))

    @cached_property
    def networks(self) -> tuple[Network, ...]:
        """The levels that verify candidates."""
        return tuple(level for level in self.levels if isinstance(level, Network))

    def describe(self) -> dict[str, str]:
        """Return the model's properties as labels and text."""
        levels: dict[str, BoostedLevel | Network | DenseNetwork]
        levels = {f"level {number}": level for number, level in enumerate(self.levels, 1)}
        levels |= {f"dense network {number}": dense for number, dense in enumerate(self.dense_networks, 1)}
        return {
            "class": self.class_name,
            "window": f"{self.window[0]} × {self.window[1]} px, round an object of {self.object_size:g} px",
            "defaults": f"from {self.min_size:g} px, roll ±{self.max_roll:g}°, threshold {self.threshold:.2f}",
            "gives": ", ".join(("box", "score", *self.outputs)),
        } | {label: level.describe_level() for label, level in levels.items()}

    def summarize_views(self, feature_count: int = 3) -> list[ViewSummary]:
        """Return a summary of each view of the last boosted level, with its first `feature_count` features."""
        views = self.boosted_levels[-1].views
        return [ViewSummary(view.name, view.mean.copy(), view.get_feature_blocks(feature_count)) for view in views]
