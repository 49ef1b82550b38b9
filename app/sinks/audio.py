"""Copy, transcode, cut or mute a video's audio tracks for its export."""

import io
import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.codec.context import Flags2
from av.container import InputContainer, OutputContainer

from sidelong.app.errors import MediaError
from sidelong.app.pipeline.video_options import VideoOptions
from sidelong.app.sinks.audio_clock import AudioClock
from sidelong.app.sinks.audio_edits import AudioEdits
from sidelong.app.sources.demuxing import open_container
from sidelong.app.sources.video import VideoFile

# The codecs that players support in each container. Others are transcoded to AAC, or to Opus for WebM.
_COPYABLE_CODECS = {
    "mp4": ("aac", "mp3", "ac3", "eac3", "opus", "flac", "alac"),
    "mov": ("aac", "mp3", "ac3", "eac3", "alac", "pcm_s16le", "pcm_s16be", "pcm_s24le", "pcm_s24be"),
    "matroska": ("aac", "mp3", "mp2", "ac3", "eac3", "opus", "vorbis", "flac", "alac", "dts", "pcm_s16le", "pcm_s24le"),
    "webm": ("opus", "vorbis"),
}
_SAMPLE_RATE = 48_000  # of transcoded audio
_MIN_PTS_STEP = 8  # samples; one sample at the lowest output rate, with a margin for rounding
_MAX_PROBED_PACKETS = 1000
_MAX_PRIMING = 0.1  # seconds; more initial padding than this is a trim, not encoder delay
_MAX_SILENCE = 10  # seconds; a longer gap is left in the timestamps instead of being encoded
_CUT_CONTEXT = 3  # seconds decoded on each side of a cut, for the decoder's state and the clock's lookahead


class AudioWriter:
    """Writes every audio track of `video` to `target`, in sync. Lost audio is reported in `video.damage_message`.

    Args:
        video: The source video.
        source: A second demuxer of the same file, at its start.
        target: The output container, before its first packet.
        options: With a cut or a muted range, every track is transcoded, and one that cannot be decoded is omitted.

    Attributes:
        start_time: The source timestamp, in seconds, that becomes 0: the cut's, or else the earliest of any track.

    Raises:
        MediaError: A muted range starts after the end of the file.
    """

    def __init__(
        self, video: VideoFile, source: InputContainer, target: OutputContainer, options: VideoOptions
    ) -> None:
        self._video, self._target = video, target
        streams = list(source.streams.audio) if options.keep_audio else []
        duration = max(video.duration, (source.duration or 0) / av.time_base) if video.duration else math.inf
        for start, end in options.muted_ranges:
            if start >= duration:
                raise MediaError(video.path, f"ends at {duration:.2f} s, before the muted range {start:g}-{end:g}")
        start_times = [float(s.start_time * s.time_base) for s in streams if s.start_time is not None]
        self.start_time = min([video.start_time, *(max(start_time, 0) for start_time in start_times)])
        if options.time_range.start:
            self.start_time = video.start_time + options.time_range.start
        self._edits = AudioEdits.from_options(options, video.start_time - self.start_time)
        self._tracks = {s.index: _create_track(video.path, s, target, self.start_time, self._edits) for s in streams}
        self._packets = self._read_packets(source)
        self._written_time = -math.inf

    def write_until(self, time: float) -> None:
        """Mux packets up to `time`, in seconds on the output timeline."""
        while self._written_time < time and (packet := next(self._packets, None)) is not None:
            track = self._tracks[packet.stream_index]
            self._target.mux(track.convert_packet(packet))
            self._written_time = track.time

    def flush(self) -> None:
        """Mux all remaining audio, and report each track that lost data."""
        self.write_until(math.inf)
        for number, track in enumerate(self._tracks.values(), 1):
            self._target.mux(track.flush_packets())
            if 0 < track.lost_count == track.packet_count:
                cause = "cannot be decoded to cut or mute it" if self._edits else "can be neither decoded nor copied"
                outcome = "is missing from the export; --no-sound omits all audio"
                self._video.record_damage(f"audio track {number} {cause}, and {outcome}")
            elif track.lost_count:
                cause = f"{track.lost_count} of its {track.packet_count} packets could not be decoded"
                self._video.record_damage(f"audio track {number} is corrupt: {cause}")

    def _read_packets(self, source: InputContainer) -> Iterator[av.Packet]:
        """Yield the packets of the tracks, except those far outside the cut."""
        if not (unfinished := set(self._tracks)):
            return
        start, end = self._edits.kept_range
        with suppress(av.FFmpegError):  # VideoFile reports the same error
            for packet in self._video.timeline.read_packets(source):
                if packet.stream_index not in unfinished:
                    continue
                time = 0 if packet.pts is None else float(packet.pts * packet.time_base) - self.start_time
                if time > end + _CUT_CONTEXT:
                    unfinished.remove(packet.stream_index)
                    if not unfinished:
                        return
                elif time + float((packet.duration or 0) * packet.time_base) > start - _CUT_CONTEXT:
                    yield packet


