import threading
from contextlib import closing
from itertools import islice

import cv2
import fakecam
import numpy as np
import pytest
from waiting import WAIT_TIMEOUT, wait_until

from sidelong.app.errors import MediaError
from sidelong.app.sources.camera import Camera, list_cameras
from sidelong.app.sources.live import LiveReader, read_newest_frames

pytestmark = pytest.mark.usefixtures("fake_camera")


@pytest.fixture
def reader(fake_camera, monkeypatch):
    monkeypatch.setattr("sidelong.app.sources.camera.FREEZE_TIMEOUT", 0.1)
    reader = LiveReader(Camera(0))
    reader.start()
    assert reader.slot.take(WAIT_TIMEOUT)
    yield reader
    reader.close(timeout=WAIT_TIMEOUT)


def read_first_image(camera):
    with closing(camera.read_images()) as images:
        return next(images)


def test_list_cameras_returns_names_while_in_use(fake_camera, reader):
    assert list_cameras() == {0: "Fake Cam"}
    assert reader.name == "Fake Cam"
    fake_camera.set_device_state("unplugged")
    assert list_cameras() == {}


def test_images_are_bgr(fake_camera):
    fake_camera.set_frames(np.full((4, 4, 3), (200, 100, 30), np.uint8))
    assert read_first_image(Camera(0))[240, 320].tolist() == pytest.approx([200, 100, 30], abs=3)


@pytest.mark.parametrize(
    ("requested", "expected"), [(None, (640, 480)), ((320, 240), (320, 240)), ((1920, 1080), (640, 480))]
)
def test_mode_reports_delivered_format(requested, expected):
    camera = Camera(0, requested)
    assert read_first_image(camera).shape == (expected[1], expected[0], 3)
    assert str(camera.mode) == "{} × {} at 30 frames/s, YUYV".format(*expected)


def test_mjpg_is_preferred(tmp_path, monkeypatch):
    cv2.imwrite(str(tmp_path / "red.jpg"), np.full((480, 640, 3), (0, 0, 250), np.uint8))
    monkeypatch.setenv("FAKECAM_JPEG", str(tmp_path / "red.jpg"))
    camera = Camera(0)
    assert read_first_image(camera)[240, 320].tolist() == pytest.approx([0, 0, 250], abs=3)
    assert camera.mode.fourcc == "MJPG"


def test_resolution_changes_during_capture(reader):
    reader.source.size = (320, 240)
    wait_until(lambda: reader.slot.take(WAIT_TIMEOUT).frame.image.shape == (240, 320, 3))
    assert reader.error_message is None


@pytest.mark.parametrize(
    ("state", "cause"),
    [("unplugged", "not connected"), ("busy", "busy"), ("forbidden", "forbidden"), ("stalled", "stalled")],
)
def test_open_failure_names_camera_and_cause(fake_camera, capfd, state, cause):
    fake_camera.set_device_state(state)
    camera = Camera(0)
    with pytest.raises(MediaError, match=f"^{camera.name}: {cause}"):
        next(read_newest_frames(camera, pytest.fail))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("index", [7, 200, 10**12])
def test_absent_index_is_not_connected(index):
    with pytest.raises(MediaError, match=f"^Camera {index}: not connected$"):
        read_first_image(Camera(index))


@pytest.mark.parametrize(
    ("state", "cause"), [("unplugged", "unplugged"), ("repeating", "unplugged"), ("stalled", "stalled")]
)
def test_reader_reports_error_and_reconnects(fake_camera, reader, state, cause):
    fake_camera.set_device_state(state)
    assert wait_until(lambda: reader.error_message).startswith(f"{reader.name}: {cause}")
    fake_camera.set_device_state("working")
    wait_until(lambda: reader.error_message is None)
    assert reader.slot.take(WAIT_TIMEOUT).segment_index > 0


def test_covered_lens_is_not_an_error(fake_camera, reader):
    error_messages = []
    reader.on_change = lambda: error_messages.append(reader.error_message)
    fake_camera.set_device_state("covered")
    assert {item.segment_index for item in islice(reader.slot, 12)} == {0}
    assert error_messages == []


def test_retry_delay_backs_off(fake_camera):
    fake_camera.set_device_state("unplugged")
    delays = []

    class NonWaitingReader(LiveReader):
        def _wait_until(self, until, timeout=None):
            if timeout is None:
                return super()._wait_until(until)
            delays.append(timeout)
            return False

    reader = NonWaitingReader(Camera(0))
    reader.start()
    wait_until(lambda: len(delays) >= 4)
    reader.close(timeout=WAIT_TIMEOUT)
    assert delays[:4] == [0.5, 1, 2, 2]


def test_slow_consumer_gets_newest_frame(reader):
    first = reader.slot.take(WAIT_TIMEOUT).frame
    wait_until(lambda: reader.frame_count > first.index + 10)
    later = reader.slot.take(WAIT_TIMEOUT).frame
    assert later.index >= first.index + 9
    assert later.time > first.time
    age_difference = fakecam.measure_frame_age(first.image) - fakecam.measure_frame_age(later.image)
    assert age_difference >= 290  # nine frames, by the camera's timestamps


def test_pause_releases_camera(reader):
    def can_open_camera():
        try:
            return read_first_image(Camera(0)) is not None
        except MediaError:
            return False

    assert not can_open_camera()
    reader.set_playing(False)
    wait_until(can_open_camera)
    reader.set_playing(True)
    wait_until(lambda: reader.slot.take(WAIT_TIMEOUT).segment_index > 0)


def test_read_newest_frames_warns_once_and_continues(fake_camera):
    warnings = []

    def reconnect_camera(message):
        warnings.append(message)
        fake_camera.set_device_state("working")

    threads = set(threading.enumerate())
    camera = Camera(0)
    with closing(read_newest_frames(camera, reconnect_camera)) as frames:
        indexes = [next(frames).index]
        fake_camera.set_device_state("unplugged")
        wait_until(lambda: warnings)
        indexes += [frame.index for frame in islice(frames, 3)]
    assert warnings == [f"{camera.name}: unplugged; reconnecting"]
    assert indexes == sorted(set(indexes))
    wait_until(lambda: set(threading.enumerate()) <= threads)
