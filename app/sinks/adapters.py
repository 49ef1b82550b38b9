"""`Sink` implementations over the image, video and record writers."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path

from sidelong.app.pipeline.sink import FrameResult, Sink
from sidelong.app.sinks.images import write_image
from sidelong.app.sinks.records import Record, build_record
lazy from sidelong.app.sinks.video import LiveRecorder, VideoWriter


class VideoSink(ExitStack, Sink):
    """Encodes the rendered frames. In a `with` block, an exception reaches `writer`, which may discard its file.

    Args:
        writer: A `LiveRecorder`, or the result of `open_video_writer`.
    """

    def __init__(self, writer: AbstractContextManager[LiveRecorder | VideoWriter]) -> None:
        super().__init__()
        self._writer = self.enter_context(writer)

    def write_frame(self, result: FrameResult) -> None:
        """Render `result`, and encode it at its frame's time."""
        self._writer.write_image(result.render_frame().pixels, result.frame.time)


@dataclass
class ImageSink(Sink):
    """Writes one rendered frame to `path`. `force` allows replacing an existing file."""

    path: Path
    force: bool = False

    def write_frame(self, result: FrameResult) -> None:
        """Render `result`, and write it to `path`."""
        write_image(self.path, result.render_frame().image, force=self.force)


@dataclass
class RecordSink(Sink):
    """Passes each frame's record to `write_record`, with `source_name` as its `source` field."""

    source_name: str
    write_record: Callable[[Record], None]

    def write_frame(self, result: FrameResult) -> None:
        """Build the record of `result`, and pass it to `write_record`."""
        self.write_record(build_record(self.source_name, result.frame, result.faces))
