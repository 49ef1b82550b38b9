"""The bundled models' behavior, on faces that they were not trained on."""

from importlib.resources import files

import cv2
import numpy as np
import pytest
from scenes import EYES, FRONTAL, PROFILE, create_background, get_centers, get_sizes, paste_face

from sidelong import Detector, load_model
from sidelong.training import parse_recipe

multi_view_models = pytest.mark.parametrize("model", ["hybrid", "floatboost"])


def test_default_model_is_hybrid():
    assert Detector().model.name == "hybrid"


@multi_view_models
def test_recipe_matches_model(model):
    recipe = parse_recipe((files("sidelong.models") / f"{model}.toml").read_text("utf-8"))
    loaded = load_model(model)
    assert (loaded.window, loaded.object_size, len(loaded.boosted_levels)) == (
        recipe.window,
        recipe.object_size,
        len(recipe.levels),
    )
    assert [network.patch_size for network in loaded.networks] == [network.patch_size for network in recipe.networks]


@multi_view_models
@pytest.mark.parametrize("size", [26, 34, 48, 67, 95, 140, 200])
def test_face_of_any_size_gets_one_box(model, size):
    faces = Detector(model).detect(paste_face(create_background(480, 360), 230, 170, size))
    assert get_sizes(faces) == pytest.approx([size], rel=0.2)
    assert abs(get_centers(faces) - (230, 170)).max() < 0.12 * size
    assert faces.view.tolist() == ["frontal"]


@multi_view_models
@pytest.mark.parametrize("roll", [-45, -30, 30, 45])
def test_rotated_face_is_detected_with_its_roll(model, roll):
    assert Detector(model).detect(paste_face(create_background(), 160, 120, 70, roll)).roll == pytest.approx(
        [roll], abs=18
    )


def test_view_is_relative_to_the_image():
    frame = paste_face(create_background(), 160, 120, 60, portrait=PROFILE)
    assert Detector().detect(frame).view.tolist() == ["right"]
    assert Detector().detect(frame[:, ::-1]).view.tolist() == ["left"]


@pytest.mark.parametrize("roll", range(-165, 180, 30))
def test_roll_and_landmarks_are_correct_at_any_rotation(roll):
    (face,) = Detector(max_roll=180, threshold=0.6).detect(paste_face(create_background(), 160, 120, 70, roll))
    assert abs((face.roll - roll + 180) % 360 - 180) < 10
    eyes = (EYES - FRONTAL[1]) @ (1, 1j) * 70 / FRONTAL[2] * np.exp(1j * np.radians(roll)) + (160 + 120j)
    assert abs(face.landmarks[:2] @ (1, 1j) - eyes).max() < 6


@multi_view_models
@pytest.mark.parametrize(("x", "y"), [(22, 120), (298, 120), (160, 25), (160, 208)])
def test_truncated_face_is_detected_and_clipped(model, x, y):
    faces = Detector(model, threshold=0.5).detect(paste_face(create_background(), x, y, 70))
    assert (abs(get_centers(faces) - (x, y)).max(1) < 15).sum() == 1
    assert (faces.xyxy >= 0).all()
    assert (faces.xyxy <= (320, 240, 320, 240)).all()


@pytest.mark.parametrize("size", [240, 300])
def test_face_larger_than_the_frame_is_detected_once(size):
    faces = Detector().detect(paste_face(create_background(), 160, 110, size))
    assert len(faces) == 1
    assert get_sizes(faces)[0] > 200


@multi_view_models
def test_every_face_of_a_crowd_is_detected(model):
    crowd = np.tile(paste_face(create_background(48, 56), 24, 28, 32), (15, 20, 1))
    assert len(Detector(model).detect(crowd)) == 300


@pytest.mark.parametrize(
    ("center", "axes", "gray"),
    [((160, 144), (33, 22), 220), ((160, 106), (31, 8), 15), ((188, 135), (18, 40), 170)],
    ids=["mask", "dark glasses", "hand"],
)
def test_occluded_face_is_detected(center, axes, gray):
    frame = cv2.ellipse(paste_face(create_background(), 160, 120, 70), center, axes, 0, 0, 360, (gray,) * 3, -1)
    assert len(Detector().detect(frame)) == 1


@multi_view_models
def test_background_has_no_detections(model):
    noise = np.random.default_rng(0).integers(0, 256, (480, 640), np.uint8)
    for image in np.zeros((480, 640), np.uint8), noise, *(create_background(seed=seed) for seed in range(5)):
        assert not len(Detector(model).detect(image))


@multi_view_models
def test_size_limits_select_faces(model):
    frame = paste_face(paste_face(create_background(480, 360), 330, 180, 120), 80, 180, 40)
    assert get_sizes(Detector(model, min_size=70).detect(frame)) == pytest.approx([120], rel=0.2)
    assert get_sizes(Detector(model, max_size=70).detect(frame)) == pytest.approx([40], rel=0.2)
