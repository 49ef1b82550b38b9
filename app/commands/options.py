"""Flags that several commands share."""

import argparse
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import sidelong
from sidelong import BLUR_MARGIN, BLUR_SHAPES, BLUR_STYLES
from sidelong.app.errors import UsageError
from sidelong.app.masks.redaction import Redaction, read_cover
from sidelong.app.masks.search import DETECTOR_LIMITS, MaskSearch, get_default_model_name


def make_number_parser[N: (int, float)](number_type: type[N], low: float, high: float = math.inf) -> Callable[[str], N]:
    """Return an argparse `type` that accepts a finite `number_type` in [`low`, `high`]."""

    def parse_number(text: str) -> N:
        with suppress(ValueError):
            if low <= (value := number_type(text)) <= high and value < math.inf:
                return value
        bounds = f"from {low:g} to {high:g}" if high < math.inf else f"of {low:g} or more"
        raise argparse.ArgumentTypeError(
            f"{text!r} is not {'an integer' if number_type is int else 'a number'} {bounds}"
        )

    return parse_number


def add_detector_arguments(parser: argparse.ArgumentParser, exclude: tuple[str, ...] = ()) -> None:
    """Add the detector's flags, except those in `exclude`. Each defaults to None, which selects the model's value."""
    flags: dict[str, tuple[Callable[[str], Any], str, str]] = {
        "--model": (str, "MODEL", "a bundled model's name, or a model file (default: the best bundled one)"),
        "--min-size": (make_number_parser(float, 1), "PX", "the minimum face size (default: 24)"),
        "--max-size": (make_number_parser(float, 1), "PX", "the maximum face size (default: no limit)"),
        "--threshold": (make_number_parser(float, 0, 1), "SCORE", "the minimum score, from 0 to 1"),
        "--max-roll": (make_number_parser(float, 0, 180), "DEGREES", "the maximum roll, up to 180 (default: 45)"),
        "--threads": (make_number_parser(int, 1, 1024), "N", "the thread count (default: from the CPU count)"),
    }
    group = parser.add_argument_group("detector")
    for flag, (parse_value, metavar, help_text) in flags.items():
        if flag not in exclude:
            group.add_argument(flag, type=parse_value, metavar=metavar, help=help_text)


def add_blur_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `build_blur` reads, and `--no-sound`."""
    group = parser.add_argument_group("masking")
    group.add_argument("--blur", action="store_true", help="mask faces, with a high-recall search")
    group.add_argument("--blur-style", choices=BLUR_STYLES, help="implies --blur (default: mosaic)")
    group.add_argument(
        "--blur-margin",
        type=make_number_parser(float, 0, 5),
        metavar="FRACTION",
        help=f"the mask's margin on each side, as a fraction of the box; implies --blur (default: {BLUR_MARGIN})",
    )
    group.add_argument("--blur-shape", choices=BLUR_SHAPES, help="implies --blur (default: rectangle)")
    group.add_argument("--blur-image", metavar="FILE", help="an image to draw over each mask; implies --blur")
    group.add_argument("--no-sound", dest="sound", action="store_false", help="omit the audio from exported video")


def build_blur(args: argparse.Namespace, is_implied: bool = False) -> Redaction | None:
    """Return the redaction that the flags request, or None. `is_implied` has the effect of `--blur`."""
    if not (args.blur or is_implied) and {args.blur_style, args.blur_margin, args.blur_shape, args.blur_image} == {
        None
    }:
        return None
    margin = Redaction.margin if args.blur_margin is None else args.blur_margin
    style, shape = args.blur_style or Redaction.style, args.blur_shape or Redaction.shape
    return Redaction(style, margin, shape, read_cover(args.blur_image))


def build_detector(args: argparse.Namespace) -> sidelong.Detector:
    """Build the detector from the flags.

    Raises:
        ModelError: The model cannot be loaded.
        UsageError: The limits are inconsistent.
    """
    return _apply_limits(sidelong.Detector, args.model, args)


def build_search(args: argparse.Namespace, is_live: bool) -> MaskSearch:
    """Build the search for masks from the flags. It raises as `build_detector` does."""
    return _apply_limits(MaskSearch, get_default_model_name(is_live) if args.model is None else args.model, args)


def _apply_limits[T](create: Callable[..., T], model_name: str | None, args: argparse.Namespace) -> T:
    model = sidelong.load_model(model_name)
    try:
        return create(model, **{name: getattr(args, name) for name in (*DETECTOR_LIMITS, "threads")})
    except ValueError as error:
        raise UsageError(str(error)) from error
