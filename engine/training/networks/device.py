"""Runs the sampler and the training step in PyTorch: on CUDA where it is available, otherwise on the CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from sidelong.kernels.candidates import ROLL, SIZE, X, Y
from sidelong.kernels.jit import Array
from sidelong.kernels.patches import MAX_SAMPLING_STEP
from sidelong.training.backend import Backend
from sidelong.training.dataset import ImageStore

LUMA_WEIGHTS = 0.114, 0.587, 0.299  # of blue, green and red


class TorchBackend(Backend):
    """Tensors on one device. `rng` serves the host's draws, and PyTorch's global generator the device's."""

    xp = torch

    def __init__(self, rng: Generator, has_color: bool) -> None:
        super().__init__(rng)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.channel_count = 3 if has_color else 1
        self._stores: dict[int, list[Tensor]] = {}

    def convert_array(self, array: Array) -> Tensor:
        """Return `array` as a tensor on `device`."""
        return torch.from_numpy(array).to(self.device)

    def draw_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """Return a float32 tensor of `shape`, uniform in [`low`, `high`)."""
        return torch.empty(shape, device=self.device).uniform_(low, high)

    def draw_normal(self, mean: float, deviation: float, *shape: int) -> Tensor:
        """Return a normally distributed float32 tensor of `shape`. `deviation` is the standard deviation."""
        return torch.empty(shape, device=self.device).normal_(mean, deviation)

    def draw_integers(self, high: int, *shape: int) -> Tensor:
        """Return an int64 tensor of `shape`, uniform in [0, `high`)."""
        return torch.randint(high, shape, device=self.device)

    def draw_weighted(self, weights: Tensor, count: int) -> Tensor:
        """Return `count` indices, with replacement, in proportion to `weights`."""
        cumulative = weights.cumsum(0, dtype=torch.float64)
        points = torch.rand(count, dtype=torch.float64, device=self.device) * cumulative[-1]
        return torch.searchsorted(cumulative, points).clip(max=len(weights) - 1)

    def extract_patches(self, images: ImageStore, indices: Tensor, candidates: Tensor, grid: Tensor) -> Tensor:
        """Samples as the engine's kernels do: luma bilinearly from an octave, and color from the nearest pixel."""
        if self.device.type == "cpu" and self.channel_count == 1:  # the kernel itself is several times faster
            return torch.from_numpy(super().extract_patches(images, indices.numpy(), candidates.numpy(), grid.numpy()))
        pixels, tables, *color = self._upload_store(images)
        size, angle = candidates[:, SIZE, None], candidates[:, ROLL, None].deg2rad()
        cos, sin = size * angle.cos(), size * angle.sin()
        x = torch.addcmul(candidates[:, X, None], cos, grid[0]).addcmul_(-sin, grid[1])
        y = torch.addcmul(candidates[:, Y, None], sin, grid[0]).addcmul_(cos, grid[1])
        octave = (size * (grid[0, 1] - grid[0, 0]) / MAX_SAMPLING_STEP).log2().ceil().clip(0, tables.shape[1] - 1)
        start, width, height = tables[indices, octave[:, 0].long(), :, None].unbind(1)
        u, v = ((xy * 0.5**octave - 0.5).clip(min=0).minimum(side - 1.0) for xy, side in ((x, width), (y, height)))
        corner, across, down = start + v.long() * width + u.long(), u.frac(), v.frac()
        upper, lower = (
            pixels.take(at).float().lerp(pixels[1:].take(at).float(), across) for at in (corner, corner + width)
        )
        luma = upper.lerp(lower, down)
        if not color:
            return luma[:, None]
        (colors, color_starts), (_, width, height) = color, tables[indices, 0, :, None].unbind(1)
        column, row = (xy.clip(min=0).minimum(side - 1.0).long() for xy, side in ((x, width), (y, height)))
        start = color_starts[indices, None]
        offsets = (start + row * width + column) * (start > 0)
        blue, red = (differences.take(offsets) for differences in colors)
        green = luma - LUMA_WEIGHTS[0] * blue - LUMA_WEIGHTS[2] * red
        return torch.stack([green + blue, green, green + red], 1)

    def _upload_store(self, images: ImageStore) -> list[Tensor]:
        """Return the pixels and tables. With color, also blue and red minus green, and each image's start in them."""
        if id(images) not in self._stores:
            arrays = [images.pixels, images.tables]
            if self.channel_count > 1:
                areas = np.array([source[..., 0].size * (source.shape[2] > 1) for source in images.sources])
                starts = (1 + areas.cumsum() - areas) * (areas > 0)  # element 0 serves every grayscale image
                colors = np.zeros((2, 1 + areas.sum()), np.int16)
                for index in areas.nonzero()[0]:
                    planes = images.sources[index].reshape(-1, 3).T.astype(np.int16)
                    colors[:, starts[index] : starts[index] + areas[index]] = planes[::2] - planes[1]
                arrays += colors, starts
            self._stores[id(images)] = [self.convert_array(array) for array in arrays]
        return self._stores[id(images)]

    def capture_function(self, function: Callable[[], Any]) -> Callable[[], Any]:
        """On CUDA, record `function` as a graph, as its kernels take less time to run than to launch."""
        if self.device.type != "cuda":
            return function
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            function()
        return graph.replay
