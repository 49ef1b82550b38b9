"""Models, controls, the inspector and the blur switch."""

import threading

import cv2
import numpy as np
import pytest
from samples import write_video
from window_driver import find_color_positions, get_face_center_region, make_portrait

import sidelong
from sidelong import VIEW_COLORS
from sidelong.app.session.settings import Settings
from sidelong.app.sources.video import VideoFile


@pytest.fixture
def engine_ready(monkeypatch):
    """An event that blocks `warm_up` until it is set, as compilation does on a first run."""
    ready, warm_up = threading.Event(), sidelong.Detector.warm_up
    monkeypatch.setattr(sidelong.Detector, "warm_up", lambda self: ready.wait() and warm_up(self))
    yield ready
    ready.set()


def collect_results(driver):
    results, show_result = [], driver.session.on_result
    driver.session.on_result = lambda: (results.append(driver.session.result), show_result())
    return results


def test_video_plays_while_engine_compiles(engine_ready, open_window):
    driver = open_window()
    results = collect_results(driver)
    driver.press_keys("Ctrl+D")
    driver.wait_until(lambda: len(results) > 2)
    assert "compiling" in driver.window.viewport.progress_banner.notice.text
    engine_ready.set()
    driver.wait_for_result()
    assert not driver.window.viewport.progress_banner.isVisible()


def test_blur_shows_and_saves_nothing_until_engine_is_ready(engine_ready, open_window):
    driver = open_window(blur=True)
    results = collect_results(driver)
    driver.press_keys("Ctrl+D")
    driver.wait_until(lambda: driver.session.frame_source and driver.session.frame_source.slot.take(0))
    assert driver.window.viewport.canvas.result is None
    assert not driver.window.commands.snapshot.isEnabled() and not driver.window.commands.record.isEnabled()
    engine_ready.set()
    driver.wait_for_result()
    assert all(result.is_masked for result in results)


def test_every_frame_is_masked_once_blur_is_enabled(open_window):
    driver = open_window()
    driver.press_keys("Ctrl+D")
    driver.wait_for_result()
    results = collect_results(driver)
    driver.window.commands.blur.trigger()
    assert driver.window.viewport.canvas.result is None
    driver.wait_until(lambda: len(results) > 2)
    assert all(result.is_masked for result in results)


def test_blur_ignores_detector_limits_and_masks_face(open_window, portrait_file):
    driver = open_window(portrait_file, min_size=256, threshold=1.0, blur_style="solid")
    assert not driver.wait_for_result().faces
    driver.press_keys("B")
    assert not driver.wait_for_result(lambda result: result.is_masked).frame.image[get_face_center_region()].any()
    assert not driver.window.control_panel.sliders["threshold"].isEnabled()
    driver.press_keys("B")
    assert np.array_equal(driver.wait_for_result(lambda result: not result.is_masked).frame.image, make_portrait())


def test_blur_shape_and_image_are_applied_and_stored(open_window, portrait_file, tmp_path):
    (tmp_path / "red.png").write_bytes(cv2.imencode(".png", np.full((8, 8, 3), (0, 0, 255), np.uint8))[1])
    driver = open_window(portrait_file, blur=True, blur_style="solid")
    panel, center = driver.window.control_panel, get_face_center_region()
    rectangle = driver.wait_for_result().frame.image
    panel.shape_box.activated.emit(1)
    driver.wait_for_result(lambda result: not np.array_equal(result.frame.image, rectangle))
    panel.image_box.activated.emit(1)
    driver.accept_dialog(tmp_path / "red.png")
    driver.wait_for_result(lambda result: (result.frame.image[center] == (0, 0, 255)).all())
    driver.close()

    driver = open_window(portrait_file, blur=True, blur_style="solid")
    panel = driver.window.control_panel
    assert (driver.wait_for_result().frame.image[center] == (0, 0, 255)).all()
    assert (panel.shape_box.currentText(), panel.image_box.currentText()) == ("Ellipse", "red.png")
    panel.image_box.activated.emit(0)
    driver.wait_for_result(lambda result: not result.frame.image[center].any())


