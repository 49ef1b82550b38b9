"""The contract of `Detector`, for any model."""

import gc
import pickle
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import numpy as np
import pytest
from random_models import create_random_model, generate_texture
from waiting import WAIT_TIMEOUT

from sidelong import MAX_PIXELS, Detections, Detector, Tracker, blur, crops, draw
from sidelong.concurrency import map_in_threads

GRAY = generate_texture(75, 101)
COLOR = np.dstack([generate_texture(75, 101, seed) for seed in range(3)])


@pytest.fixture(scope="module", params=[0, 2], ids=["boosted", "with networks"])
def model(request):
    return create_random_model(request.param)


@pytest.fixture
def detector(model):
    return Detector(model, threshold=0, threads=1)


def test_detections_are_sorted_and_clipped(detector):
    faces = detector.detect(GRAY)
    assert len(faces) > 5 and (np.diff(faces.score) <= 0).all() and 0 <= faces.score[-1] <= faces.score[0] <= 1
    assert (faces.xyxy >= 0).all() and (faces.xyxy[:, 2:] <= (101, 75)).all()
    assert (faces.xyxy[:, 2:] > faces.xyxy[:, :2]).all()
    assert (faces.landmarks is None) == (faces.pitch is None) == (not detector.model.networks)


@pytest.mark.parametrize("image", [GRAY, COLOR], ids=["gray", "color"])
@pytest.mark.parametrize(
    "relayout",
    [
        lambda image: np.frombuffer(image.tobytes(), np.uint8).reshape(image.shape),
        lambda image: image.repeat(2, 0).repeat(3, 1)[::2, ::3],
        lambda image: np.flip(np.flip(image).copy()),
        lambda image: np.concatenate([image, image], 1)[:, 101:],
        np.asfortranarray,
    ],
    ids=["read-only", "strided", "backwards", "cropped", "Fortran"],
)
def test_strides_do_not_change_detections(detector, image, relayout):
    assert detector.detect(relayout(image)) == detector.detect(image)


def test_color_image_equals_its_grayscale(detector):
    gray = cv2.cvtColor(COLOR, cv2.COLOR_BGR2GRAY)
    for image in COLOR, np.dstack([COLOR, GRAY]), gray[..., None]:
        assert detector.detect(image) == detector.detect(gray)


@pytest.mark.parametrize("shape", [(0, 0), (0, 9, 3), (9, 0, 4), (1, 1), (1, 1, 3), (1, 999), (999, 2, 4)])
@pytest.mark.parametrize("threads", [1, 2])
def test_image_smaller_than_a_face_has_no_detections(model, shape, threads):
    detector, image = Detector(model, threshold=0, threads=threads), np.zeros(shape, np.uint8)
    assert detector.detect(image).xyxy.shape == (0, 4)
    assert detector.inspect(image).faces == detector.detect(image)


@pytest.mark.parametrize(
    ("image", "error", "message"),
    [
        (None, TypeError, "failed cv2.imread"),
        ("team.jpg", TypeError, "is a str: pass a uint8 array"),
        (GRAY / 255, TypeError, "float64: pass a uint8 array"),
        (GRAY.astype(np.uint16), TypeError, "from 0 to 255"),
        (GRAY[0], ValueError, r"shape \(101,\): pass"),
        (COLOR[..., :2], ValueError, r"shape \(75, 101, 2\): pass"),
        (COLOR[None], ValueError, r"shape \(1, 75, 101, 3\): pass"),
        (np.broadcast_to(np.uint8(0), (2, MAX_PIXELS)), ValueError, "the limit is"),
    ],
)
def test_invalid_image_error_names_the_expected_format(image, error, message):
    detector = Detector(create_random_model())
    renderers = (partial(render, faces=Detections.empty()) for render in (blur, crops, draw))
    for call in detector.detect, detector.inspect, partial(Tracker(detector).update, time=0), *renderers:
        with pytest.raises(error, match=message):
            call(image)


def test_replace_changes_only_named_arguments(model):
    detector = Detector(model, min_size=20, max_roll=100)
    assert repr(detector.replace(threshold=0.1)) == repr(Detector(model, min_size=20, max_roll=100, threshold=0.1))


