"""Patch extraction and the networks, against the reference implementations, at sizes that fill no whole vector."""

from dataclasses import replace

import numpy as np
import pytest
import reference_kernels as reference
from numpy.testing import assert_allclose, assert_array_equal
from random_models import create_random_candidates, create_random_network, generate_texture
from reference_kernels import get_octave_images

from sidelong.image_pyramid import build_image_pyramid
from sidelong.kernels.candidates import COLUMN_COUNT, LANDMARKS, MIRRORED_COLUMNS, PITCH, ROLL, SCORE, SIZE, YAW, X, Y
from sidelong.kernels.convolution import HAS_RUNS, MAX_RUN_WEIGHT, LayerBuffers, pack_layers, run_layers
from sidelong.kernels.network import BATCH_SIZE
from sidelong.kernels.patches import (
    append_chroma,
    build_sampling_grid,
    compress_intensities,
    extract_patches,
    normalize_patches,
)
from sidelong.verifier import filter_candidates, pack_network, run_network


def run_patch_kernel(pyramid, rows, shape, size):
    region = shape[0] * shape[1]
    patches = np.empty((len(rows), region), np.uint8)
    extract_patches(
        pyramid.pixels,
        pyramid.table[None],
        rows,
        build_sampling_grid(*shape, size),
        np.empty((4, region), "i4"),
        patches,
    )
    return patches


@pytest.mark.parametrize("shape", [(1, 1), (101, 93)])
def test_extract_patches_matches_reference(rng, shape):
    pyramid, rows = build_image_pyramid(generate_texture(*shape)), create_random_candidates(rng, 41)
    expected = [
        reference.extract_patch(get_octave_images(pyramid), row, (20, 12), 10.0).ravel() for row in rows.astype(float)
    ]
    errors = abs(run_patch_kernel(pyramid, rows, (20, 12), 10.0) - np.array(expected))
    assert (errors > 0).mean() < 0.002 and errors.max() <= 16  # single precision may round to the next sixteenth


def test_normalize_patches_matches_reference():
    patches = generate_texture(7, 48) // np.array([[1], [1], [2], [9], [50], [200], [255]], np.uint8)
    expected = np.array([reference.normalize_patch(patch) for patch in patches])
    normalize_patches(patches, len(patches), 48)
    assert (patches != expected).mean() < 0.01 and abs(patches - expected).max() <= 1


@pytest.mark.parametrize("max_weight", [32, 128])
@pytest.mark.parametrize("count", [1, 3, BATCH_SIZE])
@pytest.mark.parametrize("layers", [(), ((16, 4, 2), (48, 3, 1)), ((32, 4, 3), (16, 1, 1), (80, 2, 2))])
def test_run_layers_matches_reference(rng, layers, count, max_weight):
    network = create_random_network(rng, layers=layers, max_weight=max_weight)
    packed, patches = pack_network(network).layers, rng.integers(0, 128, (count, 12, 20))
    assert packed.table[1:, HAS_RUNS].tolist() == [max_weight == 32] * len(layers)
    buffers = LayerBuffers.allocate(packed, count, 12, 20)
    buffers.activations[0, : patches.size] = patches.ravel()
    run_layers(packed, count, 12, 20, buffers)
    assert_array_equal(buffers.sums[:count, :COLUMN_COUNT], [reference.run_layers(network, patch) for patch in patches])


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("excess", [0, 1])
def test_taps_are_summed_in_16_bits_only_if_no_input_can_overflow(sign, excess):
    weights, zeros = np.zeros((1, 1, 1, 16), np.int8), np.zeros(1, np.int32)
    weights[0, 0, 0, [0, 5, 12]] = sign * np.array([127, 127, MAX_RUN_WEIGHT - 254 + excess])
    packed = pack_layers([(1, weights, zeros, zeros)])
    buffers = LayerBuffers.allocate(packed, 1, 1, 1)
    buffers.activations[0] = 127
    run_layers(packed, 1, 1, 1, buffers)
    assert packed.table[0, HAS_RUNS] == (not excess)
    assert buffers.sums[0, 0] == sign * 127 * (MAX_RUN_WEIGHT + excess)


