"""Decode and seek video files."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Self

import av

from sidelong import MAX_PIXELS
from sidelong.app.errors import MediaError
from sidelong.app.sources.conversion import (
    FrameConverter,
    compute_display_size,
    select_output_tags,
    wrap_yuv_frame,
)
from sidelong.app.sources.damage import DamageDetector, get_declared_duration
from sidelong.app.sources.demuxing import open_container, select_video_stream
from sidelong.app.sources.frame import Frame
from sidelong.app.sources.images import check_image_size
from sidelong.app.sources.time_range import TimeRange
from sidelong.app.sources.timeline import (
    CONCATENABLE_FORMATS,
    Timeline,
    compensate_reorder_delay,
    restore_negative_start,
)

_TIME_EPSILON = 1e-5  # seconds
_MIN_SEEK_DISTANCE = 0.5  # seconds; decoding forward is faster than a shorter seek
_ALPHA_FORMATS = ("gif", "apng", "webp_anim")  # players ignore a video's alpha, and screen recorders leave it at 0


class _TimedFrame(NamedTuple):
    av_frame: av.VideoFrame
    frame_index: int
    time: float


class VideoFile:
    """A video file with a read position. Not thread-safe.

    Attributes:
        duration: Declared duration in seconds, or 0 if the file declares none.
        frame_rate: Mean frames per second.
        start_time: Container timestamp of the first frame, in seconds. `Frame.time` is relative to it.
        end_time: `Frame.time` plus the duration of the last decoded frame.
        damage_message: One line that lists the truncated or corrupt data found so far, or None.
        color_tags: The colour metadata for an export.
        timeline: The timestamp offsets of a concatenated file.

    Raises:
        MediaError: `path` is not a video, or has no decodable frame.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.damage_message: str | None = None
        self.timeline = Timeline()
        self._damage_causes: list[str] = []
        self.start_time = self.end_time = 0.0
        self._resources = ExitStack()
        try:
            self._reopen_file()
            if self._container.format.name in CONCATENABLE_FORMATS:
                with open_container(self.path) as container:
                    self.timeline.scan_segments(container, select_video_stream(container, self.path))
            if self.timeline.duration:  # the decoder may have read past the first join already
                self._damage_causes, self.damage_message = [], None
                self._reopen_file()
        except BaseException:
            self.close()
            raise
        format_name = self._container.format.name
        self._converter = FrameConverter(use_alpha=format_name in _ALPHA_FORMATS)
        assert self._next
        self.color_tags = select_output_tags(self._next.av_frame)
        if self.timeline.duration or self._stream.duration:
            self.duration = self.timeline.duration or (self._stream.duration or 0) * self._time_base
        else:  # Matroska's duration is measured from timestamp 0; other formats measure it from their start
            self.duration = max(
                get_declared_duration(self._container) - self.start_time * ("matroska" in format_name), 0.0
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the file and the decoder."""
        self._current: _TimedFrame | None = None
        self._next: _TimedFrame | None = None
        self._timed_frames: Iterator[_TimedFrame] = iter(())
        self._resources.close()

    def read_frames(self) -> Iterator[Frame]:
        """Yield every frame after the read position."""
        return iter(self.read_frame, None)

    def read_range(self, time_range: TimeRange) -> Iterator[Frame]:
        """Yield the frames displayed during `time_range`, with the indexes and times that a full read gives them.

        Their pixels stay in YUV where possible, which is faster for detection and for an export.

        Raises:
            MediaError: `time_range` starts at or after the end of the video.
        """
        start, end = time_range
        if start or self._current:
            self.seek(start)
        first = self._current or self._advance_position()
        if not self._next and start > self.end_time - _TIME_EPSILON:
            raise MediaError(self.path, f"ends at {self.end_time:.2f} s, which is not after the start at {start:g} s")
        index_offset = self._count_index_error(first)
        timed_frame: _TimedFrame | None = first
        while timed_frame:
            index = timed_frame.frame_index + index_offset
            yield self._convert_frame(timed_frame._replace(frame_index=index), keep_yuv=True)
            timed_frame = self._advance_position() if self._next and self._next.time < end - _TIME_EPSILON else None
        if self._next:
            for cause in self._damage_detector.describe_damage(at_file_end=False):
                self.record_damage(cause)

    def read_frame(self) -> Frame | None:
        """Return the next frame, or `None` at the end of the file."""
        return self._convert_frame(self._advance_position()) if self._next else None

    def seek(self, time: float) -> Frame:
        """Move to the frame that is displayed at `time`, in seconds, and return it.

        Its time is exact. Its index is derived from `frame_rate`, so it is exact only at a constant frame rate.
        """
        time = max(time, 0) + _TIME_EPSILON
        if not (self._current and self._current.time <= time < self._current.time + _MIN_SEEK_DISTANCE):
            self._seek_keyframe(time)
        while self._next and self._next.time <= time:
            self._advance_position()
        return self._convert_frame(self._current or self._advance_position())

    def read_after(self, frame: Frame) -> Frame | None:
        """Return the successor of `frame`, or `None` for the last frame."""
        if not self._current or abs(self._current.time - frame.time) > _TIME_EPSILON:
            self.seek(frame.time)
        return self.read_frame()

    def read_before(self, frame: Frame) -> Frame | None:
        """Return the predecessor of `frame`, or `None` for the first frame."""
        return self.seek(frame.time - 2 * _TIME_EPSILON) if frame.time > _TIME_EPSILON else None

    def record_damage(self, cause: str) -> None:
        """Add `cause` to `damage_message`, unless it is there already."""
        if cause not in self._damage_causes:
            self._damage_causes.append(cause)
        self.damage_message = str(MediaError(self.path, "; ".join(self._damage_causes)))

    def _count_index_error(self, timed_frame: _TimedFrame) -> int:
        """Return what corrects an index that a seek derived from `frame_rate`. Demuxing is fast, unlike decoding."""
        if self._has_exact_indexes or self._container.format.name == "avi":  # AVI has no PTS, and a constant rate
            return 0
        pts, frame_count = timed_frame.av_frame.best_effort_timestamp, 0
        with open_container(self.path) as container, suppress(av.FFmpegError):
            packets = self.timeline.read_packets(container)
            for packet in (p for p in packets if p.stream_index == self._stream.index and not p.is_discard):
                if packet.pts is None or pts is None:
                    return 0
                if packet.dts is not None and packet.dts >= pts:
                    break
                frame_count += self.start_time - _TIME_EPSILON < packet.pts * self._time_base and packet.pts < pts
        return frame_count - timed_frame.frame_index

    def _advance_position(self) -> _TimedFrame:
        assert self._next
        self._current, self._next = self._next, next(self._timed_frames, None)
        return self._current

    def _convert_frame(self, timed_frame: _TimedFrame, keep_yuv: bool = False) -> Frame:
        av_frame, index, time = timed_frame
        pixel_aspect = float(self._stream.sample_aspect_ratio or 1)
        check_image_size(self.path, *compute_display_size(av_frame, pixel_aspect))
        if keep_yuv and (yuv_image := wrap_yuv_frame(av_frame, pixel_aspect)):
            return Frame(yuv_image, index, time)
        try:
            return Frame(self._converter.convert_frame(av_frame, pixel_aspect), index, time)
        except av.FFmpegError as error:
            raise MediaError(self.path, f"colour conversion failed ({error.strerror})") from error

    def _reopen_file(self) -> None:
        """Go to the first frame, which not every format can seek to."""
        self.close()
        self._container = self._resources.enter_context(open_container(self.path))
        self._stream = select_video_stream(self._container, self.path)
        self._stream.cctx.thread_type = "AUTO"
        self._time_base = float(self._stream.time_base)
        rates = (self._stream.average_rate, self._stream.guessed_rate)  # Matroska may report its 1000 Hz time base
        if self._container.format.name in ("h264", "hevc"):  # the average of a raw stream is a constant default
            rates = rates[::-1]
        self.frame_rate = next((float(rate) for rate in rates if rate and rate < 1000), 25.0)
        self._start_decoding(at_first_frame=True)
        if not self._next:
            raise MediaError(self.path, f"has no decodable frame of up to {MAX_PIXELS // 10**6} megapixels")

    def _seek_keyframe(self, time: float) -> None:
        """Seek to `time` or earlier. MPEG-TS and open GOPs overshoot, so retry with exponential backoff."""
        target_time, backoff = min(time, self.duration or time), 0.5
        while target_time > _TIME_EPSILON:
            try:
                if self.timeline.duration:  # a timestamp is ambiguous in a concatenated file
                    position = self.timeline.find_keyframe(self.start_time + target_time)
                    self._container.seek(position, unsupported_byte_offset=True)
                else:
                    self._container.seek(int((self.start_time + target_time) / self._time_base), stream=self._stream)
            except av.FFmpegError:
                break
            self._start_decoding(at_first_frame=False)
            if self._next and self._next.time <= time:
                return
            target_time, backoff = target_time - backoff, backoff * 2
        self._reopen_file()

    def _start_decoding(self, at_first_frame: bool) -> None:
        self._has_exact_indexes = at_first_frame
        self._damage_detector = DamageDetector(self.path, self._stream, self.frame_rate, at_first_frame)
        self._timed_frames = self._assign_times(at_first_frame)
        self._current, self._next = None, next(self._timed_frames, None)

    def _assign_times(self, at_first_frame: bool) -> Iterator[_TimedFrame]:
        """Give each frame an index and a strictly increasing time, even if the file's timestamps are not."""
        index, time = -1, -math.inf
        for av_frame in self._decode_frames():
            pts = av_frame.best_effort_timestamp
            if index < 0 and at_first_frame:
                self.start_time = (pts or 0) * self._time_base
            stated_time = -math.inf if pts is None else pts * self._time_base - self.start_time
            if index >= 0:
                index += 1
                time = stated_time if stated_time > time + _TIME_EPSILON else time + 1 / self.frame_rate
            elif at_first_frame:
                index, time = 0, 0.0
            elif pts is None:
                return  # the position after the seek is unknown
            else:
                index, time = max(round(stated_time * self.frame_rate), 0), stated_time
            self.end_time = time + (av_frame.duration * self._time_base or 1 / self.frame_rate)
            yield _TimedFrame(av_frame, index, time)

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        """Yield every decodable frame, then record what was skipped."""
        detector = self._damage_detector
        for packet in self._read_packets():
            if packet is not None:
                detector.add_packet(packet)
                if packet.stream_index != self._stream.index:
                    continue
            try:
                av_frames = self._stream.decode(packet)
            except av.FFmpegError:
                detector.add_error()
                continue
            for av_frame in av_frames:
                yield av_frame
                detector.add_frame(av_frame, self.start_time, self.end_time)
        for cause in detector.describe_damage():
            self.record_damage(cause)

    def _read_packets(self) -> Iterator[av.Packet | None]:
        """Yield the packets of all streams, as audio may determine the duration; then `None`, to flush the decoder."""
        packets = self.timeline.read_packets(self._container)
        if self._container.format.name == "avi":
            packets = compensate_reorder_delay(packets, self._stream)
        elif "matroska" in self._container.format.name:
            packets = restore_negative_start(packets, self._stream, self.frame_rate)
        try:
            yield from packets
        except (av.FFmpegError, OSError) as error:
            self.record_damage(f"could not be read to its end ({error.strerror})")
        yield None
