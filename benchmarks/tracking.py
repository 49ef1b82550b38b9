"""Compare the tracker with per-frame detection and with YuNet on labelled clips, on one thread.

    PEER_PYTHON=PYTHON3.14 python benchmarks/tracking.py CLIPS YUNET.onnx

CLIPS is as for blur.py. Jitter is the median change in a box's velocity, in % of its size.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
from blur import LABEL_WIDTH, read_resized_frames
from timing import time_call
from yunet import YuNet

from sidelong import Detections, Detector, Tracker, evaluate
from sidelong.app.datasets import LabeledImage, read_labels
from sidelong.app.sources.frame import Frame

type TimedDetections = Iterator[tuple[Detections, float]]


def compute_jitter(previous: Detections, current: Detections, following: Detections) -> Iterator[float]:
    for box in current.xyxy if len(previous) and len(following) else ():
        before, after = (faces.xyxy[abs(faces.xyxy - box).sum(1).argmin()] for faces in (previous, following))
        start, end = (before + after - 2 * box).reshape(2, 2)
        yield 100 * abs(np.r_[start, end - start]).mean() / np.sqrt((box[2:] - box[:2]).prod())


def evaluate_method(name: str, run: Callable[[list[Frame]], TimedDetections], clips: list[LabeledImage]) -> None:
    samples, seconds, jitter = [], [], []
    for clip in clips:
        frames = list(read_resized_frames(clip.path, LABEL_WIDTH))
        next(run(frames))  # warm-up
        faces, durations = zip(*run(frames), strict=True)
        seconds += durations
        samples += [(f, clip.xyxy[clip.frame == i], clip.ignore[clip.frame == i], None) for i, f in enumerate(faces)]
        jitter += [value for index in range(len(faces) - 2) for value in compute_jitter(*faces[index : index + 3])]
    result = evaluate(samples, 24)
    cells = 100 * result.compute_recall_curve()[-1], 100 * len(result.false_positives) / result.image_count
    cells += np.median(jitter), 1000 * np.mean(seconds), 1000 * np.quantile(seconds, 0.99)
    print(f"| {name} | {' | '.join(f'{cell:.2f}' for cell in cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", type=Path)
    parser.add_argument("yunet", type=Path)
    args = parser.parse_args()
    cv2.setNumThreads(1)
    clips, detector, peer = read_labels(args.clips), Detector(threads=1), YuNet(args.yunet, 1)

    def run_tracker(frames: list[Frame]) -> TimedDetections:
        tracker = Tracker(detector)
        return (time_call(tracker.update, frame.image, frame.time) for frame in frames)

    print("| | Recall, % | False alarms in 100 frames | Jitter | ms | ms, 99th percentile |\n" + "| --- " * 6 + "|")
    evaluate_method("`Tracker`", run_tracker, clips)
    evaluate_method("`Detector`", lambda frames: (time_call(detector.detect, frame.image) for frame in frames), clips)
    evaluate_method("YuNet, half", lambda fs: ((Detections(*peer(f.image)), peer.last_duration) for f in fs), clips)


if __name__ == "__main__":
    main()
