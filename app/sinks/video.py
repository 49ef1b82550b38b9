"""Encode video: atomic exports of files, and live recordings that remain playable after a crash."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO, Literal, Self

import av
import cv2
import numpy as np
from av.codec.context import Flags
from av.container import Flags as ContainerFlags
from av.container import OutputContainer

from sidelong.app.errors import MediaError, wrap_errors
from sidelong.app.files import check_output_path, open_atomic
from sidelong.app.pipeline.video_options import DEFAULT_VIDEO_OPTIONS, VideoOptions
from sidelong.app.sinks import VIDEO_FORMATS
from sidelong.app.sinks.audio import AudioWriter
from sidelong.app.sources.demuxing import open_container
from sidelong.app.sources.frame import Image
from sidelong.app.sources.video import VideoFile
from sidelong.app.sources.yuv import DEFAULT_COLOR_TAGS, ColorTags, convert_bgr_to_yuv, view_planes
from sidelong.app.sources.yuv_image import YuvImage

# With B-frames, MP4 declares a wrong duration at a variable frame rate.
# x264's output depends on its thread count, which by default follows the machine's core count.
ENCODER_OPTIONS = {"crf": "20", "preset": "veryfast", "bf": "0", "threads": "8"}

_VP9_OPTIONS = {"crf": "28", "b": "0", "deadline": "realtime", "cpu-used": "7", "row-mt": "1", "threads": "8"}
_TIME_BASE = Fraction(1, 90_000)
_MIN_FRAME_DURATION = 90  # in _TIME_BASE units: Matroska's resolution is 1 ms
_LIVE_ENCODER_OPTIONS = {"crf": "20", "preset": "ultrafast", "tune": "zerolatency"}
_LIVE_MUXER_OPTIONS = {"cluster_time_limit": "500", "flush_packets": "1"}  # a crash loses at most 0.5 s


class VideoEncoder:
    """A video stream with the first image's size, padded to even dimensions. Other sizes are letterboxed.

    Args:
        container: The container to add the stream to.
        frame_rate: Nominal frames per second.
        options: The encoder's options. It is libvpx-vp9 in WebM, and libx264 in other containers.
        tags: The colour metadata of the stream, which also selects the YUV matrix and range.
        quality: Replaces the CRF of `options`, unless None.
    """

    def __init__(
        self,
        container: OutputContainer,
        frame_rate: float,
        options: dict[str, str],
        tags: ColorTags = DEFAULT_COLOR_TAGS,
        quality: int | None = None,
    ) -> None:
        self._container = container
        name: Literal["libvpx-vp9", "libx264"] = "libvpx-vp9" if container.format.name == "webm" else "libx264"
        options = options if quality is None else options | {"crf": str(quality)}
        self._stream = container.add_stream(name, Fraction(frame_rate).limit_denominator(1001), options)
        codec = self._stream.cctx
        codec.pix_fmt, codec.thread_type = "yuv420p", "AUTO"
        codec.flags |= Flags.frame_duration
        codec.time_base = self._stream.time_base = _TIME_BASE
        codec.colorspace, codec.color_range, codec.color_primaries, codec.color_trc = self._tags = tags
        self._frame_duration = 1 / frame_rate
        self._last_pts: int | None = None

    def write_image(self, image: Image | YuvImage, time: float, duration: float = 0) -> None:
        """Encode one frame.

        Args:
            image: As in `Frame.pixels`.
            time: Seconds from the start of the output.
            duration: Seconds, or 0 for 1 / `frame_rate`.
        """
        codec, pts = self._stream.cctx, round(time / _TIME_BASE)
        if self._last_pts is None:
            codec.height, codec.width = (side + side % 2 for side in image.shape[:2])
        self._last_pts = pts if self._last_pts is None else max(pts, self._last_pts + _MIN_FRAME_DURATION)
        frame = av.VideoFrame(codec.width, codec.height, "yuv420p")
        if isinstance(image, YuvImage) and image.tags == self._tags and image.shape == (codec.height, codec.width):
            image.copy_planes(view_planes(frame))
        else:
            bgr = image.bgr if isinstance(image, YuvImage) else image
            convert_bgr_to_yuv(_fit_image(bgr, codec.width, codec.height), self._tags, view_planes(frame))
        frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc = self._tags
        frame.pts, frame.time_base = self._last_pts, _TIME_BASE
        frame.duration = max(round((duration or self._frame_duration) / _TIME_BASE), _MIN_FRAME_DURATION)
        self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        """Mux the frames that the encoder still buffers."""
        if self._last_pts is not None:
            self._container.mux(self._stream.encode(None))


class VideoWriter:
    """Writes replacement images for a video's frames, interleaved with its audio. See `open_video_writer`."""

    def __init__(self, encoder: VideoEncoder, audio: AudioWriter, time_offset: float) -> None:
        self._encoder, self._audio, self._time_offset = encoder, audio, time_offset
        self._pending: tuple[Image | YuvImage, float] | None = None

    def write_image(self, image: Image | YuvImage, time: float) -> None:
        """Queue `image` for `time`, in seconds. It is encoded on the next call, so do not modify it."""
        self._encode_pending(time)
        self._pending = image, time

    def flush(self, end_time: float) -> None:
        """Write the last image, which lasts until `end_time` in seconds, and the remaining audio."""
        self._encode_pending(end_time)
        self._encoder.flush()
        self._audio.flush()

    def _encode_pending(self, end_time: float) -> None:
        if self._pending:
            image, time = self._pending
            time = max(time, -self._time_offset)  # a cut may start within a frame's duration
            self._encoder.write_image(image, self._time_offset + time, end_time - time)
            self._audio.write_until(self._time_offset + time)


