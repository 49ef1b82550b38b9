"""`sidelong eval`: evaluate models on labelled images."""

import argparse
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import numpy as np

from sidelong import CPU_COUNT, MATCH_IOU, Detections, Evaluation, evaluate
from sidelong.app.commands import options
from sidelong.app.commands.charts import plot_recall_curves, render_error_sheet
from sidelong.app.commands.console import ProgressBar, format_count, print_message, print_result, warm_up_with_notice
from sidelong.app.concurrency import map_in_threads
from sidelong.app.datasets import EVALUATION_SPLITS, Dataset, read_dataset
from sidelong.app.errors import MediaError, format_path
from sidelong.app.files import check_output_path, expand_wildcards
from sidelong.app.sinks.images import write_image
from sidelong.app.sources.images import read_image
lazy from sidelong import Detector

FALSE_ALARM_RATES = (0.02, 0.1, 1)  # per image
BREAKDOWN_RATE = 0.1
SIZE_BINS = (0, 32, 64, 128, np.inf)
YAW_BINS = (0, 30, 60, np.inf)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sidelong eval` to `parser`."""
    parser.add_argument("models", nargs="+", metavar="MODEL", help="bundled models' names, or model files")
    parser.add_argument(
        "--data", required=True, type=Path, metavar="PATH", help="labels: CSV, COCO, LabelMe, VOC, YOLO or info.dat"
    )
    parser.add_argument("--label", metavar="CLASS", help="the class to evaluate, if the labels have several")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="write a plot and the worst errors here")
    parser.add_argument("--force", action="store_true", help="overwrite existing output files")
    parser.add_argument(
        "--iou",
        type=options.make_number_parser(float, 0.01, 1),
        default=MATCH_IOU,
        help="the minimum IoU at which a detection matches a labelled box (default: %(default)s)",
    )
    options.add_detector_arguments(parser, exclude=("--model",))


def run_command(args: argparse.Namespace) -> int:
    """Evaluate each of `args.models`, print the report and return the exit status."""
    args.models = expand_wildcards(args.models)
    detectors = [options.build_detector(argparse.Namespace(**vars(args), model=model)) for model in args.models]
    names = _make_unique_names(args.models)
    images = load_dataset(args.data, args.label, EVALUATION_SPLITS).images
    paths = [image.path for image in images]
    file_names = ["curves.png", *(f"mistakes-{name}.png" for name in names)]
    output_paths = [args.output / file_name for file_name in file_names if args.output]
    for output_path in output_paths:
        check_output_path(output_path, force=args.force, inputs=paths)

    warm_up_with_notice(detectors[0].warm_up)
    min_size = min(detector.min_size for detector in detectors)  # so that every model is scored on the same objects
    class_names = {detector.model.class_name for detector in detectors}
    class_name = class_names.pop() if len(class_names) == 1 else "object"  # the models share the table's rows
    results, columns = {}, {}
    for name, detector in zip(names, detectors, strict=True):
        detections = _detect_images(detector, paths, args.threads or CPU_COUNT, name)
        rows = ((faces, image.xyxy, image.ignore, image.yaw) for faces, image in zip(detections, images, strict=True))
        results[name] = evaluate(rows, min_size, args.iou)
        if not (object_count := len(results[name].faces)):
            raise MediaError(
                args.data, f"labels no {class_name} of {min_size:g} px or more; --min-size lowers that limit"
            )
        columns[name] = format_metrics(results[name], detector.threshold, class_name)

    if output_paths:
        sheets = (render_error_sheet(result, paths, int(BREAKDOWN_RATE * len(paths))) for result in results.values())
        for output_path, chart in zip(output_paths, [plot_recall_curves(results), *sheets], strict=True):
            write_image(output_path, chart, force=args.force)
    counts = f"{format_count(len(images), 'image')}, {format_count(object_count, class_name)}"
    print_result(f"{counts} of {min_size:g} px or more, IoU {args.iou}\n\n{format_table(columns)}")
    if output_paths:
        print_message(f"wrote {', '.join(file_names)} in {format_path(args.output)}")
    else:
        print_message("--output DIR also writes a plot, and contact sheets of the worst errors")
    return 0


def load_dataset(path: Path, label: str | None, split_names: tuple[str, ...]) -> Dataset:
    """Return the result of `read_dataset`, and print which split it selected, if any."""
    dataset = read_dataset(path, label, split_names)
    if dataset.split:
        image_count = format_count(len(dataset.images), "image")
        print_message(f"using the {dataset.split} split of {format_path(path)}: {image_count}")
    return dataset


def format_metrics(result: Evaluation, threshold: float, class_name: str) -> dict[str, str]:
    """Return one model's report as {row title: value}, given its score `threshold`. A heading has an empty value."""
    rows = {"Average precision, %": f"{100 * result.compute_average_precision():.1f}", "Recall, %": ""}
    for rate in FALSE_ALARM_RATES:
        is_found = result.get_detected_mask(int(rate * result.image_count))
        rows[f"  at {format_count(rate, 'false alarm')} an image"] = _format_recall(is_found)
    rows["  at any score"] = f"{100 * result.compute_recall_curve()[-1]:.1f}"
    rows["Threshold"] = f"{threshold:.2f}"
    rows["  recall, %"] = _format_recall(result.faces["score"] >= threshold)
    false_alarm_count = (result.false_positives["score"] >= threshold).sum()
    rows["  false alarms an image"] = f"{false_alarm_count / result.image_count:.3f}"

    is_found = result.get_detected_mask(int(BREAKDOWN_RATE * result.image_count))
    rows[f"Recall at {BREAKDOWN_RATE} false alarms an image, %"] = ""
    rows |= _format_bins(is_found, result.sizes, SIZE_BINS, "size {} px", class_name)
    rows |= _format_bins(is_found, np.abs(result.faces["yaw"]), YAW_BINS, "yaw {} degrees", class_name)
    yaw_errors = np.abs(result.faces["yaw"] - result.faces["predicted_yaw"])[is_found]
    if not np.isnan(yaw_errors).all():
        rows["Mean yaw error, degrees"] = f"{np.nanmean(yaw_errors):.1f}"
    return rows


def format_table(columns: dict[str, dict[str, str]]) -> str:
    """Return an aligned text table of `columns`, which maps each model's name to its `format_metrics`."""
    titles = list(dict.fromkeys(title for rows in columns.values() for title in rows))
    lines = [["", *columns], *([title, *(rows.get(title, "-") for rows in columns.values())] for title in titles)]
    row_format = f"{{:{max(map(len, titles))}}}" + f"{{:>{max(7, *map(len, columns)) + 2}}}" * len(columns)
    return "\n".join(row_format.format(*cells).rstrip() for cells in lines)


def _make_unique_names(models: list[str]) -> list[str]:
    stems = [format_path(Path(model).stem) for model in models]
    return stems if len(set(stems)) == len(stems) else [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]


def _detect_images(detector: Detector, paths: list[Path], worker_count: int, name: str) -> Iterator[Detections]:
    detect = detector.replace(threshold=0, threads=1).detect
    results = map_in_threads(lambda path: detect(read_image(path)), paths, worker_count, buffer_size=4 * worker_count)
    with ProgressBar() as bar, closing(results):
        for completed_count, faces in enumerate(results, 1):
            bar.set_progress(completed_count / len(paths), name)
            yield faces


def _format_bins(
    is_found: np.ndarray, values: np.ndarray, edges: tuple[float, ...], title: str, class_name: str
) -> dict[str, str]:
    rows = {}
    for low, high in pairwise(edges):
        if len(in_bin := is_found[(values >= low) & (values < high)]):
            interval = f"from {low}" if high == np.inf else f"{low} to {high}" if low else f"under {high}"
            rows[f"  {title.format(interval)} ({format_count(len(in_bin), class_name)})"] = _format_recall(in_bin)
    return rows


def _format_recall(is_found: np.ndarray) -> str:
    return f"{100 * is_found.mean():.1f}"
