"""Small convolutional networks, with 7-bit activations and 8-bit weights.

Activations are images × rows × columns × channels, and convolutions have no padding, so a layer is one matrix product.
Index tables give the start of each output pixel's inputs (its origin), and the offset of each 4 input bytes (a tap).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sidelong.kernels.jit import Array, inline, kernel
from sidelong.kernels.vector import (
    LANES,
    copy_aligned,
    dot,
    full,
    gather,
    load,
    load_repeated,
    load_scalar,
    maximum,
    minimum,
    store,
)

CHANNEL_MULTIPLE = 16  # of every layer's output channel count
PIXEL_BLOCK = 8  # output pixels accumulated together, to hide the multiplier's latency
# Channels accumulated together. AVX-512 has enough registers to use each loaded input for two of them.
CHANNEL_BLOCK = 32 if LANES == 64 else LANES // 4
_BLOCK_BYTES = 4 * CHANNEL_BLOCK
# Without a dot-product instruction, this many taps are summed in 16 bits if the weights allow it, which is faster.
TAP_RUN = 4
MAX_RUN_WEIGHT = 32767 // 127
_INDEX_LANES = 16
_RUN_OFFSETS = np.arange(TAP_RUN) * _BLOCK_BYTES
_LANE_INDEXES = np.arange(_INDEX_LANES, dtype=np.int32)

# The columns of `PackedLayers.table`.
KERNEL_HEIGHT, KERNEL_WIDTH, STRIDE, INPUT_CHANNELS, OUTPUT_CHANNELS, WEIGHTS_START, CHANNELS_START, HAS_RUNS = range(8)


class PackedLayers(NamedTuple):
    """A network's layers as flat arrays."""

    table: Array  # int64; see the columns above
    weights: Array  # int8: for each block of channels and each tap, four weights for each channel
    biases: Array  # int32
    shifts: Array  # int32: the right shift that requantizes a sum to 7 bits


def compute_run_weights(weights: Array) -> Array:
    """Return each output channel's largest sum of the same-signed weights that share a 16-bit lane in a run of taps.

    It is infinite if a row of the kernel is not a whole number of runs.
    """
    if weights[0, 0].size % (4 * TAP_RUN):
        return np.full(len(weights), np.inf)
    runs = weights.astype(np.float32).reshape(len(weights), -1, TAP_RUN, 2, 2)
    return np.maximum(runs.clip(min=0).sum((2, 4)), -runs.clip(max=0).sum((2, 4))).max((1, 2))


