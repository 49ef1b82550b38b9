"""A full disk, Ctrl-C, a kill and a closed pipe lose no finished work, and leave no partial file."""

import signal
import sys
from pathlib import Path

import pytest
from command import (  # noqa: F401
    count_lines,
    in_tmp_path,
    read_outputs,
    read_records,
    run_command,
    start_process,
    write_image_directory,
)
from samples import make_panning_frames, write_photo, write_video
from waiting import WAIT_TIMEOUT, wait_until

from sidelong import Detector

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and devices")

# The kernel refuses to let a file grow past the limit, as it does on a full disk.
SIZE_LIMITED_PROGRAM = """import resource, sys, sidelong
from sidelong.app.cli import main
sidelong.Detector().warm_up()
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
sys.exit(main())"""


@pytest.fixture(autouse=True, scope="module")
def compile_kernels():
    Detector().warm_up()


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_resume_after_signal_loses_and_duplicates_nothing(signal_name):
    write_image_directory(Path("in"), 150)
    with start_process("detect", "in", "-o", "out", "-o", "a.jsonl") as process:
        wait_until(lambda: count_lines(Path("a.jsonl")) >= 3)
        process.send_signal(signal.Signals[signal_name])
        process.wait()
    assert run_command("detect", "in", "-o", "out", "-o", "a.jsonl", "--resume").status == 0
    assert [record["source"] for record in read_records(Path("a.jsonl"))] == [f"in/{n}.jpg" for n in range(150)]
    written = read_outputs(Path("out"))
    assert len(written) == 150 and len(set(written.values())) == 1


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_interrupted_video_leaves_no_partial_file(signal_name):
    write_video(Path("a.mp4"), make_panning_frames(200))
    with start_process("detect", "a.mp4", "--blur", "-o", "out/b.mp4", "-o", "a.jsonl") as process:
        wait_until(lambda: count_lines(Path("a.jsonl")))
        process.send_signal(signal.Signals[signal_name])
        _, err = process.communicate()
    assert not Path("out/b.mp4").exists()
    if signal_name != "SIGKILL":
        assert (process.returncode, err, read_outputs(Path("out"))) == (130, "sidelong: interrupted\n", {})
        assert read_records(Path("a.jsonl"))


@pytest.mark.parametrize(("source", "output"), [("in", "out/a.jsonl"), ("in", "out"), ("a.mp4", "out/b.mp4")])
def test_full_disk_ends_run_with_one_line(source, output):
    write_image_directory(Path("in"), 40), write_video(Path("a.mp4"), make_panning_frames(3))
    with start_process("detect", source, "-o", output, program=[sys.executable, "-c", SIZE_LIMITED_PROGRAM]) as process:
        _, err = process.communicate()
    assert process.returncode == 1 and err.startswith("sidelong: out/") and err.endswith(": File too large\n")
    assert err.count("\n") == 1
    assert read_records(Path(output)) if output.endswith("jsonl") else list(Path("out").glob("[!.]*")) == []
    assert list(Path("out").glob("*.part")) == []


@pytest.mark.parametrize("args", ["detect a.jpg", "info floatboost"])
def test_full_stdout_ends_run_with_one_line(args):
    write_photo(Path("a.jpg"))
    with Path("/dev/full").open("w") as full, start_process(*args.split(), stdout=full) as process:
        assert process.communicate()[1] == "sidelong: standard output: No space left on device\n"
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("module", "call"),
    [("concurrency", "map_in_threads(abs, [1, 2], 2)"), ("app.concurrency", "list(map_in_threads(abs, [1, 2], 2, 2))")],
)
def test_interrupt_during_thread_start_does_not_block_exit(module, call):
    program = f"""
import threading
from sidelong.{module} import map_in_threads
def start(thread, start=threading.Thread.start):
    start(thread)
    raise KeyboardInterrupt
threading.Thread.start = start
{call}"""
    with start_process(program=[sys.executable, "-c", program]) as process:
        assert process.communicate(timeout=WAIT_TIMEOUT)[1].endswith("KeyboardInterrupt\n")


def test_closed_stdout_ends_run_silently():
    write_image_directory(Path("in"), 600)
    with start_process("detect", "in") as process:
        assert "in/0.jpg" in process.stdout.readline()
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (0, "")
