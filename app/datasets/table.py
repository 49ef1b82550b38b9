"""CSV: one row per box, with the column names of common labelling tools."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sidelong.app.datasets.entries import Entry, LabeledImage, make_row_error, wrap_row_errors
from sidelong.app.datasets.image_lookup import ImageFinder
from sidelong.app.datasets.text import infer_decimal_separator, parse_number, read_lines
from sidelong.app.errors import MediaError, wrap_errors
from sidelong.app.sinks.records import LANDMARK_COLUMNS
from sidelong.app.sources.images import IMAGE_SUFFIXES

_XYWH = ("x", "y", "w", "h")
_XYXY = ("x1", "y1", "x2", "y2")
_NUMERIC_COLUMNS = ("yaw", "pitch", "roll", "reach", "frame")
# In order of precedence, lowercase, without spaces or punctuation.
_COLUMN_ALIASES = {
    "image": "imagepath filepath image filename imagename imagefile path file img imageid source",
    "label": "label labelname classname class category categoryname classid",
    "ignore": "ignore difficult iscrowd",
    "x": "x bboxx left xmin x1",
    "y": "y bboxy top ymin y1",
    "w": "w bboxwidth bboxw boxwidth width",
    "h": "h bboxheight bboxh boxheight height",
    "x1": "x1 xmin left",
    "y1": "y1 ymin top",
    "x2": "x2 xmax right",
    "y2": "y2 ymax bottom",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    **{name: name.replace("_", "") for name in (*_NUMERIC_COLUMNS, *LANDMARK_COLUMNS, "source")},
}
_TEXT_COLUMNS = ("image", "label", "source")
_HEADERLESS_COLUMNS = ("image", *_XYXY, "label")  # RetinaNet's
_BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
_LITERALS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0} | dict.fromkeys(_BLANKS, math.nan)


def read_csv(path: Path) -> Iterator[Entry]:
    """Yield an entry for each image in the file at `path`. A row without a box is an image without objects."""
    table = _Table(path)
    xyxy = np.column_stack([table.parse_column(name) for name in (_XYXY if "x2" in table.cells else _XYWH)])
    value_counts = np.isfinite(xyxy).sum(1)
    table.check_rows((value_counts == 0) | (value_counts == 4), "a box needs all four of its numbers")
    if "x2" not in table.cells:
        xyxy[:, 2:] += xyxy[:, :2]
    ignore = np.nan_to_num(table.parse_column("ignore"))
    table.check_rows((ignore == 0) | (ignore == 1), "ignore must be 0 or 1")

    columns: dict[str, np.ndarray] = {"xyxy": xyxy, "ignore": ignore == 1}
    columns |= {name: table.parse_column(name) for name in _NUMERIC_COLUMNS if name in table.cells}
    if "source" in table.cells:
        columns["source"] = np.array(table.get_column("source"), object)  # a str dtype pads to the longest value
    if all(name in table.cells for name in LANDMARK_COLUMNS):
        columns["landmarks"] = np.column_stack(list(map(table.parse_column, LANDMARK_COLUMNS))).reshape(-1, 5, 2)

    labels, widths, heights = table.get_column("label"), table.parse_column("width"), table.parse_column("height")
    for image_path, rows in _group_rows_by_image(table).items():
        box_rows, first = np.array(rows)[value_counts[rows] > 0], rows[0]
        image = LabeledImage(image_path, **{name: column[box_rows] for name, column in columns.items()})
        locations, size = [table.locate_row(row) for row in box_rows], (float(widths[first]), float(heights[first]))
        yield Entry(path, table.locate_row(first), image, locations, [labels[row] for row in box_rows], size)


def _group_rows_by_image(table: _Table) -> dict[Path, list[int]]:
    names, finder = table.get_column("image"), ImageFinder(table.path.parent, table.path.stem)
    table.check_rows(np.array([bool(name) for name in names]), "the image name is empty")
    paths: dict[str, Path] = {}
    rows: dict[Path, list[int]] = defaultdict(list)
    for row, name in enumerate(names):
        if name not in paths:
            with wrap_row_errors(table.path, table.locate_row(row)):
                paths[name] = finder.require_image(name)
        rows[paths[name]].append(row)
    return rows


class _Table:
    """The data cells of a CSV file by canonical column name, with the line number of each row."""

    def __init__(self, path: Path) -> None:
        self.path = path
        lines = read_lines(path)
        with wrap_errors(path, csv.Error):
            start, delimiter, column_count, indexes = self._find_header(lines)
            reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
            numbered_rows = [(start + reader.line_num, row) for row in reader if "".join(row).strip()]
        if not numbered_rows:
            raise MediaError(path, "has a header but no rows")
        self._line_numbers, rows = zip(*numbered_rows, strict=True)
        self.check_rows(np.array([not "".join(row[column_count:]).strip() for row in rows]), "more cells than columns")
        self.cells = {name: [row[i] if i < len(row) else "" for row in rows] for name, i in indexes.items()}
        numbers = {cell for name in self.cells.keys() - _TEXT_COLUMNS for cell in self.get_column(name)}
        # Spreadsheets delimit with semicolons where the comma is the decimal separator.
        default = "," if delimiter == ";" and any("," in cell for cell in numbers) else None
        self._decimal_separator = infer_decimal_separator(numbers, default)

    def _find_header(self, lines: list[str]) -> tuple[int, str, int, dict[str, int]]:
        """Return the index of the first data line, the delimiter, the column count and each known column's index."""
        for index, line in enumerate(lines[:50]):
            for delimiter in ",;\t|":
                cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
                names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
                if indexes := _match_columns(names):
                    if duplicates := [names[i] for i in indexes.values() if names.count(names[i]) > 1]:
                        raise MediaError(self.path, f"has two columns named {duplicates[0]}")
                    return index + 1, delimiter, len(cells), indexes
                if not "".join(lines[:index]).strip() and _is_headerless_row(cells):
                    return index, delimiter, len(cells), {name: i for i, name in enumerate(_HEADERLESS_COLUMNS)}
        raise MediaError(self.path, "needs a header with columns image, x, y, w, h, or image, xmin, ymin, xmax, ymax")

    def locate_row(self, row: int) -> str:
        return f"line {self._line_numbers[row]}"

    def get_column(self, name: str) -> list[str]:
        return [cell.strip() for cell in self.cells.get(name, [""] * len(self._line_numbers))]

    def parse_column(self, name: str) -> NDArray[np.float32]:
        cells, values = self.get_column(name), {}
        for cell in dict.fromkeys(cells):
            try:
                literal = _LITERALS.get(cell.lower())
                values[cell] = parse_number(cell, self._decimal_separator) if literal is None else literal
            except ValueError as error:
                raise make_row_error(self.path, self.locate_row(cells.index(cell)), f"{name}: {error}") from None
        return np.array([values[cell] for cell in cells], np.float32)

    def check_rows(self, is_valid: np.ndarray, cause: str) -> None:
        if not is_valid.all():
            raise make_row_error(self.path, self.locate_row(int(is_valid.argmin())), cause)


def _match_columns(header: list[str]) -> dict[str, int]:
    """Return the index of each known column, or {} if `header` lacks an image or a box.

    `width` is the width of the box unless other columns define the box, in which case it is that of the image.
    """
    for required, excluded in ((_XYXY, _XYWH), (_XYWH, _XYXY)):
        indexes: dict[str, int] = {}
        for column, aliases in _COLUMN_ALIASES.items():
            matches = [header.index(alias) for alias in aliases.split() if alias in header and column not in excluded]
            if unused := [index for index in matches if index not in indexes.values()]:
                indexes[column] = unused[0]
        if {"image", *required} <= indexes.keys():
            return indexes
    return {}


def _is_headerless_row(cells: list[str]) -> bool:
    """A numeric class cannot be distinguished from a coordinate, so such a file needs a header."""
    has_layout = len(cells) == len(_HEADERLESS_COLUMNS) and cells[0].strip().lower().endswith(IMAGE_SUFFIXES)
    return has_layout and not re.fullmatch(r"[\d\s.,]+", cells[-1])
