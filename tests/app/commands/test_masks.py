"""`sidelong detect` with mask files, `--keep` and a stopped search."""

import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from command import in_tmp_path, read_files, read_outputs, read_records, run_command  # noqa: F401
from samples import write_photo, write_video
from scenes import create_background, paste_face
from servers import HttpHandler, MockServer

from sidelong import BLUR_MARGIN, Detector
from sidelong.app.commands.console import ProgressBar
from sidelong.app.masks.mask_file import read_mask_file
from sidelong.app.sources.images import read_image
from sidelong.app.sources.video import VideoFile

SOLID = ["--blur-style", "solid"]
LEFT, RIGHT = (60, 60), (180, 60)


def make_scene(shift=0):
    image = create_background(240, 128)
    for x, y in LEFT, RIGHT:
        paste_face(image, x + shift, y, 36)
    return image


def write_talk(frame_count=6, **options):
    return write_video(Path("a.mp4"), [make_scene(index % 2) for index in range(frame_count)], **options)


def read_images(path):
    with VideoFile(path) as video:
        return [frame.image for frame in video.read_frames()]


def is_hidden(image, point):
    return image[point[1] - 12 : point[1] + 12, point[0] - 12 : point[0] + 12].max() < 30


def count_detections(monkeypatch):
    calls, detect = [], Detector.detect
    monkeypatch.setattr(Detector, "detect", lambda self, image: calls.append(image.shape) or detect(self, image))
    return calls


def test_saved_masks_render_identically_without_search(monkeypatch):
    write_talk()
    assert run_command("detect", "a.mp4", *SOLID, "-o", "1.mp4", "-o", "1.jsonl", "-o", "1.masks.json").status == 0
    result = run_command("detect", "a.mp4", "--blur", "-o", "2.masks.json")
    assert (result.out, result.err) == ("", "sidelong: found 12 faces in 6 frames; wrote 2.masks.json\n")
    calls = count_detections(monkeypatch)
    assert run_command("detect", "a.mp4", *SOLID, "--masks", "2.masks.json", "-o", "2.mp4", "-o", "2.jsonl").status == 0
    files = read_files(Path())
    assert not calls and all(files[f"1.{suffix}"] == files[f"2.{suffix}"] for suffix in ("mp4", "jsonl", "masks.json"))
    assert all(is_hidden(image, LEFT) and is_hidden(image, RIGHT) for image in read_images("2.mp4"))


def test_records_list_every_applied_mask():
    empty = create_background(240, 128)
    write_video(Path("a.mp4"), [empty] * 3 + [make_scene()] * 4 + [empty] * 3)
    run_command("detect", "a.mp4", "-o", "a.masks.json")
    document = json.loads(Path("a.masks.json").read_text())
    manual_keyframes = [{"time": time, "xyxy": [110, 90, 130, 110]} for time in (0, 0.2)]
    document["sources"][0]["tracks"].append({"id": 9, "state": "masked", "keyframes": manual_keyframes})
    Path("a.masks.json").write_text(json.dumps(document))
    assert run_command("detect", "a.mp4", *SOLID, "--masks", "a.masks.json", "-o", "b.mp4", "-o", "b.jsonl").status == 0
    records = read_records(Path("b.jsonl"))
    assert "NaN" not in Path("b.jsonl").read_text() and {face["track_id"] for face in records[2]["faces"]} == {1, 2, 9}
    for record, before, after in zip(records, read_images("a.mp4"), read_images("b.mp4"), strict=True):
        is_unlisted = (after.max(2) < 20) & (before.max(2) > 50)
        for face in record["faces"]:
            start, end = np.reshape(face["xyxy"], (2, 2))
            padding = BLUR_MARGIN * (end - start) + 2
            (left, top), (right, bottom) = (start - padding).clip(0).astype(int), (end + padding).astype(int)
            assert is_hidden(after, ((start + end) / 2).astype(int))
            is_unlisted[top:bottom, left:right] = False
        assert not is_unlisted.any()


