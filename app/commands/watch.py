"""`sidelong [SOURCE]`: open the window, or print the demo's detections if there is no display."""

import argparse
import ctypes
import os
import sys
import threading
from dataclasses import dataclass, replace
from typing import Any

from sidelong import Detection
from sidelong.app.commands import options
from sidelong.app.commands.console import format_count, print_message, print_result
from sidelong.app.errors import MediaError
from sidelong.app.heap import use_single_arena
from sidelong.app.masks.search import DETECTOR_LIMITS
from sidelong.app.pipeline.live_runner import LiveRunner
from sidelong.app.pipeline.processor import FrameProcessor
from sidelong.app.pipeline.sink import FrameResult, Sink
from sidelong.app.session.output_tasks import Notice
from sidelong.app.session.settings import Settings
from sidelong.app.session.sources import Source, check_source, parse_source
from sidelong.app.sources.camera import Camera, list_cameras
from sidelong.app.sources.demo import Demo
from sidelong.app.sources.frame_source import LiveFrame
lazy from sidelong.app.gui.application import create_application, run_event_loop
lazy from sidelong.app.gui.settings_store import SettingsStore
lazy from sidelong.app.gui.window import MainWindow

NO_CAMERA_MESSAGE = "No camera was found, so this is the bundled demo."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of the window's command to `parser`."""
    help_text = "a camera index, video, image, directory or stream URL (default: the first camera, else a demo)"
    parser.add_argument("source", nargs="?", metavar="SOURCE", help=help_text)
    options.add_detector_arguments(parser)
    options.add_blur_arguments(parser)


def run_command(args: argparse.Namespace) -> int:
    """Validate `args`, run the window until it closes, and return the exit status."""
    source = None if args.source is None else parse_source(args.source)
    if source:
        check_source(source)
    if args.model is not None or args.min_size or args.max_size:
        options.build_detector(args)  # validates these flags before the window opens
    if _has_display():
        _run_window(source, args)
    elif source:
        raise MediaError("there is no display for the window; `sidelong detect` needs none")
    else:
        print_message("there is no display, so the demo runs without a window")
        _print_demo(FrameProcessor(options.build_detector(args), track=True))
    return 0


def _has_display() -> bool:
    """Check before Qt starts, because Qt aborts without a display."""
    platform = os.environ.get("QT_QPA_PLATFORM") or "xcb"
    if sys.platform != "linux" or platform != "xcb" or os.environ.get("WAYLAND_DISPLAY"):
        return True
    if not os.environ.get("DISPLAY"):
        return False
    xcb = ctypes.CDLL("libxcb.so.1")
    xcb.xcb_connect.restype = ctypes.c_void_p
    # The connection stays open: an X server resets when its last client disconnects, and would then refuse Qt.
    return not xcb.xcb_connection_has_error(ctypes.c_void_p(xcb.xcb_connect(None, None)))


def _run_window(source: Source | None, args: argparse.Namespace) -> None:
    use_single_arena()
    application, store = create_application(), SettingsStore()
    window = MainWindow(apply_flags(store.load_settings(), args), store)

    def open_initial_source() -> None:
        if source or (cameras := list_cameras()):
            window.session.open_source(source or Camera(min(cameras)))
        else:
            print_message(NO_CAMERA_MESSAGE)
            window.viewport.show_notice(Notice(NO_CAMERA_MESSAGE))
            window.session.open_source(Demo)

    run_event_loop(application, window, open_initial_source)
    if threading.active_count() > 1:
        # All files are closed. A daemon thread in a stalled read or in the compiler can crash interpreter shutdown.
        sys.stdout.flush()
        os._exit(0)


def apply_flags(settings: Settings, args: argparse.Namespace) -> Settings:
    """Return the stored `settings`, overridden by the flags given in `args`."""

    def get_flags(*names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(args, name)) is not None}

    blur = options.build_blur(args) is not None
    return replace(
        replace(settings, model=None) if blur else settings,  # the stored model may not detect faces
        **get_flags("model", "threads", "blur_style", "blur_margin", "blur_shape", "blur_image", *DETECTOR_LIMITS),
        blur=settings.blur or blur,
        blur_model=args.model,
        blur_limits=get_flags(*DETECTOR_LIMITS) if blur else {},
        keep_audio=settings.keep_audio and args.sound,
    )


@dataclass
class _DemoSink(Sink):
    """Prints the faces once per second of `demo`, and the detection rate after its last frame."""

    demo: Demo
    total_seconds: float = 0

    def write_frame(self, result: FrameResult) -> None:
        frame, frame_rate, frame_count = result.frame, self.demo.frame_rate, self.demo.frame_count
        self.total_seconds += result.detection_seconds or 0
        if frame.index % frame_rate == frame_rate // 2:
            faces = ", ".join(map(_format_face, sorted(result.faces, key=lambda face: face.xyxy[0])))
            print_result(f"{frame.time:4.1f} s  {format_count(len(result.faces), 'face')}  {faces}".rstrip())
        if frame.index == frame_count - 1:
            height, width = frame.image.shape[:2]
            print_result(
                f"{frame_count} frames of {width} x {height}, searched at {frame_count / self.total_seconds:.0f} FPS"
            )


def _print_demo(processor: FrameProcessor) -> None:
    demo = Demo()
    processor.detector.warm_up()
    frames = (LiveFrame(demo.seek(index / demo.frame_rate)) for index in range(demo.frame_count))
    LiveRunner(processor, [_DemoSink(demo)]).run_loop(frames)


def _format_face(face: Detection) -> str:
    roll = "" if face.roll is None else f", roll {face.roll:+.0f}"
    return f"{face.view or 'face'} (score {face.score:.2f}{roll})"