def test_unreferenced_model_is_freed():
    detector = Detector(create_random_model(networks=2), threshold=0)
    tracker = Tracker(detector)
    assert all(len(tracker.seen) for _ in map(tracker.update, [GRAY] * 2, (0, 0.03), strict=True))
    parts = [weakref.ref(part) for part in (detector.model, *detector.model.levels)]
    del detector, tracker
    gc.collect()
    assert not any(part() for part in parts)


@pytest.mark.parametrize(
    ("name", "value"),
    [("min_size", 2), ("max_size", 3), ("threshold", 50), ("threshold", "0.5"), ("max_roll", np.nan), ("threads", 0)],
)
def test_invalid_argument_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} is {value!r}; it must be"):
        Detector(create_random_model(), **{name: value})


def test_threshold_only_filters(model, detector):
    unfiltered = detector.detect(GRAY)
    for threshold in (*unfiltered.score[[1, len(unfiltered) // 2]].tolist(), 1):
        assert Detector(model, threshold=threshold).detect(GRAY) == unfiltered[unfiltered.score >= threshold]


def test_boxes_respect_size_limits(model):
    faces = Detector(model, min_size=30, max_size=40, threshold=0).detect(generate_texture(300, 300))
    unclipped = faces.xyxy[((faces.xyxy > 0) & (faces.xyxy < 300)).all(1)]
    sizes = np.sqrt((unclipped[:, 2:] - unclipped[:, :2]).prod(1))
    assert len(sizes) and sizes.min() >= 30 * 0.8 and sizes.max() <= 40 / 0.75


def test_pickled_detector_gives_equal_detections(model):
    detector = Detector(model, min_size=20, threshold=0.1, max_roll=100)
    copy = pickle.loads(pickle.dumps(detector))
    assert repr(copy) == repr(detector) and copy.detect(GRAY) == detector.detect(GRAY)


def test_detections_do_not_depend_on_thread_count(model):
    image = generate_texture(501, 603)  # large enough to be split across threads
    expected, *threaded = (Detector(model, threshold=0, threads=threads).detect(image) for threads in (1, 2, 7))
    assert len(expected) and threaded == [expected, expected]


def test_detector_is_thread_safe(model):
    detector = Detector(model, threshold=0, threads=2)
    images = [generate_texture(60 + 80 * seed, 500, seed) for seed in range(6)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(detector.detect, 2 * images)) == 2 * [detector.detect(image) for image in images]


def test_inspect_equals_detect_and_counts_decrease(detector):
    inspection = detector.inspect(GRAY)
    assert inspection.faces == detector.detect(GRAY)
    assert inspection.passed["windows"] > inspection.passed["level 2"] > inspection.passed["faces"]


@pytest.mark.parametrize("failing_thread", ["MainThread", "sidelong"])
def test_map_in_threads_raises_first_error_and_sets_stop_event(failing_thread):
    barrier, stop_event = threading.Barrier(2), threading.Event()

    def run_job(_):
        barrier.wait(WAIT_TIMEOUT)
        if threading.current_thread().name.startswith(failing_thread):
            raise ValueError("the cause")
        stop_event.wait(WAIT_TIMEOUT)
        raise RuntimeError("only its effect")

    with pytest.raises(ValueError, match="the cause"):
        map_in_threads(run_job, range(2), 2, stop_event)
    assert stop_event.is_set()


LATE_THREAD_PROGRAM = """
import numpy, sidelong, threading

def detect_faces():
    print(len(sidelong.Detector(threads=2).detect(numpy.zeros((720, 1280), numpy.uint8))))

{before_exit}
threading.Thread(target=lambda: (threading.main_thread().join(), detect_faces())).start()
"""


@pytest.mark.parametrize(("before_exit", "expected"), [("", "0\n"), ("detect_faces()", "0\n0\n")])
def test_detect_works_after_the_main_thread_exits(before_exit, expected):
    program = LATE_THREAD_PROGRAM.format(before_exit=before_exit)
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=WAIT_TIMEOUT)
    assert (result.stdout, result.stderr) == (expected, "")
