"""The frame loop for cameras, streams and playback: it processes the newest frame, and the source drops the rest."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sidelong import Detections
from sidelong.app.errors import MediaError
from sidelong.app.masks.track import MaskTrack
from sidelong.app.pipeline.processor import FrameProcessor, LiveDetector
from sidelong.app.pipeline.sink import FrameResult, Sink
from sidelong.app.sources.frame import Frame
from sidelong.app.sources.frame_source import LiveFrame

type ErrorHandler = Callable[[Exception], None] | None
type MaskFinder = Callable[[Frame], tuple[MaskTrack, Frame] | None]


class _DetectionPass(NamedTuple):
    processor: FrameProcessor
    segment_index: int
    frame: Frame
    faces: Detections
    seconds: float


class LiveRunner:
    """Processes frames on the thread that calls `run_loop`, and writes each result to the sinks.

    Args:
        processor: With None, frames reach the sinks unsearched and unmasked.
        sinks: Written in order. They are not closed.
        on_error: Receives an error from detection or `find_masks`, and the loop continues. The frame is dropped
            if it had to be masked. By default the error propagates.
    """

    def __init__(self, processor: FrameProcessor | None, sinks: Sequence[Sink], on_error: ErrorHandler = None) -> None:
        self.set_processor(processor)
        self._sinks, self._on_error = sinks, on_error
        self._previous: _DetectionPass | None = None
        self._live_detector: LiveDetector | None = None

    def set_processor(
        self, processor: FrameProcessor | None, inspect: bool = False, find_masks: MaskFinder | None = None
    ) -> None:
        """Use `processor` from the next frame on. Thread-safe.

        Args:
            processor: As for the constructor.
            inspect: Whether results include an `Inspection`.
            find_masks: Replaces the search when a file is masked. It returns the frame's masks, and the frame on their
                timeline; or None, which drops the frame.
        """
        self._configuration = processor, inspect, find_masks

    def run_loop(self, frames: Iterable[LiveFrame]) -> None:
        """Process `frames` until they are exhausted."""
        for item in frames:
            processor, inspect, find_masks = self._configuration
            result: FrameResult | None = FrameResult(item.frame, is_still=item.is_still)
            try:
                if processor and find_masks:
                    result = _render_frame(item, processor, find_masks)
                elif processor:
                    result = self._search_frame(item, processor)
                if processor and result and inspect:
                    result = replace(result, inspection=processor.detector.inspect(item.frame.image))
            except (ValueError, MemoryError, MediaError) as error:
                if not self._on_error:
                    raise
                self._on_error(error)
                if processor and processor.blur:
                    continue
            if result:
                for sink in self._sinks:
                    sink.write_frame(result)

    def _search_frame(self, item: LiveFrame, processor: FrameProcessor) -> FrameResult:
        frame, segment_index, is_still = item
        previous, is_repeat, keeps_tracks = self._previous, False, False
        if previous:
            is_repeat = frame is previous.frame
            is_still |= is_repeat
            # Redaction keeps its tracks across a pause, a step or a style change: some faces are masked by them alone.
            same_model = previous.processor.detector.model is processor.detector.model
            keeps_tracks = bool(previous.processor.blur and processor.blur and same_model)
            is_continuous = not is_still and processor is previous.processor and segment_index == previous.segment_index
            if not (keeps_tracks or is_continuous):
                self._live_detector = None
        if processor.blur or not is_still:
            self._live_detector = self._live_detector or processor.create_live_detector()
        if previous and is_repeat and keeps_tracks:
            faces, seconds = previous.faces, previous.seconds
        else:
            start_time = time.perf_counter()
            faces = self._live_detector(frame) if self._live_detector else processor.detector.detect(frame.image)
            seconds = time.perf_counter() - start_time
        self._previous = _DetectionPass(processor, segment_index, frame, faces, seconds)
        return replace(processor.build_result(frame, faces), is_still=is_still, detection_seconds=seconds)


def _render_frame(item: LiveFrame, processor: FrameProcessor, find_masks: MaskFinder) -> FrameResult | None:
    start_time = time.perf_counter()
    if not (found := find_masks(item.frame)):
        return None
    seconds, result = time.perf_counter() - start_time, processor.process_frame(*found)
    frame = replace(result.frame, time=item.frame.time)
    return replace(result, frame=frame, is_still=item.is_still, detection_seconds=seconds)
