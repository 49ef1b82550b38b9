"""The second pass: apply masks to frames."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from sidelong import BLUR_MARGIN, BlurShape, BlurStyle, Detections, plan_masks
from sidelong.app.errors import MediaError
from sidelong.app.masks.geometry import compute_sizes, extend_to_edges
from sidelong.app.masks.track import MaskTrack
from sidelong.app.sources.frame import Frame, Image
from sidelong.app.sources.images import read_bgra_image

_MAX_COVER_SIDE = 768  # pixels; the cover is resampled for every frame


class MaskedFrame(NamedTuple):
    """A frame with its masks applied, and their boxes without the margin."""

    frame: Frame
    faces: Detections


@dataclass(frozen=True)
class Redaction:
    """The appearance of the masks: the arguments of `sidelong.blur`."""

    style: BlurStyle = "mosaic"
    margin: float = BLUR_MARGIN
    shape: BlurShape = "rectangle"
    cover: Image | None = None

    def hash_cover(self) -> str | None:
        """Return a hash of the size and the pixels of `cover`, if there is one."""
        return None if self.cover is None else f"{self.cover.shape} {hashlib.sha256(self.cover.tobytes()).hexdigest()}"

    def apply_masks(self, frame: Frame, faces: Detections) -> MaskedFrame:
        """Return a masked copy of `frame`, and the boxes applied: `faces`, extended to any edge that they are near."""
        faces = replace(faces, xyxy=extend_to_edges(faces.xyxy, frame.size))
        faces = faces[compute_sizes(faces.xyxy) > 0]
        edits = plan_masks(frame.size, faces, self.style, self.margin, self.shape, self.cover)
        return MaskedFrame(frame.with_edits(edits), faces)


def read_cover(path: str | None) -> Image | None:
    """Return the image file `path` as `Redaction.cover`, or raise `MediaError`."""
    return None if path is None else read_bgra_image(Path(path), _MAX_COVER_SIDE)


def render_masks(mask_track: MaskTrack, frame: Frame, redaction: Redaction | None = None) -> MaskedFrame:
    """Return a copy of `frame` with its masked tracks hidden, and their boxes. Previews and exports both call this.

    Args:
        mask_track: The masks of the frame's source, which `MaskTrack.check_source` verifies.
        frame: Only its time selects the masks.
        redaction: The appearance of the masks. The default is a mosaic.

    Raises:
        MediaError: The frame was not searched.
    """
    if not mask_track.searched.contains_time(frame.time):
        raise MediaError(mask_track.name, f"was searched only {mask_track.searched}, not at {frame.time:g} s")
    return (redaction or Redaction()).apply_masks(frame, mask_track.get_faces(frame.time))
