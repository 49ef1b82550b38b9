import json
import socket
import sys
from contextlib import ExitStack
from pathlib import Path
from subprocess import DEVNULL

import pytest
from command import (  # noqa: F401
    count_lines,
    in_tmp_path,
    read_files,
    read_outputs,
    read_records,
    run_command,
    start_process,
    write_image_directory,
)
from distributed import Client
from samples import make_panning_frames, write_video
from waiting import wait_until

from sidelong.app.batch import cluster

LOOPBACK_FLAGS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def dask_cluster(tmp_path_factory):
    """A scheduler's address, its process and those of two workers, in a directory other than the command's."""
    directory = tmp_path_factory.mktemp("dask")
    with ExitStack() as stack:

        def start_dask(*args):
            options = {
                "program": [sys.executable, "-m", "dask"],
                "cwd": directory,
                "stdout": DEVNULL,
                "stderr": DEVNULL,
            }
            return stack.enter_context(start_process(*args, *LOOPBACK_FLAGS, "--scheduler-file", "address", **options))

        scheduler = start_dask("scheduler", "--port", 0)
        workers = [
            start_dask("worker", "--nthreads", 1, "--no-nanny", "--local-directory", directory) for _ in range(2)
        ]
        wait_until(lambda: (directory / "address").exists() and (directory / "address").read_text().endswith("}"))
        address = json.loads((directory / "address").read_text())["address"]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, scheduler, workers


def test_cluster_matches_local_run_after_worker_loss_and_reports_scheduler_loss(dask_cluster):
    address, scheduler, workers = dask_cluster
    write_image_directory(Path("in"), 120)
    write_video(Path("in/60.mp4"), make_panning_frames(6))
    Path("in/7.png").touch()
    assert run_command("detect", "in", "--track", "-o", "local", "-o", "local.jsonl").status == 1

    with start_process(
        "detect", "in", "--track", "-o", "remote", "-o", "remote.jsonl", "--scheduler", address
    ) as process:
        wait_until(lambda: count_lines(Path("remote.jsonl")) >= 10 or process.poll() is not None)
        workers[0].kill()
        _, err = process.communicate()
    assert process.returncode == 1 and "7.png: the file is empty" in err
    assert read_records(Path("remote.jsonl")) == read_records(Path("local.jsonl"))
    written = {name: data for name, data in read_files(Path("remote")).items() if not name.startswith(".")}
    assert written == read_outputs(Path("local"))

    write_image_directory(Path("more"), 3000)
    with start_process("detect", "more", "-o", "more.jsonl", "--scheduler", address) as process:
        wait_until(lambda: count_lines(Path("more.jsonl")) or process.poll() is not None)
        scheduler.kill()
        _, err = process.communicate()
    assert (process.returncode, err) == (
        1,
        f"sidelong: {address}: the scheduler disconnected; --resume continues the batch\n",
    )


def test_unreachable_scheduler_reports_one_line(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT", 0.2)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
        status, _, err = run_command("detect", "a.jpg", "--scheduler", address)
    assert status == 1 and err.startswith(f"sidelong: {address}: ") and err.count("\n") == 1
