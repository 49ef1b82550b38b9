"""Detection records as JSON Lines or CSV, appended one whole frame at a time."""

import csv
import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from itertools import accumulate, groupby
from pathlib import Path
from shutil import copymode
from typing import Any, NamedTuple

import numpy as np

from sidelong import Detections, write_atomically
from sidelong.app.errors import MediaError, format_path, wrap_errors, wrap_stdout_errors
from sidelong.app.masks.keyframes import NO_TRACK_ID
from sidelong.app.sources.frame import Frame

type Record = dict[str, Any]

LANDMARK_COLUMNS = [f"{point}_{axis}" for point in ("eye1", "eye2", "nose", "mouth1", "mouth2") for axis in "xy"]
_FRAME_COLUMNS = ["source", "frame", "time", "width", "height"]
_BOX_COLUMNS = ["x1", "y1", "x2", "y2"]
_COLUMNS = [*_FRAME_COLUMNS, *_BOX_COLUMNS, "score", "yaw", "pitch", "roll", "view", "track_id", *LANDMARK_COLUMNS]
_CSV_HEADER = ",".join(_COLUMNS).encode() + b"\n"
_JSON_PREFIX = b'{"source": '
_FORMULA_PREFIXES = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # East Asian locales accept the full-width forms too
_CSV_SEPARATOR_PATTERN = re.compile(r'[,;|"\s]')  # a spreadsheet's separator depends on its locale


def build_record(source_name: str, frame: Frame, faces: Detections) -> Record:
    """Return the JSON-serializable record of `frame`. Scores have 4 decimals; pixels and degrees have 1."""
    width, height = frame.size
    values = source_name, frame.index, round(frame.time, 6), width, height
    face_records = [{name: _round_field(name, value) for name, value in face._asdict().items()} for face in faces]
    return dict(zip(_FRAME_COLUMNS, values, strict=True), faces=face_records)


def _round_field(name: str, value: Any) -> Any:
    if name == "track_id":
        return None if value == NO_TRACK_ID else value
    if isinstance(value, float | np.ndarray):
        if np.isnan(value).any():  # the pose of a manual mask
            return None
        return (np.asarray(value, float).round(4 if name == "score" else 1) + 0.0).tolist()  # + 0.0 turns -0.0 into 0.0
    return value


def _encode_json(record: Record) -> bytes:
    # Bytes of a name that are not UTF-8 become \udcXX, which Python decodes to the same path.
    return json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def _encode_csv(record: Record) -> bytes:
    source_name = format_path(record["source"])
    if source_name.lstrip().startswith(_FORMULA_PREFIXES):
        source_name = f"./{source_name}"  # the same path, but not a spreadsheet formula
    if _CSV_SEPARATOR_PATTERN.search(source_name):  # the csv module quotes only for its own separator
        source_name = '"' + source_name.replace('"', '""') + '"'
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS[1:], extrasaction="ignore", lineterminator="\n")
    for face in record["faces"] or [{}]:
        box = zip(_BOX_COLUMNS, face.get("xyxy", []), strict=False)
        landmarks = zip(LANDMARK_COLUMNS, np.ravel(face.get("landmarks") or []).tolist(), strict=False)
        text.write(f"{source_name},")
        writer.writerow(record | face | dict(box) | dict(landmarks))
    return text.getvalue().encode()


class _RecordFormat(NamedTuple):
    header: bytes
    signature: bytes  # the first bytes of every file in this format
    encode_record: Callable[[Record], bytes]
    extract_key: Callable[[bytes], bytes]  # the part of a line that names its source
    decode_key: Callable[[bytes], str]


_JSON = _RecordFormat(
    b"",
    _JSON_PREFIX,
    _encode_json,
    lambda line: line.partition(b', "frame": ')[0],
    lambda key: str(json.loads(key.removeprefix(_JSON_PREFIX))),
)
_CSV = _RecordFormat(
    _CSV_HEADER,
    _CSV_HEADER,
    _encode_csv,
    lambda line: line.rsplit(b",", len(_COLUMNS) - 1)[0],
    lambda key: "".join(next(csv.reader([key.decode()]), [])),
)
RECORD_FORMATS = {".jsonl": _JSON, ".ndjson": _JSON, ".csv": _CSV}


def is_record_file(path: Path) -> bool:
    """Whether the existing file `path` is empty, or starts as `sidelong detect` starts a file with its suffix."""
    signature = RECORD_FORMATS[path.suffix.lower()].signature
    with wrap_errors(path), path.open("rb") as file:
        return signature.startswith(file.read(len(signature)))


