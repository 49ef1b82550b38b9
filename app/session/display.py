"""The window's sink, and statistics of the results that it displays."""

import statistics
import time
from collections import deque

from sidelong.app.pipeline.sink import FrameResult, Sink
from sidelong.app.sources.slot import LatestSlot


class DisplaySink(LatestSlot[FrameResult], Sink):
    """Keeps the newest result for the GUI thread, so that slow painting drops frames and never delays the loop."""

    def write_frame(self, result: FrameResult) -> None:
        """Publish `result` for the display."""
        self.put(result)


class FrameStatistics:
    """The frame rate and the detection time of the last 30 results."""

    def __init__(self) -> None:
        self._arrival_times: deque[float] = deque(maxlen=30)
        self._durations: deque[float] = deque(maxlen=30)

    def add_result(self, result: FrameResult) -> None:
        """Count `result` as displayed now. A still frame resets the statistics."""
        if result.is_still:
            self._arrival_times.clear()
            self._durations.clear()
        else:
            self._arrival_times.append(time.perf_counter())
        if result.detection_seconds is not None:
            self._durations.append(result.detection_seconds)

    @property
    def frame_rate(self) -> float | None:
        """Results per second, or None if there are fewer than two."""
        times = self._arrival_times
        return (len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else None

    @property
    def detection_seconds(self) -> float | None:
        """The mean duration of detection, or None if no frame was searched."""
        return statistics.fmean(self._durations) if self._durations else None
