"""The panel of detector counters, timings and view summaries."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from PyQt6.QtCore import QRect, QRectF, Qt
from PyQt6.QtGui import QColor, QPainter, QPaintEvent
from PyQt6.QtWidgets import QWidget

from sidelong.app.gui.widgets import SidePanel, create_label, wrap_as_qimage
from sidelong.app.session.controller import SessionController
lazy from sidelong import Model, ViewSummary

_FEATURE_COUNT = 3
_SIGN_COLORS = {1: QColor(240, 228, 66, 170), -1: QColor(0, 114, 178, 170)}


class BarChart(QWidget):
    """One labelled horizontal bar per value. Bar lengths are proportional to `scale_value(value)`."""

    def __init__(self, format_value: Callable[[float], str], scale_value: Callable[[float], float]) -> None:
        super().__init__()
        self.values: Mapping[str, float] = {}
        self._format_value, self._scale_value = format_value, scale_value
        self._row_height = self.fontMetrics().height() + 9

    def set_values(self, values: Mapping[str, float]) -> None:
        """Show one bar for each item of `values`, labelled with its key."""
        self.values = values
        self.setFixedHeight(self._row_height * len(values))
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        max_length = max(map(self._scale_value, self.values.values()), default=0) or 1
        with QPainter(self) as painter:
            for index, (name, value) in enumerate(self.values.items()):
                text_rect = QRect(0, index * self._row_height, self.width(), self._row_height - 8)
                painter.drawText(text_rect, Qt.AlignmentFlag.AlignLeft, name.capitalize())
                painter.drawText(text_rect, Qt.AlignmentFlag.AlignRight, self._format_value(value))
                bar_rect = QRectF(0, text_rect.bottom() + 1, self.width(), 4)
                painter.fillRect(bar_rect, self.palette().mid())
                bar_rect.setWidth(self.width() * self._scale_value(value) / max_length)
                painter.fillRect(bar_rect, self.palette().highlight())


class ViewGallery(QWidget):
    """One row per view: its name, its mean image, and its first features drawn over that image."""

    _TILE_SIZE, _SPACING = 52, 4

    def __init__(self) -> None:
        super().__init__()
        self.summaries: list[ViewSummary] = []
        self._text_height = self.fontMetrics().height()
        self._row_height = self._text_height + self._TILE_SIZE + 2 * self._SPACING

    def set_summaries(self, summaries: list[ViewSummary]) -> None:
        """Show one row for each of `summaries`."""
        self.summaries = summaries
        self.setFixedHeight(self._row_height * len(summaries))
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            for index, summary in enumerate(self.summaries):
                top = index * self._row_height
                painter.drawText(QRect(0, top, self.width(), self._text_height), 0, summary.name)
                mean_image = np.ascontiguousarray(summary.mean)
                scale = self._TILE_SIZE / max(mean_image.shape)
                for column, blocks in enumerate([[], *summary.features]):
                    painter.save()
                    painter.translate(column * (self._TILE_SIZE + self._SPACING), top + self._text_height + 1)
                    painter.scale(scale, scale)
                    painter.drawImage(0, 0, wrap_as_qimage(mean_image))
                    for *block, sign in blocks:
                        painter.fillRect(QRectF(*block), _SIGN_COLORS[sign])
                    painter.restore()


class InspectorPanel(SidePanel):
    """Displays the current result's `Inspection` and the model's views."""

    def __init__(self, session: SessionController) -> None:
        super().__init__(width_in_characters=35)
        self._session = session
        self._model: Model | None = None
        self.count_chart = BarChart("{:,}".format, math.log1p)
        self.time_chart = BarChart(lambda seconds: f"{seconds * 1000:.2f} ms", float)
        self.gallery = ViewGallery()
        for title, widget, caption in (
            ("Windows that pass", self.count_chart, "On a log scale. Green dots mark the candidates."),
            ("Time", self.time_chart, "For a full search on one thread."),
            ("Views", self.gallery, "Each view's mean face and first features: yellow blocks minus blue."),
        ):
            self.add_section(title, create_label(caption, "muted", wrap=True), widget)

    def refresh_state(self) -> None:
        """Update the charts and the gallery from the session, unless the panel is hidden."""
        if self.isHidden():
            return
        result, model = self._session.result, self._session.model
        inspection = result.inspection if result else None
        self.count_chart.set_values(inspection.passed if inspection else {})
        self.time_chart.set_values(inspection.seconds if inspection else {})
        if model and model is not self._model:
            self._model = model
            self.gallery.set_summaries(model.summarize_views(_FEATURE_COUNT))
