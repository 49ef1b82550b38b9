"""Create the Qt application and run its event loop."""

import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable

from PyQt6.QtCore import QSocketNotifier
from PyQt6.QtWidgets import QApplication, QWidget


def create_application() -> QApplication:
    """Create the process's `QApplication`, and configure the interpreter for it."""
    for name in ("QT_QPA_PLATFORM_PLUGIN_PATH", "QT_QPA_FONTDIR"):
        if "cv2" in os.environ.get(name, ""):  # OpenCV points these at its bundled Qt
            del os.environ[name]
    application = QApplication(["sidelong"])
    application.setApplicationName("Sidelong")
    application.setStyle("Fusion")
    sys.excepthook = traceback.print_exception  # with the default hook PyQt aborts, which truncates a recording
    sys.setswitchinterval(0.0005)  # Numba compiles holding the GIL, and each frame waits this long to acquire it
    return application


def run_event_loop(application: QApplication, window: QWidget, on_shown: Callable[[], None]) -> None:
    """Show `window`, call `on_shown`, and return when the window closes. SIGINT and SIGTERM close it too."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: None)
    reader, writer = socket.socketpair()  # wakes the event loop; Python's handlers would wait for the next event
    with reader, writer:
        writer.setblocking(False)
        signal.set_wakeup_fd(writer.fileno())
        notifier = QSocketNotifier(reader.fileno(), QSocketNotifier.Type.Read)  # type: ignore[call-overload]
        notifier.activated.connect(lambda: (window.close(), application.quit()))
        window.show()
        on_shown()
        application.exec()
        notifier.setEnabled(False)
        signal.set_wakeup_fd(-1)
