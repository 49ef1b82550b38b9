"""Sources, playback and appearance."""

import os
import sys

import cv2
import pytest
from PyQt6.QtCore import QPoint, Qt
from PyQt6.QtGui import QAction
from PyQt6.QtTest import QTest
from PyQt6.QtWidgets import QLabel
from samples import decode_frame_number, make_numbered_image, write_numbered_video
from servers import PASSWORD, HttpHandler, MockServer
from window_driver import find_color_positions, make_portrait

from sidelong import VIEW_COLORS

TIMESTAMPS_MS = [0, 40, 80, 200, 210, 220, 400, 440, 480, 520, 560, 600]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_numbered_video(tmp_path_factory.mktemp("window") / "uneven.mp4", TIMESTAMPS_MS)


def wait_for_still_frame(driver, number):
    driver.wait_for_result(lambda result: decode_frame_number(result.frame.image) == number and result.is_still)


def test_welcome_page_opens_demo_with_tracking_and_statistics(open_window):
    driver = open_window()
    assert driver.window.viewport.welcome_page.isVisible()
    assert not driver.window.commands.snapshot.isEnabled()
    driver.press_keys("Ctrl+D")
    assert driver.wait_for_result(lambda result: len(result.faces) and not result.is_still).faces.track_id is not None
    assert not driver.window.viewport.welcome_page.isVisible()
    statistics = driver.window.status_bar.statistics_label
    driver.wait_until(lambda: "FPS" in statistics.text() and "detection" in statistics.text())
    driver.press_keys("Ctrl+W")
    assert driver.window.viewport.welcome_page.isVisible()


def test_canvas_paints_box_on_face_in_view_color(open_window, portrait_file):
    driver = open_window(portrait_file)
    face = driver.wait_for_result().faces[0]
    positions = find_color_positions(VIEW_COLORS[face.view], driver.grab_canvas())
    assert positions[:, 0].min() == pytest.approx(face.xyxy[0] / 160, abs=0.01)
    assert positions[:, 1].max() == pytest.approx(face.xyxy[3] / 120, abs=0.01)
    assert not driver.window.playback_bar.isVisible()


def test_shortcuts_step_and_seek_after_playback_ends(open_window, video):
    driver = open_window(video)
    wait_for_still_frame(driver, 11)
    for keys, number in [(",", 10), (",", 9), (".", 10), ("Home", 0), ("Right", 11), ("Left", 0), ("End", 11)]:
        driver.press_keys(keys)
        wait_for_still_frame(driver, number)
    assert driver.window.playback_bar.position_label.text().startswith("0:00.60 / ")