def test_compress_intensities_matches_reference():
    levels = np.arange(256, dtype=np.uint8)
    compress_intensities(levels, len(levels))
    assert_array_equal(levels, reference.compress_intensities(np.arange(256)))


@pytest.mark.parametrize("channel_count", [1, 3, 4])
def test_append_chroma_matches_reference(rng, channel_count):
    image = np.dstack([generate_texture(101, 93, seed) for seed in range(channel_count)])
    rows, luma = create_random_candidates(rng, 11), rng.integers(0, 128, (11, 12, 20), np.uint8)
    source, grid = build_image_pyramid(image).source, build_sampling_grid(20, 12, 10.0)
    out = np.empty((11, 12, 20, 4), np.uint8)
    append_chroma(luma.ravel(), source, rows, grid, np.zeros((4, 240), np.int32), out.ravel())
    bgr = image.repeat(3, 2) if channel_count == 1 else image
    expected = [reference.append_chroma(patch, bgr, row, 10.0) for patch, row in zip(luma, rows, strict=True)]
    assert (abs(out - np.array(expected)) > 1).mean() < 0.002  # single precision may round to the next pixel


def test_run_network_matches_reference(rng):
    network, pyramid, rows = (
        create_random_network(rng),
        build_image_pyramid(generate_texture(101, 93)),
        create_random_candidates(rng, 2 * BATCH_SIZE + 3),
    )
    patches = run_patch_kernel(pyramid, rows, network.patch_size, network.object_size)
    normalize_patches(patches, len(patches), patches.shape[1])
    outputs = [reference.run_layers(network, patch.reshape(12, 20)) * network.output_scales for patch in patches]
    expected = np.array(
        [reference.refine_candidate(row, output, 0.25) for row, output in zip(rows, outputs, strict=True)]
    )
    assert_allclose(run_network(network, pyramid, rows, 0.25), expected, atol=1e-3)


def test_threshold_falls_for_large_candidates(rng):
    network, rows = (
        replace(create_random_network(rng), score_threshold=0.5, large_scale_threshold_offset=2.0),
        create_random_candidates(rng, 101),
    )
    thresholds = 0.5 - np.log2(rows[:, SIZE] / 12).clip(0, 2)
    assert_array_equal(filter_candidates(network, rows, 12), rows[rows[:, SCORE] >= thresholds])


def test_mirrored_pass_equals_pass_on_mirrored_image(rng):
    network, image, rows = (
        replace(create_random_network(rng), mirror_odd_passes=True),
        generate_texture(96, 96),
        create_random_candidates(rng, 9),
    )
    rows[:, [X, Y, SIZE, ROLL]], rows[:, LANDMARKS:] = (48, 40, network.object_size, 0), 0
    old, transformed = (
        rows.copy(),
        run_network(network, build_image_pyramid(image[:, ::-1]), rows.copy())[:, MIRRORED_COLUMNS],
    )
    transformed[:, [X, *range(LANDMARKS, COLUMN_COUNT, 2)]] = (
        96 - transformed[:, [X, *range(LANDMARKS, COLUMN_COUNT, 2)]]
    )
    transformed[:, [ROLL, YAW]] *= -1
    columns_updated = [X, Y, ROLL, YAW, PITCH, *range(LANDMARKS, COLUMN_COUNT)]
    run_network(network, build_image_pyramid(image), rows, pass_index=1)
    assert_allclose(rows[:, SCORE], transformed[:, SCORE], atol=1e-3)
    assert_allclose(rows[:, columns_updated], (old + (transformed - old) * 1.3 / 2.3)[:, columns_updated], atol=1e-3)
