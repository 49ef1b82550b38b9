"""Trains one view in stages, each on new positives and on the negatives that pass all earlier stages."""

import math
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from sidelong.classic.stages import Stages
from sidelong.errors import TrainingError
from sidelong.kernels.boosting import SAMPLE_MULTIPLE
from sidelong.kernels.candidates import ASPECT, SCORE, YAW
from sidelong.kernels.jit import Array
from sidelong.kernels.scan import VOTES_PER_LOGIT
from sidelong.model import BoostedLevel, BoostedView, Model
from sidelong.proposers.factory import create_path_proposer
from sidelong.training.augmentation import Augmenter
from sidelong.training.backend import Backend
from sidelong.training.boosted.families import Family, create_blank_view, create_family
from sidelong.training.boosted.feature_search import FeatureSearch
from sidelong.training.boosted.floatboost import StrongClassifier, run_boosting
from sidelong.training.boosted.windows import add_margin, crop_margin, extract_window_pixels
from sidelong.training.context import TrainingContext
from sidelong.training.mining import generate_scenes
from sidelong.training.recipe import LevelRecipe, Recipe
from sidelong.training.sampling import PatchSampler

type View = BoostedView | Stages

_YAW_TOLERANCE, _ASPECT_TOLERANCE = 4.0, 1.1  # adjacent views share positives, because labels are noisy
_MAX_SCENES_PER_SAMPLE = 0.4
_HITS_PER_HARD_NEGATIVE = 100


class PoseRange(NamedTuple):
    """The lower and upper bounds of a view's yaw and roll, in degrees, and of its height / width."""

    yaw: tuple[float, float]
    roll: tuple[float, float]
    aspect: tuple[float, float]

    def mirror_range(self) -> PoseRange:
        """Return the range of the horizontally mirrored poses: yaw and roll are negated."""
        return PoseRange((-self.yaw[1], -self.yaw[0]), (-self.roll[1], -self.roll[0]), self.aspect)

    def contains_range(self, other: PoseRange) -> bool:
        """Return whether every interval of `other` lies within the corresponding one of this range."""
        return all(outer[0] <= inner[0] and inner[1] <= outer[1] for outer, inner in zip(self, other, strict=True))


def create_blank_model(recipe: Recipe) -> Model:
    """Return an uncalibrated model with the geometry of `recipe`, which accepts every window."""
    levels = (BoostedLevel((create_blank_view(recipe.window, 1),)),)
    geometry = recipe.window, recipe.object_size, recipe.scales_per_octave, recipe.min_size, recipe.max_roll
    return Model(*geometry, 0.0, 0.0, recipe.merge_temperature, (1.0, 0.0, 0.0), (), levels)


