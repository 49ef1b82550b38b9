"""Experiment 6: the bundled models' recall at each yaw and roll, with their default settings."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from benchmarks.suites import LabeledSample, load_suite, rotate_sample
from sidelong import Detector, evaluate, list_bundled_models

from .harness import Harness, plot_band, print_table

_ANGLES = np.arange(-90, 91, 15)
_ROTATED_IMAGE_COUNT = 60


def _evaluate_faces(detector: Detector, images: Iterable[LabeledSample]) -> tuple[np.ndarray, np.ndarray]:
    """Return 100 for each detected face and 0 for each miss, and their labeled yaws."""
    faces = evaluate(((detector.detect(image), *labels) for image, *labels in images), 24).faces
    return 100 * np.isfinite(faces["score"]), faces["yaw"]


def measure_recall_by_pose(harness: Harness) -> None:
    heads = list(load_suite(harness.data / "test", "pose"))
    upright = list(islice(load_suite(harness.data / "test", "fddb"), _ROTATED_IMAGE_COUNT))
    detectors = {name: Detector(name, threads=1) for name in list_bundled_models()}
    by_yaw, by_roll = {}, {name: [] for name in detectors}
    for name, detector in detectors.items():
        found, yaws = _evaluate_faces(detector, heads)
        by_yaw[name] = [found[yaws == angle].mean() for angle in _ANGLES]
    for angle in _ANGLES:
        images = [(*rotate_sample(image, xyxy, angle), *others) for image, xyxy, *others in upright]
        for name, detector in detectors.items():
            by_roll[name].append(_evaluate_faces(detector, images)[0].mean())

    with harness.create_plots("poses", 2) as plots:
        for axes, (title, recalls) in zip(plots, {"Yaw, °": by_yaw, "Roll, °": by_roll}.items(), strict=True):
            print_table(title, _ANGLES, {name: [recall] for name, recall in recalls.items()}, 0)
            for name, recall in recalls.items():
                plot_band(axes, name, _ANGLES, [recall])
            axes.set(xlabel=title, ylabel="Recall, %", xticks=_ANGLES[::2], ylim=(0, 102))
