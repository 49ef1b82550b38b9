"""Files saved by the first release load completely in every later one. The files in `format-1` are never changed."""

import io
import json
import shutil
import tomllib
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from PyQt6.QtCore import QSettings
from PyQt6.QtWidgets import QWidget

from sidelong import Detector, load_model, save_model
from sidelong.app.gui.settings_store import SettingsStore
from sidelong.training import parse_recipe

FIXTURE_DIRECTORY = Path(__file__).with_name("format-1")


def assert_fields_match(loaded, stored):
    """A later version may have more fields than were stored."""
    if isinstance(stored, dict):
        names = {field.metadata.get("key", field.name): field.name for field in fields(loaded)}
        for key in stored:
            assert_fields_match(getattr(loaded, names[key]), stored[key])
    elif isinstance(stored, list):
        for part, entry in zip(loaded, stored, strict=True):
            assert_fields_match(part, entry)
    else:
        assert loaded == stored


@pytest.mark.parametrize("name", ["boosted", "stages"])
def test_model_loads_completely_and_gives_equal_detections(name):
    model = load_model(FIXTURE_DIRECTORY / f"{name}.npz")
    added_keys = {"dense": [], "class": "face"}
    save_model(model, file := io.BytesIO())
    with np.load(FIXTURE_DIRECTORY / f"{name}.npz") as expected, np.load(io.BytesIO(file.getvalue())) as saved:
        assert json.loads(saved["header"].tobytes()) == json.loads(expected["header"].tobytes()) | added_keys
        assert all(np.array_equal(saved[key], expected[key]) for key in expected.keys() - {"header", "format"})
    faces = Detector(model, threshold=0).detect(np.load(FIXTURE_DIRECTORY / "image.npy"))
    with np.load(FIXTURE_DIRECTORY / "found.npz") as expected:
        for column in "xyxy", "score", *model.outputs:
            np.testing.assert_allclose(getattr(faces, column), expected[f"{name}.{column}"], rtol=1e-4, atol=1e-3)


def test_recipe_loads_completely():
    text = (FIXTURE_DIRECTORY / "recipe.toml").read_text()
    assert_fields_match(parse_recipe(text), tomllib.loads(text))


def test_window_settings_load_completely(qtbot, tmp_path):
    shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "sidelong")
    QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, str(tmp_path))
    stored = {
        "model": "floatboost",
        "threshold": 0.25,
        "min_size": 30,
        "max_size": 400,
        "max_roll": 90,
        "blur_style": "solid",
        "blur_margin": 0.5,
        "overlay": dict.fromkeys(["box", "roll", "landmarks", "view", "score", "track_id"], False),
        "resolution": [1280, 720],
        "theme": "dark",
        "output_directory": "C:\\Zoë, Ünal",
        "recent_sources": ["a b.mp4", "猫.jpg"],
        **dict.fromkeys(["blur", "loop", "show_inspector"], True),
        **dict.fromkeys(["keep_audio", "mirror", "show_controls"], False),
    }
    assert_fields_match(SettingsStore().load_settings(), stored)
    qtbot.addWidget(widget := QWidget())
    assert widget.restoreGeometry(SettingsStore().load_geometry()) and (widget.width(), widget.height()) == (640, 420)
