"""Read bounding-box labels: CSV, COCO, LabelMe, Pascal VOC, YOLO and OpenCV's lists."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sidelong.app.datasets.coco import read_coco
from sidelong.app.datasets.entries import Entry, LabeledImage, normalize_class_name
from sidelong.app.datasets.labelme import is_labelme_file, read_labelme
from sidelong.app.datasets.opencv import LIST_SUFFIXES, POSITIVE_STEMS, find_lists, read_opencv_lists
from sidelong.app.datasets.table import read_csv
from sidelong.app.datasets.text import check_encoding
from sidelong.app.datasets.voc import read_voc
from sidelong.app.datasets.yolo import is_yolo_directory, read_yolo
from sidelong.app.datasets.yolo_config import CONFIG_SUFFIXES, EVALUATION_SPLITS, TRAINING_SPLITS, find_config_file
from sidelong.app.errors import MediaError, format_path, wrap_errors
from sidelong.app.files import walk_directory

__all__ = ["EVALUATION_SPLITS", "TRAINING_SPLITS", "Dataset", "LabeledImage", "read_dataset", "read_labels"]

type Reader = Callable[[Path], Iterator[Entry]]

_READERS: dict[str, Reader] = {
    ".csv": read_csv,
    ".tsv": read_csv,
    ".json": read_coco,
    ".xml": read_voc,
    **dict.fromkeys(CONFIG_SUFFIXES, read_yolo),
    **dict.fromkeys(LIST_SUFFIXES, read_opencv_lists),
}


class Dataset(NamedTuple):
    """The labels of one class.

    Attributes:
        images: One item for each distinct image, in file order.
        class_name: The class as the label file spells it, or "" if the file names none.
        split: The split that was selected, or "" if the whole data set was read.
    """

    images: list[LabeledImage]
    class_name: str
    split: str


def read_labels(path: Path | str, label: str | None = None) -> list[LabeledImage]:
    """Return the images of `read_dataset`, from every split."""
    return read_dataset(path, label).images


def read_dataset(path: Path | str, label: str | None = None, split_names: Sequence[str] = ()) -> Dataset:
    """Read and validate one data set.

    Args:
        path: A label file, or a directory that contains one data set.
        label: The class to keep, case-insensitive. Required if the data set has several classes.
        split_names: Of the splits that a YOLO `data.yaml` declares, the first of these is read. By default, all are.

    Raises:
        MediaError: The format is unknown, an image is missing or a box is invalid. It names the file and the row.
    """
    with wrap_errors(path):
        reader, source = _detect_format(Path(path))
        entries = list(read_yolo(source, split_names) if reader is read_yolo else reader(source))
    if not entries:
        raise MediaError(source, "lists no images")
    class_name = _select_class(source, entries, label)
    images: dict[Path, list[LabeledImage]] = {}
    for entry in entries:
        images.setdefault(entry.image.path, []).append(entry.extract_class(class_name))
    spellings = (name for entry in entries for name in entry.labels if normalize_class_name(name) == class_name)
    return Dataset([*map(_merge_duplicates, images.values())], " ".join(next(spellings, "").split()), entries[0].split)


def _detect_format(path: Path) -> tuple[Reader, Path]:
    """Return the reader for `path`, and the file or directory to pass to it."""
    if not path.is_dir():
        path.stat()  # report a missing file before an unknown suffix
        if path.suffix.lower() not in _READERS:
            raise MediaError(path, f"labels must be a directory, or a file with a suffix of {' '.join(_READERS)}")
        return read_labelme if is_labelme_file(path) else _READERS[path.suffix.lower()], path
    if is_yolo_directory(path):
        return read_yolo, path
    files = find_lists(path, POSITIVE_STEMS)  # before VOC: a trained cascade's XML may be in the same directory
    if not files and any(walk_directory(path, (".xml",))):
        return read_voc, path
    tables = [path / name for name in walk_directory(path, (".csv", ".tsv", ".json"))]
    files = files or [file for file in tables if file.parent == path] or tables
    if any(map(is_labelme_file, files)):
        return read_labelme, path
    if not files and find_config_file(path):  # its splits are in another directory
        return read_yolo, path
    if len(files) != 1:
        names = _abbreviate_list([format_path(file.relative_to(path)) for file in files])
        raise MediaError(path, f"contains several label files ({names}): name one" if files else "contains no labels")
    return _detect_format(files[0])


def _select_class(source: Path, entries: list[Entry], label: str | None) -> str:
    """Return the normalized name of the class to keep, or "" if the data set names none."""
    classes = sorted(set(map(normalize_class_name, {name for entry in entries for name in entry.labels})) - {""})
    names = _abbreviate_list([repr(name[:40]) for name in classes])
    if label is None and len(classes) > 1:
        raise MediaError(source, f"has several classes ({names}); --label selects one")
    if label is not None and normalize_class_name(label) not in classes:
        with wrap_errors(source, ValueError):
            check_encoding("".join(classes))
        raise MediaError(source, f"has no box of the class {label!r}; it has {names or 'no class names'}")
    return "".join(classes) if label is None else normalize_class_name(label)


def _merge_duplicates(images: list[LabeledImage]) -> LabeledImage:
    """Concatenate the boxes of an image that is listed repeatedly, as in an `info.dat` with one line per box."""
    tables = [image.get_columns() for image in images]
    columns: dict[str, Any] = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    return replace(images[0], **columns)


def _abbreviate_list(names: list[str], limit: int = 12) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
