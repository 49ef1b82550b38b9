"""One-pass masking, for input that cannot be read twice."""

import math

import numpy as np

import sidelong
from sidelong import Detections
from sidelong.app.masks.coverage import grow_weak_boxes
from sidelong.app.masks.geometry import compute_ious, compute_sizes
from sidelong.app.masks.keyframes import NO_TRACK_ID, Keyframes, convert_to_detections, convert_to_keyframes
from sidelong.app.masks.search import MaskSearch
from sidelong.app.sources.frame import Frame

_HOLD_TIME = 0.4  # seconds for which a lost track stays masked
_MIN_SCORE_RATIO = 0.3  # the fraction of the threshold that the smallest boxes need
_LARGE_SIZE = 0.15  # of the frame's size: a box this large needs the threshold itself
_COVERING_IOU = 0.75  # from this overlap, a track's box stands for the detection


class LiveMaskFinder:
    """Finds the masks of consecutive frames with no look-ahead. Every frame gets the full search."""

    def __init__(self, search: MaskSearch) -> None:
        self._search = search
        min_score = _MIN_SCORE_RATIO * search.sure_score
        self._tracker = sidelong.Tracker(search.create_detector().replace(threshold=min_score), full_scan=True)
        self._tracks: dict[int, Keyframes] = {}  # the last box of each masked track

    def find_masks(self, frame: Frame) -> Detections:
        """Return the tracks that have ever scored enough to be masked, and such detections outside them."""
        self._tracks = {
            track_id: row for track_id, row in self._tracks.items() if abs(frame.time - row["time"][0]) <= _HOLD_TIME
        }
        faces = self._tracker.update(frame.image, frame.time)
        tracked, seen = (convert_to_keyframes(part, frame.time) for part in (faces, self._tracker.seen))
        is_sure = tracked["score"] >= self._search.compute_min_scores(tracked, _compute_score_ratios(tracked, frame))
        for index, face in enumerate(faces):
            if face.track_id and (is_sure[index] or face.track_id in self._tracks):
                self._tracks[face.track_id] = tracked[[index]]
        tracked = np.concatenate([tracked[:0], *self._tracks.values()])
        seen = seen[seen["score"] >= self._search.compute_min_scores(seen, _compute_score_ratios(seen, frame))]
        seen = seen[compute_ious(seen["xyxy"], tracked["xyxy"]).max(1, initial=0) < _COVERING_IOU]
        track_ids = np.array([*self._tracks, *[NO_TRACK_ID] * len(seen)], np.int64)
        return convert_to_detections(grow_weak_boxes(np.concatenate([tracked, seen]), frame.size), track_ids)


def _compute_score_ratios(keyframes: Keyframes, frame: Frame) -> np.ndarray:
    """No later frame can confirm a detection in time, so a small one, whose false mask costs little, needs less."""
    return (compute_sizes(keyframes["xyxy"]) / (_LARGE_SIZE * math.sqrt(math.prod(frame.size)))).clip(_MIN_SCORE_RATIO)
