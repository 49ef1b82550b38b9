"""Augmentation: occlusion, uneven light, color casts, blur, noise and truncation by the image's edge."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sidelong.kernels.candidates import ROLL, SIZE, X, Y
from sidelong.training.backend import Backend
from sidelong.training.sampling import PatchSampler

_BLUR_LEVELS = 16
_REPEAT_PENALTY = 1.2  # makes a second destructive augmentation of a patch about half as likely as the first


def simulate_low_light(images: Any, backend: Backend) -> Any:
    """Return float `images` of shape (N, channels, pixels) with less light or contrast, and with sensor noise."""
    shape = len(images), 1, 1
    gain = backend.xp.exp(-2.8 * backend.draw_uniform(0, 1, *shape) ** 1.6)
    haze = (1 - gain) * backend.draw_uniform(-300, 200, *shape).clip(0) * (gain > 0.15)
    deviation = backend.xp.minimum(backend.draw_uniform(0, 2, *shape) ** 2, 20 * gain)
    return images * gain + haze + backend.draw_normal(0, 1, len(images), 1, images.shape[2]) * deviation


class Augmenter:
    """Augments the patches of `sampler`. Each private method takes some patches and their targets."""

    def __init__(self, sampler: PatchSampler) -> None:
        self._sampler, self._backend, self._xp = sampler, sampler.backend, sampler.backend.xp
        self._uniform, self._normal = sampler.backend.draw_uniform, sampler.backend.draw_normal
        sigmas = np.geomspace(0.4, max(0.075 * sampler.object_size, 0.5), _BLUR_LEVELS)[:, None, None]
        self._blur_matrices, self._pixel_indices = [], []
        for side in sampler.patch_size:
            indices = np.arange(side, dtype=np.float32)
            weights = np.exp(-0.5 * ((indices[:, None] - indices) / sigmas) ** 2, dtype=np.float32).round(6)
            self._blur_matrices.append(self._backend.convert_array(weights / weights.sum(2, keepdims=True)))
            self._pixel_indices.append(self._backend.convert_array(indices))
        has_color = self._backend.channel_count > 1
        # The fraction of patches, whether it destroys detail, and the augmentation.
        self._steps: list[tuple[float, bool, Callable[[Any, Any], Any]]] = [
            (0.1, False, self._add_backlight),
            (0.06, False, self._add_hat),
            (0.16, True, self._add_occluder),
            (0.03, True, self._add_face_mask),
            (0.2, False, self._add_side_light),
            (0.35, False, self._apply_tone_curve),
            (0.55 * has_color, False, self._change_color),
            (0.28, True, self._apply_blur),
            (0.12, False, self._apply_sharpening),
            (0.15, True, lambda patches, _: simulate_low_light(patches, self._backend)),
            (0.06, True, self._amplify_low_light),
            (0.09, True, self._truncate_side),
            (0.025, True, self._truncate_all_sides),
        ]

    def augment_patches(self, patches: Any, targets: Any, strength: float = 1.0) -> Any:
        """Return `patches`, which are modified, as whole numbers from 0 to 255. `strength` scales how many change."""
        penalties = self._xp.ones_like(patches[:, 0, 0])
        for fraction, is_destructive, augment in self._steps:
            if count := round(fraction * strength * len(patches)):
                indices = self._xp.argsort(self._uniform(0, 1, len(patches)) * penalties)[:count]
                patches[indices] = augment(patches[indices], targets[indices])
                if is_destructive:
                    penalties[indices] *= 1 + _REPEAT_PENALTY
        return patches.clip(0, 255).round()

    def _compute_radii(self, targets: Any, x: Any, y: Any, x_radius: Any, y_radius: Any, angle: Any) -> Any:
        """Return each pixel's squared radius in an ellipse, which is given in the object's frame and sizes."""
        xp = self._xp
        size, roll = xp.exp(targets[:, SIZE]), xp.deg2rad(targets[:, ROLL])
        center_x = targets[:, X] + size * (x * xp.cos(roll) - y * xp.sin(roll))
        center_y = targets[:, Y] + size * (x * xp.sin(roll) + y * xp.cos(roll))
        cos, sin = xp.cos(roll + angle) / size, xp.sin(roll + angle) / size
        u = xp.stack([-center_x * cos - center_y * sin, cos, sin], 1) / x_radius[:, None] @ self._sampler.basis
        v = xp.stack([center_x * sin - center_y * cos, -sin, cos], 1) / y_radius[:, None] @ self._sampler.basis
        return (u * u + v * v)[:, None]

    def _occlude_ellipse(self, patches: Any, targets: Any, *ellipse: Any) -> Any:
        shape, textures = (len(patches), 1, 1), self._sampler.sample_textures(len(patches))
        textures = (textures - textures.mean((1, 2), keepdims=True)) * self._uniform(0.1, 1, *shape)
        textures += patches.mean((1, 2), keepdims=True) * self._uniform(0.2, 1.9, *shape)
        return patches + (4.5 - 4 * self._compute_radii(targets, *ellipse)).clip(0, 1) * (
            textures.clip(0, 255) - patches
        )

    def _add_occluder(self, patches: Any, targets: Any) -> Any:
        count = len(patches)
        radius, direction = self._uniform(0.12, 0.55, count), self._uniform(0, math.tau, count)
        distance = radius + self._uniform(0, 0.33, count)
        center = distance * self._xp.cos(direction), distance * self._xp.sin(direction)
        angle = direction + self._normal(0, 0.4, count)
        return self._occlude_ellipse(patches, targets, *center, radius, self._uniform(0.25, 0.9, count), angle)

    def _add_face_mask(self, patches: Any, targets: Any) -> Any:
        count = len(patches)
        center = self._normal(0, 0.04, count), self._uniform(0.27, 0.38, count)
        radii = self._uniform(0.36, 0.48, count), self._uniform(0.24, 0.32, count)
        return self._occlude_ellipse(patches, targets, *center, *radii, self._normal(0, 0.08, count))

    def _add_hat(self, patches: Any, targets: Any) -> Any:
        count = len(patches)
        center = self._normal(0, 0.1, count), self._uniform(-0.65, -0.5, count)
        radii = self._uniform(0.5, 0.9, count), self._uniform(0.25, 0.36, count)
        return self._occlude_ellipse(patches, targets, *center, *radii, self._normal(0, 0.2, count))

    def _add_backlight(self, patches: Any, targets: Any) -> Any:
        """Darken the object, and put a bright texture around it."""
        count = len(patches)
        radii = self._uniform(0.45, 0.7, count), self._uniform(0.6, 0.9, count)
        x, y = self._normal(0, 0.04, 2, count)
        distances = self._compute_radii(targets, x, y, *radii, self._normal(0, 0.2, count))
        shaded = patches * self._uniform(0.3, 0.9, count, 1, 1)
        background = self._sampler.sample_textures(count) + self._uniform(0, 80, count, 1, 1)
        return shaded + (3 * distances - 2.5).clip(0, 1) * (background - shaded)

    def _add_side_light(self, patches: Any, _: Any) -> Any:
        coefficients = self._xp.stack([self._normal(0, deviation, len(patches)) for deviation in (0.7, 3.5, 2)], 1)
        edge = (coefficients @ self._sampler.basis).clip(-1, 1)[:, None]
        return patches * (1 + (edge - 0.5) * self._uniform(0.1, 0.5, len(patches), 1, 1))

    def _apply_tone_curve(self, patches: Any, _: Any) -> Any:
        bend, gain = self._uniform(-1, 1, len(patches), 1, 1), self._uniform(0.7, 1.25, len(patches), 1, 1)
        return (patches * (1 + bend - patches * (bend / 255)) * gain).clip(0, 255)

    def _change_color(self, patches: Any, _: Any) -> Any:
        """Change the saturation, often to none, and the white balance. Sometimes swap blue and red."""
        xp, shape = self._xp, (len(patches), 1, 1)
        patches = xp.where(self._uniform(0, 1, *shape) < 0.06, xp.flip(patches, (1,)), patches)
        gray, has_color = patches.mean(1, keepdims=True), self._uniform(0, 1, *shape) > 0.2
        cast = self._normal(0, 1, len(patches), 3, 1) * (0.07 + 0.45 * (self._uniform(0, 1, *shape) < 0.3)) * has_color
        saturation = self._uniform(0.3, 1.5, *shape) * has_color
        return (gray + (patches - gray) * saturation) * xp.exp(cast - xp.amax(cast, 1)[:, None])

    def _apply_matrices(self, patches: Any, horizontal: Any, vertical: Any) -> Any:
        images = self._sampler.reshape_to_images(patches)
        return (vertical[:, None] @ images @ horizontal[:, None].swapaxes(2, 3)).reshape(patches.shape)

    def _apply_blur(self, patches: Any, _: Any) -> Any:
        draw, count = self._backend.draw_integers, len(patches)
        levels = (draw(_BLUR_LEVELS, count) + draw(9, 2, count) - 4).clip(0, _BLUR_LEVELS - 1)  # unequal, as in motion
        return self._apply_matrices(patches, self._blur_matrices[0][levels[0]], self._blur_matrices[1][levels[1]])

    def _apply_sharpening(self, patches: Any, targets: Any) -> Any:
        detail = patches - self._apply_blur(patches, targets)
        return (patches + detail * self._uniform(0.2, 1, len(patches), 1, 1)).clip(0, 255)

    def _amplify_low_light(self, patches: Any, _: Any) -> Any:
        """The engine amplifies a dark image, with its noise and its coarse quantization."""
        shape = len(patches), 1, 1
        gain = self._xp.exp(self._uniform(1, 2.9, *shape))
        noise = self._normal(0, 1, len(patches), 1, patches.shape[2]) * self._uniform(-4, 14, *shape).clip(0)
        return ((patches + noise) / gain).round() * gain

    def _truncate_side(self, patches: Any, targets: Any) -> Any:
        count = len(patches)
        choices = self._uniform(0, 1, 4, count)
        other_margins = self._uniform(0.3, 0.8, 4, count) + 10 * (self._uniform(0, 1, 4, count) > 0.15)
        margins = self._xp.where(choices == self._xp.amax(choices, 0), self._uniform(-0.02, 0.55, count), other_margins)
        return self._truncate_patches(patches, targets, margins)

    def _truncate_all_sides(self, patches: Any, targets: Any) -> Any:
        return self._truncate_patches(patches, targets, self._uniform(0.22, 0.55, 4, len(patches)))

    def _truncate_patches(self, patches: Any, targets: Any, margins: Any) -> Any:
        """End the image at `margins` (left, right, top, bottom) from the object's center, in its sizes.

        The engine replicates an image's border. A letterboxed or rotated image has a constant one.
        """
        xp, count, matrices, masks = self._xp, len(patches), [], []
        margins = margins * xp.exp(targets[:, SIZE].clip(-0.5, 0.5)) * self._sampler.object_size
        for axis, indices in zip((X, Y), self._pixel_indices, strict=True):
            center = (len(indices) - 1) / 2 + targets[:, axis].clip(-0.3, 0.3) * self._sampler.object_size
            low, high = (center - margins[2 * axis])[:, None], (center + margins[2 * axis + 1])[:, None]
            sources = xp.minimum(xp.maximum(indices, low), high).round().clip(0, len(indices) - 1)
            matrices.append((1 - abs(sources[:, :, None] - indices)).clip(0))
            masks.append(sources != indices)
        is_outside = (masks[0][:, None] | masks[1][:, :, None]).reshape(count, 1, -1)
        is_constant = is_outside & (self._uniform(0, 1, count, 1, 1) < 0.2)
        level = self._uniform(-200, 300, count, 1, 1).clip(0, 255)
        return xp.where(is_constant, level, self._apply_matrices(patches, *matrices))
