"""`sidelong.CascadeClassifier` against OpenCV 4's: how many boxes match, and how much faster it is on one core.

    python benchmarks/cascades.py --opencv4 PYTHON --cascades DIRECTORY... --images DIRECTORY

PYTHON is that of an environment with `opencv-python-headless<5`. Each image is scaled and cropped to 640 × 480. The two
alternate, and each image counts with the minimum CPU time of its runs.
"""

import argparse
import pickle
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np

WIDTH, HEIGHT = 640, 480
MATCH_IOU = 0.9
SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp"}


def load_frame(path: Path) -> np.ndarray:
    image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_GRAYSCALE)
    if image is None:
        sys.exit(f"{path}: not an image")
    scale = max(WIDTH / image.shape[1], HEIGHT / image.shape[0]) * 1.001
    return cv2.resize(image, None, fx=scale, fy=scale)[:HEIGHT, :WIDTH].copy()


def time_detection(classifier: Any, image: np.ndarray) -> tuple[list[list[int]], float]:
    start = time.process_time()
    boxes = classifier.detectMultiScale(image)
    return np.reshape(boxes, (-1, 4)).tolist(), time.process_time() - start


def serve_opencv() -> None:
    """Run in the OpenCV 4 process: for each cascade and image received, send the boxes and the time."""
    classifiers: dict[str, Any] = {}
    while sys.stdin.buffer.peek():  # type: ignore[attr-defined]
        path, pixels = pickle.load(sys.stdin.buffer)
        if path not in classifiers:
            classifiers = {path: cv2.CascadeClassifier(path)}  # type: ignore[attr-defined]
        pickle.dump(
            time_detection(classifiers[path], np.frombuffer(pixels, np.uint8).reshape(HEIGHT, WIDTH)), sys.stdout.buffer
        )
        sys.stdout.flush()


def count_matches(ours: list[list[int]], theirs: list[list[int]]) -> tuple[int, int]:
    """Return how many boxes of each list have a match in the other."""
    a, b = np.reshape(ours, (-1, 1, 4)), np.reshape(theirs, (1, -1, 4))
    sides = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    intersections = sides.clip(0).prod(2)
    matched = intersections >= MATCH_IOU * (a[..., 2:].prod(2) + b[..., 2:].prod(2) - intersections)
    return int(matched.any(1).sum()), int(matched.any(0).sum())


def compare_cascade(worker: Any, path: Path, frames: list[np.ndarray], run_count: int) -> np.ndarray:
    """Return the box counts, matched counts and seconds, each as a pair of Sidelong and OpenCV."""
    from sidelong import CascadeClassifier

    classifier, totals = CascadeClassifier(path), np.zeros(6)
    classifier.detectMultiScale(frames[0])
    for image in frames:
        seconds = []
        for _ in range(run_count):
            pickle.dump((str(path), image.tobytes()), worker.stdin)
            worker.stdin.flush()
            (theirs, their_time), (ours, our_time) = pickle.load(worker.stdout), time_detection(classifier, image)
            seconds.append((our_time, their_time))
        totals += (len(ours), len(theirs), *count_matches(ours, theirs), *np.min(seconds, 0))
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--opencv4", required=True, metavar="PYTHON")
    parser.add_argument("--cascades", required=True, nargs="+", type=Path, help="XML files, or directories of them")
    parser.add_argument("--images", required=True, type=Path, help="a directory of photographs")
    parser.add_argument("--count", type=int, default=10, help="images to use, evenly spaced")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    paths = sorted(path for path in args.images.rglob("*") if path.suffix.lower() in SUFFIXES)
    cascades = [file for path in args.cascades for file in (sorted(path.glob("*.xml")) if path.is_dir() else [path])]
    if not paths or not cascades:
        parser.error("there are no images, or no cascades")
    frames = [load_frame(path) for path in paths[:: max(len(paths) // args.count, 1)][: args.count]]

    print("| Cascade | Boxes, ours / OpenCV's | Matched | ms, ours / OpenCV's | Times faster |\n" + "| --- " * 5 + "|")
    rows = {}
    with subprocess.Popen([args.opencv4, __file__, "--serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        for path in cascades:
            rows[path.stem] = row = compare_cascade(worker, path, frames, args.runs)
            counts = "{:.0f} / {:.0f} | {:.0f} / {:.0f}".format(*row[:4])
            times = "{:.1f} / {:.1f}".format(*row[4:] * 1000 / len(frames))
            print(f"| {path.stem} | {counts} | {times} | {row[5] / row[4]:.1f} |", flush=True)
    total, worst = sum(rows.values()), min(rows, key=lambda name: rows[name][5] / rows[name][4])
    ours, theirs = total[2:4] / total[:2].clip(1)
    print(f"\nMatched at IoU {MATCH_IOU}: {ours:.2%} of our boxes, {theirs:.2%} of OpenCV's")
    print(f"Smallest speedup: {rows[worst][5] / rows[worst][4]:.1f} times, on {worst}")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    serve_opencv() if sys.argv[1:] == ["--serve"] else main()
