"""A plain NumPy reference implementation of each kernel."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sidelong.kernels.candidates import ASPECT, LANDMARKS, PITCH, ROLL, SCORE, SIZE, VIEW, YAW, X, Y
from sidelong.kernels.merge import MERGE_AND_SUPPRESS, MERGE_PER_VIEW
from sidelong.kernels.resample import UNIT_STEP
from sidelong.kernels.scan import BIN_COUNT, GROUP_SIZE


def get_octave_images(pyramid):
    return [pyramid.pixels[start : start + w * h].reshape(h, w) for start, w, h in pyramid.table]


def sample_bilinear(image, x, y):
    """Positions are rounded to 1/16 pixel, and the border is replicated."""
    image = np.pad(image.astype(int), (0, 1), "edge")
    (row, dy), (column, dx) = (
        np.divmod(np.floor(16 * (position - 0.5) + 0.5).astype(int).clip(0, 16 * (side - 2)), 16)
        for position, side in zip((y, x), image.shape, strict=True)
    )
    above, below = (image[line, column] * (16 - dx) + image[line, column + 1] * dx for line in (row, row + 1))
    return (above * (16 - dy) + below * dy + 128) // 256


def resample_region(image, step, left, top, width, height):
    y, x = np.mgrid[top : top + height, left : left + width] + 0.5
    return sample_bilinear(image, x * step / UNIT_STEP, y * step / UNIT_STEP)


def shift_array(values, dy, dx):
    return np.roll(values, (-dy, -dx), (0, 1))


def sum_box(values, rows, columns):
    return sum(shift_array(values, dy, dx) for dy in rows for dx in columns)


def compute_channels(image):
    """Valid outside the margin only."""
    image = image.astype(int)
    sides = [(shift_array(image, -y, -x), shift_array(image, y, x)) for y, x in ((0, 1), (1, 0), (1, 1), (1, -1))]
    dx, dy, right, left = (abs(before - after) for before, after in sides)
    column, row = ((before + after + 1) // 2 - image for before, after in sides[:2])
    edges = dx - dy, dy - dx, right - left, left - right
    measures = image, dx + dy, *edges, 2 * column, -2 * column, 2 * row, -2 * row
    gray, gradient, *others = (sum_box(measure.clip(0), (0, 1), (0, 1))[::2, ::2] for measure in measures)

    near = range(-2, 3)
    gain = (7 * 65536 / (sum_box(gradient, near, near) + 250)).astype(int)
    gray = (25 * gray - sum_box(gray, near, near)) * gain // 65536 + 32
    ones = [cells.clip(0, 63) for cells in (gray, gradient * gain // 4096, *(sums * gain // 2048 for sums in others))]

    def widen_blocks(smaller):
        return [(sum_box(channel, (0, 1), (0, 1)) // (2 if n else 4)).clip(0, 63) for n, channel in enumerate(smaller)]

    wide, tall = sum_box(ones[0], [0], (0, 1)) // 2, sum_box(ones[0], (0, 1), [0]) // 2
    return np.array([*ones, *widen_blocks(ones), *widen_blocks(widen_blocks(ones)), wide, tall])


def compute_bins(first, second, third, fourth, bias):
    return (first.astype(int) - second + third - fourth + int(bias)).clip(0, BIN_COUNT - 1)


def scan_windows(model, channels, border, start):
    """Return the row, column, index in the last level, and score of each window that passes a leaf."""
    inside = np.pad(np.ones(np.array(channels.shape[1:]) - 2 * border, bool), border)
    above = [(np.full(inside.shape, start), inside)]
    for level in model.boosted_levels:
        above = [_score_view(view, channels, *above[view.parent]) for view in level.views]
    return [
        (row, column, leaf, int(scores[row, column]) - view.score_offset)
        for leaf, (view, (scores, active)) in enumerate(zip(level.views, above, strict=True))
        for row, column in np.argwhere(active).tolist()
    ]


def _score_view(view, channels, scores, active):
    for weak, (blocks, bias, table) in enumerate(zip(view.blocks.tolist(), view.biases, view.tables, strict=True)):
        scores = (
            scores
            + table[
                compute_bins(*(shift_array(channels[channel], row, column) for channel, row, column in blocks), bias)
            ]
        )
        if weak % GROUP_SIZE == GROUP_SIZE - 1:
            active = active & (scores >= view.thresholds[weak // GROUP_SIZE])
    return scores, active


def extract_patch(octaves, row, shape, size):
    octave = next(number for number in range(len(octaves)) if row[SIZE] / size <= 1.6 * 2**number)
    y, x = np.indices(shape[::-1]) + 0.5
    offsets = (x - shape[0] / 2 + 1j * (y - shape[1] / 2)) / size
    points = (row[X] + 1j * row[Y] + offsets * row[SIZE] * np.exp(1j * np.radians(row[ROLL]))) / 2**octave
    return sample_bilinear(octaves[octave], points.real, points.imag)


def normalize_patch(patch):
    return np.floor((patch - patch.mean()) * 22 / (patch.std() + 2) + 64.5).clip(0, 127)


def run_layers(network, patch):
    values = np.atleast_3d(patch).astype(int)
    for layer in network.layers:
        fields = sliding_window_view(values, layer.weights.shape[1:3], (0, 1))[:: layer.stride, :: layer.stride]
        sums = np.einsum("yxirc,orci->yxo", fields, layer.weights.astype(int)) + layer.biases
        values = (sums >> layer.shifts).clip(0, 127)
    return sums.squeeze()


def append_chroma(luma, image, row, size):
    y, x = np.indices(luma.shape) + 0.5
    offsets = (x - luma.shape[1] / 2 + 1j * (y - luma.shape[0] / 2)) / size
    points = row[X] + 1j * row[Y] + offsets * row[SIZE] * np.exp(1j * np.radians(row[ROLL])) + (1 + 1j) / 32
    rows, columns = points.imag.clip(0, len(image) - 1).astype(int), points.real.clip(0, image.shape[1] - 1).astype(int)
    blue, green, red = np.moveaxis(image[rows, columns, :3].astype(int), 2, 0)
    chroma = np.dstack([blue - green, red - green]) * 96 / (green.mean() + 8)
    return np.dstack([luma, np.floor(chroma + 64.5).clip(0, 127), 0 * luma])


def compress_intensities(image):
    return np.floor(np.interp(image, [0, 8, 32, 128, 256], [0, 24, 48, 96, 128]))


def refine_candidate(row, outputs, previous_score_weight):
    new, columns = row.astype(float), np.r_[X, LANDMARKS : len(row) : 2]
    offsets = (outputs[columns] + 1j * outputs[columns + 1]) * row[SIZE] * np.exp(1j * np.radians(row[ROLL]))
    new[columns], new[columns + 1] = row[X] + offsets.real, row[Y] + offsets.imag
    new[SIZE] *= np.exp(outputs[SIZE].clip(-1, 1))
    new[ROLL] += outputs[ROLL]
    new[SCORE] = previous_score_weight * row[SCORE] + (1 - previous_score_weight) * outputs[SCORE]
    new[[ASPECT, YAW, PITCH]] = outputs[[ASPECT, YAW, PITCH]]
    return new


def merge_candidates(rows, mode, temperature):
    remaining, merged = rows[np.argsort(-rows[:, SCORE])].astype(float), []
    while len(remaining):
        seed, sizes = remaining[0], remaining[:, SIZE]
        aspect = seed[ASPECT] * np.cos(np.radians(2 * seed[ROLL])) * (abs(seed[ASPECT]) > np.log(2))
        halves = sizes[:, None] / 2 * np.exp([-aspect / 2, aspect / 2])
        low, high = remaining[:, [X, Y]] - halves, remaining[:, [X, Y]] + halves
        intersection = (np.minimum(high, high[0]) - np.maximum(low, low[0])).clip(0).prod(1)
        iou = intersection / (sizes**2 + seed[SIZE] ** 2 - intersection)
        deltas = remaining - seed
        deltas[:, ROLL] = (deltas[:, ROLL] + 180) % 360 - 180
        consumed = (iou >= 0.5) & (abs(deltas[:, ROLL]) <= 50) & ((deltas[:, VIEW] == 0) | (mode != MERGE_PER_VIEW))
        weights = np.exp(deltas[consumed, SCORE] / temperature)
        merged.append(seed + np.average(deltas[consumed], 0, weights))
        merged[-1][[SCORE, VIEW]] = seed[SCORE] + temperature * np.log(weights.sum()), seed[VIEW]
        if mode == MERGE_AND_SUPPRESS:
            consumed |= (iou >= 0.3) | (intersection >= 0.7 * np.maximum(sizes.clip(0, seed[SIZE]), sizes / 1.6) ** 2)
        remaining = remaining[~consumed]
    return np.array(merged)


def compute_bounds(row, height, width):
    """Return the clipped bounds of many points on the ellipse."""
    angles, ratio = np.linspace(0, 2 * np.pi, 4000), np.exp(row[ASPECT] / 2)
    outline = (np.cos(angles) / ratio + 1j * np.sin(angles) * ratio) * row[SIZE] / 2
    outline = row[X] + 1j * row[Y] + outline * np.exp(1j * np.radians(row[ROLL]))
    x, y = outline.real.clip(0, width), outline.imag.clip(0, height)
    return x.min(), y.min(), x.max(), y.max()


def compute_overlap(bins, weights, positive_count):
    first, second = (
        np.bincount(bins[part], weights[part], BIN_COUNT)
        for part in (slice(positive_count), slice(positive_count, None))
    )
    return np.sqrt((first + 64) * (second + 64)).sum()
