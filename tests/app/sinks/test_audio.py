"""The videos here have a flash and a beep together, 0.4 s into each second."""

from fractions import Fraction

import av
import numpy as np
import pytest
from command import run_command
from samples import QUADRANTS, write_video

from sidelong.app.pipeline.video_options import VideoOptions
from sidelong.app.sinks.video import open_video_writer
from sidelong.app.sources.time_range import TimeRange
from sidelong.app.sources.video import VideoFile

MAX_OFFSET = 0.03  # seconds; less than one frame
AC3_SYNC_WORD = b"\x0b\x77"


def write_sync_video(
    path, audio_codec, codec="libx264", start=0, duration=3, sample_rate=48_000, retime=None, **options
):
    """`retime` maps an audio packet's index and time to the time that is stored, or to None to omit the packet."""
    with av.open(path, "w", options=options) as container:
        video = container.add_stream(codec, 25, {"bf": "2"}, width=32, height=32)
        audio = container.add_stream(audio_codec, sample_rate, layout="mono")
        packets = []
        for index in range(25 * duration):
            frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), 255 * (index % 25 == 10), np.uint8), "bgr24")
            frame.pts, frame.time_base = round(25 * start) + index, Fraction(1, 25)
            packets += video.encode(frame)
        packets += video.encode()
        times = np.arange(duration * sample_rate) / sample_rate
        signal = (25_000 * np.sin(6000 * times) * (abs(times % 1 - 0.42) < 0.02)).astype(np.int16)
        audio_packets = []
        for index, samples in enumerate(np.split(signal, 50 * duration)):
            frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
            frame.sample_rate, frame.time_base = sample_rate, Fraction(1, sample_rate)
            frame.pts = round(start * sample_rate) + index * len(samples)
            audio_packets += audio.encode(frame)
        for index, packet in enumerate(audio_packets + audio.encode()):
            time = float(packet.pts * packet.time_base)
            if (time := retime(index, time) if retime else time) is not None:
                packet.pts = packet.dts = round(time / float(packet.time_base))
                packets.append(packet)
        container.mux(sorted(packets, key=lambda packet: float(packet.dts * packet.time_base)))
    return path


def export_video(source, target, **options):
    options = VideoOptions(**options)
    with VideoFile(source) as video, open_video_writer(target, video, options) as writer:
        for frame in video.read_range(options.time_range):
            writer.write_image(frame.image, frame.time)
    return video.damage_message


def measure_offsets(path):
    """Return each beep's delay after its flash, and the total duration of the audio samples, in seconds."""
    with av.open(path) as container:
        frames = list(container.decode())
    flashes = [f.time for f in frames if isinstance(f, av.VideoFrame) and f.to_ndarray(format="gray").mean() > 128]
    audio_frames = [frame for frame in frames if isinstance(frame, av.AudioFrame)]
    times = np.hstack([frame.time + np.arange(frame.samples) / frame.rate for frame in audio_frames])
    levels = abs(np.hstack([frame.to_ndarray()[0] for frame in audio_frames]))
    loud_times = times[levels > levels.max() / 2]
    beeps = loud_times[np.diff(loud_times, prepend=-np.inf) > 0.3]
    assert len(beeps) == len(flashes) > 0
    return beeps - flashes, len(times) / audio_frames[0].rate


@pytest.mark.parametrize("target", ["b.mp4", "b.mkv", "b.webm"])
@pytest.mark.parametrize(
    ("name", "audio_codec", "options"),
    [
        ("a.avi", "pcm_s16le", {}),
        ("a.avi", "pcm_s16le", {"codec": "mpeg4"}),
        ("a.mkv", "pcm_s16le", {"start": -0.48, "avoid_negative_ts": "disabled"}),
        ("a.mkv", "aac", {"start": -0.48, "avoid_negative_ts": "disabled"}),
        ("a.mkv", "aac", {"sample_rate": 44_100}),
        ("a.webm", "libopus", {"codec": "libvpx"}),
    ],
)
def test_audio_is_in_sync(tmp_path, name, audio_codec, options, target):
    assert export_video(write_sync_video(tmp_path / name, audio_codec, **options), tmp_path / target) is None
    offsets, _ = measure_offsets(tmp_path / target)
    assert len(offsets) == 3 and abs(offsets).max() < MAX_OFFSET


