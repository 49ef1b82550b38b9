"""Experiments 2 and 3: small whole detectors, trained as `sidelong train` does and evaluated on photographs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.axes import Axes

from benchmarks.suites import LabeledSample, load_suite
from sidelong import Detector, Model, evaluate
from sidelong.training.context import TrainingContext
from sidelong.training.recipe import LevelRecipe
from sidelong.training.trainer import run_training

from .classifiers import CHANNEL_BLOCKS, DISJOINT_BLOCKS, LEARNERS, VIOLA_JONES
from .harness import FACE, Harness, measure_cpu_time, plot_band, print_table

Levels = Sequence[LevelRecipe]

_FALSE_POSITIVE_COUNTS = np.arange(1, 301)
_TABLE_COUNTS = np.array([10, 31, 100])
_RECIPE = replace(FACE, window=(24, 24), object_size=18.0, scales_per_octave=3)
_MIT_CMU_MIN_SIZE = 18


class _SilentProgress:
    def set_progress(self, fraction: float, description: str) -> None: ...
    def print_message(self, line: str) -> None: ...


def _shrink_level(level: LevelRecipe, stages: tuple[int, ...], **others: object) -> LevelRecipe:
    defaults = {"yaw_edges": (-25.0, 25.0), "roll_edges": (-10.0, 10.0), "sample_count": 1536, "feature_count": 300}
    defaults |= {"recall": 0.97}
    return replace(level, stage_lengths=stages, augmentation=0.0, hard_negatives_per_scene=8, **defaults | others)


def _train_detector(harness: Harness, levels: Levels, seed: int) -> Model:
    with TemporaryDirectory() as directory:
        recipe = replace(_RECIPE, levels=tuple(levels), seed=seed)
        return run_training(TrainingContext(recipe, harness.faces.training, Path(directory), _SilentProgress(), 1))[0]


def _compare_detectors(
    harness: Harness,
    axes: Axes,
    title: str,
    variants: Mapping[str, Levels],
    images: list[LabeledSample],
    min_size: float,
) -> None:
    """Train each with every seed, plot its recall against false positives, and print a table."""
    rows: dict[str, list[tuple[float, ...]]] = {}
    assert harness.faces  # read now, so that it is excluded from training times
    for name, levels in variants.items():
        curves, rows[name] = [], []
        for seed in harness.seeds:
            model, training = measure_cpu_time(_train_detector, harness, levels, seed)
            detector = Detector(model, min_size, threshold=0, threads=1)
            found = [measure_cpu_time(detector.detect, image) for image, *_ in images]
            result = evaluate(((item, *labels[1:]) for (item, _), labels in zip(found, images, strict=True)), min_size)
            curves.append(100 * result.compute_recall_curve().take(_FALSE_POSITIVE_COUNTS, mode="clip"))
            features = sum(len(view) for level in model.boosted_levels for view in level.views)
            milliseconds = 1000 * np.mean([seconds for _, seconds in found])
            rows[name].append((*curves[-1][_TABLE_COUNTS - 1], features, milliseconds, training))
        plot_band(axes, name, _FALSE_POSITIVE_COUNTS, curves)
    axes.set(title=title, xlabel="False positives", ylabel="Recall, %", xscale="log", ylim=(0, 100))
    print_table(
        title, (*(f"Recall at {count}, %" for count in _TABLE_COUNTS), "Features", "ms an image", "Training, s"), rows
    )


def compare_frontal_detectors(harness: Harness) -> None:
    images = list(load_suite(harness.data / "test", "mit-cmu"))
    channel_levels = {
        name: [_shrink_level(CHANNEL_BLOCKS, (16, 32, 48, 64, 96), boosting=kind)] for name, kind in LEARNERS.items()
    }
    # Each stage grows until it meets the same goal, so the number of features is a result.
    goals = {"stages": (150,) * 6, "stage_pass_rate": 0.15}
    on_integrals = {
        f"Blocks apart, {name}": [_shrink_level(DISJOINT_BLOCKS, boosting=kind, **goals)]
        for name, kind in LEARNERS.items()
    }
    on_integrals["Viola and Jones"] = [_shrink_level(VIOLA_JONES, **goals)]
    with harness.create_plots("frontal", 2) as (left, right):
        _compare_detectors(harness, left, "On the integral image", on_integrals, images, _MIT_CMU_MIN_SIZE)
        _compare_detectors(harness, right, "On planes", channel_levels, images, _MIT_CMU_MIN_SIZE)


def compare_architectures(harness: Harness) -> None:
    test, plain = harness.data / "test", replace(CHANNEL_BLOCKS, boosting="real")
    yaws = (-90.0, 90.0), (-90.0, -30.0, 30.0, 90.0), tuple(np.arange(-90.0, 91, 20).tolist())
    # A window that reaches the end meets the same stages in both, and the same fraction of faces is kept.
    stages, recall = ((16, 32), (48,), (96,)), 0.99
    views = {
        "Pyramid": [
            _shrink_level(plain, part, yaw_edges=yaw, recall=recall) for part, yaw in zip(stages, yaws, strict=True)
        ],
        "Nine cascades": [_shrink_level(plain, sum(stages, ()), yaw_edges=yaws[-1], recall=recall**3)],
    }
    staged = _shrink_level(plain, (16, 24, 40, 56, 64))
    frontal = {"Cascade": [staged], "One classifier": [replace(staged, cascade=False)]}
    with harness.create_plots("pyramid", 2) as (left, right):
        images = [*islice(load_suite(test, "fddb"), 100), *islice(load_suite(test, "profile"), 100)]
        _compare_detectors(harness, left, "Any yaw", views, images, 24)
        _compare_detectors(harness, right, "Frontal", frontal, list(load_suite(test, "mit-cmu")), _MIT_CMU_MIN_SIZE)
