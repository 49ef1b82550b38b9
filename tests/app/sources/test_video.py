import struct
import wave
from fractions import Fraction

import av
import numpy as np
import PIL.Image
import pytest
from av.video.reformatter import ColorPrimaries, Colorspace, ColorTrc
from platforms import make_legal_name
from samples import (
    QUADRANTS,
    decode_frame_number,
    is_similar,
    make_noise_frames,
    make_numbered_image,
    truncate_file,
    write_animation,
    write_video,
)

from sidelong.app.errors import MediaError
from sidelong.app.sources.images import is_image
from sidelong.app.sources.video import VideoFile

VARIABLE_TIMES = [0, 40, 50, 200, 240, 700, 710, 720, 1500, 1540, 1580, 2400, 2420, 3000, 3300, 3340]


def read_video(path):
    with VideoFile(path) as video:
        return list(video.read_frames()), video.damage_message


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("a.mp4", "libx264", "yuv420p"),
        ("a.mov", "libx264", "yuv420p10le"),
        ("a.mkv", "ffv1", "yuv444p"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.avi", "mpeg4", "yuv420p"),
        ("a.avi", "libx264", "yuv420p"),
        ("a.mjpeg", "mjpeg", "yuvj420p"),
        ("a.avi", "mjpeg", "yuvj420p"),
        ("a.ts", "mpeg2video", "yuv420p"),
        ("a.h264", "libx264", "yuv420p"),
    ],
)
def test_video_file_yields_every_frame_with_index_time_and_colors(tmp_path, name, codec, pixel_format):
    frames, damage_message = read_video(
        write_video(tmp_path / name, [QUADRANTS] * 6, codec=codec, pixel_format=pixel_format)
    )
    assert [frame.index for frame in frames] == list(range(6)) and damage_message is None
    assert [frame.time for frame in frames] == pytest.approx(np.arange(6) * 0.04, abs=1e-3)
    assert is_similar(frames[-1].image, QUADRANTS, 8) and not is_image(tmp_path / name)


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp", "a.avif"])
def test_animation_yields_every_frame(tmp_path, name):
    frames, damage_message = read_video(write_animation(tmp_path / name))
    assert [frame.time for frame in frames] == pytest.approx([0, 0.04, 0.16]) and damage_message is None
    assert is_similar(frames[2].image, np.roll(QUADRANTS, 16, axis=1), 8)


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_animation_transparency_is_composited_on_white(tmp_path, name):
    first, second = (
        PIL.Image.fromarray(np.dstack([image, image[..., 1] // 200 * 255])) for image in (QUADRANTS, ~QUADRANTS)
    )
    first.save(tmp_path / name, save_all=True, append_images=[second])
    image = read_video(tmp_path / name)[0][0].image
    assert image[:20, :28].min() == 255 and image[:20, 36:, 0].max() < 70


@pytest.mark.parametrize("name", ["a.gif", "a.png"])
def test_truncated_animation_is_reported(tmp_path, name):
    frames, damage_message = read_video(truncate_file(write_animation(tmp_path / name, [40] * 8), 0.7))
    assert 2 < len(frames) < 8 and "truncated" in damage_message


@pytest.mark.parametrize(("name", "start"), [("a.mkv", 100_000), ("a.ts", 2**33 // 90 - 1000)])
def test_frame_times_ignore_timestamp_offset_and_wraparound(tmp_path, name, start):
    with VideoFile(write_video(tmp_path / name, [QUADRANTS] * 50, range(start, start + 2000, 40))) as video:
        assert [frame.time for frame in video.read_frames()] == pytest.approx(np.arange(50) * 0.04)
        assert video.duration == pytest.approx(2, abs=0.1) and video.damage_message is None


def test_interlaced_fields_are_blended(tmp_path):
    def enable_interlacing(stream):
        stream.cctx.options |= {"flags": "+ildct"}

    stripes = np.full((48, 64, 3), 40, np.uint8)
    stripes[::2] = 200
    assert is_similar(
        read_video(write_video(tmp_path / "a.mp4", [stripes], configure=enable_interlacing))[0][0].image,
        stripes * 0 + 120,
    )


def test_untagged_hd_video_is_decoded_as_bt709(tmp_path):
    red = np.full((16, 1280, 3), (0, 0, 255), np.uint8)
    planes = av.VideoFrame.from_ndarray(red, "bgr24").reformat(format="yuv420p", dst_colorspace=Colorspace.ITU709)
    (tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W1280 H16 F25:1\nFRAME\n" + planes.to_ndarray().tobytes())
    assert is_similar(read_video(tmp_path / "a.y4m")[0][0].image, red, 2)


@pytest.mark.parametrize(("width", "height"), [(480, 854), (576, 720), (720, 576)])
def test_untagged_sd_video_is_decoded_as_bt601_in_either_orientation(tmp_path, width, height):
    red = np.full((height, width, 3), (0, 0, 255), np.uint8)
    assert is_similar(read_video(write_video(tmp_path / "a.y4m", [red], codec="wrapped_avframe"))[0][0].image, red, 1)


def test_frame_over_pixel_limit_is_rejected(tmp_path):
    data = write_video(tmp_path / "a.avi", [QUADRANTS], codec="mjpeg", pixel_format="yuvj420p").read_bytes()
    (tmp_path / "a.avi").write_bytes(
        data.replace(struct.pack(">BHH", 8, 48, 64), struct.pack(">BHH", 8, 16_000, 16_000))
    )
    with pytest.raises(MediaError, match="250 megapixels"):
        VideoFile(tmp_path / "a.avi")


@pytest.mark.parametrize("name", ["A.MP4", "a.jpg", "顔.mp4", *map(make_legal_name, ["a:b c.mp4", "caf\udce9.mp4"])])
def test_format_is_detected_regardless_of_file_name(tmp_path, monkeypatch, name):
    write_video(tmp_path / "plain.mp4", [QUADRANTS] * 2).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert len(read_video(name)[0]) == 2


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_seek_is_exact_at_variable_frame_rate(tmp_path, name):
    path = write_video(
        tmp_path / name,
        [make_numbered_image(n) for n in range(len(VARIABLE_TIMES))],
        [10_000 + t for t in VARIABLE_TIMES],
    )
    with VideoFile(path) as video:
        for index in np.random.default_rng(0).permutation(len(VARIABLE_TIMES)).tolist() * 2:
            frame = video.seek(VARIABLE_TIMES[index] / 1000 + 0.004 * (index % 2))
            assert (decode_frame_number(frame.image), round(frame.time * 1000)) == (index, VARIABLE_TIMES[index])
            assert index == 0 or decode_frame_number(video.read_before(frame).image) == index - 1
        assert video.read_after(video.seek(99)) is None


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix_is_applied(tmp_path, degrees, mirrored):
    path = write_video(
        tmp_path / "a.mp4", [QUADRANTS], configure=lambda s: s.set_display_rotation(degrees, hflip=mirrored)
    )
    rotated = np.rot90(QUADRANTS, degrees // 90)
    assert is_similar(read_video(path)[0][0].image, np.fliplr(rotated) if mirrored else rotated)


def test_pixel_aspect_is_applied(tmp_path):
    path = write_video(
        tmp_path / "a.mp4", [QUADRANTS], configure=lambda s: setattr(s.cctx, "sample_aspect_ratio", Fraction(2))
    )
    assert is_similar(read_video(path)[0][0].image, QUADRANTS.repeat(2, axis=1))


@pytest.mark.parametrize(
    ("transfer", "signals"),
    [(ColorTrc.ARIB_STD_B67, (0, 0.38, 0.75, 0.87)), (ColorTrc.SMPTE2084, (0, 0.38, 0.58, 0.66))],
)
def test_hdr_tone_mapping_preserves_middle_gray_and_highlights(tmp_path, transfer, signals):
    def set_hdr_tags(stream):
        stream.cctx.color_trc, stream.cctx.color_primaries = transfer, ColorPrimaries.BT2020
        stream.cctx.colorspace = Colorspace.BT2020

    steps = np.tile((255 * np.repeat(signals, 16)).astype(np.uint8)[:, None], (48, 1, 3))
    path = write_video(tmp_path / "a.mp4", [steps] * 2, pixel_format="yuv420p10le", configure=set_hdr_tags)
    black, gray, white, highlight = read_video(path)[0][1].image[24, 8::16, 1].tolist()
    assert black < 5 and 100 < gray < 118 and 220 < white < highlight - 8


def test_resolution_may_change_mid_stream(tmp_path):
    parts = (
        write_video(tmp_path / "1.ts", [QUADRANTS] * 3),
        write_video(tmp_path / "2.ts", [QUADRANTS.repeat(2, 0)] * 3),
    )
    (tmp_path / "a.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames, _ = read_video(tmp_path / "a.ts")
    assert [frame.image.shape[0] for frame in frames] == [48] * 3 + [96] * 3
    assert (np.diff([frame.time for frame in frames]) > 0).all()


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "frag_keyframe"}), ("a.mkv", {}), ("a.avi", {})])
def test_truncated_video_yields_available_frames_and_is_reported(tmp_path, name, options):
    frames, damage_message = read_video(
        truncate_file(write_video(tmp_path / name, make_noise_frames(50), options=options), 0.55)
    )
    assert 15 < len(frames) < 35
    assert name in damage_message and ("ends early" in damage_message or "truncated" in damage_message)


@pytest.mark.parametrize("fraction", [0.31, 0.56, 0.81, 0.995])
@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.ts", "libx264", {}),
        ("a.ts", "mpeg2video", {}),
        ("a.m2ts", "libx264", {}),
        ("a.avi", "mpeg4", {}),
        ("a.webm", "libvpx", {"live": "1"}),
    ],
)
def test_truncation_inside_a_packet_is_reported(tmp_path, name, codec, options, fraction):
    path = write_video(tmp_path / name, make_noise_frames(30), codec=codec, options=options)
    assert read_video(path)[1] is None
    frames, damage_message = read_video(truncate_file(path, fraction))
    assert frames and (f"{name}: is truncated: the data after" in damage_message or "ends early" in damage_message)


def test_transport_stream_truncated_between_its_packets_is_reported(tmp_path):
    data = write_video(tmp_path / "a.ts", make_noise_frames(30)).read_bytes()
    for packet_count in range(2, 8):
        (tmp_path / "a.ts").write_bytes(data[: -188 * packet_count])
        assert "is truncated" in read_video(tmp_path / "a.ts")[1]


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "mpeg4"), ("a.mp4", "libx264"), ("a.mkv", "libx264")])
def test_corrupt_first_packet_is_reported(tmp_path, name, codec):
    path = write_video(tmp_path / name, make_noise_frames(30), codec=codec)
    with av.open(path) as container:
        payload = bytes(next(container.demux()))
    path.write_bytes(path.read_bytes().replace(payload, bytes(len(payload))))
    frames, damage_message = read_video(path)
    assert (
        0 < len(frames) < 30 and f"its first {(30 - len(frames)) * 0.04:.2f} s could not be decoded" in damage_message
    )


