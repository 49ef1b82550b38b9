"""The base class of cameras, streams and file playback: a thread that puts frames in a slot."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sidelong.app.heap import trim_heap
from sidelong.app.sources.frame import Frame
from sidelong.app.sources.slot import LatestSlot

# In frames. The previous source's frames and model are freed after its thread has exited and trimmed the heap.
_FIRST_TRIM, _TRIM_INTERVAL = 30, 300


class LiveFrame(NamedTuple):
    """A frame, and its relation to the previous one."""

    frame: Frame
    segment_index: int = 0  # increases at each discontinuity: a seek, a loop or a reconnection
    is_still: bool = False  # the frame stays on screen, so it gets a full detection without tracking


class FrameSource(ABC):
    """Produces frames in real time. No method blocks on the device, so a stalled device cannot block the caller.

    Attributes:
        slot: The newest frame.
        is_playing: False while paused, and at the end.
        error_message: The current error as one line, or None.
        frame_count: The number of frames published.
        ready: Set at the first frame, at the first error, or when the thread exits.
        on_change: Called from any thread after `is_playing` or `error_message` changes.
    """

    def __init__(self, name: str, is_playing: bool = True) -> None:
        self.name = name
        self.slot: LatestSlot[LiveFrame] = LatestSlot()
        self.is_playing = is_playing
        self.error_message: str | None = None
        self.frame_count = 0
        self.ready = threading.Event()
        self.on_change: Callable[[], None] = lambda: None
        self._segment_index = 0
        self._is_closed = False
        self._condition = threading.Condition()
        # A daemon, because a read from a stalled device cannot be interrupted.
        self._thread = threading.Thread(target=self._run_thread, name="frame-source", daemon=True)

    @property
    def is_continuous(self) -> bool:
        """Whether consecutive frames are close enough in time for tracking."""
        return self.is_playing

    def start(self) -> None:
        """Start the thread that produces frames."""
        self._thread.start()

    def read_frames(self) -> Iterator[LiveFrame]:
        """Yield the newest unread frame on each iteration, until the source is closed."""
        return (item._replace(is_still=not self.is_continuous) for item in self.slot)

    def set_playing(self, is_playing: bool) -> None:
        """Resume or pause."""
        with self._condition:
            self.is_playing = is_playing
            self._condition.notify()
        if not is_playing:
            self.slot.repeat_item()  # a paused frame gets a full detection
        self.on_change()

    def close(self, timeout: float = 0) -> None:
        """Request the thread to stop, and wait up to `timeout` seconds for it."""
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self.slot.close()
        if timeout:
            self._thread.join(timeout)

    @abstractmethod
    def _produce_frames(self) -> None:
        """Call `_publish_frame` until closed."""

    def _run_thread(self) -> None:
        try:
            self._produce_frames()
        finally:
            self.slot.close()
            self.ready.set()
            trim_heap()

    def _publish_frame(self, frame: Frame, error_message: str | None = None) -> None:
        self.frame_count += 1
        self.slot.put(LiveFrame(frame, self._segment_index))
        self._set_error(error_message)
        if self.frame_count % _TRIM_INTERVAL == _FIRST_TRIM:
            trim_heap()

    def _set_error(self, error_message: str | None) -> None:
        if error_message != self.error_message:
            self.error_message = error_message
            self.on_change()
        self.ready.set()

    def _wait_until(self, predicate: Callable[[], object], timeout: float | None = None) -> bool:
        """Block until `predicate` is true or the source is closed. Return False after `timeout` seconds."""
        with self._condition:
            return bool(self._condition.wait_for(lambda: self._is_closed or predicate(), timeout))
