"""The settings of a search for masks, where a missed face is a privacy leak."""

import hashlib
import json
import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

import sidelong
from sidelong.app.errors import format_path
from sidelong.app.masks.keyframes import Keyframes

if TYPE_CHECKING:  # not a lazy import: `dataclass` evaluates field annotations, which would load Numba
    from sidelong import Detector, Model

FILE_MODEL, LIVE_MODEL = "thorough", "hybrid"
DETECTOR_LIMITS = ("threshold", "min_size", "max_size", "max_roll")

_SEARCH_VERSION = 1  # increase it when the same settings give other masks, so that no stopped search is resumed
_FULL_MIN_SIZE, _FULL_MAX_ROLL = 12, 180
_WEAK_SCORE_RATIO = 0.1  # the lowest score that continues a track, relative to the threshold
_ROLL_TOLERANCE, _RARE_ROLL_ODDS = 30, 10  # degrees past the model's limit, and the factor on the odds needed there


@dataclass(frozen=True)
class MaskSearch:
    """A model and the limits of `Detector`. A limit that is given applies to every frame. Immutable and picklable.

    By default every frame is searched within the model's own limits. Images, live frames and periodic frames of a
    video also get a full search: from 12 px, at any roll.

    Raises:
        ValueError: A limit is out of range.
    """

    model: Model
    threshold: float | None = None
    min_size: float | None = None
    max_size: float | None = None
    max_roll: float | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        self.create_detector(is_full=False)

    @classmethod
    def from_detector(cls, detector: Detector) -> MaskSearch:
        """Return the search with exactly the limits of `detector`."""
        return cls(**vars(detector))

    @property
    def sure_score(self) -> float:
        """The score from which a detection is always masked."""
        return self.model.threshold if self.threshold is None else self.threshold

    def with_single_thread(self) -> MaskSearch:
        """Return a copy for searching several files in parallel."""
        return replace(self, threads=1)

    def create_detector(self, is_full: bool = True) -> Detector:
        """Return the detector of the full search, or that of every frame. It also reports weak detections."""
        limits: dict[str, Any] = {name: getattr(self, name) for name in DETECTOR_LIMITS}
        if is_full and self.min_size is None:
            limits["min_size"] = max(min(_FULL_MIN_SIZE, self.max_size or math.inf), self.model.min_supported_size)
        if is_full and self.max_roll is None:
            limits["max_roll"] = _FULL_MAX_ROLL
        detector = sidelong.Detector(self.model, **limits, threads=self.threads)
        return detector.replace(threshold=_WEAK_SCORE_RATIO * detector.threshold)

    def compute_min_scores(self, keyframes: Keyframes, ratios: np.ndarray | float = 1.0) -> np.ndarray:
        """Return the score that each detection needs to start a mask. A threshold that was given holds as it is.

        Args:
            keyframes: The detections. Faces far beyond the model's default roll are rare, so they need more.
            ratios: The fraction of the model's threshold that suffices for each.
        """
        if self.threshold is not None:
            return np.full(len(keyframes), self.threshold)
        ratios = np.minimum(ratios, 1)
        is_rare = (abs(keyframes["roll"]) > self.model.max_roll + _ROLL_TOLERANCE) & (self.max_roll is None)
        rare_scores = scale_odds(self.sure_score * np.maximum(ratios, _WEAK_SCORE_RATIO), _RARE_ROLL_ODDS)
        return np.where(is_rare, rare_scores, self.sure_score * ratios)

    @property
    def fingerprint(self) -> str:
        """A hash of every setting that affects the masks."""
        limits = [value and float(value) for value in (getattr(self, name) for name in DETECTOR_LIMITS)]
        settings = [_SEARCH_VERSION, _hash_model(self.model), *limits]
        return hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]


@lru_cache(1)  # a batch needs the fingerprint for each of its images
def _hash_model(model: Model) -> str:
    return sidelong.hash_model(model)


def scale_odds(scores: np.ndarray, factor: float) -> np.ndarray:
    """Return the probabilities whose odds are `factor` times those of `scores`."""
    return factor * scores / (1 + (factor - 1) * scores)


def get_default_model_name(is_live: bool) -> str:
    """Return the bundled model that masks a live source, or a file."""
    return LIVE_MODEL if is_live else FILE_MODEL


def get_leak_warning(model_name: str | None) -> str | None:
    """Return a warning if `model_name` is a bundled model or an XML cascade that is too weak for masking."""
    weak_names = set(sidelong.list_bundled_models()) - {FILE_MODEL, LIVE_MODEL}
    if model_name and (model_name in weak_names or model_name.lower().endswith(".xml")):
        return f"{format_path(model_name)} misses many faces, so its masks will leak; the default model is far better"
    return None