def test_transport_stream_may_start_between_keyframes(tmp_path):
    data = write_video(tmp_path / "a.ts", make_noise_frames(30)).read_bytes()
    (tmp_path / "a.ts").write_bytes(data[40 * 188 :])
    frames, damage_message = read_video(tmp_path / "a.ts")
    assert 20 < len(frames) < 30 and damage_message is None


@pytest.mark.parametrize("max_unprobed_size", [0, 10**9])
@pytest.mark.parametrize("second_start", [0, 3_600_000])
def test_concatenated_transport_stream_has_one_timeline(tmp_path, monkeypatch, second_start, max_unprobed_size):
    monkeypatch.setattr("sidelong.app.sources.timeline._MAX_UNPROBED_SIZE", max_unprobed_size)
    images = [make_numbered_image(number) for number in range(22)]
    first = write_video(tmp_path / "1.ts", images[:11])
    second = write_video(tmp_path / "2.ts", images[11:], range(second_start, second_start + 440, 40))
    (tmp_path / "a.ts").write_bytes(first.read_bytes() + second.read_bytes())
    with VideoFile(tmp_path / "a.ts") as video:
        assert [frame.time for frame in video.read_frames()] == pytest.approx(np.arange(22) * 0.04)
        assert video.duration == pytest.approx(0.88) and video.damage_message is None
        assert [decode_frame_number(video.seek(n * 0.04).image) for n in (18, 12, 7, 21, 1)] == [18, 12, 7, 21, 1]


