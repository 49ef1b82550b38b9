"""Training batches: jittered positives, misaligned ones, and negatives. The hard ones are drawn more often."""

import math

import torch
from torch import Tensor

from sidelong.kernels.candidates import ROLL, SCORE, SIZE, X, Y
from sidelong.model.network import DENSE_MAX_ROLL
from sidelong.training.augmentation import Augmenter
from sidelong.training.context import TrainingContext
from sidelong.training.networks.device import TorchBackend
from sidelong.training.networks.negatives import Negatives
from sidelong.training.recipe import NetworkRecipe
from sidelong.training.sampling import PatchSampler

_POSITIVE_FRACTION, _MISALIGNED_FRACTION = 0.4, 0.06  # of a batch; the rest are negatives
_JITTER = 0.1, 0.1, 0.16, 17.0  # the standard deviations of x, y, log size and roll in the pyramid's candidates
_EASY_NEGATIVE_WEIGHT = 0.005
# Weights have a ceiling, as the very hardest samples are often mislabeled.
_MAX_NEGATIVE_HARDNESS, _MAX_POSITIVE_HARDNESS = 0.4, 0.25


class BatchSampler:
    """Draws the batches of one round, for a group of networks with the schedule of `recipe`.

    Attributes:
        negatives: As tensors. Their hardness, and that of the positives, is updated in place.
        regressed_windows: Where the networks last moved each negative.
    """

    def __init__(
        self,
        context: TrainingContext,
        recipe: NetworkRecipe,
        sampler: PatchSampler,
        backend: TorchBackend,
        negatives: Negatives,
        positive_hardness: Tensor,
    ) -> None:
        self._recipe, self._sampler, self._backend, self._augmenter = recipe, sampler, backend, Augmenter(sampler)
        self._scenes, self._mirror = context.dataset.scenes.images, context.recipe.mirror
        self._has_roll = "roll" in context.dataset.outputs  # otherwise an object may have no upright orientation
        self._positive_count = round(recipe.batch_size * _POSITIVE_FRACTION)
        self._object_count = self._positive_count + round(recipe.batch_size * _MISALIGNED_FRACTION)
        self._jitter = torch.tensor([*_JITTER[:3], _JITTER[3] * (1 if self._has_roll else 0.3)], device=backend.device)
        self._positive_weights = backend.convert_array(sampler.sampling_weights)
        self.positive_hardness, self.negatives = positive_hardness, [backend.convert_array(a) for a in negatives]
        self.regressed_windows = self.negatives[1].clone()

    def draw_batch(self, augmentation: float) -> tuple[Tensor, Tensor]:
        """Return patches, and their targets in a candidate's columns. An unknown target is NaN."""
        backend, sampler, (scene_indices, windows, hardness) = self._backend, self._sampler, self.negatives
        positive_count, object_count = self._positive_count, self._object_count
        negative_count = self._recipe.batch_size - object_count
        weights = self._positive_weights * (0.1 + self.positive_hardness.clip(max=_MAX_POSITIVE_HARDNESS))
        self._positive_indices = backend.draw_weighted(weights, object_count)
        weights = _EASY_NEGATIVE_WEIGHT + hardness.clip(max=_MAX_NEGATIVE_HARDNESS)
        self._negative_indices = backend.draw_weighted(weights, negative_count)
        signs = 1.0 - 2 * (backend.draw_uniform(0, 1, self._recipe.batch_size) < 0.5 * self._mirror)

        offsets, labels = self._draw_cell_offsets() if self._recipe.is_dense else self._draw_candidate_offsets()
        offsets[positive_count:] = self._misalign_offsets(offsets[positive_count:])
        patches, targets, validity = sampler.sample_positives(self._positive_indices, signs[:object_count], offsets)
        noise = backend.draw_normal(0, 0.35, negative_count, 4) * self._jitter
        self._negative_signs = signs[object_count:]
        self._windows = _move_windows(windows[self._negative_indices], *noise.T)
        others = sampler.extract_patches(
            self._scenes, scene_indices[self._negative_indices], self._windows, self._negative_signs
        )

        # Negatives get the positives' seams and augmentation, so that neither reveals the class.
        templates = backend.draw_integers(positive_count, negative_count)
        patches = sampler.fill_invalid(torch.cat([patches, others]), torch.cat([validity, validity[templates]]))
        targets = torch.cat([targets, targets[templates]])
        patches = self._augmenter.augment_patches(patches, targets, augmentation)
        targets[positive_count:].fill_(math.nan)[:, SCORE].zero_()
        targets[:positive_count, SCORE] = labels[:positive_count]
        return patches, targets

    def update_hardness(self, probabilities: Tensor, outputs: Tensor) -> None:
        """Record the networks' probabilities and outputs, in a candidate's columns, for the last batch."""
        positives, negatives = self._positive_indices[: self._positive_count], self._negative_indices
        misses = 1 - probabilities[: self._positive_count]
        self.positive_hardness[positives] = self.positive_hardness[positives].lerp(misses, 0.3)
        self.negatives[2][negatives] = self.negatives[2][negatives].lerp(probabilities[self._object_count :], 0.6)
        outputs, signs = outputs[self._object_count :], self._negative_signs
        offsets = outputs[:, X] * signs, outputs[:, Y], outputs[:, SIZE].clip(-1, 1), outputs[:, ROLL] * signs
        self.regressed_windows[negatives] = _move_windows(self._windows, *offsets)

    def _draw_candidate_offsets(self) -> tuple[Tensor, Tensor]:
        """A third are nearly aligned, as in a second pass. Some are far off, as a fast face is from its prediction."""
        choice = self._backend.draw_uniform(0, 1, self._object_count, 1)
        scale = self._recipe.jitter * (0.35 + 0.65 * (choice > 0.3) + 0.7 * (choice > 0.88))
        offsets = (self._backend.draw_normal(0, 1, self._object_count, 4) * scale).clip(-3.2, 3.2) * self._jitter
        return offsets, torch.ones_like(choice[:, 0])

    def _draw_cell_offsets(self) -> tuple[Tensor, Tensor]:
        """Positives lie anywhere in a cell and its octave. Those just outside teach only the regression."""
        count, uniform = self._object_count, self._backend.draw_uniform
        is_inside = uniform(0, 1, count) < 0.85
        radius = self._recipe.stride / self._recipe.object_size * (0.85 - 0.3 * is_inside)
        max_roll = DENSE_MAX_ROLL * (1 if self._has_roll else 0.2)
        roll = torch.where(uniform(0, 1, count) < 0.4, uniform(-1, 1, count), self._backend.draw_normal(0, 0.2, count))
        log_size = uniform(-1, 1, count) * (0.6 - 0.17 * is_inside)
        labels = torch.ones_like(roll).masked_fill(~is_inside, math.nan)
        return torch.stack([*uniform(-1, 1, 2, count) * radius, log_size, roll * max_roll], 1), labels

    def _misalign_offsets(self, offsets: Tensor) -> Tensor:
        """Return offsets at which an object is a negative: a part of it, a box beside it, or upside down."""
        count, uniform, (x, y, log_size, roll) = len(offsets), self._backend.draw_uniform, offsets.T
        choice, direction = uniform(0, 1 if self._has_roll else 0.65, count), uniform(0, math.tau, count)
        is_part, is_beside, is_rotated = choice < 0.4, (choice >= 0.4) & (choice < 0.65), choice >= 0.65
        distance = uniform(0, 1, count) * is_part + uniform(0.7, 0.95, count) * log_size.exp() * is_beside
        x, y = x * ~is_beside + distance * direction.cos(), y * ~is_beside + distance * direction.sin()
        log_size = torch.where(is_part, uniform(0.85, 1.3, count), log_size)
        return torch.stack([x, y, log_size, torch.where(is_rotated, uniform(100, 260, count), roll)], 1)


def _move_windows(windows: Tensor, dx: Tensor, dy: Tensor, log_size: Tensor, roll: Tensor) -> Tensor:
    """Apply offsets that are relative to each window's own frame and size."""
    x, y, size, aspect, angle = windows.T
    cos, sin = size * angle.deg2rad().cos(), size * angle.deg2rad().sin()
    return torch.stack(
        [x + dx * cos - dy * sin, y + dx * sin + dy * cos, size * log_size.exp(), aspect, angle + roll], 1
    )
