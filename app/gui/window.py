"""The main window."""

from pathlib import Path

from PyQt6.QtCore import QEvent, QObject, QStandardPaths, Qt, QTimer, pyqtSignal
from PyQt6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent
from PyQt6.QtWidgets import QApplication, QGridLayout, QMainWindow, QWidget

from sidelong.app.gui.actions import Actions
from sidelong.app.gui.controls import ControlPanel
from sidelong.app.gui.dialogs import MODEL_SUFFIXES, Dialogs
from sidelong.app.gui.icons import create_icon
from sidelong.app.gui.inspector import InspectorPanel
from sidelong.app.gui.menus import MenuBar, ToolBar
from sidelong.app.gui.playback_bar import PlaybackBar
from sidelong.app.gui.settings_store import SettingsStore
from sidelong.app.gui.status_bar import StatusBar
from sidelong.app.gui.theme import apply_theme, resolve_theme
from sidelong.app.gui.viewport import Viewport
from sidelong.app.session.controller import SessionController
from sidelong.app.session.settings import Settings

_STATISTICS_INTERVAL_MS = 200  # numbers that change on every frame are unreadable


class _CallDispatcher(QObject):
    """Runs calls from any thread on the GUI thread. It has no parent, because threads may outlive the window."""

    _call_posted = pyqtSignal(object)

    def __init__(self) -> None:
        super().__init__()
        self._call_posted.connect(lambda call: call(), Qt.ConnectionType.QueuedConnection)

    def post_call(self, call: object) -> None:
        self._call_posted.emit(call)


class MainWindow(QMainWindow):
    """Owns a `SessionController`, and refreshes the child widgets when its state changes.

    Args:
        settings: The initial settings.
        store: Receives the user's changes and the window geometry.
    """

    def __init__(self, settings: Settings, store: SettingsStore) -> None:
        super().__init__()
        self._store, self._theme = store, ""
        directory = Path(QStandardPaths.writableLocation(QStandardPaths.StandardLocation.PicturesLocation), "Sidelong")
        self.session = session = SessionController(settings, _CallDispatcher().post_call, directory)
        self.dialogs = Dialogs(self, session)
        self.commands = Actions(self, session, self.dialogs)
        self.menu_bar = MenuBar(session, self.commands, self.dialogs)
        self.tool_bar = ToolBar(self.commands, self.menu_bar.camera_menu)
        self.viewport = Viewport(session, self.commands, self.menu_bar.camera_menu)
        self.playback_bar = PlaybackBar(session, self.commands)
        self.control_panel = ControlPanel(session, self.commands)
        self.inspector_panel = InspectorPanel(session)
        self.status_bar = StatusBar(session, self.commands)
        self._build_layout()

        self._statistics_timer = QTimer(self)
        self._statistics_timer.setSingleShot(True)
        self._statistics_timer.timeout.connect(self._refresh_statistics)
        session.on_change, session.on_result = self.refresh_state, self._show_result
        session.on_notice, session.on_settings_change = self.viewport.show_notice, store.save_changes
        if hints := QApplication.styleHints():
            hints.colorSchemeChanged.connect(self.refresh_state)
        self.restoreGeometry(store.load_geometry())
        session.load_model(settings.model)

    def _build_layout(self) -> None:
        central_widget = QWidget()
        grid = QGridLayout(central_widget)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(0)
        grid.addWidget(self.viewport, 0, 0)
        grid.addWidget(self.playback_bar, 1, 0)
        grid.addWidget(self.inspector_panel, 0, 1, 2, 1)
        grid.addWidget(self.control_panel, 0, 2, 2, 1)
        grid.setRowStretch(0, 1)
        grid.setColumnStretch(0, 1)
        self.setCentralWidget(central_widget)
        self.setMenuBar(self.menu_bar)
        self.addToolBar(self.tool_bar)
        self.setStatusBar(self.status_bar)
        self.setWindowIcon(create_icon("logo"))
        self.setAcceptDrops(True)
        self.resize(1200, 720)
        self.viewport.canvas.setFocus()

    def refresh_state(self) -> None:
        """Update every child widget from the session."""
        session, settings, is_windowed = self.session, self.session.settings, not self.isFullScreen()
        if self._theme != (theme := resolve_theme(settings.theme)):
            self._theme = theme
            apply_theme(self, theme)
        title = ["● Recording"] * bool(session.recording_task)
        title += [session.frame_source.name, "Sidelong"] if session.frame_source else ["Sidelong"]
        self.setWindowTitle(" – ".join(title).replace("[*]", "[*][*]"))  # escapes Qt's modified-state placeholder
        self.commands.refresh_state()
        for bar in (self.menu_bar, self.tool_bar, self.status_bar):
            bar.setVisible(is_windowed)
        self.control_panel.setVisible(is_windowed and settings.show_controls)
        self.inspector_panel.setVisible(settings.show_inspector)
        self.playback_bar.setVisible(self.commands.step_forward.isEnabled() and (is_windowed or not session.is_playing))
        self.viewport.refresh_state()
        self.control_panel.refresh_state()
        self._refresh_statistics()

    def _show_result(self) -> None:
        self.viewport.refresh_canvas()
        if self.session.result and self.session.result.is_still:
            self._refresh_statistics()
        elif not self._statistics_timer.isActive():
            self._statistics_timer.start(_STATISTICS_INTERVAL_MS)

    def _refresh_statistics(self) -> None:
        for widget in (self.status_bar, self.playback_bar, self.inspector_panel):
            widget.refresh_state()
        self.viewport.refresh_recording_label()
        if self.session.recording_task or self.session.export_task:  # nothing else changes between frames
            self._statistics_timer.start(_STATISTICS_INTERVAL_MS)

    def changeEvent(self, event: QEvent | None) -> None:
        if event and event.type() == QEvent.Type.WindowStateChange:
            self.session.set_minimized(self.isMinimized())
            self.refresh_state()
        super().changeEvent(event)

    def dragEnterEvent(self, event: QDragEnterEvent | None) -> None:
        if event and _get_dropped_name(event):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent | None) -> None:
        if event and (name := _get_dropped_name(event)):
            (self.session.load_model if name.lower().endswith(MODEL_SUFFIXES) else self.session.open_source)(name)

    def closeEvent(self, event: QCloseEvent | None) -> None:
        self._store.save_geometry(self.saveGeometry())
        self.session.close()
        super().closeEvent(event)


def _get_dropped_name(event: QDropEvent) -> str | None:
    data = event.mimeData()
    return next((url.toLocalFile() or url.toString() for url in data.urls()), None) if data else None
