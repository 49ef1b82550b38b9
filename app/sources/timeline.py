"""Repair container timestamps, so that video and audio share one continuous timeline."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import av
import numpy as np
from av.container import InputContainer

CONCATENABLE_FORMATS = ("mpegts", "mpeg")

_MAX_TIMESTAMP_GAP = 10  # seconds; a longer step is a discontinuity, as in the ffmpeg command
_MAX_UNPROBED_SIZE = 32 * 2**20  # bytes
_PROBE_COUNT = 128
_MAX_REORDER_DEPTH = 16  # packets
_MAX_LOOKAHEAD = 2000  # packets


@dataclass
class _Segment:
    position: int  # byte offset of the first packet
    start_time: float = math.inf  # seconds, before the offset
    end_time: float = -math.inf
    time_offset: float = 0


class Timeline:
    """The segments of a concatenated MPEG-TS or MPEG-PS file, whose timestamps restart at each join.

    Attributes:
        duration: Total seconds of video, or 0 if the file has no discontinuity or was not scanned.
    """

    def __init__(self) -> None:
        self.duration = 0.0
        self._segments = [_Segment(0)]
        self._keyframes: list[tuple[_Segment, float, int]] = []  # with the time and the byte offset
        self._join_positions: set[int] = set()

    def scan_segments(self, container: InputContainer, video: av.VideoStream) -> None:
        """Find the discontinuities of `video`. This moves the read position of `container`."""
        with suppress(av.FFmpegError):  # VideoFile reports it
            if (container.size or 0) <= _MAX_UNPROBED_SIZE or _probe_discontinuity(container, video):
                self._scan_packets(container, video)
        self._segments = [segment for segment in self._segments if segment.start_time < math.inf] or [_Segment(0)]
        if len(self._segments) > 1:
            for segment in self._segments:
                segment.time_offset = self._segments[0].start_time + self.duration - segment.start_time
                self.duration += segment.end_time - segment.start_time

    def find_keyframe(self, time: float) -> int:
        """Return the byte offset of the last keyframe at or before `time`, in seconds on the joined timeline."""
        index = bisect_right(self._keyframes, time, key=lambda keyframe: keyframe[0].time_offset + keyframe[1])
        return self._keyframes[index - 1][2] if index else 0

    def read_packets(self, container: InputContainer) -> Iterator[av.Packet]:
        """Yield the non-empty packets of all streams, with each segment's timestamps following the previous one's."""
        for packet, position in _locate_packets(container):
            if self.duration:
                index = max(bisect_right(self._segments, position, key=lambda segment: segment.position) - 1, 0)
                offset = round(self._segments[index].time_offset / float(packet.time_base))
                packet.pts = None if packet.pts is None else packet.pts + offset
                packet.dts = None if packet.dts is None else packet.dts + offset
                packet.is_corrupt &= position not in self._join_positions  # the continuity counter restarts too
            yield packet

    def _scan_packets(self, container: InputContainer, video: av.VideoStream) -> None:
        previous: dict[int, tuple[float, int]] = {}  # each stream's last DTS and byte offset
        video_positions = deque([0], maxlen=3)
        audio_jump: int | None = None  # byte offset; a segment's audio may precede its video
        for packet, position in _locate_packets(container):
            if packet.dts is None:
                continue
            time_base = float(packet.time_base)
            dts = packet.dts * time_base
            previous_dts, previous_position = previous.get(packet.stream_index, (dts, 0))
            previous[packet.stream_index] = dts, position
            has_jumped = not 0 <= dts - previous_dts <= _MAX_TIMESTAMP_GAP
            if packet.stream_index != video.index:
                if has_jumped and previous_position >= self._segments[-1].position:
                    audio_jump = audio_jump or position
                continue
            video_positions.append(position)
            if has_jumped:
                self._segments.append(_Segment(min(audio_jump or position, position)))
                self._join_positions.update(video_positions)
            if has_jumped or position > (audio_jump or 0):
                audio_jump = None
            duration = (packet.duration or 0) * time_base or (0 if has_jumped else dts - previous_dts)
            delayed_dts = dts + video.cctx.reorder_depth * duration
            pts = delayed_dts if packet.pts is None else packet.pts * time_base
            end_time = duration + (delayed_dts if container.format.name == "mpeg" else pts)  # MPEG-PS omits most PTS
            segment = self._segments[-1]
            segment.start_time, segment.end_time = min(segment.start_time, pts), max(segment.end_time, end_time)
            if packet.is_keyframe and packet.pos is not None and packet.pts is not None:
                self._keyframes.append((segment, pts, position))


def _locate_packets(container: InputContainer) -> Iterator[tuple[av.Packet, int]]:
    """Yield each non-empty packet with its byte offset. Only the first packet of a PES payload has its own."""
    positions: dict[int, int] = {}
    for packet in container.demux():
        if packet.size:
            if packet.pos is not None:
                positions[packet.stream_index] = packet.pos
            yield packet, positions.get(packet.stream_index, 0)


def _probe_discontinuity(container: InputContainer, video: av.VideoStream) -> bool:
    """Sample timestamps at regular byte offsets, which avoids reading all of a large continuous file."""
    timestamps: list[int] = []
    for position in np.linspace(0, container.size or 0, _PROBE_COUNT, endpoint=False):
        container.seek(int(position), unsupported_byte_offset=True)
        timestamps += islice((packet.dts for packet in container.demux(video) if packet.dts is not None), 1)
    container.seek(0, unsupported_byte_offset=True)
    steps = np.diff(timestamps) * float(video.time_base)
    return bool(len(steps) and (steps.min() < 0 or steps.max() > _MAX_TIMESTAMP_GAP + 4 * np.median(steps)))


def compensate_reorder_delay(packets: Iterable[av.Packet], video: av.VideoStream) -> Iterator[av.Packet]:
    """AVI stores no PTS, so a frame gets the DTS of the packet that releases it. Delay the DTS by the reorder depth."""
    recent_dts: deque[int | None] = deque(maxlen=video.cctx.reorder_depth + 1)
    for packet in packets:
        if packet.stream_index == video.index:
            recent_dts.append(packet.dts)
            packet.pts, packet.dts = None, recent_dts[0]
        yield packet


def restore_negative_start(
    packets: Iterator[av.Packet], video: av.VideoStream, frame_rate: float
) -> Iterator[av.Packet]:
    """FFmpeg discards negative Matroska timestamps. Extrapolate the first frame's from the earliest remaining one."""
    buffered, untimed, timestamps = [], [], []
    for packet in islice(packets, _MAX_LOOKAHEAD):
        buffered.append(packet)
        if packet.stream_index == video.index:
            if packet.pts is None:
                untimed.append(packet)
            else:
                timestamps.append(packet.pts)
            if not untimed or len(timestamps) > _MAX_REORDER_DEPTH:
                break
    if untimed and timestamps:
        untimed[0].pts = min(timestamps) - round(len(untimed) / frame_rate / float(video.time_base))
    yield from buffered
    yield from packets