class _Track:
    """Converts the packets of one audio stream. This base class discards them.

    Attributes:
        time: The output time that has been reached, in seconds.
    """

    def __init__(self, source: av.AudioStream, start_time: float) -> None:
        self.time = 0.0
        self.packet_count = self.lost_count = 0
        self._source, self._start_time = source, start_time
        self._has_started = False

    def convert_packet(self, packet: av.Packet) -> list[av.Packet]:
        if packet.is_discard and self._has_started:  # removed mid-stream by an edit list
            return []
        self._has_started = not packet.is_discard
        self.packet_count += 1
        return self._process_packet(packet)

    def flush_packets(self) -> list[av.Packet]:
        return []

    def _process_packet(self, packet: av.Packet) -> list[av.Packet]:
        self.lost_count += 1
        return []

    def _convert_time(self, pts: int | None) -> float | None:
        return None if pts is None else float(pts * self._source.time_base) - self._start_time


class _CopiedTrack(_Track):
    """Copies packets at their own timestamps, without decoding."""

    def __init__(self, source: av.AudioStream, target: OutputContainer, start_time: float) -> None:
        super().__init__(source, start_time)
        self._stream = _add_copied_stream(source, target)
        self._last_pts = -math.inf

    def _process_packet(self, packet: av.Packet) -> list[av.Packet]:
        time = self._convert_time(packet.pts)
        return [self._retime_packet(packet, self.time if time is None else time)]

    def _retime_packet(self, packet: av.Packet, time: float) -> av.Packet:
        packet.rescale_ts(av.AVRational(1, _SAMPLE_RATE))
        packet.pts = packet.dts = self._last_pts = int(max(round(time * _SAMPLE_RATE), self._last_pts + _MIN_PTS_STEP))
        packet.stream, self.time = self._stream, time
        return packet


class _AlignedTrack(_CopiedTrack):
    """Copies packets contiguously, and drops those that mostly overlap their predecessor."""

    def __init__(self, source: av.AudioStream, target: OutputContainer, start_time: float) -> None:
        super().__init__(source, target, start_time)
        self._clock: AudioClock[av.Packet] = AudioClock()
        source.cctx.flags2 |= Flags2.skip_manual  # count priming samples too

    def flush_packets(self) -> list[av.Packet]:
        return list(self._pop_packets(is_final=True))

    def _process_packet(self, packet: av.Packet) -> list[av.Packet]:
        # A container's durations are rounded, or include gaps and overlaps. The decoder gives the true one.
        duration = 0.0
        with suppress(av.FFmpegError):
            duration = sum(frame.samples / frame.rate for frame in self._source.decode(packet))
        duration = duration or float((packet.duration or 0) * packet.time_base)
        self._clock.push_chunk(packet, self._convert_time(packet.pts), duration)
        return list(self._pop_packets(is_final=False))

    def _pop_packets(self, is_final: bool) -> Iterator[av.Packet]:
        for packet, duration, correction in self._clock.pop_chunks(is_final):
            if correction >= -duration / 2:
                yield self._retime_packet(packet, self._clock.time + correction)
                self._clock.time += correction + duration


