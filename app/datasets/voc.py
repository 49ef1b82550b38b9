"""Pascal VOC: one XML file per image."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring

from sidelong.app.datasets.entries import Box, Entry, wrap_row_errors
from sidelong.app.datasets.image_lookup import ImageFinder
from sidelong.app.datasets.text import check_encoding, parse_number, read_bytes
from sidelong.app.errors import MediaError
from sidelong.app.files import walk_directory


def read_voc(path: Path) -> Iterator[Entry]:
    """Yield an entry for the file at `path`, or for each file under it. A `difficult` object becomes an ignored box."""
    directory, names = (path, list(walk_directory(path, (".xml",)))) if path.is_dir() else (path.parent, [path.name])
    finder = ImageFinder(directory, "JPEGImages")  # VOC has segmentation masks with the same stems in other directories
    for name in names:
        root = _parse_xml(file := directory / name)
        boxes = [_parse_box(file, f"object {index}", node) for index, node in enumerate(root.findall("object"), 1)]
        with wrap_row_errors(file, ""):
            # Images and labels are often renamed together, which leaves <filename> stale.
            stated = _get_text(root, "filename") or name
            image = finder.find_image(name, any_suffix=True) or finder.require_image(stated)
            size = [parse_number(_get_text(root, tag) or 0) for tag in ("size/width", "size/height")]
        yield Entry.from_boxes(file, "", image, boxes, size)


def _parse_xml(file: Path) -> Element:
    try:
        root = fromstring(content := read_bytes(file).lstrip())
    except (ParseError, ValueError, LookupError) as error:
        with wrap_row_errors(file, ""):
            check_encoding(content)
        raise MediaError(file, f"is not valid XML ({error})") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise MediaError(file, "is not in the Pascal VOC format, which starts with <annotation>")
    return root


def _parse_box(file: Path, location: str, node: Element) -> Box:
    with wrap_row_errors(file, location):
        values = [_get_text(node, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")]
        if not all(values):
            raise ValueError("it needs a bndbox with xmin, ymin, xmax and ymax")
        is_difficult = _get_text(node, "difficult").lower() in ("1", "true", "yes")
        return Box(location, [parse_number(value) for value in values], _get_text(node, "name"), is_difficult)


def _get_text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()
