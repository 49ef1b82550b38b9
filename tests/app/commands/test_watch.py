"""`sidelong [SOURCE]`."""

import argparse
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from command import SIDELONG_ARGV
from waiting import WAIT_TIMEOUT, wait_until

from sidelong.app.commands import watch
from sidelong.app.session.settings import Settings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")


def run_without_display(*arguments):
    environment = {k: v for k, v in os.environ.items() if k not in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")}
    return subprocess.run(
        [*SIDELONG_ARGV, *arguments], env=environment, capture_output=True, text=True, timeout=2 * WAIT_TIMEOUT
    )


@pytest.fixture
def start_window(fake_camera, tmp_path):
    processes = []

    def start_window(*arguments):
        environment = fake_camera.environment | {"QT_QPA_PLATFORM": "offscreen", "XDG_CONFIG_HOME": str(tmp_path)}
        processes.append(
            subprocess.Popen([*SIDELONG_ARGV, *arguments], env=environment, stderr=subprocess.PIPE, text=True)
        )
        return processes[-1]

    yield start_window
    for process in processes:
        with process:
            process.kill()


def test_demo_prints_all_views_without_display():
    process = run_without_display()
    assert process.returncode == 0
    assert "no display" in process.stderr
    assert all(word in process.stdout for word in ("left", "frontal", "right", "roll", "FPS"))


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_text"),
    [
        (["0"], 1, "no display"),
        (["missing.mp4"], 1, "missing.mp4: "),
        ([__file__], 1, "test_watch.py: "),
        (["--model", __file__], 1, "test_watch.py: "),
        (["--min-size", "90", "--max-size", "30"], 2, "max_size"),
    ],
)
def test_invalid_arguments_give_one_error_line(arguments, exit_code, expected_text):
    process = run_without_display(*arguments)
    (line,) = process.stderr.splitlines()
    assert process.returncode == exit_code
    assert expected_text in line


def test_demo_plays_without_camera_and_exits_on_sigint(fake_camera, start_window):
    fake_camera.set_device_state("unplugged")
    process = start_window()
    assert any("demo" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert process.wait(WAIT_TIMEOUT) == 0


def test_first_camera_opens_and_sigterm_exits_despite_stall(fake_camera, start_window, tmp_path):
    fake_camera.set_device_state("stalled")
    process = start_window("--threshold", "0.9")
    wait_until(lambda: "memfd:camera" in Path(f"/proc/{process.pid}/maps").read_text())
    process.terminate()
    assert process.wait(WAIT_TIMEOUT) == 0
    assert "Traceback" not in process.stderr.read()
    assert "threshold" not in (tmp_path / "sidelong/window.ini").read_text()


def test_blur_flag_ignores_stored_model():
    parser = argparse.ArgumentParser()
    watch.add_arguments(parser)
    calls = [], ["--blur"], ["--blur", "--model", "plates.npz"]
    models = [watch.apply_flags(Settings(model="signs.npz"), parser.parse_args(argv)).model for argv in calls]
    assert models == ["signs.npz", None, "plates.npz"]
