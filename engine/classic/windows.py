"""Finds the windows of a grayscale image that pass a classic cascade."""

import math
import threading

import numpy as np

from sidelong.caching import cache_per_object
from sidelong.classic.stages import Stages
from sidelong.kernels import classic_scan as kernels
from sidelong.kernels.integral import SPAN_COUNT, SQUARES, SUMS, TILTED, compute_integrals
from sidelong.kernels.jit import Array
from sidelong.kernels.vector import BUFFER_PADDING, copy_aligned

_BAND_HEIGHT = 96  # rows of windows at a time, so that their integrals stay in the L2 cache
_CORNER_ORDERS = (0, 2, 1, 3), (3, 2, 1, 0), (3, 1, 2, 0), (0, 1, 2, 3)  # equal sums, one starting with each edge
_EPSILON = np.float32(1e-5)  # OpenCV subtracts this from every threshold


class _Workspace(threading.local):
    """A thread's scratch memory, reused across calls to avoid page faults."""

    def __init__(self) -> None:
        self._arrays: dict[str, Array] = {}

    def get_array(self, name: str, dtype: type, *shape: int) -> Array:
        size = math.prod(shape)
        if name not in self._arrays or len(self._arrays[name]) < size:
            self._arrays[name] = copy_aligned(np.zeros(size, dtype))
        return self._arrays[name][:size].reshape(shape)


_workspace = _Workspace()


def find_passing_windows(
    cascade: Stages, image: Array, steps: tuple[int, int], skip_after_reject: bool = False, max_width: int = 0
) -> Array:
    """Return float32 rows of x, y and the last stage's sum, for each window of `image` that passes `cascade`.

    Args:
        steps: The horizontal stride, 1 or 2 pixels, and the vertical stride.
        skip_after_reject: Skip the window after one that fails the first stage, as OpenCV does.
        max_width: Calls with the same value share one compiled program, which is slow to build.
    """
    (width, height), (x_step, y_step) = cascade.window, steps
    columns, rows = (image.shape[1] - width) // x_step + 1, (image.shape[0] - height) // y_step + 1
    batches = [np.empty((0, 3), np.float32)]
    if min(columns, rows) <= 0:
        return batches[0]
    image = np.require(image, requirements=("C", "W"))  # any other layout would recompile the kernels
    span = max(image.shape[1], max_width) // 64 * 64 + 96  # not a power of two, so that rows share no cache sets
    program, band = _compile_program(cascade, x_step, span), min(rows, _BAND_HEIGHT)
    depth = (band - 1) * y_step + height
    spans = 1 + (SUMS if cascade.is_lbp else TILTED if cascade.tilted.any() else SQUARES)
    table = _workspace.get_array("table", np.int32, (depth + 1) * SPAN_COUNT * span + BUFFER_PADDING)
    lines = _workspace.get_array("lines", np.int32, 4, span + depth + 32)
    gains = _workspace.get_array("gains", np.float32, columns + kernels.SUMS_SCRATCH)
    sums = _workspace.get_array("sums", np.int32, kernels.SUMS_SCRATCH)
    hits = _workspace.get_array("hits", np.float32, band * columns, 3)
    for first in range(0, rows, band):
        compute_integrals(image[first * y_step :][:depth], spans, x_step, span, lines, table)
        grid = min(rows - first, band), columns, y_step * SPAN_COUNT * span
        if count := kernels.scan_grid(table, grid, skip_after_reject, program, gains, sums, hits):
            hits[:count, kernels.ROW] += first
            batches.append(hits[:count] * np.array([x_step, y_step, 1], np.float32))
    return np.concatenate(batches)


@cache_per_object
def _compile_program(cascade: Stages, stride: int, span: int) -> kernels.Program:
    def compute_offsets(corners: Array, span_index: Array) -> Array:
        x, y = np.moveaxis(corners, -1, 0)
        return (y * SPAN_COUNT + span_index[:, None]) * span + x % stride * (span // 2) + x // stride

    # Votes are fixed-point, as precise as each stage's sum allows: float32 sums would break near ties differently.
    tree_ends, stage_ends = cascade.trees.cumsum(), cascade.stages.cumsum()
    first_leaves = tree_ends - cascade.trees + np.arange(len(cascade))
    largest = np.maximum.reduceat(abs(cascade.leaves).astype(float), first_leaves)
    units = 2 ** np.ceil(np.log2(np.add.reduceat(largest, stage_ends - cascade.stages) + 1e-9)) / kernels.MAX_SUM
    votes = np.rint(cascade.leaves / units.repeat(cascade.stages).repeat(cascade.trees + 1))
    thresholds = np.ceil((cascade.thresholds - _EPSILON) / units).clip(-2 * kernels.MAX_SUM, 2 * kernels.MAX_SUM)
    ends = tree_ends[stage_ends - 1]

    children, features = cascade.nodes[:, :2].astype(np.int64), cascade.nodes[:, 2]
    leaves = first_leaves.repeat(cascade.trees)[:, None] - children.clip(max=0)
    nodes = np.zeros((len(features), kernels.NODE_WIDTH), np.int32)
    floats = nodes.view(np.float32)
    nodes[:, : kernels.LEFT] = compute_offsets(cascade.corners, np.where(cascade.tilted, TILTED, SUMS))[features]
    nodes[:, [kernels.LEFT, kernels.RIGHT]] = np.where(children > 0, kernels.ROOT + children, votes[leaves])
    nodes[:, kernels.TAG] = kernels.ROOT + cascade.node_indices
    if cascade.is_lbp:
        nodes[:, kernels.SUBSET :] = cascade.subsets
    else:
        weights, repeated = cascade.weights[features], (cascade.node_indices > 0) & (features == np.roll(features, 1))
        floats[:, kernels.WEIGHTS : kernels.SPLIT], floats[:, kernels.SPLIT] = weights, cascade.splits
        nodes[:, kernels.COUNT] = np.where(repeated, 0, ((weights != 0) * (1, 2, 3, 4)).max(1, initial=2))
        _share_edges(nodes)
        # Within a stage, trees are sorted by their roots' rectangle counts, which helps branch prediction.
        starts = nodes[tree_ends - cascade.trees, kernels.COUNT]
        nodes = nodes[(starts + 8 * stage_ends.repeat(cascade.stages)).repeat(cascade.trees).argsort(kind="stable")]

    right, bottom = (side - 1 for side in cascade.window)
    inner = compute_offsets(np.array([(1, 1), (right, 1), (1, bottom), (right, bottom)]), np.array([SUMS, SQUARES]))
    inner, stages = inner.ravel().astype(np.int32), np.c_[np.r_[0, ends[:-1]], ends, thresholds].astype(np.int32)
    area = float((right - 1) * (bottom - 1))
    return kernels.Program(nodes, nodes.view(np.float32), stages, units[-1], inner, area, cascade.is_lbp)


def _share_edges(nodes: Array) -> None:
    """Where a node's two rectangles share an edge, reorder both to start with it, and flag the node."""
    for order in _CORNER_ORDERS:
        corners = nodes[:, np.r_[order, np.add(order, 4)]]
        shared = (nodes[:, kernels.COUNT] == 2) & (corners[:, :2] == corners[:, 4:6]).all(1)
        nodes[shared, :8], nodes[shared, kernels.COUNT] = corners[shared], kernels.SHARED_EDGE
