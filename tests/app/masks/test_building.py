"""The rules that turn detections into masks, on synthetic observations, and the search itself."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
from samples import write_video
from scenes import create_background, get_centers, paste_face

from sidelong import Detections, Detector, load_model
from sidelong.app.masks import building
from sidelong.app.masks.building import build_mask_track
from sidelong.app.masks.keyframes import create_keyframes
from sidelong.app.masks.observations import Observation
from sidelong.app.masks.redaction import Redaction
from sidelong.app.masks.search import FILE_MODEL, MaskSearch
from sidelong.app.masks.stills import find_still_faces
from sidelong.app.sources.frame import Frame
from sidelong.app.sources.time_range import TimeRange

FRAME_RATE = 25


@cache
def make_pattern(seed, shape):
    return np.random.default_rng(seed).integers(30, 220, shape, np.uint8)


@pytest.fixture
def link_faces(tmp_path, monkeypatch):
    """Return a function that builds masks from `get_faces(frame_index)`: tuples of x, score and person.

    It returns, for each frame, the center's x of each mask by track id.
    """
    path = write_video(tmp_path / "a.mp4", [create_background(32, 32)])

    def link_faces(get_faces, frame_count=100, get_thumbnail=lambda _: make_pattern(0, (16, 16))):
        observations = []
        for index in range(frame_count):
            time, faces = index / FRAME_RATE, get_faces(index)
            keyframes = create_keyframes([time] * len(faces), [(x - 60, 200, x + 60, 320) for x, *_ in faces], 0)
            keyframes["score"] = [score for _, score, _ in faces]
            appearances = np.array([make_pattern(person, 54) for *_, person in faces]).reshape(-1, 54)
            observations.append(Observation(time, keyframes, appearances, get_thumbnail(index), (1000, 480)))
        monkeypatch.setattr(building, "observe_frames", lambda *_: ([item] for item in observations))
        mask_track = build_mask_track(path, MaskSearch(load_model(FILE_MODEL), threshold=0.5))
        frames = (mask_track.get_faces(item.time) for item in observations)
        return [dict(zip(faces.track_id.tolist(), get_centers(faces)[:, 0].tolist(), strict=True)) for faces in frames]

    return link_faces


def get_masked_frames(masks):
    return [index for index, frame in enumerate(masks) if frame]


def test_sure_face_is_followed_through_weak_detections_and_padded(link_faces):
    masks = link_faces(lambda index: [(500, 0.99 if 45 <= index < 50 else 0.2, 1)] * (20 <= index < 80))
    assert set(range(11, 89)) <= set(get_masked_frames(masks)) <= set(range(9, 91))


def test_weak_track_is_dropped(link_faces):
    assert not any(link_faces(lambda _: [(500, 0.3, 1)]))


def test_single_sure_detection_is_masked_but_does_not_confirm_weak_track(link_faces):
    frames = get_masked_frames(link_faces(lambda index: [(500, 0.55 if index == 50 else 0.2, 1)]))
    assert 50 in frames and len(frames) < 8


def test_large_box_with_moderate_scores_is_masked_only_where_detected(link_faces):
    masks = link_faces(lambda index: [(500, 0.2 if index % 10 else 0.8, 1)])
    assert set(range(0, 100, 10)) <= set(get_masked_frames(masks)) and len(get_masked_frames(masks)) < 100


def test_occlusion_is_interpolated_under_one_id(link_faces):
    masks = link_faces(lambda index: [(100 + 5 * index, 0.99, 1)] * (not 30 <= index < 70))
    assert masks == [{1: pytest.approx(100 + 5 * index, abs=0.2)} for index in range(100)]


def test_ids_hold_through_crossing(link_faces):
    def get_faces(index):
        return [(250 + 5 * index, 0.99, 1), (750 - 5 * index, 0.99, 2)][: 1 if 44 <= index <= 56 else 2]

    expected = [{1: 250 + 5 * index, 2: 750 - 5 * index} for index in range(100)]
    assert link_faces(get_faces) == [pytest.approx(masks, abs=1) for masks in expected]


@pytest.mark.parametrize("gap_length", [0, 20])
def test_other_person_at_same_position_gets_new_id(link_faces, gap_length):
    masks = link_faces(lambda index: [(500, 0.99, 1 + (index >= 50))] * (not 50 - gap_length <= index < 50))
    assert (list(masks[0]), list(masks[-1])) == ([1], [2]) and all(masks)


def test_face_that_could_be_either_of_two_gets_new_id(link_faces):
    masks = link_faces(
        lambda index: [(440, 0.99, 1), (560, 0.99, 1)] if index < 40 else [(500, 0.99, 1)] * (index > 60)
    )
    assert list(masks[-1]) == [3]


@pytest.mark.parametrize(("shift", "expected_ids"), [(50, [[1], [1, 2], [1, 2], [2]]), (0, [[1]] * 4)])
def test_cut_ends_track_and_limits_padding_unless_face_is_unchanged(link_faces, shift, expected_ids):
    masks = link_faces(
        lambda index: [(500 + shift * (index >= 50), 0.99, 1)],
        get_thumbnail=lambda index: make_pattern(index >= 50, (16, 16)),
    )
    assert [sorted(masks[index]) for index in (46, 49, 50, 54)] == expected_ids


def test_face_is_masked_from_start_of_dissolve(link_faces):
    def get_thumbnail(index):
        weight = np.clip((index - 30) / 50, 0, 1)
        return ((1 - weight) * make_pattern(0, (16, 16)) + weight * make_pattern(1, (16, 16))).astype(np.uint8)

    frames = get_masked_frames(link_faces(lambda index: [(500, 0.99, 1)] * (index >= 60), get_thumbnail=get_thumbnail))
    assert set(range(30, 100)) <= set(frames) <= set(range(20, 100))


@pytest.mark.parametrize(("size", "roll"), [(17, 0), (40, 180)])
def test_small_or_inverted_face_is_detected_between_full_searches(tmp_path, size, roll):
    images = [paste_face(create_background(160, 120), 60 + index, 60, size, roll) for index in range(8)]
    mask_track = build_mask_track(write_video(tmp_path / "a.mp4", images))
    keyframes = max((track.keyframes for track in mask_track.tracks), key=lambda keyframes: keyframes["score"].sum())
    assert not keyframes["origin"].any()
    assert (keyframes["xyxy"][:, ::2].mean(1) - np.arange(8)).tolist() == pytest.approx([60] * 8, abs=size / 5)


@pytest.mark.parametrize("x", [2, 238])
def test_face_with_half_past_edge_is_masked(x):
    image = paste_face(create_background(240, 240), x, 120, 80)
    masked, _ = find_still_faces(MaskSearch(load_model(FILE_MODEL)), image)
    assert any(x1 <= x <= x2 and y1 < 100 and y2 > 140 for x1, y1, x2, y2 in masked["xyxy"] + (-3, 0, 3, 0))


def test_masks_do_not_depend_on_thread_count(tmp_path):
    path = write_video(tmp_path / "a.mp4", [paste_face(create_background(160, 120), x, 60, 40) for x in range(50, 70)])
    first, second = (build_mask_track(path, MaskSearch(load_model(FILE_MODEL), threads=count)) for count in (1, 3))
    assert first.tracks and first == second


def test_peak_memory_does_not_grow_with_frame_count(tmp_path):
    def measure_peak(seconds):
        tracemalloc.start()
        try:
            assert build_mask_track(path, search, TimeRange(0, seconds)).frame_count == FRAME_RATE * seconds
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    image, search = np.full((240, 320, 3), 128, np.uint8), MaskSearch(load_model(FILE_MODEL), min_size=200, threads=1)
    path = write_video(tmp_path / "a.mp4", [image] * 4 * FRAME_RATE)
    build_mask_track(path, search, TimeRange(0, 0.1))  # loads the modules and the kernels
    assert measure_peak(4) < measure_peak(1) + 20 * image.nbytes


def test_mask_near_edge_reaches_edge():
    frame, faces = Frame(np.full((120, 200, 3), 255, np.uint8), 0, 0), Detections([(12, 30, 52, 70)], [1])
    masked = Redaction("solid").apply_masks(frame, faces)
    assert masked.faces.xyxy.tolist() == [[0, 30, 52, 70]]
    assert not masked.frame.image[30:70, :52].any() and masked.frame.image[:20].all()


@pytest.mark.parametrize(
    ("box", "color", "is_masked"),
    [
        ((160, 100, 190, 130), (90, 120, 170), True),
        ((160, 100, 190, 130), (45, 60, 85), True),  # the same hue, half as bright
        ((160, 100, 190, 130), (170, 120, 90), False),
        ((160, 400, 190, 430), (90, 120, 170), False),
        ((160, 50, 290, 180), (90, 120, 170), False),
    ],
)
def test_weak_detection_in_image_is_masked_only_beside_similar_face(monkeypatch, box, color, is_masked):
    image = np.full((480, 640, 3), color, np.uint8)
    image[100:131, 100:131] = 90, 120, 170
    monkeypatch.setattr(Detector, "detect", lambda *_: Detections([(100, 100, 130, 130), box], [0.99, 0.05]))
    masked, _ = find_still_faces(MaskSearch(load_model(FILE_MODEL)), image)
    assert len(masked) == 1 + is_masked
