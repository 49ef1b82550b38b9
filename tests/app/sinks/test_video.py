import shutil

import av
import numpy as np
import pytest
from av.video.reformatter import ColorRange, Colorspace
from platforms import make_legal_name
from samples import QUADRANTS, add_edit_list, is_similar, make_noise_frames, write_animation, write_video

from sidelong.app.errors import MediaError
from sidelong.app.pipeline.video_options import VideoOptions
from sidelong.app.sinks.video import ENCODER_OPTIONS, LiveRecorder, open_video_writer
from sidelong.app.sources.time_range import WHOLE_SOURCE
from sidelong.app.sources.video import VideoFile
from sidelong.app.sources.yuv import view_planes


def export_video(source, target, **options):
    with VideoFile(source) as video, open_video_writer(target, video, **options) as writer:
        for frame in video.read_range(WHOLE_SOURCE):
            writer.write_image(frame.pixels, frame.time)
    return read_frames(target)


def read_frames(path):
    with VideoFile(path) as video:
        return list(video.read_frames())


def measure_audio(path):
    """Return the duration and the offset from the first video frame, in seconds, and the RMS level."""
    with av.open(path) as container:
        frames = list(container.decode(audio=0))
    with VideoFile(path) as video:
        offset = frames[0].time - video.start_time
    samples = np.hstack([frame.to_ndarray() for frame in frames])
    return samples.size / frames[0].sample_rate, offset, samples.std() / (32768 if samples.dtype == np.int16 else 1)


@pytest.mark.parametrize("target", ["b.mp4", "b.MOV", "b.webm", make_legal_name("\udce9:b.mkv")])
def test_export_preserves_variable_frame_times_and_colors(tmp_path, target):
    times = [0, 40, 50, 200, 240, 700, 710]
    frames = export_video(write_video(tmp_path / "a.mp4", [QUADRANTS] * 7, times), tmp_path / target)
    assert [round(1000 * frame.time) for frame in frames] == times
    assert is_similar(frames[-1].image, QUADRANTS)


@pytest.mark.parametrize("target", ["b.mp4", "b.mov", "b.mkv", "b.webm"])
@pytest.mark.parametrize(
    ("name", "codec", "start"),
    [("a.mp4", "aac", 0), ("a.mkv", "libopus", 0), ("a.mov", "pcm_s16le", 0), ("a.ts", "mp2", 10_000)],
)
def test_export_keeps_audio_in_sync(tmp_path, name, codec, start, target):
    source = write_video(tmp_path / name, [QUADRANTS] * 25, range(start, start + 1000, 40), audio_codec=codec)
    export_video(source, tmp_path / target)
    assert measure_audio(tmp_path / target) == pytest.approx(measure_audio(source), abs=0.045)


@pytest.mark.parametrize("target", ["b.mp4", "b.mkv"])
@pytest.mark.parametrize("spans", [[(1, 1)], [(0, 0.4), (1.4, 0.6)]])
def test_export_omits_audio_removed_by_edit_list(tmp_path, spans, target):
    export_video(
        add_edit_list(write_video(tmp_path / "a.mp4", [QUADRANTS] * 50, audio_codec="aac"), *spans), tmp_path / target
    )
    with av.open(tmp_path / target) as container:
        assert container.duration / av.time_base == pytest.approx(1, abs=0.1)
        assert sum(p.duration * p.time_base for p in container.demux(audio=0) if p.size) == pytest.approx(1, abs=0.1)


