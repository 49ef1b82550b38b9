"""The state and the operations of the window, without Qt."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sidelong.app.batch.masks import SavedMasks
from sidelong.app.errors import MediaError
from sidelong.app.masks.redaction import read_cover
from sidelong.app.masks.search import DETECTOR_LIMITS, MaskSearch, get_leak_warning
from sidelong.app.masks.track import MaskTrack
from sidelong.app.pipeline.live_runner import LiveRunner
from sidelong.app.pipeline.processor import FrameProcessor
from sidelong.app.pipeline.sink import FrameResult
from sidelong.app.session.display import DisplaySink, FrameStatistics
from sidelong.app.session.file_masks import FileMasks
from sidelong.app.session.output_tasks import ExportTask, Notice, OutputTask, RecordingTask, SnapshotTask
from sidelong.app.session.settings import Settings
from sidelong.app.session.sources import Source, create_frame_source, get_recent_entry, parse_source
from sidelong.app.sources.camera import Camera
from sidelong.app.sources.frame import Frame, Image
from sidelong.app.sources.frame_source import FrameSource
from sidelong.app.sources.live import LiveReader
from sidelong.app.sources.player import Player
lazy from sidelong import Detector, Model, ModelError, Tracker

MAX_RECENT_SOURCES = 10
_PROCESSOR_SETTINGS = {"model", *DETECTOR_LIMITS, "blur", "blur_style", "blur_margin", "blur_shape", "show_inspector"}

type Scheduler = Callable[[Callable[[], object]], None]


class SessionController:
    """Plays one source and detects faces in it. Use it from one thread, which only `close` blocks.

    Args:
        settings: The initial settings.
        schedule_call: Queues a function for the controller's thread. Called from other threads.
        default_directory: The directory for snapshots and recordings, unless the settings name one.

    Attributes:
        result: The result to display. While `settings.blur` is on, never an unmasked one.
        pending_source: The source being opened, which replaces `source` on success.
        file_masks: The masks of the open file or directory, once `settings.blur` has been on.
        is_loading_model: Whether a model is loading. On the first run that includes compiling the kernels.
        on_change: Called after any state but `result` changes.
        on_result: Called after a new `result` arrives.
        on_notice: Receives each message for the user.
        on_settings_change: Receives the changed fields of `settings` and their values.
    """

    def __init__(self, settings: Settings, schedule_call: Scheduler, default_directory: Path) -> None:
        self.settings = settings
        self.source: Source | None = None
        self.pending_source: Source | None = None
        self.frame_source: FrameSource | None = None
        self.model: Model | None = None
        self.processor: FrameProcessor | None = None
        self.file_masks: FileMasks | None = None
        self.is_loading_model = False
        self.result: FrameResult | None = None
        self.statistics = FrameStatistics()
        self.recording_task: RecordingTask | None = None
        self.export_task: ExportTask | None = None
        self.on_change: Callable[[], None] = lambda: None
        self.on_result: Callable[[], None] = lambda: None
        self.on_notice: Callable[[Notice], None] = lambda _: None
        self.on_settings_change: Callable[[dict[str, Any]], None] = lambda _: None
        self._schedule_call, self._default_directory = schedule_call, default_directory
        self._runner: LiveRunner | None = None
        self._display: DisplaySink | None = None
        self._output_tasks: set[OutputTask] = set()
        self._model_request_id = 0
        self._suspended_source: FrameSource | None = None
        self._waiting_source: FrameSource | None = None  # paused until the search has reached its frame
        self._cover: Image | None = None
        self._is_closed = False
        if settings.blur_image is not None:  # deferred, so that an error reaches `on_notice`
            self._post_call(self._load_cover, settings.blur_image)

    @property
    def player(self) -> Player | None:
        """`frame_source` if it is a `Player`, else None."""
        return self.frame_source if isinstance(self.frame_source, Player) else None

    @property
    def camera(self) -> Camera | None:
        """`source` if it is a `Camera`, else None."""
        return self.source if isinstance(self.source, Camera) else None

    @property
    def image_paths(self) -> list[Path]:
        """The player's image files, or an empty list if there is no player."""
        return self.player.image_paths if self.player else []

    @property
    def has_source(self) -> bool:
        """Whether a source is open or pending."""
        return bool(self.frame_source or self.pending_source)

    @property
    def is_playing(self) -> bool:
        """Whether a source is open and not paused."""
        return self.frame_source is not None and self.frame_source.is_playing

    @property
    def is_mirrored(self) -> bool:
        """Whether the display is mirrored, which applies only to cameras."""
        return self.camera is not None and self.settings.mirror

    @property
    def leak_warning(self) -> str | None:
        """A warning for as long as a weak model masks."""
        search = self.processor.search if self.processor else None
        return get_leak_warning(self.settings.model) if search and search.model is self.model else None

    @property
    def output_directory(self) -> Path:
        """The output directory from `settings`, or else the default one."""
        return Path(self.settings.output_directory or self._default_directory)

    def update_settings(self, **changes: Any) -> None:
        """Set fields of `settings`. They take effect immediately."""
        self.settings = replace(self.settings, **changes)
        if self.camera:
            self.camera.size = self.settings.resolution
        if self.player and "loop" in changes:
            self.player.loop = self.settings.loop
        if self.settings.blur and self.export_task and self.export_task.writes_unmasked_images:
            self.export_task.close()
        if changes.keys() & _PROCESSOR_SETTINGS:
            self._update_processor()
        self.on_settings_change(changes)
        self.on_change()

    def set_blur_image(self, path: str | None) -> None:
        """Draw the image file `path` over each mask, or none. On failure, report the error and keep the current one."""
        if self._load_cover(path):
            self.update_settings(blur_image=path)

    def _load_cover(self, path: str | None) -> bool:
        try:
            self._cover = read_cover(path)
        except MediaError as error:
            self._report_error(str(error))
            return False
        self._update_processor()
        return True

    def toggle_playing(self) -> None:
        """Pause or resume the current source."""
        self._waiting_source = None
        if self.frame_source:
            self.frame_source.set_playing(not self.is_playing)

    def set_minimized(self, is_minimized: bool) -> None:
        """Pause the source while the window is minimized, unless it is being recorded."""
        if is_minimized and self.frame_source and self.is_playing and not self.recording_task:
            self._suspended_source = self.frame_source
            self.frame_source.set_playing(False)
        elif not is_minimized and self._suspended_source:
            self._suspended_source.set_playing(True)
            self._suspended_source = None

    def close(self) -> None:
        """Release the source, finish the recording, cancel the export, and wait for their files."""
        self._is_closed = True
        if self.file_masks:
            self.file_masks.close(wait=True)
        self.close_source()
        for task in self._output_tasks:
            task.close()
            task.join()

    # Sources

    def open_source(self, source: Source | str) -> None:
        """Play `source` once it produces a frame. On failure, report the error and keep the current source."""
        try:
            source = parse_source(source) if isinstance(source, str) else source
        except MediaError as error:
            return self._report_error(str(error))
        if self.frame_source and self.camera and isinstance(source, Camera) and source.index == self.camera.index:
            self.pending_source = None
            return self.frame_source.set_playing(True)  # a second reader would find the device busy
        self.pending_source = source
        threading.Thread(target=self._start_source, args=(source,), name="open-source", daemon=True).start()
        return self.on_change()

    def close_source(self) -> None:
        """Release the source, abandon a pending one, and finish the recording."""
        if self.recording_task:
            self.toggle_recording()
        if self.frame_source:
            self.frame_source.close()
        if self.file_masks:
            self.file_masks.close()
        self.source = self.pending_source = self.frame_source = self._suspended_source = None
        self.file_masks = self._waiting_source = None
        self._runner = self._display = self.result = None
        self.statistics = FrameStatistics()
        self.on_change()

    def _start_source(self, source: Source) -> None:
        try:
            frame_source = create_frame_source(source, self.settings.resolution, self.settings.loop)
        except MediaError as error:
            self._post_call(self._reject_source, source, str(error))
            return
        frame_source.start()
        frame_source.ready.wait()
        self._post_call(self._accept_source, source, frame_source)
        if self._is_closed:
            frame_source.close()

    def _reject_source(self, source: Source, message: str) -> None:
        if source is self.pending_source:
            self.pending_source = None
            self._report_error(message)

    def _accept_source(self, source: Source, frame_source: FrameSource) -> None:
        may_retry = isinstance(frame_source, LiveReader) and self.frame_source is None  # it would replace nothing
        if source is not self.pending_source or not (frame_source.frame_count or may_retry):
            frame_source.close()
            self._reject_source(source, frame_source.error_message or f"{frame_source.name}: holds no video")
            return

        def report_detection_error(error: Exception) -> None:
            named = (
                error if isinstance(error, MediaError) else MediaError(frame_source.name, str(error) or "out of memory")
            )
            self._post_call(self._report_error, str(named))

        self.close_source()
        self.source, self.frame_source = source, frame_source
        frame_source.on_change = partial(self._post_call, self.on_change)
        self._display = DisplaySink(partial(self._post_call, self._take_result))
        self._runner = LiveRunner(None, [self._display], report_detection_error)
        self._update_processor()
        run_loop = partial(self._runner.run_loop, frame_source.read_frames())
        threading.Thread(target=run_loop, name="live-runner", daemon=True).start()
        if entry := get_recent_entry(source):
            recent_sources = tuple(dict.fromkeys([entry, *self.settings.recent_sources]))
            self.update_settings(recent_sources=recent_sources[:MAX_RECENT_SOURCES])
        self.on_change()

    def _take_result(self) -> None:
        result = self._display.take(0) if self._display else None
        if result and self._may_display(result):
            is_first, self.result = self.result is None, result
            self.statistics.add_result(result)
            if self._waiting_source:
                self._waiting_source.set_playing(True)
                self._waiting_source = None
            if self.recording_task:
                self.recording_task.write_frame(self._apply_overlay(result))
            self.on_result()
            if is_first:
                self.on_change()

    def _may_display(self, result: FrameResult) -> bool:
        return result.is_masked or not self.settings.blur

    def _apply_overlay(self, result: FrameResult) -> FrameResult:
        """An overlay change does not rebuild the processor, because that would reset the tracks."""
        return replace(result, overlay=self.settings.overlay)

    # Models

    def load_model(self, name: str | None) -> None:
        """Load a bundled model or a file in the background. On failure, report the error and keep the current model."""
        self._model_request_id += 1
        self.is_loading_model = True
        prepare_model = partial(self._prepare_model, name, self._model_request_id)
        threading.Thread(target=prepare_model, name="load-model", daemon=True).start()
        self.on_change()

    def _prepare_model(self, name: str | None, request_id: int) -> None:
        try:
            detector = Detector(name)
        except ModelError as error:
            self._post_call(self._reject_model, name, request_id, str(error))
            return
        detector.warm_up()
        Tracker(detector).update(np.zeros((8, 8), np.uint8), 0)
        self._post_call(self._accept_model, name, request_id, detector.model)

    def _reject_model(self, name: str | None, request_id: int, message: str) -> None:
        if request_id == self._model_request_id:
            self.is_loading_model = False
            if self.model is None and name is not None:
                self.load_model(None)
            self._report_error(message)

    def _accept_model(self, name: str | None, request_id: int, model: Model) -> None:
        if request_id == self._model_request_id:
            self.model, self.is_loading_model = model, False
            if name != self.settings.model:
                self.update_settings(model=name)
            else:
                self._update_processor()
                self.on_change()

    def _update_processor(self) -> None:
        is_live = not isinstance(self.source, Path)
        self.processor = self.settings.build_processor(self.model, self._cover, is_live) if self.model else None
        if self.result and not self._may_display(self.result):
            self.result = None
        search = self.processor.search if self.processor else None
        masks = self._update_file_masks(search)
        if self._runner and self.frame_source:
            find_masks = partial(self._find_masks, masks) if masks else None
            self._runner.set_processor(self.processor, self.settings.show_inspector, find_masks)
            self.frame_source.slot.repeat_item()  # so that a paused frame is processed again

    # Masks

    def _update_file_masks(self, search: MaskSearch | None) -> FileMasks | None:
        """Return the masks to show. Finished ones outlast the Blur switch."""
        masks = self.file_masks
        if masks and (masks.search != search if search else masks.is_searching):
            masks.close()
            self.file_masks = None
        if search and not self.file_masks and isinstance(self.source, Path):
            on_change = partial(self._post_call, self._refresh_masks)
            self.file_masks = FileMasks(self.source, self.image_paths, search, on_change)
        return self.file_masks if search else None

    def _find_masks(self, masks: FileMasks, frame: Frame) -> tuple[MaskTrack, Frame] | None:
        """Runs on the runner's thread."""
        if not (found := masks.find_masks(frame)):
            self._post_call(self._wait_for_masks, masks)
        return found

    def _wait_for_masks(self, masks: FileMasks) -> None:
        if masks is self.file_masks and masks.is_searching and self.frame_source:
            if self.is_playing:
                self._waiting_source = self.frame_source
                self.frame_source.set_playing(False)
            self.result = None
            self.on_change()

    def _refresh_masks(self) -> None:
        if self.file_masks and self.file_masks.error_message:
            self._report_error(self.file_masks.error_message)
        if self.frame_source and not self.is_playing:
            self.frame_source.slot.repeat_item()
        self.on_change()

    # Output

    def take_snapshot(self) -> None:
        """Save the displayed frame in `output_directory`."""
        if self.result:
            self._start_task(SnapshotTask(self.output_directory, self._apply_overlay(self.result)))

    def toggle_recording(self) -> None:
        """Start or finish recording the displayed frames in `output_directory`."""
        if self.recording_task:
            self.recording_task.close()
            self.recording_task = None
        elif self.result:
            self.recording_task = self._start_task(RecordingTask(self.output_directory))
            self.recording_task.write_frame(self._apply_overlay(self.result))
        self.on_change()

    def start_export(self, path: Path, force: bool = False) -> None:
        """Export every frame of the open file or directory to `path`. `force` allows replacing an existing file."""
        if isinstance(self.source, Path) and self.model and not self.export_task:
            processor = self.settings.build_processor(self.model, self._cover)
            masks = SavedMasks(self.file_masks.get_finished_masks()) if self.file_masks and processor.blur else None
            self.export_task = self._start_task(ExportTask(self.source, path, processor, force, masks))
            self.on_change()

    def cancel_export(self) -> None:
        """Request cancellation of the running export, if any."""
        if self.export_task:
            self.export_task.close()

    def _start_task[T: OutputTask](self, task: T) -> T:
        self._output_tasks.add(task)
        return task.start(partial(self._post_call, self._finish_task))

    def _finish_task(self, task: OutputTask, notice: Notice) -> None:
        self._output_tasks.remove(task)
        if task is self.recording_task:
            self.recording_task = None
        if task is self.export_task:
            self.export_task = None
        self.on_notice(notice)
        self.on_change()

    def _report_error(self, message: str) -> None:
        self.on_notice(Notice(message, is_error=True))
        self.on_change()

    def _post_call(self, function: Callable[..., object], *arguments: Any) -> None:
        if not self._is_closed:
            self._schedule_call(partial(function, *arguments))
