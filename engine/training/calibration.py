"""Calibrates thresholds and scores on the validation scenes."""

import math
from dataclasses import replace

import numpy as np

from sidelong.boxes import merge_candidates
from sidelong.detector import Detector
from sidelong.evaluation import FALSE_POSITIVE, IGNORED, Evaluation, evaluate, match_detections
from sidelong.image_pyramid import build_image_pyramid
from sidelong.kernels.candidates import SCORE, compute_probabilities
from sidelong.kernels.jit import Array
from sidelong.kernels.merge import MERGE_CLUSTERS
from sidelong.kernels.scan import MAX_SCORE, VOTES_PER_LOGIT
from sidelong.model import BoostedLevel, BoostedView, Model, Network
from sidelong.proposers.base import Proposer
from sidelong.proposers.dense import DenseProposer
from sidelong.proposers.factory import create_cascade_proposer, create_proposers
from sidelong.training.dataset import Scenes
from sidelong.training.recipe import NetworkRecipe, Recipe
from sidelong.verifier import PREVIOUS_SCORE_WEIGHT, compute_score_margins, filter_candidates, run_network

_FRAME_AREA = 640 * 480  # candidate counts are per this many pixels
_MIN_THRESHOLD = -100.0  # in log odds: it passes everything
_RAW_SLOPE = 1 / 16  # at which no probability rounds to 0 or 1


def calibrate_thresholds(model: Model, scenes: Scenes, recipe: Recipe) -> Model:
    """Set the threshold of each proposer and each network, so that it passes as many candidates as `recipe` asks."""
    pyramids = [build_image_pyramid(source) for source in scenes.images.sources]

    def calibrate_network(network: Network, settings: NetworkRecipe, batches: list[Array], min_size: float) -> Network:
        offset = recipe.large_scale_threshold_offset
        network = replace(network, score_threshold=0.0, large_scale_threshold_offset=offset)
        margins = [compute_score_margins(network, rows, min_size) for rows in batches]
        threshold = _find_threshold(scenes, margins, settings.survivors_per_frame)
        return replace(network, score_threshold=max(threshold, _MIN_THRESHOLD))

    def propose_candidates(proposer: Proposer) -> list[Array]:
        plans = (proposer.plan_tiles(pyramid.shape, model.min_size, math.inf) for pyramid in pyramids)
        return [proposer.propose_candidates(*job, peaks_only=True) for job in zip(pyramids, plans, strict=True)]

    scores = [rows[:, SCORE] for rows in propose_candidates(create_cascade_proposer(model, model.max_roll))]
    model = _raise_leaf_thresholds(model, _find_threshold(scenes, scores, recipe.candidates_per_frame))
    dense_networks = []
    for dense, dense_settings in zip(
        model.dense_networks, [x for x in recipe.dense_networks if x.is_exported], strict=True
    ):
        unfiltered = replace(dense, network=replace(dense.network, score_threshold=_MIN_THRESHOLD))
        batches = propose_candidates(DenseProposer(unfiltered, model.max_roll))
        first_size = model.min_size * dense.min_size_ratio * math.sqrt(2)  # the middle of its first octave
        dense_networks.append(
            replace(dense, network=calibrate_network(dense.network, dense_settings, batches, first_size))
        )
    model = replace(model, dense_networks=tuple(dense_networks))

    # As in the pipeline, the dense networks' candidates join the others after the first network.
    candidates, *dense_candidates = map(propose_candidates, create_proposers(model, model.max_roll))
    networks: list[Network] = []
    for network, settings in zip(model.networks, [x for x in recipe.networks if x.is_exported], strict=True):
        for pyramid, rows in zip(pyramids, candidates, strict=True):
            run_network(network, pyramid, rows, PREVIOUS_SCORE_WEIGHT if networks else 0.0)
        networks.append(calibrate_network(network, settings, candidates, model.min_size))
        candidates = [filter_candidates(networks[-1], rows, model.min_size) for rows in candidates]
        parts, dense_candidates = zip(candidates, *dense_candidates, strict=True), []
        candidates = [merge_candidates(np.concatenate(p), MERGE_CLUSTERS, model.merge_temperature) for p in parts]
    return replace(model, levels=(*model.boosted_levels, *networks))