def test_export_accepts_sample_rate_change_mid_stream(tmp_path):
    parts = [
        write_video(
            tmp_path / "part.ts",
            [QUADRANTS] * 25,
            range(start, start + 1000, 40),
            audio_codec="mp2",
            sample_rate=sample_rate,
        ).read_bytes()
        for start, sample_rate in [(1000, 48_000), (2000, 32_000)]
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    export_video(tmp_path / "a.ts", tmp_path / "b.mp4")
    assert measure_audio(tmp_path / "b.mp4")[0] == pytest.approx(2, abs=0.1)


def test_export_transcodes_mp3_below_mp4_minimum_sample_rate(tmp_path):
    export_video(
        write_video(tmp_path / "a.avi", [QUADRANTS] * 25, audio_codec="mp3", sample_rate=11_025), tmp_path / "b.mp4"
    )
    assert measure_audio(tmp_path / "b.mp4")[0] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("target", ["b.mp4", "b.mkv"])
def test_export_preserves_duration_of_last_frame(tmp_path, target):
    export_video(write_animation(tmp_path / "a.gif", [40] * 10 + [2000, 1000, 600]), tmp_path / target)
    with VideoFile(tmp_path / target) as video:
        assert video.duration == pytest.approx(4)


def test_export_omits_audio_on_request(tmp_path):
    export_video(
        write_video(tmp_path / "a.mp4", [QUADRANTS] * 3, audio_codec="aac"),
        tmp_path / "b.mp4",
        options=VideoOptions(keep_audio=False),
    )
    with av.open(tmp_path / "b.mp4") as container:
        assert [stream.type for stream in container.streams] == ["video"]


@pytest.mark.parametrize("target", ["b.mp4", "b.mkv"])
def test_export_omits_metadata_thumbnail_and_second_video_stream(tmp_path, target):
    def add_secrets(stream):
        container = stream.container
        container.metadata["title"] = stream.metadata["title"] = container.streams[1].metadata["title"] = "secret"
        container.add_attachment("cover.jpg", "image/jpeg", b"secret")
        second = container.add_stream("ffv1", 25, width=64, height=48)
        container.mux(second.encode(av.VideoFrame.from_ndarray(QUADRANTS, "bgr24")))

    export_video(
        write_video(tmp_path / "a.mkv", [QUADRANTS] * 3, audio_codec="aac", configure=add_secrets), tmp_path / target
    )
    assert b"secret" not in (tmp_path / target).read_bytes()
    with av.open(tmp_path / target) as container:
        assert [stream.cctx.name for stream in container.streams] == ["h264", "aac"]


@pytest.mark.parametrize("target", ["b.mp4", "b.mov", "b.mkv", "b.webm"])
def test_export_is_bit_exact(tmp_path, target):
    source = write_video(tmp_path / "a.mkv", make_noise_frames(5), audio_codec="mp2")
    export_video(source, tmp_path / target)
    export_video(source, tmp_path / f"second-{target}")
    assert (tmp_path / target).read_bytes() == (tmp_path / f"second-{target}").read_bytes()


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv422p"])
@pytest.mark.parametrize("colorspace", [Colorspace.ITU709, Colorspace.ITU601])
@pytest.mark.parametrize("color_range", [ColorRange.MPEG, ColorRange.JPEG])
def test_export_preserves_levels_and_tags_of_flat_frames(tmp_path, monkeypatch, pixel_format, colorspace, color_range):
    monkeypatch.setitem(ENCODER_OPTIONS, "crf", "0")
    lumas = range(16, 236) if color_range == ColorRange.MPEG else range(256)
    levels = [(luma, 128, 128) for luma in lumas] + [(120, 100, 150), (150, 141, 99)]
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=16, height=16, pix_fmt=pixel_format)
        stream.cctx.colorspace, stream.cctx.color_range = colorspace, color_range
        for yuv in levels:
            frame = av.VideoFrame(16, 16, pixel_format)
            for plane, level in zip(view_planes(frame), yuv, strict=True):
                plane[:] = level
            container.mux(stream.encode(frame))
    export_video(tmp_path / "a.mkv", tmp_path / "b.mp4")
    with av.open(tmp_path / "b.mp4") as container:
        frames = list(container.decode())
    assert [tuple(plane.mean() for plane in view_planes(frame)) for frame in frames] == levels
    assert (frames[0].colorspace, frames[0].color_range) == (colorspace, color_range)


def test_export_is_upright(tmp_path):
    source = write_video(
        tmp_path / "a.mp4", [np.rot90(QUADRANTS)], configure=lambda stream: stream.set_display_rotation(-90)
    )
    assert is_similar(export_video(source, tmp_path / "b.mp4")[0].image, QUADRANTS)


def test_export_pads_odd_dimensions(tmp_path):
    source = write_video(tmp_path / "a.mkv", [QUADRANTS[:47, :63]], codec="ffv1", pixel_format="yuv444p")
    assert is_similar(export_video(source, tmp_path / "b.mp4")[0].image, QUADRANTS)


def test_export_never_replaces_its_input(tmp_path):
    source = write_video(tmp_path / "a.mp4", [QUADRANTS])
    with pytest.raises(MediaError, match="never replaced"):
        export_video(source, source, force=True)


def test_recording_is_playable_before_close(tmp_path):
    with LiveRecorder(tmp_path / "a.mkv") as recorder:
        for index, image in enumerate(make_noise_frames(60)):
            recorder.write_image(image, 500 + index / 30)
        shutil.copy(tmp_path / "a.mkv", tmp_path / "crash.mkv")
    assert len(read_frames(tmp_path / "crash.mkv")) >= 40
    assert [frame.time for frame in read_frames(tmp_path / "a.mkv")] == pytest.approx(np.arange(60) / 30, abs=1e-3)


def test_recording_letterboxes_image_of_another_size(tmp_path):
    with LiveRecorder(tmp_path / "a.mkv") as recorder:
        recorder.write_image(QUADRANTS, 0)
        recorder.write_image(QUADRANTS.repeat(2, 0), 0)
    letterboxed = read_frames(tmp_path / "a.mkv")[1].image
    assert is_similar(letterboxed[:, 16:48], QUADRANTS[:, ::2], 10) and letterboxed[:, :12].max() < 20
