"""Builders of mask tracks."""

import numpy as np

from sidelong.app.masks.keyframes import Origin, create_keyframes
from sidelong.app.masks.track import MaskTrack, Track

FRAME_TIMES = np.arange(50) / 25


def make_track(track_id, first_frame, last_frame, x=0, padding=0):
    """Return a 20 px box that moves right by 1 px per frame. `padding` keyframes at each end are interpolated."""
    indexes = np.arange(first_frame, last_frame + 1)
    boxes = (x + indexes)[:, None] * [1, 0, 1, 0] + [0, 10, 20, 30]
    keyframes = create_keyframes(FRAME_TIMES[indexes], boxes, Origin.INTERPOLATED)
    keyframes["origin"][padding : len(indexes) - padding] = Origin.DETECTED
    return Track(track_id, keyframes)


def make_mask_track(*tracks, **fields):
    return MaskTrack("a.mp4", "0" * 64, (320, 240), frame_count=len(FRAME_TIMES), tracks=tracks, **fields)


def list_masks(mask_track):
    """Return, for each of FRAME_TIMES, the left edge of each mask by track id."""
    frames = (mask_track.get_faces(time) for time in FRAME_TIMES)
    return [{face.track_id: round(float(face.xyxy[0]), 1) for face in faces} for faces in frames]
