"""The flags of `sidelong detect` that cut, mute and encode video."""

import argparse
import math
import re

from sidelong.app.batch.plan import Outputs
from sidelong.app.commands.options import make_number_parser
from sidelong.app.errors import UsageError
from sidelong.app.pipeline.video_options import VideoOptions
from sidelong.app.sinks.images import IMAGE_OUTPUT_SUFFIXES
from sidelong.app.sources.time_range import TimeRange

_TIME_PATTERN = re.compile(r"(\d{1,9}(:[0-5]?\d){0,2})(\.\d*)?|\.\d+", re.ASCII)


def add_video_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `build_video_options` reads."""
    add = parser.add_argument_group("video", "A time is in the source's seconds, as 65.5 or 1:05.5.").add_argument
    add("--start", type=parse_time, default=0.0, metavar="TIME", help="skip the video and audio before this time")
    add("--end", type=parse_time, default=math.inf, metavar="TIME", help="stop at this time")
    mute_help = "silence a range, such as 12-15, in every audio track; repeatable"
    add("--mute", type=parse_time_range, action="append", default=[], metavar="START-END", help=mute_help)
    quality_help = "the encoder's CRF, from 0 (best) to 51 (default: 20, or 28 for .webm)"
    add("--quality", type=make_number_parser(int, 0, 51), metavar="CRF", help=quality_help)


def parse_time(text: str) -> float:
    """Convert `[[hours:]minutes:]seconds` to seconds, or raise `argparse.ArgumentTypeError`."""
    if not _TIME_PATTERN.fullmatch(text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 65.5 or 1:05.5")
    return sum(float(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))


def parse_time_range(text: str) -> TimeRange:
    """Convert `START-END` to a non-empty range, or raise `argparse.ArgumentTypeError`."""
    start, _, end = text.partition("-")
    if not (start and end) or (time_range := TimeRange(parse_time(start), parse_time(end))).end <= time_range.start:
        raise argparse.ArgumentTypeError(f"{text!r} is not a range such as 12-15, with its end after its start")
    return time_range


def build_video_options(args: argparse.Namespace, outputs: Outputs, has_live_source: bool) -> VideoOptions:
    """Return the options that the flags request, or raise `UsageError` if one cannot take effect."""
    if args.end <= args.start:
        raise UsageError(f"--end is {args.end:g}; it must be after --start, which is {args.start:g}")
    if has_live_source and (args.start or args.end < math.inf or args.mute):
        raise UsageError("--start, --end and --mute are for video files")
    writes_video = outputs.media_path and outputs.media_path.suffix.lower() not in IMAGE_OUTPUT_SUFFIXES
    if args.mute and not (writes_video or outputs.masks_path):
        raise UsageError("--mute needs a video, a directory or a .masks.json file as --output")
    if args.quality is not None and not writes_video:
        raise UsageError("--quality needs a video or a directory as --output")
    return VideoOptions(args.sound, TimeRange(args.start, args.end), tuple(sorted(set(args.mute))), args.quality)
