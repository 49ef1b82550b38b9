"""The array operations in which NumPy and PyTorch differ, so that sampling and augmentation are written once.

Code that uses a backend keeps to static shapes and creates no array from a Python list, so CUDA can replay it.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

from sidelong.kernels.jit import Array
from sidelong.training.dataset import ImageStore


class Backend:
    """NumPy arrays, and grayscale patches. Random numbers are float32.

    Attributes:
        xp: The array library.
        channel_count: Of the patches: 1 for grayscale, 3 for BGR.
    """

    xp: Any = np
    channel_count = 1

    def __init__(self, rng: Generator) -> None:
        self.rng = rng

    def convert_array(self, array: Array) -> Any:
        """Return `array` in this backend's library and on its device."""
        return array

    def draw_uniform(self, low: float, high: float, *shape: int) -> Any:
        """Return a float32 array of `shape`, uniform in [`low`, `high`)."""
        return self.rng.random(shape, np.float32) * (high - low) + low

    def draw_normal(self, mean: float, deviation: float, *shape: int) -> Any:
        """Return a normally distributed float32 array of `shape`. `deviation` is the standard deviation."""
        return self.rng.standard_normal(shape, np.float32) * deviation + mean

    def draw_integers(self, high: int, *shape: int) -> Any:
        """Return an int64 array of `shape`, uniform in [0, `high`)."""
        return self.rng.integers(high, size=shape)

    def extract_patches(self, images: ImageStore, indices: Any, candidates: Any, grid: Any) -> Any:
        """Sample each candidate from its image. Returns float32, shape (N, channel_count, points of `grid`)."""
        return images.extract_patches(indices, candidates.astype(np.float32), grid)[:, None].astype(np.float32)
