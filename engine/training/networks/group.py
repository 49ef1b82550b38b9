"""Networks that train together on one stream of batches. The largest is the teacher of the others."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from sidelong.kernels.candidates import ASPECT, COLUMN_COUNT, LANDMARKS, PITCH, ROLL, SCORE, YAW
from sidelong.training.networks.convnet import OUTPUT_UNITS, ConvNet, Preprocessor, compute_luma
from sidelong.training.recipe import NetworkRecipe

_LABEL_NOISE = 0.002  # bounds the loss of a mislabeled sample
_TEMPERATURE, _DISTILLATION_WEIGHT = 2.0, 0.5


class NetworkGroup(nn.Module):
    """The networks of `recipes`, and their losses.

    Attributes:
        patch_size, object_size: Of the shared patches, which have the finest resolution and the widest context.
    """

    units: Tensor
    regression_weights: Tensor

    def __init__(self, recipes: Sequence[NetworkRecipe]) -> None:
        super().__init__()
        self.object_size = max(recipe.object_size for recipe in recipes)
        extents = [[side / recipe.object_size for side in recipe.patch_size] for recipe in recipes]
        width, height = (
            4 * math.ceil(max(sides) * self.object_size / 4 - 1e-6) for sides in zip(*extents, strict=True)
        )
        self.patch_size = width, height
        self.networks = [ConvNet(recipe) for recipe in recipes]
        self.preprocessors = [Preprocessor(recipe, self.patch_size, self.object_size) for recipe in recipes]
        self._modules_list = nn.ModuleList([*self.networks, *self.preprocessors])
        self._teacher_index = max(range(len(recipes)), key=lambda index: recipes[index].multiply_add_count)
        weights = torch.zeros(len(recipes), COLUMN_COUNT)
        weights[:, : ROLL + 1], weights[:, ASPECT] = 0.035, 0.02
        for row, recipe in zip(weights, recipes, strict=True):
            if recipe.has_pose:
                row[YAW], row[PITCH], row[LANDMARKS:] = 0.08, 0.025, 0.01
        self.register_buffer("regression_weights", weights, persistent=False)
        self.register_buffer("units", torch.from_numpy(OUTPUT_UNITS), persistent=False)

    def compute_inputs(self, patches: Tensor) -> list[Tensor]:
        """Return each network's input for `patches` of shape (N, channels, pixels)."""
        images = patches.unflatten(2, self.patch_size[::-1])
        luma = compute_luma(images)
        return [preprocessor(images, luma) for preprocessor in self.preprocessors]

    def forward(self, patches: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the total loss; each network's classification and regression loss; the group's probabilities; and its
        mean outputs in a candidate's columns.
        """
        inputs = zip(self.networks, self.compute_inputs(patches), strict=True)
        outputs = torch.stack([network(network_inputs) for network, network_inputs in inputs])
        logits, labels = outputs[..., SCORE] * self.units[SCORE], targets[:, SCORE]
        likelihoods = (logits * (2 * labels.nan_to_num() - 1)).sigmoid() * (1 - _LABEL_NOISE) + _LABEL_NOISE
        classification = (-likelihoods.log() * ~labels.isnan()).mean(1)
        errors = functional.smooth_l1_loss(
            outputs, (targets / self.units).nan_to_num().expand_as(outputs), reduction="none", beta=0.3
        )
        regression = ((errors * ~targets.isnan()).sum(1) * self.regression_weights).sum(1) / (labels != 0).sum()

        teacher_logits = logits[self._teacher_index].detach()
        soft_labels = (teacher_logits / _TEMPERATURE).sigmoid().expand_as(logits)
        distillation = functional.binary_cross_entropy_with_logits(logits / _TEMPERATURE, soft_labels, reduction="none")
        score_losses = classification.lerp(_TEMPERATURE**2 * distillation.mean(1), _DISTILLATION_WEIGHT)
        # The teacher's own distillation term has no gradient, so its classification loss is made up to a whole.
        loss = score_losses.sum() + _DISTILLATION_WEIGHT * classification[self._teacher_index] + regression.sum()
        probabilities = logits.detach().sigmoid().mean(0).lerp(teacher_logits.sigmoid(), 0.4)
        return (
            loss,
            torch.stack([classification, regression], 1).detach(),
            probabilities,
            outputs.detach().mean(0) * self.units,
        )
