"""Map input files to output files. Conflicts are detected before any file is processed."""

import os
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from sidelong.app.batch.manifest import DirectoryManifest
from sidelong.app.errors import MediaError, UsageError, format_path, wrap_errors
from sidelong.app.files import check_output_path, get_file_id, stat_if_exists, walk_directory
from sidelong.app.masks.mask_file import MASK_FILE_SUFFIX, is_mask_file_name
from sidelong.app.sinks import VIDEO_FORMATS
from sidelong.app.sinks.images import IMAGE_OUTPUT_SUFFIXES
from sidelong.app.sinks.records import RECORD_FORMATS, is_record_file
from sidelong.app.sources.images import IMAGE_SUFFIXES, VIDEO_SUFFIXES, is_image

OUTPUT_SUFFIXES = (*IMAGE_OUTPUT_SUFFIXES, *VIDEO_FORMATS)


@dataclass(frozen=True)
class Outputs:
    """The destinations of an export. If all paths are None, records go to stdout.

    Attributes:
        records_path: A JSON Lines or CSV file.
        media_path: An image, a video, or a directory for both.
        directory: `media_path` if it is a directory, else None.
        force: Whether existing files may be replaced.
        resume: Whether to keep the results of an earlier run.
        masks_path: A mask file.
        checkpoint: Whether a long search saves its progress beside the outputs.
    """

    records_path: Path | None = None
    media_path: Path | None = None
    directory: Path | None = None
    force: bool = False
    resume: bool = False
    masks_path: Path | None = None
    checkpoint: bool = False

    @classmethod
    def from_names(cls, *names: str | Path, force: bool = False, resume: bool = False) -> Outputs:
        """Classify each of `names` by its suffix. Raises `UsageError` for an unknown suffix or a repeated type."""
        records_paths: list[Path] = []
        masks_paths: list[Path] = []
        media_paths, directory = [], None
        suffixes = [*RECORD_FORMATS, MASK_FILE_SUFFIX, *OUTPUT_SUFFIXES]
        for name in names:
            path, suffix = Path(name), Path(name).suffix.lower()
            if name == "-":
                raise UsageError("records go to standard output where there is no --output")
            if not suffix or os.fspath(name).endswith(("/", os.sep)) or path.is_dir():
                media_paths.append(directory := path)
            elif is_mask_file_name(path.name):
                masks_paths.append(path)
            elif suffix in suffixes:
                (records_paths if suffix in RECORD_FORMATS else media_paths).append(path)
            else:
                expected = f"one of {' '.join(suffixes)}, or in / for a directory"
                raise UsageError(f"{format_path(name)}: an output's name ends in {expected}")
        if max(map(len, path_lists := (records_paths, media_paths, masks_paths))) > 1:
            raise UsageError("give at most one output for records, one for masks, and one for images or video")
        records_path, media_path, masks_path = (paths[0] if paths else None for paths in path_lists)
        return cls(records_path, media_path, directory, force, resume, masks_path)


class InputFile(NamedTuple):
    """One input, stored as strings: in a large batch, `Path` objects would take several times the memory."""

    directory: str
    name: str  # relative to `directory`, and to the output directory
    output_prefix: str = ""  # separates the outputs of several source directories

    @property
    def path(self) -> Path:
        return Path(self.directory, self.name)

    @property
    def source_name(self) -> str:
        """The `source` field of its records."""
        return str(self.path)

    @property
    def mask_name(self) -> str:
        """Its name in a mask file."""
        return Path(self.output_prefix + self.name).as_posix()


