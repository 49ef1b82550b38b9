"""Track association and smoothing.

A track is a float32 row: the smoothed candidate, then the last measured candidate, then the columns below.
"""

import math

from sidelong.kernels import candidates
from sidelong.kernels.candidates import ASPECT, COLUMN_COUNT, LANDMARKS, PITCH, ROLL, SCORE, SIZE, YAW, X, Y
from sidelong.kernels.jit import Array, inline, kernel

MEASURED, VELOCITY = COLUMN_COUNT, 2 * COLUMN_COUNT  # the velocities of x, y and size, per second
TIME_SINCE_UPDATE, HIT_COUNT, IS_VISIBLE, TRACK_COLUMN_COUNT = range(VELOCITY + 3, VELOCITY + 7)

COAST_TIME = 0.11  # seconds for which an unmatched track stays visible
TRACK_TIMEOUT = 0.6  # seconds for which it keeps its id
_MIN_HITS = 2  # that confirm a track
_MIN_MATCH_SCORE, _MIN_MEAN_SCORE = 0.25, 0.9  # of a track, relative to the threshold
_MAX_MATCH_DISTANCE = 0.8  # from the prediction, relative to the size
# The 1€ filter (Casiez, Roussel and Vogel): a cutoff in Hz, which rises with the speed in sizes per second.
_MIN_CUTOFF, _BETA, _VELOCITY_CUTOFF = 2.0, 10.0, 1.5
_ASPECT_CUTOFF, _POSE_CUTOFF, _SCORE_CUTOFF = 2.0, 3.0, 0.7
_MEASUREMENT_NOISE = 0.025  # relative to the size
_PREDICTION_GAIN = 0.8  # the fraction of the velocity applied to the smoothed box, which cancels most of the lag


@inline
def _compute_alpha(cutoff: float, interval: float) -> float:
    """Return the smoothing factor of a low-pass filter: the weight of the new value."""
    return 1 - 1 / (1 + 2 * math.pi * cutoff * interval)


@inline
def _adapt_alpha(cutoff: float, interval: float, residual: float) -> float:
    """Raise the smoothing factor towards 1 for a `residual` above the measurement noise, which is real motion."""
    return 1 - (1 - _compute_alpha(cutoff, interval)) / (1 + (residual / _MEASUREMENT_NOISE) ** 4)


@inline
def _smooth_track(track: Array, face: Array) -> None:
    interval, size = max(track[TIME_SINCE_UPDATE], 1e-3), face[SIZE]
    for column in (X, Y, SIZE):
        error = (face[column] - track[MEASURED + column]) / interval - track[VELOCITY + column] * (column == SIZE)
        track[VELOCITY + column] += _compute_alpha(_VELOCITY_CUTOFF, interval) * error
    speed = math.sqrt(track[VELOCITY + X] ** 2 + track[VELOCITY + Y] ** 2) / size
    residual = math.sqrt((face[X] - track[X]) ** 2 + (face[Y] - track[Y]) ** 2) / size
    box_alpha = _adapt_alpha(_MIN_CUTOFF + _BETA * speed, interval, residual)
    size_cutoff = _MIN_CUTOFF + _BETA * abs(track[VELOCITY + SIZE]) / size
    size_alpha = _adapt_alpha(size_cutoff, interval, track[SIZE] / size - 1)
    alpha = _compute_alpha(_POSE_CUTOFF, interval)
    for column in range(LANDMARKS, COLUMN_COUNT):  # landmarks are smoothed relative to the box
        axis = (column - LANDMARKS) & 1
        track[column] += (face[axis] - track[axis]) * (box_alpha - alpha) + (face[column] - track[column]) * alpha
    for column in (X, Y):
        track[column] += box_alpha * (face[column] - track[column])
    for column in (ROLL, YAW, PITCH):
        track[column] += alpha * candidates.wrap_degrees(face[column] - track[column])
    track[SIZE] += size_alpha * (size - track[SIZE])
    aspect_delta = face[ASPECT] - track[ASPECT]
    track[ASPECT] += _adapt_alpha(_ASPECT_CUTOFF, interval, aspect_delta / 2) * aspect_delta
    track[SCORE] += _compute_alpha(_SCORE_CUTOFF, interval) * (face[SCORE] - track[SCORE])