def train_view(
    context: TrainingContext, level: LevelRecipe, ancestors: list[View], pose: PoseRange, rng: Generator
) -> View:
    """Train the view of `level` for `pose`, on the windows that pass all of `ancestors`.

    Raises:
        TrainingError: If no positive lies in `pose`, or none passes `ancestors`.
    """
    recipe, print_message = context.recipe, context.progress.print_message
    count = -(-level.sample_count // SAMPLE_MULTIPLE) * SAMPLE_MULTIPLE
    sampler = PatchSampler(context.dataset, add_margin(recipe.window), recipe.object_size, Backend(rng))
    family, labels = create_family(level, recipe.window), np.repeat(np.array([1, -1], np.int8), count)
    view = replace(family.create_view(), yaw=pose.yaw, roll=pose.roll)
    initial_rate = pass_rate = 1.0
    for stage, length in enumerate(level.stage_lengths):
        path = [*ancestors, view] if stage else ancestors
        negatives, pass_rate = _mine_negatives(context, level, path, count, rng)
        if stage and len(negatives) < count / 20:
            print_message(f"{view.name}: stopped after {len(view)} classifiers, as almost no negatives pass them")
            return view
        initial_rate = initial_rate if stage else pass_rate
        positives, aspect = _sample_positives(context, sampler, family, path, pose, count)
        negatives = negatives if len(negatives) else sampler.sample_textures(count)[:, 0].astype(np.uint8)
        # Too few negatives are repeated, to balance the classes.
        scores, search = family.start_stage(np.r_[positives, np.resize(negatives, positives.shape)], path, rng)
        # Stages that grow to a pass rate share the misses equally; others share them in proportion to their lengths.
        exponent = 1 / len(level.stage_lengths) if level.stage_pass_rate else length / sum(level.stage_lengths)
        should_stop = partial(_meets_target, level.stage_pass_rate, level.recall**exponent, family.length_multiple)
        strong = run_boosting(partial(_find_feature, context, search), labels, scores, length, family.rule, should_stop)

        interval = family.test_interval or len(strong.weak_classifiers)
        thresholds, passed = _compute_thresholds(strong, scores, interval, level.recall**exponent)
        # Unseen positives score lower than the training ones, by more as more classifiers are fitted.
        fitted_counts = len(view) + interval * np.arange(1, len(thresholds) + 1)
        thresholds -= np.rint(level.threshold_margin * VOTES_PER_LOGIT * np.sqrt(fitted_counts / 100)).astype(int)
        # Scores are relative to the prior of an arbitrary window, so that they are comparable across views.
        log_prior = math.log(max(pass_rate, 1e-9) * (1 + abs(sum(pose.roll)) / 60))
        view = family.append_stage(view, strong, thresholds, strong.score_offset + round(VOTES_PER_LOGIT * log_prior))
        mean = crop_margin(positives, recipe.window).mean(0)
        mean = ((mean - mean.min()) * 255 / max(np.ptp(mean), 1)).astype(np.uint8)
        view = replace(view, removed_count=view.removed_count + strong.removed_count, aspect=aspect, mean=mean)
        pass_rate *= passed[count:].mean()
        if level.target_pass_rate and pass_rate <= level.target_pass_rate * initial_rate:
            break
    else:
        if level.target_pass_rate:
            print_message(
                f"{view.name}: {pass_rate / max(initial_rate, 1e-12):.2%} of negatives pass, and the goal is "
                f"{level.target_pass_rate:.2%}. Its {len(view)} classifiers cannot separate them from "
                f"{level.recall:.1%} of the positives: add stages, lower recall, or look for unlabeled objects"
            )
    print_message(f"{view.name}: {len(view)} classifiers, {view.removed_count} removed, pass rate {pass_rate:.1e}")
    return view


def _find_feature(context: TrainingContext, search: FeatureSearch, weights: Array) -> tuple[Any, Array]:
    context.raise_if_cancelled()
    return search.find_best(weights)


def _sample_positives(
    context: TrainingContext, sampler: PatchSampler, family: Family, path: list[View], pose: PoseRange, count: int
) -> tuple[Array, float]:
    """Return `count` patches that pass `path`, jittered by up to half a scan step, and their median log aspect."""
    recipe, rng, rows, (yaw, roll, aspect) = context.recipe, sampler.backend.rng, sampler.positives.rows, pose
    yaws = np.nan_to_num(rows[:, YAW]).clip(-90, 90)
    yaws = np.r_[yaws, -yaws] if recipe.mirror else yaws
    aspects = np.resize(np.exp(rows[:, ASPECT]), len(yaws))
    excluded = (aspects < aspect[0] / _ASPECT_TOLERANCE) | (aspects > aspect[1] * _ASPECT_TOLERANCE)  # never a NaN
    eligible = np.flatnonzero((yaws >= yaw[0] - _YAW_TOLERANCE) & (yaws <= yaw[1] + _YAW_TOLERANCE) & ~excluded)
    if not len(eligible):
        raise TrainingError(f"a view has no objects: none has a yaw within {yaw} and a shape within {aspect}")
    weights, shift = sampler.sampling_weights[eligible % len(rows)], family.stride / 2 / recipe.object_size
    half_step = np.array([shift, shift, math.log(2) / recipe.scales_per_octave / 2])
    batches: list[Array] = []
    augmenter = Augmenter(sampler)
    while sum(map(len, batches)) < count and 1024 * len(batches) < 5 * count:
        context.raise_if_cancelled()
        indices = rng.choice(eligible, 1024, p=weights / weights.sum())
        offsets = np.c_[rng.uniform(-half_step, half_step, (len(indices), 3)), rng.uniform(*roll, len(indices))]
        signs = np.where(indices < len(rows), 1, -1).astype(np.float32)
        patches, targets, validity = sampler.sample_positives(indices % len(rows), signs, offsets.astype(np.float32))
        patches = augmenter.augment_patches(sampler.fill_invalid(patches, validity), targets, family.level.augmentation)
        patches = patches[:, 0].astype(np.uint8)
        batches.append(patches[family.classify_patches(patches, path)])
    if not sum(map(len, batches)):
        raise TrainingError("no positive passes the earlier stages: raise the levels' recall")
    log_aspects = rows[eligible % len(rows), ASPECT]
    median = float(np.nanmedian(log_aspects)) if np.isfinite(log_aspects).any() else 0.0
    return np.resize(np.concatenate(batches), (count, patches.shape[1])), median


def _mine_negatives(
    context: TrainingContext, level: LevelRecipe, path: list[View], count: int, rng: Generator
) -> tuple[Array, float]:
    """Return up to `count` negative patches that pass `path`, and the fraction of all windows that pass it."""
    model, hard_count = create_blank_model(context.recipe), level.hard_negatives_per_scene
    proposer = create_path_proposer(model, path or model.boosted_levels[0].views)
    draw_count = _HITS_PER_HARD_NEGATIVE * hard_count or math.ceil(count / level.mining_scene_count * 1.5)
    batches, negative_count, passed_count, window_count = [], 0, 0.0, 0
    for scene in islice(generate_scenes(context, model, rng), math.ceil(count * _MAX_SCENES_PER_SAMPLE)):
        tiles = proposer.plan_tiles(scene.pyramid.shape, scene.min_size, math.inf)
        hits = proposer.propose_candidates(scene.pyramid, tiles, peaks_only=False)
        drawn = hits[rng.choice(len(hits), min(len(hits), draw_count), replace=False)]
        negatives = scene.select_negatives(drawn)
        passed_count += len(hits) * len(negatives) / max(len(drawn), 1)
        if hard_count:  # the noise keeps the same few from being selected on every visit
            negatives = negatives[np.argsort(-negatives[:, SCORE] - rng.gumbel(0, 0.5, len(negatives)))[:hard_count]]
        batches.append(extract_window_pixels(model, scene.pyramid, negatives))
        negative_count += len(negatives)
        window_count += proposer.count_windows(tiles)
        if negative_count >= count:
            break
    return rng.permutation(np.concatenate(batches))[:count], passed_count / max(window_count, 1)


def _meets_target(max_pass_rate: float, recall: float, length_multiple: int, length: int, scores: Array) -> bool:
    """Return whether at most `max_pass_rate` of the negatives pass a threshold that keeps `recall` of the positives."""
    if not max_pass_rate or length % length_multiple:
        return False
    positives, negatives = np.split(scores, 2)
    return bool((negatives >= np.quantile(positives, 1 - recall, method="lower")).mean() <= max_pass_rate)


def _compute_thresholds(strong: StrongClassifier, scores: Array, interval: int, recall: float) -> tuple[Array, Array]:
    """Return a threshold after each `interval` classifiers, together keeping `recall`, and which samples pass all."""
    votes = np.array([weak.votes for weak in strong.weak_classifiers]).reshape(-1, interval, len(scores))
    thresholds, passed, positive_count = [], np.ones(len(scores), bool), len(scores) // 2
    for group, partial_sums in enumerate(scores + votes.sum(1).cumsum(0), 1):
        kept = np.sort(partial_sums[:positive_count][passed[:positive_count]])
        thresholds.append(kept[max(len(kept) - math.ceil(positive_count * recall ** (group / len(votes))), 0)])
        passed &= partial_sums >= thresholds[-1]
    return np.array(thresholds), passed
