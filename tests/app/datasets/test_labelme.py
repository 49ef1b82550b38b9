import json

import numpy as np
import pytest
from samples import write_photo

from sidelong.app.datasets import read_labels
from sidelong.app.errors import MediaError

EXPECTED_BOX = [10, 20, 50, 60]


def make_shape(shape_type="rectangle", points=((10, 20), (50, 60)), **fields):
    return {"label": "cat", "points": points, "group_id": None, "shape_type": shape_type, "flags": {}} | fields


def write_sample(directory, shapes, stem="a", **fields):
    write_photo(directory / f"{stem}.jpg", np.zeros((100, 200, 3), np.uint8))
    content = {"shapes": shapes, "imagePath": f"{stem}.jpg", "imageData": None, "imageWidth": 200, "imageHeight": 100}
    (path := directory / f"{stem}.json").write_text(json.dumps(content | fields))
    return path


@pytest.mark.parametrize(
    "shapes",
    [
        [make_shape()],
        [make_shape(points=[[50, 60], [10, 20]])],
        [make_shape(points=[[50, 20], [10, 60]])],
        [make_shape(points=[[10, 60], [50, 20]])],
        [make_shape(points=[[10, 20], [50, 20], [50, 60], [10, 60]])],
        [make_shape("polygon", [[30, 20], [50, 60], [10, 40]])],
        [make_shape(None, [[30, 20], [50, 60], [10, 40]])],
        [make_shape("circle", [[30, 40], [42, 56]])],
        [make_shape(points=[[10, 20], [20, 30]], group_id=0), make_shape(points=[[40, 40], [50, 60]], group_id=0)],
        [make_shape(), make_shape("point", [[15, 25]], label="eye"), make_shape(label="_background_")],
    ],
)
def test_shapes_yield_bounding_box(tmp_path, shapes):
    path = write_sample(tmp_path, shapes)
    assert read_labels(path)[0].xyxy.tolist() == read_labels(tmp_path)[0].xyxy.tolist() == [EXPECTED_BOX]


def test_directory_includes_nested_renamed_and_empty_samples(tmp_path):
    write_sample(tmp_path, [make_shape(), make_shape(label="dog")], imagePath="C:\\photos\\old name.jpg")
    write_sample(tmp_path / "more", [], "b", imagePath="..\\more\\b.jpg")
    (tmp_path / "notes.json").write_text("[]")
    images = read_labels(tmp_path, "cat")
    assert [(image.path.stem, image.xyxy.tolist()) for image in images] == [("a", [EXPECTED_BOX]), ("b", [])]


def test_ignore_label_and_flags_mark_ignored_boxes(tmp_path):
    write_sample(tmp_path, [make_shape(), make_shape(label="__ignore__"), make_shape(flags={"difficult": True})])
    assert read_labels(tmp_path)[0].ignore.tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (make_shape(points=[[1, 2]]), "shape 2: a shape needs at least 2 points, got 1"),
        (make_shape(points=[[5, 5], [5, 9]]), "shape 2: the box is empty"),
        (make_shape(points=[[5, "x"], [9, 9]]), "shape 2: 'x' is not a plain number"),
        ({"label": "cat"}, "shape 2: 'points' is missing"),
    ],
)
def test_error_names_file_and_shape(tmp_path, shape, message):
    write_sample(tmp_path, [make_shape(), shape])
    with pytest.raises(MediaError, match=f"a.json: {message}"):
        read_labels(tmp_path)
