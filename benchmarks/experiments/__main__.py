"""The papers' experiments, repeated with Sidelong's trainer on one thread. Prints tables, and writes plots.

    python -m benchmarks.experiments --data DIRECTORY [NUMBER...]

DIRECTORY holds `train`, `test` and `pedestrians`. It needs the `benchmarks` extra.
"""

import argparse
import time
from pathlib import Path

import cv2
from threadpoolctl import threadpool_limits

from . import classifiers, detectors, poses
from .harness import Harness

EXPERIMENTS = {
    1: classifiers.compare_floatboost_adaboost,
    2: detectors.compare_frontal_detectors,
    3: detectors.compare_architectures,
    4: classifiers.compare_asymmetric_adaboost,
    5: classifiers.compare_baselines,
    6: poses.measure_recall_by_pose,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("numbers", nargs="*", type=int, metavar="NUMBER", help="from 1 to 6 (default: all)")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[2] / "docs" / "experiments")
    args = parser.parse_args()
    if not set(args.numbers) <= set(EXPERIMENTS):
        parser.error(f"the experiments are numbered from 1 to {len(EXPERIMENTS)}")
    args.output.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(1)
    harness = Harness(args.data, range(args.seeds), args.output)
    with threadpool_limits(1):
        for number in args.numbers or EXPERIMENTS:
            start = time.process_time()
            EXPERIMENTS[number](harness)
            print(f"Experiment {number} took {time.process_time() - start:.0f} s\n", flush=True)


if __name__ == "__main__":
    main()
