"""Patches of the labeled objects at any offset, with their regression targets."""

from typing import Any

import numpy as np

from sidelong.kernels.candidates import ASPECT, LANDMARKS, MIRRORED_COLUMNS, PITCH, ROLL, SIZE, YAW, X, Y
from sidelong.kernels.patches import build_sampling_grid
from sidelong.training.backend import Backend
from sidelong.training.dataset import Dataset, ImageStore

_TEXTURE_COUNT = 4096
_FEATHER = 0.1  # the width over which a photograph fades into a texture, in object sizes


class PatchSampler:
    """Extracts patches of `patch_size` (width, height), in which an aligned object has `object_size` pixels.

    Patches are float32, shape (N, channels, pixels), in the arrays of `backend`.

    Attributes:
        basis: Shape (3, pixels): 1, x and y of each pixel, in object sizes from the center.
        sampling_weights: How often each positive should be drawn.
    """

    def __init__(self, dataset: Dataset, patch_size: tuple[int, int], object_size: float, backend: Backend) -> None:
        self.positives, self.patch_size, self.object_size = dataset.positives, patch_size, object_size
        self.backend, convert = backend, backend.convert_array
        grid, (_, rows, regions) = build_sampling_grid(*patch_size, object_size), dataset.positives
        self.grid, self.basis = convert(grid), convert(np.vstack([np.ones_like(grid[0]), grid]))
        self._rows, self._regions = convert(rows), convert(regions)
        self._mirrored_landmarks = convert(np.subtract(MIRRORED_COLUMNS[LANDMARKS:], LANDMARKS))
        # Profiles are rarer and harder, and a photograph that fills the patch shows an object's real context.
        extents = abs(regions - rows[:, [X, Y, X, Y]]) / rows[:, [SIZE]]
        profile_weights = 1 + abs(np.nan_to_num(rows[:, YAW])).clip(0, 90) / 60
        self.sampling_weights = profile_weights * extents.clip(0.5, 1).prod(1).clip(0.15)

        scenes, rng = dataset.scenes.images, backend.rng
        indices = rng.integers(len(scenes.tables), size=_TEXTURE_COUNT)
        sides, windows = scenes.tables[indices, 0, 1:], np.zeros((_TEXTURE_COUNT, ROLL + 1), np.float32)
        windows[:, [X, Y]] = sides * rng.uniform(0.2, 0.8, sides.shape)
        windows[:, SIZE] = sides.min(1) * rng.uniform(0.06, 0.3, _TEXTURE_COUNT)
        self._textures = backend.extract_patches(scenes, convert(indices), convert(windows), self.grid)

    def sample_textures(self, count: int) -> Any:
        """Return random patches of the scenes."""
        return self._textures[self.backend.draw_integers(_TEXTURE_COUNT, count)]

    def reshape_to_images(self, patches: Any) -> Any:
        """Return `patches` with shape (N, channels, height, width)."""
        return patches.reshape(*patches.shape[:2], *self.patch_size[::-1])

    def extract_patches(self, images: ImageStore, indices: Any, windows: Any, signs: Any) -> Any:
        """Return the patch of each window (a candidate's columns up to `ROLL`), mirrored where its sign is -1."""
        patches, xp = self.backend.extract_patches(images, indices, windows, self.grid), self.backend.xp
        mirrored = xp.flip(self.reshape_to_images(patches), (3,)).reshape(patches.shape)
        return xp.where(signs[:, None, None] < 0, mirrored, patches)

    def sample_positives(self, indices: Any, signs: Any, offsets: Any) -> tuple[Any, Any, Any]:
        """Return the patches, their targets in a candidate's columns, and each pixel's validity, from 0 to 1.

        Args:
            indices: Of the positives, shape (N,).
            signs: float32, shape (N,): -1 mirrors a patch, and 1 does not.
            offsets: float32, shape (N, 4): the x, y, log size and roll that each object has in its patch.
        """
        xp, rows, regions = self.backend.xp, self._rows[indices], self._regions[indices]
        dx, dy, log_size, roll = offsets.T
        size, angle = rows[:, SIZE] / xp.exp(log_size), xp.nan_to_num(rows[:, ROLL]) - signs * roll
        cos, sin = size * xp.cos(xp.deg2rad(angle)), size * xp.sin(xp.deg2rad(angle))
        x, y = rows[:, X] - cos * signs * dx + sin * dy, rows[:, Y] - sin * signs * dx - cos * dy
        patches = self.extract_patches(self.positives.tiles, indices, xp.stack([x, y, size, 0 * x, angle], 1), signs)

        u, v = rows[:, LANDMARKS::2].T - x, rows[:, LANDMARKS + 1 :: 2].T - y
        points = xp.stack([((u * cos + v * sin) * signs / size**2).T, ((v * cos - u * sin) / size**2).T], 2)
        points = points.reshape(len(rows), -1)
        points = xp.where(signs[:, None] < 0, points[:, self._mirrored_landmarks], points)
        pose = [dx, dy, log_size, rows[:, ASPECT], roll, rows[:, YAW] * signs, rows[:, PITCH], 0 * x + 1, x * np.nan]
        targets = xp.concatenate([xp.stack(pose, 1), points], 1)

        # The distance inside each side of the valid region is a linear function of the patch's coordinates.
        left, top, right, bottom = regions.T
        sides = [(x - left, cos * signs, -sin), (right - x, -cos * signs, sin)]
        sides += (y - top, sin * signs, cos), (bottom - y, -sin * signs, -cos)
        coefficients = xp.stack([xp.stack(side, 1) for side in sides]) / (_FEATHER * rows[:, SIZE, None])
        return patches, targets, xp.amin(coefficients @ self.basis, 0).clip(0, 1)

    def fill_invalid(self, patches: Any, validity: Any) -> Any:
        """Return `patches` with textures where a photograph ends, as its replicated border would reveal the class."""
        textures = self.sample_textures(len(patches))
        shift = patches.mean(2, keepdims=True) - textures.mean(2, keepdims=True)
        textures += shift * self.backend.draw_uniform(0.5, 1, len(patches), 1, 1)
        return textures + (patches - textures) * validity[:, None]
