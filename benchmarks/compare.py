"""Measure the recall and time of the bundled models and of YuNet, on one thread, in one run.

    PEER_PYTHON=PYTHON3.14 python benchmarks/compare.py DATA YUNET.onnx [--plot docs/recall-time.png]

DATA contains the directories fddb, profile, pointing04 and mit-cmu, each with images and a CSV label file.
"""

import argparse
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure
from suites import load_frames, load_suite
from timing import measure_milliseconds
from yunet import MIN_THRESHOLD, YuNet

from sidelong import Detections, Detector, evaluate, get_instruction_set, list_bundled_models

SUITES = "fddb", "profile", "pose", "tilt", "spin", "dim", "mit-cmu"
WORKLOADS = {"640 × 480": (640, 480, 24), "1920 × 1080": (1920, 1080, 24), "640 × 480, from 48 px": (640, 480, 48)}
PEERS = "YuNet", "YuNet, half", "YuNet, quarter"  # by octave


def create_detector(name: str, weights: Path, min_size: float) -> Callable[[np.ndarray], object]:
    if name in PEERS:
        return YuNet(weights, PEERS.index(name), min_size)
    return Detector(name, min_size=min_size, threads=1).detect


def measure_recall(name: str, weights: Path, data: Path, suite: str) -> list[float]:
    """Return the recall in % at 0.1 false alarms per image; on MIT+CMU, as in the literature, at 10 and 31 in total."""
    min_size, samples = 18 if suite == "mit-cmu" else 24, load_suite(data, suite)
    if name in PEERS:
        peer = YuNet(weights, PEERS.index(name), min_size, MIN_THRESHOLD)
        result = evaluate(((Detections(*peer(image)), *labels) for image, *labels in samples), min_size)
    else:
        limits = {"max_roll": 180} if suite == "spin" else {"min_size": min_size}
        detector = Detector(name, threshold=0, threads=1, **limits)
        result = evaluate(((detector.detect(image), *labels) for image, *labels in samples), min_size)
    false_alarm_counts = (10, 31) if suite == "mit-cmu" else [result.image_count // 10]
    return [100 * result.get_detected_mask(count).mean() for count in false_alarm_counts]


def print_table(header: list[str], rows: dict[str, list[str]]) -> None:
    for cells in ["", *header], ["---"] * (len(header) + 1), *([name, *row] for name, row in rows.items()):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def save_plot(times: dict[str, float], recalls: dict[str, dict[str, list[float]]], path: Path) -> None:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    for axes, suite in zip(figure.subplots(1, 3, sharey=True), ("fddb", "profile", "tilt"), strict=True):
        axes.plot(*np.array([(times[peer], recalls[peer][suite][0]) for peer in PEERS]).T, color="#d55e00", alpha=0.4)
        for (name, time), marker in zip(times.items(), cycle("soD")):
            color = "#d55e00" if name in PEERS else "#0072b2"
            axes.plot(time, recalls[name][suite][0], marker, color=color, label=name)
        axes.set(xscale="log", ylim=(0, 106), title=suite, xlabel="ms at 640 × 480, one thread")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    figure.supylabel("Recall at 0.1 false alarms an image, %", size=10)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("yunet", type=Path)
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    cv2.setNumThreads(1)
    names, times = [*list_bundled_models(), *PEERS], []
    print(f"Milliseconds, with {get_instruction_set()}\n")
    for width, height, min_size in WORKLOADS.values():
        detectors = {name: create_detector(name, args.yunet, min_size) for name in names}
        times.append(measure_milliseconds(detectors, load_frames(args.data, width, height)))
    print_table(list(WORKLOADS), {name: [f"{column[name]:.2f}" for column in times] for name in names})
    recalls = {name: {suite: measure_recall(name, args.yunet, args.data, suite) for suite in SUITES} for name in names}
    cells = {name: [" / ".join(f"{n:.1f}" for n in cell) for cell in row.values()] for name, row in recalls.items()}
    print_table(list(SUITES), cells)
    if args.plot:
        save_plot(times[0], recalls, args.plot)


if __name__ == "__main__":
    main()