class BatchPlan:
    """The input files of `sources`, and their outputs.

    Attributes:
        files: In order, with directories expanded and duplicates removed.
        errors: One for each empty or unreadable directory.
        manifest: That of the output directory, if there is one.

    Raises:
        MediaError: An output may not be written.
        UsageError: Several inputs would share one output file.
    """

    def __init__(self, sources: Sequence[Path], outputs: Outputs) -> None:
        self._outputs = outputs
        self._reserved_names: set[str] = set()
        self._folded_names: set[str] = set()
        self._source_roots: list[Path] = []
        self.manifest = DirectoryManifest(outputs.directory) if outputs.directory else None
        self.errors: list[MediaError] = []
        self.files = [file for source in sources for file in self._expand_source(source, len(sources) > 1)]
        if len(sources) > 1:
            self.files = list({file.source_name: file for file in self.files}.values())
        if outputs.media_path and not outputs.directory and (file_count := len(self.files)) > 1:
            raise UsageError(f"{format_path(outputs.media_path)}: {file_count} files need an output directory")
        if outputs.records_path:
            self._check_output(outputs.records_path, is_record_file)
        if outputs.masks_path:
            self._check_output(outputs.masks_path, lambda _: True)
        if outputs.directory:
            if stat_if_exists(outputs.directory) and not outputs.directory.is_dir():
                raise MediaError(outputs.directory, "is a file, not a directory")
            for file in self.files:
                self._reserve_output(outputs.directory, file, _has_image_suffix(file))

    def resolve_output_path(self, file: InputFile) -> Path | None:
        """Return the image or video to write for `file`, if any. The content of `file` decides which it is."""
        if (output_path := self._outputs.media_path) is None:
            return None
        is_still = is_image(file.path)
        if self._outputs.directory:
            if is_still != _has_image_suffix(file):
                self._reserve_output(output_path, file, is_still)
            return output_path / _get_output_name(file, is_still)
        if output_path.suffix.lower() not in (suffixes := _get_output_suffixes(is_still)):
            kind = "an image" if is_still else "a video"
            raise MediaError(file.path, f"is {kind}, so its output's name must end in one of {' '.join(suffixes)}")
        self._check_output(output_path, lambda _: False)
        return output_path

    def get_expected_output(self, directory: Path, file: InputFile) -> Path:
        """Return the output of `file` in `directory`, judging its type by its suffix."""
        return directory / _get_output_name(file, _has_image_suffix(file))

    def is_under_source(self, path: Path) -> bool:
        """Whether `path` is under a source directory, where any file may be an original."""
        parent = Path(os.path.realpath(path.parent))
        return any(map(parent.is_relative_to, self._source_roots))

    def _reserve_output(self, directory: Path, file: InputFile, is_still: bool) -> None:
        name = _get_output_name(file, is_still)
        folded_name = unicodedata.normalize("NFC", name).casefold()
        if name in self._reserved_names or (folded_name in self._folded_names and self._ignores_case):
            raise MediaError(directory / name, f"would be the output of both {format_path(file.path)} and another file")
        self._reserved_names.add(name)
        self._folded_names.add(folded_name)
        self._check_output(directory / name, self._is_own_output)

    def _is_own_output(self, path: Path) -> bool:
        """With `resume`, an incomplete output passes too: it is verified, and never replaced."""
        assert self.manifest
        return self.manifest.is_own_file(path) or (self._outputs.resume and self.manifest.is_incomplete(path))

    def _is_earlier_output(self, path: Path, output_root: Path) -> bool:
        if not (self.manifest and path.is_relative_to(output_root)):
            return False
        path = self.manifest.directory / path.relative_to(output_root)
        return self.manifest.is_own_file(path) or self.manifest.is_incomplete(path)

    def _check_output(self, path: Path, is_own_file: Callable[[Path], bool]) -> None:
        if not stat_if_exists(path):
            return
        if get_file_id(path) in self._input_ids:
            raise MediaError(path, "is an input, and an input is never replaced")
        if path.is_file() and self.is_under_source(path) and not is_own_file(path):
            raise MediaError(path, "is under a source directory and is not a known output, so it is never replaced")
        check_output_path(path, force=self._outputs.force or self._outputs.resume, resumable=len(self.files) > 1)

    @cached_property
    def _ignores_case(self) -> bool:
        return is_case_insensitive(self._outputs.directory or Path())

    @cached_property
    def _input_ids(self) -> set[int | str | None]:
        return {get_file_id(file.path) for file in self.files}

    def _expand_source(self, source: Path, use_prefix: bool) -> list[InputFile]:
        if not source.is_dir():
            return [InputFile(str(source.parent), source.name)]
        with wrap_errors(source):
            root, output_root = source.resolve(), (self._outputs.directory or source).resolve()
        error_count = len(self.errors)
        names = walk_directory(source, IMAGE_SUFFIXES + VIDEO_SUFFIXES, self.errors.append)
        self._source_roots.append(root)
        if root in output_root.parents:
            names = (name for name in names if not self._is_earlier_output(root / name, output_root))
        directory, prefix = str(source), root.name + os.sep if use_prefix and root.name else ""
        files = [InputFile(directory, name, prefix) for name in names]
        if not files and len(self.errors) == error_count:
            self.errors.append(MediaError(source, "contains no images or videos"))
        return files


def _has_image_suffix(file: InputFile) -> bool:
    return file.name.lower().endswith(IMAGE_SUFFIXES)


def _get_output_suffixes(is_still: bool) -> tuple[str, ...]:
    return IMAGE_OUTPUT_SUFFIXES if is_still else tuple(VIDEO_FORMATS)


def _get_output_name(file: InputFile, is_still: bool) -> str:
    """A suffix is appended, not substituted, because `a.heic` and `a.jpg` often share a directory."""
    suffixes = _get_output_suffixes(is_still)
    keeps_name = file.name.lower().endswith(suffixes) and not file.name.lower().endswith(".webm")  # VP9 is slow
    return file.output_prefix + file.name + ("" if keeps_name else suffixes[0])


def is_case_insensitive(directory: Path) -> bool:
    """Whether the file system of `directory`, which may not exist yet, ignores letter case."""
    with wrap_errors(directory):
        parent = next(path for path in (directory, *directory.absolute().parents) if path.is_dir())
        with NamedTemporaryFile(prefix=".sidelong-", dir=parent) as probe:
            return Path(parent, Path(probe.name).name.upper()).exists()
