import csv
import os
import sys
import threading
from pathlib import Path

import av
import numpy as np
import PIL.Image
import pytest
from command import (  # noqa: F401
    in_tmp_path,
    read_files,
    read_outputs,
    read_records,
    run_command,
    start_process,
    write_image_directory,
)
from platforms import NOT_FOUND_MESSAGE, make_legal_name, requires_symlinks
from samples import (
    FACE_BOX,
    PORTRAIT,
    QUADRANTS,
    make_noise_frames,
    make_panning_frames,
    matches_face_box,
    truncate_file,
    write_animation,
    write_photo,
    write_video,
)

from sidelong import Detection, Detector
from sidelong.app.batch.export import ExportCancelled, export_files
from sidelong.app.batch.plan import Outputs
from sidelong.app.pipeline.processor import FrameProcessor
from sidelong.app.sources.images import read_image
from sidelong.app.sources.video import VideoFile


def read_video_images(path):
    with VideoFile(path) as clip:
        return [frame.image for frame in clip.read_frames()]


def is_blacked_out(image, shift=0):
    left, top, right, bottom = FACE_BOX + np.array([15, 15, -15, -15])
    return image[top:bottom, left + shift : right + shift].max() < 30


def test_image_record_matches_api():
    write_photo(Path("a.png"), orientation=6)
    result = run_command("detect", "a.png")
    (record,) = result.records
    faces = record.pop("faces")
    assert (result.status, result.err) == (0, "")
    assert record == {"source": "a.png", "frame": 0, "time": 0, "width": 240, "height": 240}
    assert tuple(faces[0]) == Detection._fields and matches_face_box(faces[0]["xyxy"])
    np.testing.assert_allclose([face["xyxy"] for face in faces], Detector().detect(PORTRAIT).xyxy, atol=0.06)


def test_flags_configure_detector():
    write_photo(Path("a.jpg"))
    (record,) = run_command("detect", "--max-size", 30, "a.jpg", "--model", "floatboost", "--threshold", 0).records
    assert not any(matches_face_box(face["xyxy"]) for face in record["faces"])


@pytest.mark.parametrize("tracking", [False, True])
def test_video_records_have_frame_index_and_time(tracking):
    times = [0, 40, 50, 120, 160, 200, 300, 340]
    write_video(Path("a.mp4"), make_panning_frames(8), times)
    records = run_command("detect", "a.mp4", *["--track"] * tracking).records
    assert [(r["frame"], round(1000 * r["time"])) for r in records] == list(enumerate(times))
    persistent_ids = set.intersection(*({face["track_id"] for face in record["faces"]} for record in records[4:]))
    assert persistent_ids and (None not in persistent_ids) == tracking


def test_csv_has_row_per_face_and_per_empty_frame():
    write_photo(Path("a.jpg")), write_photo(Path("b.jpg"), QUADRANTS * 0)
    assert run_command("detect", "a.jpg", "b.jpg", "-o", "out.CSV").out == ""
    face = run_command("detect", "a.jpg").records[0]["faces"][0]
    first, *_, last = csv.DictReader(Path("out.CSV").read_text().splitlines())
    assert [float(first[name]) for name in ("x1", "y1", "x2", "y2", "score")] == [*face["xyxy"], face["score"]]
    assert (last["source"], last["width"], last["x1"]) == ("b.jpg", "64", "")


def test_source_names_are_text_in_csv_and_round_trip_in_json():
    names = ["=1+1.jpg", 'a,"b".jpg', "c:d 顔.JPG", "e\nf.jpg", "g\udce9.jpg"]
    names = [name for name in names if name == make_legal_name(name)]
    for name in names:
        write_photo(Path(name), QUADRANTS * 0)
    assert [record["source"] for record in run_command("detect", *names).records] == names
    run_command("detect", *names, "-o", "out.csv")
    cells = [row["source"] for row in csv.DictReader(Path("out.csv").read_text("utf-8").splitlines())]
    assert cells == ["./=1+1.jpg", 'a,"b".jpg', "c:d 顔.JPG", r"e\nf.jpg", r"g\xe9.jpg"][: len(names)]


