from pathlib import Path

import av
import cv2
import numpy as np
import PIL.Image
import pytest
from command import in_tmp_path, read_outputs, read_records, run_command  # noqa: F401
from samples import PORTRAIT, make_noise_frames, make_panning_frames, write_photo, write_video

from sidelong.app.commands.video_flags import parse_time
from sidelong.app.masks.redaction import read_cover
from sidelong.app.sources.video import VideoFile

FACE_CENTER = np.s_[95:115, 104:124]  # of PORTRAIT


def write_cover(path, color="red"):
    """Write an image whose left half is transparent."""
    image = PIL.Image.new("RGBA", (40, 40), color)
    image.paste((255, 255, 255, 0), (0, 0, 20, 40))
    image.save(path)
    return path


@pytest.mark.parametrize(("text", "expected"), [("7", 7), (".5", 0.5), ("1:05.5", 65.5), ("1:02:03", 3723)])
def test_time_is_parsed(text, expected):
    assert parse_time(text) == expected


@pytest.mark.parametrize(
    "flags",
    [
        "--start nan",
        "--end 1:75",
        "--start 3 --end 3",
        "--mute 12",
        "--mute 15-12",
        "--mute 1-2-3",
        "--quality 52",
        "--mute 1-2 -o b.jsonl",
        "--quality 20 -o b.jpg",
    ],
)
def test_invalid_flag_is_named(flags):
    result = run_command("detect", "a.mp4", *flags.split())
    assert result.status == 2 and flags.split()[0] in result.err


@pytest.mark.parametrize("flags", ["--start 1", "--mute 12-15", "--blur-image missing.png", "--blur-image a.mp4"])
def test_flag_that_does_not_fit_the_files_writes_nothing(flags):
    write_video(Path("a.mp4"), make_noise_frames(5), audio_codec="aac")
    result = run_command("detect", "a.mp4", "-o", "b.mp4", *flags.split())
    assert result.status == 1 and result.err.count("\n") == 1 and not Path("b.mp4").exists()


@pytest.mark.parametrize("flags", [[], ["--track"], ["--blur"]])
def test_cut_export_starts_at_zero_and_records_keep_source_times(flags):
    write_video(Path("a.mp4"), make_panning_frames(20), audio_codec="aac")
    arguments = "--start", 0.4, "--end", 0.6, "--mute", "0-9", "-o", "b.webm", "-o", "b.jsonl"
    assert run_command("detect", "a.mp4", *arguments, *flags).status == 0
    records = read_records(Path("b.jsonl"))
    assert [(r["frame"], r["time"], len(r["faces"]) > 0) for r in records] == [(n, n / 25, True) for n in range(10, 15)]
    with VideoFile("b.webm") as video, av.open("b.webm") as container:
        assert [frame.time for frame in video.read_frames()] == pytest.approx(np.arange(5) / 25)
        assert [stream.cctx.name for stream in container.streams] == ["vp9", "opus"]
        assert max(abs(frame.to_ndarray()).max() for frame in container.decode(audio=0)) < 2**-15


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_lower_crf_gives_a_larger_file(suffix):
    write_video(Path("a.mp4"), make_noise_frames(5))
    for crf in 0, 20, 51:
        assert run_command("detect", "a.mp4", "--quality", crf, "-o", f"{crf}{suffix}").status == 0
    best, medium, worst = (Path(f"{crf}{suffix}").stat().st_size for crf in (0, 20, 51))
    assert best > medium > worst


def test_webm_in_a_directory_is_exported_as_h264():
    write_video(Path("a.webm"), make_noise_frames(2), codec="libvpx")
    assert run_command("detect", "a.webm", "-o", "out/").status == 0
    assert list(read_outputs(Path("out"))) == ["a.webm.mp4"]


@pytest.mark.parametrize("shape", ["rectangle", "ellipse"])
def test_blur_image_is_drawn_over_the_base(shape):
    write_photo(Path("a.png"))
    flags = "--blur-image", write_cover("cover.png"), "--blur-style", "solid", "--blur-shape", shape
    assert run_command("detect", "a.png", *flags, "-o", "b.png").status == 0
    image = cv2.imread("b.png")
    assert not image[95:115, 80:95].any() and (image[95:115, 135:150] == (0, 0, 255)).all()


def test_blur_shape_implies_blur():
    assert run_command("detect", write_photo(Path("a.png")), "--blur-shape", "ellipse", "-o", "b.png").status == 0
    assert (cv2.imread("b.png") != PORTRAIT)[FACE_CENTER].mean() > 0.9


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.tif"])
def test_cover_keeps_its_transparency(name):
    cover = read_cover(write_cover(name))
    assert not cover[:, :20, 3].any() and (cover[:, 20:] == (0, 0, 255, 255)).all()


def test_cover_is_upright_and_of_bounded_size():
    cover = read_cover(write_photo(Path("a.jpg"), np.zeros((1000, 2000, 3), np.uint8), orientation=6))
    assert cover.shape == (384, 768, 4) and cover[..., 3].all()


@pytest.mark.parametrize(
    "flags", ["--start 0.04", "--end 0.04", "--mute 0-1", "--quality 30", "--blur-shape ellipse", "--blur-image b.png"]
)
def test_resume_refuses_other_output_options(flags):
    write_video(Path("a.mp4"), make_noise_frames(2))
    write_cover("b.png", "blue")
    arguments = "detect", "a.mp4", "--blur-image", write_cover("a.png"), "-o", "out/", "--resume"
    assert run_command(*arguments).status == run_command(*arguments).status == 0
    result = run_command(*arguments, *flags.split())
    assert result.status == 1 and "other flags" in result.err


@pytest.mark.parametrize("rotation", [0, 90])
def test_masked_export_is_black_on_the_face_and_keeps_all_other_levels(rotation):
    images = [np.rot90(PORTRAIT, -rotation // 90)] * 3
    write_video(Path("a.mp4"), images, configure=lambda stream: stream.set_display_rotation(rotation))
    assert run_command("detect", "a.mp4", "--blur-style", "solid", "--quality", 0, "-o", "b.mp4").status == 0
    with VideoFile("a.mp4") as source, VideoFile("b.mp4") as export:
        for original, masked in zip(source.read_frames(), export.read_frames(), strict=True):
            assert not masked.image[FACE_CENTER].any() and (masked.image[210:] == original.image[210:]).all()


def test_mask_file_keeps_muted_ranges_and_renders_only_its_searched_range():
    write_video(Path("a.mp4"), make_panning_frames(20), audio_codec="aac")
    cut = "--start", 0.21, "--end", 0.61
    assert run_command("detect", "a.mp4", "--blur", *cut, "--mute", "0.2-0.7", "-o", "a.masks.json").status == 0
    for other_cut in (), ("--start", 0.19, "--end", 0.61), ("--start", 0.21, "--end", 0.65), ("--start", 0.21):
        result = run_command("detect", "a.mp4", "--masks", "a.masks.json", *other_cut, "-o", "b.mp4")
        assert result.status == 1 and "searched" in result.err and not Path("b.mp4").exists()
    flags = "--masks", "a.masks.json", "--blur-style", "solid"
    assert run_command("detect", "a.mp4", *flags, *cut, "-o", "b.mp4").status == 0
    with VideoFile("b.mp4") as video, av.open("b.mp4") as container:
        assert [frame.image[FACE_CENTER].max() < 9 for frame in video.read_frames()] == [True] * 11
        assert max(abs(frame.to_ndarray()).max() for frame in container.decode(audio=0)) < 2**-15
