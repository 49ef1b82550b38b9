"""The keys of a model file. They never change, whatever the classes and fields are named."""

from typing import Any

from sidelong.classic.stages import Stages
from sidelong.model.boosted import BoostedView
from sidelong.model.network import ConvLayer, DenseNetwork, Network
from sidelong.model.schema import BoostedLevel, Model


def _map_keys(*unchanged: str, **renamed: str) -> dict[str, str]:
    return {key: key for key in unchanged} | renamed


_POSE_KEYS = "parent", "yaw", "roll", "aspect"

# For each class: the value of "type" in the header, and the field that each key holds.
FILE_KEYS: dict[Any, tuple[str, dict[str, str]]] = {
    Model: ("model", _map_keys(
        "window", "scales_per_octave", "min_size", "max_roll", "threshold", "calibration", "outputs", "levels",
        size="object_size", handicap="small_scale_penalty", softness="merge_temperature", dense="dense_networks",
    ) | {"class": "class_name"}),
    DenseNetwork: ("dense", _map_keys("network", start="min_size_ratio")),
    BoostedLevel: ("boosted", _map_keys("views")),
    BoostedView: ("view", _map_keys(
        *_POSE_KEYS, "blocks", "biases", "tables", "thresholds", "mean", zero="score_offset", removed="removed_count",
    )),
    Stages: ("stages", _map_keys(
        *_POSE_KEYS, "sharpness", "mean", "rectangles", "weights", "tilted", "nodes", "splits", "subsets", "leaves",
        "trees", "stages", "thresholds", removed="removed_count",
    )),
    Network: ("network", _map_keys(
        "layers", patch="patch_size", size="object_size", floor="score_threshold", looks="pass_count",
        units="output_scales", relief="large_scale_threshold_offset", mirrors="mirror_odd_passes",
    )),
    ConvLayer: ("layer", _map_keys("stride", "weights", "biases", "shifts")),
}  # fmt: skip
