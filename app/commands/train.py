"""`sidelong train`: train a model on labeled images."""

import argparse
import time
import tomllib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from sidelong import (
    CPU_COUNT,
    Evaluation,
    Model,
    TrainingError,
    create_stale_file_remover,
    models,
    save_model,
    save_xml,
)
from sidelong.app.commands import options
from sidelong.app.commands.console import ProgressBar, format_count, pluralize_noun, print_message, print_result
from sidelong.app.commands.eval import format_metrics, format_table, load_dataset
from sidelong.app.concurrency import map_in_threads
from sidelong.app.datasets import TRAINING_SPLITS, Dataset, LabeledImage
from sidelong.app.errors import UsageError, format_path, wrap_errors
from sidelong.app.files import check_output_path, open_atomic, read_input
from sidelong.app.sources.images import read_image
from sidelong.training import Example, Recipe, derive_recipe, list_checkpoints, parse_recipe, train_model

MAX_RECIPE_BYTES = 100_000
_SCENES_FILE = "scenes.csv"  # a directory with this file may also hold CSV files of sheets
_SUFFICIENT_BOXES = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sidelong train` to `parser`."""
    add, parse_count = parser.add_argument, options.make_number_parser(int, 1, 1024)
    add("recipe", nargs="?", metavar="RECIPE", help="a TOML file or a bundled recipe (default: derived from the boxes)")
    add("--data", required=True, action="append", type=Path, metavar="PATH", help="labels; may be repeated")
    add("--label", metavar="CLASS", help="the class to detect, if the labels have several")
    add("-o", "--output", required=True, type=Path, metavar="MODEL", help="the model to write: .npz, or OpenCV's .xml")
    add("--force", action="store_true", help="overwrite an existing model")
    add("--no-mirror", dest="mirror", action="store_false", help="never mirror the images, as for signs and text")
    add("--network", action="store_true", help="without a recipe: end in a small network, which needs PyTorch")
    add("--keep-checkpoints", action="store_true", help="so that an edited recipe retrains only what changed")
    add("--threads", type=parse_count, metavar="N", help="the number of threads (default: one for each CPU)")


def run_command(args: argparse.Namespace) -> int:
    """Train, write the model, and print its evaluation on the validation images. Returns the exit status."""
    if args.recipe and args.network:
        raise UsageError("--network is for training without a recipe; a recipe lists its own networks")
    recipe, class_name = _read_recipe(args.recipe) if args.recipe else (None, None)
    is_xml = args.output.suffix.lower() == ".xml"
    if is_xml and not (recipe and recipe.fits_opencv):
        raise UsageError("an .xml file needs a recipe for one view of up to three rectangles, such as viola-jones")
    label_paths = [label_path for path in args.data for label_path in _list_label_paths(path)]
    check_output_path(args.output, force=args.force, inputs=[*label_paths, *([Path(args.recipe)] if recipe else [])])
    datasets = [load_dataset(path, args.label, TRAINING_SPLITS) for path in label_paths]
    images = [image for dataset in datasets for image in dataset.images]
    check_output_path(args.output, force=args.force, inputs=[image.path for image in images])

    directory, start_time = args.output.with_name(f"{args.output.name}.checkpoint"), time.monotonic()
    with _manage_checkpoints(directory, keep=args.keep_checkpoints):
        with wrap_errors(args.data[0], TrainingError), wrap_errors(directory):
            recipe = recipe or _derive_from_labels(images, args)
            if class_name := args.label or class_name:
                recipe = replace(recipe, class_name=class_name)
            else:
                recipe = _infer_class_name(recipe, datasets)
            recipe = replace(recipe, mirror=recipe.mirror and args.mirror)
            recipe = replace(recipe, add_mirrored_views=recipe.add_mirrored_views and args.mirror and not is_xml)
            with ProgressBar() as progress:
                examples = _load_examples(images, progress, args.threads or CPU_COUNT)
                model, evaluation = train_model(recipe, examples, directory, progress, args.threads)
        with open_atomic(args.output, force=args.force) as file:
            (save_xml if is_xml else save_model)(model, file)

    image_count, object_count, class_name = evaluation.image_count, len(evaluation.faces), model.class_name
    print_result(f"Held back: {format_count(image_count, 'image')}, {format_count(object_count, class_name)}\n")
    if object_count:
        metrics = format_metrics(evaluation, model.threshold, class_name)
        print_result(format_table({format_path(args.output.stem): metrics}))
    for line in _generate_advice(model, evaluation, sum(int((~image.ignore).sum()) for image in images)):
        print_message(line)
    print_message(f"wrote {format_path(args.output)} in {(time.monotonic() - start_time) / 60:.1f} minutes")
    return 0


@contextmanager
def _manage_checkpoints(directory: Path, keep: bool) -> Iterator[None]:
    """Create `directory`, and delete its checkpoints if the block succeeds. Other files are never deleted."""
    with wrap_errors(directory):
        if is_resuming := bool(list_checkpoints(directory)):
            print_message(f"resuming from {format_path(directory)}, where the data and the recipe are unchanged")
        is_owned = is_resuming or not directory.exists()
        directory.mkdir(parents=True, exist_ok=True)
    try:
        yield
        remove_stale_files = create_stale_file_remover(directory)
        for path in [] if keep else list_checkpoints(directory):
            with suppress(OSError):
                remove_stale_files(path)
                path.unlink()
    finally:
        if is_owned:
            with suppress(OSError):  # it is not empty
                directory.rmdir()


def _read_recipe(name: str) -> tuple[Recipe, str | None]:
    """Return the recipe, and its `class` if it has that key."""
    bundled = {path.stem: path for path in Path(models.__file__).parent.glob("*.toml")}
    with wrap_errors(name, TrainingError, UnicodeError):
        text = read_input(bundled.get(name, Path(name)), MAX_RECIPE_BYTES, "a recipe").decode("utf-8-sig")
        return parse_recipe(text), tomllib.loads(text).get("class")


def _infer_class_name(recipe: Recipe, datasets: list[Dataset]) -> Recipe:
    """Return `recipe` with the only class name of `datasets`. A class index is not a name."""
    names = [dataset.class_name for dataset in datasets if dataset.class_name]
    if len(set(map(str.casefold, names))) == 1 and not names[0].isdecimal():
        with suppress(TrainingError):  # too long, or not printable
            return replace(recipe, class_name=names[0])
    return recipe


def _list_label_paths(path: Path) -> list[Path]:
    with wrap_errors(path):
        return sorted(path.glob("*.csv")) if (path / _SCENES_FILE).is_file() else [path]


def _derive_from_labels(images: list[LabeledImage], args: argparse.Namespace) -> Recipe:
    kept = ~np.concatenate([image.ignore for image in images])
    xyxy = np.concatenate([image.xyxy for image in images])
    yaw = np.concatenate([np.full(len(image.xyxy), np.nan) if image.yaw is None else image.yaw for image in images])
    recipe = derive_recipe(xyxy[kept], yaw[kept], args.mirror, args.network)
    print_message(f"a window of {recipe.window[0]} × {recipe.window[1]} px, for objects from {recipe.min_size:g} px")
    return recipe


def load_example(image: LabeledImage) -> Example:
    """Decode `image`, and attach its labels."""
    labels = {field.name: getattr(image, field.name) for field in fields(Example)[1:]}
    return Example(read_image(image.path), **labels)


def _load_examples(images: list[LabeledImage], progress: ProgressBar, thread_count: int) -> Iterator[Example]:
    with closing(map_in_threads(load_example, images, thread_count, buffer_size=2 * thread_count)) as examples:
        for index, example in enumerate(examples):
            progress.set_progress(index / len(images), "reading images")
            yield example


def _generate_advice(model: Model, evaluation: Evaluation, box_count: int) -> Iterator[str]:
    max_recall, object_count = evaluation.compute_recall_curve()[-1], len(evaluation.faces)
    recall = np.sum(evaluation.faces["score"] >= model.threshold) / max(object_count, 1)
    name, plural = model.class_name, pluralize_noun(model.class_name)
    if object_count < 100:
        yield f"with {format_count(object_count, name)} held back, these figures and the threshold are imprecise"
    if recall >= 0.95:
        return
    if max_recall < 0.9:
        yield f"{1 - max_recall:.0%} of the {plural} are missed at any score: label more like them, and consistently"
    elif box_count < _SUFFICIENT_BOXES:
        yield f"more boxes would help most: there are {box_count}, and {_SUFFICIENT_BOXES:,} or more do better"
    if max_recall - recall > 0.1:
        yield f"negatives score as high as {plural}: add images without {plural}, and label any that were skipped"
    if not model.networks and box_count >= _SUFFICIENT_BOXES:
        yield "with this many boxes, try --network, which verifies candidates with a small network"
    yield "`sidelong eval MODEL --data LABELS --output DIRECTORY` draws the worst errors"
