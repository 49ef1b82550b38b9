import pytest
from window_driver import find_color_positions, make_portrait

from sidelong import VIEW_COLORS
from sidelong.app.sources.camera import list_cameras


def test_camera_menu_opens_camera_and_status_bar_shows_mode(fake_camera, open_window):
    driver = open_window()
    cameras, source = driver.window.menu_bar.camera_menu, driver.window.status_bar.source_label
    driver.trigger_menu_item(cameras, list_cameras()[0])
    driver.wait_until(lambda: "640 × 480 at 30 frames/s" in source.text())
    driver.trigger_menu_item(cameras, "320 × 240")
    driver.wait_until(lambda: "320 × 240 at 30 frames/s" in source.text())
    driver.trigger_menu_item(cameras, list_cameras()[0])
    assert driver.session.pending_source is None and driver.session.settings.recent_sources == ()


def test_preview_and_boxes_are_mirrored(fake_camera, open_window):
    fake_camera.set_frames(make_portrait())
    driver = open_window(0)
    driver.wait_for_result()
    driver.press_keys("Space")
    face = driver.wait_for_result(lambda result: result.is_still).faces[0]
    left, _, right, _ = face.xyxy / 640
    mirrored = driver.grab_canvas()
    driver.press_keys("M")
    plain = driver.grab_canvas()
    assert find_color_positions(VIEW_COLORS["frontal"], plain)[:, 0].min() == pytest.approx(left, abs=0.01)
    assert find_color_positions(VIEW_COLORS["frontal"], mirrored)[:, 0].min() == pytest.approx(1 - right, abs=0.01)
    assert (mirrored[-5, ::-1] == plain[-5]).all()


@pytest.mark.parametrize("state", ["busy", "forbidden"])
def test_unavailable_camera_is_retried(fake_camera, open_window, state):
    fake_camera.set_device_state(state)
    assert list(list_cameras()) == [0]
    driver = open_window(0)
    assert state in driver.window.viewport.error_banner.notice.text
    fake_camera.set_device_state("working")
    driver.wait_for_result()
    driver.wait_until(lambda: not driver.window.viewport.error_banner.isVisible())


def test_unavailable_camera_does_not_replace_current_source(fake_camera, open_window):
    driver = open_window(0)
    frame_source = driver.session.frame_source
    driver.open_source(7)
    assert driver.wait_for_notice() == "Camera 7: not connected"
    assert driver.session.frame_source is frame_source


@pytest.mark.parametrize("state", ["unplugged", "stalled"])
def test_lost_camera_is_reported_and_window_stays_responsive(fake_camera, open_window, state):
    driver = open_window(0)
    driver.wait_for_result()
    fake_camera.set_device_state(state)
    assert state in driver.wait_until(lambda: driver.window.viewport.error_banner.notice).text
    driver.press_keys("B")
    driver.wait_for_result(lambda result: result.is_masked)
    assert driver.window.close()
