"""Sets of patches, and one strong classifier on them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from sidelong.kernels.candidates import ASPECT, COLUMN_COUNT, SIZE, YAW, X, Y
from sidelong.kernels.classic_scan import MIN_CONTRAST
from sidelong.kernels.scan import MAX_SCORE
from sidelong.training.backend import Backend
from sidelong.training.boosted.families import create_family
from sidelong.training.boosted.floatboost import run_boosting
from sidelong.training.boosted.windows import add_margin, crop_margin
from sidelong.training.dataset import Dataset
from sidelong.training.mining import compute_negative_mask
from sidelong.training.recipe import LevelRecipe, Recipe
from sidelong.training.sampling import PatchSampler

CLASS_SIZE = 4032  # samples of each class: the first multiple of 64 above the paper's 4,000
LABELS = np.repeat(np.int8([1, -1]), CLASS_SIZE)
_FRONTAL = 25.0
_JITTER = np.array([0.03, 0.03, 0.07, 8.0])  # x, y, log size and roll


class Patches(NamedTuple):
    flat: np.ndarray  # positives first, with the margin
    window: tuple[int, int]

    @property
    def images(self) -> np.ndarray:
        return crop_margin(self.flat, self.window)


def sample_patches(data: Dataset, recipe: Recipe, rng: Generator) -> Patches:
    """Sample frontal positives and random negatives, except those that a cascade rejects for low contrast."""
    sampler, count, rows = (
        PatchSampler(data, add_margin(recipe.window), recipe.object_size, Backend(rng)),
        2 * CLASS_SIZE,
        data.positives.rows,
    )
    indices = rng.choice(np.flatnonzero(~(abs(rows[:, YAW]) > _FRONTAL)), count)
    positives, _, validity = sampler.sample_positives(
        indices, rng.choice((-1.0, 1.0), count), rng.uniform(-_JITTER, _JITTER, (count, 4))
    )
    positives = sampler.fill_invalid(positives, validity)[:, 0]

    scenes, candidates = rng.integers(len(data.scenes.xyxy), size=count), np.zeros((count, COLUMN_COUNT), np.float32)
    sides = data.scenes.images.tables[scenes, 0, 1:]
    candidates[:, [X, Y]], candidates[:, ASPECT] = (
        sides * rng.uniform(0.1, 0.9, sides.shape),
        np.nanmedian(rows[:, ASPECT]),
    )
    candidates[:, SIZE] = 1.5 * recipe.object_size * 3 ** rng.random(count)
    is_negative = np.ones(count, bool)
    for scene in np.unique(scenes):
        is_negative[scenes == scene] = compute_negative_mask(data.scenes, scene, candidates[scenes == scene])
    negatives = data.scenes.images.extract_patches(scenes[is_negative], candidates[is_negative], sampler.grid)

    def select_high_contrast(flat: np.ndarray) -> np.ndarray:
        return flat[crop_margin(flat, recipe.window)[:, 1:-1, 1:-1].std((1, 2)) > MIN_CONTRAST + 1][:CLASS_SIZE]

    return Patches(
        np.r_[select_high_contrast(positives.clip(0, 255).astype(np.uint8)), select_high_contrast(negatives)],
        recipe.window,
    )


class Classifier:
    """One stage of a level, boosted on patches."""

    def __init__(self, level: LevelRecipe, count: int, patches: Patches, rng: Generator) -> None:
        self.family = family = create_family(replace(level, cascade=False), patches.window)
        scores, search = family.start_stage(patches.flat, [], rng)
        strong = run_boosting(search.find_best, LABELS, scores, count, family.rule)
        self.removed_count = strong.removed_count
        self.view = family.append_stage(family.create_view(), strong, np.array([-MAX_SCORE]), 0)

    def compute_scores(self, patches: Patches) -> np.ndarray:
        return self.family.start_stage(patches.flat, [self.view], np.random.default_rng(0))[0]

    def classify_patches(self, patches: Patches) -> np.ndarray:
        """Evaluate the classifier without the cost of setting up a feature search."""
        return self.family.classify_patches(patches.flat, [self.view])


def compute_false_positive_rate(scores: np.ndarray, detection: float) -> float:
    """Return the rate in % at this `detection` rate. Stumps give few distinct scores, so ties are broken randomly."""
    positives, negatives = np.split(scores + np.random.default_rng(0).uniform(0, 1e-9, len(scores)), 2)
    return 100 * (negatives >= np.quantile(positives, 1 - detection)).mean()


def compute_equal_error_rate(scores: np.ndarray) -> float:
    """Return the error in % at the threshold where false negatives equal false positives."""
    return 100 * (LABELS[np.lexsort([LABELS, -scores])[:CLASS_SIZE]] < 0).mean()