@pytest.mark.parametrize(
    ("name", "codec", "audio_codec"),
    [("a.ts", "libx264", "aac"), ("a.ts", "libx264", "mp2"), ("a.mpg", "mpeg2video", "mp2")],
)
def test_audio_does_not_drift_in_concatenated_file(tmp_path, name, codec, audio_codec):
    path = write_sync_video(tmp_path / name, audio_codec, codec, duration=2)
    path.write_bytes(path.read_bytes() * 6)
    assert export_video(path, tmp_path / "b.mp4") is None
    offsets, audio_duration = measure_offsets(tmp_path / "b.mp4")
    assert len(offsets) == 12 and abs(offsets).max() < MAX_OFFSET and audio_duration == pytest.approx(12, abs=0.1)


@pytest.mark.parametrize("audio_codec", ["pcm_u8", "flac", "aac"])
def test_timestamps_in_bursts_lose_no_audio(tmp_path, audio_codec):
    def stamp_on_arrival(index, time):
        return time if time < 0 else time // 0.25 * 0.25 + time % 0.25 / 10

    export_video(write_sync_video(tmp_path / "a.mkv", audio_codec, retime=stamp_on_arrival), tmp_path / "b.mp4")
    offsets, audio_duration = measure_offsets(tmp_path / "b.mp4")
    assert abs(offsets).max() < MAX_OFFSET and audio_duration == pytest.approx(3, abs=0.05)


