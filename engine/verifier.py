"""Verifiers: network passes that rescore candidates, regress their boxes and reject the weak ones."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sidelong.caching import cache_per_object
from sidelong.image_pyramid import ImagePyramid
from sidelong.kernels import network as kernels
from sidelong.kernels.candidates import COLUMN_COUNT, LANDMARKS, MIRRORED_COLUMNS, ROLL, YAW, X
from sidelong.kernels.convolution import LayerBuffers, pack_layers
from sidelong.kernels.jit import Array
from sidelong.kernels.network import BATCH_SIZE, PackedNetwork, refine_candidates
from sidelong.kernels.patches import build_sampling_grid
from sidelong.kernels.vector import copy_aligned
from sidelong.model import Network

PREVIOUS_SCORE_WEIGHT = 0.4  # of one network's score in the next one's: their errors are partly independent


class Verifier(NamedTuple):
    """One pass of one network."""

    network: Network
    pass_index: int
    previous_score_weight: float

    def verify_candidates(self, pyramid: ImagePyramid, candidates: Array, min_size: float) -> Array:
        """Refine `candidates` in place, and return those that pass the threshold for a search from `min_size`."""
        run_network(self.network, pyramid, candidates, self.previous_score_weight, self.pass_index)
        return filter_candidates(self.network, candidates, min_size)


def create_verifiers(networks: Sequence[Network]) -> tuple[Verifier, ...]:
    """Return every pass of every network, in order. The passes of one network have equal weights in the score."""
    verifiers: list[Verifier] = []
    for network in networks:
        for index in range(network.pass_count):
            weight = 1 - (1 - PREVIOUS_SCORE_WEIGHT) / (1 + (1 - PREVIOUS_SCORE_WEIGHT) * index)
            verifiers.append(Verifier(network, index, weight if verifiers else 0.0))
    return tuple(verifiers)


def _allocate_buffers(network: Network) -> tuple[LayerBuffers, Array]:
    width, height = network.patch_size
    taps = copy_aligned(np.zeros((4, width * height), np.int32))
    return LayerBuffers.allocate(pack_network(network).layers, BATCH_SIZE, height, width), taps


class _Workspace(threading.local):
    """A thread's scratch memory for each network, reused across frames."""

    def __init__(self) -> None:
        self.get_buffers = cache_per_object(_allocate_buffers)


_workspace = _Workspace()


def run_network(
    network: Network, pyramid: ImagePyramid, candidates: Array, previous_score_weight: float = 0.0, pass_index: int = 0
) -> Array:
    """Update the scores, boxes, poses and landmarks of `candidates` in place, and return them.

    Args:
        candidates: float32, shape (N, COLUMN_COUNT), in source pixels.
        previous_score_weight: The weight of the old score in the new one, from 0 to 1.
        pass_index: How many times `network` has already run on these candidates.
    """
    packed = _pack_mirrored(network) if network.mirror_odd_passes and pass_index % 2 else pack_network(network)
    # Poses are averaged over the passes. A later pass has a better aligned patch, and a slightly higher weight.
    old_weights, (buffers, taps) = (
        (previous_score_weight, pass_index / (pass_index + 1.3)),
        _workspace.get_buffers(network),
    )
    refine_candidates(
        pyramid.pixels, pyramid.table[None], pyramid.source, packed, buffers, taps, old_weights, candidates
    )
    return candidates


def compute_score_margins(network: Network, candidates: Array, min_size: float) -> Array:
    """Return each candidate's score minus the threshold of `network` at its size, in a search from `min_size`."""
    margins, offset = np.empty(len(candidates)), float(network.large_scale_threshold_offset)
    kernels.compute_margins(candidates, float(network.score_threshold), offset, float(min_size), margins)
    return margins


def filter_candidates(network: Network, candidates: Array, min_size: float) -> Array:
    """Return the candidates whose score margin is not negative."""
    return candidates.compress(compute_score_margins(network, candidates, min_size) >= 0, 0)


@cache_per_object
def pack_network(network: Network) -> PackedNetwork:
    """Convert `network` to the flat arrays that the kernels read."""
    layers = pack_layers([(layer.stride, layer.weights, layer.biases, layer.shifts) for layer in network.layers])
    grid = build_sampling_grid(*network.patch_size, network.object_size)
    return PackedNetwork(layers, network.output_scales.copy(), grid, *network.patch_size)


@cache_per_object
def _pack_mirrored(network: Network) -> PackedNetwork:
    """Pack `network` so that it samples its patch from right to left, and mirrors its outputs back."""
    last, order, signs = network.layers[-1], list(MIRRORED_COLUMNS), np.ones(COLUMN_COUNT, np.float32)
    signs[[X, ROLL, YAW]] = signs[LANDMARKS::2] = -1
    layers = *network.layers[:-1], replace(last, weights=last.weights[order], biases=last.biases[order])
    packed = pack_network(replace(network, layers=layers, output_scales=network.output_scales[order] * signs))
    return packed._replace(grid=packed.grid * np.array([[-1], [1]], np.float32))
