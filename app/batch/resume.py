"""Decide which files of a batch remain to be processed, and record those that finish in the manifests."""

import os
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from sidelong import create_stale_file_remover
from sidelong.app.batch.manifest import (
    MANIFEST_NAME,
    NO_STATE,
    DirectoryManifest,
    Manifest,
    ManifestEntry,
    get_file_state,
    hash_text,
)
from sidelong.app.batch.plan import OUTPUT_SUFFIXES, BatchPlan, InputFile, Outputs
from sidelong.app.batch.tasks import Task
from sidelong.app.errors import MediaError, format_path, wrap_errors
from sidelong.app.files import walk_directory
from sidelong.app.pipeline.processor import FrameProcessor
from sidelong.app.sinks.records import RecordFile

_OTHER_SETTINGS = "was begun with another model or other flags; repeat those, or add --force"


def check_no_masked_files(*directories: Path) -> None:
    """Raise `MediaError` if the manifest of one of `directories`, or of an ancestor, lists an existing masked file."""
    given_paths = {Path(os.path.realpath(directory)): directory for directory in directories}
    for directory in dict.fromkeys(ancestor for path in given_paths for ancestor in (path, *path.parents)):
        manifest = DirectoryManifest(given_paths.get(directory, directory))
        if any(entry.mode == "masked" for entry in manifest.entries.values()):
            for name in walk_directory(directory, OUTPUT_SUFFIXES):
                if (entry := manifest.get_entry(Path(name).as_posix())) and entry.mode == "masked":
                    cause = f"contains masked files, such as {format_path(name)}; add --blur, or use another directory"
                    raise MediaError(manifest.directory, cause)


