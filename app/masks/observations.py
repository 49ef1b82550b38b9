"""The detections in each frame, before they are linked into tracks."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from sidelong import Detections
from sidelong.app.concurrency import map_in_threads, prefetch_items
from sidelong.app.masks.geometry import compute_centers, compute_ious, compute_sizes
from sidelong.app.masks.keyframes import Keyframes, convert_to_keyframes
from sidelong.app.masks.search import MaskSearch, scale_odds
from sidelong.app.sources.frame import Frame, Image
lazy from sidelong import Detector

THUMBNAIL_SIZE = 16
APPEARANCE_GRID = 3, 6  # columns and rows, over the hair, the face and the chest

_FULL_SEARCH_INTERVAL = 0.5  # seconds
_MAX_CHUNK_LENGTH = 15  # frames, which are in memory together
_SAME_FACE_IOU = 0.3
_BORDER_FRACTION = 0.15  # of the frame's shorter side
_MIN_VISIBLE_FRACTION, _MAX_VISIBLE_FRACTION = 0.25, 0.8  # of a face that the search past the edges reports
_FOLLOW_SCORE_RATIO = 0.25  # the lowest score that is searched for again, relative to the threshold
_FOLLOW_TIMEOUT = 0.15  # seconds
_LOCAL_RADIUS = 1.3  # of the region searched around a lost face, relative to its size
_LOCAL_SCALE = 1.7  # the size that the face is resized to, relative to the model's default minimum
_LOCAL_ODDS = 0.3  # a second attempt, where the model already responded, is weaker evidence


class Observation(NamedTuple):
    """All that linking needs from one frame.

    Attributes:
        keyframes: One per detection, weak ones included.
        appearances: uint8, one row per detection: the mean BGR colors of `APPEARANCE_GRID`.
        thumbnail: uint8 grayscale, shape (THUMBNAIL_SIZE, THUMBNAIL_SIZE).
        frame_size: (width, height).
    """

    time: float
    keyframes: Keyframes
    appearances: np.ndarray
    thumbnail: np.ndarray
    frame_size: tuple[int, int]


def observe_frames(
    search: MaskSearch, frames: Iterable[Frame], previous: Observation | None = None
) -> Generator[list[Observation]]:
    """Search consecutive frames, and yield their observations in chunks. The result does not depend on the threads.

    The last frame of a chunk gets the full search. Then each face that an adjacent frame lacks is searched for near
    its position, forwards and backwards, which carries small and rolled faces through the chunk.

    Args:
        search: The model and the limits.
        frames: Read on another thread.
        previous: The last observation of the last chunk, if a search is resumed.
    """
    detector, full_detector = search.create_detector(is_full=False), search.create_detector()
    frame_detector, worker_count = detector.replace(threads=1), detector.threads

    def detect_frame(frame: Frame) -> tuple[Frame, Keyframes]:
        frame = replace(frame, pixels=frame.detector_image)  # releases the decoder's buffer
        return frame, convert_to_keyframes(frame_detector.detect(frame.image), frame.time)

    with (
        closing(prefetch_items(frames)) as decoded,
        closing(map_in_threads(detect_frame, decoded, worker_count, worker_count + 1)) as detected,
    ):
        for chunk, found in _split_chunks(detected, previous.time if previous else -np.inf):
            found[-1] = add_full_search(search, chunk[-1], found[-1])
            targets = previous.keyframes if previous else found[0][:0]
            found = list(_follow_faces(search, full_detector, chunk, found, targets))
            found = list(_follow_faces(search, full_detector, chunk[::-1], found[::-1], targets[:0]))[::-1]
            observations = list(map(_create_observation, chunk, found, strict=True))
            previous = observations[-1]
            chunk.clear()
            yield observations


def _split_chunks(
    detected: Iterable[tuple[Frame, Keyframes]], previous_time: float
) -> Iterator[tuple[list[Frame], list[Keyframes]]]:
    frames, found = [], []
    for frame, keyframes in detected:
        frames.append(frame)
        found.append(keyframes)
        if frame.time - previous_time >= _FULL_SEARCH_INTERVAL or len(frames) == _MAX_CHUNK_LENGTH:
            yield frames, found
            frames, found, previous_time = [], [], frame.time
    if frames:
        yield frames, found


def add_full_search(
    search: MaskSearch, frame: Frame, keyframes: Keyframes, min_score: float | None = None
) -> Keyframes:
    """Add the detections of the full search, and of a search past the frame's edges, to `keyframes`.

    `min_score` is the lowest score that the full search adds. The default is the lowest that continues a track.
    """
    detector, full_detector = search.create_detector(is_full=False), search.create_detector()
    if vars(full_detector) != vars(detector):
        faces = (full_detector if min_score is None else full_detector.replace(threshold=min_score)).detect(frame.image)
        keyframes = _merge_detections(search, keyframes, convert_to_keyframes(faces, frame.time))
    return _merge_detections(search, keyframes, _search_past_edges(detector, frame))


def _search_past_edges(detector: Detector, frame: Frame) -> Keyframes:
    """Return the faces that cross the edge of a frame with a black border, which resembles an occluder."""
    (width, height), border = frame.size, round(_BORDER_FRACTION * min(frame.size))
    padded = cv2.copyMakeBorder(frame.image, border, border, border, border, cv2.BORDER_CONSTANT)
    min_size = min(max(detector.min_size, border / 4), detector.max_size or np.inf)  # this bounds the cost
    keyframes = convert_to_keyframes(detector.replace(min_size=min_size).detect(padded), frame.time)
    xyxy = keyframes["xyxy"] - border
    keyframes["xyxy"], keyframes["landmarks"] = xyxy.clip(0, (width, height) * 2), keyframes["landmarks"] - border
    visible_fractions = (compute_sizes(keyframes["xyxy"]) / compute_sizes(xyxy)) ** 2
    return keyframes[(visible_fractions >= _MIN_VISIBLE_FRACTION) & (visible_fractions <= _MAX_VISIBLE_FRACTION)]


def _merge_detections(search: MaskSearch, keyframes: Keyframes, added: Keyframes) -> Keyframes:
    """Return both sets of detections. On the same face, one of `added` replaces only a weak one."""
    is_same = compute_ious(keyframes["xyxy"], added["xyxy"]) > _SAME_FACE_IOU
    scores = keyframes["score"][:, None]
    is_better = (scores < added["score"]) & (scores < search.sure_score)
    is_added = ~(is_same & ~is_better).any(0)
    return np.concatenate([keyframes[~(is_same & is_added).any(1)], added[is_added]])


def _follow_faces(
    search: MaskSearch, detector: Detector, frames: Sequence[Frame], found: Sequence[Keyframes], targets: Keyframes
) -> Iterator[Keyframes]:
    """Yield each of `found`, with the faces of the preceding `frames`, or of `targets`, that a local search adds."""
    min_score = _FOLLOW_SCORE_RATIO * search.sure_score
    for frame, keyframes in zip(frames, found, strict=True):
        targets = targets[targets["score"] >= min_score]
        for index in range(len(targets)):
            if not _find_overlaps(target := targets[[index]], keyframes)[0]:
                face = _search_near(detector, frame, target)
                keyframes = np.concatenate([keyframes, face[~_find_overlaps(face, keyframes)]])
        is_recent = abs(targets["time"] - frame.time) < _FOLLOW_TIMEOUT
        is_replaced = _find_overlaps(targets, keyframes[keyframes["score"] >= min_score])
        targets = np.concatenate([keyframes, targets[is_recent & ~is_replaced]])
        yield keyframes


def _find_overlaps(keyframes: Keyframes, others: Keyframes) -> np.ndarray:
    return np.any(compute_ious(keyframes["xyxy"], others["xyxy"]) > _SAME_FACE_IOU, axis=1)


def _search_near(detector: Detector, frame: Frame, target: Keyframes) -> Keyframes:
    """Return the detection, if any, that best overlaps the single `target`, in a region resized to suit the model."""
    model, center, size = detector.model, compute_centers(target["xyxy"][0]), float(compute_sizes(target["xyxy"][0]))
    radius = max(_LOCAL_RADIUS * size, *(target["xyxy"][0, 2:] - center))
    (left, top), (right, bottom) = (np.maximum(center + sign * radius, 0).round().astype(int) for sign in (-1, 1))
    region, scale = frame.image[top:bottom, left:right], _LOCAL_SCALE * model.min_size / max(size, 1)
    if min(region.shape[:2]) * scale < 2:
        return target[:0]
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    resized = cv2.resize(region, None, fx=scale, fy=scale, interpolation=interpolation)
    is_rolled = abs(target["roll"][0]) > model.max_roll * 2 / 3
    max_roll = detector.max_roll if is_rolled else min(detector.max_roll, model.max_roll)
    faces: Detections = detector.replace(min_size=None, max_size=None, max_roll=max_roll, threads=1).detect(resized)
    keyframes = convert_to_keyframes(faces, frame.time)
    keyframes["xyxy"] = keyframes["xyxy"] / scale + (left, top, left, top)
    keyframes["landmarks"] = keyframes["landmarks"] / scale + (left, top)
    keyframes["score"] = scale_odds(keyframes["score"], _LOCAL_ODDS)
    return keyframes[_find_overlaps(keyframes, target)][:1]


def _create_observation(frame: Frame, keyframes: Keyframes) -> Observation:
    keyframes = keyframes[(keyframes["xyxy"][:, 2:] - keyframes["xyxy"][:, :2] >= 1).all(1)]
    height, width = frame.image.shape[:2]
    appearances = np.empty((len(keyframes), 3 * APPEARANCE_GRID[0] * APPEARANCE_GRID[1]), np.uint8)
    for appearance, (x1, y1, x2, y2) in zip(appearances, keyframes["xyxy"], strict=True):
        region = x1, y1 - 0.25 * (y2 - y1), x2, y2 + 0.75 * (y2 - y1)
        appearance[:] = _sample_grid(frame.image, region, APPEARANCE_GRID).ravel()
    thumbnail = _sample_grid(frame.image, (0, 0, width, height), (THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    return Observation(frame.time, keyframes, appearances, cv2.cvtColor(thumbnail, cv2.COLOR_BGR2GRAY), (width, height))


def _sample_grid(image: Image, xyxy: Sequence[float], grid_size: tuple[int, int]) -> np.ndarray:
    """Return the mean color of each cell from 6 × 6 samples, so that the cost does not depend on the region's size."""
    width, height = 6 * grid_size[0], 6 * grid_size[1]
    x_step, y_step = (xyxy[2] - xyxy[0]) / width, (xyxy[3] - xyxy[1]) / height
    columns = (xyxy[0] + (np.arange(width) + 0.5) * x_step).astype(int).clip(0, image.shape[1] - 1)
    rows = (xyxy[1] + (np.arange(height) + 0.5) * y_step).astype(int).clip(0, image.shape[0] - 1)
    return cv2.resize(image[rows[:, None], columns], grid_size, interpolation=cv2.INTER_AREA)
