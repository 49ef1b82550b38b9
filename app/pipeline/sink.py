"""The output side of the frame loops: `FrameResult`, and the `Sink` protocol that consumes it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from sidelong import Detections, Overlay, plan_annotations
from sidelong.app.sources.frame import Frame

if TYPE_CHECKING:  # not a lazy import: `dataclass` evaluates field annotations, which would load Numba
    from sidelong import Inspection


@dataclass(frozen=True, eq=False)
class FrameResult:
    """A frame and the faces detected in that same frame.

    Attributes:
        frame: Already masked if `is_masked`, so a sink cannot leak the original pixels.
        faces: In the frame's pixels.
        is_masked: Whether redaction was applied.
        overlay: The annotations that `render_frame` draws.
        is_still: Whether the frame stays on screen, as when playback is paused. Live runner only.
        detection_seconds: The duration of detection, or None if the frame was not searched. Live runner only.
        inspection: The detector's counters, if requested. Live runner only.
    """

    frame: Frame
    faces: Detections = field(default_factory=Detections.empty)
    is_masked: bool = False
    overlay: Overlay = field(default_factory=Overlay)
    is_still: bool = False
    detection_seconds: float | None = None
    inspection: Inspection | None = None

    def render_frame(self) -> Frame:
        """Return the output frame: masked, or else annotated."""
        if self.is_masked:
            return self.frame
        return self.frame.with_edits(plan_annotations(self.frame.size, self.faces, self.overlay))


class Sink(Protocol):
    """A consumer of results. A frame loop calls `write_frame`, and the code that created the sink calls `close`."""

    def write_frame(self, result: FrameResult) -> None:
        """Consume the next result. Runs on the frame loop's thread, so a slow sink delays the loop.

        Raises:
            MediaError: The output cannot be written.
        """

    def close(self) -> None:
        """Finish the output and release its resources. The default does nothing."""
        return
