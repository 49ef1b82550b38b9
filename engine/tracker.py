"""Face tracking in video."""

import math
from itertools import count

import numpy as np

from sidelong.boxes import convert_to_detections
from sidelong.detections import Detections
from sidelong.detector import Detector, create_pipeline
from sidelong.image_pyramid import ImagePyramid, build_image_pyramid
from sidelong.kernels import tracking
from sidelong.kernels.candidates import COLUMN_COUNT, SIZE, X, Y
from sidelong.kernels.jit import Array
from sidelong.kernels.tracking import IS_VISIBLE, MEASURED, TIME_SINCE_UPDATE, TRACK_COLUMN_COUNT, TRACK_TIMEOUT
from sidelong.pipeline import DetectionPipeline, TilePlan
from sidelong.validation import check_image

MAX_DETECTION_LATENCY = 0.25  # seconds within which a new face is detected and confirmed
_MAX_FRAME_INTERVAL = 2.0  # seconds; a longer interval is treated as a seek
_MIN_FRAME_INTERVAL, _DEFAULT_FRAME_INTERVAL = 1e-3, 1 / 30  # the default is assumed when a time is repeated
_MIN_SHOT_CORRELATION = 0.6  # of two thumbnails of one shot, at most 0.1 s apart
_MAX_PART_COUNT = 16
_SEARCH_RADIUS = 0.6  # around a track, relative to its size
_SEARCH_SCALE_RATIO = 1.35  # how much larger or smaller than a track a face may be


class Tracker:
    """Tracks the faces of one video: stable ids, smoothed boxes, no one-frame false positives, and short gaps filled.

    It searches for tracked faces in every frame, and distributes the search for new ones over 0.25 s.

    Args:
        detector: Provides the model, the size limits, the roll limit and the threshold.
        full_scan: Search the whole of every frame.

    Example:
        >>> tracker = Tracker(Detector())
        >>> faces = tracker.update(frame, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
        >>> faces.track_id
    """

    def __init__(self, detector: Detector, full_scan: bool = False) -> None:
        self.detector, self.full_scan = detector, full_scan
        self._id_counter = count(1)
        self._tracks, self._ids = np.empty((0, TRACK_COLUMN_COUNT), np.float32), np.empty(0, np.int64)
        self.reset()

    def reset(self) -> None:
        """Drop all tracks, as after a seek. No id is reused."""
        self._track_count, self._time, self._scan_phase, self._shape = 0, -math.inf, 0.0, (0, 0)
        self._objects, self._thumbnail = np.empty((0, COLUMN_COUNT), np.float32), np.empty(0, np.uint8)

    @property
    def seen(self) -> Detections:
        """The last frame's raw detections: not smoothed, and not necessarily confirmed."""
        return convert_to_detections(self._objects, self.detector.model.outputs, self._shape, self.detector.threshold)

    def update(self, frame: Array, time: float) -> Detections:
        """Return the confirmed tracks in the next frame. A shot cut or a jump in `time` resets the tracker.

        Args:
            frame: An image, as for `Detector.detect`.
            time: The frame's timestamp, in seconds. A frame that repeats the previous time counts as 1/30 s.

        Raises:
            ValueError: `time` is not finite.
        """
        check_image(frame)
        if not math.isfinite(time):
            raise ValueError(f"time is {time!r}; it must be the frame's time in seconds")
        pipeline, outputs = create_pipeline(self.detector), self.detector.model.outputs
        if not frame.size:
            self.reset()
            return convert_to_detections(self._objects, outputs, self._shape, 0.0, self._ids[:0])
        pyramid = build_image_pyramid(frame)
        interval, is_new_shot = self._advance_time(pyramid, float(time))
        is_full_scan = is_new_shot or self.full_scan or interval <= _MIN_FRAME_INTERVAL
        # Every frame ages the tracks, or a clock that does not advance would keep them for ever.
        interval = min(max(interval or _DEFAULT_FRAME_INTERVAL, _MIN_FRAME_INTERVAL), TRACK_TIMEOUT)
        plan = pipeline.plan_tiles(self._shape) if is_full_scan else self._plan_tiles(pipeline, interval)
        predicted = np.empty((self._track_count, COLUMN_COUNT), np.float32)
        tracking.predict_tracks(self._tracks[: self._track_count], interval, predicted)
        self._objects = pipeline.find_objects(pyramid, plan, predicted)

        if len(self._ids) < (capacity := self._track_count + len(self._objects)):
            self._tracks = np.resize(self._tracks, (2 * capacity, TRACK_COLUMN_COUNT))
            self._ids = np.resize(self._ids, 2 * capacity)
        self._track_count = tracking.update_tracks(
            self._tracks, self._ids, self._track_count, self._objects, self.detector.threshold, is_new_shot, self._shape
        )
        visible = self._tracks[: self._track_count, IS_VISIBLE].nonzero()[0]
        for index in visible.tolist():
            if self._ids[index] < 0:
                self._ids[index] = next(self._id_counter)
        return convert_to_detections(self._tracks[visible], outputs, self._shape, 0.0, self._ids[visible])

    def _advance_time(self, pyramid: ImagePyramid, time: float) -> tuple[float, bool]:
        """Return the seconds since the previous frame, and whether this frame starts a new shot."""
        shape, interval = pyramid.shape, time - self._time
        start, width, height = pyramid.table[max(max(shape).bit_length() - 5, 0)].tolist()
        thumbnail = pyramid.pixels[start : start + width * height].copy()
        min_correlation = _MIN_SHOT_CORRELATION ** max(interval / 0.1, 1)
        is_new_shot = shape != self._shape or not 0 <= interval <= _MAX_FRAME_INTERVAL
        is_new_shot = is_new_shot or tracking.compute_correlation(self._thumbnail, thumbnail) < min_correlation
        if is_new_shot:
            self.reset()
        self._shape, self._time, self._thumbnail = shape, time, thumbnail
        return interval, is_new_shot

    def _plan_tiles(self, pipeline: DetectionPipeline, interval: float) -> TilePlan:
        """Plan the next part of the full search, and the regions around the tracks that no verifier follows."""
        part_count = min(int(MAX_DETECTION_LATENCY / interval + 0.01) - 1, _MAX_PART_COUNT)
        if part_count <= 1:
            return pipeline.plan_tiles(self._shape)
        index = int(self._scan_phase * part_count + 1e-6) % part_count
        self._scan_phase = (index + 1) / part_count
        searches, plan = [], []
        for track in self._tracks[: self._track_count].tolist():
            if track[TIME_SINCE_UPDATE] > 0 or not pipeline.verifiers:
                x, y, size = track[MEASURED + X], track[MEASURED + Y], track[MEASURED + SIZE]
                radius, ratios = _SEARCH_RADIUS * size, (1 / _SEARCH_SCALE_RATIO, _SEARCH_SCALE_RATIO)
                min_size, max_size = (max(size * ratio, pipeline.min_size) for ratio in ratios)
                searches.append(((x - radius, y - radius, x + radius, y + radius), min_size, max_size))
        for proposer in pipeline.proposers:
            tiles = proposer.plan_partial_tiles(self._shape, pipeline.min_size, pipeline.max_size, index, part_count)
            region_tiles = [tile for search in searches for tile in proposer.plan_region_tiles(*search)]
            plan.append(np.concatenate([tiles, region_tiles]) if region_tiles else tiles)
        return plan
