"""`sidelong detect`: write records, or annotated or masked media, without a window."""

import argparse
import os
import signal
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from sidelong.app.batch.export import ExportProgress, export_files
from sidelong.app.batch.masks import SavedMasks
from sidelong.app.batch.plan import Outputs
from sidelong.app.batch.resume import check_no_masked_files
from sidelong.app.commands import mask_flags, options, video_flags
from sidelong.app.commands.console import ProgressBar, format_count, print_message, warm_up_with_notice
from sidelong.app.errors import UsageError, format_path
from sidelong.app.files import check_output_path, expand_wildcards
from sidelong.app.masks.redaction import Redaction
from sidelong.app.masks.search import get_leak_warning
from sidelong.app.masks.track import hash_file
from sidelong.app.pipeline.live_runner import LiveRunner
from sidelong.app.pipeline.processor import FrameProcessor
from sidelong.app.pipeline.sink import FrameResult, Sink
from sidelong.app.sinks.adapters import RecordSink, VideoSink
from sidelong.app.sinks.records import RecordFile, print_record
from sidelong.app.sources.frame_source import LiveFrame
from sidelong.app.sources.names import is_live, redact_secrets
lazy from sidelong.app.batch.cluster import connect_cluster
lazy from sidelong.app.sinks.video import LiveRecorder
lazy from sidelong.app.sources.live import create_live_source, read_newest_frames


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sidelong detect` to `parser`."""
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCE", help="images, videos and directories, or one camera index or URL")
    output_help = (
        "records (.jsonl .csv), an image (.jpg .png ...), a video (.mp4 .mov .mkv .webm), a directory "
        "or masks (.masks.json); repeat it for records, masks and media (default: JSON Lines on standard output)"
    )
    add("-o", "--output", action="append", default=[], metavar="FILE", help=output_help)
    add("--force", action="store_true", help="replace existing outputs")
    add("--resume", action="store_true", help="keep finished outputs, and process the remaining files")
    add("--track", action="store_true", help="track faces through video, with smoothed boxes and ids")
    add("--frames", type=options.make_number_parser(int, 1), metavar="N", help="stop a live source after N frames")
    add("--scheduler", metavar="ADDRESS", help="distribute the files to a Dask cluster's workers")
    options.add_detector_arguments(parser)
    options.add_blur_arguments(parser)
    mask_flags.add_mask_arguments(parser)
    video_flags.add_video_arguments(parser)


def run_command(args: argparse.Namespace) -> int:
    """Run `sidelong detect` and return the exit status."""
    args.sources = expand_wildcards(args.sources)
    outputs = replace(Outputs.from_names(*args.output, force=args.force, resume=args.resume), checkpoint=True)
    blur = options.build_blur(args, is_implied=mask_flags.uses_mask_track(args, outputs))
    has_live_source = any(map(is_live, args.sources))
    if blur and not (outputs.media_path or outputs.masks_path):
        raise UsageError("--blur needs an --output to write to: an image, a video, a directory or a .masks.json file")
    _check_source_flags(args, outputs, has_live_source)
    processor = _build_processor(args, outputs, blur, has_live_source)
    saved_masks = mask_flags.read_saved_masks(args)
    if blur and not saved_masks and (warning := get_leak_warning(args.model)):
        print_message(warning)
    if not (args.scheduler or saved_masks):
        warm_up_with_notice(processor.detector.warm_up)

    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
    try:
        if has_live_source:
            progress = _run_live(args, outputs, processor)
        else:
            progress = _run_batch(args, outputs, processor, saved_masks)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    if args.output and progress.frame_count:
        output_names = " and ".join(map(format_path, args.output))
        outcome = f"{format_count(len(progress.errors), 'error')} while writing" if progress.errors else "wrote"
        verb = "masked" if blur and outputs.media_path else "found"
        print_message(f"{verb} {_format_counts(progress)}; {outcome} {output_names}")
    elif args.resume and not progress.errors:
        print_message("nothing was left to do")
    return 1 if progress.errors else 0


def _build_processor(
    args: argparse.Namespace, outputs: Outputs, blur: Redaction | None, has_live_source: bool
) -> FrameProcessor:
    """The tracks of a file come from the search for masks, so that `--track` and `--blur` give the same ids."""
    video_options = video_flags.build_video_options(args, outputs, has_live_source)
    search = options.build_search(args, has_live_source) if blur or (args.track and not has_live_source) else None
    return FrameProcessor(
        search.create_detector() if search else options.build_detector(args),
        args.track,
        blur,
        video_options=video_options,
        search=search,
        keep_points=mask_flags.get_keep_points(args),
        masks_hash=args.masks and hash_file(args.masks),
    )


def _check_source_flags(args: argparse.Namespace, outputs: Outputs, has_live_source: bool) -> None:
    if args.resume and (has_live_source or not args.output):
        raise UsageError("--resume needs input files and an --output")
    if not has_live_source:
        if args.frames:
            raise UsageError("--frames is for a camera or a stream")
    elif args.scheduler:
        raise UsageError("--scheduler is for files")
    elif mask_flags.uses_mask_track(args, outputs):
        raise UsageError("--masks, --keep and a .masks.json output are for files")
    elif len(args.sources) > 1:
        raise UsageError("a camera or a stream must be the only source")
    elif outputs.media_path and (outputs.directory or outputs.media_path.suffix.lower() != ".mkv"):
        raise UsageError("a camera or a stream is recorded to an .mkv file, which remains playable if truncated")


def _format_counts(progress: ExportProgress) -> str:
    return f"{format_count(progress.face_count, 'face')} in {format_count(progress.frame_count, 'frame')}"


def _describe_progress(progress: ExportProgress) -> str:
    return "searching for faces" if progress.is_searching else _format_counts(progress)


def _run_batch(
    args: argparse.Namespace, outputs: Outputs, processor: FrameProcessor, saved_masks: SavedMasks | None
) -> ExportProgress:
    with (
        connect_cluster(args.scheduler, print_message) if args.scheduler else nullcontext() as cluster,
        ProgressBar(enabled=bool(args.output) or not os.isatty(1)) as bar,
    ):
        return export_files(
            [Path(source) for source in args.sources],
            outputs,
            processor,
            saved_masks=saved_masks,
            worker_count=cluster.thread_count if cluster else args.threads,
            executor=cluster,
            on_progress=lambda progress: bar.set_progress(progress.fraction, _describe_progress(progress)),
            on_error=bar.print_message,
        )


@dataclass
class _ProgressSink(Sink):
    """Counts frames and faces in `progress`, and prints `start_message`, if any, at the first frame."""

    progress: ExportProgress
    start_message: str | None

    def write_frame(self, result: FrameResult) -> None:
        if self.start_message and not self.progress.frame_count:
            print_message(self.start_message)
        self.progress.frame_count += 1
        self.progress.face_count += len(result.faces)


def _run_live(args: argparse.Namespace, outputs: Outputs, processor: FrameProcessor) -> ExportProgress:
    """Process a live source until Ctrl-C, which is its normal end, or until `--frames` is reached."""
    source, name, progress = create_live_source(args.sources[0]), redact_secrets(args.sources[0]), ExportProgress(1)
    if outputs.media_path and not (processor.blur or outputs.force):
        check_no_masked_files(outputs.media_path.parent)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        sinks: list[Sink] = [] if args.output else [RecordSink(name, print_record)]
        if outputs.records_path:
            check_output_path(outputs.records_path, force=outputs.force)
            sinks.append(RecordSink(name, stack.enter_context(closing(RecordFile(outputs.records_path))).write_record))
        if outputs.media_path:
            recorder = LiveRecorder(outputs.media_path, force=outputs.force, quality=args.quality)
            sinks.insert(0, stack.enter_context(VideoSink(recorder)))
        sinks.append(_ProgressSink(progress, f"recording {source.name}; Ctrl-C stops" if args.output else None))
        processor.detector.warm_up()
        frames = stack.enter_context(closing(read_newest_frames(source, print_message, keep_all=bool(processor.blur))))
        LiveRunner(processor, sinks).run_loop(map(LiveFrame, islice(frames, args.frames)))
    return progress
