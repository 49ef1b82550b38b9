"""LabelMe: one JSON file of shapes per image."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sidelong.app.datasets.entries import Box, Entry, wrap_row_errors
from sidelong.app.datasets.image_lookup import ImageFinder
from sidelong.app.datasets.text import parse_number, read_json, read_json_bytes
from sidelong.app.files import walk_directory

_SHAPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")  # keypoints and measurements, not objects
_IGNORE_FLAGS = ("ignore", "difficult", "iscrowd")


def is_labelme_file(path: Path) -> bool:
    """Return whether `path` is a JSON file with LabelMe's keys, without parsing it."""
    content = read_json_bytes(path) if path.suffix.lower() == ".json" else b""
    return b'"shapes"' in content and b'"imagePath"' in content


def read_labelme(path: Path) -> Iterator[Entry]:
    """Yield an entry for the file at `path`, or for each LabelMe file under it."""
    directory, names = (path, list(walk_directory(path, (".json",)))) if path.is_dir() else (path.parent, [path.name])
    finder = ImageFinder(directory)
    for name in names:
        data = read_json(file := directory / name)
        if not (isinstance(data, dict) and "shapes" in data):
            continue
        with wrap_row_errors(file, ""):
            stated = data["imagePath"].replace("\\", "/")
            if not (image := file.parent / stated).is_file():  # renamed or moved after labelling
                image = finder.find_image(name, any_suffix=True) or finder.require_image(stated)
            size = [parse_number(data.get(key) or 0) for key in ("imageWidth", "imageHeight")]
            shapes = list(data["shapes"])
        yield Entry.from_boxes(file, "", image, _parse_shapes(file, shapes), size)


def _parse_shapes(file: Path, shapes: list[dict[str, Any]]) -> list[Box]:
    """Shapes with the same label and `group_id` are the parts of one occluded object, and yield one box."""
    groups: dict[tuple[str, str], list[Box]] = defaultdict(list)
    for index, shape in enumerate(shapes, 1):
        with wrap_row_errors(file, location := f"shape {index}"):
            label, shape_type = str(shape["label"]), shape.get("shape_type")
            if shape_type in _SHAPES_WITHOUT_AREA or label == "_background_":
                continue
            points = np.array([(parse_number(x), parse_number(y)) for x, y in shape["points"]])
            if len(points) < 2:
                raise ValueError(f"a shape needs at least 2 points, got {len(points)}")
            if shape_type == "circle":  # the center, and a point on the circumference
                points = points[0] + np.linalg.norm(points[1] - points[0]) * np.array([[-1], [1]])
            ignore = label == "__ignore__" or any((shape.get("flags") or {}).get(flag) for flag in _IGNORE_FLAGS)
            box = Box(location, [*points.min(0), *points.max(0)], "" if label == "__ignore__" else label, ignore)
            groups[label, location if shape.get("group_id") is None else str(shape["group_id"])].append(box)
    return [_merge_parts(parts) for parts in groups.values()]


def _merge_parts(parts: list[Box]) -> Box:
    corners = np.reshape([part.xyxy for part in parts], (-1, 2))
    return parts[0]._replace(xyxy=[*corners.min(0), *corners.max(0)])
