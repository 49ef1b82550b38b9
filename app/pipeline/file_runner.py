"""The frame loop for files: every frame is processed, in order, through bounded queues."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from functools import partial

from sidelong.app.concurrency import map_in_threads, prefetch_items
from sidelong.app.masks.track import MaskTrack
from sidelong.app.pipeline.processor import FrameProcessor
from sidelong.app.pipeline.sink import FrameResult, Sink
from sidelong.app.sources.frame import Frame


def run_file(
    processor: FrameProcessor,
    mask_track: MaskTrack | None,
    frames: Iterable[Frame],
    sinks: Sequence[Sink],
    worker_count: int = 1,
) -> Generator[FrameResult]:
    """Process each of `frames` and write it to `sinks`. Decoding and processing run ahead until it is closed.

    Args:
        processor: The operations applied to each frame.
        mask_track: The result of the first pass, if `processor.uses_tracks`.
        frames: Consecutive frames of one video.
        sinks: Written in order. They are not closed.
        worker_count: The number of frames searched in parallel. Without a search, one worker keeps up.

    Yields:
        Each result after it is written, so that the caller can report progress or cancel.
    """
    process_frame = partial(processor.with_single_thread().process_frame, mask_track)
    worker_count = 1 if mask_track else worker_count
    with (
        closing(prefetch_items(frames)) as decoded,
        closing(map_in_threads(process_frame, decoded, worker_count, buffer_size=worker_count + 1)) as results,
    ):
        for result in results:
            for sink in sinks:
                sink.write_frame(result)
            yield result
