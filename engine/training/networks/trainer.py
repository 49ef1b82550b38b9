"""Trains networks in rounds: mine negatives, optimize, and save a checkpoint."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.optim.lr_scheduler import LambdaLR

from sidelong.atomic_files import write_atomically
from sidelong.errors import TrainingError
from sidelong.model import Model, Network
from sidelong.model.serialization import load_model, save_model
from sidelong.training.context import TrainingContext
from sidelong.training.networks.batches import BatchSampler
from sidelong.training.networks.device import TorchBackend
from sidelong.training.networks.group import NetworkGroup
from sidelong.training.networks.negatives import Negatives, keep_hard_negatives, mine_negatives
from sidelong.training.recipe import NetworkRecipe
from sidelong.training.sampling import PatchSampler

_MUON_RATE, _ADAM_RATE = 0.008, 0.003
_DECAY_HORIZON = 0.15  # the fraction of the training after which weight decay has removed a step
_WARMUP_FRACTION, _DECAY_FRACTION = 0.01, 0.7
_FINAL_AUGMENTATION = 0.6  # so that the networks converge on images as they really are
_RATE_STEPS_PER_ROUND = 12  # few, as a CUDA graph holds the learning rate, and is captured again for each
_MAX_FRESH_NEGATIVES = 2_000_000
_QUANTIZATION_SAMPLES = 4096


def train_networks(context: TrainingContext, model: Model, recipes: Sequence[NetworkRecipe]) -> list[Network]:
    """Train a network for each of `recipes`. Those with the same schedule train together.

    Args:
        model: Its proposers supply a verifier's negatives. It is not part of a checkpoint's name, as hours of training
            are worth keeping when only the earlier stages change.
    """
    groups: dict[tuple, list[int]] = {}
    for index, recipe in enumerate(recipes):
        groups.setdefault(recipe.schedule, []).append(index)
    networks: dict[int, Network] = {}
    for indices in groups.values():
        members = [recipes[index] for index in indices]
        path = context.get_checkpoint_path("networks", members)
        if not path.exists():
            name = f"{'dense ' * members[0].is_dense}network {', '.join(str(index + 1) for index in indices)}"
            state_path = context.get_checkpoint_path("optimizers", members)
            trained = _GroupTrainer(context, members, name).train_rounds(model, state_path)
            with write_atomically(path) as file:
                save_model(replace(model, levels=(*model.boosted_levels, *trained), dense_networks=()), file)
            state_path.unlink()
        networks.update(zip(indices, load_model(path).networks, strict=True))
    return [networks[index] for index in range(len(recipes))]


def _compute_rate_factor(step_count: int, step: int) -> float:
    progress = (step + 0.5) / step_count
    return max(min(progress / _WARMUP_FRACTION, 1, (1 - progress) / _DECAY_FRACTION), 0)


class _GroupTrainer:
    """The state of one group's training."""

    def __init__(self, context: TrainingContext, recipes: Sequence[NetworkRecipe], name: str) -> None:
        self.context, self.recipe, self.name = context, recipes[0], name
        torch.set_num_threads(context.thread_count)
        torch.manual_seed(context.recipe.seed)
        torch.backends.cudnn.benchmark = True
        self.backend = TorchBackend(context.create_rng(), any(recipe.has_color for recipe in recipes))
        self.group = NetworkGroup(recipes).to(self.backend.device)
        self.step_count = -(-self.recipe.sample_count // (self.recipe.batch_size * self.recipe.round_count))
        self.rate_step_count = min(self.step_count, _RATE_STEPS_PER_ROUND)

        decay = 1 / (_MUON_RATE * _DECAY_HORIZON * max(self.step_count * self.recipe.round_count, 10_000))
        matrices = [matrix for network in self.group.networks for matrix in network.matrices]
        others = [parameter for name, parameter in self.group.named_parameters() if ".matrices." not in name]
        is_cuda = self.backend.device.type == "cuda"
        self.optimizers = (
            torch.optim.Muon(matrices, _MUON_RATE, decay),
            torch.optim.AdamW(others, _ADAM_RATE, weight_decay=decay, fused=True, capturable=is_cuda),
        )
        schedule = partial(_compute_rate_factor, self.rate_step_count * self.recipe.round_count)
        self.schedulers = [LambdaLR(optimizer, schedule) for optimizer in self.optimizers]
        self.positive_hardness = torch.full((len(context.dataset.positives.rows),), 0.1, device=self.backend.device)

    def train_rounds(self, model: Model, checkpoint_path: Path) -> list[Network]:
        """Run the rounds that the checkpoint does not hold, and return the quantized networks."""
        context, recipe, completed_rounds, kept = self.context, self.recipe, 0, []
        stateful: list[Any] = [self.group, *self.optimizers, *self.schedulers]
        if checkpoint_path.exists():
            completed_rounds, states, hardness, tensors = torch.load(checkpoint_path, map_location="cpu")
            for owner, state in zip(stateful, states, strict=True):
                owner.load_state_dict(state)
            self.optimizers[1].param_groups[0]["capturable"] = self.backend.device.type == "cuda"
            self.positive_hardness.copy_(hardness)
            kept = [Negatives(*(tensor.numpy() for tensor in tensors))]
        for index in range(completed_rounds, recipe.round_count):
            context.progress.set_progress(index / recipe.round_count, self.name)
            batches = self._prepare_round(model, index, kept)
            losses = self._optimize_round(batches, index)
            negatives = Negatives(*(tensor.cpu().numpy() for tensor in batches.negatives))
            kept = [keep_hard_negatives(context.dataset.scenes, negatives, batches.regressed_windows.cpu().numpy())]
            with write_atomically(checkpoint_path) as file:
                states = [owner.state_dict() for owner in stateful]
                torch.save((index + 1, states, self.positive_hardness, [*map(torch.from_numpy, kept[0])]), file)
            score_losses, box_losses = (", ".join(f"{loss:.4f}" for loss in column) for column in losses.T)
            context.progress.print_message(
                f"{self.name}, round {index + 1} of {recipe.round_count}: score loss {score_losses}; "
                f"regression loss {box_losses}; {len(kept[0].windows):,} hard negatives"
            )
        # The activations' ranges are measured on hard negatives and on random windows.
        batches, count = (
            self._prepare_round(None, recipe.round_count, kept),
            -(-_QUANTIZATION_SAMPLES // recipe.batch_size),
        )
        patches = torch.cat([batches.draw_batch(_FINAL_AUGMENTATION)[0] for _ in range(count)])
        inputs = zip(self.group.networks, self.group.compute_inputs(patches), strict=True)
        return [network.quantize_network(network_inputs) for network, network_inputs in inputs]

    def _prepare_round(self, model: Model | None, index: int, kept: list[Negatives]) -> BatchSampler:
        context, recipe, group = self.context, self.recipe, self.group
        self.backend.rng = rng = context.create_rng(len(context.recipe.levels), recipe.is_dense, index)
        torch.manual_seed(int(rng.integers(2**62)))
        count = min(max(self.step_count * recipe.batch_size // 4, 4096), _MAX_FRESH_NEGATIVES)
        count = count if index < recipe.round_count else _QUANTIZATION_SAMPLES
        fresh = mine_negatives(context, None if recipe.is_dense else model, count, rng)
        if not len(fresh.windows):
            raise TrainingError("the images have no background, so a network has no negatives: add scenes")
        sampler = PatchSampler(context.dataset, group.patch_size, group.object_size, self.backend)
        negatives = Negatives.concatenate_parts([*kept, fresh])
        return BatchSampler(context, recipe, sampler, self.backend, negatives, self.positive_hardness)

    def _optimize_round(self, batches: BatchSampler, index: int) -> np.ndarray:
        """Return each network's mean classification and regression loss."""
        round_count, loss_sums = (
            self.recipe.round_count,
            torch.zeros(len(self.group.networks), 2, device=self.backend.device),
        )
        is_augmented = any(level.augmentation for level in self.context.recipe.levels)
        augmentation = is_augmented * (
            _FINAL_AUGMENTATION + (1 - _FINAL_AUGMENTATION) * _compute_rate_factor(round_count, index)
        )

        def compute_gradients() -> None:
            self.group.zero_grad()
            loss, losses, probabilities, outputs = self.group(*batches.draw_batch(augmentation))
            loss.backward()
            batches.update_hardness(probabilities, outputs)
            loss_sums.add_(losses)

        def apply_gradients() -> None:
            for optimizer in self.optimizers:
                optimizer.step()

        # One step outside the graphs selects the convolution algorithms and allocates the optimizers' state.
        compute_gradients()
        apply_gradients()
        run_backward = self.backend.capture_function(compute_gradients)
        for steps in np.array_split(np.arange(1, self.step_count), self.rate_step_count):
            run_optimizers = self.backend.capture_function(apply_gradients)
            for step in steps.tolist():
                self.context.progress.set_progress((index + step / self.step_count) / round_count, self.name)
                run_backward()
                run_optimizers()
            for scheduler in self.schedulers:
                scheduler.step()
        return loss_sums.cpu().numpy() / self.step_count
