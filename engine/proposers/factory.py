"""Creates the proposers of a model."""

from collections.abc import Iterator, Sequence
from typing import Any

from sidelong.caching import cache_per_object
from sidelong.classic.stages import Stages
from sidelong.model import BoostedLevel, BoostedView, Model
from sidelong.proposers.base import Proposer
from sidelong.proposers.boosted import BoostedProposer
from sidelong.proposers.cascade import EXHAUSTIVE_DENSITY, CascadeProposer, ViewTree
from sidelong.proposers.classic import ClassicProposer
from sidelong.proposers.dense import DenseProposer

_PROPOSER_TYPES: dict[type, type[CascadeProposer]] = {BoostedView: BoostedProposer, Stages: ClassicProposer}


def create_proposers(model: Model, max_roll: float) -> tuple[Proposer, ...]:
    """Return the proposers that search for objects within ±`max_roll` degrees. The cascade comes first."""
    return create_cascade_proposer(model, max_roll), *(DenseProposer(dense, max_roll) for dense in model.dense_networks)


@cache_per_object
def create_cascade_proposer(model: Model, max_roll: float, level_count: int | None = None) -> CascadeProposer:
    """Return a proposer for the first `level_count` boosted levels, with the views needed for ±`max_roll` degrees."""
    view_tree = rotated_tree = list(_traverse_views(model.boosted_levels[:level_count]))
    proposer_type = _PROPOSER_TYPES[type(view_tree[0][1])]
    selected = _prune_views(view_tree, max_roll)
    if max_roll > max(abs(angle) for _, view in view_tree for angle in view.roll):
        for _ in range(proposer_type.rotations):
            rotated_tree = [(depth, view.rotate_view()) for depth, view in rotated_tree]
            selected += _prune_views(rotated_tree, max_roll)
    return proposer_type(model, selected or view_tree)


def create_path_proposer(model: Model, path: Sequence[BoostedView | Stages]) -> CascadeProposer:
    """Return a proposer for the windows that pass each view of `path` in turn, at the scales of `model`."""
    proposer = _PROPOSER_TYPES[type(path[0])](model, list(enumerate(path)))
    proposer.max_density = EXHAUSTIVE_DENSITY
    return proposer


def _traverse_views(levels: Sequence[BoostedLevel], parent: int = 0, depth: int = 0) -> Iterator[tuple[int, Any]]:
    """Yield the depth and the view, depth first, for each view that leads to the last level."""
    for index, view in enumerate(levels[depth].views):
        if view.parent == parent:
            descendants = list(_traverse_views(levels, index, depth + 1)) if depth + 1 < len(levels) else None
            if descendants != []:
                yield from [(depth, view), *(descendants or [])]


def _prune_views(view_tree: ViewTree, max_roll: float) -> ViewTree:
    """Keep the leaves whose roll range overlaps ±`max_roll`, and their ancestors."""
    leaf_depth = max(depth for depth, _ in view_tree)
    kept: ViewTree = []
    for depth, view in reversed(view_tree):
        center, radius = sum(view.roll) / 2, (view.roll[1] - view.roll[0]) / 2
        overlaps = center == 0 or abs(center) - radius < max_roll
        if overlaps if depth == leaf_depth else kept and kept[-1][0] == depth + 1:
            kept.append((depth, view))
    return kept[::-1]