@contextmanager
def open_video_writer(
    path: Path, video: VideoFile, options: VideoOptions = DEFAULT_VIDEO_OPTIONS, *, force: bool = False
) -> Iterator[VideoWriter]:
    """Open an atomic export of `video`. Metadata, chapters, subtitles, thumbnails and other video streams are omitted.

    Args:
        path: The output file. Its suffix selects the container format.
        video: The source, which supplies the frame rate, the end time and the audio.
        options: With a `time_range`, write the frames of `video.read_range`.
        force: Whether to replace an existing file.

    Raises:
        MediaError: `path` may not or cannot be written, or a muted range starts after the end of `video`.
    """
    with (
        open_container(video.path) as source,
        open_atomic(path, force=force, inputs=[video.path]) as file,
        wrap_errors(path, av.FFmpegError),
        _open_muxer(file, VIDEO_FORMATS[path.suffix.lower()]) as container,
    ):
        encoder_options = _VP9_OPTIONS if container.format.name == "webm" else ENCODER_OPTIONS
        encoder = VideoEncoder(container, video.frame_rate, encoder_options, video.color_tags, options.quality)
        audio = AudioWriter(video, source, container, options)
        writer = VideoWriter(encoder, audio, video.start_time - audio.start_time)
        yield writer
        writer.flush(min(video.end_time, options.time_range.end))


class LiveRecorder:
    """A Matroska file that is created by the first image and flushed incrementally. Not thread-safe.

    Args:
        quality: The encoder's CRF, or None for the default.

    Raises:
        MediaError: `path` does not end in `.mkv`, exists without `force`, or cannot be written.
    """

    def __init__(self, path: Path, *, force: bool = False, quality: int | None = None) -> None:
        if path.suffix.lower() != ".mkv":
            raise MediaError(path, "a live recording must be an .mkv file, which remains playable if truncated")
        check_output_path(path, force=force)
        self.path, self._quality = path, quality
        self._resources = ExitStack()
        self._encoder: VideoEncoder | None = None
        self._start_time = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write_image(self, image: Image | YuvImage, time: float) -> None:
        """Encode `image` at `time`, in seconds from any origin."""
        with wrap_errors(self.path, av.FFmpegError):
            if not self._encoder:
                self._encoder, self._start_time = self._open_encoder(), time
            self._encoder.write_image(image, time - self._start_time)

    def close(self) -> None:
        """Flush the encoder and close the file."""
        with wrap_errors(self.path, av.FFmpegError):
            self._resources.close()

    def _open_encoder(self) -> VideoEncoder:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        file = self._resources.enter_context(self.path.open("wb", buffering=0))
        container = self._resources.enter_context(_open_muxer(file, "matroska", _LIVE_MUXER_OPTIONS))
        encoder = VideoEncoder(container, 30, _LIVE_ENCODER_OPTIONS, quality=self._quality)
        self._resources.callback(encoder.flush)
        return encoder


@contextmanager
def _open_muxer(file: BinaryIO, format_name: str, options: dict[str, str] | None = None) -> Iterator[OutputContainer]:
    container = av.open(file, "w", format_name, container_options=options)
    container.flags |= ContainerFlags.bitexact.value  # Matroska would otherwise contain random IDs
    try:
        yield container
    except BaseException:
        with suppress(av.FFmpegError, OSError):  # do not mask the original error
            container.close()
        raise
    container.close()


def _fit_image(image: Image, width: int, height: int) -> np.ndarray:
    rows, columns = image.shape[:2]
    if (columns, rows) == (width, height):
        return image
    if 0 <= width - columns <= 1 and 0 <= height - rows <= 1:
        return cv2.copyMakeBorder(image, 0, height - rows, 0, width - columns, cv2.BORDER_REPLICATE)
    scale = min(width / columns, height / rows)
    columns, rows = max(1, round(columns * scale)), max(1, round(rows * scale))
    left, top = (width - columns) // 2, (height - rows) // 2
    resized = cv2.resize(image, (columns, rows), interpolation=cv2.INTER_AREA)
    return cv2.copyMakeBorder(resized, top, height - rows - top, left, width - columns - left, cv2.BORDER_CONSTANT)
