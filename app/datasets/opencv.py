"""The input of `opencv_traincascade`: `info.dat`, and a list of negative images."""

import re
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

from sidelong.app.datasets.entries import Box, Entry, wrap_row_errors
from sidelong.app.datasets.image_lookup import ImageFinder
from sidelong.app.datasets.text import enumerate_lines, parse_number
from sidelong.app.errors import MediaError, wrap_errors

LIST_SUFFIXES = (".dat", ".txt", ".lst", ".info")
POSITIVE_STEMS = re.compile(r"info|pos|positives?|annotations?", re.IGNORECASE)

_NEGATIVE_STEMS = re.compile(r"bg|neg|negatives?|backgrounds?", re.IGNORECASE)
_LINE = re.compile(r"(.*?\.[a-z]\w*)[\"']?\s+([-+\d].*)", re.IGNORECASE)  # a path may contain spaces and digits


def read_opencv_lists(path: Path) -> Iterator[Entry]:
    """Yield an entry for each line `image count x y w h ...` of `path`, then those of the negative lists beside it."""
    finder, lines = ImageFinder(path.parent), list(enumerate_lines(path))
    if not lines:
        raise MediaError(path, "lists no images")
    for location, line in lines:
        with wrap_row_errors(path, location):
            if not (match := _LINE.fullmatch(line.lstrip("\"'"))):
                raise ValueError("a row needs an image, its box count, then x y w h for each box")
            count, *numbers = map(parse_number, match[2].split())
            if len(numbers) != 4 * count:
                raise ValueError(f"a count of {count:g} needs {4 * count:g} numbers after it, got {len(numbers)}")
            boxes = [Box(location, (x, y, x + w, y + h)) for x, y, w, h in batched(numbers, 4, strict=True)]
            yield Entry.from_boxes(path, location, finder.require_image(match[1]), boxes)
    for file in find_lists(path.parent, _NEGATIVE_STEMS):
        for location, line in enumerate_lines(file):
            with wrap_row_errors(file, location):
                yield Entry.from_boxes(file, location, finder.require_image(line.strip("\"'")), [])


def find_lists(directory: Path, stems: re.Pattern[str]) -> list[Path]:
    """Return the list files in `directory` whose stem matches `stems`, sorted."""
    with wrap_errors(directory):
        return sorted(f for f in directory.iterdir() if stems.fullmatch(f.stem) and f.suffix.lower() in LIST_SUFFIXES)
