"""Drives the real window through its shortcuts, menus and dialogs."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
from PyQt6.QtCore import QMimeData, QPointF, Qt, QUrl
from PyQt6.QtGui import QDropEvent, QImage, QKeySequence
from PyQt6.QtTest import QTest
from PyQt6.QtWidgets import QApplication, QLineEdit
from waiting import wait_until

from sidelong import Detector
from sidelong.app.gui.settings_store import SettingsStore
from sidelong.app.gui.window import MainWindow
from sidelong.app.sources.demo import Demo


@cache
def make_portrait():
    """Return a 160 × 120 image of one upright, frontal face, left of center."""
    return cv2.resize(Demo().read_image(0)[130:370, 390:710], (160, 120), interpolation=cv2.INTER_AREA)


@cache
def get_face_center_region():
    """Return the row and column slices at the center of the portrait's highest-scoring face."""
    x, y = Detector().detect(make_portrait())[0].xyxy.reshape(2, 2).mean(0).astype(int)
    return slice(y - 3, y + 3), slice(x - 3, x + 3)


class WindowDriver:
    def __init__(self, qtbot, settings):
        self._qtbot = qtbot
        store = SettingsStore()
        self.window = MainWindow(replace(store.load_settings(), **settings), store)
        self.session = self.window.session
        self.window.resize(900, 560)
        with qtbot.waitActive(self.window):
            self.window.show()

    def close(self):
        frame_source = self.session.frame_source
        self.window.close()
        if frame_source:
            frame_source.close(timeout=10)

    def wait_until(self, condition):
        return wait_until(condition, lambda _: self._qtbot.wait(5))

    def open_source(self, source):
        self.session.open_source(str(source))
        self.wait_until(lambda: not self.session.pending_source)

    def wait_for_result(self, condition=lambda _: True):
        """Wait until the canvas holds a searched frame that meets `condition`."""
        canvas = self.window.viewport.canvas
        return self.wait_until(lambda: (r := canvas.result) and r.detection_seconds is not None and condition(r) and r)

    def wait_for_notice(self, substring=""):
        banner = self.window.viewport.notice_banner
        return self.wait_until(lambda: banner.isVisible() and substring in banner.notice.text and banner.notice.text)

    def press_keys(self, keys):
        self.window.activateWindow()
        self.wait_until(self.window.isActiveWindow)
        QTest.keySequence(self.window, QKeySequence(keys))

    def trigger_menu_item(self, menu, text):
        self.get_menu_items(menu)[text].trigger()

    def get_menu_items(self, menu):
        menu.aboutToShow.emit()
        return {action.text(): action for action in menu.actions()}

    def accept_dialog(self, text):
        """Enter `text` in the open dialog and accept it. Return the dialog's initial text."""
        dialog = self.wait_until(QApplication.activeModalWidget)
        field = dialog.findChild(QLineEdit, "fileNameEdit") or dialog.findChild(QLineEdit)
        initial_text = field.text()
        field.setText(str(text))
        dialog.accept()
        return initial_text

    def drop_file(self, path):
        data = QMimeData()
        data.setUrls([QUrl.fromLocalFile(str(path))])
        buttons = Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier
        self.window.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, *buttons))

    def grab_canvas(self):
        """Return the BGR pixels that the canvas paints for its frame."""
        canvas = self.window.viewport.canvas
        image = canvas.grab(canvas.compute_image_rect().toRect()).toImage().convertToFormat(QImage.Format.Format_RGB32)
        pixels = np.frombuffer(image.constBits().asstring(image.sizeInBytes()), np.uint8)
        return pixels.reshape(image.height(), image.width(), 4)[..., :3]


def find_color_positions(color, image):
    """Return the (x, y) of each pixel of the RGB `color`, as fractions of the image size."""
    return np.argwhere((image == color[::-1]).all(2))[:, ::-1] / image.shape[1::-1]
