"""The mask file: JSON that holds the `MaskTrack` of each searched source. docs/masks.md specifies it."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sidelong.app.errors import MediaError
from sidelong.app.files import open_atomic, read_input
from sidelong.app.masks.keyframes import DECIMALS, KEYFRAME_DTYPE, Keyframes, Origin, round_keyframes
from sidelong.app.masks.track import MaskTrack, TimeRange, Track, TrackState

MASK_FILE_SUFFIX = ".masks.json"
FORMAT_NAME, FORMAT_VERSION = "sidelong-masks", 1

_MAX_FILE_BYTES = 2 * 10**9
_MAX_MAGNITUDE = 10**7  # of pixels and seconds
_STATES = {"masked": TrackState.MASKED, "kept": TrackState.KEPT, "removed": TrackState.REMOVED}
_ORIGINS = {"detected": Origin.DETECTED, "interpolated": Origin.INTERPOLATED, "manual": Origin.MANUAL}
_REQUIRED = object()

type _Parser = Callable[[Any, str], Any]  # takes a JSON value and its location, and raises ValueError


class _Key(NamedTuple):
    field_name: str
    parse_value: _Parser
    default: Any = _REQUIRED


def _make_parser(expected: str, is_valid: Callable[[Any], Any], convert: Callable[[Any], Any] | None = None) -> _Parser:
    def parse_value(value: Any, location: str) -> Any:
        if not is_valid(value):
            raise ValueError(f"{location} must be {expected}, got {json.dumps(value)[:60]}")
        return convert(value) if convert else value

    return parse_value


def _make_choice_parser(choices: Mapping[str, Any]) -> _Parser:
    return _make_parser(f"one of {', '.join(choices)}", lambda value: value in list(choices), choices.get)


def _make_list_parser(parse_item: _Parser, convert: Callable[[list[Any]], Any] = tuple) -> _Parser:
    check_list = _make_parser("a list", lambda value: isinstance(value, list))
    return lambda value, location: convert(
        [parse_item(item, f"{location}[{index}]") for index, item in enumerate(check_list(value, location))]
    )


def _make_object_parser(keys: Mapping[str, _Key], create: Callable[..., Any]) -> _Parser:
    check_object = _make_parser("an object", lambda value: isinstance(value, dict))

    def parse_object(value: Any, location: str) -> Any:
        if unknown_keys := check_object(value, location).keys() - keys.keys():  # a misspelled key could hide a mask
            raise ValueError(f"{location} has the unknown key {json.dumps(min(unknown_keys))}")
        fields = {}
        for key, (field_name, parse_value, default) in keys.items():
            if key not in value and default is _REQUIRED:
                raise ValueError(f'{location} lacks the key "{key}"')
            fields[field_name] = parse_value(value[key], f"{location}.{key}") if key in value else default
        try:
            return create(**fields)
        except ValueError as error:
            raise ValueError(f"{location}: {error}") from error

    return parse_object


def _is_number(value: Any, low: float = -_MAX_MAGNITUDE, high: float = _MAX_MAGNITUDE) -> bool:
    return type(value) in (int, float) and low <= value <= high


def _is_positive_integer(value: Any) -> bool:
    return type(value) is int and 0 < value < 2**31


def _is_list(value: Any, length: int, is_item: Callable[[Any], bool] = _is_number) -> bool:
    return isinstance(value, list) and len(value) == length and all(map(is_item, value))


def _create_time_range(start: float, end: float | None) -> TimeRange:
    if end is not None and end < start:
        raise ValueError(f"end must not precede start, got {start:g} and {end:g}")
    return TimeRange(start, math.inf if end is None else end)


def _create_mask_track(tracks: tuple[Track, ...], **fields: Any) -> MaskTrack:
    _check_unique("track id", (track.id for track in tracks))
    return MaskTrack(tracks=tuple(sorted(tracks, key=lambda track: track.id)), **fields)


def _check_unique(description: str, values: Iterable[Any]) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"the {description} {json.dumps(value)} occurs {count} times")


_parse_text = _make_parser("a string", lambda value: isinstance(value, str))
_parse_time = _make_parser("a time of 0 seconds or more", lambda value: _is_number(value, 0))
_parse_end = _make_parser("a time of 0 seconds or more, or null", lambda value: value is None or _is_number(value, 0))
_parse_angle = _make_parser("a number of degrees", _is_number)
_parse_count = _make_parser("a positive integer", _is_positive_integer)
_parse_points = _make_parser("5 pairs of numbers", lambda value: _is_list(value, 5, lambda point: _is_list(point, 2)))
_parse_size = _make_parser("2 positive integers", lambda value: _is_list(value, 2, _is_positive_integer), tuple)
_parse_hash = _make_parser("64 hexadecimal digits", lambda value: re.fullmatch("[0-9a-f]{64}", str(value)))

# The file format. Released keys never change.
_KEYFRAME_KEYS = {
    "time": _Key("time", _parse_time),
    "origin": _Key("origin", _make_choice_parser(_ORIGINS), Origin.MANUAL),
    "gap_after": _Key("gap_after", _make_parser("true or false", lambda value: isinstance(value, bool)), False),
    "xyxy": _Key("xyxy", _make_parser("4 numbers", lambda value: _is_list(value, 4))),
    "score": _Key("score", _make_parser("a number from 0 to 1", lambda value: _is_number(value, 0, 1)), 1),
    "yaw": _Key("yaw", _parse_angle, math.nan),
    "pitch": _Key("pitch", _parse_angle, math.nan),
    "roll": _Key("roll", _parse_angle, math.nan),
    "landmarks": _Key("landmarks", _parse_points, math.nan),
}
_parse_keyframes = _make_list_parser(
    _make_object_parser(_KEYFRAME_KEYS, lambda **fields: tuple(fields[name] for name in KEYFRAME_DTYPE.names or ())),
    lambda rows: round_keyframes(np.array(rows, KEYFRAME_DTYPE)),
)
_RANGE_KEYS = {"start": _Key("start", _parse_time), "end": _Key("end", _parse_end)}
_parse_range = _make_object_parser(_RANGE_KEYS, _create_time_range)
_TRACK_KEYS = {
    "id": _Key("id", _parse_count),
    "state": _Key("state", _make_choice_parser(_STATES)),
    "keyframes": _Key("keyframes", _parse_keyframes),
}
_SOURCE_KEYS = {
    "name": _Key("name", _parse_text),
    "sha256": _Key("sha256", _parse_hash),
    "size": _Key("size", _parse_size),
    "searched": _Key("searched", _parse_range),
    "frame_count": _Key("frame_count", _parse_count),
    "search_fingerprint": _Key("search_fingerprint", _parse_text, ""),
    "muted": _Key("muted", _make_list_parser(_parse_range), ()),
    "cuts": _Key("cut_times", _make_list_parser(_parse_time), ()),
    "tracks": _Key("tracks", _make_list_parser(_make_object_parser(_TRACK_KEYS, Track))),
    "dropped": _Key("dropped", _parse_keyframes, _parse_keyframes([], "")),
}
_parse_sources = _make_list_parser(_make_object_parser(_SOURCE_KEYS, _create_mask_track))


def is_mask_file_name(name: str) -> bool:
    """Whether the file name `name` is that of a mask file."""
    return f".{name.lower()}".endswith(MASK_FILE_SUFFIX)


def read_mask_file(path: Path) -> dict[str, MaskTrack]:
    """Return the masks in `path` by source name, or raise a `MediaError` that names the invalid value."""
    try:
        document = json.loads(read_input(path, _MAX_FILE_BYTES, "a mask file"))
    except (ValueError, RecursionError) as error:
        raise MediaError(path, f"is not valid JSON ({error})") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise MediaError(path, f'is not a mask file: its "format" must be "{FORMAT_NAME}"')
    if not _is_positive_integer(version := document.get("version", 0)) or version > FORMAT_VERSION:
        raise MediaError(path, f"version must be {FORMAT_VERSION} for this release, got {json.dumps(version)[:60]}")
    try:
        mask_tracks = _parse_sources(document.get("sources"), "sources")
        _check_unique("source name", (mask_track.name for mask_track in mask_tracks))
    except ValueError as error:
        raise MediaError(path, str(error)) from error
    return {mask_track.name: mask_track for mask_track in mask_tracks}


def write_mask_file(path: Path, mask_tracks: Iterable[MaskTrack], *, force: bool = False) -> None:
    """Write `mask_tracks` atomically, one keyframe per line. `force` allows replacing an existing file.

    Raises:
        MediaError: `path` may not or cannot be written.
    """
    document = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "sources": list(mask_tracks)}
    with open_atomic(path, force=force) as file:
        file.writelines(text.encode(errors="backslashreplace") for text in _encode_value(document, "\n"))
        file.write(b"\n")


def _encode_value(value: Any, line_break: str) -> Iterator[str]:
    """Yield the JSON text of `value` in parts, so that a long video's is never in memory."""
    if isinstance(value, MaskTrack | Track):
        keys = _TRACK_KEYS if isinstance(value, Track) else _SOURCE_KEYS
        value = {key: getattr(value, field_name) for key, (field_name, *_) in keys.items()}
    inner_break = line_break + "  "
    if isinstance(value, dict):
        for index, (key, item) in enumerate(value.items()):
            yield f'{"," if index else "{"}{inner_break}"{key}": '
            yield from _encode_value(item, inner_break)
        yield line_break + "}"
    elif isinstance(value, np.ndarray) and len(value):
        yield f"[{inner_break}{f',{inner_break}'.join(_encode_keyframes(value))}{line_break}]"
    elif isinstance(value, TimeRange):
        end = value.end if value.end < math.inf else None
        yield json.dumps(dict(zip(_RANGE_KEYS, (value.start, end), strict=True)))
    elif isinstance(value, list | tuple) and value and not isinstance(value[0], int | float):
        for index, item in enumerate(value):
            yield ("," if index else "[") + inner_break
            yield from _encode_value(item, inner_break)
        yield line_break + "]"
    elif isinstance(value, TrackState):
        yield json.dumps(next(name for name, state in _STATES.items() if state is value))
    else:
        yield json.dumps(value, ensure_ascii=False, default=list)


def _encode_keyframes(keyframes: Keyframes) -> Iterator[str]:
    """Yield one JSON object per keyframe, without the keys that are unknown or false."""
    origin_names = {origin: name for name, origin in _ORIGINS.items()}
    columns: dict[str, list[Any]] = {}
    for key, (name, *_) in _KEYFRAME_KEYS.items():
        column = keyframes[name]
        if name in DECIMALS:
            is_unknown = np.isnan(column).reshape(len(column), -1).any(1)
            values = column.astype(float).round(DECIMALS[name]).tolist()
            columns[key] = [None if unknown else value for value, unknown in zip(values, is_unknown, strict=True)]
        else:
            columns[key] = [origin_names[value] if name == "origin" else value or None for value in column.tolist()]
    for row in zip(*columns.values(), strict=True):
        yield json.dumps({key: value for key, value in zip(columns, row, strict=True) if value is not None})
