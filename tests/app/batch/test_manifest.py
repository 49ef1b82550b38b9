"""The manifest protects originals and masked directories, and detects changed inputs."""

import csv
import shutil
from pathlib import Path

import pytest
from command import in_tmp_path, read_files, read_records, run_command  # noqa: F401
from samples import PORTRAIT, QUADRANTS, make_noise_frames, truncate_file, write_photo, write_video
from servers import HttpHandler, MockServer

from sidelong.app.batch.manifest import MANIFEST_NAME
from sidelong.app.batch.resume import ResumeState
from sidelong.app.commands.console import ProgressBar


def write_small_images(*names):
    for name in names:
        write_photo(Path(name), QUADRANTS)


def assert_rejected(args, message):
    before = read_files(Path())
    result = run_command("detect", *args.split())
    assert (result.status, result.err.count("\n")) == (1, 1) and message in result.err
    assert read_files(Path()) == before


@pytest.mark.parametrize("flags", ["--force", "--resume", "--resume --force"])
@pytest.mark.parametrize("directory", ["p/sub", "p/.hidden", "p/../p/sub"])
def test_original_under_source_directory_is_never_replaced(directory, flags):
    write_small_images("p/a.jpg", "p/z.jpg", "p/sub/z.jpg", "p/.hidden/z.jpg")
    assert_rejected(f"p --blur -o {directory} {flags}", "never replaced")


def test_label_file_under_source_directory_is_never_replaced():
    write_small_images("p/a.jpg")
    Path("p/labels.csv").write_text("image,x,y,w,h\n")
    assert_rejected("p -o p/labels.csv --force", "never replaced")
    assert [run_command("detect", "p", "-o", "p/faces.csv", "--force").status for _ in range(2)] == [0, 0]


def test_own_output_under_source_directory_is_replaced_until_modified():
    write_small_images("p/a.jpg", "p/sub/original.jpg")
    for flags in [], ["--force", "--blur"]:
        assert run_command("detect", "p", "-o", "p/sub", *flags).status == 0
        assert sorted(read_files(Path("p/sub"))) == [MANIFEST_NAME, "a.jpg", "original.jpg", "sub/original.jpg"]
    write_photo(Path("p/sub/a.jpg"), PORTRAIT)
    assert_rejected("p -o p/sub --blur --force", "never replaced")


