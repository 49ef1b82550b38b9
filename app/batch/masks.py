"""The mask files of a batch: the one that it renders, and the one that it writes."""

import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from sidelong.app.batch.plan import BatchPlan, InputFile, Outputs
from sidelong.app.batch.tasks import Task
from sidelong.app.errors import MediaError, format_path
from sidelong.app.files import check_output_path
from sidelong.app.masks.mask_file import read_mask_file, write_mask_file
from sidelong.app.masks.track import MaskTrack
from sidelong.app.pipeline.processor import FrameProcessor

_MIN_SAVE_INTERVAL = 30.0  # seconds: the finished files whose masks a kill can lose


class SavedMasks(NamedTuple):
    """Masks to render in place of a search.

    Attributes:
        mask_tracks: By source name.
        path: The mask file, which must list every source. With None, a source that is not listed is searched.
    """

    mask_tracks: Mapping[str, MaskTrack]
    path: Path | None = None


class BatchMasks:
    """Gives each task its saved masks, and collects the masks for `outputs.masks_path`. Constructing writes nothing.

    Raises:
        MediaError: `saved` does not cover a source, or the mask file may not be written.
    """

    def __init__(self, plan: BatchPlan, outputs: Outputs, processor: FrameProcessor, saved: SavedMasks | None) -> None:
        self._path, self._time_range = outputs.masks_path, processor.video_options.time_range
        self._saved: dict[str, MaskTrack] = {}  # by `InputFile.source_name`
        self._collected: dict[str, MaskTrack] = {}  # by `InputFile.mask_name`
        self._files, self._force = plan.files, outputs.force or outputs.resume
        self._is_modified, self._save_time = False, time.monotonic()
        first_path = outputs.masks_path or outputs.media_path or outputs.records_path
        directory = outputs.directory or (first_path and first_path.parent)
        self._checkpoint_directory = directory if outputs.checkpoint else None
        if self._path or saved:
            for name, count in Counter(file.mask_name for file in plan.files).items():
                if count > 1:
                    raise MediaError(name, f"is the name of {count} sources, which a mask file cannot tell apart")
        if saved:
            if self._path and saved.path:
                check_output_path(self._path, force=True, inputs=[saved.path])
            self._match_saved_masks(saved)
        elif self._path and outputs.resume and self._path.exists():
            self._resume_mask_file(self._path, processor.get_search().fingerprint, outputs.force)

    def prepare_task(self, file: InputFile, task: Task | None) -> Task | None:
        """Complete the `task` of `file`. If an earlier run finished it, return one only if its masks are missing."""
        if task is None and self._path and file.mask_name not in self._collected:
            task = Task(file.source_name, file.path, needs_records=False)
        return task and task._replace(
            mask_name=file.mask_name,
            mask_track=self._saved.get(file.source_name),
            checkpoint_directory=self._checkpoint_directory,
        )

    def add_masks(self, mask_track: MaskTrack) -> None:
        """Collect the masks of one source. A single source's are saved at once, and a batch's periodically."""
        if self._path and self._collected.get(mask_track.name) != mask_track:
            self._collected[mask_track.name], self._is_modified = mask_track, True
            if len(self._files) == 1 or time.monotonic() - self._save_time > _MIN_SAVE_INTERVAL:
                self.close()

    def close(self) -> None:
        """Write the masks collected so far, in the order of the sources."""
        if self._path and self._is_modified:
            self._is_modified = False
            names = dict.fromkeys([*(file.mask_name for file in self._files), *self._collected])
            write_mask_file(self._path, filter(None, map(self._collected.get, names)), force=self._force)
            self._force, self._save_time = True, time.monotonic()

    def _match_saved_masks(self, saved: SavedMasks) -> None:
        is_single_source = len(self._files) == len(saved.mask_tracks) == 1  # it may have been renamed
        for file in self._files:
            name = next(iter(saved.mask_tracks)) if is_single_source else file.mask_name
            if mask_track := saved.mask_tracks.get(name):
                mask_track.check_source(file.path, self._time_range)
                self._saved[file.source_name] = mask_track
            elif saved.path:
                raise MediaError(file.path, f"was not searched: {format_path(saved.path)} does not list it")

    def _resume_mask_file(self, path: Path, fingerprint: str, force: bool) -> None:
        """Keep the masks, and any edits, of each source that has not changed."""
        self._collected = read_mask_file(path)
        for file in self._files:
            if not (mask_track := self._collected.get(file.mask_name)):
                continue
            is_same_search = mask_track.search_fingerprint == fingerprint
            if not (is_same_search and mask_track.searched.contains_range(self._time_range)):
                if not force:
                    raise MediaError(path, "was begun with another model or other flags; repeat those, or add --force")
            elif not file.path.is_file():
                continue  # its masks cannot be produced again
            elif mask_track.is_source(file.path):
                self._saved[file.source_name] = mask_track
                continue
            del self._collected[file.mask_name]
