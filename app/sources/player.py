"""Real-time playback of a clip."""

import math
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from contextlib import closing

from sidelong.app.errors import MediaError
from sidelong.app.sources.clips import Clip, ImageSequence
from sidelong.app.sources.frame import Frame
from sidelong.app.sources.frame_source import FrameSource

SPEEDS = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 4.0)
MAX_CATCH_UP_SECONDS = 0.25  # with more lag, playback slows down instead of making ever longer seeks


class Player(FrameSource):
    """Publishes each frame at its timestamp, and drops late frames. An image sequence starts paused.

    Only the player's thread uses `clip`, and closes it. The seek methods queue requests for that thread.

    Attributes:
        image_paths: The files of an image sequence. Empty for any other clip.
        loop: Whether to restart at the end.
        speed: The playback rate, as a multiple of real time. Change it with `set_speed`.
    """

    def __init__(self, name: str, clip: Clip, loop: bool = False) -> None:
        self.image_paths = clip.paths if isinstance(clip, ImageSequence) else []
        super().__init__(name, is_playing=not self.image_paths)
        self.clip = clip
        self.loop = loop
        self.speed = 1.0
        self._requests: deque[Callable[[], Frame | None]] = deque(maxlen=8)  # bounded against key auto-repeat
        self._frame: Frame
        self._next_frame: Frame | None = None
        self._clock_origin: float | None = None  # monotonic time at clip time 0; None until playback sets it
        self._is_at_end = False

    @property
    def is_continuous(self) -> bool:
        return self.is_playing and not self.image_paths

    def set_speed(self, speed: float) -> None:
        """Set the playback rate to `speed` times real time."""
        with self._condition:
            self.speed, self._clock_origin = speed, None
            self._condition.notify()
        self.on_change()

    def shift_speed(self, step_count: int) -> None:
        """Move up `SPEEDS` by `step_count` entries, or down if it is negative."""
        self.set_speed(SPEEDS[min(max(bisect_left(SPEEDS, self.speed) + step_count, 0), len(SPEEDS) - 1)])

    def set_playing(self, is_playing: bool) -> None:
        """Resume or pause. Resuming at the end restarts the clip."""
        with self._condition:
            self._clock_origin = None
            if is_playing and self._is_at_end and not self._requests:
                self.seek(0)
            super().set_playing(is_playing)

    def seek(self, seconds: float) -> None:
        """Go to the frame that is displayed at `seconds`. Pending requests are discarded."""
        with self._condition:
            self._requests.clear()
            self._queue_request(lambda: self.clip.seek(seconds))

    def seek_relative(self, seconds: float) -> None:
        """Seek by a signed offset. In an image sequence, move by one image in that direction."""
        offset = math.copysign(1 / self.clip.frame_rate, seconds) if self.image_paths else seconds
        self._queue_request(lambda: self.clip.seek(self._frame.time + offset))

    def step_frame(self, forward: bool) -> None:
        """Pause, and go to the next or the previous frame."""
        if self.is_playing:
            self.set_playing(False)
        self._queue_request(self._peek_frame if forward else lambda: self.clip.read_before(self._frame))

    def _queue_request(self, request: Callable[[], Frame | None]) -> None:
        with self._condition:
            self._requests.append(request)
            self._condition.notify()

    def _produce_frames(self) -> None:
        with closing(self.clip):
            try:
                self._start_segment(self.clip.seek(0))
            except MediaError as error:
                self._set_error(str(error))
                return
            while self._wait_until(lambda: self._requests or self.is_playing) and not self._is_closed:
                with self._condition:
                    request = self._requests.popleft() if self._requests else None
                try:
                    if request:
                        self._start_segment(request())
                    else:
                        self._play_next_frame()
                except MediaError as error:
                    self._set_error(str(error))
                    self.set_playing(False)

    def _play_next_frame(self) -> None:
        with self._condition:
            speed = self.speed
            if self._clock_origin is None:
                self._clock_origin = time.monotonic() - self._frame.time / speed
            origin = self._clock_origin
        frame = self._peek_frame()
        due_time = frame.time if frame else self._frame.time + 1 / self.clip.frame_rate
        lag = time.monotonic() - (origin + due_time / speed)
        timeout = max(-lag, 0)
        if self._wait_until(lambda: self._requests or self._clock_origin != origin or not self.is_playing, timeout):
            return
        if frame is None:
            self._handle_end()
        elif lag * speed > 2 / self.clip.frame_rate:
            self._show_frame(self.clip.seek(due_time + min(lag, MAX_CATCH_UP_SECONDS) * speed))
            if lag > MAX_CATCH_UP_SECONDS:
                self._clock_origin = None
        else:
            self._show_frame(frame)

    def _peek_frame(self) -> Frame | None:
        """Return the next frame. It is cached until shown, because decoding it again would need a seek."""
        self._next_frame = self._next_frame or self.clip.read_after(self._frame)
        return self._next_frame

    def _handle_end(self) -> None:
        self._set_error(self.clip.damage_message)
        if self.loop:
            self._start_segment(self.clip.seek(0))
        else:
            self._is_at_end = True
            self.set_playing(False)

    def _start_segment(self, frame: Frame | None) -> None:
        if frame:
            self._segment_index += 1
            self._clock_origin = None
            self._show_frame(frame)

    def _show_frame(self, frame: Frame) -> None:
        self._frame, self._next_frame, self._is_at_end = frame, None, False
        self._publish_frame(frame, self.clip.damage_message)