@pytest.mark.parametrize("frame_count", [13, 14, 15])
def test_concatenated_program_stream_with_b_frames_has_its_full_duration(tmp_path, frame_count):
    def enable_b_frames(stream):
        stream.cctx.max_b_frames = 2

    path = write_video(
        tmp_path / "a.mpg", make_noise_frames(frame_count), codec="mpeg2video", configure=enable_b_frames
    )
    path.write_bytes(path.read_bytes() * 3)
    with VideoFile(path) as video:
        assert video.duration == pytest.approx(3 * frame_count * 0.04)


def test_raw_stream_uses_its_own_frame_rate(tmp_path):
    with av.open(tmp_path / "a.h264", "w") as container:
        stream = container.add_stream("libx264", 50, width=64, height=48)
        for _ in range(6):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(QUADRANTS, "bgr24")))
        container.mux(stream.encode())
    frames, _ = read_video(tmp_path / "a.h264")
    assert [frame.time for frame in frames] == pytest.approx(np.arange(6) * 0.02)


def test_audio_longer_than_video_is_not_reported_as_damage(tmp_path):
    def add_long_audio(stream):
        track = stream.container.add_stream("pcm_s16le", 8000, layout="mono")
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), "s16", "mono")
        samples.sample_rate, samples.pts = 8000, 0
        stream.container.mux(track.encode(samples))

    assert read_video(write_video(tmp_path / "a.mkv", [QUADRANTS] * 3, configure=add_long_audio))[1] is None


def write_audio_only(path):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(8000))


@pytest.mark.parametrize(
    ("write_file", "cause"),
    [
        (write_audio_only, "has audio but no video"),
        (lambda path: truncate_file(write_video(path, make_noise_frames(9)), 0.5), "truncated"),
        (lambda path: PIL.Image.fromarray(QUADRANTS).save(path, "SGI"), "is an image"),
        (lambda path: path.write_text("some notes\n" * 99), "not a video"),
        (lambda path: path.write_text("ffconcat version 1.0\nfile other.ts\n"), "not a video"),
        (lambda path: path.write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n"), "not a video"),
    ],
)
def test_non_video_is_rejected_and_playlist_is_not_followed(tmp_path, monkeypatch, write_file, cause):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.ts", [QUADRANTS] * 3)
    write_file(tmp_path / "a.mp4")
    with pytest.raises(MediaError, match=rf"^a\.mp4: .*{cause}"):
        VideoFile("a.mp4")
