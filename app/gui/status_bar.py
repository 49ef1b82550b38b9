"""The status bar."""

from PyQt6.QtWidgets import QProgressBar, QStatusBar

from sidelong.app.errors import format_path
from sidelong.app.gui.actions import Actions
from sidelong.app.gui.widgets import ElidedLabel, create_label, create_tool_button
from sidelong.app.session.controller import SessionController


class StatusBar(QStatusBar):
    """Displays the source and its mode, the export's progress, and the frame statistics."""

    def __init__(self, session: SessionController, actions: Actions) -> None:
        super().__init__()
        self._session = session
        self.setSizeGripEnabled(False)
        self.source_label, self.statistics_label, self._export_label = ElidedLabel(), create_label(), create_label()
        self.progress_bar = QProgressBar()
        self.progress_bar.setTextVisible(False)
        self.progress_bar.setFixedWidth(140)
        self._export_widgets = (self._export_label, self.progress_bar, create_tool_button(actions.cancel_export))
        self.addPermanentWidget(self.source_label, 1)
        for widget in (*self._export_widgets, self.statistics_label):
            self.addPermanentWidget(widget)

    def refresh_state(self) -> None:
        """Update the labels and the export's progress from the session."""
        self.source_label.setText("  ·  ".join(self._format_source()))
        self.statistics_label.setText("  ·  ".join(self._format_statistics()))
        task = self._session.export_task
        for widget in self._export_widgets:
            widget.setVisible(task is not None)
        if task:
            self._export_label.setText(f"Exporting, {task.fraction:.0%}")
            self.progress_bar.setValue(int(task.fraction * 100))

    def _format_source(self) -> list[str]:
        session, result = self._session, self._session.result
        if not session.frame_source:
            return []
        fields = [session.frame_source.name]
        if result and len(session.image_paths) > 1:
            fields.append(format_path(session.image_paths[result.frame.index].name))
        if session.camera and session.camera.mode:
            fields.append(str(session.camera.mode))
        elif result:
            fields.append("{1} × {0}".format(*result.frame.image.shape))
        return fields + ["paused"] * (not session.player and not session.is_playing)

    def _format_statistics(self) -> list[str]:
        result, statistics, source = self._session.result, self._session.statistics, self._session.frame_source
        fields = []
        if result and statistics.detection_seconds is not None:
            face_count = len(result.faces)
            fields.append(f"{face_count} face{'s' * (face_count != 1)}{' masked' * result.is_masked}")
            fields.append(f"detection {statistics.detection_seconds * 1000:.1f} ms")
        if statistics.frame_rate and source and not source.error_message:
            fields.append(f"{statistics.frame_rate:.0f} FPS")
        return fields
