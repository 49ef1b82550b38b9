"""Line icons on a 24 × 24 grid, rendered as vectors in the theme's color."""

from PyQt6.QtCore import QByteArray, QRect, QRectF, QSize, Qt
from PyQt6.QtGui import QIcon, QIconEngine, QPainter, QPalette, QPixmap, QPixmapCache
from PyQt6.QtSvg import QSvgRenderer
from PyQt6.QtWidgets import QApplication

from sidelong.app.gui.theme import RECORDING_COLOR

_CORNERS_PATH = "M3 8V3h5M16 3h5v5M21 16v5h-5M8 21H3v-5"
_CIRCLE_PATH = "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0"
_SVG_PATHS = {
    "logo": _CORNERS_PATH + "M12 9v2M16 9v2M10 15q3 2.5 6 0",
    "open": "M3 5h6l2 3h10v11H3z",
    "camera": "M3 7h12v10H3zM15 11l6-3v8l-6-3",
    "stream": _CIRCLE_PATH + "M3 12h18M12 3q-8 9 0 18q8-9 0-18",
    "snapshot": "M3 8h4l2-3h6l2 3h4v11H3zM9 13a3 3 0 1 0 6 0a3 3 0 1 0-6 0",
    "record": _CIRCLE_PATH + "M10.5 12a1.5 1.5 0 1 0 3 0a1.5 1.5 0 1 0-3 0",
    "export": "M12 15V4M8 8l4-4l4 4M4 14v6h16v-6",
    "blur": "M4 4h16v16H4zM9.3 4v16M14.7 4v16M4 9.3h16M4 14.7h16",
    "inspector": "M4 5h16M7 10h10M9.5 15h5M11.5 20h1",
    "controls": "M4 7h16M4 17h16M9 4v6M15 14v6",
    "play": "M7 4l13 8l-13 8z",
    "pause": "M6 5h4v14H6zM14 5h4v14h-4z",
    "back": "M18 6l-9 6l9 6zM6 6v12",
    "forward": "M6 6l9 6l-9 6zM18 6v12",
    "loop": "M4 12V7h15M16 4l3 3l-3 3M20 12v5H5M8 14l-3 3l3 3",
    "close": "M7 7l10 10M17 7L7 17",
    "info": _CIRCLE_PATH + "M12 11v6M12 7.5v.1",
    "error": "M12 3l10 17H2zM12 10v4M12 17v.1",
}
_FIXED_COLORS = {"record": RECORDING_COLOR, "error": "#e08600", "logo": "#3d8be0"}


def create_icon(name: str) -> QIcon:
    """Return the icon for `name`, a key of `_SVG_PATHS`."""
    return QIcon(_SvgIconEngine(name))


class _SvgIconEngine(QIconEngine):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def clone(self) -> QIconEngine:
        return _SvgIconEngine(self._name)

    def paint(self, painter: QPainter | None, rect: QRect, mode: QIcon.Mode, state: QIcon.State) -> None:
        QSvgRenderer(QByteArray(self._build_svg(mode).encode())).render(painter, QRectF(rect))

    def pixmap(self, size: QSize, mode: QIcon.Mode, state: QIcon.State) -> QPixmap:
        return self.scaledPixmap(size, mode, state, 1.0)

    def scaledPixmap(self, size: QSize, mode: QIcon.Mode, state: QIcon.State, scale: float) -> QPixmap:
        # `QLabel` caches a copy of each distinct pixmap, so rendering one per refresh would fill Qt's 10 MB cache.
        key = f"{size.width()}x{size.height()}@{scale}{self._build_svg(mode)}"
        if not (pixmap := QPixmapCache.find(key)):
            pixmap = QPixmap(size * scale)
            pixmap.setDevicePixelRatio(scale)
            pixmap.fill(Qt.GlobalColor.transparent)
            with QPainter(pixmap) as painter:
                self.paint(painter, QRect(0, 0, size.width(), size.height()), mode, state)
            QPixmapCache.insert(key, pixmap)
        return pixmap

    def _build_svg(self, mode: QIcon.Mode) -> str:
        color = _FIXED_COLORS.get(self._name) or QApplication.palette().color(QPalette.ColorRole.WindowText).name()
        opacity = 0.35 if mode == QIcon.Mode.Disabled else 1
        return (
            f'<svg viewBox="0 0 24 24"><path d="{_SVG_PATHS[self._name]}" fill="none" stroke="{color}" '
            f'stroke-opacity="{opacity}" stroke-width="1.8" stroke-linecap="round" stroke-linejoin="round"/></svg>'
        )
