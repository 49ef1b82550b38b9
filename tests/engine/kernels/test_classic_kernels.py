"""The kernels for integral images against their reference implementations."""

from dataclasses import replace

import numpy as np
import pytest
from classic_cascades import (
    CASCADE_KINDS,
    cluster_reference,
    make_random_cascade,
    outermost_reference,
    scan_reference,
    sum_rectangle,
)
from random_models import generate_texture

from sidelong.classic.stages import compute_corners
from sidelong.classic.windows import find_passing_windows
from sidelong.kernels.grouping import cluster_boxes, mark_outermost
from sidelong.kernels.histograms import compute_block_histograms, compute_rectangle_histograms, compute_rectangle_values
from sidelong.kernels.integral import SPAN_COUNT, compute_integrals
from sidelong.kernels.scan import BIN_COUNT


@pytest.mark.parametrize("stride", [1, 2])
def test_integrals_give_the_sums_of_upright_and_tilted_rectangles(stride):
    image, span = generate_texture(11, 63), 96
    table = np.full((12, SPAN_COUNT, span), 12345, np.int32)
    compute_integrals(image, SPAN_COUNT, stride, span, np.full((4, span + 43), 678, np.int32), table.reshape(-1))
    columns = np.arange(64)
    sums, squares, tilted = table[..., columns % stride * span // 2 + columns // stride].transpose(1, 0, 2)
    for integral, pixels in (sums, image), (squares, image.astype(int) ** 2):
        assert np.array_equal(integral, np.pad(pixels.cumsum(0).cumsum(1), (1, 0)))
    for rectangle in (3, 0, 8, 3), (60, 4, 3, 4), (31, 9, 1, 1):
        x, y = compute_corners(np.tile(rectangle, (1, 4, 1)), np.array([True]))[0, :4].T
        assert tilted[y, x] @ (1, -1, -1, 1) == sum_rectangle(image, *rectangle, tilted=True)


@pytest.mark.parametrize("kind", CASCADE_KINDS)
@pytest.mark.parametrize(
    ("steps", "skip_after_reject"), [((1, 1), False), ((1, 1), True), ((2, 2), True), ((1, 3), False)]
)
def test_scan_matches_reference(kind, steps, skip_after_reject):
    cascade, image = (
        make_random_cascade(kind, max_rectangles=4),
        generate_texture(10 + 5 * steps[1], 13 + 53 * steps[0]),
    )
    image[:, 20:36] //= 16  # too flat for a Haar cascade
    expected = scan_reference(cascade, image, steps, skip_after_reject)
    assert len(expected) > 3
    np.testing.assert_allclose(find_passing_windows(cascade, image, steps, skip_after_reject), expected, atol=1e-4)


def test_scan_continues_across_bands():
    cascade, image = make_random_cascade("tilted"), generate_texture(230, 14)
    np.testing.assert_allclose(
        find_passing_windows(cascade, image, (1, 1)), scan_reference(cascade, image, (1, 1), False), atol=1e-4
    )


def test_node_chain_acts_as_lookup_table():
    stump = make_random_cascade("stumps", stages=(1,))
    chain = {"nodes": np.int32([(0, 1, 0), (-1, 2, 0), (-2, -3, 0)]), "splits": np.float32([-0.01, 0, 0.01])}
    cascade = replace(stump, **chain, leaves=np.float32([1, 2, 3, 4]), trees=np.int32([3]))
    found = find_passing_windows(cascade, image := generate_texture(14, 60), (1, 1))
    assert set(found[:, 2]) == {1, 2, 3, 4}
    np.testing.assert_allclose(found, scan_reference(cascade, image, (1, 1), False), atol=1e-4)


def test_mirrored_cascade_finds_mirrored_windows():
    cascade, image = make_random_cascade("trees"), generate_texture(20, 70)
    actual, mirrored = (
        find_passing_windows(cascade, image, (1, 1)),
        find_passing_windows(cascade.mirror_view(), image[:, ::-1], (1, 1)),
    )
    assert {(x, y) for x, y, *_ in actual} == {(70 - 13 - x, y) for x, y, *_ in mirrored} != set()


def test_grouping_matches_reference():
    rng = np.random.default_rng(0)
    sides = rng.integers(10, 60, (100, 1))
    boxes = np.c_[rng.integers(0, 40, (100, 2)), sides, sides * 2 // 3].astype(np.int32)
    groups, kept, counts = np.arange(100), np.empty(100, bool), rng.integers(1, 8, 100, np.int32)
    cluster_boxes(boxes, boxes[:, 0].argsort(), groups)
    mark_outermost(boxes, counts, kept)
    assert np.array_equal(groups, cluster_reference(boxes)) and 10 < len(set(groups)) < 90
    assert np.array_equal(kept, outermost_reference(boxes, counts)) and 5 < kept.sum() < 90


def histograms_reference(bins, weights, positive_count):
    return [
        np.bincount(bins[part], weights[part], BIN_COUNT)
        for part in (slice(positive_count, None), slice(positive_count))
    ]


def test_histograms_of_blocks_agree_with_numpy():
    rng, out = np.random.default_rng(0), np.empty((20, 2, BIN_COUNT), np.int32)
    samples, weights = rng.integers(20, 35, (9, 320), np.uint8), rng.integers(0, 128, 320, np.uint8)
    rows, biases = rng.integers(9, size=(20, 4)), rng.integers(0, 20, 20)
    scratch = np.empty(320, np.uint8), np.empty(128, np.int32)
    compute_block_histograms(samples.ravel(), 128, weights, rows * 320, biases, *scratch, out)
    bins = (np.einsum("fbs,b->fs", samples[rows].astype(int), (1, -1, 1, -1)) + biases[:, None]).clip(0, BIN_COUNT - 1)
    assert np.array_equal(out, [histograms_reference(one, weights, 128) for one in bins])


def test_histograms_of_rectangles_agree_with_numpy():
    rng, out = np.random.default_rng(0), np.empty((6, 2, BIN_COUNT), np.int32)
    integrals, weights = rng.integers(-900, 900, (30, 256), np.int16), rng.integers(0, 128, 256, np.uint8)
    rows, shifts = rng.integers(30, size=(6, 16)), rng.normal(size=6)
    factors, values = np.int16([(1, -1, 0, 0), (-1, 2, 2, 0), (1, -1, 1, -1)] * 2), np.empty(256, np.int16)
    scratch = values, np.empty(256, np.uint8), np.empty(128, np.int32)
    compute_rectangle_histograms(integrals.ravel(), 128, weights, rows * 256, factors, shifts, *scratch, out)
    for feature, histograms in enumerate(out):
        expected = np.outer(factors[feature], (1, -1, -1, 1)).ravel() @ integrals[rows[feature]]
        start, width = compute_rectangle_values(integrals.ravel(), rows[feature] * 256, factors[feature], 128, values)
        assert np.array_equal(values, expected) and abs(start + width * BIN_COUNT / 2 - expected.mean()) <= 1
        bins = ((expected - start) / width - shifts[feature]).clip(0, BIN_COUNT - 1).astype(int)
        assert np.array_equal(histograms, histograms_reference(bins, weights, 128)) and len(set(bins)) == BIN_COUNT
