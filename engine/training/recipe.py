"""Training recipes and their TOML format. `docs/training.md` documents each key.

Each field is declared with its key, default and limits. Keys never change, whatever the fields are named.
"""

import math
import tomllib
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from itertools import pairwise
from typing import Any, ClassVar, Literal, get_args, get_origin, get_type_hints

from sidelong.classic.stages import MAX_NODES
from sidelong.errors import TrainingError
from sidelong.kernels.candidates import COLUMN_COUNT
from sidelong.kernels.channels import CELL_SIZE
from sidelong.kernels.convolution import CHANNEL_MULTIPLE
from sidelong.kernels.scan import BIN_COUNT, GROUP_SIZE, MAX_SCORE, MAX_VOTE
from sidelong.model import validation
from sidelong.model.network import COLOR_CHANNELS
from sidelong.model.validation import (
    MAX_CHANNELS,
    MAX_LAYERS,
    MAX_LEVELS,
    MAX_MULTIPLY_ADDS,
    MAX_VIEWS,
    MAX_WINDOW,
    check_class_name,
)

_MAX_LINE_LENGTH = 2000  # tomllib's memory use is quadratic in a key's length, and it fails on a very long number


def _key(name: str, default: Any, *limits: float, hashed: bool = True) -> Any:
    """Declare the field that the TOML key `name` sets.

    Args:
        default: `MISSING` for a required key.
        limits: The minimum and maximum of each number, and optionally what it must be a multiple of.
        hashed: Whether the key is part of checkpoint names. False for one that only affects calibration.
    """
    return field(default=default, metadata={"key": name, "limits": limits, "hashed": hashed})


def _require(condition: object, message: str) -> None:
    if not condition:
        raise TrainingError(message)


@dataclass(frozen=True)
class LevelRecipe:
    """A `[[level]]` table: a pyramid level with one view for each combination of yaw, roll and aspect ratio ranges."""

    stage_lengths: tuple[int, ...] = _key("stages", MISSING, 1, 1024)
    yaw_edges: tuple[float, ...] = _key("yaw", (-90.0, 90.0), -90, 90)
    roll_edges: tuple[float, ...] = _key("roll", (-15.0, 15.0), -180, 180)
    aspect_edges: tuple[float, ...] = _key("shape", (0.02, 50.0), 0.02, 50)
    max_blocks: int = _key("blocks", 4, 2, 4)
    recall: float = _key("recall", 0.98, 0.5, 1)
    target_pass_rate: float = _key("goal", 0.0, 0, 1)
    sample_count: int = _key("samples", 16_000, 64, 200_000)
    feature_count: int = _key("features", 1500, 50, 100_000)
    family: Literal["planes", "touching", "apart"] = _key("family", "planes")
    boosting: Literal["float", "real", "discrete", "asymmetric"] = _key("boosting", "float")
    weak_learner: Literal["histogram", "stump"] = _key("weak", "histogram")
    loss: Literal["logistic", "exponential"] = _key("loss", "logistic")
    asymmetry: float = _key("asymmetry", 4.0, 1, 1e4)
    cascade: bool = _key("cascade", True)
    stage_pass_rate: float = _key("stage_goal", 0.0, 0, 1)
    augmentation: float = _key("distortion", 0.6, 0, 2)  # below a network's 1, as block features have less capacity
    shrinkage: float = _key("shrinkage", 1.0, 0.05, 1)
    threshold_margin: float = _key("slack", 0.0, 0, 10)
    hard_negatives_per_scene: int = _key("hardest", 0, 0, 1000)
    mining_scene_count: int = _key("spread", 2000, 1, 1_000_000)

    def __post_init__(self) -> None:
        for length in self.stage_lengths if self.family == "planes" else ():
            _require(length % GROUP_SIZE == 0, f"stages must be multiples of {GROUP_SIZE}, got {length}")
        for key, edges in self.pose_edges.items():
            is_increasing = len(edges) > 1 and all(low < high for low, high in pairwise(edges))
            _require(is_increasing, f"{key} must list two or more increasing edges, got {list(edges)}")

    @property
    def pose_edges(self) -> dict[str, tuple[float, ...]]:
        """The bin edges of each pose axis, by TOML key."""
        return {"yaw": self.yaw_edges, "roll": self.roll_edges, "shape": self.aspect_edges}

    @property
    def view_count(self) -> int:
        """The number of pose bins: the product over all axes."""
        return math.prod(len(edges) - 1 for edges in self.pose_edges.values())


