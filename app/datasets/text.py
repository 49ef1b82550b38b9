"""Read the text and parse the numbers of a label file."""

import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sidelong.app.errors import MediaError
from sidelong.app.files import read_input

MAX_LABEL_BYTES = 200_000_000
MAX_JSON_BYTES = 600_000_000  # most of a large COCO file is segmentation, which is discarded

_MAX_MAGNITUDE = 1e9
_ENCODING_MESSAGE = "the file's encoding is not UTF-8: save it as UTF-8"
_NUMBER_PATTERNS = {  # by decimal separator; the other one groups digits
    decimal: re.compile(
        rf"[-+−]?(?:[1-9]\d{{0,2}}(?:[{grouping} '\u2019\xa0\u202f]\d{{3}})+|\d*)(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for decimal, grouping in ((".", ","), (",", "."))
}


def read_bytes(path: Path) -> bytes:
    """Return the content of a label file of up to `MAX_LABEL_BYTES`."""
    return read_input(path, MAX_LABEL_BYTES, "labels")


def read_lines(path: Path) -> list[str]:
    """Return the lines with their endings. Invalid UTF-8 is kept as surrogates, since a file name may contain it."""
    lines = [line.decode("utf-8-sig", "surrogateescape") for line in read_bytes(path).splitlines(keepends=True)]
    if lines and "\0" in lines[0]:
        raise MediaError(path, _ENCODING_MESSAGE)
    return lines


def read_json_bytes(path: Path) -> bytes:
    """Return the content of a JSON file of up to `MAX_JSON_BYTES`."""
    return read_input(path, MAX_JSON_BYTES, "JSON labels")


def read_json(path: Path) -> Any:
    """Parse a JSON label file, without the large fields that no reader uses."""
    try:
        return json.loads(read_json_bytes(path), object_hook=_drop_unused_fields)
    except UnicodeDecodeError as error:
        raise MediaError(path, _ENCODING_MESSAGE) from error
    except (ValueError, RecursionError) as error:
        raise MediaError(path, f"is not valid JSON ({error})") from error


def check_encoding(content: str | bytes) -> None:
    """Raise `ValueError` if `content`, which is raw or from `read_lines`, is not valid UTF-8."""
    try:
        content.decode() if isinstance(content, bytes) else content.encode()
    except UnicodeError:
        raise ValueError(_ENCODING_MESSAGE) from None


def enumerate_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the location, such as "line 3", and the stripped text of each line that is not blank or a comment."""
    for line_number, line in enumerate(read_lines(path), 1):
        if (text := line.strip()) and not text.startswith("#"):
            yield f"line {line_number}", text


def normalize_name(name: str) -> str:
    """Return a key that ignores case and Unicode composition: macOS decomposes accents in file names."""
    return unicodedata.normalize("NFKC", name).casefold()


def infer_decimal_separator(values: Iterable[str], default: str | None) -> str | None:
    """Return "." or "," if only that separator fits some of `values`, `None` if they conflict, or else `default`."""
    matches = ([key for key, pattern in _NUMBER_PATTERNS.items() if pattern.fullmatch(value)] for value in values)
    separators = {keys[0] for keys in matches if len(keys) == 1}
    return default if not separators else separators.pop() if len(separators) == 1 else None


def parse_number(value: object, decimal_separator: str | None = None) -> float:
    """Parse a finite number.

    Args:
        decimal_separator: "." or ",". If it is unknown, digit grouping is rejected, and so is the ambiguous 1,234.
    """
    text = str(value).strip().replace("−", "-")
    if decimal_separator and _NUMBER_PATTERNS[decimal_separator].fullmatch(text):
        text = re.sub(rf"[^-+\deE{decimal_separator}]", "", text).replace(",", ".")
    integer, _, fraction = text.partition(",")
    try:
        number = float(text if len(fraction) == 3 and integer != "0" else text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not abs(number) <= _MAX_MAGNITUDE:
        check_encoding(text)
        raise ValueError(f"{text[:40]!r} is not a plain number, such as 1234.5")
    return number


def _drop_unused_fields(fields: dict[str, Any]) -> dict[str, Any]:
    for key in ("segmentation", "keypoints", "imageData"):
        fields.pop(key, None)
    return fields
