"""Models with random weights that exercise every part of the engine, and images to run them on."""

from dataclasses import replace

import cv2
import numpy as np

from sidelong.kernels.candidates import ASPECT, COLUMN_COUNT, ROLL, SCORE, SIZE, VIEW, YAW, X, Y
from sidelong.kernels.channels import BLOCK_SHAPES, CELL_SIZE, FEATURE_CHANNELS
from sidelong.kernels.scan import BIN_COUNT, GROUP_SIZE, MAX_VOTE
from sidelong.model import BoostedLevel, BoostedView, ConvLayer, DenseNetwork, Model, Network
from sidelong.model.schema import OUTPUTS

WINDOW = 16, 24


def generate_texture(height, width, seed=0):
    """Return a grayscale image with detail at every scale, and with both black and white."""
    rng = np.random.default_rng(seed)
    layers = (rng.normal(0, 55, (height // step + 1, width // step + 1)) for step in (1, 3, 9))
    return (128 + sum(cv2.resize(layer, (width, height)) for layer in layers)).clip(0, 255).astype(np.uint8)


def create_random_view(
    rng, group_count, *, parent=0, pairs=False, threshold=-10, yaw=(-90.0, 90.0), roll=(-15.0, 15.0)
):
    weak_count, radius = GROUP_SIZE * group_count, np.array(WINDOW[::-1]) // (2 * CELL_SIZE)
    channels = rng.integers(len(FEATURE_CHANNELS), size=(weak_count, 2)).repeat(2, 1)
    blocks = np.dstack([channels, rng.integers(-radius, radius - BLOCK_SHAPES[channels] + 1)]).astype(np.int8)
    if pairs:
        blocks[:, 3] = blocks[:, 2]
    biases = rng.integers(4, 12, weak_count, np.uint8)
    tables = rng.integers(-MAX_VOTE, MAX_VOTE + 1, (weak_count, BIN_COUNT), np.int8)
    tables[:, -1] = -tables[:, 0]  # most windows fall in these two bins, and their scores must not drift
    thresholds, mean = np.full(group_count, threshold, np.int16), rng.integers(0, 256, WINDOW[::-1], np.uint8)
    return BoostedView(parent, yaw, roll, 0.3, int(rng.integers(40)), 0, blocks, biases, tables, thresholds, mean)


def create_random_network(rng, patch=(20, 12), layers=((16, 4, 2), (48, 3, 1)), *, inputs=1, max_weight=128):
    conv_layers, (width, height) = [], patch

    def add_layer(shape, stride):
        weights, shifts = rng.integers(-max_weight, max_weight, shape, np.int8), rng.integers(7, 10, shape[0], np.int32)
        conv_layers.append(ConvLayer(stride, weights, rng.integers(-3000, 3000, shape[0], np.int32), shifts))

    for channels, kernel, stride in layers:
        add_layer((channels, kernel, kernel, inputs), stride)
        width, height, inputs = (width - kernel) // stride + 1, (height - kernel) // stride + 1, channels
    add_layer((COLUMN_COUNT, height, width, inputs), 1)
    units = np.full(COLUMN_COUNT, 1e-6, np.float32)
    units[[ROLL, YAW, SCORE]] = 1e-4, 2e-4, 1e-5
    return Network(patch, 10.0, -5.0, 2, tuple(conv_layers), units)


def create_random_dense_network(rng, threshold=-100.0):
    network = create_random_network(rng, (20, 20), ((16, 4, 2), (32, 3, 2), (48, 2, 2)), max_weight=32)
    return DenseNetwork(replace(network, score_threshold=threshold, pass_count=1), 1.0)


def create_random_model(networks=0, seed=0, *, dense=False):
    rng = np.random.default_rng(seed)
    top = create_random_view(rng, 2, pairs=True), create_random_view(rng, 1, pairs=True, roll=(15.0, 45.0))
    leaves = (
        create_random_view(rng, 3, threshold=45, yaw=(-90.0, 0.0)),
        create_random_view(rng, 2, threshold=45, parent=1, roll=(15.0, 45.0)),
        create_random_view(rng, 1, threshold=60, pairs=True, yaw=(0.0, 90.0)),
    )
    levels = BoostedLevel(top), BoostedLevel(leaves), *(create_random_network(rng) for _ in range(networks))
    if dense:  # with a color network too, so that every kernel runs
        levels += (create_random_network(rng, inputs=4, max_weight=32),)
    dense_networks = (create_random_dense_network(rng),) * dense
    outputs = OUTPUTS if networks else ("yaw", "roll")
    return Model(WINDOW, 14.0, 3, 14.0, 45.0, 0.5, 0.5, 1.0, (0.5, -1.0, 0.2), outputs, levels, dense_networks)


def create_random_candidates(rng, count, side=100, sizes=(8, 120)):
    rows = rng.normal(0, 2, (count, COLUMN_COUNT)).astype(np.float32)
    rows[:, [X, Y]], rows[:, ROLL] = rng.uniform(-20, side + 20, (count, 2)), rng.uniform(-200, 200, count)
    rows[:, SIZE], rows[:, ASPECT] = rng.uniform(*sizes, count), rng.normal(0, 0.6, count)
    rows[:, VIEW], rows[:, YAW] = rng.integers(3, size=count), rng.uniform(-100, 100, count)
    return rows
