"""The dense network as a proposer."""

import io
import math
from dataclasses import replace

import numpy as np
import pytest
import reference_kernels as reference
from numpy.testing import assert_allclose
from random_models import create_random_dense_network, create_random_model, create_random_network, generate_texture

from sidelong import Detector, ModelError, load_model, save_model
from sidelong.image_pyramid import build_image_pyramid
from sidelong.kernels.candidates import COLUMN_COUNT, ROLL, SCORE, SIZE, X, Y
from sidelong.kernels.resample import UNIT_STEP
from sidelong.kernels.tiles import OCTAVE, STEP
from sidelong.model import DenseNetwork
from sidelong.proposers.dense import DenseProposer

DENSE = create_random_dense_network(np.random.default_rng(0))  # stride 8, receptive field 20, objects of 10 px


def propose_finest_scale(image, dense=DENSE, max_roll=45):
    proposer, pyramid = DenseProposer(dense, max_roll), build_image_pyramid(image)
    return proposer.propose_candidates(pyramid, proposer.plan_tiles(image.shape, 7.1, 8), peaks_only=True)


def sort_rows(rows):
    return rows[np.lexsort([rows[:, X].round(2), rows[:, SCORE]])]


@pytest.mark.parametrize("shape", [(9, 9), (37, 61), (270, 401)])  # the last needs several tiles
def test_dense_proposer_matches_reference(shape):
    image, (rows, columns) = generate_texture(*shape), (math.ceil(side / 8) for side in shape)
    inputs = reference.compress_intensities(
        reference.resample_region(image, UNIT_STEP, -6, -6, 8 * columns + 12, 8 * rows + 12)
    )
    outputs = reference.run_layers(DENSE.network, inputs).reshape(-1, COLUMN_COUNT) * DENSE.network.output_scales
    cells = np.zeros_like(outputs)
    cells[:, [Y, X]], cells[:, SIZE] = 8 * np.indices((rows, columns)).reshape(2, -1).T + 4, 10
    expected = np.array([reference.refine_candidate(*pair, 0) for pair in zip(cells, outputs, strict=True)], np.float32)
    assert_allclose(
        sort_rows(propose_finest_scale(image))[:, : SCORE + 1], sort_rows(expected)[:, : SCORE + 1], atol=1e-3
    )


def test_dense_proposer_applies_threshold():
    image = generate_texture(64, 64)
    candidates = propose_finest_scale(image)
    threshold = float(np.median(candidates[:, SCORE]))
    kept = propose_finest_scale(image, replace(DENSE, network=replace(DENSE.network, score_threshold=threshold)))
    assert len(kept) == 32 and np.array_equal(kept, candidates[candidates[:, SCORE] >= threshold])


def test_rotated_weights_equal_rotated_image():
    image = generate_texture(48, 48)
    expected, rotated = propose_finest_scale(image), propose_finest_scale(np.rot90(image, -1), max_roll=180)
    expected[:, X], expected[:, Y], expected[:, ROLL] = (
        48 - expected[:, Y],
        expected[:, X].copy(),
        expected[:, ROLL] + 90,
    )
    assert len(rotated) == 4 * len(expected)
    assert_allclose(sort_rows(rotated[abs(rotated[:, ROLL] - 90) < 45]), sort_rows(expected), atol=1e-3)


@pytest.mark.parametrize("min_size", [7, 12, 24, 30, 100])
@pytest.mark.parametrize("ratio", [1.0, 2.0])
def test_scales_cover_every_size_once(min_size, ratio):
    tiles = DenseProposer(replace(DENSE, min_size_ratio=ratio), 45).plan_tiles((480, 640), min_size, math.inf)
    lower_bounds = np.unique(tiles[:, STEP] * 2.0 ** tiles[:, OCTAVE]) / UNIT_STEP * 10 / math.sqrt(2)
    assert ratio * min_size / 1.42 < lower_bounds[0] <= ratio * min_size * 1.02
    assert_allclose(lower_bounds[1:] / lower_bounds[:-1], 2, rtol=1e-3)
    assert 2 * lower_bounds[-1] >= 1.5 * math.sqrt(480 * 640)


def test_model_with_dense_and_color_networks_survives_saving_and_threads(tmp_path):
    model = replace(create_random_model(1, dense=True), class_name="Straßenschild")
    image = np.dstack([generate_texture(300, 420, seed) for seed in range(3)])
    save_model(model, file := io.BytesIO())
    (tmp_path / "model.npz").write_bytes(file.getvalue())
    loaded, detector = load_model(tmp_path / "model.npz"), Detector(model, threshold=0, threads=1)
    assert loaded.describe() == model.describe() and loaded.class_name == "Straßenschild"
    assert Detector(loaded, threshold=0, threads=4).detect(image) == detector.detect(image)
    assert detector.replace(model=replace(model, dense_networks=())).detect(image) != detector.detect(image)
    assert detector.inspect(image).passed["dense network"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"patch": (20, 12), "layers": ((16, 4, 4),)}, "square and gray"),
        ({"patch": (20, 20), "layers": ((16, 4, 4),), "inputs": 4}, "square and gray"),
        ({"patch": (20, 20), "layers": ((16, 4, 2),)}, "stride"),
        ({"patch": (20, 20), "layers": ((16, 4, 2), (16, 2, 2))}, "does not tile"),
        ({"patch": (12, 12), "layers": ((512, 4, 4), (512, 3, 1))}, "multiply-adds per pixel"),
    ],
)
def test_invalid_dense_network_is_rejected(arguments, message):
    with pytest.raises(ModelError, match=message):
        DenseNetwork(create_random_network(np.random.default_rng(0), **arguments), 1.0)
