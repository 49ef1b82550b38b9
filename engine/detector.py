"""The public detector."""

import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from sidelong.boxes import convert_to_detections
from sidelong.concurrency import CPU_COUNT
from sidelong.detections import Detections
from sidelong.image_pyramid import build_image_pyramid
from sidelong.kernels.candidates import SCORE, compute_probabilities
from sidelong.kernels.jit import Array
from sidelong.model import Model
from sidelong.model.serialization import load_model
from sidelong.pipeline import DetectionPipeline, StageCounters, create_stages
from sidelong.proposers.factory import create_cascade_proposer
from sidelong.validation import check_image, check_range


@dataclass(frozen=True)
class Inspection:
    """The result of `Detector.inspect`.

    Attributes:
        faces: The result of `Detector.detect`.
        passed: The number of windows searched, then the number that pass each level.
        survivors: The proposers' candidates.
        seconds: The time of each stage.
    """

    faces: Detections
    passed: dict[str, int]
    survivors: Detections
    seconds: dict[str, float]


class Detector:
    """Detects faces, or the objects that its model was trained on. It is picklable and thread-safe.

    Args:
        model: A bundled model's name, a path, or a loaded model. The default is `"hybrid"`.
        min_size, max_size: The range of sizes to search, as `sqrt(width * height)` in the image's pixels.
        threshold: The minimum score to return, from 0 to 1. It only filters the result.
        max_roll: The maximum in-plane rotation to search, from 0 to 180 degrees. Less is faster.
        threads: The maximum number of threads in a call. The result does not depend on it.

    `min_size`, `threshold` and `max_roll` default to the model's values: for faces, from 24 px and ±45°.

    Raises:
        ValueError: An argument is out of range.
        ModelError: The model cannot be loaded.

    Example:
        >>> faces = Detector().detect(cv2.imread("team.jpg"))
        >>> faces.xyxy, faces.score, faces.view
    """

    def __init__(
        self,
        model: Model | str | os.PathLike[str] | None = None,
        min_size: float | None = None,
        max_size: float | None = None,
        threshold: float | None = None,
        max_roll: float | None = None,
        threads: int | None = None,
    ) -> None:
        self.model = model = load_model(model)
        if min_size is None:
            min_size = max(min(model.min_size, max_size or math.inf), model.min_supported_size)
        self.min_size = check_range("min_size", min_size, model.min_supported_size)
        self.max_size = None if max_size is None else check_range("max_size", max_size, self.min_size)
        self.threshold = check_range("threshold", model.threshold if threshold is None else threshold, 0, 1)
        self.max_roll = check_range("max_roll", model.max_roll if max_roll is None else max_roll, 0, 180)
        self.threads = int(check_range("threads", min(CPU_COUNT, 8) if threads is None else threads, 1, 1024))

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items() if name != "model")
        return f"Detector({self.model.name!r}, {settings})"

    def detect(self, image: Array) -> Detections:
        """Detect the faces in `image`.

        Args:
            image: uint8, shape (height, width) for grayscale, (height, width, 3) for BGR or (height, width, 4) for
                BGRA, with any strides. It is not modified.

        Raises:
            TypeError, ValueError: `image` has another type or shape, or over `MAX_PIXELS` pixels.
        """
        check_image(image)
        pyramid, pipeline = build_image_pyramid(image), create_pipeline(self)
        objects = pipeline.find_objects(pyramid, pipeline.plan_tiles(pyramid.shape))
        return convert_to_detections(objects, self.model.outputs, pyramid.shape, self.threshold)

    def replace(self, **changes: Any) -> Detector:
        """Return a copy with some arguments changed, as in `detector.replace(threshold=0)`."""
        return Detector(**vars(self) | changes)

    def warm_up(self) -> None:
        """Compile the kernels or load them from the cache, which the first detection would otherwise do."""
        self.detect(np.zeros((8, 8), np.uint8))

    def inspect(self, image: Array) -> Inspection:
        """Detect as `detect` does, and also return each stage's count and time. It is slower than `detect`."""
        check_image(image)
        model, pipeline, counters = self.model, create_pipeline(self), StageCounters()
        pyramid = build_image_pyramid(image)
        plan = pipeline.plan_tiles(pyramid.shape)
        counters.record_stage("grey")
        objects = pipeline.find_objects(pyramid, plan, counters=counters)
        faces = convert_to_detections(objects, model.outputs, pyramid.shape, self.threshold)

        passed = {"windows": sum(p.count_windows(tiles) for p, tiles in zip(pipeline.proposers, plan, strict=True))}
        for level_count in range(1, len(model.boosted_levels) + 1):
            # The scan kernel has no counters, which would slow it.
            proposer = create_cascade_proposer(model, self.max_roll, level_count)
            passed[f"level {level_count}"] = proposer.count_passing_windows(pyramid, plan[0])
        if pipeline.verifiers:
            counts = {name: sum(map(len, batches)) for name, batches in counters.outputs.items() if batches}
            passed |= {"candidates": counts.pop("pyramid")} | counts
        candidates = np.concatenate(counters.outputs["pyramid"] + counters.outputs["dense network"])
        candidates[:, SCORE] = compute_probabilities(candidates[:, SCORE])
        survivors = convert_to_detections(candidates, ["yaw"] * ("yaw" in model.outputs), pyramid.shape, 0.0)
        return Inspection(faces, passed | {"faces": len(faces)}, survivors, dict(counters.seconds))


def create_pipeline(detector: Detector) -> DetectionPipeline:
    """Return the pipeline for the current settings of `detector`."""
    stages, max_size = create_stages(detector.model, detector.max_roll), detector.max_size or math.inf
    return DetectionPipeline(detector.model, *stages, detector.min_size, max_size, detector.threads)