class _TranscodedTrack(_Track):
    """Applies `edits`, and encodes AAC or Opus. Overlaps are trimmed, and gaps are filled with silence."""

    def __init__(self, source: av.AudioStream, target: OutputContainer, start_time: float, edits: AudioEdits) -> None:
        super().__init__(source, start_time)
        self._edits = edits
        self._clock: AudioClock[np.ndarray] = AudioClock()
        self._layout = {1: "mono", 6: "5.1", 8: "7.1"}.get(source.cctx.layout.nb_channels, "stereo")
        self._stream = target.add_stream(
            "libopus" if target.format.name == "webm" else "aac", _SAMPLE_RATE, layout=self._layout
        )
        self._stream.cctx.time_base = Fraction(1, _SAMPLE_RATE)
        self._stream.disposition = source.disposition
        # A broadcast may change its layout mid-stream, and a resampler accepts only one input format.
        self._get_resampler = lru_cache(1)(lambda *_: av.AudioResampler("fltp", self._layout, _SAMPLE_RATE))

    def flush_packets(self) -> list[av.Packet]:
        with suppress(av.FFmpegError):
            self._queue_frames(self._source.decode(None))
        packets = list(self._encode_chunks(is_final=True))
        return packets + (self._stream.encode(None) if self._stream.cctx.is_open else [])

    def _process_packet(self, packet: av.Packet) -> list[av.Packet]:
        try:
            self._queue_frames(self._source.decode(packet))
        except av.FFmpegError:
            self.lost_count += 1
        return list(self._encode_chunks(is_final=False))

    def _queue_frames(self, frames: list[av.AudioFrame]) -> None:
        for frame in frames:
            time = self._convert_time(frame.pts)
            for resampled in self._get_resampler(frame.format.name, frame.layout.name, frame.rate).resample(frame):
                self._clock.push_chunk(resampled.to_ndarray(), time, resampled.samples / _SAMPLE_RATE)
                time = None

    def _encode_chunks(self, is_final: bool) -> Iterator[av.Packet]:
        for samples, _, correction in self._clock.pop_chunks(is_final):
            shift = round(correction * _SAMPLE_RATE)
            if correction > _MAX_SILENCE:
                self._clock.time += correction
            else:
                samples = np.pad(samples, ((0, 0), (shift, 0))) if shift > 0 else samples[:, -shift:]
            first_pts = round(self._clock.time * _SAMPLE_RATE)
            self._clock.time += samples.shape[1] / _SAMPLE_RATE
            samples, first_pts = self._edits.edit_samples(samples, first_pts, _SAMPLE_RATE)
            if samples.size:
                frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", self._layout)
                frame.sample_rate, frame.time_base = _SAMPLE_RATE, Fraction(1, _SAMPLE_RATE)
                frame.pts, self.time = first_pts, self._clock.time
                yield from self._stream.encode(frame)


def _create_track(
    path: Path, source: av.AudioStream, target: OutputContainer, start_time: float, edits: AudioEdits
) -> _Track:
    codec, format_name = source.cctx, target.format.name
    if codec is None:  # without a decoder, PyAV gives no access to the codec parameters that a copy needs
        return _Track(source, start_time)
    name = codec.codec.canonical_name
    is_trimmed = codec.initial_padding > _MAX_PRIMING * codec.rate  # a copy would contain the trimmed audio
    is_unsupported_mp3 = name == "mp3" and codec.rate < 16_000  # MP4's minimum
    is_copyable = not (edits or is_trimmed or is_unsupported_mp3) and _is_muxable(source, format_name)
    if _is_decodable(path, source.index):
        if is_copyable and name in _COPYABLE_CODECS[format_name]:
            return _AlignedTrack(source, target, start_time)
        return _TranscodedTrack(source, target, start_time, edits)
    # The MP4 muxer parses AC-3 packets, and silently omits a track in which none is valid.
    if is_copyable and (format_name == "matroska" or name not in ("ac3", "eac3")):
        return _CopiedTrack(source, target, start_time)
    return _Track(source, start_time)


def _is_decodable(path: Path, stream_index: int) -> bool:
    with open_container(path) as container, suppress(av.FFmpegError):
        for packet in islice(container.demux(container.streams[stream_index]), _MAX_PROBED_PACKETS):
            with suppress(av.FFmpegError):
                if packet.decode():
                    return True
    return False


def _add_copied_stream(source: av.AudioStream, target: OutputContainer) -> av.AudioStream:
    stream = target.add_stream_from_template(source)
    stream.metadata.clear()
    stream.disposition = source.disposition
    return stream


def _is_muxable(source: av.AudioStream, format_name: str) -> bool:
    """Whether the muxer of `format_name` accepts the codec and the parameters of `source`."""
    try:
        with av.open(io.BytesIO(), "w", format_name) as container:
            _add_copied_stream(source, container)
            container.start_encoding()
    except av.FFmpegError, ValueError:
        return False
    return True
