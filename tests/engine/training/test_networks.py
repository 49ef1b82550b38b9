"""The network trainer sees what the engine will see: the same patches, inputs and outputs."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from random_models import create_random_candidates, generate_texture

# ruff: noqa: E402
torch = pytest.importorskip("torch")

from sidelong.image_pyramid import build_image_pyramid
from sidelong.kernels.candidates import COLUMN_COUNT, LANDMARKS, ROLL, SCORE, SIZE, YAW, X, Y
from sidelong.kernels.convolution import HAS_RUNS
from sidelong.kernels.patches import build_sampling_grid
from sidelong.model import DenseNetwork
from sidelong.proposers.dense import DenseProposer
from sidelong.training import Example
from sidelong.training.augmentation import Augmenter
from sidelong.training.backend import Backend
from sidelong.training.dataset import ImageStore, build_dataset
from sidelong.training.networks.convnet import OUTPUT_UNITS, compute_luma
from sidelong.training.networks.device import TorchBackend
from sidelong.training.networks.group import NetworkGroup
from sidelong.training.recipe import DenseRecipe, LevelRecipe, NetworkRecipe, Recipe
from sidelong.training.sampling import PatchSampler
from sidelong.verifier import pack_network, run_network

# The chroma is smooth, as in photographs: it is read from the nearest pixel, which rounding can change.
COLOR_IMAGE = np.dstack(
    [generate_texture(120, 150) // 2 + cv2.resize(generate_texture(8, 10, n), (150, 120)) // 2 for n in (1, 2, 3)]
)
VERIFIER = NetworkRecipe((20, 24), 14.0, ((16, 4, 2), (32, 3, 2), (32, 3, 1)))


def convert_to_numpy(array):
    return array if isinstance(array, np.ndarray) else array.detach().cpu().numpy()


def create_backend(name):
    rng = np.random.default_rng(0)
    return Backend(rng) if name == "numpy" else TorchBackend(rng, has_color=name == "color")


def extract_patches(backend, candidates, recipe):
    store, grid = ImageStore.from_images([COLOR_IMAGE]), build_sampling_grid(*recipe.patch_size, recipe.object_size)
    return backend.extract_patches(
        store, *map(backend.convert_array, (np.zeros(len(candidates), int), candidates, grid))
    )


def fit_batch_norms(recipe, candidates):
    """Return a random network in 8 bits, and its float outputs on `candidates`."""
    torch.manual_seed(0)
    group = NetworkGroup([recipe])
    (network,) = group.networks
    patches = extract_patches(create_backend("color" if recipe.has_color else "gray"), candidates, recipe).cpu()
    (inputs,) = group.compute_inputs(patches)
    with torch.no_grad():
        for weights in network.first_biases, *network.norms.parameters():
            weights += 0.3 * torch.randn_like(weights)
        for _ in range(100):
            network(inputs)
        return network.quantize_network(inputs), network.eval()(inputs).numpy() * OUTPUT_UNITS


def test_torch_backend_extracts_the_kernels_patches():
    candidates = create_random_candidates(np.random.default_rng(0), 50)
    expected, patches = (extract_patches(create_backend(name), candidates, VERIFIER) for name in ("numpy", "color"))
    assert (
        abs(convert_to_numpy(compute_luma(patches)) - expected[:, 0]).mean() < 0.6
    )  # the kernel rounds positions and values


@pytest.mark.parametrize("has_color", [False, True])
def test_quantized_verifier_matches_float_network(has_color):
    candidates = create_random_candidates(np.random.default_rng(0), 200, sizes=(14, 50))
    network, expected = fit_batch_norms(replace(VERIFIER, has_color=has_color), candidates)
    run_network(network, build_image_pyramid(COLOR_IMAGE), candidates)
    assert pack_network(network).layers.table[1:, HAS_RUNS].all()
    for column in SCORE, YAW:
        errors = (candidates[:, column] - expected[:, column]) / expected[:, column].std()
        assert errors.std() < 0.12 and abs(errors.mean()) < 0.05


def test_quantized_dense_network_matches_float_network():
    cells = np.zeros((15 * 19, COLUMN_COUNT), np.float32)
    cells[:, [Y, X]], cells[:, SIZE] = 8 * np.indices((15, 19)).reshape(2, -1).T + 4, 17
    network, expected = fit_batch_norms(DenseRecipe((32, 32), 17.0, ((32, 8, 4), (32, 3, 2), (32, 3, 1))), cells)
    proposer, pyramid = DenseProposer(DenseNetwork(network, 1.0), 45), build_image_pyramid(COLOR_IMAGE)
    candidates = proposer.propose_candidates(pyramid, proposer.plan_tiles(pyramid.shape, 12, 13), peaks_only=False)
    assert (candidates[:, SCORE] - expected[:, SCORE]).std() < 0.1 * expected[:, SCORE].std()


@pytest.fixture(scope="module")
def spot_dataset():
    """Black images, each with one white spot at its object's nose."""
    image, landmarks = np.zeros((200, 200), np.uint8), np.full((1, 5, 2), [108.0, 94.0])
    image[92:96, 106:110] = 255
    example = Example(
        image, np.array([[80.0, 80, 120, 120]]), np.zeros(1, bool), roll=np.array([20.0]), landmarks=landmarks
    )
    return build_dataset([example] * 8, Recipe((LevelRecipe((8,)),), (24, 24), 16.0))


@pytest.mark.parametrize("backend_name", ["numpy", "gray", "color"])
def test_targets_follow_offsets_and_mirroring(spot_dataset, backend_name):
    backend = create_backend(backend_name)
    sampler, offsets = (
        PatchSampler(spot_dataset, (48, 40), 24, backend),
        backend.rng.normal(0, (0.1, 0.1, 0.1, 30), (20, 4)),
    )
    arguments = np.zeros(20, int), np.float32([1, -1] * 10), offsets.astype(np.float32)
    patches, targets, _ = map(convert_to_numpy, sampler.sample_positives(*map(backend.convert_array, arguments)))
    centroids = patches[:, 0] @ convert_to_numpy(sampler.grid).T / patches[:, 0].sum(1, keepdims=True)
    np.testing.assert_allclose(targets[:, LANDMARKS + 4 : LANDMARKS + 6], centroids, atol=0.02)
    np.testing.assert_allclose(targets[:, [X, Y, SIZE, ROLL]], offsets, atol=1e-5)


@pytest.mark.parametrize("backend_name", ["numpy", "color"])
def test_augmentation_gives_valid_pixels_and_scales_with_strength(spot_dataset, backend_name):
    backend, changed_fractions = create_backend(backend_name), []
    augmenter = Augmenter(PatchSampler(spot_dataset, (24, 20), 16, backend))
    patches = generate_texture(200 * backend.channel_count, 480).reshape(200, -1, 480).astype(np.float32)
    for strength in 0, 0.2, 2:
        arguments = map(backend.convert_array, (patches.copy(), np.zeros((200, COLUMN_COUNT), np.float32)))
        augmented = convert_to_numpy(augmenter.augment_patches(*arguments, strength))
        assert np.array_equal(augmented, augmented.astype(np.uint8))
        changed_fractions.append((augmented != patches).any((1, 2)).mean())
    assert changed_fractions[0] == 0 and 0.15 < changed_fractions[1] < 0.45 and changed_fractions[2] > 0.9