def test_missing_blur_image_is_reported_and_face_stays_masked(open_window, portrait_file):
    driver = open_window(blur=True, blur_style="solid", blur_image="missing.png")
    driver.wait_for_notice("missing.png")
    driver.open_source(portrait_file)
    assert not driver.wait_for_result().frame.image[get_face_center_region()].any()


def test_track_without_detection_stays_masked_while_paused(open_window, tmp_path):
    occluded, (left, top, right, bottom) = (
        make_portrait().copy(),
        sidelong.Detector().detect(make_portrait()).xyxy[0].astype(int),
    )
    head = occluded[max(top - 14, 0) : bottom + 4, left - 10 : right + 10]
    head[:] = head.mean((0, 1))
    path = write_video(tmp_path / "a.mp4", [make_portrait()] * 4 + [occluded], range(0, 200, 40))
    with VideoFile(path) as video:
        processor = Settings(blur=True, blur_style="solid").build_processor(sidelong.load_model())
        assert processor.process_frame(None, video.seek(1)).frame.image[get_face_center_region()].all()

    driver = open_window(path, blur=True, blur_style="solid")
    driver.wait_until(lambda: driver.session.processor and not driver.session.frame_source.is_playing)
    for index, key in enumerate(["Home", ".", ".", ".", "."]):
        driver.press_keys(key)
        last = driver.wait_for_result(lambda result, index=index: result.frame.index == index)
    driver.session.update_settings(blur_margin=0.3)
    assert not any(
        r.frame.image[get_face_center_region()].any()
        for r in (last, driver.wait_for_result(lambda result: result is not last))
    )


def test_sliders_apply_to_still_image_and_persist(open_window, portrait_file):
    driver = open_window(portrait_file)
    assert driver.wait_for_result().faces
    sliders = driver.window.control_panel.sliders
    for name in ("min_size", "max_roll"):
        sliders[name].slider.setValue(sliders[name].slider.maximum())
    driver.wait_for_result(lambda result: not result.faces)
    driver.close()

    reopened = open_window(portrait_file)
    assert not reopened.wait_for_result().faces
    assert reopened.window.control_panel.sliders["max_roll"].value_label.text() == "±180°"
    reopened.window.commands.reset_limits.trigger()
    reopened.wait_for_result(lambda result: len(result.faces))


def test_overlay_toggles_hide_annotations(open_window, portrait_file):
    driver = open_window(portrait_file)
    color = VIEW_COLORS[driver.wait_for_result().faces[0].view]
    for action in driver.window.commands.overlay_toggles:
        action.trigger()
    assert not len(find_color_positions(color, driver.grab_canvas()))


def test_model_loads_during_playback_and_corrupt_model_is_rejected(open_window, tmp_path):
    with (tmp_path / "mine.npz").open("wb") as file:
        sidelong.save_model(sidelong.load_model(), file)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "mine.npz").read_bytes()[:500])
    driver = open_window()
    driver.press_keys("Ctrl+D")
    driver.press_keys("Ctrl+L")
    driver.accept_dialog(tmp_path / "mine.npz")
    driver.wait_until(lambda: driver.window.control_panel.model_box.currentText() == "mine.npz")
    driver.drop_file(tmp_path / "cut.npz")
    assert driver.wait_for_notice().startswith(f"{tmp_path / 'cut.npz'}: ")
    assert driver.window.control_panel.model_box.currentText() == "mine.npz"
    assert driver.session.processor.detector.model.name == "mine"


def test_missing_stored_model_falls_back_to_default(open_window, portrait_file, tmp_path):
    driver = open_window(model=str(tmp_path / "gone.npz"))
    assert "gone.npz" in driver.wait_for_notice()
    driver.open_source(portrait_file)
    assert driver.wait_for_result().faces


def test_inspector_shows_counters_only_while_open(open_window, portrait_file):
    driver = open_window(portrait_file)
    assert driver.wait_for_result().inspection is None
    driver.press_keys("I")
    result, inspector = driver.wait_for_result(lambda result: result.inspection), driver.window.inspector_panel
    assert inspector.count_chart.values["windows"] > inspector.count_chart.values["faces"] == len(result.faces)
    assert inspector.time_chart.values and inspector.gallery.summaries
    assert not inspector.content.grab().isNull()
    driver.press_keys("I")
    driver.wait_for_result(lambda result: result.inspection is None)
