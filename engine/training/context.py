"""The state that all steps of a training run share."""

import hashlib
import json
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.random import Generator

from sidelong.training.dataset import Dataset
from sidelong.training.recipe import Recipe, get_hashed_settings


def list_checkpoints(directory: Path) -> list[Path]:
    """Return the checkpoints in `directory`, which may not exist, and none of its other files."""
    return list(directory.glob(f"sidelong-{20 * '[0-9a-f]'}.ckpt"))


class Progress(Protocol):
    """Receives the progress of a training run, from any thread."""

    def set_progress(self, fraction: float, description: str, /) -> None:
        """Report the completed `fraction`, from 0 to 1, of the step named by `description`."""

    def print_message(self, message: str, /) -> None:
        """Report a result, or why a target was missed."""


@dataclass(frozen=True)
class TrainingContext:
    """The inputs of a training run. `cancelled` is set when a worker thread fails or is interrupted."""

    recipe: Recipe
    dataset: Dataset
    checkpoint_directory: Path
    progress: Progress
    thread_count: int
    cancelled: threading.Event = field(default_factory=threading.Event)

    def raise_if_cancelled(self) -> None:
        """Raise `KeyboardInterrupt` if `cancelled` is set."""
        if self.cancelled.is_set():
            raise KeyboardInterrupt

    def get_checkpoint_path(self, *settings: object) -> Path:
        """Return a path named by a hash of the data and of `settings`, so that a stale checkpoint is never loaded.

        Args:
            settings: JSON values and recipe tables. A table is hashed by its TOML keys and values.
        """
        shared = self.dataset.digest, self.recipe.mirror, self.recipe.validation_fraction, self.recipe.seed
        text = json.dumps([shared, settings], default=get_hashed_settings, sort_keys=True)
        return self.checkpoint_directory / f"sidelong-{hashlib.sha256(text.encode()).hexdigest()[:20]}.ckpt"

    def create_rng(self, *stream_id: int) -> Generator:
        """Return an independent generator for one step, so that neither threads nor resuming change the result."""
        return np.random.default_rng([self.recipe.seed, *stream_id])
