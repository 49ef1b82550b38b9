"""Measure `sidelong detect` on one image, relative to `python -c "import numba, cv2"`.

    python benchmarks/startup.py [IMAGE] [--runs 9]

The cold run compiles into an empty cache. The other times are medians.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from sidelong import assets


def time_command(command: list[str | Path], cache: str) -> float:
    start_time = time.perf_counter()
    subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image", nargs="?", type=Path, default=Path(assets.__file__).with_name("astronaut.jpg"))
    parser.add_argument("--runs", type=int, default=9)
    args = parser.parse_args()
    baseline_command: list[str | Path] = [sys.executable, "-c", "import numba, cv2"]
    detect_command = [Path(sys.executable).with_name("sidelong"), "detect", args.image]
    with TemporaryDirectory() as cache:
        time_command(baseline_command, cache)  # warms the page cache
        cold = time_command(detect_command, cache)
        pairs = [
            [time_command(command, cache) for command in (baseline_command, detect_command)] for _ in range(args.runs)
        ]
    baseline, warm = (median(times) for times in zip(*pairs, strict=True))
    for name, seconds in {"import numba, cv2": baseline, "sidelong detect": warm, "cold cache": cold}.items():
        print(f"{name:20}{seconds:7.2f} s{seconds / baseline:7.1f} ×")


if __name__ == "__main__":
    main()
