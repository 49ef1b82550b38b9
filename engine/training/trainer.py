"""The whole training pipeline, from labeled images to a calibrated model."""

from collections.abc import Iterable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from sidelong.concurrency import CPU_COUNT
from sidelong.errors import TrainingError
from sidelong.evaluation import Evaluation
from sidelong.model import DenseNetwork, Model
from sidelong.training.boosted.pyramid import train_pyramid
from sidelong.training.boosted.views import create_blank_model
from sidelong.training.calibration import calibrate_scores, calibrate_thresholds
from sidelong.training.context import Progress, TrainingContext
from sidelong.training.dataset import Example, build_dataset
from sidelong.training.recipe import Recipe
lazy from sidelong.training.networks.trainer import train_networks

_MINING_THRESHOLD = -3.0  # of a dense network, in log odds: lower than in use


def train_model(
    recipe: Recipe, examples: Iterable[Example], directory: Path, progress: Progress, thread_count: int | None = None
) -> tuple[Model, Evaluation]:
    """Train a model, and return it with its evaluation on the validation images.

    Args:
        examples: Iterated once.
        directory: Where checkpoints are written. Repeating the call resumes from them.
        thread_count: By default, one for each CPU.

    Raises:
        TrainingError: If the examples do not suit the recipe, or it has networks and PyTorch is missing.
    """
    if recipe.networks and not find_spec("torch"):
        raise TrainingError("a recipe with networks needs PyTorch: install Sidelong with its `train` extra")
    # The detector never uses more resolution than this, so large images of large objects are downscaled.
    scale = min(2 * recipe.object_size / recipe.min_size, 1.0)
    scaled = replace(recipe, min_size=scale * recipe.min_size)
    dataset = build_dataset((example.scale_by(scale) for example in examples), scaled)
    model, evaluation = run_training(TrainingContext(scaled, dataset, directory, progress, thread_count or CPU_COUNT))
    for table in evaluation.faces, evaluation.false_positives:
        table["xyxy"] /= scale
    return replace(model, min_size=recipe.min_size), evaluation


def run_training(context: TrainingContext) -> tuple[Model, Evaluation]:
    """Train and calibrate a model on a prepared dataset. Returns the same as `train_model`."""
    recipe, dataset = context.recipe, context.dataset
    context.progress.print_message(
        f"{len(dataset.positives.rows):,} objects and {len(dataset.scenes.xyxy):,} scenes to train on, "
        f"{len(dataset.validation.xyxy):,} scenes held back"
    )
    levels = train_pyramid(context)
    model = replace(create_blank_model(recipe), levels=levels, small_scale_penalty=recipe.small_scale_penalty)
    outputs = tuple(name for name in ("yaw", "roll") if len({getattr(view, name) for view in levels[-1].views}) > 1)
    if recipe.networks:
        model, outputs = _add_networks(context, model), dataset.outputs
    return calibrate_scores(
        replace(model, outputs=outputs, class_name=recipe.class_name),
        dataset.validation,
        recipe,
    )


def _add_networks(context: TrainingContext, model: Model) -> Model:
    """Train the dense networks and then the verifiers, and add those that are exported, with calibrated thresholds."""
    recipe = context.recipe
    dense = tuple(
        DenseNetwork(replace(network, score_threshold=_MINING_THRESHOLD), settings.min_size_ratio)
        for network, settings in zip(
            train_networks(context, model, recipe.dense_networks), recipe.dense_networks, strict=True
        )
        if settings.is_exported
    )
    model = replace(model, dense_networks=dense)
    verifiers = (
        replace(network, pass_count=settings.pass_count, mirror_odd_passes=recipe.mirror)
        for network, settings in zip(train_networks(context, model, recipe.networks), recipe.networks, strict=True)
        if settings.is_exported
    )
    model = replace(model, levels=(*model.levels, *verifiers))
    return calibrate_thresholds(model, context.dataset.validation, recipe)
