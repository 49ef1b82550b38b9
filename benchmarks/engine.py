"""Measure the API's time and memory on unusual inputs, on two threads, and for each pipeline stage.

    python benchmarks/engine.py DATA [--model MODEL]

DATA contains the directory fddb. NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma,+bmi2 gives the figures for AVX2.
"""

import argparse
import tracemalloc
from collections import Counter
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
from suites import load_frames
from timing import measure_milliseconds

from sidelong import Detector, assets, get_instruction_set


def generate_textures(width: int, height: int) -> dict[str, np.ndarray]:
    rng, shape = np.random.default_rng(0), (height, width, 3)
    foliage = np.zeros(shape, np.uint8)
    for x, y, gray, size in rng.uniform(0, (width, height, 255, 1), (width * height // 40, 4)).tolist():
        cv2.ellipse(foliage, ((x, y), (4 + 24 * size**3, 3 + 9 * size**3), x * y), (gray,) * 3, -1, cv2.LINE_AA)
    face = cv2.resize(cv2.imread(str(Path(assets.__file__).with_name("astronaut.jpg")))[50:200, 160:290], (35, 40))
    crowd = np.tile(face, (height // 40 + 1, width // 35 + 1, 1))[:height, :width].copy()
    noise = rng.integers(0, 256, shape, np.uint8)
    return {"blank": np.zeros(shape, np.uint8), "noise": noise, "foliage, drawn": foliage, "216 faces": crowd}


def print_measurement(name: str, detector: Detector, images: list[np.ndarray]) -> None:
    time = measure_milliseconds({name: detector.detect}, images)[name]
    tracemalloc.start()
    detector.detect(images[0])
    memory = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    print(f"| {name} | {time:.2f} | {time / (images[0].size / 3e6):.2f} | {memory:.1f} |", flush=True)


def detect_with_threads(detector: Detector, image: np.ndarray) -> None:
    """OpenCV does the grayscale conversion, so it needs the same thread count."""
    if cv2.getNumThreads() != detector.threads:
        cv2.setNumThreads(detector.threads)
    detector.detect(image)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    detector, frames = Detector(args.model, threads=1), load_frames(args.data, 640, 480)

    print(f"| {detector.model.name}, {get_instruction_set()} | ms | ms a megapixel | MB |\n| --- | --- | --- | --- |")
    print_measurement("160 × 120", detector, load_frames(args.data, 160, 120))
    print_measurement("640 × 480", detector, frames)
    for width, height in (3840, 2160), (8660, 5774):  # mosaics, to keep the density of detail
        tiles = cycle(frames)
        rows = [np.hstack(list(islice(tiles, width // 640 + 1))) for _ in range(height // 480 + 1)]
        print_measurement(f"{width} × {height}", detector, [np.vstack(rows)[:height, :width].copy()])
    for name, image in generate_textures(640, 480).items():
        print_measurement(f"640 × 480, {name}", detector, [image])
    for roll in 0, 180:
        print_measurement(f"640 × 480, `max_roll={roll}`", detector.replace(max_roll=roll), frames)

    stage_times, pass_counts = Counter[str](), Counter[str]()
    for inspection in map(detector.inspect, frames):
        stage_times.update({name: 1000 * time / len(frames) for name, time in inspection.seconds.items()})
        pass_counts.update({name: count / len(frames) for name, count in inspection.passed.items()})
    print("\nms at 640 × 480:", ", ".join(f"{name} {time:.2f}" for name, time in stage_times.items()))
    print("passed:", ", ".join(f"{name} {count:,.0f}" for name, count in pass_counts.items()))

    functions = {str(n): partial(detect_with_threads, detector.replace(threads=n)) for n in (1, 2)}
    serial, parallel = measure_milliseconds(functions, load_frames(args.data, 1920, 1080)).values()
    print(f"1920 × 1080: {serial:.2f} ms on one thread, {parallel:.2f} on two: {serial / parallel:.2f} ×")


if __name__ == "__main__":
    main()
