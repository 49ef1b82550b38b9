"""Snapshots, recordings and exports, each written on its own thread."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Self

from sidelong.app.batch.export import ExportCancelled, ExportProgress, export_files
from sidelong.app.batch.masks import SavedMasks
from sidelong.app.batch.plan import Outputs
from sidelong.app.errors import MediaError, UsageError, format_path
from sidelong.app.heap import trim_heap
from sidelong.app.pipeline.processor import FrameProcessor
from sidelong.app.pipeline.sink import FrameResult, Sink
from sidelong.app.sinks.adapters import ImageSink, VideoSink
from sidelong.app.sinks.records import RECORD_FORMATS
from sidelong.app.sinks.video import LiveRecorder
from sidelong.app.sources.slot import LatestSlot


class Notice(NamedTuple):
    """A message for the user."""

    text: str
    is_error: bool = False


class OutputTask(ABC):
    """Writes `path` on a non-daemon thread, so the process does not exit before the file is complete."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def start(self, on_finished: Callable[[OutputTask, Notice], None]) -> Self:
        """Start the thread. It calls `on_finished` with this task and its outcome."""

        def run_task() -> None:
            try:
                notice = self._write_output()
            except (MediaError, UsageError) as error:
                notice = Notice(str(error), is_error=True)
            on_finished(self, notice)
            trim_heap()

        self._thread = threading.Thread(target=run_task, name="output-task")
        self._thread.start()
        return self

    def close(self) -> None:  # noqa: B027 - a snapshot needs no interruption
        """Request the task to end, without waiting for it."""

    def join(self) -> None:
        """Wait until the task has ended."""
        self._thread.join()

    @abstractmethod
    def _write_output(self) -> Notice: ...


class SnapshotTask(OutputTask):
    """Writes `result` to a timestamped PNG file in `directory`."""

    def __init__(self, directory: Path, result: FrameResult) -> None:
        super().__init__(_make_timestamped_path(directory, ".png"))
        self._result = result

    def _write_output(self) -> Notice:
        ImageSink(self.path).write_frame(self._result)
        return Notice(f"Saved {format_path(self.path)}")


class RecordingTask(OutputTask, Sink):
    """Records results at their arrival times, in `directory`. A slow encoder drops frames and never blocks."""

    def __init__(self, directory: Path) -> None:
        super().__init__(_make_timestamped_path(directory, ".mkv"))
        self._start_time = time.monotonic()
        self._slot: LatestSlot[FrameResult] = LatestSlot()

    @property
    def elapsed_seconds(self) -> float:
        """The time since the recording started."""
        return time.monotonic() - self._start_time

    def write_frame(self, result: FrameResult) -> None:
        """Pass `result` to the encoder thread, with `elapsed_seconds` as its time."""
        self._slot.put(replace(result, frame=replace(result.frame, time=self.elapsed_seconds)))

    def close(self) -> None:
        """Stop accepting frames, so that the encoder thread finishes the file."""
        self._slot.close()

    def _write_output(self) -> Notice:
        with VideoSink(LiveRecorder(self.path)) as sink:
            for result in self._slot:
                sink.write_frame(result)
        return Notice(f"Saved {format_path(self.path)}")


class ExportTask(OutputTask):
    """Equivalent to `sidelong detect SOURCE --track --output PATH`. `force` replaces a file, but never an input."""

    def __init__(
        self, source: Path, path: Path, processor: FrameProcessor, force: bool, saved_masks: SavedMasks | None = None
    ) -> None:
        super().__init__(path)
        self._saved_masks = saved_masks
        self.fraction = 0.0
        self._source, self._processor, self._force = source, processor, force
        self._cancel_event = threading.Event()

    @property
    def writes_unmasked_images(self) -> bool:
        """Whether the output is images or video without masks."""
        return not self._processor.blur and self.path.suffix.lower() not in RECORD_FORMATS

    def close(self) -> None:
        """Request cancellation of the export."""
        self._cancel_event.set()

    def _write_output(self) -> Notice:
        outputs = Outputs.from_names(self.path, force=self._force)
        try:
            errors = export_files(
                [self._source],
                outputs,
                self._processor,
                saved_masks=self._saved_masks,
                on_progress=self._set_progress,
                cancel=self._cancel_event,
            ).errors
        except ExportCancelled:
            return Notice(f"Cancelled the export to {format_path(self.path)}")
        if errors:
            return Notice(errors[0] + (f" (and {len(errors) - 1} more)" if errors[1:] else ""), is_error=True)
        return Notice(f"Exported {format_path(self.path)}")

    def _set_progress(self, progress: ExportProgress) -> None:
        self.fraction = progress.fraction


def _make_timestamped_path(directory: Path, suffix: str) -> Path:
    return directory / f"sidelong-{f'{datetime.now():%Y%m%d-%H%M%S-%f}'[:-3]}{suffix}"
