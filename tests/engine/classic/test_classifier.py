"""`CascadeClassifier`, alone and against a real OpenCV 4."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from classic_cascades import (
    CASCADE_KINDS,
    assert_matches_opencv4,
    evaluate_in_opencv4,
    make_random_cascade,
    write_xml_file,
)
from platforms import NOT_FOUND_MESSAGE
from random_models import generate_texture
from samples import PORTRAIT

from sidelong import CascadeClassifier, ModelError

DEBIAN_LBP = Path("/usr/share/opencv4/lbpcascades")
CALLS = [
    ("detectMultiScale", {}),
    ("detectMultiScale", {"scaleFactor": 1.3, "minNeighbors": 0, "flags": 2}),
    ("detectMultiScale", {"scaleFactor": 2, "minNeighbors": 1}),
    ("detectMultiScale", {"minSize": (30, 20), "maxSize": (60, 70)}),
    ("detectMultiScale", {"minSize": (41, 41), "maxSize": (41, 41), "minNeighbors": 0}),
    ("detectMultiScale", {"minSize": (900, 900), "maxSize": (0, 5), "minNeighbors": 0}),
    ("detectMultiScale", {"minNeighbors": 100_000}),
    ("detectMultiScale2", {"scaleFactor": 1.05, "minNeighbors": 2}),
    ("detectMultiScale2", {"scaleFactor": 1.5, "minNeighbors": 0}),
    ("detectMultiScale2", {"minNeighbors": 100_000}),
    ("detectMultiScale3", {"minNeighbors": 1, "outputRejectLevels": True}),
    ("detectMultiScale3", {"scaleFactor": 1.5, "minNeighbors": 0, "outputRejectLevels": True}),
    ("detectMultiScale3", {"minNeighbors": 100_000, "outputRejectLevels": True}),
]


@pytest.fixture
def classifier(tmp_path):
    return CascadeClassifier(write_xml_file(make_random_cascade("stumps", stages=(3,) * 7), tmp_path / "random.xml"))


def write_image(image, path):
    cv2.imwrite(str(path), image)
    return path


@pytest.mark.parametrize("kind", CASCADE_KINDS)
def test_classifier_matches_opencv_on_random_cascades(kind, tmp_path):
    file = write_xml_file(make_random_cascade(kind, stages=(3,) * 6), tmp_path / "random.xml")
    color = np.dstack([generate_texture(83, 131, seed) for seed in range(4)])
    images = generate_texture(121, 76), color, color[..., :3], generate_texture(10, 13), generate_texture(9, 50)
    paths = [write_image(image, tmp_path / f"{number}.png") for number, image in enumerate(images)]
    assert sum(assert_matches_opencv4([(file, path, *call) for path in paths for call in CALLS])) > 100


def test_classifier_matches_opencv_on_stock_cascades(tmp_path):
    files = [
        *sorted(Path(evaluate_in_opencv4("cv2.data.haarcascades")).glob("*.xml")),
        *sorted(DEBIAN_LBP.glob("*.xml")),
    ]
    image = write_image(PORTRAIT, tmp_path / "face.png")
    counts = assert_matches_opencv4([(file, image, *CALLS[1]) for file in files])
    assert len(files) >= 17 and np.count_nonzero(counts) >= 8
    sizes = evaluate_in_opencv4("[cv2.CascadeClassifier(file).getOriginalWindowSize() for file in given]", files[::8])
    assert [list(CascadeClassifier(file).getOriginalWindowSize()) for file in files[::8]] == sizes


def test_classifier_is_empty_until_loaded(tmp_path):
    classifier = CascadeClassifier()
    assert classifier.empty()
    with pytest.raises(ModelError, match="empty"):
        classifier.detectMultiScale(generate_texture(40, 40))
    with pytest.raises(ModelError, match=rf"gone\.xml: {NOT_FOUND_MESSAGE}"):
        classifier.load(tmp_path / "gone.xml")
    assert classifier.load(str(write_xml_file(make_random_cascade("lbp"), tmp_path / "a.xml"))) is True
    assert not classifier.empty() and classifier.getOriginalWindowSize() == (13, 10)


def test_classifier_returns_empty_tuple_without_detections(classifier):
    for image in np.zeros((50, 50), np.uint8), generate_texture(5, 5), np.zeros((0, 0, 3), np.uint8):
        assert classifier.detectMultiScale(image) == ()
        assert classifier.detectMultiScale2(image) == ((), ())
        assert classifier.detectMultiScale3(image, outputRejectLevels=True) == ((), (), ())


def test_boxes_do_not_depend_on_strides_threads_or_pickling(classifier):
    image = generate_texture(90, 140)
    expected = classifier.detectMultiScale(image, 1.1, 0)
    read_only = image.copy()
    read_only.flags.writeable = False
    layouts = read_only, np.asfortranarray(image), image.repeat(2, 1)[:, ::2], image[..., None], cv2.UMat(image)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda layout: classifier.detectMultiScale(layout, 1.1, 0), layouts))
    results.append(pickle.loads(pickle.dumps(classifier)).detectMultiScale(image, 1.1, 0))
    assert len(expected) > 10 and all(np.array_equal(result, expected) for result in results)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"image": None}, TypeError, "None"),
        ({"image": np.zeros((30, 30))}, TypeError, "float64"),
        ({"scaleFactor": 1}, ValueError, "scaleFactor must be finite and above 1, got 1"),
        ({"scaleFactor": float("nan")}, ValueError, "scaleFactor"),
        ({"scaleFactor": 1 + 1e-9}, ValueError, "scales"),
        ({"minSize": 30}, ValueError, "minSize must be \\(width, height\\), got 30"),
        ({"minNeighbors": 2.5}, TypeError, "integer"),
    ],
)
def test_classifier_names_invalid_argument(classifier, arguments, error, message):
    with pytest.raises(error, match=message):
        classifier.detectMultiScale(**{"image": generate_texture(30, 30)} | arguments)
