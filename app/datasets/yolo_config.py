"""YOLO's `data.yaml` and class lists: the class names, and the location of each split."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import yaml

from sidelong.app.datasets.entries import make_row_error, wrap_row_errors
from sidelong.app.datasets.text import check_encoding, enumerate_lines, read_bytes
from sidelong.app.errors import MediaError, wrap_errors
from sidelong.app.files import read_input

CONFIG_SUFFIXES = (".yaml", ".yml")
CLASS_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
MAX_CONFIG_BYTES = 1_000_000  # PyYAML is slow

TRAINING_SPLITS = ("train",)
EVALUATION_SPLITS = ("val", "valid", "validation", "test")  # in order of preference

_SPLIT_KEYS = TRAINING_SPLITS + EVALUATION_SPLITS
_NAMES_KEY = re.compile(rb"\bnames\W*:")  # must not match `namespace` or `hostnames` in unrelated YAML files


class Config(NamedTuple):
    """The class names by index, and all the fields of the `data.yaml`, if there is one."""

    class_names: dict[int, str]
    fields: dict[str, Any]


def find_config_file(directory: Path) -> Path | None:
    """Return the `data.yaml` or `dataset.yaml` that is directly in `directory`, if any."""
    files = (directory / (stem + suffix) for stem in ("data", "dataset") for suffix in CONFIG_SUFFIXES)
    return next(filter(_is_config_file, files), None)


def read_nearest_config(directories: Iterable[Path]) -> Config:
    """Read the first YAML file or class list in `directories`. Without one, there are no class names."""
    for directory in directories:
        for file in sorted(directory.glob("*"), key=lambda file: (file.name.lower() in CLASS_FILES, file)):
            if file.name.lower() in CLASS_FILES:
                return Config(dict(enumerate(line for _, line in enumerate_lines(file))), {})
            if _is_config_file(file):
                return read_config(file)
    return Config({}, {})


def read_config(file: Path) -> Config:
    """Parse a `data.yaml`. Raises `MediaError` if it is invalid or has no class names."""
    content = read_input(file, MAX_CONFIG_BYTES, "data.yaml")
    with wrap_errors(file, yaml.YAMLError, RecursionError, ValueError, OverflowError):  # from the escape \UFFFFFFFF
        try:
            fields = yaml.load(content, yaml.BaseLoader)  # strings only, or a class named "no" would be False
        except yaml.MarkedYAMLError as error:  # the first line of its message is only the context
            location = f"line {error.problem_mark.line + 1}" if error.problem_mark else ""
            raise make_row_error(file, location, error.problem) from error
        except yaml.YAMLError:
            check_encoding(content)
            raise
    names = fields.get("names") if isinstance(fields, dict) else None
    if not isinstance(names, list | dict):
        raise MediaError(file, "has no list of names, which YOLO's data.yaml requires")
    with wrap_row_errors(file, "names"):
        items = names.items() if isinstance(names, dict) else enumerate(names)
        return Config({int(index): name.strip() for index, name in items}, fields)


def resolve_splits(file: Path, fields: dict[str, Any]) -> dict[str, list[Path]]:
    """Return the image directories and image lists of each split that the `data.yaml` at `file` declares.

    Raises:
        MediaError: A path of `train` or `val` does not exist. Roboflow's files are exempt: they declare absent splits.
    """
    splits: dict[str, list[Path]] = {}
    for key in _SPLIT_KEYS:
        value = fields.get(key, "")
        with wrap_row_errors(file, key):
            for name in value if isinstance(value, list) else [] if value in ("", "null", "~") else [value]:
                if path := _resolve_split_path(file.parent, fields.get("path", ""), name):
                    splits.setdefault(key, []).append(path)
                elif key != "test" and "roboflow" not in fields:
                    raise ValueError(f"there is no directory or file {name[:200]!r}")
    return splits


def _resolve_split_path(directory: Path, root: str, name: str) -> Path | None:
    """`root` is relative to `directory` or to its parent. In a data set that was moved, a tail of the path remains."""
    declared = PurePosixPath(root.replace("\\", "/"), name.replace("\\", "/"))
    candidates = [directory / declared, *([directory / ".." / declared] if root else [])]
    for index, part in enumerate(declared.parts[:-1], 1):
        if part.lower() not in _SPLIT_KEYS or index < len(declared.parts) - 1:  # images is no substitute for val/images
            candidates.append(directory.joinpath(*declared.parts[index:]))
    return next(filter(Path.exists, candidates), None)


def _is_config_file(file: Path) -> bool:
    return file.suffix.lower() in CONFIG_SUFFIXES and file.is_file() and bool(_NAMES_KEY.search(read_bytes(file)))
