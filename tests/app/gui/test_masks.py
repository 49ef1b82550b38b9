"""With Blur on, the window shows the masks that it exports."""

import threading

import numpy as np
import pytest
from samples import write_video
from window_driver import make_portrait

from sidelong import load_model
from sidelong.app.masks.building import VideoMaskBuilder
from sidelong.app.masks.search import FILE_MODEL, LIVE_MODEL
from sidelong.app.session.settings import Settings
from sidelong.app.sources.video import VideoFile


@pytest.fixture
def video(tmp_path):
    """The face appears in frame 2, so only a search of the whole file masks frame 1."""
    images = [np.full_like(make_portrait(), 128)] * 2 + [make_portrait()] * 4
    return write_video(tmp_path / "talk.mp4", images)


def test_preview_matches_export(open_window, video, tmp_path):
    driver = open_window(video, blur=True, blur_style="solid")
    driver.wait_for_result()
    driver.wait_until(lambda: not driver.session.is_playing)
    driver.session.start_export(tmp_path / "hidden.mp4")
    driver.wait_for_notice("Exported")
    with VideoFile(tmp_path / "hidden.mp4") as exported:
        for frame in list(exported.read_frames())[1:4]:
            driver.session.player.seek(frame.time)
            preview = driver.wait_for_result(lambda result, index=frame.index: result.frame.index == index)
            assert len(preview.faces) == 1 and abs(preview.frame.image.astype(int) - frame.image).mean() < 4


def test_playback_waits_for_search(open_window, video, monkeypatch):
    may_search, search_frames = threading.Event(), VideoMaskBuilder.search_frames
    monkeypatch.setattr(VideoMaskBuilder, "search_frames", lambda self: may_search.wait() and search_frames(self))
    driver = open_window(video, blur=True, loop=True)
    try:
        driver.wait_until(lambda: driver.session.file_masks and not driver.session.is_playing)
        assert "Searching for faces" in driver.window.viewport.progress_banner.notice.text
        assert driver.window.viewport.canvas.result is None
    finally:
        may_search.set()
    assert driver.wait_for_result().is_masked and driver.session.is_playing


@pytest.mark.parametrize(
    ("blur_model", "is_live", "expected"),
    [(None, False, FILE_MODEL), (None, True, LIVE_MODEL), ("floatboost", False, "floatboost")],
)
def test_shown_model_masks_only_if_flag_named_it(blur_model, is_live, expected):
    settings = Settings(model="floatboost", blur=True, blur_model=blur_model)
    assert settings.build_processor(load_model("floatboost"), is_live=is_live).search.model.name == expected


def test_named_weak_model_gets_leak_warning(open_window, portrait_file):
    driver = open_window(portrait_file, model="floatboost", blur_model="floatboost", blur=True)
    driver.wait_for_result()
    assert "its masks will leak" in driver.window.viewport.progress_banner.notice.text
