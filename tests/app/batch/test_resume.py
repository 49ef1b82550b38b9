"""`--resume` keeps finished work, and rejects the outputs of another batch."""

import re
from pathlib import Path

import pytest
from command import count_lines, in_tmp_path, read_files, read_outputs, run_command, write_image_directory  # noqa: F401
from platforms import make_legal_name
from samples import make_panning_frames, write_video

from sidelong import load_model, save_model, write_atomically
from sidelong.app.batch.manifest import MANIFEST_NAME
from sidelong.app.commands.console import ProgressBar


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_resume_restores_records_truncated_at_any_byte(name):
    write_image_directory(Path("in"), 3), write_video(Path("in", make_legal_name('1,"x".mp4')), make_panning_frames(3))
    run_command("detect", "in", "-o", name)
    expected = Path(name).read_bytes()
    line_ends = [index + 1 for index, byte in enumerate(expected) if byte == 10]
    for length in [0, 5, *line_ends, *(end - 9 for end in line_ends)]:
        Path(name).write_bytes(expected[:length])
        assert run_command("detect", "in", "-o", name, "--resume").status == 0
        assert Path(name).read_bytes() == expected


def test_resume_writes_only_missing_images():
    write_image_directory(Path("in"), 3)
    run_command("detect", "in", "-o", "out", "-o", "a.jsonl")
    with write_atomically(Path("out/0.jpg")):
        (temporary_path,) = Path("out").glob("*.part")
    Path("out/0.jpg").rename(temporary_path), Path("out/1.jpg").write_text("kept")
    run_command("detect", "in", "-o", "out", "-o", "a.jsonl", "--resume")
    written = read_outputs(Path("out"))
    assert (sorted(written), written["1.jpg"], count_lines(Path("a.jsonl"))) == (
        ["0.jpg", "1.jpg", "2.jpg"],
        b"kept",
        3,
    )


def test_resume_rejects_foreign_file_and_renamed_sources():
    write_image_directory(Path("in"), 2), Path("mine.csv").write_text("name,age\n")
    run_command("detect", "in", "-o", "a.jsonl")
    before = read_files(Path())
    assert "was not written by" in run_command("detect", "in", "-o", "mine.csv", "--resume").err
    assert (
        "name them as the first run did"
        in run_command("detect", Path("in").absolute(), "-o", "a.jsonl", "--resume").err
    )
    assert read_files(Path()) == before


def interrupt_after(file_count, *args, monkeypatch):
    """Run the command, and raise KeyboardInterrupt after `file_count` files."""

    def set_progress(_, fraction, description):
        if f"in {file_count} frame" in description:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ProgressBar, "set_progress", set_progress)
        assert run_command(*args, "--threads", 1).status == 130


@pytest.mark.parametrize(("output", "flags"), [("out", ["--blur"]), ("a.csv", ["--min-size", 40, "--track"])])
def test_resume_rejects_other_settings(output, flags, monkeypatch):
    write_image_directory(Path("in"), 30)
    interrupt_after(2, "detect", "in", "-o", output, monkeypatch=monkeypatch)
    before = read_files(Path())
    status, _, err = run_command("detect", "in", "-o", output, "--resume", *flags)
    assert status == 1 and err.startswith(f"sidelong: {output}: was begun with another model or other flags")
    assert read_files(Path()) == before
    assert run_command("detect", "in", "-o", output, "--resume", "--threads", 3).status == 0
    assert list(Path().rglob("*.part")) == []


def test_rejected_resume_does_not_lock_other_output(monkeypatch):
    write_image_directory(Path("in"), 30), Path("out").mkdir()
    interrupt_after(2, "detect", "in", "-o", "out", "--blur", "--resume", monkeypatch=monkeypatch)
    args = ["detect", "in", "-o", "out", "-o", "a.jsonl", "--resume"]
    assert [run_command(*args).status, run_command(*args, "--blur", "--track").status] == [1, 0]


def test_resume_rejects_other_model_with_same_name(monkeypatch):
    def write_model(name):
        with Path("m.npz").open("wb") as file:
            save_model(load_model(name), file)

    args = ["detect", "in", "-o", "a.jsonl", "--model", "m.npz", "--threshold", 0.5]
    write_image_directory(Path("in"), 30)
    write_model("hybrid")
    interrupt_after(2, *args, monkeypatch=monkeypatch)
    write_model("floatboost")
    assert "was begun with another model" in run_command(*args, "--resume").err


@pytest.mark.parametrize("masked_count", [0, 2])
def test_resumed_blur_never_accepts_unmasked_output(masked_count, monkeypatch):
    write_image_directory(Path("in"), 30), write_video(Path("in/z.mp4"), make_panning_frames(3))
    run_command("detect", "in", "-o", "out"), run_command("detect", "in", "-o", "expected", "--blur")
    Path("out", MANIFEST_NAME).unlink()
    if masked_count:
        interrupt_after(masked_count, "detect", "in", "-o", "out", "--blur", "--force", monkeypatch=monkeypatch)
    before, expected = read_outputs(Path("out")), read_outputs(Path("expected"))
    status, _, err = run_command("detect", "in", "-o", "out", "--blur", "--resume")
    reported = set(re.findall(r"out.(.*): is not what these flags produce", err))
    assert status == 1 and {"29.jpg", "z.mp4"} <= reported == {
        name for name in expected if before[name] != expected[name]
    }
    assert run_command("detect", "in", "-o", "out", "--blur", "--resume", "--force").status == 0
    assert read_outputs(Path("out")) == expected
    assert run_command("detect", "in", "-o", "out", "--blur", "--resume").status == 0


def test_forced_resume_keeps_own_outputs(monkeypatch):
    write_image_directory(Path("in"), 30)
    args = ["detect", "in", "-o", "out", "-o", "a.jsonl", "--force"]
    run_command(*args), interrupt_after(3, *args, "--blur", monkeypatch=monkeypatch)
    first, last = (Path(f"out/{number}.jpg") for number in (0, 29))
    written = first.stat().st_mtime_ns
    assert run_command(*args, "--blur", "--resume").status == 0 and count_lines(Path("a.jsonl")) == 30
    assert first.stat().st_mtime_ns == written and last.read_bytes() == first.read_bytes()


def test_resume_keeps_temporary_file_of_concurrent_run():
    write_image_directory(Path("in"), 2)
    with write_atomically(Path("out/long.mp4")) as file:
        file.write(b"hours of work")
        assert run_command("detect", "in", "-o", "out", "--resume").status == 0
    assert Path("out/long.mp4").read_bytes() == b"hours of work"


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_resume_rejects_sources_under_other_paths(name):
    write_image_directory(Path("in"), 2)
    write_image_directory(Path("more"), 2)
    run_command("detect", "in", "more", "-o", name)
    assert "under other paths" in run_command("detect", Path("in").absolute(), "more", "-o", name, "--resume").err
