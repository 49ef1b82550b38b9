"""Experiments 1, 4 and 5: single classifiers, trained on patches and evaluated on unseen ones."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from sidelong.training.recipe import LevelRecipe, Recipe

from .harness import FACE, PEDESTRIAN, DataSplit, Harness, measure_cpu_time, plot_band, print_table
from .patches import (
    CLASS_SIZE,
    LABELS,
    Classifier,
    Patches,
    compute_equal_error_rate,
    compute_false_positive_rate,
    sample_patches,
)

CHANNEL_BLOCKS = LevelRecipe((8,), feature_count=500)
DISJOINT_BLOCKS = replace(CHANNEL_BLOCKS, family="apart", loss="exponential")
VIOLA_JONES = replace(DISJOINT_BLOCKS, family="touching", boosting="discrete", weak_learner="stump")
FAMILIES = {"gray blocks": DISJOINT_BLOCKS, "planes": CHANNEL_BLOCKS}
LEARNERS: dict[str, Any] = {"AdaBoost": "real", "FloatBoost": "float"}
_EIGENFACES = 20

Scorer = Callable[[Patches], np.ndarray]


def _draw_patches(harness: Harness, split: DataSplit, recipe: Recipe) -> Iterator[tuple[Patches, Patches, Generator]]:
    for seed in harness.seeds:
        rng = np.random.default_rng(seed)
        yield sample_patches(split.training, recipe, rng), sample_patches(split.test, recipe, rng), rng


def compare_floatboost_adaboost(harness: Harness) -> None:
    counts, results = (8, 16, 32, 64, 128), defaultdict(list)
    for training, test, rng in _draw_patches(harness, harness.faces, FACE):
        for family, level in FAMILIES.items():
            Classifier(level, 8, training, rng)  # warms up the kernels
            for learner, boosting in LEARNERS.items():
                # FloatBoost's best set of one size is not a subset of the next, so each is trained separately.
                trained = [
                    measure_cpu_time(Classifier, replace(level, boosting=boosting), n, training, rng) for n in counts
                ]
                results[family, learner].append(
                    [
                        (
                            *(
                                compute_false_positive_rate(item.compute_scores(part), 0.995)
                                for part in (test, training)
                            ),
                            seconds,
                            item.removed_count,
                        )
                        for item, seconds in trained
                    ]
                )
    runs = {f"{learner}, {family}": np.array(found) for (family, learner), found in results.items()}
    titles = "False positives on unseen patches, %", "False positives in training, %", "Training, s"
    with harness.create_plots("floatboost", len(titles), figsize=(12, 3.6)) as plots:
        for column, (axes, title) in enumerate(zip(plots, titles, strict=True)):
            print_table(title, counts, {name: run[..., column] for name, run in runs.items()}, 2)
            for name, run in runs.items():
                plot_band(axes, name, counts, run[..., column])
            axes.set(title=title, xlabel="Features", xscale="log", xticks=counts, xticklabels=counts)
            axes.minorticks_off()
    print_table("Removed", counts, {name: run[..., 3] for name, run in runs.items() if run[..., 3].any()}, 0)


def compare_asymmetric_adaboost(harness: Harness) -> None:
    counts, levels = (2, 4, 8, 16, 32), {"plain": VIOLA_JONES}
    levels |= {f"k = {k}": replace(VIOLA_JONES, boosting="asymmetric", asymmetry=k) for k in (4, 25)}
    positives = {"Faces": (harness.faces, FACE), "Pedestrians": (harness.pedestrians, PEDESTRIAN)}
    with harness.create_plots("asymmetric", len(positives)) as plots:
        for axes, (title, (split, recipe)) in zip(plots, positives.items(), strict=True):
            runs = defaultdict(list)
            for training, test, rng in _draw_patches(harness, split, recipe):
                for name, level in levels.items():
                    runs[name].append(
                        [
                            compute_false_positive_rate(Classifier(level, n, training, rng).compute_scores(test), 0.99)
                            for n in counts
                        ]
                    )
            print_table(title, counts, runs)
            for name, run in runs.items():
                plot_band(axes, name, counts, run)
            axes.set(title=title, xlabel="Features", ylabel="False positives at 99% detection, %", xscale="log")
            axes.set(xticks=counts, xticklabels=counts)
            axes.minorticks_off()


def _normalize_pixels(patches: Patches) -> np.ndarray:
    """Return flat patches with zero mean and unit variance."""
    pixels = patches.images.reshape(len(patches.flat), -1).astype(np.float32)
    return (pixels - pixels.mean(1, keepdims=True)) / pixels.std(1, keepdims=True)


def _fit_baselines(training: Patches, faces: PCA, seed: int) -> dict[str, Scorer]:
    fisher, svm = LinearDiscriminantAnalysis(), SVC(C=10)
    network = MLPClassifier((64,), alpha=0.1, max_iter=40, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for learner in fisher, svm, network:
            learner.fit(_normalize_pixels(training), LABELS)

    def score_eigenfaces(patches: Patches) -> np.ndarray:
        vectors = _normalize_pixels(patches)
        return -np.square(vectors - faces.inverse_transform(faces.transform(vectors))).sum(1)

    return {
        "Eigenfaces": score_eigenfaces,
        "Fisher's discriminant": lambda patches: fisher.decision_function(_normalize_pixels(patches)),
        "SVM": lambda patches: svm.decision_function(_normalize_pixels(patches)),
        "Two-layer network": lambda patches: network.predict_proba(_normalize_pixels(patches))[:, 1],
    }


def compare_baselines(harness: Harness) -> None:
    runs = defaultdict(list)
    for seed, (training, test, rng) in enumerate(_draw_patches(harness, harness.faces, FACE)):
        faces = PCA(_EIGENFACES, random_state=seed).fit(_normalize_pixels(training)[:CLASS_SIZE])
        outcomes = {
            name: measure_cpu_time(scorer, test) for name, scorer in _fit_baselines(training, faces, seed).items()
        }
        for family, level in FAMILIES.items():
            boosted = Classifier(level, 128, training, rng)
            outcomes[f"FloatBoost, {family}"] = (
                boosted.compute_scores(test),
                measure_cpu_time(boosted.classify_patches, test)[1],
            )
        for name, (scores, seconds) in outcomes.items():
            runs[name].append(
                (
                    compute_equal_error_rate(scores),
                    compute_false_positive_rate(scores, 0.995),
                    1e6 * seconds / len(scores),
                )
            )

    print_table("", ("Equal error, %", "False positives at 99.5% detection, %", "µs a patch"), runs, 2)
    with harness.create_plots("methods", 1, figsize=(6, 3.6)) as (axes,):
        for name, run in runs.items():
            errors, _, times = np.transpose(run)
            axes.scatter(times, errors, label=name)
        axes.set(xlabel="µs a patch", ylabel="Equal error, %", xscale="log", yscale="log")
        axes.grid(True, "both", alpha=0.3)
    with harness.create_plots("eigenfaces", 8, figsize=(9.6, 1.6)) as plots:
        for number, (axes, vector) in enumerate(zip(plots, [faces.mean_, *faces.components_], strict=False)):
            axes.imshow(vector.reshape(FACE.window[::-1]), "gray", interpolation="bicubic")
            axes.set(title=number or "Mean", xticks=[], yticks=[])