def pack_layers(layers: Sequence[tuple[int, Array, Array, Array]]) -> PackedLayers:
    """Pack the stride, weights, biases and shifts of each layer. The last one's channels are padded to whole blocks."""
    table, parts, weights_start, channels_start = [], [], 0, 0
    for index, (stride, weights, biases, shifts) in enumerate(layers, 1):
        padding = 0, -len(weights) % CHANNEL_BLOCK
        channel_count, (_, height, width, inputs) = len(weights) + padding[1] * (index == len(layers)), weights.shape
        has_runs = compute_run_weights(weights).max() <= MAX_RUN_WEIGHT
        table.append((height, width, stride, inputs, channel_count, weights_start, channels_start, has_runs))
        blocks = np.pad(weights, [padding, (0, 0), (0, 0), (0, 0)]).reshape(-1, CHANNEL_BLOCK, weights[0].size // 4, 4)
        parts.append((blocks.swapaxes(1, 2).ravel(), np.pad(biases, padding), np.pad(shifts, padding)))
        weights_start, channels_start = weights_start + blocks.size, channels_start + len(weights) + padding[1]
    return PackedLayers(np.array(table, np.int64), *(copy_aligned(np.concatenate(p)) for p in zip(*parts, strict=True)))


class LayerBuffers(NamedTuple):
    """One thread's scratch memory for `run_layers`."""

    activations: Array  # uint8, 2 × the largest layer
    sums: Array  # int32, output pixels × the last layer's channels
    origins: Array  # int32
    taps: Array  # int32

    @classmethod
    def allocate(cls, layers: PackedLayers, count: int, height: int, width: int) -> LayerBuffers:
        """Allocate for up to `count` inputs of `height` × `width` pixels."""
        pixel_counts, channel_counts = [count * height * width], layers.table[:, OUTPUT_CHANNELS]
        for kernel_height, kernel_width, stride in layers.table[:, :INPUT_CHANNELS].tolist():
            height, width = (height - kernel_height) // stride + 1, (width - kernel_width) // stride + 1
            pixel_counts.append(count * height * width)
        padded_counts = np.add(pixel_counts, 2 * _INDEX_LANES)
        max_length = (padded_counts * np.r_[layers.table[0, INPUT_CHANNELS], channel_counts]).max() // 64 * 64 + 128
        max_taps = layers.table[:, [KERNEL_HEIGHT, KERNEL_WIDTH, INPUT_CHANNELS]].prod(1).max() // 4 + _INDEX_LANES
        return cls(
            copy_aligned(np.zeros((2, max_length), np.uint8)),
            copy_aligned(np.zeros((padded_counts[-1], channel_counts[-1]), np.int32)),
            np.zeros(padded_counts[1], np.int32),
            np.zeros(max_taps, np.int32),
        )


@inline
def _store_range(out: Array, offset: int, first: int, step: int, count: int) -> None:
    """Write `count` numbers from `first` in steps of `step`, and up to a vector more."""
    for index in range(0, count, _INDEX_LANES):
        store(out, offset + index, (load(_LANE_INDEXES, 0, _INDEX_LANES) + index) * step + first)


@inline
def _multiply_block(inputs: Array, origins: Array, taps: Array, weights: Array, bias: Any, run: int) -> Any:
    """Return the sums of `PIXEL_BLOCK` output pixels for one block of channels. `run` is a constant."""
    i0, i1 = inputs[load_scalar(origins, 0) :], inputs[load_scalar(origins, 1) :]
    i2, i3 = inputs[load_scalar(origins, 2) :], inputs[load_scalar(origins, 3) :]
    i4, i5 = inputs[load_scalar(origins, 4) :], inputs[load_scalar(origins, 5) :]
    i6, i7 = inputs[load_scalar(origins, 6) :], inputs[load_scalar(origins, 7) :]
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = bias
    for tap in range(0, len(taps), run):
        at, w = load_scalar(taps, tap), gather(weights, tap * _BLOCK_BYTES, _RUN_OFFSETS, 0, run, _BLOCK_BYTES)
        s0, s1 = dot(s0, load_repeated(i0, at, run, 4), w), dot(s1, load_repeated(i1, at, run, 4), w)
        s2, s3 = dot(s2, load_repeated(i2, at, run, 4), w), dot(s3, load_repeated(i3, at, run, 4), w)
        s4, s5 = dot(s4, load_repeated(i4, at, run, 4), w), dot(s5, load_repeated(i5, at, run, 4), w)
        s6, s7 = dot(s6, load_repeated(i6, at, run, 4), w), dot(s7, load_repeated(i7, at, run, 4), w)
    return s0, s1, s2, s3, s4, s5, s6, s7


@inline
def _store_outputs(sums: Any, shift: Any, out: Array, final_sums: Array, offset: int, is_last: bool) -> None:
    if is_last:
        store(final_sums, offset, sums)
    else:
        store(out, offset, minimum(maximum(sums >> shift, 0), 127))


@kernel
def run_layers(layers: PackedLayers, count: int, height: int, width: int, buffers: LayerBuffers) -> None:
    """Run `count` inputs of `height` × `width` pixels, from `buffers.activations[0]` to `buffers.sums`."""
    origins, taps, sums = buffers.origins, buffers.taps, buffers.sums
    for index in range(len(layers.table)):
        layer, inputs, out = layers.table[index], buffers.activations[index & 1], buffers.activations[~index & 1]
        stride, pitch, row_taps = (
            layer[STRIDE],
            width * layer[INPUT_CHANNELS],
            layer[KERNEL_WIDTH] * layer[INPUT_CHANNELS] // 4,
        )
        rows, columns = (height - layer[KERNEL_HEIGHT]) // stride + 1, (width - layer[KERNEL_WIDTH]) // stride + 1
        for image in range(count):
            for row in range(rows):
                first = (image * height + row * stride) * pitch
                _store_range(origins, (image * rows + row) * columns, first, stride * layer[INPUT_CHANNELS], columns)
        store(origins, count * rows * columns, full(PIXEL_BLOCK, np.int32(0)))
        for row in range(layer[KERNEL_HEIGHT]):
            _store_range(taps, row * row_taps, row * pitch, 4, row_taps)
        height, width, tap_count = rows, columns, layer[KERNEL_HEIGHT] * row_taps
        channel_count, is_last = layer[OUTPUT_CHANNELS], index + 1 == len(layers.table)

        # In descending order, so that a store past a pixel's last channel is overwritten by the next pixel's first.
        for block in range((channel_count - 1) // CHANNEL_BLOCK, -1, -1):
            channel = block * CHANNEL_BLOCK
            bias = load(layers.biases, layer[CHANNELS_START] + channel, CHANNEL_BLOCK)
            shift = load(layers.shifts, layer[CHANNELS_START] + channel, CHANNEL_BLOCK)
            weights = layers.weights[layer[WEIGHTS_START] + block * tap_count * _BLOCK_BYTES :]
            for start in range(0, count * rows * columns, PIXEL_BLOCK):
                if layer[HAS_RUNS]:
                    block_sums = _multiply_block(inputs, origins[start:], taps[:tap_count], weights, bias, TAP_RUN)
                else:
                    block_sums = _multiply_block(inputs, origins[start:], taps[:tap_count], weights, bias, 1)
                offset = start * channel_count + channel
                for pixel_sums in block_sums:
                    _store_outputs(pixel_sums, shift, out, sums, offset, is_last)
                    offset += channel_count
