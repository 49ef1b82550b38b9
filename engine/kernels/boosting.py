"""The inner loops of boosting, with one sample in each vector lane.

Samples are a table with a row for each block of the window and a column for each sample, positives before column
`split`. A feature is the `offsets` of its four blocks' rows, and a bias.
"""

import math

import numpy as np

from sidelong.kernels.jit import Array, inline, kernel
from sidelong.kernels.scan import BIN_COUNT, compute_bins
from sidelong.kernels.vector import LANES, dot, full, load, load_scalar, reduce_sum, repeat, shuffle_bytes, store

SAMPLE_MULTIPLE = 64  # of each class's sample count, so that it fills whole vectors on every instruction set
_BINS_PER_PASS = 8  # each is accumulated in its own register
_BYTES, _SUMS, _WORDS = _BINS_PER_PASS * LANES, _BINS_PER_PASS * LANES // 4, LANES // 4
_BIN_MASKS = np.tile(np.eye(BIN_COUNT, dtype=np.int8), LANES // BIN_COUNT).ravel()


@kernel
def bin_samples(samples: Array, offsets: Array, bias: int, out: Array) -> None:
    """Write each sample's bin for one feature."""
    for index in range(0, len(out), LANES):
        added = load(samples, index + offsets[0], LANES) + load(samples, index + offsets[2], LANES)
        subtracted = load(samples, index + offsets[1], LANES) + load(samples, index + offsets[3], LANES)
        store(out, index, compute_bins(added, subtracted, bias))


@inline
def compute_histogram(bins: Array, weights: Array, start: int, end: int, sums: Array, out: Array) -> None:
    """Write the total of `weights[start:end]` in each bin. `sums` is scratch."""
    for first in range(0, BIN_COUNT, _BINS_PER_PASS):
        tables, totals = load(_BIN_MASKS, first * LANES, _BYTES), full(_SUMS, np.int32(0))
        for index in range(start, end, LANES):
            masks = shuffle_bytes(tables, repeat(load(bins, index, LANES), _BYTES))
            totals = dot(totals, repeat(load(weights, index, LANES), _BYTES), masks)
        store(sums, 0, totals)
        for register in range(_BINS_PER_PASS):
            out[first + register] = reduce_sum(load(sums, register * _WORDS, _WORDS))


@kernel
def compute_overlaps(
    samples: Array, split: int, weights: Array, offsets: Array, biases: Array, bins: Array, sums: Array, out: Array
) -> None:
    """Write the Bhattacharyya overlap of the two classes' histograms for each feature. Lower is better.

    `weights` are 7-bit. `bins` is scratch for each sample, and `sums` is int32 scratch, 3 × 128.
    """
    for feature in range(len(offsets)):
        bin_samples(samples, offsets[feature], biases[feature], bins)
        compute_histogram(bins, weights, 0, split, sums[0], sums[1])
        compute_histogram(bins, weights, split, len(bins), sums[0], sums[2])
        overlap = 0.0
        for index in range(BIN_COUNT):
            overlap += math.sqrt((sums[1, index] + 64.0) * (sums[2, index] + 64.0))
        out[feature] = overlap


@kernel
def compute_removal_losses(votes: Array, margins: Array, losses: Array, out: Array) -> None:
    """For each row of `votes`, write the sum of `losses[margin - vote]` over the samples."""
    for weak in range(len(votes)):
        row, even, odd = votes[weak], 0.0, 0.0
        for index in range(0, len(margins), 2):
            even += load_scalar(losses, load_scalar(margins, index) - load_scalar(row, index))
            odd += load_scalar(losses, load_scalar(margins, index + 1) - load_scalar(row, index + 1))
        out[weak] = even + odd