def test_track_and_blur_give_same_ids():
    def get_ids(path):
        faces = [face for face in read_records(path)[-1]["faces"] if face["score"] > 0.5]
        return [face["track_id"] for face in sorted(faces, key=lambda face: face["xyxy"])]

    first = paste_face(create_background(240, 128), *RIGHT, 36)
    write_video(Path("a.mp4"), [first] * 3 + [make_scene()] * 3)
    run_command("detect", "a.mp4", "--track", "-o", "track.jsonl")
    run_command("detect", "a.mp4", "--blur", "-o", "blur.jsonl", "-o", "b.mp4")
    left_id, right_id = get_ids(Path("track.jsonl"))
    assert get_ids(Path("blur.jsonl")) == [left_id, right_id] and right_id < left_id
    assert [len(record["faces"]) for record in read_records(Path("track.jsonl"))] == [1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("flags", [[], ["--masks", "a.masks.json"]])
def test_keep_spares_one_track(flags):
    write_talk(), run_command("detect", "a.mp4", "-o", "a.masks.json")
    outputs = ["-o", "b.mp4", "-o", "b.masks.json"]
    assert run_command("detect", "a.mp4", *SOLID, *flags, "--keep", "180,60@0.1", *outputs).status == 0
    assert [(is_hidden(image, LEFT), is_hidden(image, RIGHT)) for image in read_images("b.mp4")] == [(True, False)] * 6
    assert [track.state.name for track in read_mask_file(Path("b.masks.json"))["a.mp4"].tracks] == ["MASKED", "KEPT"]


def test_keep_in_image_needs_no_time():
    write_photo(Path("a.jpg"), make_scene(), orientation=6)
    assert run_command("detect", "a.jpg", *SOLID, "--keep", "60,60", "-o", "b.png").status == 0
    assert [is_hidden(read_image("b.png"), point) for point in (LEFT, RIGHT)] == [False, True]


def test_muted_range_is_saved_and_rendered():
    write_talk(20, audio_codec="aac")
    assert run_command("detect", "a.mp4", "--mute", "0.2-0.6", "-o", "a.masks.json").status == 0
    assert run_command("detect", "a.mp4", "--masks", "a.masks.json", "-o", "b.mp4").status == 0
    with av.open("b.mp4") as container:
        levels = {round(frame.time, 1): abs(frame.to_ndarray()).max() for frame in container.decode(audio=0)}
    assert levels[0.4] < 0.01 < levels[0.1]


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        ("a.mp4 --keep 120,10@0.1 -o c.mp4 -o c.masks.json", 1, "a.mp4: there is no face at 120,10@0.1; the nearest"),
        ("a.mp4 --keep 60,60 -o c.mp4", 2, "--keep needs a time"),
        ("a.mp4 --keep 60 -o c.mp4", 2, "'60' is not a point"),
        ("in --keep 60,60 -o c", 2, "exactly one source file"),
        ("0 --masks part.masks.json -o c.mkv", 2, "are for files"),
        ("a.mp4 --masks part.masks.json -o c.mp4", 1, "a.mp4: was searched only from 0.08 s to 0.16 s"),
        ("a.mp4 --masks part.masks.json --start 0.04 --end 0.16 -o c.mp4", 1, "cannot be rendered from 0.04 s"),
        ("in/a.png --masks part.masks.json -o c.png", 1, "a.png: is not the file that was searched"),
        ("in --masks in.masks.json -o c -o c.csv", 1, "z.png: was not searched: in.masks.json does not list it"),
        ("in/a.png --masks in.masks.json -o in.masks.json --force", 1, "an input is never replaced"),
        ("a.mp4 -o in.masks.json", 1, "already exists"),
        ("a.mp4 --masks a.mp4 -o c.mp4", 1, "a.mp4: is not valid JSON"),
    ],
)
def test_invalid_call_is_refused_before_anything_is_written(args, status, message):
    write_talk(), write_photo(Path("in/a.png"), make_scene())
    run_command("detect", "a.mp4", "--start", 0.1, "--end", 0.16, "-o", "part.masks.json")
    run_command("detect", "in", "-o", "in.masks.json"), shutil.copy("in/a.png", "in/z.png")
    before = read_files(Path())
    result = run_command("detect", *args.split())
    assert (result.status, result.err.count("\n")) == (status, 1) and message in result.err
    assert read_files(Path()) == before


