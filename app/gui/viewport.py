"""The central area of the window: the canvas or the welcome page, with banners on top."""

from PyQt6.QtCore import Qt, QTimer
from PyQt6.QtGui import QAction, QPalette
from PyQt6.QtWidgets import QFrame, QGridLayout, QHBoxLayout, QLabel, QMenu, QPushButton, QVBoxLayout, QWidget

from sidelong.app.gui.actions import Actions
from sidelong.app.gui.canvas import Canvas
from sidelong.app.gui.icons import create_icon
from sidelong.app.gui.widgets import create_label, create_push_button, create_tool_button, format_time
from sidelong.app.session.controller import SessionController
from sidelong.app.session.output_tasks import Notice

NOTICE_TIMEOUT_MS = 8000  # an error has no timeout
LOADING_MESSAGE = "Loading the detector. On a first run the engine is compiling, which takes a little while."


class Banner(QFrame):
    """Displays one `Notice`, with a close button if `dismiss_action` is given."""

    def __init__(self, dismiss_action: QAction | None = None) -> None:
        super().__init__()
        self.setObjectName("banner")
        self.notice: Notice | None = None
        self._icon, self._label = QLabel(), create_label(wrap=True)
        self._label.setMinimumWidth(1)  # a long name must not widen the window
        self._label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        row = QHBoxLayout(self)
        row.setContentsMargins(12, 2 if dismiss_action else 8, 4, 2 if dismiss_action else 8)
        row.setSpacing(10)
        row.addWidget(self._icon)
        row.addWidget(self._label, 1)
        if dismiss_action:
            row.addWidget(create_tool_button(dismiss_action))
        self.hide()

    def set_notice(self, notice: Notice | None) -> None:
        """Display `notice`, or hide the banner if it is None."""
        self.notice = notice
        self.setVisible(notice is not None)
        if notice:
            self._icon.setPixmap(create_icon("error" if notice.is_error else "info").pixmap(18))
            self._label.setText(notice.text)


class WelcomePage(QWidget):
    """The empty state, with buttons that open a source."""

    def __init__(self, actions: Actions, camera_menu: QMenu) -> None:
        super().__init__()
        self.setBackgroundRole(QPalette.ColorRole.AlternateBase)
        self.setAutoFillBackground(True)
        logo, camera_button = QLabel(), QPushButton("Camera")
        logo.setPixmap(create_icon("logo").pixmap(72))
        camera_button.setMenu(camera_menu)
        buttons = QHBoxLayout()
        buttons.addStretch()
        for button in (create_push_button(actions.open_file), camera_button, create_push_button(actions.open_demo)):
            buttons.addWidget(button)
        buttons.addStretch()
        column = QVBoxLayout(self)
        column.setSpacing(12)
        column.addStretch()
        hint = create_label("Drop a video, an image or a folder here.", "muted")
        for widget in (logo, create_label("Nothing is open", "title"), hint):
            column.addWidget(widget, alignment=Qt.AlignmentFlag.AlignHCenter)
        column.addSpacing(6)
        column.addLayout(buttons)
        column.addStretch()


class Viewport(QWidget):
    """Stacks the canvas, the welcome page, the recording indicator and the banners."""

    def __init__(self, session: SessionController, actions: Actions, camera_menu: QMenu) -> None:
        super().__init__()
        self._session = session
        self._pending_source = session.pending_source
        self.canvas, self.welcome_page = Canvas(), WelcomePage(actions, camera_menu)
        dismiss_action = QAction(create_icon("close"), "Dismiss", self)
        dismiss_action.triggered.connect(lambda: self.show_notice(None))
        self.error_banner, self.progress_banner, self.notice_banner = Banner(), Banner(), Banner(dismiss_action)
        self.recording_label = create_label(style="recording")
        self._dismiss_timer = QTimer(self)
        self._dismiss_timer.setSingleShot(True)
        self._dismiss_timer.timeout.connect(dismiss_action.trigger)

        foreground = QVBoxLayout()
        foreground.setContentsMargins(12, 12, 12, 12)
        foreground.addWidget(self.recording_label, alignment=Qt.AlignmentFlag.AlignRight)
        foreground.addStretch()
        layers = QGridLayout(self)
        layers.setContentsMargins(0, 0, 0, 0)
        layers.addWidget(self.canvas, 0, 0)
        layers.addWidget(self.welcome_page, 0, 0)
        for banner in (self.error_banner, self.progress_banner, self.notice_banner):
            foreground.addWidget(banner)
        layers.addLayout(foreground, 0, 0)

    def show_notice(self, notice: Notice | None) -> None:
        """Replace the dismissible notice. None clears it."""
        self.notice_banner.set_notice(notice)
        self._dismiss_timer.stop()
        if notice and not notice.is_error:
            self._dismiss_timer.start(NOTICE_TIMEOUT_MS)

    def refresh_state(self) -> None:
        """Update the canvas, the recording indicator and the banners from the session."""
        session, source, notice = self._session, self._session.frame_source, self.notice_banner.notice
        self.welcome_page.setVisible(not session.has_source)
        if session.pending_source not in (None, self._pending_source) and notice and notice.is_error:
            notice = None  # opening another source makes the error obsolete
        self._pending_source = session.pending_source
        self.notice_banner.set_notice(notice)  # also repaints its icon in the theme's color
        self.refresh_canvas()
        self.refresh_recording_label()
        error = source and source.error_message
        is_retrying = session.is_playing and not session.player
        self.error_banner.set_notice(Notice(error + ". Trying again…" * is_retrying, True) if error else None)
        messages = ["Opening…"] * bool(session.pending_source)
        if source and session.is_loading_model:
            messages.append(LOADING_MESSAGE)
        if session.file_masks and session.file_masks.is_searching:
            messages.append(f"Searching for faces, {session.file_masks.fraction:.0%}.")
        if source and session.settings.blur and messages and not session.result:
            messages.append("No frame is shown until its faces can be masked.")
        if session.leak_warning:
            messages.append(f"{session.leak_warning}.")
        self.progress_banner.set_notice(Notice(" ".join(messages)) if messages else None)

    def refresh_canvas(self) -> None:
        """Repaint the canvas with the session's current result."""
        self.canvas.set_result(self._session.result, self._session.settings.overlay, self._session.is_mirrored)

    def refresh_recording_label(self) -> None:
        """Show the elapsed time of the current recording, or hide the indicator if there is none."""
        task = self._session.recording_task
        self.recording_label.setVisible(task is not None)
        if task:
            self.recording_label.setText(f"●  Recording  {format_time(task.elapsed_seconds)}")
