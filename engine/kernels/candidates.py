"""The columns of a table of candidates: float32, with a row for each candidate.

A candidate is an ellipse: its center, its size (the geometric mean of its axes), the log of its height over its width,
and its roll in degrees. `SCORE` is in log odds, `VIEW` is the index of the view that proposed it, and `LANDMARKS` is
the first column of five (x, y) pairs.
"""

import math

import numpy as np

from sidelong.kernels.jit import Array, inline

X, Y, SIZE, ASPECT, ROLL, YAW, PITCH, SCORE, VIEW, LANDMARKS = range(10)
COLUMN_COUNT = LANDMARKS + 10
# Mirroring swaps the eyes, and the mouth corners.
MIRRORED_COLUMNS = (*range(LANDMARKS), *(LANDMARKS + offset for offset in (2, 3, 0, 1, 4, 5, 8, 9, 6, 7)))


@inline
def wrap_degrees(angle: float) -> float:
    """Return the equivalent of `angle` in [-180, 180)."""
    return angle - 360 * math.floor(angle / 360 + 0.5)


def compute_probabilities(logits: Array) -> Array:
    """Return the sigmoid of `logits`, in a form that cannot overflow."""
    return 0.5 + np.tanh(logits / 2) / 2
