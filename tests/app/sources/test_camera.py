"""The Windows and macOS paths, on a simulated OpenCV backend and clock. `with_camera/` tests the real V4L2 backend."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from sidelong.app.errors import MediaError
from sidelong.app.sources import camera
from sidelong.app.sources.camera import Camera, list_cameras


class FakeSystem:
    """Cameras by backend. A read before `first_frame_time` fails after 1 s, as in AVFoundation."""

    def __init__(self):
        self.names, self.opened = {}, []
        self.time = self.first_frame_time = self.permission_time = 0

    def advance_clock(self, seconds):
        self.time += seconds

    def enumerate_devices(self, backend):
        return [SimpleNamespace(cam_idx=i, cam_name=name) for i, name in enumerate(self.names.get(backend, []))]

    def read_frame(self):
        self.advance_clock(0.03 if (is_ready := self.time >= self.first_frame_time) else 1)
        return is_ready, np.zeros((48, 64, 3), np.uint8) if is_ready else None

    def open_capture(self, index, backend):
        self.opened.append((index, backend))
        is_open = self.time >= self.permission_time
        return SimpleNamespace(
            isOpened=lambda: is_open, read=self.read_frame, set=lambda *_: True, get=lambda _: 0, release=lambda: None
        )


@pytest.fixture
def system(monkeypatch):
    system = FakeSystem()
    monkeypatch.setattr(cv2.videoio_registry, "enumerateDevices", system.enumerate_devices)
    monkeypatch.setattr(cv2, "VideoCapture", system.open_capture)
    monkeypatch.setattr(camera, "time", SimpleNamespace(monotonic=lambda: system.time, sleep=system.advance_clock))
    monkeypatch.setattr(camera, "_is_permission_pending", lambda: system.time < system.permission_time)
    monkeypatch.setattr(camera.os, "environ", {})
    return system


@pytest.fixture
def windows(system, monkeypatch):
    monkeypatch.setattr(camera, "_PLATFORM", "win32")
    return system


@pytest.fixture
def macos(system, monkeypatch):
    monkeypatch.setattr(camera, "_PLATFORM", "darwin")
    system.names = {cv2.CAP_AVFOUNDATION: ["FaceTime"]}
    return system


def test_absent_cameras_are_not_listed(windows):
    assert list_cameras() == {}
    with pytest.raises(MediaError, match="Camera 0: not connected"):
        next(Camera(0).read_images())


def test_directshow_only_camera_is_listed_and_opened(windows):
    windows.names = {cv2.CAP_MSMF: ["USB", "USB"], cv2.CAP_DSHOW: ["Virtual", "USB", "USB"]}
    assert list_cameras() == {0: "USB", 1: "USB", 2: "Virtual"}
    for index in (1, 2):
        next(Camera(index).read_images())
    assert windows.opened == [(1, cv2.CAP_MSMF), (0, cv2.CAP_DSHOW)]


def test_reconnection_does_not_switch_to_renumbered_camera(windows):
    windows.names = {cv2.CAP_MSMF: ["USB", "Built-in"]}
    next((usb := Camera(0)).read_images())
    windows.names = {cv2.CAP_MSMF: ["Built-in"]}
    with pytest.raises(MediaError, match="USB: unplugged"):
        next(usb.read_images())
    windows.names = {cv2.CAP_MSMF: ["Built-in", "USB"]}
    next(usb.read_images())
    assert windows.opened == [(0, cv2.CAP_MSMF), (1, cv2.CAP_MSMF)]


def test_first_open_waits_for_permission_dialog(macos):
    macos.permission_time = 20
    assert next(Camera(0).read_images()).shape == (48, 64, 3)


def test_unanswered_permission_dialog_times_out(macos):
    macos.permission_time = 2 * camera.PERMISSION_TIMEOUT
    with pytest.raises(MediaError, match="privacy settings"):
        next(Camera(0).read_images())


def test_slow_first_frame_is_not_a_stall(macos):
    macos.first_frame_time = 3
    assert next(Camera(0).read_images()).shape == (48, 64, 3)


def test_missing_frames_are_a_stall_after_timeout(macos):
    macos.first_frame_time = 60
    with pytest.raises(MediaError, match="FaceTime: stalled"):
        next(Camera(0).read_images())
    assert macos.time == 4
