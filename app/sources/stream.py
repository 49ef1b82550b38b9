"""Decode RTSP and HTTP streams with PyAV."""

import errno
import ssl
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager

import av
from av.container import InputContainer

from sidelong.app.errors import MediaError, format_path
from sidelong.app.sources.conversion import FrameConverter
from sidelong.app.sources.demuxing import DEMUXER_OPTIONS, select_video_stream
from sidelong.app.sources.frame import Frame, Image
from sidelong.app.sources.names import redact_secrets

SCHEMES = ("rtsp", "rtsps", "http", "https")
_ALLOWED_PROTOCOLS = "http,https,httpproxy,tcp,tls,udp,rtp,srtp,crypto"  # excludes local files in a playlist
# Their Content-Length is that of a playlist, of one snapshot, or a camera's placeholder.
_UNSIZED_FORMATS = ("hls", "dash", "jpeg_pipe", "png_pipe", "image2", "mjpeg", "mpjpeg")


class Stream:
    """A network stream, connected only while one of its generators runs.

    Args:
        url: A URL with one of `SCHEMES`. The attribute `name` is the URL with its secrets redacted.
        timeout: Seconds allowed for the connection and for each read.

    Attributes:
        is_finite: Whether the last connection was to a file rather than a live source.
    """

    def __init__(self, url: str, timeout: float = 8.0) -> None:
        self.name = format_path(redact_secrets(url))
        scheme, _, location = url.partition("://")
        if scheme.lower() not in SCHEMES:
            raise MediaError(self.name, f"the URL scheme must be one of {', '.join(SCHEMES)}, got {scheme}")
        self._url = f"{scheme.lower()}://{location}"
        self._timeout = timeout
        self.is_finite = False

    def read_images(self) -> Generator[Image]:
        """Yield upright BGR images in real time, until `MediaError` is raised or a finite stream ends."""
        with self._open_container() as container:
            needs_pacing = self.is_finite or container.format.name in ("hls", "dash")
            clock_offset = None
            for frame in self._decode_frames(container):
                if needs_pacing:
                    now = time.monotonic()
                    if clock_offset is None or abs(clock_offset + frame.time - now) > 1:
                        clock_offset = now - frame.time
                    time.sleep(max(0.0, clock_offset + frame.time - now))
                yield frame.image
        if not self.is_finite:
            raise MediaError(self.name, "the server ended the stream")

    def read_all_frames(self) -> Generator[Frame]:
        """Yield every frame of a finite stream with its own time, at the consumer's rate.

        Raises:
            MediaError: The connection fails or, after the last frame, some data could not be decoded.
        """
        with self._open_container() as container:
            error_count = yield from self._decode_frames(container)
        if error_count:
            raise MediaError(self.name, "is corrupt or truncated: some frames were skipped or are incomplete")

    @contextmanager
    def _open_container(self) -> Iterator[InputContainer]:
        options = DEMUXER_OPTIONS | {"protocol_whitelist": _ALLOWED_PROTOCOLS}
        # PyAV's Linux wheel has Red Hat's path compiled in. macOS and Windows use the system's trust store, and
        # macOS would open `ca_file` through the protocol whitelist, and fail.
        if sys.platform == "linux" and (ca_file := ssl.get_default_verify_paths().cafile):
            options["ca_file"] = ca_file
        if self._url.startswith("rtsp"):
            options["rtsp_flags"] = "prefer_tcp"  # UDP loses packets, and firewalls drop it
        try:
            with av.open(self._url, "r", options=options, timeout=self._timeout) as container:
                has_content_length = (container.size or 0) > 0 and container.format.name not in _UNSIZED_FORMATS
                self.is_finite = container.duration is not None or has_content_length
                yield container
        except av.FFmpegError as error:
            raise MediaError(self.name, self._describe_error(error)) from None  # the cause contains the password

    def _decode_frames(self, container: InputContainer) -> Generator[Frame, None, int]:
        """Yield frames with increasing times, and return the number of decoding errors after the first frame."""
        video, converter = select_video_stream(container, self.name), FrameConverter()
        frame_duration = 1 / min(float(video.guessed_rate or 25), 120)
        index, error_count, frame_time, previous_timestamp = 0, 0, 0.0, None
        for packet in container.demux(video):
            try:
                av_frames = packet.decode()
            except av.FFmpegError:
                error_count += index > 0  # expected before the first keyframe
                continue
            for av_frame in av_frames:
                pts = av_frame.best_effort_timestamp
                timestamp = None if pts is None else float(pts * video.time_base)
                if index:
                    step = 0 if timestamp is None or previous_timestamp is None else timestamp - previous_timestamp
                    frame_time += step if step > 0 else frame_duration
                    error_count += av_frame.is_corrupt
                yield Frame(converter.convert_frame(av_frame, float(video.sample_aspect_ratio or 1)), index, frame_time)
                index, previous_timestamp = index + 1, timestamp
        return error_count

    def _describe_error(self, error: av.FFmpegError) -> str:
        if isinstance(error, av.ExitError | TimeoutError):
            return f"timed out after {self._timeout:g} s"
        if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
            return "the server rejected the user name or password"
        if isinstance(error, av.InvalidDataError):
            return "not a video stream"
        if error.errno != errno.EIO:
            return str(error.strerror)
        uses_tls = self._url.startswith(("https", "rtsps"))
        return "the connection failed" + ", or the server's certificate is not trusted" * uses_tls