def print_record(record: Record) -> None:
    """Write `record` to stdout as one JSON line."""
    with wrap_stdout_errors():
        sys.stdout.buffer.write(_encode_json(record))
        sys.stdout.buffer.flush()


class _Span(NamedTuple):
    """The consecutive lines of one source: its name as stored, and their byte range."""

    stored_name: str
    start: int
    end: int


class RecordFile:
    """A record file, opened by the first write: a run that produces no record leaves an existing file intact."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._format = RECORD_FORMATS[path.suffix.lower()]
        self._file: io.FileIO | None = None
        self._valid_size = 0  # bytes, up to the end of the last complete record
        self._spans_to_keep: list[_Span] | None = None  # set if the first write must remove other spans

    def resume_sources(self, source_names: Iterable[str], is_unchanged: Callable[[str], bool]) -> set[str]:
        """Continue the existing file, and return those of `source_names` whose records are kept.

        The first write removes the records of the other `source_names`: those that fail `is_unchanged`, and the last
        source of the file, which may be truncated.

        Raises:
            MediaError: The file is not a record file of these sources.
        """
        if not self.path.exists():
            return set()
        if not is_record_file(self.path):
            raise MediaError(self.path, "was not written by `sidelong detect`, so it cannot be resumed")
        spans = self._read_spans()
        stored_names = {span.stored_name for span in spans}
        sources = {self._get_stored_name(name): name for name in source_names}
        with wrap_errors(self.path, ValueError):
            other_paths = {os.path.realpath(name) for name in stored_names - sources.keys()}
        if other_paths and any(os.path.realpath(sources[key]) in other_paths for key in sources.keys() - stored_names):
            raise MediaError(self.path, "has these sources under other paths; name them as the first run did")
        if not spans:
            return set()
        if not (recorded := stored_names & sources.keys()):
            raise MediaError(self.path, "has no record of these sources; name them as the first run did")
        stale = {key for key in recorded if key == spans[-1].stored_name or not is_unchanged(sources[key])}
        kept_spans = [span for span in spans if span.stored_name not in stale]
        self._valid_size = len(self._format.header) + sum(span.end - span.start for span in kept_spans)
        if kept_spans != spans[: len(kept_spans)]:  # otherwise truncation is enough
            self._spans_to_keep = kept_spans
        return {sources[key] for key in recorded - stale}

    def sort_sources(self, source_names: Iterable[str]) -> None:
        """After `close`, put the records in the order of `source_names`. Any other source follows its predecessor."""
        if self._file:
            indexes = {self._get_stored_name(name): index for index, name in enumerate(source_names)}
            spans = self._read_spans()
            ranks = accumulate(spans, lambda rank, span: indexes.get(span.stored_name, rank), initial=-1)
            ranked = sorted(zip(list(ranks)[1:], spans, strict=True), key=lambda pair: pair[0])
            if (sorted_spans := [span for _, span in ranked]) != spans:
                self._rewrite_file(sorted_spans)

    def write_record(self, record: Record) -> None:
        """Append `record`. If the write fails, as on a full disk, the partial record is removed."""
        data = (b"" if self._valid_size else self._format.header) + self._format.encode_record(record)
        with wrap_errors(self.path):
            file = self._file or self._open_file()
            try:
                while data:
                    data = data[file.write(data) :]
                self._valid_size = file.tell()
            except BaseException:
                file.truncate(self._valid_size)
                raise

    def close(self) -> None:
        """Close the file, if it was opened."""
        if self._file:
            self._file.close()

    def _open_file(self) -> io.FileIO:
        if self._spans_to_keep:
            self._rewrite_file(self._spans_to_keep)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self.path.open("ab", buffering=0)
        self._file.truncate(self._valid_size)
        self._file.seek(0, os.SEEK_END)
        return self._file

    def _get_stored_name(self, source_name: str) -> str:
        line = self._format.encode_record({"source": source_name, "frame": 0, "faces": []})
        return self._format.decode_key(self._format.extract_key(line))

    def _read_spans(self) -> list[_Span]:
        spans = []
        with wrap_errors(self.path, ValueError, csv.Error), self.path.open("rb") as file:
            start = file.seek(len(self._format.header))
            for key, lines in groupby((line for line in file if line.endswith(b"\n")), self._format.extract_key):
                spans.append(_Span(self._format.decode_key(key), start, start := start + sum(map(len, lines))))
        return spans

    def _rewrite_file(self, spans: list[_Span]) -> None:
        path = self.path.resolve()
        with wrap_errors(self.path), write_atomically(path) as output, path.open("rb") as file:
            copymode(path, output.name)
            output.write(self._format.header)
            for span in spans:
                file.seek(span.start)
                while file.tell() < span.end and (line := file.readline()):
                    output.write(line)
