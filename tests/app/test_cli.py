"""The entry point, closed pipes, and behaviour that Windows requires."""

import errno
import os
import pickle
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path, PureWindowsPath

import pytest
from command import count_lines, in_tmp_path, read_files, run_command, run_with_closed_pipe  # noqa: F401
from samples import QUADRANTS, write_photo

from sidelong import Detector
from sidelong.app.batch import plan
from sidelong.app.batch.tasks import Task, run_task
from sidelong.app.errors import MediaError, StdoutClosed, wrap_stdout_errors
from sidelong.app.pipeline.processor import FrameProcessor


def test_package_runs_as_module():
    output = subprocess.check_output([sys.executable, "-m", "sidelong", "--version"], text=True)
    assert output == f"sidelong {version('sidelong')}\n"


@pytest.mark.parametrize(
    ("has_bad_file", "outputs"), [(True, ["-o", "a.jsonl"]), (False, ["-o", "a.jsonl"]), (True, [])]
)
def test_batch_with_closed_stderr_continues_and_exits_with_true_status(has_bad_file, outputs):
    for name in "bcd":
        write_photo(Path(f"in/{name}.jpg"), QUADRANTS)
    if has_bad_file:
        Path("in/a.jpg").touch()
    assert run_with_closed_pipe("detect", "in", *outputs) == has_bad_file
    assert count_lines(Path("a.jsonl")) == (3 if outputs else 0)


def test_usage_error_with_closed_stderr_keeps_status():
    assert run_with_closed_pipe("detect") == 2


def test_einval_on_stdout_is_closed_pipe_only_on_windows(monkeypatch):
    for platform, expected in ("win32", StdoutClosed), ("linux", MediaError):
        with monkeypatch.context() as patch, pytest.raises(expected), wrap_stdout_errors():
            patch.setattr(sys, "platform", platform)
            raise OSError(errno.EINVAL, "Invalid argument")


def test_wildcards_are_expanded_in_natural_order():
    for name in "[x]/10.jpg", "[x]/2.jpg", "[x]/3.png":
        write_photo(Path(name), QUADRANTS)
    result = run_command("detect", "[x]/*.jpg", "*.gif")
    assert [Path(record["source"]).name for record in result.records] == ["2.jpg", "10.jpg"]
    assert result.status == 1 and result.err.startswith("sidelong: *.gif: ")


def test_finished_file_is_kept_if_target_is_locked(monkeypatch):
    def deny_replace(*_):
        raise PermissionError(errno.EACCES, "Access is denied")

    write_photo(Path("a.jpg"))
    run_command("detect", "a.jpg", "-o", "out/b.jpg")
    expected = Path("out/b.jpg").read_bytes()
    Path("out/b.jpg").write_text("open in a viewer")
    monkeypatch.setattr(Path, "replace", deny_replace)
    result = run_command("detect", "a.jpg", "-o", "out/b.jpg", "--force")
    (saved_path,) = Path("out").glob("b-*.jpg")
    assert result.status == 1 and f"Access is denied; the new file was saved as {saved_path}" in result.err
    assert read_files(Path("out")) == {"b.jpg": b"open in a viewer", saved_path.name: expected}


@pytest.mark.parametrize("simulate_windows", [False, True])
def test_names_that_differ_in_case_collide_only_where_case_is_ignored(simulate_windows, monkeypatch):
    write_photo(Path("one/A.jpg"), QUADRANTS), write_photo(Path("two/a.JPG"), QUADRANTS)
    ignores_case = simulate_windows or Path("ONE").exists()
    if simulate_windows:
        monkeypatch.setattr(plan, "is_case_insensitive", lambda _: True)
    result = run_command("detect", "one/A.jpg", "two/a.JPG", "-o", "out", "--force")
    assert result.status == ignores_case == ("would be the output of both" in result.err)
    assert len(list(Path().glob("out/[aA].*"))) == (0 if ignores_case else 2)


def test_files_are_distinguished_without_inode_numbers(monkeypatch):
    def stat_without_inode(path, stat=Path.stat, **options):
        status = stat(path, **options)
        return os.stat_result((status.st_mode, 0, *status[2:]), {"st_mtime_ns": status.st_mtime_ns})

    write_photo(Path("a.jpg"), QUADRANTS), Path("b.jpg").touch()
    monkeypatch.setattr(Path, "stat", stat_without_inode)
    assert run_command("detect", "a.jpg", "-o", "b.jpg", "--force").status == 0
    assert "is an input" in run_command("detect", "a.jpg", "-o", Path("a.jpg").absolute(), "--force").err


def test_remote_task_and_result_hold_no_platform_specific_path():
    task = Task("a", PureWindowsPath(r"\mnt\a.jpg"), PureWindowsPath(r"\\host\share\b.jpg")).to_remote()
    assert (str(task.input_path), str(task.output_path)) == ("/mnt/a.jpg", "//host/share/b.jpg")
    processor = FrameProcessor(Detector())
    result = run_task(processor, Task("a", Path("missing.jpg")).to_remote(), skip_videos=False)
    data = pickle.dumps((processor, result))
    assert result.error and b"WindowsPath" not in data and b"PosixPath" not in data.replace(b"PurePosixPath", b"")
