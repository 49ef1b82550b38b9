"""The work for one input file. Tasks are picklable, so they run on a thread or on a Dask worker."""

import filecmp
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath
from tempfile import TemporaryDirectory
from typing import NamedTuple

from sidelong.app.errors import MediaError, wrap_errors
from sidelong.app.masks.building import VideoMaskBuilder, build_image_masks, compute_fraction
from sidelong.app.masks.track import MaskTrack
from sidelong.app.pipeline.file_runner import run_file
from sidelong.app.pipeline.processor import FrameProcessor
from sidelong.app.sinks.adapters import ImageSink, VideoSink
from sidelong.app.sinks.records import Record, build_record
from sidelong.app.sources.frame import Frame
from sidelong.app.sources.images import decode_image, is_image
lazy from sidelong.app.sinks.video import open_video_writer  # PyAV is slow to import, and images do not need it
lazy from sidelong.app.sources.video import VideoFile

_SEARCH_WEIGHT = 0.7  # the part of a video's progress that its first pass takes


class Task(NamedTuple):
    """One input file and what to produce from it.

    Attributes:
        source_name: The `source` field of its records.
        input_path: The image or video to read.
        output_path: The image or video to write, if any.
        needs_records: Whether its records are written.
        force: Whether `output_path` may be replaced.
        verify_only: Whether to compare the result with the existing `output_path` instead of writing it.
        planning_error: Reported in place of running the task, so that errors keep the input order.
        mask_name: Its name in a mask file.
        mask_track: Its masks, if it need not be searched.
        checkpoint_directory: Where a long search saves its progress.
    """

    source_name: str
    input_path: PurePath
    output_path: PurePath | None = None
    needs_records: bool = True
    force: bool = False
    verify_only: bool = False
    planning_error: MediaError | None = None
    mask_name: str = ""
    mask_track: MaskTrack | None = None
    checkpoint_directory: PurePath | None = None

    def to_remote(self) -> Task:
        """Return a copy for a worker, which has another working directory and may retry a task that was written."""
        output_path = self.output_path and _to_remote_path(self.output_path)
        input_path = _to_remote_path(self.input_path)
        return self._replace(input_path=input_path, output_path=output_path, force=True, checkpoint_directory=None)


class TaskStep(NamedTuple):
    """The completed fraction of a task, and what it has just produced. A step of a search produces nothing."""

    fraction: float
    record: Record | None = None
    mask_track: MaskTrack | None = None


class TaskResult(NamedTuple):
    """The steps of `task`, up to `error` if there is one. `steps` is None for a video that was skipped."""

    task: Task
    steps: list[TaskStep] | None
    error: MediaError | None = None


def run_task(processor: FrameProcessor, task: Task, skip_videos: bool) -> TaskResult:
    """Run `task`. With `skip_videos`, a video is left for the caller to pass to `process_video`."""
    steps: list[TaskStep] = []
    if task.planning_error:
        return TaskResult(task, steps, task.planning_error)
    try:
        if is_image(Path(task.input_path)):
            steps.extend(_process_image(processor, task))
        elif skip_videos:
            return TaskResult(task, None)
        else:
            steps.extend(process_video(processor, task, worker_count=1))
    except MediaError as error:
        return TaskResult(task, steps, error)
    return TaskResult(task, steps)


def process_video(processor: FrameProcessor, task: Task, worker_count: int) -> Generator[TaskStep]:
    """Search the video if it needs a `MaskTrack`, then write each frame. Damage is raised after the last frame."""
    path, mask_track, builder, search_weight = Path(task.input_path), task.mask_track, None, 0.0
    needs_frames = bool(task.output_path or task.needs_records)
    if processor.uses_tracks and not mask_track:
        directory = Path(task.checkpoint_directory) if task.checkpoint_directory else None
        builder = VideoMaskBuilder(path, processor.get_search(), processor.video_options.time_range, directory)
        search_weight = _SEARCH_WEIGHT if needs_frames else 1
        with closing(builder.search_frames()) as fractions:
            for fraction in fractions:
                yield TaskStep(search_weight * fraction)
        mask_track = builder.build_masks()
    if mask_track:
        mask_track = _edit_masks(processor, task, mask_track)
        yield TaskStep(search_weight, mask_track=mask_track)
    damage_message = builder and builder.damage_message
    if needs_frames:
        damage_message = yield from _write_video(processor, task, mask_track, worker_count, search_weight)
    if builder and builder.checkpoint:
        builder.checkpoint.delete_file()
    if damage_message:
        raise MediaError(damage_message)


def _write_video(
    processor: FrameProcessor, task: Task, mask_track: MaskTrack | None, worker_count: int, start_fraction: float
) -> Generator[TaskStep, None, str | None]:
    """Yield each frame's record, and return the video's damage message."""
    options, sinks = processor.video_options, []
    with VideoFile(Path(task.input_path)) as video, ExitStack() as stack:
        if mask_track and processor.blur:
            mask_track.check_source(video.path, options.time_range)  # the file may have changed since its search
            options = options._replace(muted_ranges=mask_track.muted)
        if output_path := stack.enter_context(_open_destination(task)):
            sinks.append(
                stack.enter_context(VideoSink(open_video_writer(output_path, video, options, force=task.force)))
            )
        frames = video.read_range(options.time_range)
        for result in stack.enter_context(closing(run_file(processor, mask_track, frames, sinks, worker_count))):
            fraction = (1 - start_fraction) * compute_fraction(video, options.time_range, result.frame.time)
            yield TaskStep(start_fraction + fraction, build_record(task.source_name, result.frame, result.faces))
    return video.damage_message


def _edit_masks(processor: FrameProcessor, task: Task, mask_track: MaskTrack) -> MaskTrack:
    with wrap_errors(task.source_name, ValueError):
        return processor.edit_masks(replace(mask_track, name=task.mask_name or mask_track.name))


def _to_remote_path(path: PurePath) -> PurePosixPath:
    """Any platform can unpickle the result. `/mnt/a.jpg` gets no drive, so that Windows can name a Linux path."""
    return PurePosixPath((path if path.root else Path(path).absolute()).as_posix())


def _process_image(processor: FrameProcessor, task: Task) -> Iterator[TaskStep]:
    path, mask_track = Path(task.input_path), task.mask_track
    image, damage_message = decode_image(path)
    if mask_track:
        mask_track.check_source(path)  # a long batch verified it long ago
    if processor.uses_tracks:
        mask_track = mask_track or build_image_masks(path, image, processor.get_search())
        mask_track = replace(_edit_masks(processor, task, mask_track), muted=())
        yield TaskStep(0, mask_track=mask_track)
    if task.output_path or task.needs_records:
        result = processor.process_frame(mask_track, Frame(image, 0, 0.0))
        with _open_destination(task) as output_path:
            if output_path:
                ImageSink(output_path, task.force).write_frame(result)
        yield TaskStep(0, build_record(task.source_name, result.frame, result.faces))
    if damage_message:
        raise MediaError(damage_message)


@contextmanager
def _open_destination(task: Task) -> Iterator[Path | None]:
    """Yield the path to write. With `verify_only`, it is a temporary file that is then compared with the output."""
    if not (task.output_path and task.verify_only):
        yield Path(task.output_path) if task.output_path else None
        return
    with wrap_errors(task.output_path), TemporaryDirectory() as directory:
        yield (temporary_path := Path(directory, task.output_path.name))
        if not filecmp.cmp(temporary_path, task.output_path, shallow=False):
            cause = "is not what these flags produce, and may show faces; delete it, or add --force"
            raise MediaError(task.output_path, cause)