class ResumeState:
    """The finished and remaining work of a batch. The constructor writes nothing.

    Raises:
        MediaError: The batch conflicts with the existing outputs.
    """

    def __init__(
        self, plan: BatchPlan, outputs: Outputs, processor: FrameProcessor, records: RecordFile | None
    ) -> None:
        self._plan, self._outputs, self._records = plan, outputs, records
        self._mode = "masked" if processor.blur else "plain"
        self._fingerprint = hash_text(processor.compute_fingerprint()) if records or plan.manifest else ""
        self._recorded_sources: Container[str] = ()
        self._remove_stale_files: Callable[[Path], None] = lambda _: None
        # By source name: each unfinished task, its entry if it succeeds, and the state of its output before it ran.
        self._running: dict[str, tuple[Task, ManifestEntry, str]] = {}
        self._records_manifest: Manifest | None = None
        self._is_records_manifest_stale = records is not None
        if records:
            self._records_manifest = Manifest(records.path.with_name(f"{MANIFEST_NAME}-{hash_text(records.path.name)}"))
            if outputs.resume:
                self._resume_records(records, self._records_manifest)
        if outputs.directory and outputs.resume:
            for file in plan.files:
                self._choose_action(plan.get_expected_output(outputs.directory, file), self._create_entry(file))
            with wrap_errors(outputs.directory):
                self._remove_stale_files = create_stale_file_remover(outputs.directory)
        if outputs.media_path and not (processor.blur or outputs.force):
            directory = outputs.directory or outputs.media_path.parent
            paths = (plan.get_expected_output(directory, file) for file in plan.files if outputs.directory)
            check_no_masked_files(directory, *{path.parent for path in paths})

    def generate_tasks(self, needs_records: bool) -> Iterator[Task | None]:
        """Yield a task for each file of the plan, or None if an earlier run finished the file."""
        for file in self._plan.files:
            try:
                yield self._create_task(file, needs_records and file.source_name not in self._recorded_sources)
            except MediaError as error:
                yield Task(file.source_name, file.path, planning_error=error)

    def mark_records_started(self) -> None:
        """Call before writing a record. If the record file is being replaced, this deletes its manifest."""
        if self._records_manifest and self._is_records_manifest_stale:
            self._is_records_manifest_stale = False
            with wrap_errors(self._records_manifest.path), suppress(FileNotFoundError, NotADirectoryError):
                self._records_manifest.path.unlink()

    def mark_task_finished(self, source_name: str, succeeded: bool) -> None:
        """Record what the task for `source_name` wrote. Unless it `succeeded`, a resumed batch runs it again."""
        if source_name not in self._running:
            return
        task, entry, previous_state = self._running[source_name]
        if (manifest := self._plan.manifest) and task.output_path:
            output_path = Path(task.output_path)
            if (state := get_file_state(output_path)) != previous_state or succeeded:
                input_state = entry.input_state if succeeded else NO_STATE
                manifest.append_entry(
                    manifest.get_name(output_path), entry._replace(input_state=input_state, output_state=state)
                )
        # A single source needs no entry: the last source of a record file is always processed again.
        if self._records_manifest and task.needs_records and succeeded and len(self._plan.files) > 1:
            self._records_manifest.append_entry(source_name, entry)
        del self._running[source_name]

    def mark_batch_finished(self) -> None:
        """Restore the order of the records, which a resumed batch appended."""
        if self._records and self._outputs.resume:
            self._records.sort_sources(file.source_name for file in self._plan.files)

    def close(self) -> None:
        """Record the outputs of tasks whose results were never collected. Call after the workers have stopped."""
        with suppress(MediaError):  # do not mask the error that ended the batch
            for source_name in list(self._running):
                self.mark_task_finished(source_name, succeeded=False)

    def _create_entry(self, file: InputFile) -> ManifestEntry:
        input_id = hash_text(os.path.realpath(file.path))
        return ManifestEntry(self._mode, self._fingerprint, input_id, get_file_state(file.path))

    def _resume_records(self, records: RecordFile, manifest: Manifest) -> None:
        fingerprints = {entry.fingerprint for entry in manifest.entries.values()} if records.path.exists() else set()
        if fingerprints != {self._fingerprint}:
            if self._outputs.force:
                return
            if fingerprints:
                raise MediaError(records.path, _OTHER_SETTINGS)

        def is_unchanged(source_name: str) -> bool:
            # The records of a missing input are kept, since they cannot be produced again.
            state, entry = get_file_state(Path(source_name)), manifest.get_entry(source_name)
            return entry is not None and state in (entry.input_state, NO_STATE)

        self._recorded_sources = records.resume_sources((file.source_name for file in self._plan.files), is_unchanged)
        self._is_records_manifest_stale = not fingerprints

    def _choose_action(self, path: Path, new_entry: ManifestEntry) -> Literal["write", "replace", "verify", "keep"]:
        """Decide what `--resume` does with the output `path`."""
        if not path.exists():
            return "write"
        manifest, force = self._plan.manifest, self._outputs.force
        if manifest is None:
            return "replace" if force else "verify"
        is_own_file = manifest.is_own_file(path)
        entry = manifest.get_entry(manifest.get_name(path))
        conflict = None
        if entry and entry.fingerprint != new_entry.fingerprint:
            conflict = MediaError(manifest.directory, _OTHER_SETTINGS)
        elif entry and entry.input_id != new_entry.input_id and entry.input_state != new_entry.input_state:
            conflict = MediaError(path, "is the output of another input; add --force to replace it")
        elif entry and is_own_file:
            return "keep" if entry.input_state == new_entry.input_state != NO_STATE else "replace"
        elif not manifest.entries and self._mode != "masked":  # the existing files may be masked
            conflict = MediaError(manifest.directory, "has no manifest, so its flags are unknown; add --force")
        if force and (is_own_file or not self._plan.is_under_source(path)):
            return "replace"
        if conflict:
            raise conflict
        return "verify"

    def _create_task(self, file: InputFile, needs_records: bool) -> Task | None:
        entry, output_path = self._create_entry(file), self._plan.resolve_output_path(file)
        action = "write"
        if output_path and self._outputs.resume:
            with wrap_errors(output_path):
                self._remove_stale_files(output_path)
            if (action := self._choose_action(output_path, entry)) == "keep":
                output_path = None
        if not (output_path or needs_records):
            return None
        output_state = get_file_state(output_path) if output_path else NO_STATE
        if (manifest := self._plan.manifest) and output_path and action != "verify" and len(self._plan.files) > 1:
            # Written ahead, so that the settings of a file are known even if the process is killed just after it.
            own_state = output_state if manifest.is_own_file(output_path) else NO_STATE
            manifest.append_entry(
                manifest.get_name(output_path), entry._replace(input_state=NO_STATE, output_state=own_state)
            )
        force = self._outputs.force or action == "replace"
        task = Task(file.source_name, file.path, output_path, needs_records, force, verify_only=action == "verify")
        self._running[file.source_name] = task, entry, output_state
        return task
