import os
from pathlib import Path

import cv2
import fakecam
import pytest

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

# The fake camera must be loaded as a process starts, so `test_with_camera.py` runs these in one of their own.
collect_ignore = [] if "FAKECAM_CTL" in os.environ else ["with_camera"]


@pytest.fixture(scope="session")
def built_camera(tmp_path_factory):
    if "FAKECAM_CTL" in os.environ:
        return fakecam.FakeCamera(Path(os.environ["FAKECAM_CTL"]).parent)
    if not fakecam.AVAILABLE:
        pytest.skip("the fake camera needs Linux and a C compiler")
    camera = fakecam.FakeCamera(tmp_path_factory.mktemp("camera"))
    camera.build()
    return camera


@pytest.fixture
def fake_camera(built_camera):
    """A healthy camera 0 that shows uniform gray, for processes started with its `environment`."""
    built_camera.set_device_state("working")
    built_camera.set_frames()
    return built_camera


@pytest.fixture
def open_window(qtbot, tmp_path):
    """Return a factory of `WindowDriver`s. They store settings under `tmp_path`, and outputs in `tmp_path/saved`."""
    from PyQt6.QtCore import QSettings
    from window_driver import WindowDriver

    QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, str(tmp_path / "settings"))
    drivers = []

    def open_window(source=None, **settings):
        drivers.append(WindowDriver(qtbot, {"output_directory": str(tmp_path / "saved"), "threads": 1} | settings))
        if source is not None:
            drivers[-1].open_source(source)
        return drivers[-1]

    yield open_window
    for driver in drivers:
        driver.close()


@pytest.fixture
def portrait_file(tmp_path):
    from window_driver import make_portrait

    cv2.imwrite(str(tmp_path / "face.png"), make_portrait())
    return tmp_path / "face.png"
