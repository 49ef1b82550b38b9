import numpy as np
import pytest
from samples import write_photo

from sidelong.app.datasets import EVALUATION_SPLITS, TRAINING_SPLITS, read_dataset, read_labels
from sidelong.app.errors import MediaError

BOX = "0 0.6 0.4 0.2 0.4"
EXPECTED_BOX = [100, 20, 140, 60]
LANDMARKS = ["0.56 0.33", "0.64 0.33", "0.6 0.42", "0.57 0.5", "0.63 0.5"]
QUADRILATERAL = "0 0.6 0.2 0.7 0.4 0.6 0.6 0.5 0.4"


def write_sample(root, name, rows=BOX):
    """Write the 200 × 100 image `name`, and its label file unless `rows` is None."""
    write_photo(root / f"{name}.jpg", np.zeros((100, 200, 3), np.uint8))
    if rows is not None:
        (label_file := root / f"{name.replace('images', 'labels')}.txt").parent.mkdir(parents=True, exist_ok=True)
        label_file.write_text(rows)


def read_boxes(path):
    return [(image.path.stem, image.xyxy.round().tolist()) for image in read_labels(path)]


@pytest.mark.parametrize("has_config", [False, True])
@pytest.mark.parametrize(
    "row",
    [
        pytest.param(f"{BOX} 0.93", id="confidence"),
        pytest.param(f"{BOX} 17", id="track id"),
        pytest.param(f"{BOX} 0.93 1", id="confidence and track id 1"),
        pytest.param(f"{BOX} 0.93 17", id="confidence and track id"),
        pytest.param(f"{BOX} 17 0.93", id="track id and confidence"),
        pytest.param(f"{BOX} {' '.join(LANDMARKS)}", id="keypoints"),
        pytest.param(f"{BOX} {' '.join(LANDMARKS[:2])}", id="two keypoints"),
        pytest.param(f"{BOX} {' '.join(LANDMARKS)} 0.93 4", id="keypoints, confidence and track id"),
        pytest.param(f"{BOX} {' 2 '.join(LANDMARKS[:4])} 2", id="visibility 2"),
        pytest.param(f"{BOX} {' 1 '.join(LANDMARKS[:4])} 1", id="visibility 1"),
        pytest.param(f"{BOX} {' 0.97 '.join(LANDMARKS[:4])} 0.97", id="keypoint confidences"),
        pytest.param(BOX + " -1" * 10, id="missing landmarks"),
        pytest.param(BOX + " -0.005 -0.01" * 5, id="missing landmarks, normalized"),
        pytest.param(f"{BOX} {' '.join(LANDMARKS[:3])} 0 0 0 0", id="zeroed landmarks"),
        pytest.param(QUADRILATERAL, id="oriented box"),
        pytest.param(f"{QUADRILATERAL} 0.93", id="polygon and confidence"),
        pytest.param(f"{QUADRILATERAL} 0.93 5", id="polygon, confidence and track id"),
        pytest.param("0 0.5 0.2 0.7 0.3 0.55 0.6", id="triangle"),
    ],
)
def test_row_yields_box_of_object(tmp_path, row, has_config):
    write_sample(tmp_path, "a", row)
    if has_config:
        (tmp_path / "data.yaml").write_text("names: [face]")
    assert read_boxes(tmp_path) == [("a", [EXPECTED_BOX])]


def test_missing_landmarks_among_polygons_leave_box(tmp_path):
    write_sample(tmp_path, "a", "\n".join([QUADRILATERAL, QUADRILATERAL, BOX, BOX + " -1" * 10]))
    assert read_boxes(tmp_path) == [("a", [EXPECTED_BOX] * 4)]


def test_kpt_shape_overrides_inference(tmp_path):
    write_sample(tmp_path, "images/a", f"{BOX} 0.1 0.9 0.9 0.9")
    (tmp_path / "classes.txt").write_text("face")
    (tmp_path / "data.yaml").write_text("names: [face]\nkpt_shape: [2, 2]")
    assert read_boxes(tmp_path) == read_boxes(tmp_path / "images") == [("a", [EXPECTED_BOX])]