def test_searched_part_of_renamed_video_is_rendered():
    write_talk(), run_command("detect", "a.mp4", "--start", 0.1, "-o", "a.masks.json"), Path("a.mp4").rename("b.mp4")
    assert run_command("detect", "b.mp4", *SOLID, "--start", 0.1, "--masks", "a.masks.json", "-o", "c.mp4").status == 0
    assert [is_hidden(image, LEFT) for image in read_images("c.mp4")] == [True] * 4


def test_resume_adds_new_file_to_mask_file_and_keeps_edits():
    write_photo(Path("in/deep/b.png"), make_scene())
    run_command("detect", "in", "-o", "in.masks.json")
    Path("in.masks.json").write_text(Path("in.masks.json").read_text().replace('"masked"', '"kept"', 1))
    write_photo(Path("in/a.png"), make_scene())
    assert "other flags" in run_command("detect", "in", "-o", "in.masks.json", "--resume", "--min-size", 30).err
    assert run_command("detect", "in", "-o", "in.masks.json", "--resume").status == 0
    assert list(read_mask_file(Path("in.masks.json"))) == ["a.png", "deep/b.png"]
    assert run_command("detect", "in", *SOLID, "--masks", "in.masks.json", "-o", "out").status == 0
    assert [is_hidden(read_image(f"out/{name}"), LEFT) for name in ("a.png", "deep/b.png")] == [True, False]


@pytest.mark.parametrize("lost_byte_count", [0, 50])
def test_stopped_search_resumes_with_same_result(lost_byte_count, monkeypatch):
    def set_progress(_, fraction, description):
        descriptions.append(description)
        if fraction > 0.6 and stops:
            raise KeyboardInterrupt

    write_talk(12, times=range(0, 3000, 250))
    descriptions, stops, calls = [], False, count_detections(monkeypatch)
    monkeypatch.setattr(ProgressBar, "set_progress", set_progress)
    run_command("detect", "a.mp4", "-o", "expected/a.masks.json", "-o", "expected/b.mp4")
    assert (descriptions[0], descriptions[-1]) == ("searching for faces", "24 faces in 12 frames")
    full_count, stops = len(calls), True
    assert run_command("detect", "a.mp4", "-o", "out/a.masks.json").status == 130
    (checkpoint,) = Path("out").iterdir()
    checkpoint.write_bytes(checkpoint.read_bytes()[: -lost_byte_count or None])
    stops = False
    calls.clear()
    assert run_command("detect", "a.mp4", "-o", "out/a.masks.json", "--resume").status == 0
    assert len(calls) < 0.6 * full_count
    assert read_outputs(Path("out")) == {"a.masks.json": Path("expected/a.masks.json").read_bytes()}


@pytest.mark.parametrize(("model", "warns"), [("floatboost", True), ("hybrid", False)])
def test_weak_model_gets_leak_warning(model, warns):
    write_photo(Path("a.png"), make_scene())
    result = run_command("detect", "a.png", "--blur", "--model", model, "-o", "b.png")
    assert (result.status, "will leak" in result.err) == (0, warns)


def test_url_is_masked_in_one_pass_with_every_frame():
    images = [make_scene()] * 6 + [create_background(240, 128)]
    with MockServer(HttpHandler) as server:
        server.files["a.mkv"] = write_video(Path("a.mkv"), images).read_bytes()
        assert run_command("detect", server.get_url("a.mkv"), *SOLID, "-o", "b.mkv", "-o", "b.jsonl").status == 0
    assert [is_hidden(image, LEFT) and is_hidden(image, RIGHT) for image in read_images("b.mkv")] == [True] * 7
    assert [len(record["faces"]) for record in read_records(Path("b.jsonl"))] == [2] * 7
