"""Detect truncated and corrupt video files, which FFmpeg often reads without an error."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import av
from av.container import Container, InputContainer

from sidelong import MAX_PIXELS
from sidelong.app.errors import wrap_errors
from sidelong.app.files import open_media
from sidelong.app.sources.timeline import CONCATENABLE_FORMATS

_DURATION_TOLERANCE = 0.3  # seconds by which a complete file may be shorter than its declared duration
_MAX_LEADING_FRAMES = 4
_MAX_GOP_LENGTH = 300  # packets
_END_MARKERS = {"gif": b"\0;", "apng": b"IEND"}
_TS_SYNC_OFFSETS = ((-188, -376), (-188, -380), (-204, -408))  # of the last two packets of 188, 192 or 204 bytes
_EBML_SEGMENT_ID = 0x08538067


class DamageDetector:
    """Observes one pass of demuxing and decoding, up to the end of the file.

    Args:
        path: The file.
        video: The stream that is decoded.
        frame_rate: Frames per second.
        at_file_start: False after a seek.
    """

    def __init__(self, path: Path, video: av.VideoStream, frame_rate: float, at_file_start: bool) -> None:
        self._path, self._video, self._frame_rate, self._at_file_start = path, video, frame_rate, at_file_start
        self._format_name = video.container.format.name
        self._expected_start: float | None = None  # the first video packet's timestamp, if it must be decodable
        self._skipped_duration = self._demuxed_time = self._decoded_time = 0.0
        self._has_frames = False
        self._error_times: list[float] = []
        self._last_gop: deque[av.Packet] = deque(maxlen=_MAX_GOP_LENGTH)

    def add_packet(self, packet: av.Packet) -> None:
        """Observe a packet of any stream, as audio may determine the declared duration."""
        timestamp = packet.dts if packet.pts is None else packet.pts
        time = None if timestamp is None else float(timestamp * packet.time_base)
        if time is not None:
            self._demuxed_time = max(self._demuxed_time, time + float((packet.duration or 0) * packet.time_base))
        if packet.stream_index != self._video.index:
            return
        if self._at_file_start and not packet.is_discard:
            self._at_file_start = False
            # A broadcast recording normally starts between keyframes, as may decoding after a seek.
            if packet.is_keyframe or self._format_name not in CONCATENABLE_FORMATS:
                self._expected_start = time
        if packet.is_corrupt:
            self.add_error()
        if self._format_name == "mpegts" and self._video.cctx.name == "h264":
            if packet.is_keyframe:
                self._last_gop.clear()
            self._last_gop.append(packet)

    def add_error(self) -> None:
        """Observe a decoding error."""
        if self._has_frames or self._expected_start is not None:
            self._error_times.append(self._decoded_time)

    def add_frame(self, frame: av.VideoFrame, start_time: float, end_time: float) -> None:
        """Observe a decoded frame. `start_time` and `end_time` are the attributes of its `VideoFile`."""
        delay = 0 if self._has_frames or self._expected_start is None else start_time - self._expected_start
        # In AVI, the leading B-frames of an open GOP, which any cut leaves undecodable, delay the first timestamp.
        is_open_gop = self._format_name == "avi" and frame.key_frame and not self._error_times
        if delay * self._frame_rate > 0.5 + _MAX_LEADING_FRAMES * is_open_gop:
            self._skipped_duration, self._error_times = delay, []
        if frame.is_corrupt:
            self.add_error()
        self._has_frames, self._decoded_time = True, end_time

    def describe_damage(self, at_file_end: bool = True) -> Iterator[str]:
        """Yield each cause, to follow the file's name. Truncation is detected only `at_file_end`."""
        if self._skipped_duration:
            yield f"is corrupt: its first {self._skipped_duration:.2f} s could not be decoded, and were skipped"
        duration = get_declared_duration(self._video.container)
        if at_file_end and 0 < self._demuxed_time < duration - max(_DURATION_TOLERANCE, 2 / self._frame_rate):
            yield f"ends early, at {self._demuxed_time:.1f} s of {duration:.1f} s"
        elif at_file_end and (
            _is_truncated(self._path, self._format_name) or _is_last_frame_incomplete(self._last_gop)
        ):
            yield f"is truncated: the data after {self._decoded_time:.1f} s is incomplete, and was skipped"
        elif self._error_times:
            first, last = f"{self._error_times[0]:.1f} s", f"{self._error_times[-1]:.1f} s"
            span = f"at {first}" if first == last else f"between {first} and {last}"
            yield f"is corrupt or truncated: frames {span} were skipped or are incomplete"


def get_declared_duration(container: Container) -> float:
    """Return seconds, or 0 if FFmpeg estimated the duration from the bit rate or the last timestamp."""
    if isinstance(container, InputContainer) and container.duration_estimation_method == "stream":
        return (container.duration or 0) / av.time_base
    return 0.0


def _is_last_frame_incomplete(gop: Sequence[av.Packet]) -> bool:
    """Decode an H.264 `gop` again on one thread: with frame threads, the decoder loses some of its error flags."""
    if not (gop and gop[0].is_keyframe):
        return False
    decoder = av.CodecContext.create("h264", "r")
    decoder.thread_count, decoder.options = 1, {"skip_loop_filter": "all", "max_pixels": MAX_PIXELS}
    try:
        frames = (frame for packet in [*gop, None] for frame in decoder.decode(packet))
        return any(frame.is_corrupt and frame.pts == gop[-1].pts for frame in frames)
    except av.FFmpegError:
        return False  # the parameter sets precede `gop`, or the first pass has recorded this error


def _is_truncated(path: Path, format_name: str) -> bool:
    """Whether a GIF, APNG, AVI, MPEG-TS or Matroska file ends inside a structure. FFmpeg reports no error for it."""
    with wrap_errors(path), open_media(path) as file:
        file_size = file.seek(0, os.SEEK_END)
        if "matroska" in format_name:
            return _find_ebml_end(file) > file_size
        if format_name == "avi":  # a muxer that cannot seek leaves the RIFF size at its maximum
            file.seek(4)
            return file_size - 8 < int.from_bytes(file.read(4), "little") < 2**32 - 1
        file.seek(max(file_size - 408, 0))
        tail = file.read().rjust(408)
    if format_name == "mpegts":
        return not any(tail[last] == tail[previous] == 0x47 for last, previous in _TS_SYNC_OFFSETS)
    return _END_MARKERS.get(format_name, b"") not in tail[-64:]


def _find_ebml_end(file: BinaryIO) -> int:
    """Return the declared end offset of the last element. Elements of unknown size, as browsers write, are entered."""
    offset = file.seek(0)
    while (header := file.read(12)) and header[0] >= 0x10:  # a lower first byte is padding, not an ID
        element_id, id_length = _parse_vint(header)
        size, size_length = _parse_vint(header[id_length:].ljust(8, b"\1"))
        is_unknown_size = size == 2 ** (7 * size_length) - 1
        offset += id_length + size_length + (0 if is_unknown_size else size)
        if element_id == _EBML_SEGMENT_ID and not is_unknown_size:
            break
        file.seek(min(offset, file.seek(0, os.SEEK_END)))
    return offset


def _parse_vint(data: bytes) -> tuple[int, int]:
    """Return the value and the byte length of the EBML variable-length integer at the start of `data`."""
    length = 9 - data[0].bit_length()
    return int.from_bytes(data[:length]) & (2 ** (7 * length) - 1), length
