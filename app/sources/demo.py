"""The bundled demo: three photographs that translate, scale and rotate, to show the three views and roll."""

import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from sidelong import assets
from sidelong.app.sources.clips import IndexedClip
from sidelong.app.sources.frame import Image
from sidelong.app.sources.images import read_image

WIDTH, HEIGHT = 960, 540
FRAME_RATE = 30
DURATION = 12  # a multiple of every motion's period, so the clip loops seamlessly
BACKGROUND_COLOR = (46, 36, 29)
BORDER_COLOR = (242, 245, 246)


class Sprite(NamedTuple):
    """A bordered photograph and the parameters of its motion."""

    image: Image
    center_x: float  # pixels
    max_roll: float  # degrees
    phase: float  # cycles

    def compute_transform(self, progress: float) -> np.ndarray:
        """Return the affine matrix, shape (2, 3), from sprite to frame pixels at `progress` in [0, 1) of the loop."""

        def compute_sine(cycles: int) -> float:
            return math.sin(math.tau * (cycles * progress + self.phase))

        center = np.array(self.image.shape[1::-1]) / 2
        matrix = cv2.getRotationMatrix2D(center.tolist(), -self.max_roll * compute_sine(2), 1 + 0.06 * compute_sine(1))
        matrix[:, 2] += (self.center_x + 8 * compute_sine(1), HEIGHT / 2 + 36 * compute_sine(3)) - center
        return matrix


class Demo(IndexedClip):
    """The demo clip, rendered on demand."""

    def __init__(self) -> None:
        super().__init__(DURATION * FRAME_RATE, FRAME_RATE)
        directory = Path(assets.__file__).parent
        frontal = _add_border(read_image(directory / "astronaut.jpg")[0:290, 100:350])
        profile = _add_border(cv2.resize(read_image(directory / "camera.jpg")[45:250, 150:320], (188, 227)))
        self._background = np.full((HEIGHT, WIDTH, 3), BACKGROUND_COLOR, np.uint8)
        self._sprites = [
            Sprite(profile, 142, 10, 0.5),
            Sprite(profile[:, ::-1].copy(), WIDTH - 142, 10, 0.25),
            Sprite(frontal, WIDTH / 2, 32, 0),
        ]

    def read_image(self, index: int) -> Image:
        canvas = self._background.copy()
        for sprite in self._sprites:
            _draw_sprite(canvas, sprite.image, sprite.compute_transform(index / self.frame_count))
        return canvas


def _add_border(photograph: np.ndarray) -> Image:
    """Add a light border, then a thin one in the background color, which antialiases the rotated edge."""
    bordered = cv2.copyMakeBorder(photograph, 7, 7, 7, 7, cv2.BORDER_CONSTANT, value=BORDER_COLOR)
    return np.asarray(cv2.copyMakeBorder(bordered, 3, 3, 3, 3, cv2.BORDER_CONSTANT, value=BACKGROUND_COLOR), np.uint8)


def _draw_sprite(canvas: Image, image: Image, matrix: np.ndarray) -> None:
    height, width = image.shape[:2]
    corners = np.array([(0, 0, 1), (width, 0, 1), (0, height, 1), (width, height, 1)]) @ matrix.T
    (left, top), (right, bottom) = corners.min(0).clip(0).astype(int), corners.max(0).astype(int)
    region = canvas[top:bottom, left:right]
    region_matrix = matrix - [(0, 0, left), (0, 0, top)]
    cv2.warpAffine(image, region_matrix, region.shape[1::-1], region, borderMode=cv2.BORDER_TRANSPARENT)