@dataclass(frozen=True)
class NetworkRecipe:
    """A `[[network]]` table. Each layer is (channels, kernel, stride); a fully connected output layer follows them."""

    patch_size: tuple[int, int] = _key("patch", MISSING, 8, MAX_WINDOW, 4)
    object_size: float = _key("size", MISSING, 4, MAX_WINDOW)
    layers: tuple[tuple[int, int, int], ...] = _key("layers", MISSING, 1, MAX_CHANNELS)
    sample_count: int = _key("samples", 1_000_000, 256, 1e10)
    round_count: int = _key("rounds", 4, 1, 1000)
    jitter: float = _key("jitter", 1.0, 0, 3)
    batch_size: int = _key("batch", 256, 64, 16_384)
    has_color: bool = _key("color", False)
    has_pose: bool = _key("pose", True)
    is_exported: bool = _key("export", True, hashed=False)
    pass_count: int = _key("looks", 1, 1, 4, hashed=False)
    survivors_per_frame: float = _key("passes", 10.0, 0.01, 1e4, hashed=False)
    is_dense: ClassVar[bool] = False

    def __post_init__(self) -> None:
        _require(len(self.layers) < MAX_LAYERS, f"layers must list at most {MAX_LAYERS - 1}, got {len(self.layers)}")
        _require(self.layers[0][1] % 4 == 0, f"the first kernel must be a multiple of 4, got {self.layers[0][1]}")
        cost = self.multiply_add_count
        _require(cost <= MAX_MULTIPLY_ADDS, f"layers need {cost:,} multiply-adds; the limit is {MAX_MULTIPLY_ADDS:,}")

    @property
    def schedule(self) -> tuple:
        """The settings that networks must share to be trained together."""
        return self.sample_count, self.round_count, self.batch_size, self.jitter

    @property
    def stride(self) -> int:
        """The product of the layers' strides, in input pixels."""
        return math.prod(stride for _, _, stride in self.layers)

    @property
    def multiply_add_count(self) -> int:
        """The cost of one patch. Raises `TrainingError` if a layer does not fit."""
        (short_side, long_side), input_channels, cost = sorted(self.patch_size), COLOR_CHANNELS**self.has_color, 0
        for channels, kernel, stride in self.layers:
            is_aligned = channels % CHANNEL_MULTIPLE == 0
            _require(is_aligned, f"channels must be a multiple of {CHANNEL_MULTIPLE}, got {channels}")
            _require(stride <= kernel <= short_side, f"kernel must be in [{stride}, {short_side}], got {kernel}")
            short_side, long_side = ((side - kernel) // stride + 1 for side in (short_side, long_side))
            input_channels, cost = channels, cost + short_side * long_side * channels * kernel**2 * input_channels
        return cost + short_side * long_side * input_channels * COLUMN_COUNT


@dataclass(frozen=True)
class DenseRecipe(NetworkRecipe):
    """A `[[dense]]` table: a network that proposes candidates. Its patch is its receptive field."""

    has_pose: bool = _key("pose", False)
    min_size_ratio: float = _key("start", 1.0, 1, 64, hashed=False)
    is_dense: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        side, stride, size = self.patch_size[0], self.stride, self.object_size
        _require(side == self.patch_size[1], f"a dense network's patch must be square, got {list(self.patch_size)}")
        _require(not self.has_color and self.pass_count == 1, "a dense network takes neither color nor looks")
        _require(stride >= 4 and stride % 2 == 0, f"the strides' product must be even and at least 4, got {stride}")
        _require(stride <= size <= side, f"a dense network's size must be in [{stride}, {side}], got {size:g}")
        cost, input_channels, total_stride, limit = 0.0, 1, 1, validation.MAX_DENSE_MULTIPLY_ADDS
        for channels, kernel, step in self.layers:
            _require(
                (side - kernel) % step == 0, f"kernel {kernel} with stride {step} must tile its input of {side} px"
            )
            side, total_stride = (side - kernel) // step + 1, total_stride * step
            cost, input_channels = cost + channels * input_channels * (kernel / total_stride) ** 2, channels
        cost += COLUMN_COUNT * input_channels * (side / total_stride) ** 2
        _require(cost <= limit, f"layers need {cost:,.0f} multiply-adds per pixel; the limit is {limit:,}")

    @property
    def schedule(self) -> tuple:
        """The base class's `schedule`, followed by `object_size` and `stride`."""
        return *super().schedule, self.object_size, self.stride


@dataclass(frozen=True)
class Recipe:
    """The top-level table of a recipe. Levels and networks are hashed separately, into their own checkpoints' names."""

    levels: tuple[LevelRecipe, ...] = _key("level", MISSING, hashed=False)
    window: tuple[int, int] = _key("window", MISSING, 8, MAX_WINDOW, 2 * CELL_SIZE)
    object_size: float = _key("size", MISSING, 4, MAX_WINDOW)
    networks: tuple[NetworkRecipe, ...] = _key("network", (), hashed=False)
    dense_networks: tuple[DenseRecipe, ...] = _key("dense", (), hashed=False)
    class_name: str = _key("class", "object", hashed=False)
    scales_per_octave: int = _key("scales_per_octave", 3, 1, 16)
    mirror: bool = _key("mirror", True)
    add_mirrored_views: bool = _key("mirror_views", False, hashed=False)
    validation_fraction: float = _key("held_back", 0.15, 0.01, 0.5)
    seed: int = _key("seed", 0, 0, 2**32)
    min_size: float = _key("min_size", 24.0, 2, 1e4, hashed=False)
    max_roll: float = _key("max_roll", 45.0, 0, 180, hashed=False)
    candidates_per_frame: float = _key("candidates", 150.0, 1, 1e5, hashed=False)
    small_scale_penalty: float = _key("handicap", 0.0, 0, 20, hashed=False)
    large_scale_threshold_offset: float = _key("relief", 0.0, 0, 20, hashed=False)
    merge_temperature: float = _key("softness", 1.0, 0.01, 100, hashed=False)
    min_threshold: float = _key("min_threshold", 0.5, 0, 0.99, hashed=False)
    false_positives_per_image: float = _key("false_alarms", 0.03, 0, 100, hashed=False)

    def __post_init__(self) -> None:
        depth, size = len(self.levels) + len(self.networks), self.object_size
        _require(depth <= MAX_LEVELS, f"a recipe must have at most {MAX_LEVELS} levels and networks, got {depth}")
        _require(self.min_size >= size / 2, f"min_size must be at least size / 2 = {size / 2:g}, got {self.min_size:g}")
        _require(size <= max(self.window), f"size must fit in the window of {list(self.window)}, got {size:g}")
        view_count = self.levels[-1].view_count * (1 + self.add_mirrored_views)
        _require(view_count <= MAX_VIEWS, f"a level must have at most {MAX_VIEWS} views, got {view_count}")
        has_verifier, name = any(network.is_exported for network in self.networks), self.class_name
        _require(
            has_verifier or not (self.networks or self.dense_networks), "at least one [[network]] must be exported"
        )
        count, limit = len(self.dense_networks), MAX_LEVELS - len(self.levels)
        _require(count <= limit, f"this recipe must have at most {limit} [[dense]] tables, got {count}")
        count, limit = sum(dense.is_exported for dense in self.dense_networks), validation.MAX_DENSE_NETWORKS
        _require(count <= limit, f"at most {limit} dense networks may be exported, got {count}")
        check_class_name(name, TrainingError)
        is_classic = any(level.family != "planes" for level in self.levels)
        _require(depth == 1 or not is_classic, "a level of rectangles must be the only level, with no network")
        # Checked here, or the model's own validation would fail only at the end of training.
        limit = MAX_NODES // (BIN_COUNT - 1) if is_classic else MAX_SCORE // MAX_VOTE
        total = sum(sum(level.stage_lengths) for level in self.levels)
        _require(total <= limit, f"the stages of all levels must sum to at most {limit:,}, got {total:,}")
        for parent, child in pairwise(level.pose_edges for level in self.levels):
            for key, edges in child.items():
                is_nested = {edges[0], edges[-1]} <= set(parent[key]) <= set(edges)
                _require(is_nested, f"{key} must subdivide the previous level's {list(parent[key])}, got {list(edges)}")

    @property
    def fits_opencv(self) -> bool:
        """Whether OpenCV's XML can hold the result: one view, with at most three rectangles in a feature."""
        level = self.levels[0]
        return level.view_count == 1 and level.family != "planes" and (level.family != "apart" or level.max_blocks <= 3)


def get_hashed_settings(table: Recipe | LevelRecipe | NetworkRecipe) -> dict[str, Any]:
    """Return the TOML keys and values of `table` that a checkpoint depends on."""
    return {item.metadata["key"]: getattr(table, item.name) for item in fields(table) if item.metadata["hashed"]}


def parse_recipe(text: str) -> Recipe:
    """Parse and validate the TOML text of a recipe.

    Raises:
        TrainingError: Names the invalid key, its allowed values and its value.
    """
    for number, line in enumerate(text.split("\n"), 1):
        _require(len(line) <= _MAX_LINE_LENGTH, f"line {number} has over {_MAX_LINE_LENGTH:,} characters")
    try:
        return _parse_value(Recipe, tomllib.loads(text), "the recipe")
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise TrainingError(f"not TOML: {error}") from None


def _parse_value(hint: Any, value: Any, name: str, limits: tuple[float, ...] = ()) -> Any:
    if isinstance(hint, type) and is_dataclass(hint):
        _require(isinstance(value, dict), f"{name} must be a table, as in [[{name}]]")
        items, hints, arguments = {item.metadata["key"]: item for item in fields(hint)}, get_type_hints(hint), {}
        for key in value:
            _require(key in items, f"{name} has no key {key!r}; it takes {', '.join(items)}")
            item = items[key]
            arguments[item.name] = _parse_value(hints[item.name], value[key], key, item.metadata["limits"])
        for key, item in items.items():
            _require(key in value or item.default is not MISSING, f"{name} needs {key}")
        return hint(**arguments)
    options = get_args(hint)
    if get_origin(hint) is tuple:
        _require(isinstance(value, list) and value, f"{name} must be a non-empty list, got {value!r}")
        options = options[:1] * len(value) if options[-1] is ... else options
        _require(len(options) == len(value), f"{name} must have {len(options)} numbers, got {value}")
        return tuple(_parse_value(*pair, name, limits) for pair in zip(options, value, strict=True))
    if get_origin(hint) is Literal:
        _require(value in options, f"{name} must be one of {', '.join(options)}, got {value!r}")
        return value
    expected = {bool: "true or false", int: "an integer", float: "a number", str: "a string"}[hint]
    _require(type(value) is hint or (hint, type(value)) == (float, int), f"{name} must be {expected}, got {value!r}")
    if limits:
        _require(limits[0] <= value <= limits[1], f"{name} must be in [{limits[0]:g}, {limits[1]:g}], got {value}")
        _require(len(limits) < 3 or value % limits[2] == 0, f"{name} must be a multiple of {limits[-1]}, got {value}")
    return hint(value)
