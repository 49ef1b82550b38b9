"""The settings of an exported video."""

from typing import NamedTuple

from sidelong.app.sources.time_range import WHOLE_SOURCE, TimeRange


class VideoOptions(NamedTuple):
    """Which part of a video is processed, and how its export is encoded. Times are the source's.

    Attributes:
        keep_audio: Whether to write the audio tracks.
        time_range: The part to process. The export starts at time 0.
        muted_ranges: Silenced in every audio track.
        quality: The encoder's CRF, or None for its default.
    """

    keep_audio: bool = True
    time_range: TimeRange = WHOLE_SOURCE
    muted_ranges: tuple[TimeRange, ...] = ()
    quality: int | None = None


DEFAULT_VIDEO_OPTIONS = VideoOptions()