def test_batch_reports_bad_files_and_keeps_order():
    write_image_directory(Path("0"), 30)  # a directory, though it is named like a camera
    Path("0/5.jpg").unlink(), Path("0/5.jpg").write_text("no image"), Path("empty").mkdir()
    truncate_file(write_video(Path("0/7.mkv"), make_noise_frames(50)), 0.5)
    result = run_command("detect", "0", "missing.jpg", "empty", "0/1.jpg", "--threads", 4)
    sources = [Path(record["source"]).as_posix() for record in result.records]
    assert [name for name in sources if name.endswith("jpg")] == [f"0/{n}.jpg" for n in range(30) if n != 5]
    assert sources[7] == "0/7.mkv" and 15 < sources.count("0/7.mkv") < 35
    assert [Path(line.split(": ")[1]).as_posix() for line in result.err.splitlines()] == [
        "empty",
        "0/5.jpg",
        "0/7.mkv",
        "missing.jpg",
    ]
    assert result.status == 1


def test_skipped_pages_are_reported_and_animation_is_read_whole():
    write_animation(Path("a.tif")), write_animation(Path("b.webp"))
    result = run_command("detect", "a.tif", "b.webp", "-o", "out", "-o", "out.jsonl")
    assert [record["source"] for record in read_records(Path("out.jsonl"))] == ["a.tif", *["b.webp"] * 3]
    assert sorted(read_outputs(Path("out"))) == ["a.tif", "b.webp.mp4"]
    assert result.status == 1 and "a.tif: contains 3 images, and only one was read" in result.err


def test_media_and_records_are_written_in_one_pass():
    write_video(Path("a.mkv"), make_panning_frames(5), audio_codec="aac")
    assert run_command("detect", "a.mkv", "-o", "b.mp4", "-o", "b.jsonl").status == 0
    assert read_records(Path("b.jsonl")) == run_command("detect", "a.mkv").records
    for before, after in zip(read_video_images("a.mkv"), read_video_images("b.mp4"), strict=True):
        difference = np.abs(after.astype(int) - before)
        assert np.median(difference) < 8 and (difference > 60).sum() > 200
    with av.open("b.mp4") as container:
        assert [stream.cctx.name for stream in container.streams] == ["h264", "aac"]


def test_blur_masks_directory_at_any_roll_without_metadata():
    write_photo(Path("in/a.jpg"), orientation=8), write_photo(Path("in/deep/b.png"), PORTRAIT[::-1, ::-1])
    write_photo(Path("in/c.gif")), write_video(Path("in/d.avi"), make_panning_frames(4), audio_codec="mp2")
    write_video(Path("in/e.mkv"), make_panning_frames(1)).rename("in/e.jpg")
    for _ in range(2):  # the first run's output is not an input of the second
        assert run_command("detect", "in", "--blur-style", "solid", "--no-sound", "-o", "in/out", "--force").status == 0
    written = read_outputs(Path("in/out"))
    assert sorted(written) == ["a.jpg", "c.gif.jpg", "d.avi.mp4", "deep/b.png", "e.jpg.mp4"]
    assert not any(b"secret" in data or b"mp4a" in data for data in written.values())
    assert is_blacked_out(read_image("in/out/a.jpg")) and is_blacked_out(read_image("in/out/deep/b.png")[::-1, ::-1])
    assert all(is_blacked_out(image, shift) for shift, image in enumerate(read_video_images("in/out/d.avi.mp4")))


def test_blur_masks_frames_adjacent_to_track():
    empty = [np.full_like(PORTRAIT, 128)]
    write_video(Path("a.mp4"), empty * 12 + [PORTRAIT] * 6 + empty * 22)
    run_command("detect", "a.mp4", "--blur-style", "solid", "-o", "b.mp4")
    masked = [is_blacked_out(image) for image in read_video_images("b.mp4")]
    assert all(masked[10:20]) and not masked[0] and not masked[-1]


def test_blur_treats_animation_as_video():
    first, *others = (PIL.Image.fromarray(image[..., ::-1]) for image in make_panning_frames(3))
    first.save("a.gif", save_all=True, append_images=others, duration=100)
    assert run_command("detect", "a.gif", "--blur-style", "solid", "-o", "b.mp4").status == 0
    assert [is_blacked_out(image) for image in read_video_images("b.mp4")] == [True] * 3


@pytest.mark.parametrize("output", ["old.jsonl", "old.jpg", "old"])
def test_existing_output_is_replaced_only_with_force(output):
    write_photo(Path("a.jpg")), Path("old").mkdir()
    old = Path("old/a.jpg" if output == "old" else output)
    old.write_text("original")
    status, _, err = run_command("detect", "a.jpg", "-o", output)
    assert (status, err, old.read_text()) == (1, f"sidelong: {old}: already exists; --force replaces it\n", "original")
    assert run_command("detect", "a.jpg", "-o", output, "--force").status == 0 and old.read_bytes() != b"original"


