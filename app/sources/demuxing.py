"""Open media containers and select their video stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition

from sidelong import MAX_PIXELS
from sidelong.app.errors import MediaError
from sidelong.app.files import open_media
from sidelong.app.sources.images import check_image_size

# FFmpeg decodes while probing, before the size can be checked. PyAV enables genpts, whose timestamps are out of order.
DEMUXER_OPTIONS = {"max_pixels": str(MAX_PIXELS), "fflags": "-genpts"}


@contextmanager
def open_container(path: Path) -> Iterator[InputContainer]:
    """Open a local file for demuxing. If it is a playlist, FFmpeg opens none of its entries.

    Raises:
        MediaError: `path` is unreadable, or is not a media container.
    """
    with open_media(path) as file:
        try:
            container = av.open(file, "r", options=DEMUXER_OPTIONS | {"protocol_whitelist": ""})
        except (av.FFmpegError, OSError) as error:
            raise MediaError(path, "is not a video or an image of a known format, or is truncated") from error
        with container:
            if container.format.name in ("tty", "hls", "concat"):  # FFmpeg renders text files as video
                raise MediaError(path, "is text, not a video or an image")
            if container.format.name.endswith("_pipe") and container.format.name != "jpeg_pipe":
                raise MediaError(path, "is an image that is corrupt or of an unsupported format")
            yield container


def select_video_stream(container: InputContainer, name: str | Path) -> av.VideoStream:
    """Return the stream that a player would show, skipping cover art and an animated AVIF's still image.

    Raises:
        MediaError: For `name`, if there is no decodable video stream of up to `MAX_PIXELS`.
    """
    streams = [stream for stream in container.streams.video if Disposition.attached_pic not in stream.disposition]
    if not streams:
        raise MediaError(name, "has audio but no video stream" if container.streams.audio else "has no video stream")
    stream = max(streams, key=lambda stream: (stream.frames != 1, Disposition.default in stream.disposition))
    if stream.cctx is None:
        raise MediaError(name, "has no decoder for its video codec")
    check_image_size(name, stream.cctx.width, stream.cctx.height)
    stream.cctx.options = {"max_pixels": MAX_PIXELS}  # the resolution may increase mid-stream
    return stream
