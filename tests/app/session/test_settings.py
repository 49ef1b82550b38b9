from dataclasses import replace

import pytest

import sidelong
from sidelong import Overlay
from sidelong.app.session.settings import FILE_KEYS, Settings, parse_settings, serialize_settings


def test_settings_round_trip():
    values = {"overlay": Overlay(score=False), "resolution": (640, 480), "recent_sources": ("a",), "blur": True}
    texts = serialize_settings(values | {"model": None})
    assert texts.keys() == {"overlay", "resolution", "recent", "blur", "model"}
    assert parse_settings(texts) == replace(Settings(), **values)


def test_every_field_but_those_set_by_flags_has_a_file_key():
    assert vars(Settings()).keys() - {name for name, _ in FILE_KEYS.values()} == {
        "threads",
        "blur_model",
        "blur_limits",
    }


@pytest.mark.parametrize("text", ["", "{", "NaN", "-5", '{"a": 1}', "[[]]", None])
def test_invalid_value_gives_default(text):
    assert parse_settings(dict.fromkeys([*FILE_KEYS, "unknown"], text)) == Settings()


def test_size_limits_are_clamped_to_model_range():
    detector = Settings(min_size=1, max_size=2).build_processor(sidelong.load_model()).detector
    assert detector.min_size == detector.max_size > 2
