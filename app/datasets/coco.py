"""COCO: one JSON file of images, annotations and categories."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sidelong.app.datasets.entries import Box, Entry, wrap_row_errors
from sidelong.app.datasets.image_lookup import ImageFinder
from sidelong.app.datasets.text import parse_number, read_json
from sidelong.app.errors import MediaError


def read_coco(path: Path) -> Iterator[Entry]:
    """Yield an entry for each image in the file at `path`. An `iscrowd` annotation becomes an ignored box."""
    data = read_json(path)
    if not (isinstance(data, dict) and all(isinstance(data.get(key), list) for key in ("images", "annotations"))):
        raise MediaError(
            path, 'is not in the COCO format, which has lists of "images" and "annotations", nor in LabelMe\'s'
        )
    with wrap_row_errors(path, "categories"):
        class_names = {str(category["id"]): str(category["name"]) for category in data.get("categories") or []}

    boxes: dict[str, list[Box]] = {}
    for index, image in enumerate(data["images"], 1):
        with wrap_row_errors(path, f"image {index}"):
            if str(image["id"]) in boxes:
                raise ValueError(f"duplicate image id {image['id']!r:.40}")
            boxes[str(image["id"])] = []
    for index, annotation in enumerate(data["annotations"], 1):
        with wrap_row_errors(path, location := f"annotation {index}"):
            if str(annotation["image_id"]) not in boxes:
                raise ValueError(f"no image has the id {annotation['image_id']!r:.40}")
            boxes[str(annotation["image_id"])].append(_parse_box(location, annotation, class_names))

    finder = ImageFinder(path.parent, path.stem)
    for index, image in enumerate(data["images"], 1):
        with wrap_row_errors(path, location := f"image {index}"):
            size = [parse_number(image.get(key) or 0) for key in ("width", "height")]
            image_path = finder.require_image(str(image["file_name"]))
        yield Entry.from_boxes(path, location, image_path, boxes[str(image["id"])], size)


def _parse_box(location: str, annotation: dict[str, Any], class_names: dict[str, str]) -> Box:
    if not isinstance(annotation["bbox"], list) or len(annotation["bbox"]) != 4:
        raise ValueError(f"bbox needs four numbers (x, y, width, height), got {annotation['bbox']!r:.40}")
    x, y, width, height = map(parse_number, annotation["bbox"])
    category = str(annotation.get("category_id", ""))
    ignore = any(annotation.get(key) in (1, "1") for key in ("iscrowd", "ignore"))
    return Box(location, (x, y, x + width, y + height), class_names.get(category, category), ignore)
