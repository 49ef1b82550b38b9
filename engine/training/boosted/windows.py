"""Training windows, as flat patches and as a table with a row for each block and a column for each sample."""

from collections.abc import Iterable

import numpy as np

from sidelong.image_pyramid import ImagePyramid
from sidelong.kernels.boosting import SAMPLE_MULTIPLE, bin_samples
from sidelong.kernels.candidates import SIZE, X, Y
from sidelong.kernels.channels import CELL_SIZE, CHANNEL_MARGIN, FEATURE_CHANNELS, allocate_channels, compute_channels
from sidelong.kernels.jit import Array
from sidelong.kernels.resample import UNIT_STEP, allocate_taps, resample_region
from sidelong.kernels.scan import GROUP_SIZE
from sidelong.kernels.vector import BUFFER_PADDING, copy_aligned
from sidelong.model import BoostedView, Model
from sidelong.proposers.factory import create_cascade_proposer

_CHUNK_SIZE = 256  # windows whose feature channels are computed at once
_MARGIN = CELL_SIZE * CHANNEL_MARGIN  # the pixels around a window that its feature channels depend on


def add_margin(window: tuple[int, int]) -> tuple[int, int]:
    """Return the width and height of a patch that holds `window` and its margin."""
    return window[0] + 2 * _MARGIN, window[1] + 2 * _MARGIN


def crop_margin(patches: Array, window: tuple[int, int]) -> Array:
    """Return a view of N flat patches without their margins, shape (N, window height, window width)."""
    return patches.reshape(len(patches), *add_margin(window)[::-1])[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]


def extract_window_pixels(model: Model, pyramid: ImagePyramid, hits: Array) -> Array:
    """Return the exact pixels that the scan read for each of `hits`, as flat uint8 patches with the margin."""
    proposer, (width, height) = create_cascade_proposer(model, model.max_roll), add_margin(model.window)
    out, taps = np.empty(len(hits) * width * height + BUFFER_PADDING, np.uint8), allocate_taps(width)
    for index, (x, y, size) in enumerate(hits[:, [X, Y, SIZE]].tolist()):
        octave, step = proposer.get_octave_and_step(proposer.get_scale_index(size))
        scale = step * 2**octave / UNIT_STEP
        region = round(x / scale) - width // 2, round(y / scale) - height // 2, width, height
        resample_region(pyramid.pixels, pyramid.table[octave], step, region, out[index * width * height :], taps)
    return out[:-BUFFER_PADDING].reshape(len(hits), width * height)


class WindowSamples:
    """The feature channels of flat patches with the margin. Patches are repeated up to a multiple of `SAMPLE_MULTIPLE`.

    Attributes:
        table: uint8, shape (channels, rows, columns, count).
    """

    def __init__(self, patches: Array, window: tuple[int, int]) -> None:
        columns, rows = (side // CELL_SIZE for side in add_margin(window))
        self.shape = len(FEATURE_CHANNELS), window[1] // CELL_SIZE, window[0] // CELL_SIZE
        self.count = -(-len(patches) // SAMPLE_MULTIPLE) * SAMPLE_MULTIPLE
        self.table = copy_aligned(np.empty((*self.shape, self.count), np.uint8))
        sums, channels = allocate_channels(_CHUNK_SIZE * rows * columns)
        pixels = np.zeros(_CHUNK_SIZE * patches.shape[1] + BUFFER_PADDING, np.uint8)
        for start in range(0, self.count, _CHUNK_SIZE):
            chunk = patches[np.arange(start, min(start + _CHUNK_SIZE, self.count)) % len(patches)]
            pixels[: chunk.size] = chunk.ravel()
            compute_channels(pixels, columns, len(chunk) * rows, sums, channels)  # stacked into one tall image
            cells = channels[:, : len(chunk) * rows * columns].reshape(-1, len(chunk), rows, columns)
            inner = cells[:, :, CHANNEL_MARGIN:-CHANNEL_MARGIN, CHANNEL_MARGIN:-CHANNEL_MARGIN]
            self.table[..., start : start + len(chunk)] = inner.transpose(0, 2, 3, 1)

    def get_row_indices(self, blocks: Array) -> Array:
        """Return the table row of each (channel, row, column) in `blocks`, counted from the window's center."""
        _, rows, columns = self.shape
        return blocks.astype(np.int64) @ (rows * columns, columns, 1) + (rows // 2 * columns + columns // 2)

    def compute_bins(self, blocks: Array, bias: int) -> Array:
        """Return each sample's bin for one feature, whose `blocks` have shape (4, 3)."""
        bins = np.empty(self.count, np.uint8)
        bin_samples(self.table.reshape(-1), self.get_row_indices(blocks) * self.count, int(bias), bins)
        return bins

    def score_path(self, path: Iterable[BoostedView]) -> tuple[Array, Array]:
        """Return each sample's total votes over the views of `path`, and whether it passes all their thresholds."""
        scores, passed = np.zeros(self.count, np.int32), np.ones(self.count, bool)
        for view in path:
            for index, (blocks, bias, table) in enumerate(zip(view.blocks, view.biases, view.tables, strict=True)):
                scores += table.take(self.compute_bins(blocks, bias))
                if index % GROUP_SIZE == GROUP_SIZE - 1:
                    passed &= scores >= view.thresholds[index // GROUP_SIZE]
        return scores, passed
