"""Regenerate `screenshot.png` from the bundled demo: `QT_QPA_PLATFORM=offscreen python docs/screenshot.py`."""

import tempfile
from pathlib import Path

from PyQt6.QtCore import QSettings
from PyQt6.QtTest import QTest

from sidelong.app.gui.application import create_application
from sidelong.app.gui.settings_store import SettingsStore
from sidelong.app.gui.window import MainWindow
from sidelong.app.session.settings import Settings
from sidelong.app.sources.demo import Demo

CAPTURE_TIME = 3.7  # seconds into the demo, where the middle face is tilted

with tempfile.TemporaryDirectory() as settings_directory:
    QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, settings_directory)
    application = create_application()
    window = MainWindow(Settings(theme="dark", show_inspector=True), SettingsStore())
    window.resize(1440, 660)
    window.show()
    session = window.session
    while session.is_loading_model:
        QTest.qWait(50)
    session.open_source(Demo)
    while not (session.result and session.result.frame.time >= CAPTURE_TIME):
        QTest.qWait(5)
    window.grab().save(str(Path(__file__).with_suffix(".png")))
    window.close()
