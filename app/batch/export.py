"""Process files and write the results. The command line and the window both call `export_files`."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from sidelong import CPU_COUNT
from sidelong.app.batch.masks import BatchMasks, SavedMasks
from sidelong.app.batch.plan import BatchPlan, InputFile, Outputs
from sidelong.app.batch.resume import ResumeState
from sidelong.app.batch.tasks import Task, TaskResult, TaskStep, process_video, run_task
from sidelong.app.concurrency import open_thread_pool, prefetch_items
from sidelong.app.errors import MediaError, StdoutClosed
from sidelong.app.pipeline.processor import FrameProcessor
from sidelong.app.sinks.records import Record, RecordFile, print_record

_TASKS_PER_WORKER = 8  # queued, so that one slow file leaves no worker idle


class ExportCancelled(Exception):
    """The export was cancelled. Finished files and records are kept; a partial video is deleted."""


@dataclass
class ExportProgress:
    """The counters of an export. `completed_count` counts files, including a fraction of the current video."""

    file_count: int
    completed_count: float = 0
    frame_count: int = 0
    face_count: int = 0
    is_searching: bool = False  # in the first pass over a video
    errors: list[str] = field(default_factory=list)

    @property
    def fraction(self) -> float:
        return self.completed_count / self.file_count if self.file_count else 1


def export_files(
    sources: Sequence[Path],
    outputs: Outputs,
    processor: FrameProcessor,
    *,
    saved_masks: SavedMasks | None = None,
    worker_count: int | None = None,
    executor: Executor | None = None,
    on_progress: Callable[[ExportProgress], None] = lambda _: None,
    on_error: Callable[[str], None] = lambda _: None,
    cancel: threading.Event | None = None,
) -> ExportProgress:
    """Process every frame of `sources`, in order, and return the final counters.

    Args:
        sources: Images, videos and directories.
        outputs: The destinations.
        processor: The operations applied to each frame.
        saved_masks: Masks to render in place of a search.
        worker_count: The threads that share the images, and each video's frames. Defaults to the CPU count.
        executor: A remote executor with `worker_count` threads. Each file, even a video, is one task for it.
        on_progress: Called on the caller's thread after each file and video frame.
        on_error: Called on the caller's thread for each bad input. The other inputs are still processed.
        cancel: Stops the export when set.

    Raises:
        MediaError: An output may not or cannot be written, or `saved_masks` does not match `sources`.
        UsageError: `outputs` does not suit `sources`.
        ExportCancelled: `cancel` was set.
    """
    plan, worker_count = BatchPlan(sources, outputs), worker_count or CPU_COUNT
    progress = ExportProgress(len(plan.files))
    with suppress(StdoutClosed), ExitStack() as stack:
        records = stack.enter_context(closing(RecordFile(outputs.records_path))) if outputs.records_path else None
        state = stack.enter_context(closing(ResumeState(plan, outputs, processor, records)))
        masks = stack.enter_context(closing(BatchMasks(plan, outputs, processor, saved_masks)))
        has_output = outputs.media_path or outputs.masks_path
        write_record = records.write_record if records else None if has_output else print_record
        run = _ExportRun(processor, worker_count, write_record, state, masks, progress, on_progress, on_error, cancel)
        for error in plan.errors:
            run.report_error(error)

        tasks = run.generate_tasks(plan.files)
        tasks = map(Task.to_remote, tasks) if executor else tasks
        task_processor = processor.with_single_thread() if len(plan.files) > 1 else processor
        function = partial(run_task, task_processor, skip_videos=executor is None)
        executor = executor or stack.enter_context(open_thread_pool(worker_count))
        for result in executor.map(function, tasks, buffersize=_TASKS_PER_WORKER * worker_count):
            run.collect_result(result)
    state.mark_batch_finished()
    return progress


@dataclass
class _ExportRun:
    processor: FrameProcessor
    worker_count: int
    write_record: Callable[[Record], None] | None
    state: ResumeState
    masks: BatchMasks
    progress: ExportProgress
    on_progress: Callable[[ExportProgress], None]
    on_error: Callable[[str], None]
    cancel: threading.Event | None

    def generate_tasks(self, files: Sequence[InputFile]) -> Iterator[Task]:
        tasks = self.state.generate_tasks(needs_records=self.write_record is not None)
        for task in map(self.masks.prepare_task, files, tasks, strict=True):
            if task:
                yield task
            else:
                self.progress.file_count -= 1

    def collect_result(self, result: TaskResult) -> None:
        task, steps, error = result
        start_count = self.progress.completed_count
        if steps is None:
            error = self._stream_video(task, start_count)
        for step in steps or []:
            self._add_step(task, step)
        if error and error.is_fatal:
            raise error
        if error:
            self.report_error(error)
        self.state.mark_task_finished(task.source_name, succeeded=error is None)
        self._set_progress(start_count + 1)

    def report_error(self, error: MediaError) -> None:
        self.progress.errors.append(str(error))
        self.on_error(str(error))

    def _stream_video(self, task: Task, start_count: float) -> MediaError | None:
        """Write records as they are produced, so that a long video reports progress and can be cancelled."""
        # On a separate thread: PyAV swallows a KeyboardInterrupt raised in its I/O callbacks, and loses the data.
        frames = process_video(self.processor, task, self.worker_count)
        with closing(frames), closing(prefetch_items(frames)) as prefetched:
            while True:
                try:
                    step = next(prefetched)
                except StopIteration:
                    return None
                except MediaError as error:  # only the video's errors: one from `write_record` ends the export
                    return error
                self._add_step(task, step)
                self._set_progress(start_count + step.fraction)

    def _add_step(self, task: Task, step: TaskStep) -> None:
        self.progress.is_searching = not (step.record or step.mask_track)
        if step.record:
            self._add_record(task, step.record)
        if step.mask_track:
            self.masks.add_masks(step.mask_track)
            if not (task.output_path or task.needs_records):
                self.progress.frame_count += step.mask_track.frame_count
                self.progress.face_count += step.mask_track.count_masks()

    def _add_record(self, task: Task, record: Record) -> None:
        if self.write_record and task.needs_records:
            self.state.mark_records_started()
            self.write_record(record)
        self.progress.frame_count += 1
        self.progress.face_count += len(record["faces"])

    def _set_progress(self, completed_count: float) -> None:
        self.progress.completed_count = completed_count
        self.on_progress(self.progress)
        if self.cancel and self.cancel.is_set() and completed_count < self.progress.file_count:
            raise ExportCancelled
