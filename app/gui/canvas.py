"""The widget that paints a frame and its detections."""

import cv2
import numpy as np
from PyQt6.QtCore import QPointF, QRectF, Qt
from PyQt6.QtGui import QColor, QPainter, QPaintEvent, QPen, QPolygonF, QTransform
from PyQt6.QtWidgets import QWidget

from sidelong import Annotation, Overlay, build_annotations
from sidelong.app.gui.widgets import wrap_as_qimage
from sidelong.app.pipeline.sink import FrameResult
from sidelong.app.sources.frame import Image

_SURVIVOR_COLOR = QColor(0, 235, 170, 200)
_MAX_SURVIVORS = 2000  # the highest scores; more would cover the image and slow painting down
_SHADOW_COLOR = QColor(0, 0, 0, 110)  # under each line, for contrast on any image


class Canvas(QWidget):
    """Paints one result, scaled to fit. Line widths and text sizes do not depend on the scale."""

    def __init__(self) -> None:
        super().__init__()
        self.result: FrameResult | None = None
        self._overlay = Overlay()
        self._is_mirrored = False
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setMinimumSize(320, 240)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)

    def set_result(self, result: FrameResult | None, overlay: Overlay, is_mirrored: bool) -> None:
        """Repaint with `result` and the elements of `overlay`, flipped horizontally if `is_mirrored`."""
        self.result, self._overlay, self._is_mirrored = result, overlay, is_mirrored
        self.update()

    def compute_image_rect(self) -> QRectF:
        """Return the image's rectangle in widget coordinates, aligned to device pixels."""
        assert self.result
        height, width = self.result.frame.image.shape[:2]
        pixel_ratio = self.devicePixelRatioF()
        widget_size = np.array([self.width(), self.height()]) * pixel_ratio
        size = np.maximum(np.round(np.array([width, height]) * min(widget_size / (width, height))), 1)
        return QRectF(*((widget_size - size) // 2 / pixel_ratio), *(size / pixel_ratio))

    def paintEvent(self, event: QPaintEvent | None) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), self.palette().alternateBase())
            if self.result:
                rect = self.compute_image_rect()
                pixels = self._scale_image(self.result, rect)
                painter.drawImage(rect, wrap_as_qimage(pixels))
                self._paint_detections(painter, self.result, rect)

    def _scale_image(self, result: FrameResult, rect: QRectF) -> Image:
        """OpenCV scales several times faster than `QPainter`, which then only copies."""
        image = result.frame.image
        size = (rect.size() * self.devicePixelRatioF()).toSize()
        method = cv2.INTER_AREA if result.is_still and size.width() < image.shape[1] else cv2.INTER_LINEAR
        scaled = cv2.resize(image, (size.width(), size.height()), interpolation=method)
        pixels = cv2.cvtColor(scaled, cv2.COLOR_BGR2BGRA)
        return np.asarray(cv2.flip(pixels, 1, pixels) if self._is_mirrored else pixels, np.uint8)

    def _paint_detections(self, painter: QPainter, result: FrameResult, rect: QRectF) -> None:
        height, width = result.frame.image.shape[:2]
        transform = QTransform(rect.width() / width, 0, 0, rect.height() / height, rect.left(), rect.top())
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if result.inspection:
            centers = result.inspection.survivors.xyxy[:_MAX_SURVIVORS].reshape(-1, 2, 2).mean(1)
            if self._is_mirrored:
                centers[:, 0] = width - centers[:, 0]
            painter.setPen(QPen(_SURVIVOR_COLOR, 3))
            painter.drawPoints(_map_points(centers.tolist(), transform))
        if not result.is_masked:
            for annotation in build_annotations(result.faces, self._overlay, width if self._is_mirrored else None):
                _paint_annotation(painter, annotation, transform, rect)


def _map_points(points: list[tuple[float, float]], transform: QTransform) -> QPolygonF:
    return transform.map(QPolygonF([QPointF(x, y) for x, y in points]))


def _paint_annotation(painter: QPainter, annotation: Annotation, transform: QTransform, image_rect: QRectF) -> None:
    color = QColor(*annotation.color)
    lines, dots = [_map_points(line, transform) for line in annotation.lines], _map_points(annotation.dots, transform)
    for pen_color, pen_width in ((_SHADOW_COLOR, 3.5), (color, 2.0)):
        pen = QPen(pen_color, pen_width, cap=Qt.PenCapStyle.RoundCap, join=Qt.PenJoinStyle.RoundJoin)
        painter.setPen(pen)
        for line in lines:
            painter.drawPolyline(line)
        pen.setWidthF(pen_width + 2)
        painter.setPen(pen)
        painter.drawPoints(dots)
    if annotation.label:
        metrics = painter.fontMetrics()
        label_rect = QRectF(0, 0, metrics.horizontalAdvance(annotation.label) + 10, metrics.height() + 2)
        anchor = transform.map(QPointF(*annotation.anchor))
        label_rect.moveLeft(max(image_rect.left(), min(anchor.x() - 1, image_rect.right() - label_rect.width())))
        label_rect.moveTop(max(image_rect.top(), anchor.y() - label_rect.height()))
        painter.fillRect(label_rect, color)
        painter.setPen(Qt.GlobalColor.black)
        painter.drawText(label_rect, Qt.AlignmentFlag.AlignCenter, annotation.label)
