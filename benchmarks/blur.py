"""Measure the masks of `--blur` on labelled clips or photographs.

    python benchmarks/blur.py LABELS [--model MODEL]

LABELS is a data set of images, or a directory of videos with a CSV file that has a `frame` column. Videos are labelled
in frames scaled to 640 px wide.

covered % of the faces from 16 px whose inscribed ellipse is at least 90% masked
stray   % of a frame that is masked outside twice the size of every box of the 25 frames around it: the mean, and the
        99th percentile
ms      Processor time of the search per frame, decoding included
"""

import argparse
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np

from sidelong import load_model
from sidelong.app.datasets import LabeledImage, read_labels
from sidelong.app.masks.building import build_mask_track
from sidelong.app.masks.geometry import compute_sizes
from sidelong.app.masks.redaction import Redaction, render_masks
from sidelong.app.masks.search import FILE_MODEL, MaskSearch
from sidelong.app.sources.frame import Frame
from sidelong.app.sources.images import read_image
from sidelong.app.sources.video import VideoFile

LABEL_WIDTH = 640
MIN_FACE_SIZE, MIN_COVERAGE, NEARBY_FRAME_COUNT = 16, 0.9, 12


@dataclass
class Measurements:
    is_covered: list[bool] = field(default_factory=list)
    stray_fractions: list[float] = field(default_factory=list)
    seconds: float = 0

    def print_row(self, name: str) -> None:
        stray, covered = 100 * np.array(self.stray_fractions), 100 * np.mean(self.is_covered or [True])
        cells = covered, stray.mean(), np.quantile(stray, 0.99), 1000 * self.seconds / len(stray)
        print(f"| {name} | {len(self.is_covered)} | {' | '.join(f'{cell:.2f}' for cell in cells)} |", flush=True)


def read_frames(path: Path) -> Iterator[Frame]:
    with VideoFile(path) as video:
        yield from video.read_frames()


def resize_to_width(image: np.ndarray, width: int) -> np.ndarray:
    return cv2.resize(image, (width, round(image.shape[0] * width / image.shape[1])), interpolation=cv2.INTER_AREA)


def read_resized_frames(path: Path, width: int) -> Iterator[Frame]:
    return (replace(frame, pixels=resize_to_width(frame.image, width)) for frame in read_frames(path))


def is_face_covered(is_masked: np.ndarray, xyxy: np.ndarray) -> bool:
    ellipse = np.zeros(is_masked.shape, np.uint8)
    cv2.ellipse(ellipse, (((xyxy[:2] + xyxy[2:]) / 2 - 0.5).tolist(), (xyxy[2:] - xyxy[:2]).tolist(), 0), (1,), -1)
    return bool(is_masked[ellipse > 0].mean() >= MIN_COVERAGE)


def compute_stray_fraction(is_masked: np.ndarray, boxes: np.ndarray) -> float:
    is_stray, sides = is_masked.copy(), boxes[:, 2:] - boxes[:, :2]
    for left, top, right, bottom in (boxes + np.hstack([-sides, sides]) / 2).round().clip(0).astype(int):
        is_stray[top:bottom, left:right] = False
    return float(is_stray.mean())


def measure_file(search: MaskSearch, labels: LabeledImage, *results: Measurements) -> None:
    """Add the measurements of one file to each of `results`. A mask is obtained by rendering on a white frame."""
    start_time = time.process_time()
    mask_track = build_mask_track(labels.path, search)
    for result in results:
        result.seconds += time.process_time() - start_time
    frame_indexes = np.zeros(len(labels.xyxy)) if labels.frame is None else labels.frame
    is_counted = ~labels.ignore & (compute_sizes(labels.xyxy) >= MIN_FACE_SIZE)
    for frame in [Frame(read_image(labels.path), 0, 0)] if labels.frame is None else read_frames(labels.path):
        white = replace(frame, pixels=np.full(frame.image.shape[:2], 255, np.uint8))
        mask = render_masks(mask_track, white, Redaction("solid")).frame.image
        is_masked = (mask if labels.frame is None else resize_to_width(mask, LABEL_WIDTH)) < 128
        faces = labels.xyxy[is_counted & (frame_indexes == frame.index)]
        nearby = labels.xyxy[abs(frame_indexes - frame.index) <= NEARBY_FRAME_COUNT]
        is_covered, stray = (
            [is_face_covered(is_masked, xyxy) for xyxy in faces],
            compute_stray_fraction(is_masked, nearby),
        )
        for result in results:
            result.is_covered += is_covered
            result.stray_fractions.append(stray)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--model", default=FILE_MODEL)
    args = parser.parse_args()
    search, overall = MaskSearch(load_model(args.model), threads=1), Measurements()
    search.create_detector().warm_up()
    print("| | Faces | Covered, % | Stray, % | Stray, 99th percentile | ms |\n" + "| --- " * 6 + "|")
    for labels in read_labels(args.labels):
        measure_file(search, labels, overall, current := Measurements())
        if labels.frame is not None:
            current.print_row(labels.path.name)
    overall.print_row("All")


if __name__ == "__main__":
    main()
