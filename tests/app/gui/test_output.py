"""Snapshots, recordings and exports."""

import json
import threading

import cv2
import pytest
from PyQt6.QtCore import QTimer
from PyQt6.QtWidgets import QApplication
from samples import write_video
from window_driver import find_color_positions, get_face_center_region, make_portrait

from sidelong import VIEW_COLORS
from sidelong.app.session.output_tasks import ExportTask
from sidelong.app.sources.video import VideoFile


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "talk.mp4", 6 * [make_portrait()], range(0, 240, 40))


def read_video_images(path):
    with VideoFile(path) as video:
        return [frame.image for frame in video.read_frames()]


def test_snapshot_saves_full_frame_with_boxes(open_window, video, tmp_path):
    driver = open_window(video)
    view = driver.wait_for_result(lambda result: result.is_still).faces[0].view
    assert not (tmp_path / "saved").exists()
    driver.press_keys("Ctrl+S")
    message = driver.wait_for_notice("Saved")
    (path,) = (tmp_path / "saved").iterdir()
    assert str(path) in message
    assert cv2.imread(str(path)).shape == make_portrait().shape
    assert len(find_color_positions(VIEW_COLORS[view], cv2.imread(str(path))))


@pytest.mark.parametrize("keys", ["Ctrl+S", "Ctrl+R"])
def test_unwritable_output_directory_is_reported(open_window, video, keys):
    driver = open_window(video, output_directory=str(video / "inside"))
    driver.wait_for_result()
    driver.press_keys(keys)
    assert driver.wait_for_notice().startswith(str(video / "inside"))
    assert not driver.window.viewport.recording_label.isVisible()


def test_recording_is_indicated_masked_and_finalized_on_close(open_window, video, tmp_path):
    driver = open_window(video, loop=True, blur=True, blur_style="solid")
    driver.wait_for_result()
    driver.press_keys("Ctrl+R")
    assert driver.window.viewport.recording_label.isVisible() and "Recording" in driver.window.windowTitle()
    driver.window.showMinimized()
    assert driver.session.frame_source.is_playing
    first = driver.wait_for_result()
    driver.wait_for_result(lambda result: result is not first)
    driver.close()
    (path,) = (tmp_path / "saved").glob("*.mkv")
    assert max(image[get_face_center_region()].mean() for image in read_video_images(path)) < 5


def test_export_writes_record_for_every_frame(open_window, video, tmp_path):
    driver = open_window(video)
    driver.wait_for_result()
    driver.press_keys("Ctrl+E")
    assert driver.accept_dialog(tmp_path / "faces.jsonl") == "talk-faces.mp4"
    driver.wait_for_notice("Exported")
    records = [json.loads(line) for line in (tmp_path / "faces.jsonl").read_text().splitlines()]
    assert [record["frame"] for record in records] == list(range(6))
    assert records[-1]["faces"]


def test_export_is_masked_when_blur_is_on(open_window, video, tmp_path):
    driver = open_window(video, blur=True, blur_style="solid")
    driver.wait_for_result()
    driver.press_keys("Ctrl+E")
    driver.accept_dialog(tmp_path / "hidden")
    driver.wait_for_notice("Exported")
    assert [image[get_face_center_region()].mean() < 5 for image in read_video_images(tmp_path / "hidden.mp4")] == 6 * [
        True
    ]


def test_export_never_overwrites_input(open_window, video):
    before = video.read_bytes()
    driver = open_window(video)
    driver.wait_for_result()
    driver.session.start_export(video, force=True)
    assert "never replaced" in driver.wait_for_notice()
    assert video.read_bytes() == before


@pytest.mark.parametrize("action_name", ["cancel_export", "blur"])
def test_export_shows_progress_and_leaves_no_file_when_canceled(open_window, video, tmp_path, monkeypatch, action_name):
    resume_event, set_progress = threading.Event(), ExportTask._set_progress
    monkeypatch.setattr(
        ExportTask,
        "_set_progress",
        lambda self, progress: (set_progress(self, progress), progress.fraction and resume_event.wait()),
    )
    driver = open_window(video)
    driver.wait_for_result()
    driver.session.start_export(tmp_path / "out" / "copy.mp4")
    try:
        progress = driver.window.status_bar.progress_bar
        driver.wait_until(lambda: progress.isVisible() and 0 < progress.value() < 100)
        getattr(driver.window.commands, action_name).trigger()
    finally:
        resume_event.set()
    driver.wait_for_notice("Cancelled")
    assert not progress.isVisible()
    assert not list((tmp_path / "out").glob("*"))


def test_export_confirms_overwrite_of_name_without_suffix(open_window, video, tmp_path):
    (tmp_path / "old.mp4").write_text("existing content")
    driver, confirmations = open_window(video), []
    driver.wait_for_result()
    driver.press_keys("Ctrl+E")
    dialog = driver.wait_until(QApplication.activeModalWidget)
    assert dialog.testOption(dialog.Option.DontUseNativeDialog)  # a native dialog would not confirm

    def reject_confirmation():
        confirmations.append((message_box := QApplication.activeModalWidget()).text())
        message_box.reject()

    QTimer.singleShot(0, reject_confirmation)
    driver.accept_dialog(tmp_path / "old")
    dialog.reject()
    assert "old.mp4 already exists" in confirmations[0] and not driver.session.export_task
    assert (tmp_path / "old.mp4").read_text() == "existing content"
