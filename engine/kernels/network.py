"""Networks applied to an image: to the patch of each candidate, or densely to tiles."""

import math
from typing import Any, NamedTuple

import numpy as np

from sidelong.kernels.candidates import ASPECT, COLUMN_COUNT, LANDMARKS, PITCH, ROLL, SCORE, SIZE, YAW, X, Y
from sidelong.kernels.convolution import INPUT_CHANNELS, LayerBuffers, PackedLayers, run_layers
from sidelong.kernels.jit import Array, inline, kernel
from sidelong.kernels.patches import append_chroma, compress_intensities, extract_patches, normalize_patches
from sidelong.kernels.resample import UNIT_STEP, resample_region
from sidelong.kernels.tiles import HEIGHT, LEFT, OCTAVE, STEP, TOP, WIDTH

BATCH_SIZE = 8  # patches that run through the layers together
_ONE: Any = np.int64(1)  # a plain int would specialize `run_layers` for its literal value


class PackedNetwork(NamedTuple):
    """A network whose outputs follow the columns of a candidate, relative to the patch."""

    layers: PackedLayers
    output_scales: Array  # float32: dequantizes the last layer's sums
    grid: Array  # float32: see `patches.build_sampling_grid`
    patch_width: int
    patch_height: int


@inline
def _apply_outputs(row: Array, sums: Array, scales: Array, score_gain: float, pose_gain: float) -> None:
    """Move a candidate towards a network's outputs, by a fraction of the way. `scales` may omit the landmarks."""
    x, y, angle = row[X], row[Y], math.radians(np.float64(row[ROLL]))
    cos, sin = row[SIZE] * math.cos(angle), row[SIZE] * math.sin(angle)
    for point in range(1 + max(len(scales) - LANDMARKS, 0) // 2):
        column = LANDMARKS + 2 * point - 2 if point else X
        dx, dy = sums[column] * scales[column], sums[column + 1] * scales[column + 1]
        row[column] += pose_gain * (x + dx * cos - dy * sin - row[column])
        row[column + 1] += pose_gain * (y + dx * sin + dy * cos - row[column + 1])
    row[SIZE] *= math.exp(pose_gain * min(max(sums[SIZE] * scales[SIZE], -1.0), 1.0))
    row[ROLL] += pose_gain * sums[ROLL] * scales[ROLL]
    row[SCORE] += score_gain * (sums[SCORE] * scales[SCORE] - row[SCORE])
    for column in (ASPECT, YAW, PITCH):
        row[column] += pose_gain * (sums[column] * scales[column] - row[column])


@kernel
def refine_candidates(
    pixels: Array,
    octaves: Array,
    source: Array,
    network: PackedNetwork,
    buffers: LayerBuffers,
    taps: Array,
    old_weights: tuple[float, float],
    candidates: Array,
) -> None:
    """Update each candidate's score, box, pose and landmarks from the network's outputs, in place.

    Each new value is a weighted mean of the output and the old value. `old_weights` are those of score and pose.
    """
    grid, has_color = network.grid, network.layers.table[0, INPUT_CHANNELS] > 1
    for start in range(0, len(candidates), BATCH_SIZE):
        batch, patches = candidates[start : start + BATCH_SIZE], buffers.activations[int(has_color)]
        extract_patches(pixels, octaves, batch, grid, taps, patches)
        normalize_patches(patches, len(batch), grid.shape[1])
        if has_color:
            append_chroma(patches, source, batch, grid, taps, buffers.activations[0])
        run_layers(network.layers, len(batch), network.patch_height, network.patch_width, buffers)
        for index in range(len(batch)):
            _apply_outputs(
                batch[index], buffers.sums[index], network.output_scales, 1 - old_weights[0], 1 - old_weights[1]
            )


@inline
def _compute_threshold(size: float, threshold: float, threshold_offset: float, min_size: float) -> float:
    return threshold - threshold_offset * math.log2(min(max(size / min_size, 1.0), 4.0)) / 2


@kernel
def compute_margins(candidates: Array, threshold: float, threshold_offset: float, min_size: float, out: Array) -> None:
    """Write each score minus a threshold that falls by `threshold_offset` over the two octaves above `min_size`."""
    for index in range(len(candidates)):
        row = candidates[index]
        out[index] = row[SCORE] - _compute_threshold(row[SIZE], threshold, threshold_offset, min_size)


class DenseGrid(NamedTuple):
    """The geometry of a dense network, in its input pixels. Cell i is centered on `(i + 0.5) * stride`."""

    stride: int
    border: int  # of a cell's receptive field, on each side of the cell
    object_size: float
    roll: float  # degrees by which the network's weights are rotated


@kernel
def scan_densely(
    pixels: Array,
    octaves: Array,
    tiles: Array,
    layers: PackedLayers,
    output_scales: Array,
    grid: DenseGrid,
    threshold: float,
    buffers: LayerBuffers,
    taps: Array,
    out: Array,
) -> int:
    """Write a candidate for each cell of `tiles` that scores `threshold` or more, and return their count.

    A tile's last column is added to the threshold, in hundredths. `out` has a row for each cell.
    """
    count, stride, inputs = 0, grid.stride, buffers.activations[0]
    for index in range(len(tiles)):
        tile = tiles[index]
        width, height = tile[WIDTH] * stride + 2 * grid.border, tile[HEIGHT] * stride + 2 * grid.border
        region = tile[LEFT] * stride - grid.border, tile[TOP] * stride - grid.border, width, height
        resample_region(pixels, octaves[tile[OCTAVE]], tile[STEP], region, inputs, taps)
        compress_intensities(inputs, width * height)
        run_layers(layers, _ONE + 0, height, width, buffers)
        scale, min_score = tile[STEP] * (1 << tile[OCTAVE]) / UNIT_STEP, threshold + tile[-1] / 100
        for cell in range(tile[WIDTH] * tile[HEIGHT]):
            if buffers.sums[cell, SCORE] * output_scales[SCORE] >= min_score:
                row, count = out[count], count + 1
                for column in range(COLUMN_COUNT):
                    row[column] = 0
                row[X] = (tile[LEFT] + cell % tile[WIDTH] + 0.5) * stride * scale
                row[Y] = (tile[TOP] + cell // tile[WIDTH] + 0.5) * stride * scale
                row[SIZE], row[ROLL] = grid.object_size * scale, grid.roll
                _apply_outputs(row, buffers.sums[cell], output_scales, 1.0, 1.0)
    return count
