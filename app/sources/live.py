"""Read a camera or a stream on a thread, and reconnect after errors."""

import time
from collections.abc import Callable, Generator
from contextlib import closing

from sidelong.app.errors import MediaError
from sidelong.app.sources.camera import Camera
from sidelong.app.sources.frame import Frame
from sidelong.app.sources.frame_source import FrameSource
from sidelong.app.sources.names import is_url
from sidelong.app.sources.slot import BlockingSlot
from sidelong.app.sources.stream import Stream

type LiveSource = Camera | Stream

MIN_RETRY_DELAY = 0.25  # seconds; doubled after each failure
MAX_RETRY_DELAY = 2.0
_MAX_QUEUED_FRAMES = 30


def create_live_source(name: str) -> LiveSource:
    """Return the unopened camera or stream for `name`, a camera index or a URL."""
    return Stream(name) if is_url(name) else Camera(int(name))


class LiveReader(FrameSource):
    """Reads `source` at its full rate, so that no frame becomes stale in a driver queue.

    After an error it sets `error_message` and retries. Pausing releases the source, which turns a camera's LED off.
    Frame times are seconds since the first frame.
    """

    def __init__(self, source: LiveSource) -> None:
        super().__init__(source.name)
        self.source = source
        self._start_time = 0.0

    def _produce_frames(self) -> None:
        retry_delay = MIN_RETRY_DELAY
        while self._wait_until(lambda: self.is_playing) and not self._is_closed:
            previous_count = self.frame_count
            try:
                self._read_connection()
            except MediaError as error:
                self._set_error(str(error))
                has_frames = self.frame_count > previous_count
                retry_delay = MIN_RETRY_DELAY if has_frames else min(2 * retry_delay, MAX_RETRY_DELAY)
                self._wait_until(lambda: not self.is_playing, retry_delay)
            self._segment_index += 1

    def _read_connection(self) -> None:
        with closing(self.source.read_images()) as images:
            for image in images:
                if self._is_closed or not self.is_playing:
                    return
                now = time.monotonic()
                self._start_time = self._start_time or now
                self._publish_frame(Frame(image, self.frame_count, now - self._start_time))
        self.set_playing(False)  # a file served over HTTP is finite


def read_newest_frames(
    source: LiveSource, on_warning: Callable[[str], None], keep_all: bool = False
) -> Generator[Frame]:
    """Yield the newest frame on each iteration. Gaps in `Frame.index` are dropped frames.

    A file served over HTTP is not live, so all of its frames are yielded.

    Args:
        source: An unopened camera or stream.
        on_warning: Receives each error after the first frame, once, while the reader reconnects.
        keep_all: Queue the frames instead of dropping any. When the queue is full, reading waits for the consumer.

    Raises:
        MediaError: The source fails before its first frame, or is a damaged file.
    """
    reader = LiveReader(source)
    if keep_all:
        reader.slot = BlockingSlot(_MAX_QUEUED_FRAMES)

    def handle_change() -> None:
        if reader.error_message and reader.frame_count:
            on_warning(f"{reader.error_message}; reconnecting")
        if not reader.is_playing:
            reader.close()

    reader.on_change = handle_change
    reader.start()
    try:
        reader.ready.wait()
        if not reader.frame_count:
            raise MediaError(reader.error_message or f"{source.name}: contains no video")
        if isinstance(source, Stream) and source.is_finite:
            reader.close()
            yield from source.read_all_frames()
            return
        previous_frame = None
        for item in reader.slot:
            if item.frame is not previous_frame:
                yield item.frame
            previous_frame = item.frame
    finally:
        reader.close(timeout=0.2)
