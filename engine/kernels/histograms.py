"""Weighted histograms of many features, from which the cost of any kind of weak classifier follows.

As in `sidelong.kernels.boosting`, samples are the columns of a flat table, with `split` positives first.
Histograms are features × (negatives, positives) × bins. Weights are 7-bit. `bins` and `sums` (128 int32) are scratch.
"""

import numpy as np

from sidelong.kernels.boosting import SAMPLE_MULTIPLE, bin_samples, compute_histogram
from sidelong.kernels.jit import Array, inline, kernel
from sidelong.kernels.scan import BIN_COUNT
from sidelong.kernels.vector import LANES, cast, full, load, load_scalar, maximum, minimum, store

_INT16_LANES = LANES // 2
_RANGE_SAMPLE_COUNT = 4 * SAMPLE_MULTIPLE  # of each class, to estimate the range of a feature's values
_RANGE = 5.0  # of the bins, in mean absolute deviations


@inline
def _compute_class_histograms(bins: Array, weights: Array, split: int, sums: Array, out: Array) -> None:
    compute_histogram(bins, weights, split, len(bins), sums, out[0])
    compute_histogram(bins, weights, 0, split, sums, out[1])


@kernel
def compute_block_histograms(
    samples: Array, split: int, weights: Array, offsets: Array, biases: Array, bins: Array, sums: Array, out: Array
) -> None:
    """Write to `out` the class histograms of each block feature, given by its row of `offsets` and its bias."""
    for feature in range(len(offsets)):
        bin_samples(samples, offsets[feature], biases[feature], bins)
        _compute_class_histograms(bins, weights, split, sums, out[feature])


@kernel
def compute_rectangle_values(
    integrals: Array, offsets: Array, factors: Array, split: int, out: Array
) -> tuple[float, float]:
    """Write each sample's weighted sum of rectangles. Returns the first bin's lower edge and the bin width.

    `offsets` locate the rows of each rectangle's four corners. Rectangles with a zero factor come last.
    """
    for index in range(0, len(out), _INT16_LANES):
        value = full(_INT16_LANES, np.int16(0))
        for rectangle in range(len(factors)):
            if not load_scalar(factors, rectangle):
                break
            a, b = load_scalar(offsets, 4 * rectangle), load_scalar(offsets, 4 * rectangle + 1)
            c, d = load_scalar(offsets, 4 * rectangle + 2), load_scalar(offsets, 4 * rectangle + 3)
            upper = load(integrals, index + a, _INT16_LANES) - load(integrals, index + b, _INT16_LANES)
            lower = load(integrals, index + c, _INT16_LANES) - load(integrals, index + d, _INT16_LANES)
            value = value + (upper - lower) * load_scalar(factors, rectangle)
        store(out, index, value)
    count, mean, deviation = min(_RANGE_SAMPLE_COUNT, split, len(out) - split), 0, 0
    for index in range(count):
        mean += load_scalar(out, index) + load_scalar(out, split + index)
    mean //= 2 * count
    for index in range(count):
        deviation += abs(load_scalar(out, index) - mean) + abs(load_scalar(out, split + index) - mean)
    width = _RANGE * (deviation / (2 * count) + 1) / BIN_COUNT
    return mean - width * BIN_COUNT / 2, width


@kernel
def compute_rectangle_histograms(
    integrals: Array,
    split: int,
    weights: Array,
    offsets: Array,
    factors: Array,
    shifts: Array,
    values: Array,
    bins: Array,
    sums: Array,
    out: Array,
) -> None:
    """`shifts` offset each feature's bins, in bin widths. `values` is int16 scratch for each sample."""
    for feature in range(len(offsets)):
        start, width = compute_rectangle_values(integrals, offsets[feature], factors[feature], split, values)
        for index in range(0, len(bins), _INT16_LANES):
            scaled = cast(load(values, index, _INT16_LANES), np.float32) * (1 / width)
            position = scaled - (start / width + shifts[feature])
            store(bins, index, minimum(maximum(cast(position, np.int32), 0), BIN_COUNT - 1))
        _compute_class_histograms(bins, weights, split, sums, out[feature])
