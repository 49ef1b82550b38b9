"""Run the real `sidelong` window in a subprocess, on the tests' fake camera, and control it with a script."""

import os
import sys
from collections.abc import Callable, Generator
from pathlib import Path

import cv2
lazy import av
lazy from PyQt6.QtCore import QTimer

import sidelong
lazy from sidelong.app.cli import main
lazy from sidelong.app.gui.window import MainWindow
lazy from sidelong.app.sinks.video import ENCODER_OPTIONS, VideoEncoder
lazy from sidelong.app.sources.demo import Demo

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import fakecam

type Script = Generator[float]  # yields the seconds for which the event loop runs before the next step


def print_metric(name: str, value: str) -> None:
    print(f"{name:32}{value}", flush=True)


def read_memory_mb(field: str) -> float:
    """Return a field of /proc/self/status, such as `VmHWM`, the peak resident memory."""
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def prepare_environment(directory: Path) -> dict[str, str]:
    """Return the environment for a window with default settings, whose camera shows the demo's three faces."""
    detector, demo, camera = sidelong.Detector(), Demo(), fakecam.FakeCamera(directory)
    sidelong.Tracker(detector).update(demo.read_image(0), 0)  # fills the kernel cache
    detector.warm_up()
    camera.build()
    images = (demo.read_image(abs(index)) for index in range(-45, 45))  # backward, then forward: a seamless loop
    camera.set_frames(*(cv2.copyMakeBorder(image, 90, 90, 0, 0, cv2.BORDER_REPLICATE) for image in images))
    platform = "xcb" if os.environ.get("DISPLAY") else "offscreen"
    instruction_set = sidelong.get_instruction_set()
    print_metric("setup", f"{detector.model.name}, {instruction_set}, {detector.threads} threads, {platform}")
    return camera.environment | {"XDG_CONFIG_HOME": str(directory), "QT_QPA_PLATFORM": platform}


def get_fake_camera() -> fakecam.FakeCamera:
    """Return the camera of a process that was started with `prepare_environment`."""
    return fakecam.FakeCamera(Path(os.environ["FAKECAM_CTL"]).parent)


def write_demo_video(path: Path, size: tuple[int, int], frame_rate: int, seconds: float) -> None:
    demo = Demo()
    with av.open(path, "w") as container:
        encoder = VideoEncoder(container, frame_rate, ENCODER_OPTIONS)
        for index in range(round(frame_rate * seconds)):
            encoder.write_image(cv2.resize(demo.read_image(index % demo.frame_count), size), index / frame_rate)
        encoder.flush()


def run_script(script: Callable[[MainWindow], Script], source: str) -> None:
    """Run `sidelong SOURCE`, and close the window when `script` ends or raises."""
    show_window = MainWindow.show

    def show_and_start_script(window: MainWindow) -> None:
        steps, timer = script(window), QTimer(window, singleShot=True)

        def run_step() -> None:
            delay = None
            try:
                delay = next(steps, None)
            finally:
                if delay is None:
                    window.close()
                else:
                    timer.start(round(delay * 1000))

        timer.timeout.connect(run_step)
        show_window(window)
        timer.start(0)

    MainWindow.show = show_and_start_script
    sys.exit(main([source]))
