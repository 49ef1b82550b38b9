"""The pool of negatives: windows of the scenes, each with how hard the networks last found it."""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from sidelong.concurrency import map_in_threads
from sidelong.kernels.candidates import ROLL, SIZE, X, Y
from sidelong.kernels.jit import Array
from sidelong.model import Model
from sidelong.proposers.factory import create_proposers
from sidelong.training.context import TrainingContext
from sidelong.training.dataset import Scenes
from sidelong.training.mining import compute_negative_mask, generate_scenes

_JOB_COUNT = 16  # fixed, so that the result does not depend on the thread count
_MIN_CANDIDATES_PER_SCENE = 50  # with fewer on average, mining stops early
_MAX_ZOOM = 2.2  # real images have blurred regions, which downscaled scenes lack
_RANDOM_FRACTION = 0.15  # of a verifier's negatives
_INITIAL_HARDNESS = 0.02
_MIN_KEPT_HARDNESS, _MAX_KEPT_COUNT = 0.03, 1_500_000


class Negatives(NamedTuple):
    """Parallel arrays, or tensors, with a row for each window."""

    scene_indices: Array
    windows: Array  # float32: a candidate's columns up to `ROLL`, in the scene's pixels
    hardness: Array  # float32: the probability that the networks gave it

    @classmethod
    def concatenate_parts(cls, parts: list[Negatives]) -> Negatives:
        """Concatenate each field of `parts`, which must not be empty."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def mine_negatives(context: TrainingContext, model: Model | None, count: int, rng: Generator) -> Negatives:
    """Return about `count` negatives: the candidates of `model`'s proposers, if it is given, and random windows."""
    scenes, parts = context.dataset.scenes, []
    if model:
        proposers = create_proposers(model, model.max_roll)

        def mine_part(rng: Generator) -> list[Negatives]:
            found, remaining = [], count // _JOB_COUNT
            for scene in islice(
                generate_scenes(context, model, rng, _MAX_ZOOM), remaining // _MIN_CANDIDATES_PER_SCENE
            ):
                plans = ((p, p.plan_tiles(scene.pyramid.shape, scene.min_size, math.inf)) for p in proposers)
                candidates = np.concatenate([p.propose_candidates(scene.pyramid, tiles, True) for p, tiles in plans])
                found.append(_select_negatives(scenes, scene.scene_index, scene.map_to_scene(candidates)))
                if (remaining := remaining - len(candidates)) < 0:
                    break
            return found

        for found in map_in_threads(mine_part, rng.spawn(_JOB_COUNT), context.thread_count, context.cancelled):
            parts += found
    sides = scenes.images.tables[:, 0, 1:]
    counts = rng.multinomial(int(count * (_RANDOM_FRACTION if model else 1)), sides.prod(1) / sides.prod(1).sum())
    for index in counts.nonzero()[0].tolist():
        windows = _draw_windows(sides[index], counts[index], context.recipe.min_size, rng)
        parts.append(_select_negatives(scenes, index, windows))
    return Negatives.concatenate_parts(parts)


def keep_hard_negatives(scenes: Scenes, negatives: Negatives, regressed_windows: Array) -> Negatives:
    """Return the hard `negatives`, and for the hardest also the window to which the networks moved them."""
    order = np.argsort(-negatives.hardness, kind="stable")[:_MAX_KEPT_COUNT]
    kept = order[negatives.hardness[order] > _MIN_KEPT_HARDNESS]
    parts, hardest = [Negatives(*(array[kept] for array in negatives))], kept[: len(kept) // 4]
    hardest = hardest[negatives.scene_indices[hardest].argsort(kind="stable")]
    scene_indices, starts = np.unique(negatives.scene_indices[hardest], return_index=True)
    for scene_index, indices in zip(scene_indices.tolist(), np.split(hardest, starts)[1:], strict=True):
        parts.append(_select_negatives(scenes, scene_index, regressed_windows[indices], 5 * _INITIAL_HARDNESS))
    return Negatives.concatenate_parts(parts)


def _select_negatives(scenes: Scenes, index: int, candidates: Array, hardness: float = _INITIAL_HARDNESS) -> Negatives:
    windows = candidates[compute_negative_mask(scenes, index, candidates), : ROLL + 1]
    return Negatives(np.full(len(windows), index), windows, np.full(len(windows), hardness, np.float32))


def _draw_windows(scene_size: Array, count: int, min_size: float, rng: Generator) -> Array:
    """Sizes run from upsampled, and so smooth, to larger than the scene. A third of the windows have any roll."""
    windows, max_size = np.zeros((count, ROLL + 1), np.float32), max(1.5 * scene_size.min(), min_size)
    windows[:, [X, Y]] = scene_size * rng.random((count, 2))
    windows[:, SIZE] = min_size / 2 * (2 * max_size / min_size) ** (rng.random(count) ** 1.8)
    windows[:, ROLL] = np.where(rng.random(count) < 1 / 3, rng.uniform(-180, 180, count), rng.normal(0, 5, count))
    return windows
