"""Detection, tracking and redaction of a single frame."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import astuple, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import sidelong
from sidelong import Detections, Overlay
from sidelong.app.masks.building import select_observed_tracks
from sidelong.app.masks.edits import FacePoint, keep_face, set_muted
from sidelong.app.masks.live import LiveMaskFinder
from sidelong.app.masks.redaction import Redaction, render_masks
from sidelong.app.masks.search import MaskSearch
from sidelong.app.masks.track import MaskTrack
from sidelong.app.pipeline.sink import FrameResult
from sidelong.app.pipeline.video_options import DEFAULT_VIDEO_OPTIONS, VideoOptions
from sidelong.app.sources.frame import Frame

if TYPE_CHECKING:  # not a lazy import: `dataclass` evaluates field annotations, which would load Numba
    from sidelong import Detector

type LiveDetector = Callable[[Frame], Detections]


@dataclass(frozen=True)
class FrameProcessor:
    """The operations applied to each frame. Immutable and picklable.

    Attributes:
        detector: Searches single frames, and tracks a live source.
        track: Whether to track faces through video.
        blur: The appearance of the masks, or None. It implies tracking, and disables `overlay`.
        overlay: The annotations drawn on output images.
        video_options: The part of a video to process, and the encoding of its export.
        search: Finds the masks, and the tracks of a file. The default has the limits of `detector`.
        keep_points: The faces to spare in a file.
        masks_hash: Of the mask file that replaces the search, if there is one.
    """

    detector: Detector
    track: bool = False
    blur: Redaction | None = None
    overlay: Overlay = field(default_factory=Overlay)
    video_options: VideoOptions = DEFAULT_VIDEO_OPTIONS
    search: MaskSearch | None = None
    keep_points: tuple[FacePoint, ...] = ()
    masks_hash: str | None = None

    @property
    def uses_tracks(self) -> bool:
        """Whether a file needs a first pass that builds its `MaskTrack`."""
        return self.track or self.blur is not None

    def get_search(self) -> MaskSearch:
        return self.search or MaskSearch.from_detector(self.detector)

    def compute_fingerprint(self) -> str:
        """Return a hash of every setting that affects the output. The keys are stored state: never rename them."""
        settings: dict[str, Any] = {"search": self.masks_hash or self.get_search().fingerprint}
        settings |= {"video": self.video_options, "keep": self.keep_points}
        if self.blur:
            settings |= {"blur_style": self.blur.style, "blur_margin": self.blur.margin}
            settings |= {"blur_shape": self.blur.shape, "blur_image": self.blur.hash_cover()}
        else:
            settings |= {"track": self.track, "overlay": astuple(self.overlay)}
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()

    def with_single_thread(self) -> FrameProcessor:
        """Return a copy for processing frames in parallel, which scales better than splitting each frame."""
        search = self.search and self.search.with_single_thread()
        return replace(self, detector=self.detector.replace(threads=1), search=search)

    def edit_masks(self, mask_track: MaskTrack) -> MaskTrack:
        """Apply `keep_points` and the muted ranges. Raises `ValueError` for a point that is on no face."""
        if not self.blur:
            return select_observed_tracks(mask_track)
        for point in self.keep_points:
            mask_track = keep_face(mask_track, point)
        return set_muted(mask_track, [*mask_track.muted, *self.video_options.muted_ranges])

    def process_frame(self, mask_track: MaskTrack | None, frame: Frame) -> FrameResult:
        """Return the result for a frame of a file. Without `mask_track`, the frame is searched on its own."""
        if mask_track is None:
            return self.build_result(frame, self.detector.detect(frame.detector_image))
        if self.blur:
            return FrameResult(*render_masks(mask_track, frame, self.blur), True, self.overlay)
        faces = mask_track.get_faces(frame.time)
        return self.build_result(frame, replace(faces, xyxy=faces.xyxy.clip(0, frame.size * 2)))

    def create_live_detector(self) -> LiveDetector:
        """Return a function to call on consecutive frames of a live source. It holds the tracker state."""
        if self.blur:
            return LiveMaskFinder(self.get_search()).find_masks
        if not self.track:
            return lambda frame: self.detector.detect(frame.image)
        tracker = sidelong.Tracker(self.detector)
        return lambda frame: tracker.update(frame.image, frame.time)

    def build_result(self, frame: Frame, faces: Detections) -> FrameResult:
        """Mask `faces` if `blur` is set, and return the result for the sinks."""
        if self.blur:
            frame, faces = self.blur.apply_masks(frame, faces)
        return FrameResult(frame, faces, self.blur is not None, self.overlay)