def test_overlapping_packets_are_transcoded(tmp_path):
    def overlap_each_second(index, time):
        return time - 0.1 * (index // 8)

    source = write_sync_video(tmp_path / "a.mkv", "aac", sample_rate=8000, retime=overlap_each_second)
    export_video(source, tmp_path / "b.mp4")
    assert measure_offsets(tmp_path / "b.mp4")[0] == pytest.approx(measure_offsets(source)[0], abs=MAX_OFFSET)


@pytest.mark.parametrize("audio_codec", ["pcm_u8", "aac"])
def test_audio_is_in_sync_after_a_gap(tmp_path, audio_codec):
    source = write_sync_video(
        tmp_path / "a.mkv", audio_codec, retime=lambda _, time: None if 0.6 < time < 1.2 else time
    )
    export_video(source, tmp_path / "b.mp4")
    assert abs(measure_offsets(tmp_path / "b.mp4")[0]).max() < MAX_OFFSET


def write_two_track_video(path, second_codec, tag, replacement):
    """Write an AAC track, and a second track in which the bytes `tag` are then replaced."""

    def add_track(stream):
        track = stream.container.add_stream(second_codec, 48_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.ones((1, 4800), np.int16), "s16", "mono")
        frame.sample_rate, frame.pts = 48_000, 0
        stream.container.mux([*track.encode(frame), *track.encode()])

    data = write_video(path, [QUADRANTS] * 3, audio_codec="aac", configure=add_track).read_bytes()
    assert tag in data
    path.write_bytes(data.replace(tag, replacement))
    return path


@pytest.mark.parametrize(
    ("name", "codec", "tag", "replacement"),
    [
        ("a.mkv", "ac3", b"A_AC3", b"A_XYZ"),
        ("a.mkv", "flac", b"A_FLAC", b"A_TTA1"),
        ("a.mov", "ac3", b"ac-3", b"apac"),
        ("a.mp4", "ac3", AC3_SYNC_WORD, b"\0\0"),
    ],
)
def test_undecodable_track_is_reported(tmp_path, name, codec, tag, replacement):
    source = write_two_track_video(tmp_path / name, codec, tag, replacement)
    assert "audio track 2 can be neither decoded nor copied" in export_video(source, tmp_path / "b.mp4")
    with av.open(tmp_path / "b.mp4") as container:
        assert list(container.decode(audio=0))


@pytest.mark.parametrize(
    ("name", "codec", "tag", "replacement"),
    [("a.mp4", "ac3", AC3_SYNC_WORD, b"\0\0"), ("a.mkv", "flac", b"A_FLAC", b"A_TTA1")],
)
def test_undecodable_track_is_copied_if_the_container_accepts_it(tmp_path, name, codec, tag, replacement):
    source = write_two_track_video(tmp_path / name, codec, tag, replacement)
    assert export_video(source, tmp_path / "b.mkv") is None
    payloads = []
    for path in source, tmp_path / "b.mkv":
        with av.open(path) as container:
            payloads.append([bytes(packet) for packet in container.demux(audio=1) if packet.size])
    assert payloads[0] == payloads[1] != []


def test_command_writes_export_and_exits_1_if_a_track_is_lost(tmp_path):
    source = write_two_track_video(tmp_path / "a.mkv", "ac3", b"A_AC3", b"A_XYZ")
    result = run_command("detect", source, "-o", tmp_path / "b.mp4")
    assert result.status == 1 and "audio track 2" in result.err and (tmp_path / "b.mp4").exists()


def decode_audio(path, track_index=0):
    """Return each sample's time from the first video frame, in seconds, and its level over all channels."""
    with av.open(path) as container, VideoFile(path) as video:
        resampler = av.AudioResampler("fltp")
        frames = [part for frame in container.decode(audio=track_index) for part in resampler.resample(frame)]
    times = np.hstack([frame.time + np.arange(frame.samples) / frame.rate for frame in frames]) - video.start_time
    return times, np.hstack([abs(frame.to_ndarray()).max(0) for frame in frames])


@pytest.mark.parametrize("target", ["b.mp4", "b.mkv", "b.webm"])
@pytest.mark.parametrize(
    ("name", "audio_codec", "options"),
    [("a.mp4", "aac", {}), ("a.ts", "mp2", {"start": 100}), ("a.avi", "pcm_s16le", {"sample_rate": 44_100})],
)
def test_cut_keeps_only_its_range_in_sync(tmp_path, name, audio_codec, options, target):
    source = write_sync_video(tmp_path / name, audio_codec, duration=12, **options)
    assert export_video(source, tmp_path / target, time_range=TimeRange(5.13, 7.21)) is None
    offsets, audio_duration = measure_offsets(tmp_path / target)
    assert len(offsets) == 2 and abs(offsets).max() < MAX_OFFSET and audio_duration == pytest.approx(2.08, abs=0.03)
    with VideoFile(tmp_path / target) as video:
        flash_times = [frame.time for frame in video.read_frames() if frame.image.mean() > 128]
        assert flash_times == pytest.approx([0.27, 1.27], abs=0.002)
        assert video.end_time == pytest.approx(2.08, abs=0.04)


@pytest.mark.parametrize("target", ["b.mp4", "b.mov", "b.mkv", "b.webm"])
@pytest.mark.parametrize("start", [0, 0.5])
def test_muted_ranges_are_silent_in_every_track(tmp_path, start, target):
    def add_surround_track(stream):
        track = stream.container.add_stream("flac", 44_100, layout="5.1")
        noise = np.random.default_rng(0).integers(-20_000, 20_000, (1, 6 * 3 * 44_100), np.int16)
        frame = av.AudioFrame.from_ndarray(noise, "s16", "5.1")
        frame.sample_rate, frame.pts = 44_100, 0
        stream.container.mux([*track.encode(frame), *track.encode()])

    source = write_video(tmp_path / "a.mkv", [QUADRANTS] * 75, audio_codec="aac", configure=add_surround_track)
    muted_ranges = (TimeRange(0, 0.7), TimeRange(1.2, 1.5), TimeRange(1.4, 1.9), TimeRange(2.6, 99))
    assert export_video(source, tmp_path / target, time_range=TimeRange(start), muted_ranges=muted_ranges) is None
    for track_index in 0, 1:
        times, levels = decode_audio(tmp_path / target, track_index)
        for low, high in muted_ranges:
            # The Opus encoder's 3 Hz high-pass filter leaves a decaying DC offset.
            muted = levels[(low <= times + start) & (times + start < high)]
            assert (np.diff(muted) if target == "b.webm" else muted).max() < 2**-15 and muted.max() < 0.01
        for low, high in (0.77, 0.8), (1.1, 1.13), (1.97, 2), (2.5, 2.53):
            assert levels[(low <= times + start) & (times + start < high)].max() > 0.1


@pytest.mark.parametrize("options", [{"muted_ranges": (TimeRange(0, 0.05),)}, {"time_range": TimeRange(0, 0.08)}])
def test_undecodable_track_is_never_copied_uncut_or_unmuted(tmp_path, options):
    source = write_two_track_video(tmp_path / "a.mkv", "flac", b"A_FLAC", b"A_TTA1")
    assert "audio track 2 cannot be decoded to cut or mute it" in export_video(source, tmp_path / "b.mkv", **options)
    with av.open(tmp_path / "b.mkv") as container:
        assert [stream.cctx.name for stream in container.streams.audio] == ["aac"]


@pytest.mark.parametrize("target", ["b.mp4", "b.webm"])
def test_cut_after_the_end_of_the_audio_is_playable(tmp_path, target):
    source = write_sync_video(tmp_path / "a.mkv", "aac", duration=6, retime=lambda _, time: time if time < 1 else None)
    assert export_video(source, tmp_path / target, time_range=TimeRange(5)) is None
    with VideoFile(tmp_path / target) as video:
        assert len(list(video.read_frames())) == 25
