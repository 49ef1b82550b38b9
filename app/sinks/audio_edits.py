"""Cut and mute decoded audio."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from sidelong.app.pipeline.video_options import VideoOptions
from sidelong.app.sources.time_range import TimeRange

_MUTE_PADDING = 0.045  # seconds; a lossy codec spreads each sample over its window, which is 2048 samples in AAC
_FADE_DURATION = 0.005  # seconds; prevents a click
_UNBOUNDED = TimeRange(-math.inf, math.inf)


@dataclass(frozen=True)
class AudioEdits:
    """The part of the audio to keep and the ranges to silence, on the output timeline. False if it changes nothing."""

    kept_range: TimeRange
    muted_ranges: tuple[TimeRange, ...]

    @classmethod
    def from_options(cls, options: VideoOptions, time_offset: float) -> Self:
        """Convert the ranges of `options`. `time_offset` is the output time of the source's first frame."""
        # Audio may precede the first frame, so a range from 0 extends to the start of the file.
        kept_range, *muted_ranges = (
            TimeRange(start + time_offset if start else -math.inf, end + time_offset)
            for start, end in (options.time_range, *options.muted_ranges)
        )
        return cls(kept_range, tuple(muted_ranges))

    def __bool__(self) -> bool:
        return bool(self.muted_ranges) or self.kept_range != _UNBOUNDED

    def edit_samples(self, samples: np.ndarray, first_pts: int, sample_rate: int) -> tuple[np.ndarray, int]:
        """Return the kept part of `samples`, shape (channels, N), and its timestamp. Timestamps count samples."""
        times = (first_pts + 0.5 + np.arange(samples.shape[1])) / sample_rate
        for start, end in self.muted_ranges:
            distance = np.maximum(start - times, times - end)
            samples = samples * ((distance - _MUTE_PADDING) / _FADE_DURATION).clip(0, 1).astype(samples.dtype)
        first, last = times.searchsorted(self.kept_range).tolist()
        return samples[:, first:last], first_pts + first
