"""Benchmark the real window, on the tests' fake camera and on a 1080p video. Needs Linux and a C compiler.

    xvfb-run -a -s "-screen 0 1920x1080x24" python benchmarks/window.py

Without a display it paints offscreen, which omits the copy to the X server. Each case runs the `sidelong` command in
a subprocess, with default settings, on the bundled demo's three faces.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator
from pathlib import Path

import window_automation as automation
from window_automation import Script, fakecam, get_fake_camera, print_metric, read_memory_mb

lazy from sidelong.app.gui.window import MainWindow
lazy from sidelong.app.pipeline.sink import FrameResult


class PaintProbe:
    """Records each frame that the canvas paints."""

    def __init__(self, window: MainWindow, seconds: float) -> None:
        self.window, self.seconds = window, seconds
        self.paints: list[tuple[float, int, int]] = []  # time, frame index, and age in ms or -1 without a box
        self._previous_result: FrameResult | None = None

    def record_paint(self, result: FrameResult | None) -> None:
        if result and result is not self._previous_result:
            has_age = self.window.session.camera and len(result.faces)
            age = fakecam.measure_frame_age(result.frame.image) if has_age else -1
            self.paints.append((time.monotonic(), result.frame.index, age))
        self._previous_result = result

    def wait_until_ready(self) -> Script:
        while self.window.session.is_loading_model or not self.paints:
            yield 0.1
        yield 1

    def measure_cpu(self) -> Generator[float, None, float]:
        """Run for `seconds`, and return the CPU time as a fraction of one core."""
        self.paints.clear()
        start_time, start_cpu_time = time.monotonic(), time.process_time()
        yield self.seconds
        return (time.process_time() - start_cpu_time) / (time.monotonic() - start_time)

    def format_frame_rate(self) -> str:
        (start_time, first_index, _), (end_time, last_index, _) = self.paints[0], self.paints[-1]
        painted, total = len({index for _, index, _ in self.paints}) - 1, last_index - first_index
        return f"{painted / (end_time - start_time):.1f} frames/s painted, {total - painted} of {total} dropped"


def measure_camera(probe: PaintProbe) -> Script:
    yield from probe.wait_until_ready()
    print_metric("CPU, camera at 30 frames/s", f"{(yield from probe.measure_cpu()):.1%} of a core")
    ages = sorted(age for *_, age in probe.paints if age >= 0)
    median, p95 = statistics.median(ages), ages[len(ages) * 95 // 100]
    print_metric("capture to painted box", f"median {median:.0f} ms, p95 {p95} ms")
    print_metric("camera", probe.format_frame_rate())
    print_metric("peak memory, camera", f"{read_memory_mb('VmHWM'):.0f} MB")
    probe.window.commands.play.trigger()
    yield 0.5
    print_metric("CPU, paused", f"{(yield from probe.measure_cpu()):.1%} of a core")
    probe.window.commands.play.trigger()
    probe.window.showMinimized()
    yield 0.5
    print_metric("CPU, minimized", f"{(yield from probe.measure_cpu()):.1%} of a core")
    probe.window.showNormal()
    yield 0.5
    get_fake_camera().set_device_state("stalled")
    yield 0.5


def measure_video(probe: PaintProbe) -> Script:
    yield from probe.wait_until_ready()
    player = probe.window.session.player
    assert player
    player.seek(0)
    player.set_playing(True)
    yield 0.5
    load = yield from probe.measure_cpu()
    print_metric(
        f"1080p at {player.clip.frame_rate:.0f} frames/s", f"{probe.format_frame_rate()}, {load:.0%} of a core"
    )
    print_metric("peak memory, 1080p", f"{read_memory_mb('VmHWM'):.0f} MB")


def run_with_probe(window: MainWindow, script: Callable[[PaintProbe], Script], seconds: float) -> Script:
    canvas_type, probe = type(window.viewport.canvas), PaintProbe(window, seconds)
    paint_event = canvas_type.paintEvent
    canvas_type.paintEvent = lambda self, event: (paint_event(self, event), probe.record_paint(self.result))[0]
    yield from script(probe)
    (get_fake_camera().directory / "close_time").write_text(str(time.monotonic()))


def run_cases(directory: Path, seconds: float, frame_rates: list[int]) -> None:
    environment, command = automation.prepare_environment(directory), [sys.executable, __file__, f"--seconds={seconds}"]
    subprocess.run([*command, "--case=0"], env=environment, check=True)
    exit_seconds = time.monotonic() - float((directory / "close_time").read_text())
    print_metric("closing on a stalled camera", f"{exit_seconds:.2f} s until the process exits")
    for frame_rate in frame_rates:
        automation.write_demo_video(path := directory / "clip.mp4", (1920, 1080), frame_rate, seconds + 1)
        subprocess.run([*command, f"--case={path}"], env=environment, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=10, help="how long to measure each state (default: 10)")
    parser.add_argument("--rates", type=int, nargs="*", default=[30, 60], help="of the 1080p videos (default: 30 60)")
    parser.add_argument("--case", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.case:
        script = measure_camera if args.case == "0" else measure_video
        automation.run_script(lambda window: run_with_probe(window, script, args.seconds), args.case)
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_cases(Path(temporary_directory), args.seconds, args.rates)