def _raise_leaf_thresholds(model: Model, threshold: float) -> Model:
    """Raise the last threshold of each leaf view to `threshold`, in log odds."""
    views = []
    for view in model.boosted_levels[-1].views:
        assert isinstance(view, BoostedView)  # a classic cascade is never followed by a network
        last = np.clip(view.score_offset + threshold * VOTES_PER_LOGIT, view.thresholds[-1], MAX_SCORE)
        views.append(replace(view, thresholds=np.r_[view.thresholds[:-1], np.int16(last)]))
    return replace(model, levels=(*model.boosted_levels[:-1], BoostedLevel(tuple(views)), *model.networks))


def calibrate_scores(model: Model, scenes: Scenes, recipe: Recipe) -> tuple[Model, Evaluation]:
    """Map scores to probabilities and set the default threshold. Returns the model and its evaluation on `scenes`."""
    detector, predictors, outcomes = Detector(replace(model, calibration=(_RAW_SLOPE, 0.0, 0.0)), threshold=0), [], []
    labeled = list(zip(scenes.images.sources, scenes.xyxy, scenes.ignore, strict=True))
    for image, xyxy, ignore in labeled:
        detections = detector.detect(image)
        too_small = np.sqrt((xyxy[:, 2:] - xyxy[:, :2]).prod(1)) < model.min_size
        matches = match_detections(detections, xyxy, ignore | too_small)
        scores = detections.score.astype(float).clip(1e-6, 1 - 1e-6)
        profile = np.zeros(len(scores)) if detections.yaw is None else (abs(detections.yaw) / 90).clip(0, 1)
        logits = np.log(scores / (1 - scores)) / _RAW_SLOPE
        predictors.append(np.c_[logits, np.ones(len(scores)), profile][matches != IGNORED])
        outcomes.append(matches[matches != IGNORED] != FALSE_POSITIVE)
    model = replace(model, calibration=_fit_logistic(np.concatenate(predictors), np.concatenate(outcomes)))

    detector = Detector(model, threshold=0)
    results = ((detector.detect(image), xyxy, ignore, None) for image, xyxy, ignore in labeled)
    evaluation = evaluate(results, model.min_size)
    excess = evaluation.false_positives["score"][int(recipe.false_positives_per_image * evaluation.image_count) :]
    threshold = min(max(math.ceil(float(excess.max(initial=0)) * 100) / 100, recipe.min_threshold), 0.99)
    return replace(model, threshold=threshold), evaluation


def _find_threshold(scenes: Scenes, scores_by_scene: list[Array], count_per_frame: float) -> float:
    scores = np.sort(np.concatenate(scores_by_scene))[::-1]
    rank = int(count_per_frame * scenes.images.tables[:, 0, 1:].prod(1).sum() / _FRAME_AREA)
    return float(scores[rank]) if rank < len(scores) else -math.inf


def _fit_logistic(predictors: Array, is_true: Array) -> tuple[float, float, float]:
    """Newton's method. Platt's smoothed targets and a weak prior keep the weights finite on separable data."""
    targets = np.where(is_true, (is_true.sum() + 1) / (is_true.sum() + 2), 1 / ((~is_true).sum() + 2))
    weights, prior = np.zeros(3), np.diag([0.1, 0.001, 0.5])
    for _ in range(50):
        probabilities = compute_probabilities(predictors @ weights)
        hessian = (predictors.T * probabilities * (1 - probabilities)) @ predictors + prior
        weights -= 0.5 * np.linalg.solve(hessian, predictors.T @ (probabilities - targets) + prior @ weights)
    slope, intercept, profile_weight = weights.tolist()
    return max(slope, 0.01), intercept, profile_weight
