"""Place audio chunks contiguously, and correct only the timestamp errors that persist."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

_TOLERANCE = 0.015  # seconds; less than one video frame at 60 Hz
_LOOKAHEAD = 2.0  # seconds


class Placement[Chunk](NamedTuple):
    """A chunk, its duration, and the gap (positive) or overlap (negative) before it, in seconds."""

    chunk: Chunk
    duration: float
    correction: float


class _QueuedChunk[Chunk](NamedTuple):
    chunk: Chunk
    duration: float
    input_time: float  # the total duration of all earlier chunks
    drift: float  # the timestamp minus `input_time`


class AudioClock[Chunk]:
    """Distinguishes timestamp jitter from real gaps and overlaps.

    A recorder that stamps packets on arrival writes bursts whose error returns to 0, and those are ignored.

    Attributes:
        time: The output time, in seconds, at which the next contiguous chunk starts. The consumer advances it.
    """

    def __init__(self) -> None:
        self.time = 0.0
        self._queue: deque[_QueuedChunk[Chunk]] = deque()
        self._input_time = self._drift = self._max_jitter = 0.0

    def push_chunk(self, chunk: Chunk, timestamp: float | None, duration: float) -> None:
        """Queue `chunk`. A `timestamp` of None means that it follows the previous chunk. Both are in seconds."""
        if timestamp is not None:
            self._drift = timestamp - self._input_time
        if not self._input_time:
            self.time = self._drift
        self._queue.append(_QueuedChunk(chunk, duration, self._input_time, self._drift))
        self._input_time += duration

    def pop_chunks(self, is_final: bool = False) -> Iterator[Placement[Chunk]]:
        """Yield the chunks that have a full lookahead, or all if `is_final`. Advance `time` after each one."""
        while self._queue and (
            is_final or self._input_time - self._queue[1 % len(self._queue)].input_time > _LOOKAHEAD
        ):
            head, correction = self._queue[0], 0.0
            applied_drift = self.time - head.input_time
            # At the end of the stream there is no lookahead to show that the last burst is jitter too.
            tolerance = _TOLERANCE + self._max_jitter * is_final
            if abs(head.drift - applied_drift) > tolerance:
                errors = [queued.drift - applied_drift for queued in self._queue]
                correction = min(max(min(errors), 0), max(errors))  # the error nearest to 0
                if abs(correction) <= tolerance:
                    correction = 0
                    if not is_final:
                        self._max_jitter = max(self._max_jitter, abs(errors[0]))
            self._queue.popleft()
            yield Placement(head.chunk, head.duration, correction)
