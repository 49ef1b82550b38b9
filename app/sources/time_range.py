"""Intervals on a source's timeline."""

import math
from typing import NamedTuple

TIME_TOLERANCE = 1e-5  # seconds; closer times are the same frame


class TimeRange(NamedTuple):
    """The interval [`start`, `end`), in the source's seconds. The default is the whole source."""

    start: float = 0.0
    end: float = math.inf

    def contains_time(self, time: float) -> bool:
        """Whether `time`, in seconds, is in the interval, after adding `TIME_TOLERANCE`."""
        return self.start <= time + TIME_TOLERANCE < self.end

    def contains_range(self, other: TimeRange) -> bool:
        """Whether all of `other` is in the interval."""
        return self.start <= other.start and other.end <= self.end

    def __str__(self) -> str:
        return f"from {self.start:g} s to " + (f"{self.end:g} s" if self.end < math.inf else "the end")


WHOLE_SOURCE = TimeRange()
