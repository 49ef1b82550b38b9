"""The playback buttons and the seek bar."""

from PyQt6.QtCore import QSignalBlocker, Qt
from PyQt6.QtGui import QMouseEvent
from PyQt6.QtWidgets import QComboBox, QHBoxLayout, QSlider, QStyle, QWidget

from sidelong.app.gui.actions import Actions
from sidelong.app.gui.widgets import create_label, create_tool_button, format_time
from sidelong.app.session.controller import SessionController
from sidelong.app.sources.player import SPEEDS

_HANDLE_WIDTH = 14  # pixels, as in the style sheet


class SeekBar(QSlider):
    """A slider in milliseconds that jumps to the clicked position."""

    def __init__(self) -> None:
        super().__init__(Qt.Orientation.Horizontal)
        self.setAccessibleName("Position")
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setMinimumWidth(80)
        self.setSingleStep(300)

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        if event and event.button() == Qt.MouseButton.LeftButton:
            position, span = round(event.position().x()) - _HANDLE_WIDTH // 2, self.width() - _HANDLE_WIDTH
            self.setValue(QStyle.sliderValueFromPosition(0, self.maximum(), position, span))
        super().mousePressEvent(event)


class PlaybackBar(QWidget):
    """Controls the session's `Player`, and displays its position."""

    def __init__(self, session: SessionController, actions: Actions) -> None:
        super().__init__()
        self._session = session
        self.seek_bar = SeekBar()
        self.seek_bar.valueChanged.connect(lambda value: session.player.seek(value / 1000) if session.player else None)
        self.position_label = create_label(style="muted")
        self.speed_box = QComboBox()
        self.speed_box.setAccessibleName("Speed")
        self.speed_box.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.speed_box.addItems(f"{speed:g}×" for speed in SPEEDS)
        self.speed_box.activated.connect(self._set_speed)
        row = QHBoxLayout(self)
        row.setContentsMargins(8, 4, 8, 4)
        for action in (actions.step_back, actions.play, actions.step_forward):
            row.addWidget(create_tool_button(action))
        for widget in (self.seek_bar, self.position_label, self.speed_box, create_tool_button(actions.loop)):
            row.addWidget(widget, stretch=widget is self.seek_bar)

    def refresh_state(self) -> None:
        """Update the position and the speed from the session's player."""
        player, result = self._session.player, self._session.result
        if not (player and result):
            return
        frame, duration = result.frame, player.clip.duration
        self.speed_box.setCurrentIndex(SPEEDS.index(player.speed))
        if player.image_paths:
            self.position_label.setText(f"{frame.index + 1} / {len(player.image_paths)}")
        else:
            self.position_label.setText(f"{format_time(frame.time, 2)} / {format_time(duration)}")
        if not self.seek_bar.isSliderDown():
            with QSignalBlocker(self.seek_bar):
                self.seek_bar.setMaximum(min(round(max(duration, frame.time) * 1000), 2**31 - 1))
                self.seek_bar.setValue(min(round(frame.time * 1000), self.seek_bar.maximum()))

    def _set_speed(self, index: int) -> None:
        if self._session.player:
            self._session.player.set_speed(SPEEDS[index])