@kernel
def predict_tracks(tracks: Array, interval: float, out: Array) -> None:
    """Advance each track by `interval` seconds, and write its predicted candidate to `out`."""
    for index in range(len(tracks)):
        track = tracks[index]
        for axis in (X, Y):
            step = track[VELOCITY + axis] * interval * (track[TIME_SINCE_UPDATE] <= COAST_TIME)
            track[MEASURED + axis] += step
            track[axis] += _PREDICTION_GAIN * step
            for column in range(LANDMARKS + axis, COLUMN_COUNT, 2):
                track[column] += _PREDICTION_GAIN * step
        track[TIME_SINCE_UPDATE] += interval
        for column in range(COLUMN_COUNT):
            out[index, column] = track[MEASURED + column]


@kernel
def update_tracks(
    tracks: Array, ids: Array, count: int, faces: Array, threshold: float, is_new_shot: bool, shape: tuple[int, int]
) -> int:
    """Match `faces` greedily to `count` tracks, drop expired tracks, and start new ones. Returns the new count.

    A new track has the id -1. `is_new_shot` confirms high scores at once. `tracks` has a spare row for each face.
    """
    old_count = count
    for index in range(len(faces)):
        face, nearest, min_distance = faces[index], -1, _MAX_MATCH_DISTANCE**2  # distances are squared
        for track_index in range(old_count * (face[SCORE] >= _MIN_MATCH_SCORE * threshold)):
            measured = tracks[track_index, MEASURED:]
            distance = (face[X] - measured[X]) ** 2 + (face[Y] - measured[Y]) ** 2
            distance = (distance + (face[SIZE] - measured[SIZE]) ** 2) / (face[SIZE] * measured[SIZE])
            if tracks[track_index, TIME_SINCE_UPDATE] > 0 and distance < min_distance:
                nearest, min_distance = track_index, distance
        if nearest >= 0:
            track = tracks[nearest]
            _smooth_track(track, face)
        elif face[SCORE] >= threshold:
            track, ids[count], count = tracks[count], -1, count + 1
            for column in range(TRACK_COLUMN_COUNT):
                track[column] = face[column] if column < COLUMN_COUNT else 0
        else:
            continue
        # A score near the threshold counts as a fraction of a hit, so that its track takes longer to confirm.
        hit = min(max(2 * (face[SCORE] - threshold) / (1.001 - threshold), 0.0), 1.0)
        track[TIME_SINCE_UPDATE], track[HIT_COUNT] = 0, min(track[HIT_COUNT] + hit * (1 + is_new_shot), _MIN_HITS)
        for column in range(COLUMN_COUNT):
            track[MEASURED + column] = face[column]

    kept_count = 0
    for index in range(count):
        track, radius = tracks[index], tracks[index, SIZE] / 2
        is_confirmed, x, y = track[HIT_COUNT] == _MIN_HITS, track[MEASURED + X], track[MEASURED + Y]
        if track[TIME_SINCE_UPDATE] <= TRACK_TIMEOUT * is_confirmed and track[SCORE] >= _MIN_MEAN_SCORE * threshold:
            is_inside = radius < x < shape[1] - radius and radius < y < shape[0] - radius  # else it has left the frame
            track[IS_VISIBLE] = is_confirmed and track[TIME_SINCE_UPDATE] <= COAST_TIME * is_inside
            for column in range(TRACK_COLUMN_COUNT):
                tracks[kept_count, column] = track[column]
            ids[kept_count], kept_count = ids[index], kept_count + 1
    return kept_count


@kernel
def compute_correlation(previous: Array, current: Array) -> float:
    """Return the Pearson correlation of two small flat images, regularized so that two uniform ones give 1."""
    a = b = aa = bb = ab = 0
    for index in range(len(previous)):
        x, y = int(previous[index]), int(current[index])
        a, b, aa, bb, ab = a + x, b + y, aa + x * x, bb + y * y, ab + x * y
    count = len(previous)
    return (ab - a * b / count + count) / math.sqrt((aa - a * a / count + count) * (bb - b * b / count + count))