@pytest.mark.parametrize(
    "args",
    ["in/a.jpg -o in/a.jpg", "in -o in", "in/a.jpg -o hard.jpg", pytest.param("in -o link", marks=requires_symlinks)],
)
def test_input_is_never_replaced(args):
    before = write_photo(Path("in/a.jpg")).read_bytes()
    Path("hard.jpg").hardlink_to("in/a.jpg")
    if args.endswith("link"):
        Path("link").symlink_to("in")
    status, _, err = run_command("detect", *args.split(), "--force")
    assert status == 1 and "an input is never replaced" in err and Path("in/a.jpg").read_bytes() == before


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        ("", 2, "required: SOURCE"),
        ("a.jpg --threshold 7", 2, "'7' is not a number from 0 to 1"),
        ("a.jpg --min-size 90 --max-size 40", 2, "max_size is 40"),
        ("a.jpg --blur", 2, "--blur needs an --output"),
        ("a.jpg --resume", 2, "--resume needs"),
        ("a.jpg -o -", 2, "where there is no --output"),
        ("a.jpg -o b.doc", 2, "b.doc: an output's name ends in"),
        ("a.jpg b/a.jpg -o c.jpg", 2, "2 files need an output directory"),
        ("0 -o c.mp4", 2, "recorded to an .mkv"),
        ("0 a.jpg", 2, "must be the only source"),
        ("a.jpg -o c.mp4", 1, "a.jpg: is an image, so"),
        ("a.jpg b/a.jpg -o c/", 1, "c/a.jpg: would be the output of both"),
        ("a.jpg -o a.jpg/c.jsonl", 1, "a.jpg/c.jsonl: "),
        ("a.jpg --model b/a.jpg", 1, "b/a.jpg: "),
        ("none.mp4 -o c.mp4", 1, f"none.mp4: {NOT_FOUND_MESSAGE}"),
    ],
)
def test_invalid_call_reports_one_line_and_writes_nothing(args, status, message):
    write_photo(Path("a.jpg")), write_photo(Path("b/a.jpg"))
    result = run_command("detect", *args.split())
    assert (result.status, result.out, result.err.count("\n")) == (status, "", 1) and message in result.err.replace(
        os.sep, "/"
    )
    assert sorted(read_files(Path())) == ["a.jpg", "b/a.jpg"]


@pytest.mark.parametrize(
    "args",
    [
        "detect {}.jpg",
        "detect a.jpg -o {}.jpg",
        "detect a.jpg -o {}.jsonl",
        "detect a.jpg -o {}/ --resume",
        "detect a.jpg --model {}",
        "eval floatboost --data {}",
        "train --data {} -o m.npz",
        "train --data a.jpg -o {}.npz",
    ],
)
@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports an overlong name as a missing file")
def test_overlong_name_reports_one_line_before_any_work(args):
    write_photo(Path("a.jpg"))
    result = run_command(*args.format("n" * 300).split())
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1) and "File name too long" in result.err


def test_cancelled_export_reports_progress_and_leaves_no_file(tmp_path):
    source, cancel, fractions = write_video(tmp_path / "a.mp4", make_panning_frames(20)), threading.Event(), []

    def on_progress(progress):
        fractions.append(progress.fraction)
        if progress.frame_count == 11:
            cancel.set()

    with pytest.raises(ExportCancelled):
        export_files(
            [source],
            Outputs.from_names(tmp_path / "b.mp4"),
            FrameProcessor(Detector()),
            on_progress=on_progress,
            cancel=cancel,
        )
    assert fractions == pytest.approx(np.arange(11) / 20, abs=0.02) and list(tmp_path.iterdir()) == [source]


def test_camera_writes_records_and_video(fake_camera):
    args = ["detect", 0, "--frames", 5, "--track", "-o", "a.jsonl", "-o", "a.mkv"]
    with start_process(*args, env=fake_camera.environment) as process:
        assert process.wait() == 0, process.stderr.read()
    assert [record["source"] for record in read_records(Path("a.jsonl"))] == ["0"] * 5
    assert len(read_video_images("a.mkv")) == 5


def test_images_need_neither_qt_nor_pyav():
    write_photo(Path("a.jpg")), write_video(Path("a.mp4"), [PORTRAIT])
    code = "import sys; sys.modules.update(av=None, PyQt6=None); from sidelong.app.cli import main; sys.exit(main())"
    with start_process("detect", "a.jpg", "a.mp4", program=[sys.executable, "-c", code]) as process:
        out, err = process.communicate()
    assert out.count("\n") == 1 and err == "sidelong: this needs one more package: pip install av\n"
