import numpy as np
import pytest
from scenes import create_background, get_centers, get_sizes, paste_face

from sidelong import Detector, Tracker


@pytest.fixture(params=["hybrid", "floatboost"])
def tracker(request):
    return Tracker(Detector(request.param))


def track_frames(tracker, frames, fps=30):
    return [tracker.update(frame, index / fps) for index, frame in enumerate(frames)]


def add_noise(frames):
    rng = np.random.default_rng(0)
    return [(frame + rng.normal(0, 6, frame.shape)).clip(0, 255).astype(np.uint8) for frame in frames]


def repeat_static_face(count, size=60):
    return [paste_face(create_background(), 160, 120, size)] * count


@pytest.mark.parametrize("fps", [2, 10, 30, 120])
def test_moving_faces_keep_ids_at_any_frame_rate(tracker, fps):
    times = np.arange(fps + 1) / fps
    results = track_frames(
        tracker,
        (paste_face(paste_face(create_background(), 70, 80 + 60 * t, 56), 240, 160 - 60 * t, 56) for t in times),
        fps,
    )
    ids = {tuple(faces.track_id[get_centers(faces)[:, 0].argsort()]) for faces in results}
    assert ids in ({(1, 2)}, {(2, 1)})


def test_static_track_has_less_jitter_than_detections(tracker):
    frames = add_noise(repeat_static_face(30))
    tracked = np.array([faces.xyxy[0] for faces in track_frames(tracker, frames)])
    detected = np.array([tracker.detector.detect(frame).xyxy[0] for frame in frames])
    assert abs(np.diff(tracked[10:], axis=0)).mean() < 0.7 * abs(np.diff(detected[10:], axis=0)).mean()


def test_fast_track_does_not_lag(tracker):
    frames = [paste_face(create_background(), 60 + 8 * step, 120, 60) for step in range(25)]  # four sizes a second
    tracked, detected = get_centers(track_frames(tracker, frames)[-1]), get_centers(tracker.detector.detect(frames[-1]))
    assert abs(tracked - detected).max() < 5


@pytest.mark.parametrize("fps", [4, 15, 30, 60])
@pytest.mark.parametrize("size", [30, 60])
def test_new_face_is_confirmed_within_max_latency(tracker, fps, size):
    for entry_index in range(1, 9):
        tracker.reset()
        results = track_frames(
            tracker, [create_background()] * entry_index + repeat_static_face(max(fps // 4, 2) + 1, size), fps
        )
        assert len(results[-1]) == 1


def test_single_frame_detection_is_never_confirmed():
    tracker, seen = Tracker(Detector(), full_scan=True), []
    for index, frame in enumerate(
        [create_background(), create_background(), *repeat_static_face(1), create_background(), create_background()]
    ):
        assert not len(tracker.update(frame, index / 30))
        seen.append(len(tracker.seen))
    assert seen == [0, 0, 1, 0, 0]


def test_short_gap_is_filled_and_longer_gap_keeps_id(tracker):
    results = track_frames(
        tracker,
        repeat_static_face(5)
        + [create_background()] * 2
        + repeat_static_face(3)
        + [create_background()] * 9
        + repeat_static_face(2),
    )
    assert [faces.track_id.tolist() for faces in results[:10]] == [[1]] * 10
    assert not any(map(len, results[14:19]))
    assert results[-1].track_id.tolist() == [1]


def test_track_ends_when_face_leaves_frame(tracker):
    positions = range(200, 440, 10)
    results = track_frames(tracker, (paste_face(create_background(), x, 120, 60) for x in positions))
    assert all(len(faces) == 1 for x, faces in zip(positions, results, strict=True) if x < 280)
    assert not any(len(faces) for x, faces in zip(positions, results, strict=True) if x > 350)


def test_shot_cut_resets_tracks(tracker):
    *_, empty, other = track_frames(
        tracker, [*repeat_static_face(5), create_background(seed=1), paste_face(create_background(seed=2), 80, 100, 70)]
    )
    assert not len(empty)
    assert other.track_id.tolist() == [2]


@pytest.mark.parametrize("time", [0.0, 60.0])
def test_seek_resets_tracks(tracker, time):
    track_frames(tracker, repeat_static_face(5))
    assert not len(tracker.update(create_background(), time))


def test_brightness_change_is_not_a_shot_cut(tracker):
    results = track_frames(tracker, repeat_static_face(3) + [repeat_static_face(1)[0] // 3] * 3)
    assert [faces.track_id.tolist() for faces in results] == [[1]] * 6


def test_tracker_accepts_resized_repeated_and_empty_frames(tracker):
    assert len(tracker.update(repeat_static_face(1)[0], 0)) == len(tracker.update(repeat_static_face(1)[0], 0)) == 1
    assert get_sizes(tracker.update(paste_face(create_background(480, 360), 200, 200, 120), 0.1)) == pytest.approx(
        [120], rel=0.2
    )
    assert not len(tracker.update(np.empty((0, 0), np.uint8), 0.2))
    with pytest.raises(ValueError, match="time is nan"):
        tracker.update(create_background(), float("nan"))


def test_landmarks_and_roll_are_tracked_across_180_degrees():
    tracker = Tracker(Detector(max_roll=180))
    for step, roll in enumerate(range(150, 212, 2)):
        frame = paste_face(create_background(), 100 + 3 * step, 120, 70, roll)
        (face,) = tracker.update(frame, step / 30)
        assert abs((face.roll - roll + 180) % 360 - 180) < 15
    assert abs(face.landmarks - tracker.detector.detect(frame).landmarks[0]).max() < 5


@pytest.mark.parametrize(("interval", "frame_count"), [(0, 5), (1e-9, 120)])
def test_track_expires_when_time_does_not_advance(tracker, interval, frame_count):
    frames = repeat_static_face(3) + [create_background()] * frame_count
    results = [tracker.update(frame, 5 + index * interval) for index, frame in enumerate(frames)]
    assert results[2].track_id.tolist() == results[3].track_id.tolist() == [1]
    assert not len(results[-1])


def test_moving_face_is_tracked_with_constant_time(tracker):
    for x in range(60, 260, 5):
        faces = tracker.update(paste_face(create_background(), x, 120, 60), 0)
        assert faces.track_id.tolist() == [1] and abs(get_centers(faces) - (x, 120)).max() < 10
