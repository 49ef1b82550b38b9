"""Run `sidelong` in-process, which is fast, or in a subprocess, which can receive signals."""

import io
import json
import os
import subprocess
import sys
import warnings
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import pytest
from samples import write_photo

from sidelong.app.batch.manifest import MANIFEST_NAME
from sidelong.app.cli import main

_ENABLE_SIGINT = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"  # background jobs ignore it
SIDELONG_ARGV = [sys.executable, "-c", f"{_ENABLE_SIGINT}; from sidelong.app.cli import main; raise SystemExit(main())"]


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    """Run every test of the importing module in its own working directory."""
    monkeypatch.chdir(tmp_path)


def run_command(*args):
    stdout, stderr = io.TextIOWrapper(io.BytesIO(), "utf-8", newline=""), io.StringIO()
    with redirect_stdout(stdout), redirect_stderr(stderr), warnings.catch_warnings():
        status = main([str(arg) for arg in args])
    return CommandResult(status, stdout.buffer.getvalue().decode(), stderr.getvalue())


@contextmanager
def start_process(*args, program=SIDELONG_ARGV, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*program, *map(str, args)], text=True, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def run_with_closed_pipe(*args):
    """Return the exit status of a command whose stdout and stderr have no reader."""
    read_end, write_end = os.pipe()
    os.close(read_end)
    with start_process(*args, stdout=write_end, stderr=write_end) as process:
        os.close(write_end)
        return process.wait()


def write_image_directory(directory, image_count):
    first_path = write_photo(directory / "0.jpg")
    for index in range(1, image_count):
        os.link(first_path, directory / f"{index}.jpg")


def read_records(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def count_lines(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def read_files(directory):
    paths = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def read_outputs(directory):
    """Like `read_files`, without the manifest."""
    return {name: data for name, data in read_files(directory).items() if name != MANIFEST_NAME}
