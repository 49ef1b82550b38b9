"""Trains the detector pyramid level by level. Of two views that mirror each other, only one is trained."""

from dataclasses import replace
from itertools import pairwise, product

from sidelong.atomic_files import write_atomically
from sidelong.concurrency import map_in_threads
from sidelong.model import BoostedLevel
from sidelong.model.serialization import load_model, save_model
from sidelong.training.boosted.views import PoseRange, View, create_blank_model, train_view
from sidelong.training.context import TrainingContext
from sidelong.training.recipe import LevelRecipe


def train_pyramid(context: TrainingContext) -> tuple[BoostedLevel, ...]:
    """Train the levels of the recipe, loading each view that has a checkpoint."""
    levels: tuple[BoostedLevel, ...] = ()
    for _ in context.recipe.levels:
        levels = (*levels, _train_level(context, levels))
    if not context.recipe.add_mirrored_views:
        return levels
    parent_offsets = 0, *(len(level.views) for level in levels)
    return tuple(
        BoostedLevel(
            (*level.views, *(replace(view.mirror_view(), parent=view.parent + offset) for view in level.views))
        )
        for level, offset in zip(levels, parent_offsets, strict=False)
    )


def _train_level(context: TrainingContext, previous: tuple[BoostedLevel, ...]) -> BoostedLevel:
    depth, recipe = len(previous), context.recipe
    poses = _list_poses(recipe.levels[depth])
    mirrors = {pose: other for pose in poses if recipe.mirror and (other := pose.mirror_range()) in poses}
    distinct = [pose for pose in poses if mirrors.get(pose, pose) <= pose]
    trained: dict[PoseRange, View] = {}

    def load_or_train(pose: PoseRange) -> None:
        path = context.get_checkpoint_path(recipe, recipe.levels[: depth + 1], pose)
        context.progress.set_progress(len(trained) / len(distinct), f"level {depth + 1} of {len(recipe.levels)}")
        if not path.exists():
            ancestors = [level.views[_find_view(recipe.levels[index], pose)] for index, level in enumerate(previous)]
            rng = context.create_rng(depth, poses.index(pose))
            view = train_view(context, recipe.levels[depth], ancestors, pose, rng)
            with write_atomically(path) as file:
                save_model(replace(create_blank_model(recipe), levels=(BoostedLevel((view,)),)), file)
        trained[pose] = load_model(path).boosted_levels[0].views[0]

    map_in_threads(load_or_train, distinct, context.thread_count, context.cancelled)
    views = [trained[pose] if pose in trained else trained[mirrors[pose]].mirror_view() for pose in poses]
    parents = [_find_view(recipe.levels[depth - 1], pose) if previous else 0 for pose in poses]
    return BoostedLevel(tuple(replace(view, parent=parent) for view, parent in zip(views, parents, strict=True)))


def _list_poses(level: LevelRecipe) -> list[PoseRange]:
    return [PoseRange(*ranges) for ranges in product(*map(pairwise, level.pose_edges.values()))]


def _find_view(level: LevelRecipe, pose: PoseRange) -> int:
    """Return the index of the view of `level` whose range contains `pose`."""
    return next(index for index, candidate in enumerate(_list_poses(level)) if candidate.contains_range(pose))
