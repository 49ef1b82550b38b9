"""The trainer's kernels, against the reference implementations, at sizes that fill no whole vector."""

import numpy as np
import reference_kernels as reference
from numpy.testing import assert_allclose, assert_array_equal

from sidelong.kernels.boosting import bin_samples, compute_overlaps, compute_removal_losses


def test_bins_and_overlaps_match_reference(rng):
    samples, weights = rng.integers(20, 35, (37, 448), np.uint8), rng.integers(0, 128, 448, np.uint8)
    features, biases = rng.integers(37, size=(11, 4)), rng.integers(0, 20, 11)
    expected = [reference.compute_bins(*samples[feature], bias) for feature, bias in zip(features, biases, strict=True)]
    bins, overlaps = np.empty(448, np.uint8), np.empty(11)
    bin_samples(samples.ravel(), features[0] * 448, int(biases[0]), bins)
    assert_array_equal(bins, expected[0])
    compute_overlaps(
        samples.ravel(), 192, weights, features * 448, biases, bins, np.empty((3, 128), np.int32), overlaps
    )
    assert_allclose(overlaps, [reference.compute_overlap(feature_bins, weights, 192) for feature_bins in expected])


def test_removal_losses_match_reference(rng):
    votes, margins = rng.integers(-15, 16, (5, 190), np.int8), rng.integers(15, 85, 190, np.int32)
    losses, actual = rng.random(100), np.empty(5)
    compute_removal_losses(votes, margins, losses, actual)
    assert_allclose(actual, losses[margins - votes].sum(1))