@pytest.mark.parametrize("has_polygons", [False, True])
@pytest.mark.parametrize("position_range", [(0.2, 0.8), (0.48, 0.52)], ids=["scattered", "centered"])
def test_layout_is_inferred_for_random_objects(tmp_path, has_polygons, position_range):
    rng, rows, expected = np.random.default_rng(0), [], []
    for _ in range(40):
        center, size = rng.uniform(*position_range, 2), rng.uniform(0.1, 0.4, 2)
        if has_polygons:
            angles = rng.uniform(0, 7) + np.linspace(0, 2 * np.pi, 7, endpoint=False)
            points = center + size / 2 * np.c_[np.cos(angles), np.sin(angles)] * rng.uniform(0.6, 1, (7, 1))
            expected.append([*points.min(0), *points.max(0)])
        else:
            points = np.vstack([center, size, center + size * rng.uniform(-0.4, 0.4, (5, 2))])
            expected.append([*(center - size / 2), *(center + size / 2)])
        rows.append(" ".join(map(str, [0, *points.ravel()])))
    write_sample(tmp_path, "a", "\n".join(rows))
    np.testing.assert_allclose(read_labels(tmp_path)[0].xyxy, np.multiply(expected, [200, 100] * 2), atol=1e-3)


@pytest.mark.parametrize(
    ("config_directory", "fields"),
    [
        ("set", "train: images/train\nval: images/val\ntest:"),
        ("set", "path: .\ntrain: [images/train, images/val]\nval: ./images/val\ntest: images/unlabelled"),
        ("set", "train: ../images/train\nval: ../images/val\ntest: ../images/absent"),
        ("set", "path: set\ntrain: images/train\nval: images/val"),
        ("set", "path: /content/datasets/faces\ntrain: images/train\nval: images/val"),
        ("set", "train: D:\\faces\\images\\train\nval: D:\\faces\\images\\val"),
        ("set", "train: [images/train, images/val]\nval: ../valid/images\nroboflow: {version: 1}"),
        ("set", "train: train.txt\nval: images/val"),
        ("configs", "path: ../set\ntrain: images/train\nval: images/val"),
        ("configs", "path: {root}/set\ntrain: train.txt\nval: images/val"),
    ],
)
def test_data_yaml_selects_splits(tmp_path, config_directory, fields):
    for name in ("train/a", "val/b", "undeclared/c"):
        write_sample(tmp_path, f"set/images/{name}")
    write_sample(tmp_path, "set/images/unlabelled/d", None)
    (tmp_path / "set/train.txt").write_text("./images/train/a.jpg\n")
    (config := tmp_path / config_directory / "data.yaml").parent.mkdir(exist_ok=True)
    config.write_text(f"names: [face]\n{fields}".replace("{root}", str(tmp_path)))
    assert read_boxes(config) == read_boxes(config.parent) == [("a", [EXPECTED_BOX]), ("b", [EXPECTED_BOX])]
    assert read_boxes(tmp_path / "set/images/val") == [("b", [EXPECTED_BOX])]


@pytest.mark.parametrize(
    ("keys", "split_names", "expected"),
    [
        ("train val test", TRAINING_SPLITS, "train"),
        ("test train val", EVALUATION_SPLITS, "val"),
        ("train valid test", EVALUATION_SPLITS, "valid"),
        ("train test", EVALUATION_SPLITS, "test"),
    ],
)
def test_only_preferred_split_is_read(tmp_path, keys, split_names, expected):
    for key in keys.split():
        write_sample(tmp_path, f"images/{key}/{key}")
    (tmp_path / "data.yaml").write_text("names: [Cat]\n" + "\n".join(f"{key}: images/{key}" for key in keys.split()))
    for path in (tmp_path, tmp_path / "data.yaml"):
        images, class_name, split = read_dataset(path, None, split_names)
        assert ([image.path.stem for image in images], class_name, split) == ([expected], "Cat", expected)


@pytest.mark.parametrize(
    ("fields", "message"), [("", "has no val split, only train"), ("test: images/test", "test contains no images")]
)
def test_train_split_is_never_a_fallback_for_evaluation(tmp_path, fields, message):
    write_sample(tmp_path, "images/train/a")
    write_sample(tmp_path, "images/test/b", None)
    (tmp_path / "data.yaml").write_text(f"names: [face]\ntrain: images/train\n{fields}")
    with pytest.raises(MediaError, match=message):
        read_dataset(tmp_path, None, EVALUATION_SPLITS)
    assert len(read_dataset(tmp_path / "images/train", None, EVALUATION_SPLITS).images) == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("val: images/absent", "data.yaml: val: there is no directory or file 'images/absent'"),
        ("val: images/unlabelled", "data.yaml: val contains no images with YOLO label files"),
        ("val: val.txt", "val.txt: line 1: there is no file 'absent.jpg'"),
        ("val: {a: b}", "data.yaml: val: "),
    ],
)
def test_invalid_split_is_rejected(tmp_path, fields, message):
    write_sample(tmp_path, "images/train/a")
    write_sample(tmp_path, "images/unlabelled/b", None)
    (tmp_path / "val.txt").write_text("absent.jpg")
    (tmp_path / "data.yaml").write_text(f"names: [face]\ntrain: images/train\n{fields}")
    with pytest.raises(MediaError, match=message):
        read_labels(tmp_path / "data.yaml")
