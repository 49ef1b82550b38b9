"""Derives a recipe for any object class from its boxes."""

import math
from dataclasses import replace

import numpy as np

from sidelong.errors import TrainingError
from sidelong.kernels.channels import CELL_SIZE
from sidelong.kernels.jit import Array
from sidelong.model.validation import MAX_WINDOW
from sidelong.training.recipe import LevelRecipe, NetworkRecipe, Recipe

_MIN_OBJECT_SIZE, _MAX_OBJECT_SIZE = 10.0, 32.0  # in the window, in pixels
_MAX_UPSCALE = 1.5  # of the smallest objects, so that pooling into cells does not erase their detail
_CONTEXT = 0.2  # on each side of the object, in object sizes
_ASPECT_RANGE = 2.0  # the factor in aspect ratio that one view covers at an IoU well above 0.5
_MIN_BOXES, _MIN_BOXES_PER_VIEW, _MIN_BOXES_PER_STAGE = 10, 80, 30
_MAX_SMALL_SCALE_PENALTY = 2.0
_STAGE_LENGTHS = 64, 128, 192, 256, 256, 256
_PATCH_OBJECT_SIZE, _LAYERS = 22, ((16, 4, 2), (32, 3, 2), (48, 3, 1))


def derive_recipe(xyxy: Array, yaw: Array | None = None, mirror: bool = True, network: bool = False) -> Recipe:
    """Choose the window, the sizes, the views and the length of training.

    Args:
        xyxy: The labeled boxes, shape (N, 4), in pixels.
        yaw: Their yaws in degrees, shape (N,), NaN where unknown.
        mirror: Whether images may be mirrored.
        network: Whether the model ends in a small network.

    Raises:
        TrainingError: If there are too few boxes.
    """
    if len(xyxy) < _MIN_BOXES:
        raise TrainingError(f"there are {len(xyxy)} boxes: training needs {_MIN_BOXES}, and a few hundred to do well")
    widths, heights = (xyxy[:, 2:] - xyxy[:, :2]).T
    sizes, aspects = np.sqrt(widths * heights), (heights / widths).clip(0.05, 20)
    min_size = max(round(float(np.quantile(sizes, 0.03)) * 0.9), _MIN_OBJECT_SIZE / 2)
    object_size = min(max(_MAX_UPSCALE * min_size, _MIN_OBJECT_SIZE), _MAX_OBJECT_SIZE)
    low, median, high = np.quantile(aspects, (0.05, 0.5, 0.95)).tolist()

    yaw_edges: tuple[float, ...] = (-90.0, 90.0)
    view_count = max(min(round(math.log(high / low, _ASPECT_RANGE)), len(xyxy) // _MIN_BOXES_PER_VIEW, 5), 1)
    if yaw is not None:
        left, frontal, right = (yaw <= -30).sum(), (abs(yaw) < 30).sum(), (yaw >= 30).sum()
        if min(frontal, left + right if mirror else min(left, right)) >= _MIN_BOXES_PER_VIEW:
            yaw_edges, view_count = (-90.0, -30.0, 30.0, 90.0), 1
    aspect_edges = 0.02, *np.unique(np.quantile(aspects, np.arange(1, view_count) / view_count).round(2)).tolist(), 50.0

    # Small data sets do best with shrinkage, short feature searches, no backtracking and hard negatives. The
    # augmentations are designed for faces, and would occlude most of an elongated object.
    sample_count = min(max(20 * len(xyxy), 1000), 12_000)
    common = LevelRecipe((16, 32), roll_edges=(-4.0, 4.0), recall=0.995, sample_count=sample_count, augmentation=0.0)
    first = replace(common, max_blocks=2, feature_count=200, boosting="real", shrinkage=0.5, hard_negatives_per_scene=6)
    lengths = _STAGE_LENGTHS[: 1 + len(xyxy) // _MIN_BOXES_PER_STAGE][: 3 if network else None]
    second = replace(first, stage_lengths=lengths, yaw_edges=yaw_edges, aspect_edges=aspect_edges)
    patch_size = _fit_window(_PATCH_OBJECT_SIZE, median, median, 16)
    verifier = NetworkRecipe(
        patch_size, _PATCH_OBJECT_SIZE, _LAYERS, 80 * sample_count, 6, 0.8, pass_count=2, survivors_per_frame=1000
    )
    # The log odds against the smallest objects, if objects of four times their size are more common.
    penalty = math.log(((sizes >= 4 * min_size).sum() + 1) / ((sizes < 2 * min_size).sum() + 1))
    return Recipe(
        levels=(first, replace(second, max_blocks=4, feature_count=100, threshold_margin=0.5)),
        networks=(verifier,) if network else (),
        window=_fit_window(object_size, *((median, median) if view_count == 1 else (low, high)), 8),
        object_size=object_size,
        scales_per_octave=6,
        mirror=mirror,
        min_size=float(min_size),
        max_roll=0.0,
        candidates_per_frame=1000.0,
        small_scale_penalty=round(min(max(penalty, 0.0), _MAX_SMALL_SCALE_PENALTY), 1),
        merge_temperature=1.5,
        false_positives_per_image=0.1,
    )


def _fit_window(object_size: float, min_aspect: float, max_aspect: float, min_side: int) -> tuple[int, int]:
    """Return the width and height that hold objects in this range of height / width, with their context."""
    step, sides = 2 * CELL_SIZE, (min_aspect**-0.5, max_aspect**0.5)
    width, height = (round(object_size * (side + 2 * _CONTEXT) / step) * step for side in sides)
    return min(max(width, min_side), MAX_WINDOW), min(max(height, min_side), MAX_WINDOW)
