"""Render the recall plot and the contact sheets of `sidelong eval`."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np

from sidelong import Evaluation
from sidelong.app.errors import format_path
from sidelong.app.sources.frame import Image
from sidelong.app.sources.images import read_image

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_TEXT_COLOR, _GRID_COLOR = (40, 40, 40), (225, 225, 225)
_COLORS = ((178, 114, 0), (0, 94, 213), (115, 158, 0), (167, 121, 204), (0, 159, 230), (233, 180, 86))  # Okabe and Ito

_WIDTH, _HEIGHT = 900, 600
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, _WIDTH - 30, 50, _HEIGHT - 70
_X_TICKS = (0.001, 0.01, 0.1, 1, 10)  # false alarms per image

_TILE_SIZE, _CAPTION_HEIGHT, _GAP, _COLUMN_COUNT, _ROW_COUNT = 128, 34, 6, 10, 4
_CONTEXT_RATIO = 2.2  # of a tile's side to its box's longer side


def plot_recall_curves(results: Mapping[str, Evaluation]) -> Image:
    """Return a BGR plot of recall against false alarms per image, with a curve for each model name in `results`."""
    canvas = np.full((_HEIGHT, _WIDTH, 3), 255, np.uint8)
    for rate in _X_TICKS:
        x = int(_map_rate_to_x(rate))
        cv2.line(canvas, (x, _TOP), (x, _BOTTOM), _GRID_COLOR)
        _draw_text(canvas, f"{rate:g}", x, _BOTTOM + 22, align=0.5)
    for percent in range(0, 101, 10):
        y = int(_map_recall_to_y(percent / 100))
        cv2.line(canvas, (_LEFT, y), (_RIGHT, y), _GRID_COLOR)
        _draw_text(canvas, str(percent), _LEFT - 10, y + 5, align=1)
    _draw_text(canvas, "Recall, %", _LEFT - 40, _TOP - 22)
    _draw_text(canvas, "False alarms an image", (_LEFT + _RIGHT) // 2, _BOTTOM + 50, align=0.5)

    for index, ((name, result), color) in enumerate(zip(results.items(), cycle(_COLORS))):
        recall = result.compute_recall_curve()[: int(_X_TICKS[-1] * result.image_count) + 1]
        edges = np.append(_map_rate_to_x(np.arange(len(recall)) / result.image_count), _RIGHT)
        vertices = np.column_stack([edges.repeat(2)[1:-1], np.repeat(_map_recall_to_y(recall), 2)])
        cv2.polylines(canvas, [vertices.round().astype(np.int32)], False, color, 2, cv2.LINE_AA)
        y = _BOTTOM - 24 * (len(results) - index)
        cv2.line(canvas, (_RIGHT - 50, y), (_RIGHT - 15, y), color, 2, cv2.LINE_AA)
        legend = f"{name} (AP {100 * result.compute_average_precision():.1f})"
        _draw_text(canvas, legend, _RIGHT - 60, y + 5, align=1)
    return canvas


def render_error_sheet(result: Evaluation, paths: Sequence[Path], max_false_alarms: int) -> Image:
    """Return a BGR contact sheet of the worst misses and false alarms.

    Args:
        paths: The evaluated images, in order.
        max_false_alarms: Sets the score threshold below which a face counts as missed.
    """
    is_missed = ~result.get_detected_mask(max_false_alarms)
    misses = result.faces[is_missed][np.lexsort((-result.sizes[is_missed], result.faces["score"][is_missed]))]
    top = _render_section("Misses: the lowest score first, then the largest", misses, paths, _COLORS[5])
    bottom = _render_section("False alarms: the highest score first", result.false_positives, paths, _COLORS[4])
    return np.vstack([top, bottom])


def _render_section(title: str, records: np.ndarray, paths: Sequence[Path], color: tuple[int, int, int]) -> Image:
    visible = records[: _COLUMN_COUNT * _ROW_COUNT]
    x_step, y_step = _TILE_SIZE + _GAP, _TILE_SIZE + _CAPTION_HEIGHT + _GAP
    height = 40 + math.ceil(len(visible) / _COLUMN_COUNT) * y_step
    canvas = np.full((height, _COLUMN_COUNT * x_step + _GAP, 3), 255, np.uint8)
    _draw_text(canvas, f"{title} ({len(visible)} of {len(records)})", _GAP, 27, 0.6)
    for index, record in enumerate(visible):
        x, y, path = _GAP + index % _COLUMN_COUNT * x_step, 40 + index // _COLUMN_COUNT * y_step, paths[record["image"]]
        canvas[y : y + _TILE_SIZE, x : x + _TILE_SIZE] = _render_tile(read_image(path), record["xyxy"], color)
        size = np.sqrt((record["xyxy"][2:] - record["xyxy"][:2]).prod())
        score = f"{record['score']:.2f}" if np.isfinite(record["score"]) else "not found"
        _draw_text(canvas, f"{score}, {size:.0f} px", x, y + _TILE_SIZE + 14, 0.4)
        _draw_text(canvas[:, x : x + _TILE_SIZE], format_path(path.name)[-21:], 0, y + _TILE_SIZE + 28, 0.35)
    return canvas


def _render_tile(image: Image, xyxy: np.ndarray, color: tuple[int, int, int]) -> np.ndarray:
    side = max(_CONTEXT_RATIO * (xyxy[2:] - xyxy[:2]).max(), 8)
    origin, supersampled_size = (xyxy[:2] + xyxy[2:] - side) / 2, 4 * _TILE_SIZE
    matrix = np.column_stack([np.eye(2), -origin]) * supersampled_size / side
    supersampled = cv2.warpAffine(image, matrix, (supersampled_size, supersampled_size), borderValue=(128, 128, 128))
    tile = cv2.resize(supersampled, (_TILE_SIZE, _TILE_SIZE), interpolation=cv2.INTER_AREA)
    start, end = ((xyxy.reshape(2, 2) - origin) * _TILE_SIZE / side).round().astype(int).tolist()
    return cv2.rectangle(tile, start, end, color)


def _map_rate_to_x(rate: np.ndarray | float) -> np.ndarray | float:
    return np.interp(np.log(np.maximum(rate, _X_TICKS[0])), np.log([_X_TICKS[0], _X_TICKS[-1]]), [_LEFT, _RIGHT])


def _map_recall_to_y(recall: np.ndarray | float) -> np.ndarray | float:
    return np.interp(recall, [0, 1], [_BOTTOM, _TOP])


def _draw_text(canvas: Image, text: str, x: int, y: int, scale: float = 0.5, align: float = 0) -> None:
    (width, _), _ = cv2.getTextSize(text, _FONT, scale, 1)
    cv2.putText(canvas, text, (round(x - align * width), y), _FONT, scale, _TEXT_COLOR, 1, cv2.LINE_AA)