@pytest.mark.parametrize(("is_killed", "flag"), [(False, "--force"), (False, "--resume"), (True, "--resume")])
def test_stopped_batch_under_source_directory_can_be_repeated(is_killed, flag, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    names = [f"{index}.jpg" for index in range(6)]
    write_small_images(*(f"p/{name}" for name in names))
    with monkeypatch.context() as patch:
        patch.setattr(ProgressBar, "set_progress", raise_interrupt)
        if is_killed:  # no finished output reaches the manifest
            patch.setattr(ResumeState, "mark_task_finished", lambda *_, **__: None)
        assert run_command("detect", "p", "--blur", "-o", "p/out").status == 130
    assert_rejected("p -o p/out --resume", "other flags")
    assert run_command("detect", "p", "--blur", "-o", "p/out", flag).status == 0
    assert sorted(read_files(Path("p/out"))) == [MANIFEST_NAME, *names]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
@pytest.mark.parametrize("was_truncated", [False, True])
def test_resume_processes_replaced_input_again(name, was_truncated):
    write_small_images("in/a.jpg", "in/c.jpg", "in/d.jpg")
    write_video(Path("in/b.mkv"), make_noise_frames(61 if was_truncated else 26))
    if was_truncated:
        truncate_file(Path("in/b.mkv"), 0.4)
    assert run_command("detect", "in", "-o", name, "-o", "out").status == was_truncated
    assert run_command("detect", "in", "-o", name, "-o", "out", "--resume").status == was_truncated
    kept_time = Path("out/c.jpg").stat().st_mtime_ns
    write_video(Path("in/b.mkv"), make_noise_frames(61))
    result = run_command("detect", "in", "-o", name, "-o", "out", "--resume")
    assert result.status == 0 and "in 62 frames" in result.err  # the video, and the last source
    run_command("detect", "in", "-o", f"expected-{name}", "-o", "expected")
    assert Path(name).read_bytes() == Path(f"expected-{name}").read_bytes()
    assert Path("out/b.mkv").read_bytes() == Path("expected/b.mkv").read_bytes()
    assert Path("out/c.jpg").stat().st_mtime_ns == kept_time


def test_resume_keeps_records_of_deleted_input_and_sorts_new_ones():
    write_small_images("in/b.jpg", "in/c.jpg", "in/e.jpg")
    run_command("detect", "in", "-o", "a.jsonl")
    Path("in/c.jpg").unlink()
    write_small_images("in/a.jpg", "in/d.jpg")
    assert run_command("detect", "in", "-o", "a.jsonl", "--resume").status == 0
    assert [Path(record["source"]).stem for record in read_records(Path("a.jsonl"))] == [*"abcde"]


def test_resume_reports_single_output_of_replaced_input():
    write_small_images("a.jpg")
    run_command("detect", "a.jpg", "-o", "b.jpg")
    assert run_command("detect", "a.jpg", "-o", "b.jpg", "--resume").status == 0
    write_photo(Path("a.jpg"), PORTRAIT)
    result = run_command("detect", "a.jpg", "-o", "b.jpg", "--resume")
    assert result.status == 1 and "b.jpg: is not what these flags produce" in result.err


def test_resume_keeps_output_of_another_input():
    write_small_images("one/a.jpg")
    write_photo(Path("two/a.jpg"), PORTRAIT)
    run_command("detect", "one", "-o", "out")
    assert_rejected("two -o out --resume", "is the output of another input")


@pytest.mark.parametrize("args", ["in --resume", "in/new.jpg --resume", "in/new.jpg"])
def test_unmasked_image_is_not_added_to_masked_directory(args):
    write_small_images("in/a.jpg")
    run_command("detect", "in", "--blur", "-o", "out")
    write_small_images("in/new.jpg")
    assert_rejected(f"{args} -o out", "sidelong: out: ")
    assert run_command("detect", *args.split(), "--blur", "-o", "out").status == 0


@pytest.mark.parametrize(
    "args",
    [
        "new.jpg -o out/hidden/new.jpg",
        "new.jpg -o out/hidden/sub/new.jpg",
        "new.jpg -o out/hidden/sub/deeper/",
        "other -o out",
    ],
)
def test_unmasked_image_is_not_added_under_masked_directory(args):
    write_small_images("in/a.jpg", "new.jpg", "other/hidden/new.jpg")
    run_command("detect", "in", "--blur", "-o", "out/hidden")
    assert_rejected(args, "hidden: contains masked files, such as a.jpg")
    assert run_command("detect", *args.split(), "--force").status == 0


@pytest.mark.parametrize("output", ["hidden/faces.csv", "hidden/../boxes.jpg", "."])
def test_masked_directory_allows_records_and_outputs_beside_it(output):
    write_small_images("in/a.jpg")
    run_command("detect", "in", "--blur", "-o", "hidden")
    assert run_command("detect", "in/a.jpg", "-o", output).status == 0


def test_unmasked_recording_is_not_added_to_masked_directory():
    write_small_images("in/a.jpg")
    run_command("detect", "in", "--blur", "-o", "hidden")
    with MockServer(HttpHandler) as server:
        assert_rejected(f"{server.get_url()} --frames 2 -o hidden/live.mkv", "hidden: contains masked files")


def test_directory_without_manifest_is_resumed_only_with_blur():
    write_small_images("in/a.jpg")
    write_video(Path("in/b.mkv"), make_noise_frames(5), audio_codec="aac")
    run_command("detect", "in", "--blur", "-o", "out")
    Path("out", MANIFEST_NAME).unlink()
    write_small_images("in/new.jpg")
    assert_rejected("in -o out --resume", "has no manifest")
    assert run_command("detect", "in", "--blur", "-o", "out", "--resume").status == 0  # verifies the Matroska file
    assert "nothing was left" in run_command("detect", "in", "--blur", "-o", "out", "--resume").err


def test_moved_batch_is_resumed():
    write_small_images("old/in/a.jpg", "old/in/b.jpg")
    run_command("detect", "old/in", "--blur", "-o", "old/out")
    shutil.move("old", "new")
    assert "nothing was left" in run_command("detect", "new/in", "--blur", "-o", "new/out", "--resume").err


@pytest.mark.parametrize("separator", ",; ")
def test_source_name_is_one_csv_cell_for_any_separator(separator):
    names = ["a;=1+1;b.jpg", "c,=1+1,d.jpg", "e =1+1 f.jpg"]
    write_small_images(*names)
    run_command("detect", *names, "-o", "a.csv")
    expected = Path("a.csv").read_text()
    _, *rows = csv.reader(expected.splitlines(), delimiter=separator)
    assert [row[0][: len(name)] for row, name in zip(rows, names, strict=True)] == names
    assert not any(cell.startswith("=") for row in rows for cell in row)
    assert run_command("detect", *names, "-o", "a.csv", "--resume").status == 0
    assert Path("a.csv").read_text() == expected