def test_seek_bar_click_shows_frame_at_pointer(open_window, video):
    driver = open_window(video)
    wait_for_still_frame(driver, 11)
    bar = driver.window.playback_bar.seek_bar
    QTest.mouseClick(bar, Qt.MouseButton.LeftButton, pos=QPoint(bar.width() * 310 // bar.maximum(), bar.height() // 2))
    wait_for_still_frame(driver, 5)
    assert bar.value() == 220


def test_shortcuts_control_pause_speed_and_loop(open_window, video):
    driver = open_window(video)
    wait_for_still_frame(driver, 11)
    for keys in ("L", "]", "]", "[", "Space"):
        driver.press_keys(keys)
    player = driver.session.player
    assert (player.is_playing, player.loop, player.speed) == (True, True, 1.5)
    driver.wait_until(lambda: driver.window.playback_bar.speed_box.currentText() == "1.5×")
    driver.press_keys("Space")
    assert driver.wait_for_result(lambda result: result.is_still).faces.track_id is None


def test_arrow_keys_navigate_dropped_directory(open_window, tmp_path):
    for number in (1, 2, 3, 10):
        cv2.imwrite(str(tmp_path / f"{number}.png"), make_numbered_image(number))
    driver = open_window()
    driver.drop_file(tmp_path)
    wait_for_still_frame(driver, 1)
    driver.press_keys("Right")
    wait_for_still_frame(driver, 2)
    assert driver.window.playback_bar.position_label.text() == "2 / 4"
    assert "2.png" in driver.window.status_bar.source_label.text()


@pytest.mark.parametrize("content", [None, b"", b"no video", b"\x89PNG\r\n\x1a\n"])
def test_invalid_file_reports_error_and_keeps_current_source(open_window, portrait_file, tmp_path, content):
    invalid_path = tmp_path / "bad.mp4"
    if content is not None:
        invalid_path.write_bytes(content)
    driver = open_window(portrait_file)
    before = driver.wait_for_result()
    driver.open_source(invalid_path)
    assert driver.wait_for_notice().startswith(f"{invalid_path}: ")
    assert driver.wait_for_result().frame is before.frame
    assert driver.session.settings.recent_sources == (str(portrait_file),)
    driver.open_source(portrait_file)
    assert not driver.window.viewport.notice_banner.isVisible()


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms forbid this file name")
def test_file_name_is_not_rendered_as_markup(open_window, tmp_path):
    path = tmp_path / os.fsdecode(b"<b>R&D \xff.png")
    path.write_bytes(cv2.imencode(".png", make_portrait())[1])
    driver = open_window(path)
    driver.open_source(tmp_path / "<b>missing")
    driver.wait_for_result()
    labels = [label for label in driver.window.findChildren(QLabel) if "<b>" in label.text()]
    assert [label.textFormat() for label in labels] == 2 * [Qt.TextFormat.PlainText]
    driver.close()
    reopened = open_window()
    entry = next(iter(reopened.get_menu_items(reopened.window.menu_bar.recent_menu).values()))
    assert entry.text().endswith(r"<b>R&&D \xff.png")
    entry.trigger()
    reopened.wait_for_result()


def test_open_dialog_opens_file(open_window, portrait_file):
    driver = open_window()
    driver.press_keys("Ctrl+O")
    driver.accept_dialog(portrait_file)
    driver.wait_for_result()
    assert driver.window.windowTitle() == "face.png – Sidelong"


def test_stream_password_is_neither_displayed_nor_stored(open_window, tmp_path):
    with MockServer(HttpHandler) as server:
        driver = open_window()
        driver.press_keys("Ctrl+U")
        driver.accept_dialog(server.get_url())
        driver.wait_for_result()
        server.failure_mode = "drop"
        error_message = driver.wait_until(lambda: driver.window.viewport.error_banner.notice).text
        texts = [driver.window.windowTitle(), *(label.text() for label in driver.window.findChildren(QLabel))]
        server.failure_mode = None
        driver.wait_until(lambda: not driver.window.viewport.error_banner.isVisible())
        driver.close()
        assert "Trying again" in error_message
        assert PASSWORD not in "".join([*texts, (tmp_path / "settings/sidelong/window.ini").read_text()])

        reopened = open_window()
        reopened.trigger_menu_item(reopened.window.menu_bar.recent_menu, server.get_url(password="***"))
        assert reopened.accept_dialog(server.get_url()) == server.get_url(password="***")
        reopened.wait_for_result()
        reopened.close()


def test_minimized_window_pauses_source(open_window):
    driver = open_window()
    driver.press_keys("Ctrl+D")
    driver.wait_for_result()
    driver.window.showMinimized()
    driver.wait_until(lambda: not driver.session.frame_source.is_playing)
    driver.window.showNormal()
    driver.wait_until(lambda: driver.session.frame_source.is_playing)


def test_full_screen_shows_only_viewport_and_keeps_shortcuts(open_window, portrait_file):
    driver = open_window(portrait_file)
    driver.press_keys("F")
    assert driver.window.isFullScreen()
    driver.wait_until(lambda: driver.window.viewport.size() == driver.window.size())
    driver.press_keys("Esc")
    assert driver.window.tool_bar.isVisible() and driver.window.control_panel.isVisible()


def test_theme_actions_switch_between_light_and_dark(open_window):
    driver = open_window()
    _, light, dark = driver.window.commands.themes
    lightness = []
    for theme in (light, dark):
        theme.trigger()
        driver.wait_until(theme.isChecked)
        lightness.append(driver.window.grab().toImage().pixelColor(20, 200).lightness())
    assert lightness[0] > 200 > 50 > lightness[1]


def test_shortcuts_are_unique(open_window):
    keys = [key.toString() for action in open_window().window.findChildren(QAction) for key in action.shortcuts()]
    assert "," in keys
    assert len(keys) == len(set(keys))
