"""Shared widgets and widget factories."""

import numpy as np
from PyQt6.QtCore import QSize, Qt
from PyQt6.QtGui import QAction, QImage, QPainter, QPaintEvent
from PyQt6.QtWidgets import QLabel, QLayout, QPushButton, QScrollArea, QSizePolicy, QToolButton, QVBoxLayout, QWidget

from sidelong.app.sources.frame import Image


def create_label(text: str = "", style: str = "", wrap: bool = False) -> QLabel:
    """Return a label that never interprets its text as markup. `style` is an ID selector of the theme."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setObjectName(style)
    label.setWordWrap(wrap)
    label.setIndent(0)
    return label


class ElidedLabel(QLabel):
    """One line of plain text, elided in the middle, so that a long name cannot widen the window."""

    def __init__(self) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)

    def paintEvent(self, event: QPaintEvent | None) -> None:
        rect = self.contentsRect()
        with QPainter(self) as painter:
            text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideMiddle, rect.width())
            painter.drawText(rect, Qt.AlignmentFlag.AlignVCenter, text)


def create_tool_button(action: QAction) -> QToolButton:
    """Return an icon button that triggers `action`."""
    button = QToolButton()
    button.setDefaultAction(action)
    button.setIconSize(QSize(18, 18))
    button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    return button


def create_push_button(action: QAction) -> QPushButton:
    """Return a text button that triggers `action`."""
    button = QPushButton(action.text().replace("&", ""))
    button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    button.clicked.connect(action.trigger)
    action.enabledChanged.connect(button.setEnabled)
    return button


class SidePanel(QScrollArea):
    """A scrollable column of fixed width beside the viewport."""

    def __init__(self, width_in_characters: int) -> None:
        super().__init__()
        self.content = QWidget()
        self._column = QVBoxLayout(self.content)
        self._column.setContentsMargins(14, 2, 14, 10)
        self._column.addStretch()
        self.setWidget(self.content)
        self.setWidgetResizable(True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFixedWidth(width_in_characters * self.fontMetrics().horizontalAdvance("0"))

    def add_section(self, title: str, *items: QWidget | QLayout) -> None:
        """Append a heading, followed by `items`."""
        for item in (create_label(title, "heading"), *items):
            stretch_index = self._column.count() - 1
            if isinstance(item, QLayout):
                self._column.insertLayout(stretch_index, item)
            else:
                self._column.insertWidget(stretch_index, item)


def wrap_as_qimage(pixels: Image) -> QImage:
    """Return a view of `pixels`: contiguous uint8, shape (H, W) or BGRA (H, W, 4). The array must outlive the view."""
    layout = QImage.Format.Format_Grayscale8 if np.ndim(pixels) == 2 else QImage.Format.Format_RGB32
    return QImage(pixels.data, pixels.shape[1], pixels.shape[0], pixels.strides[0], layout)  # type: ignore[call-overload]


def format_time(seconds: float, decimals: int = 0) -> str:
    """Format `seconds` as 1:05, 0:03.20 or 1:02:03."""
    whole, fraction = divmod(int(seconds * 10**decimals + 1e-3), 10**decimals)
    hours, minutes = divmod(whole // 60, 60)
    text = f"{hours}:{minutes:02}:{whole % 60:02}" if hours else f"{minutes}:{whole % 60:02}"
    return f"{text}.{fraction:0{decimals}}" if decimals else text
