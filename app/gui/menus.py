"""The menu bar and the tool bar."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from PyQt6.QtCore import QSize, Qt
from PyQt6.QtGui import QAction
from PyQt6.QtWidgets import QMenu, QMenuBar, QMessageBox, QSizePolicy, QToolBar, QToolButton, QWidget

from sidelong.app.errors import format_path
from sidelong.app.gui.actions import Actions
from sidelong.app.gui.dialogs import Dialogs
from sidelong.app.gui.icons import create_icon
from sidelong.app.session.controller import SessionController
from sidelong.app.sources.camera import RESOLUTIONS, Camera, list_cameras


class MenuBar(QMenuBar):
    """The menus. `camera_menu` and `recent_menu` are rebuilt each time that they open."""

    def __init__(self, session: SessionController, actions: Actions, dialogs: Dialogs) -> None:
        super().__init__()
        self._session, self._dialogs, self._mirror_action = session, dialogs, actions.mirror
        self.camera_menu = self._create_dynamic_menu("&Camera", self._populate_cameras)
        self.recent_menu = self._create_dynamic_menu("Rece&nt", self._populate_recent)
        about = QAction("&About Sidelong", self)
        about.triggered.connect(self._show_about)
        a, create = actions, self._create_menu
        sources = (a.open_file, a.open_directory, a.open_stream, self.recent_menu, a.open_demo, a.close_source)
        outputs = (a.snapshot, a.record, a.set_output_directory, None, a.export, a.cancel_export, a.keep_audio)
        seeks = (a.step_forward, a.step_back, a.skip_forward, a.skip_back, a.seek_start, a.seek_end)
        submenus = (create("&Draw", *a.overlay_toggles), create("&Theme", *a.themes))
        for menu in (
            create("&File", *sources, None, *outputs, None, a.quit),
            self.camera_menu,
            create("&Playback", a.play, None, *seeks, None, a.faster, a.slower, a.normal_speed, None, a.loop),
            create("&Detection", a.load_model, a.reset_limits, None, a.blur),
            create("&View", a.show_controls, a.show_inspector, *submenus, a.full_screen),
            create("&Help", about),
        ):
            self.addMenu(menu)

    def _create_menu(self, title: str, *entries: QAction | QMenu | None) -> QMenu:
        """An entry of None is a separator."""
        menu = QMenu(title, self)
        for entry in entries:
            if isinstance(entry, QMenu):
                menu.addMenu(entry)
            elif entry:
                menu.addAction(entry)
            else:
                menu.addSeparator()
        return menu

    def _create_dynamic_menu(self, title: str, populate: Callable[[QMenu], None]) -> QMenu:
        menu = self._create_menu(title)
        menu.aboutToShow.connect(menu.clear)
        menu.aboutToShow.connect(partial(populate, menu))
        menu.addAction("…")  # macOS hides an empty menu
        return menu

    def _populate_cameras(self, menu: QMenu) -> None:
        session, cameras = self._session, list_cameras()
        for index, name in cameras.items():
            is_open = session.camera is not None and session.camera.index == index
            _add_item(menu, name, partial(self._open_camera, index), is_open)
        if not cameras:
            _add_item(menu, "No camera found", None)
        menu.addSeparator()
        for size in (None, *RESOLUTIONS):
            text = "{} × {}".format(*size) if size else "Default Resolution"
            set_resolution = partial(session.update_settings, resolution=size)
            _add_item(menu, text, set_resolution, size == session.settings.resolution)
        menu.addSeparator()
        menu.addAction(self._mirror_action)

    def _open_camera(self, index: int) -> None:
        self._session.open_source(Camera(index))

    def _populate_recent(self, menu: QMenu) -> None:
        entries = self._session.settings.recent_sources
        for entry in entries:
            text = self.fontMetrics().elidedText(format_path(entry), Qt.TextElideMode.ElideMiddle, 600)
            _add_item(menu, text, partial(self._dialogs.open_recent, entry))
        menu.addSeparator()
        clear_entries = partial(self._session.update_settings, recent_sources=())
        _add_item(menu, "Clear the List", clear_entries if entries else None)

    def _show_about(self) -> None:
        text = (
            f"Sidelong {version('sidelong')}\nLive multi-view face detection on a CPU.\n\n"
            "Free software under the GNU General Public License, version 3, with no warranty."
        )
        QMessageBox.about(self.window(), "About Sidelong", text)


def _add_item(menu: QMenu, text: str, callback: Callable[[], None] | None, is_checked: bool | None = None) -> None:
    action = QAction(text.replace("&", "&&"), menu)  # a single "&" marks a mnemonic
    action.setCheckable(is_checked is not None)
    action.setChecked(bool(is_checked))
    action.setEnabled(callback is not None)
    action.triggered.connect(lambda: callback and callback())
    menu.addAction(action)


class ToolBar(QToolBar):
    """Buttons for the most frequent actions."""

    def __init__(self, actions: Actions, camera_menu: QMenu) -> None:
        super().__init__()
        self.setMovable(False)
        self.setIconSize(QSize(18, 18))
        self.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.PreventContextMenu)
        camera_button = QToolButton()
        camera_button.setText("Camera")
        camera_button.setIcon(create_icon("camera"))
        camera_button.setMenu(camera_menu)
        camera_button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        camera_button.setToolButtonStyle(self.toolButtonStyle())
        spacer = QWidget()
        spacer.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        actions.open_stream.setIconText("Stream")
        actions.blur.setIconText("Blur")
        self.addAction(actions.open_file)
        self.addWidget(camera_button)
        self.addAction(actions.open_stream)
        self.addSeparator()
        self.addActions([actions.snapshot, actions.record, actions.export])
        self.addSeparator()
        self.addAction(actions.blur)
        self.addWidget(spacer)
        self.addActions([actions.show_inspector, actions.show_controls])
