"""Convert the source that a user names to a `FrameSource`."""

from contextlib import closing
from pathlib import Path

from sidelong.app.errors import format_path
from sidelong.app.sources.camera import Camera, Resolution
from sidelong.app.sources.clips import open_clip
from sidelong.app.sources.demo import Demo
from sidelong.app.sources.live import LiveReader, LiveSource, create_live_source
from sidelong.app.sources.names import is_live
from sidelong.app.sources.player import Player
from sidelong.app.sources.stream import Stream

type Source = Path | LiveSource | type[Demo]


def parse_source(text: str) -> Source:
    """Return the source for a file or directory path, a camera index or a stream URL."""
    return create_live_source(text) if is_live(text) else Path(text).absolute()


def create_frame_source(source: Source, resolution: Resolution | None, loop: bool) -> LiveReader | Player:
    """Return a frame source that is not yet started. Opening a file may be slow.

    Args:
        source: The source to read.
        resolution: The (width, height) to request from a camera, or None for its default.
        loop: Whether a file restarts at its end.

    Raises:
        MediaError: A file cannot be opened.
    """
    if isinstance(source, Path):
        return Player(format_path(source.name or source), open_clip(source), loop)
    if isinstance(source, Camera):
        source.size = resolution
    if isinstance(source, Camera | Stream):
        return LiveReader(source)
    return Player("Demo", Demo(), loop=True)


def check_source(source: Source) -> None:
    """Raise `MediaError` for a file that cannot be played. A live source may connect later, so it is not checked."""
    if isinstance(source, Path):
        with closing(open_clip(source)) as clip:
            clip.seek(0)


def get_recent_entry(source: Source) -> str | None:
    """Return the text for the recent list: a path, a URL without credentials, or None for a camera or the demo."""
    if isinstance(source, Stream):
        return source.name
    return str(source) if isinstance(source, Path) else None
