"""The window's settings, and their keys and encoding in the settings file."""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sidelong import BLUR_MARGIN, BLUR_SHAPES, BLUR_STYLES, BlurShape, BlurStyle, Overlay
from sidelong.app.masks.redaction import Redaction
from sidelong.app.masks.search import DETECTOR_LIMITS, MaskSearch, get_default_model_name
from sidelong.app.pipeline.processor import FrameProcessor
from sidelong.app.pipeline.video_options import VideoOptions
from sidelong.app.sources.camera import RESOLUTIONS, Resolution
from sidelong.app.sources.frame import Image
lazy from sidelong import Detector, Model, list_bundled_models, load_model

THEMES = ("system", "light", "dark")


@dataclass(frozen=True)
class Settings:
    """The user's choices. None selects the default: the best model, the model's limit, the camera's resolution."""

    model: str | None = None
    threshold: float | None = None
    min_size: float | None = None
    max_size: float | None = None
    max_roll: float | None = None
    threads: int | None = None
    blur: bool = False
    blur_style: BlurStyle = Redaction.style
    blur_margin: float = BLUR_MARGIN
    blur_shape: BlurShape = Redaction.shape
    blur_image: str | None = None  # a path
    blur_model: str | None = None  # the model that a flag named, which masks even if it is a weak one
    blur_limits: Mapping[str, float] = field(default_factory=dict)  # only flags may override the redaction limits
    keep_audio: bool = True
    overlay: Overlay = field(default_factory=Overlay)
    resolution: Resolution | None = None
    mirror: bool = True
    loop: bool = False
    theme: str = "system"
    show_controls: bool = True
    show_inspector: bool = False
    output_directory: str | None = None  # for snapshots and recordings
    recent_sources: tuple[str, ...] = ()

    def build_processor(self, model: Model, cover: Image | None = None, is_live: bool = False) -> FrameProcessor:
        """Return the processor, with size limits clamped to the range of its model.

        Args:
            model: That of the `model` setting. A bundled one masks only if it is `blur_model`.
            cover: `blur_image`, decoded.
            is_live: Whether the source is live, which selects the default model for masks.
        """
        options = VideoOptions(self.keep_audio)
        if not self.blur:
            limits = _clamp_sizes({name: getattr(self, name) for name in DETECTOR_LIMITS}, model)
            return FrameProcessor(Detector(model, threads=self.threads, **limits), True, None, self.overlay, options)
        if self.model is None or (self.model != self.blur_model and self.model in list_bundled_models()):
            model = load_model(get_default_model_name(is_live))
        search = MaskSearch(model, threads=self.threads, **_clamp_sizes(self.blur_limits, model))
        detector = search.create_detector().replace(threshold=search.sure_score)
        blur = Redaction(self.blur_style, self.blur_margin, self.blur_shape, cover)
        return FrameProcessor(detector, True, blur, self.overlay, options, search)


def _clamp_sizes(limits: Mapping[str, Any], model: Model) -> dict[str, Any]:
    min_size = limits.get("min_size") and max(limits["min_size"], model.min_supported_size)
    max_size = limits.get("max_size") and max(limits["max_size"], min_size or model.min_size)
    return {**limits, "min_size": min_size, "max_size": max_size}


def _make_parser(is_valid: Callable[[Any], bool], convert: Callable[[Any], Any] | None = None) -> Callable[[Any], Any]:
    def parse_value(value: Any) -> Any:
        if not is_valid(value):
            raise ValueError(value)
        return convert(value) if convert else value

    return parse_value


_parse_bool = _make_parser(lambda value: value in (0, 1), bool)
_parse_text = _make_parser(lambda value: isinstance(value, str))
_parse_size = _make_parser(lambda value: 1 <= value < math.inf)
_parse_texts = _make_parser(lambda value: isinstance(value, list) and all(isinstance(v, str) for v in value), tuple)

# The file format. Released keys never change. File key: field of `Overlay`.
_OVERLAY_KEYS = {key: key for key in ("box", "roll", "landmarks", "view", "score", "track_id")}
# File key: (field of `Settings`, parser of the decoded JSON value). Other fields are not stored.
FILE_KEYS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "model": ("model", _parse_text),
    "threshold": ("threshold", _make_parser(lambda value: 0 <= value <= 1)),
    "min_size": ("min_size", _parse_size),
    "max_size": ("max_size", _parse_size),
    "max_roll": ("max_roll", _make_parser(lambda value: 0 <= value <= 180)),
    "blur": ("blur", _parse_bool),
    "blur_style": ("blur_style", _make_parser(lambda value: value in BLUR_STYLES)),
    "blur_margin": ("blur_margin", _make_parser(lambda value: 0 <= value <= 5)),
    "blur_shape": ("blur_shape", _make_parser(lambda value: value in BLUR_SHAPES)),
    "blur_image": ("blur_image", _parse_text),
    "sound": ("keep_audio", _parse_bool),
    "overlay": ("overlay", lambda value: Overlay(**{_OVERLAY_KEYS[key]: bool(on) for key, on in dict(value).items()})),
    "resolution": ("resolution", lambda value: RESOLUTIONS[RESOLUTIONS.index(tuple(value))]),
    "mirror": ("mirror", _parse_bool),
    "loop": ("loop", _parse_bool),
    "theme": ("theme", _make_parser(lambda value: value in THEMES)),
    "controls": ("show_controls", _parse_bool),
    "inspector": ("show_inspector", _parse_bool),
    "folder": ("output_directory", _parse_text),
    "recent": ("recent_sources", _parse_texts),
}


def serialize_settings(values: Mapping[str, Any]) -> dict[str, str]:
    """Convert `values`, keyed by field of `Settings`, to JSON texts keyed as in the file."""
    encoder = json.JSONEncoder(default=lambda item: {key: getattr(item, name) for key, name in _OVERLAY_KEYS.items()})
    return {key: encoder.encode(values[name]) for key, (name, _) in FILE_KEYS.items() if name in values}


def parse_settings(texts: Mapping[str, str]) -> Settings:
    """Parse JSON texts keyed as in the file. Unknown keys are ignored, and an invalid value gives the default."""
    values = {}
    for key, (name, parse_value) in FILE_KEYS.items():
        with suppress(KeyError, ValueError, TypeError, RecursionError):
            values[name] = parse_value(json.loads(texts[key]))
    return Settings(**values)
