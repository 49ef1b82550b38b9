"""The actions behind menus, buttons and shortcuts, with the conditions under which each is enabled and checked."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from PyQt6.QtCore import Qt
from PyQt6.QtGui import QAction, QKeySequence
from PyQt6.QtWidgets import QWidget

from sidelong.app.gui.dialogs import Dialogs
from sidelong.app.gui.icons import create_icon
from sidelong.app.masks.search import DETECTOR_LIMITS
from sidelong.app.session.controller import SessionController
from sidelong.app.session.settings import THEMES
from sidelong.app.sources.demo import Demo
from sidelong.app.sources.player import Player

SKIP_SECONDS = 5.0
_OVERLAY_TITLES = {
    "box": "Box",
    "roll": "Roll tick",
    "landmarks": "Landmarks",
    "view": "View",
    "score": "Score",
    "track_id": "Track number",
}

type Predicate = Callable[[], object]
type PlayerCallback = Callable[[Player], object]


class Actions:
    """Creates every `QAction` of `window` as an attribute."""

    def __init__(self, window: QWidget, session: SessionController, dialogs: Dialogs) -> None:
        self._window, self._session = window, session
        self._predicates: list[tuple[QAction, Predicate, Predicate | None]] = []
        add, add_toggle, add_playback = self._add_action, self._add_setting_toggle, self._add_player_action

        self.open_file = add("&Open…", dialogs.choose_file, "Ctrl+O", "open")
        self.open_directory = add("Open &Folder…", dialogs.choose_directory, "Ctrl+Shift+O")
        self.open_stream = add("Open S&tream…", dialogs.ask_stream_url, "Ctrl+U", "stream")
        self.open_demo = add("Play the &Demo", lambda: session.open_source(Demo), "Ctrl+D")
        self.close_source = add("&Close", session.close_source, "Ctrl+W", is_enabled=lambda: session.has_source)
        self.snapshot = add("&Snapshot", session.take_snapshot, "Ctrl+S", "snapshot", lambda: session.result)
        self.record = add(
            "&Record", session.toggle_recording, "Ctrl+R", "record", self._can_record, lambda: session.recording_task
        )
        self.set_output_directory = add("Sa&ve Snapshots and Recordings In…", dialogs.choose_output_directory)
        self.export = add("&Export…", dialogs.choose_export_path, "Ctrl+E", "export", self._can_export)
        self.cancel_export = add("Cancel Export", session.cancel_export, "", "close", lambda: session.export_task)
        self.quit = add("&Quit", window.close, "Ctrl+Q")

        self.play = add("&Play", session.toggle_playing, "Space; K", "play", self._can_play)
        self.step_back = add_playback("Pre&vious Frame", lambda player: player.step_frame(False), ",; PgUp", "back")
        self.step_forward = add_playback("&Next Frame", lambda player: player.step_frame(True), ".; PgDown", "forward")
        self.skip_back = add_playback("Skip &Back", lambda player: player.seek_relative(-SKIP_SECONDS), "Left")
        self.skip_forward = add_playback("Skip &Forward", lambda player: player.seek_relative(SKIP_SECONDS), "Right")
        self.seek_start = add_playback("Go to the &Start", lambda player: player.seek(0), "Home")
        self.seek_end = add_playback("Go to the &End", lambda player: player.seek(player.clip.duration), "End")
        self.slower = add_playback("Slo&wer", lambda player: player.shift_speed(-1), "[")
        self.faster = add_playback("F&aster", lambda player: player.shift_speed(1), "]")
        self.normal_speed = add_playback("No&rmal Speed", lambda player: player.set_speed(1.0), "=")
        self.loop = add("&Loop", self._toggle_loop, "L", "loop", self._can_seek, self._is_looping)

        self.load_model = add("Load a &Model…", dialogs.choose_model, "Ctrl+L")
        reset_limits = partial(session.update_settings, **dict.fromkeys(DETECTOR_LIMITS))
        self.reset_limits = add("&Reset Limits", reset_limits, is_enabled=self._has_limits)
        self.blur = add_toggle("&Blur Faces", "blur", "B", "blur")
        self.choose_blur_image = add("Cover Faces with an Image…", dialogs.choose_blur_image)
        self.keep_audio = add_toggle("Keep the &Audio in Exports", "keep_audio")
        self.mirror = add_toggle("&Mirror the Camera", "mirror", "M")
        self.show_controls = add_toggle("&Controls", "show_controls", "C", "controls")
        self.show_inspector = add_toggle("&Inspector", "show_inspector", "I", "inspector")
        self.overlay_toggles = [self._add_overlay_toggle(name, title) for name, title in _OVERLAY_TITLES.items()]
        self.themes = [self._add_theme_action(name) for name in THEMES]
        self.full_screen = add("&Full Screen", self._toggle_full_screen, "F; F11", is_checked=window.isFullScreen)
        add("Leave Full Screen", self._toggle_full_screen, "Esc", is_enabled=window.isFullScreen)

    def refresh_state(self) -> None:
        """Update the actions from the session."""
        for action, is_enabled, is_checked in self._predicates:
            action.setEnabled(bool(is_enabled()))
            action.setChecked(bool(is_checked and is_checked()))
        self.play.setText("&Pause" if self._session.is_playing else "&Play")
        self.play.setIcon(create_icon("pause" if self._session.is_playing else "play"))
        self.play.setToolTip(_format_tooltip(self.play))

    def _add_action(
        self,
        title: str,
        callback: Callable[[], object],
        shortcuts: str = "",
        icon_name: str = "",
        is_enabled: Predicate = lambda: True,
        is_checked: Predicate | None = None,
    ) -> QAction:
        action = QAction(title, self._window)
        action.setShortcuts(QKeySequence.listFromString(shortcuts) if shortcuts else [])
        action.setCheckable(is_checked is not None)
        action.setToolTip(_format_tooltip(action))
        if icon_name:
            action.setIcon(create_icon(icon_name))
            action.setIconVisibleInMenu(False)
        action.triggered.connect(lambda: callback())
        self._window.addAction(action)  # so that the shortcuts work in full screen, where the menus are hidden
        self._predicates.append((action, is_enabled, is_checked))
        return action

    def _add_setting_toggle(self, title: str, field_name: str, shortcuts: str = "", icon_name: str = "") -> QAction:
        def is_checked() -> bool:
            return bool(getattr(self._session.settings, field_name))

        def toggle_setting() -> None:
            self._session.update_settings(**{field_name: not is_checked()})

        action = self._add_action(title, toggle_setting, shortcuts, icon_name, is_checked=is_checked)
        action.setAutoRepeat(False)  # key auto-repeat must not switch blur off again
        return action

    def _add_player_action(self, title: str, callback: PlayerCallback, shortcuts: str, icon_name: str = "") -> QAction:
        def call_player() -> None:
            if self._session.player:
                callback(self._session.player)

        return self._add_action(title, call_player, shortcuts, icon_name, self._can_seek)

    def _add_overlay_toggle(self, field_name: str, title: str) -> QAction:
        session = self._session

        def is_checked() -> bool:
            return bool(getattr(session.settings.overlay, field_name))

        def toggle_overlay() -> None:
            session.update_settings(overlay=replace(session.settings.overlay, **{field_name: not is_checked()}))

        return self._add_action(title, toggle_overlay, "", "", lambda: not session.settings.blur, is_checked)

    def _add_theme_action(self, name: str) -> QAction:
        set_theme = partial(self._session.update_settings, theme=name)
        return self._add_action(name.title(), set_theme, is_checked=lambda: self._session.settings.theme == name)

    def _can_record(self) -> bool:
        return bool(self._session.recording_task or (self._session.result and not self._session.image_paths))

    def _can_export(self) -> bool:
        return isinstance(self._session.source, Path) and bool(self._session.model) and not self._session.export_task

    def _can_play(self) -> bool:
        return self._session.frame_source is not None and len(self._session.image_paths) != 1

    def _can_seek(self) -> bool:
        return self._session.player is not None and self._can_play()

    def _is_looping(self) -> bool:
        return bool(self._session.player and self._session.player.loop)

    def _toggle_loop(self) -> None:
        self._session.update_settings(loop=not self._is_looping())

    def _has_limits(self) -> bool:
        settings = self._session.settings
        return not settings.blur and any(getattr(settings, name) is not None for name in DETECTOR_LIMITS)

    def _toggle_full_screen(self) -> None:
        self._window.setWindowState(self._window.windowState() ^ Qt.WindowState.WindowFullScreen)


def _format_tooltip(action: QAction) -> str:
    title, key = action.text().replace("&", "").rstrip("…"), action.shortcut()
    return title if key.isEmpty() else f"{title} ({key.toString(QKeySequence.SequenceFormat.NativeText)})"
