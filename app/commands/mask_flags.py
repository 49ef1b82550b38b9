"""The flags of `sidelong detect` that read a mask file and spare faces."""

import argparse
import re
from pathlib import Path

from sidelong.app.batch.masks import SavedMasks
from sidelong.app.batch.plan import Outputs
from sidelong.app.commands.video_flags import parse_time
from sidelong.app.errors import UsageError, format_path
from sidelong.app.masks.edits import FacePoint
from sidelong.app.masks.mask_file import read_mask_file
from sidelong.app.sources.images import is_image

_POINT_PATTERN = re.compile(r"\s*(\d{1,9}(?:\.\d*)?)\s*,\s*(\d{1,9}(?:\.\d*)?)\s*(?:@(.*))?", re.ASCII)


def add_mask_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--masks` and `--keep`."""
    add = parser.add_argument_group("editing masks", "Both flags imply --blur.").add_argument
    add("--masks", type=Path, metavar="FILE", help="render the masks of a .masks.json file, with no search")
    keep_help = "spare the face at these pixels and this time, which an image does not need; repeatable"
    add("--keep", type=parse_face_point, action="append", default=[], metavar="X,Y@TIME", help=keep_help)


def parse_face_point(text: str) -> FacePoint:
    """Convert `X,Y` or `X,Y@TIME`, or raise `argparse.ArgumentTypeError`."""
    if not (match := _POINT_PATTERN.fullmatch(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a point such as 640,300@12.5")
    return FacePoint(float(match[1]), float(match[2]), None if match[3] is None else parse_time(match[3]))


def uses_mask_track(args: argparse.Namespace, outputs: Outputs) -> bool:
    """Whether a flag reads, edits or writes the masks of a file, which implies `--blur`."""
    return bool(args.masks or args.keep or outputs.masks_path)


def read_saved_masks(args: argparse.Namespace) -> SavedMasks | None:
    """Return the masks of `--masks`, or raise `MediaError`."""
    return SavedMasks(read_mask_file(args.masks), args.masks) if args.masks else None


def get_keep_points(args: argparse.Namespace) -> tuple[FacePoint, ...]:
    """Return the points of `--keep`, or raise `UsageError` if they do not suit the source."""
    if not args.keep:
        return ()
    if len(args.sources) > 1 or (path := Path(args.sources[0])).is_dir():
        raise UsageError("--keep needs exactly one source file")
    if is_image(path):
        return tuple(point._replace(time=None) for point in args.keep)
    for x, y, time in args.keep:
        if time is None:
            raise UsageError(f"{format_path(path)} is a video, so --keep needs a time, as in {x:g},{y:g}@12.5")
    return tuple(args.keep)
