"""YOLO: one text file per image, beside it or in a `labels` directory that mirrors `images`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from sidelong.app.datasets.entries import Box, Entry, make_row_error, wrap_row_errors
from sidelong.app.datasets.image_lookup import ImageFinder
from sidelong.app.datasets.text import enumerate_lines, normalize_name, parse_number
from sidelong.app.datasets.yolo_config import (
    CLASS_FILES,
    find_config_file,
    read_config,
    read_nearest_config,
    resolve_splits,
)
from sidelong.app.datasets.yolo_rows import MIN_POLYGON_VALUES, RowLayout, compute_corners, infer_row_layout
from sidelong.app.errors import MediaError
from sidelong.app.files import walk_directory
from sidelong.app.sources.images import list_images, read_image_layout

type LabelFiles = dict[Path, Path | None]  # by image

_SAMPLE_SIZE = 500  # the most files, and the most rows, from which the row layout is inferred


def is_yolo_directory(directory: Path) -> bool:
    """Return whether any image under `directory` has a label file."""
    return any(_match_label_files(directory)[0].values())


def read_yolo(path: Path, split_names: Sequence[str] = ()) -> Iterator[Entry]:
    """Yield an entry for each image of the splits of a `data.yaml`, or under a directory that declares no splits.

    With `split_names`, only the first of them that exists is read. An image without a label file has no objects.
    """
    directory, config_file = (path, find_config_file(path)) if path.is_dir() else (path.parent, path)
    if config_file:
        config = read_config(config_file)
        splits = resolve_splits(config_file, config.fields)
    else:
        mirror = _replace_component(path, "images", "labels")  # a split is up to two levels below its data.yaml
        config, splits = read_nearest_config([path, path / "labels", mirror, *path.absolute().parents[:2]]), {}
    split = next((name for name in split_names if name in splits), "")
    if splits and split_names and not split:
        cause = f"has no {split_names[0]} split, only {', '.join(splits)}; to read that, pass its image directory"
        raise MediaError(path, cause)
    label_files = _collect_label_files(path, {split: splits[split]} if split else splits or {"": [directory]})
    sample = islice(filter(None, label_files.values()), _SAMPLE_SIZE)
    long_rows = (values for file in sample for *_, values in _parse_rows(file) if len(values) >= MIN_POLYGON_VALUES)
    layout = RowLayout() if "kpt_shape" in config.fields else infer_row_layout(list(islice(long_rows, _SAMPLE_SIZE)))
    for image, file in label_files.items():
        rows = list(_parse_rows(file)) if file else []
        size = read_image_layout(image)[0] if rows else (0, 0)
        boxes = []
        for location, class_id, values in rows:
            if (corners := compute_corners(values, layout)).max() > 2:
                cause = "the box lies outside its image: YOLO coordinates are fractions, from 0 to 1"
                raise make_row_error(file or image, location, cause)
            label = config.class_names.get(class_id, str(class_id))
            boxes.append(Box(location, (corners * size).ravel().tolist(), label))
        yield replace(Entry.from_boxes(file or directory, "", image, boxes), split=split)


def _parse_rows(file: Path) -> Iterator[tuple[str, int, np.ndarray]]:
    """Yield the location, the class index and the remaining values of each row."""
    for location, line in enumerate_lines(file):
        with wrap_row_errors(file, location):
            class_id, *values = map(parse_number, line.split())
            if len(values) < 4 or not class_id.is_integer():
                raise ValueError("a row needs a class index, then the box's center x and y, width and height")
        yield location, int(class_id), np.array(values)


def _collect_label_files(source: Path, splits: dict[str, list[Path]]) -> LabelFiles:
    """Splits may overlap, so each image is kept once. A test split without labels is not a set of negatives."""
    pairs: dict[Path, tuple[Path, Path | None]] = {}
    for name, paths in splits.items():
        files: LabelFiles = {}
        for path in paths:
            files |= _read_directory(path) if path.is_dir() else _read_image_list(path)
        if any(files.values()):
            pairs |= {_make_absolute(image): (image, file) for image, file in files.items()}
        elif name != "test" or len(splits) == 1:
            raise MediaError(source, f"{name} contains no images with YOLO label files".lstrip())
    return dict(pairs.values())


def _read_directory(directory: Path) -> LabelFiles:
    label_files, orphans = _match_label_files(directory)
    for orphan in orphans:
        if orphan.name.lower() not in CLASS_FILES and _starts_with_box(orphan):
            raise MediaError(orphan, "there is no image of the same name")
    return label_files


def _read_image_list(path: Path) -> LabelFiles:
    finder, label_files = ImageFinder(path.parent), {}

    @cache
    def index_directory(directory: Path) -> dict[str, Path | None]:
        return {_make_key(image): file for image, file in _match_label_files(directory)[0].items()}

    for location, line in enumerate_lines(path):
        with wrap_row_errors(path, location):
            image = finder.require_image(line)
        label_files[image] = index_directory(image.parent).get(_make_key(image))
    return label_files


def _starts_with_box(file: Path) -> bool:
    fields = next(enumerate_lines(file), ("", ""))[1].split()
    return len(fields) >= 5 and all(field.replace(".", "", 1).isdigit() for field in fields)


def _match_label_files(directory: Path) -> tuple[LabelFiles, list[Path]]:
    """Return the label file of each image, and the text files that have no image."""
    directory = _replace_component(directory, "labels", "images")
    roots = dict.fromkeys([directory, _replace_component(directory, "images", "labels")])
    texts = {_make_key(root / name): root / name for root in roots for name in walk_directory(root, (".txt",))}
    images = list_images(directory)
    mirrors = {parent: _replace_component(parent, "images", "labels") for parent in {image.parent for image in images}}
    files = {p: texts.get(_make_key(mirrors[p.parent] / p.name)) or texts.get(_make_key(p)) for p in images}
    return files, sorted(set(texts.values()) - set(files.values()))


def _replace_component(directory: Path, old: str, new: str) -> Path:
    """Return `directory` with its last component `old` replaced by `new`, if that exists; otherwise unchanged."""
    absolute = _make_absolute(directory)
    for ancestor in (absolute, *absolute.parents):
        if ancestor.name.lower() == old:
            candidates = (ancestor.with_name(name) / absolute.relative_to(ancestor) for name in (new, new.title()))
            return next(filter(Path.is_dir, candidates), directory)
    return directory


def _make_key(path: Path) -> str:
    return normalize_name(str(_make_absolute(path.with_suffix(""))))


def _make_absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - resolve() would follow a symlink out of the data set
