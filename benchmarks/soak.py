"""Soak test of the real window: 200 source and model changes and 50 disconnections. Needs Linux and a C compiler.

    xvfb-run -a python benchmarks/soak.py

Each of 50 rounds plays a video, a stream, the demo or a directory, and the camera, which it unplugs. It also blurs,
inspects, records and takes a snapshot. Then it samples resource usage, always on the camera with the default model.
Growth is the median of the last five rounds minus that of rounds 6 to 10, by which every source has run with every
model. Exits 1 on a leak.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import window_automation as automation
from window_automation import Script, print_metric, read_memory_mb
lazy from servers import MockServer, RtspHandler

import sidelong
from sidelong import assets, models
lazy from sidelong.app.gui.window import MainWindow
lazy from sidelong.app.sources.demo import Demo

WARM_UP_ROUNDS = 10
CYCLE_ROUNDS = 5  # the order of the models repeats with this period
MAX_GROWTH_MB = 10
TIMEOUT = 120  # seconds


class ResourceUsage(NamedTuple):
    memory_mb: float
    thread_count: int
    file_count: int


def list_thread_names() -> list[str]:
    """A native thread has the name of the thread that started it."""
    names = []
    for path in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # the thread has exited
            names.append((path / "comm").read_text().strip())
    return sorted(names)


def measure_usage() -> ResourceUsage:
    """Count anonymous memory only: the kernel evicts idle file-backed pages, which would hide a leak.

    The engine's pool starts its workers on demand, up to `CPU_COUNT - 1`. They are counted as if all had started.
    """
    names = list_thread_names()
    unstarted_workers = {f"sidelong_{index}" for index in range(sidelong.CPU_COUNT - 1)}.difference(names)
    memory_mb = read_memory_mb("RssAnon") + read_memory_mb("VmSwap")
    file_count = len(list(Path("/proc/self/fd").iterdir()))
    return ResourceUsage(memory_mb, len(names) + len(unstarted_workers), file_count)


def wait_until(condition: Callable[[], object]) -> Script:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, f"condition is still false after {TIMEOUT} s"
        yield 0.05


def run_rounds(window: MainWindow, stream_url: str, round_count: int, round_seconds: float) -> Script:
    session, commands, camera = window.session, window.commands, automation.get_fake_camera()
    directory, start_time, history = camera.directory, time.monotonic(), []
    model_names = cycle(["floatboost", str(directory / "own.npz"), "viola-jones", str(directory / "own.xml"), "hybrid"])

    def wait_for_detection() -> Script:
        previous = session.result
        yield from wait_until(lambda: not session.is_loading_model)
        yield from wait_until(lambda: session.result not in (previous, None) and session.result.detection_seconds)

    def switch_source(source: object, model_name: str) -> Script:
        session.open_source(source)
        yield from wait_until(lambda: not session.pending_source)
        assert session.frame_source and session.frame_source.frame_count and source in (session.source, stream_url, "0")
        session.load_model(model_name)
        yield from wait_for_detection()
        assert session.settings.model == model_name

    session.update_settings(output_directory=str(directory / "saved"), loop=True)
    for index in range(round_count):
        sources = [directory / "clip.mp4", stream_url, directory / "album" if index % 2 else Demo]
        actions = [commands.record, commands.show_inspector, commands.blur]
        for quarter, (source, action) in enumerate(zip(sources, actions, strict=True), 1):
            yield from switch_source(source, next(model_names))
            action.trigger()
            yield round_seconds / 20
            action.trigger()
            yield max(start_time + (index + quarter / 4) * round_seconds - time.monotonic(), 0)
        yield from switch_source("0", "hybrid")
        commands.snapshot.trigger()
        camera.set_device_state("unplugged")
        yield from wait_until(lambda: session.frame_source.error_message)
        yield 1
        camera.set_device_state("working")
        yield from wait_until(lambda: not session.frame_source.error_message)
        yield from wait_for_detection()
        yield max(start_time + (index + 1) * round_seconds - time.monotonic(), 1)
        samples = []
        for _ in range(5):  # the fake camera briefly opens a file for each frame
            samples.append(measure_usage())
            yield 0.05
        history.append(min(samples, key=lambda sample: sample.file_count))
        print_metric(f"round {index + 1}", "{:.1f} MB, {} threads, {} files".format(*history[-1]))

    first, last = (np.median(history[end - CYCLE_ROUNDS : end], axis=0) for end in (WARM_UP_ROUNDS, round_count))
    growth = ResourceUsage(*(last - first))
    print_metric("minutes", f"{(time.monotonic() - start_time) / 60:.0f}")
    print_metric("growth", "{:+.1f} MB, {:+.0f} threads, {:+.0f} files".format(*growth))
    print_metric("threads", ", ".join(list_thread_names()))
    print_metric("peak memory", f"{read_memory_mb('VmHWM'):.0f} MB")
    if growth.memory_mb < MAX_GROWTH_MB and max(growth.thread_count, growth.file_count) <= 0:
        (directory / "passed").touch()


def run_soak(directory: Path) -> bool:
    environment = automation.prepare_environment(directory)
    automation.write_demo_video(directory / "clip.mp4", (1280, 720), 30, 6)
    shutil.copytree(Path(assets.__file__).parent, directory / "album")
    shutil.copy(Path(models.__file__).with_name("hybrid.npz"), directory / "own.npz")
    with (directory / "own.xml").open("wb") as file:
        sidelong.save_xml(sidelong.load_model("viola-jones"), file)
    with MockServer(RtspHandler) as server:
        subprocess.run([sys.executable, *sys.argv], env=environment | {"SOAK_STREAM": server.get_url()}, check=True)
    return (directory / "passed").exists()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=60, help="the minimum duration (default: 60)")
    parser.add_argument("--rounds", type=int, default=50, help=f"more than {WARM_UP_ROUNDS} (default: 50)")
    args = parser.parse_args()
    if url := os.environ.get("SOAK_STREAM"):
        seconds = 60 * args.minutes / args.rounds
        automation.run_script(partial(run_rounds, stream_url=url, round_count=args.rounds, round_seconds=seconds), "0")
    with tempfile.TemporaryDirectory() as temporary_directory:
        sys.exit(not run_soak(Path(temporary_directory)))
