"""The scan of a classic cascade, with one window in each vector lane.

A vector costs little more than one window, so it runs through the stages until its last window is rejected. Features
are computed with OpenCV's operations in the same order, so that every node takes the same branch.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from sidelong.kernels.jit import Array, inline, kernel
from sidelong.kernels.vector import LANES, cast, full, load, load_scalar, pack_mask, store, where

_WIDE, _NARROW = LANES // 4, 4  # lanes; narrow loads are cheaper, because they rarely cross a cache line
SUMS_SCRATCH = _WIDE + _NARROW
MIN_CONTRAST = 10  # a Haar cascade rejects a window whose gray levels have at most this standard deviation

# The columns of `Program.nodes`, which starts with 16 corners. A Haar node has float32 WEIGHTS and a SPLIT where an
# LBP node has its SUBSET, and a COUNT of rectangles, which is 0 if it repeats the previous node's feature, and
# SHARED_EDGE for two rectangles whose first two corners are equal.
SHARED_EDGE = 1
LEFT, RIGHT, TAG, COUNT, WEIGHTS = range(16, 21)
SPLIT, SUBSET, NODE_WIDTH = WEIGHTS + 4, WEIGHTS, WEIGHTS + 8
# A lane holds the vote that its tree has reached, or else the tag of its next node: ROOT plus the node's index.
ROOT, MAX_SUM = -(1 << 31), 1 << 29
# The columns of hits: the window's position in the grid, and the last stage's sum.
COLUMN, ROW, LAST_SUM = range(3)
_EVEN = 0x5555_5555


class Program(NamedTuple):
    """A cascade as flat arrays, for one layout of the integral image."""

    nodes: Array  # int32, nodes × NODE_WIDTH
    floats: Array  # the same memory, as float32
    stages: Array  # int32, stages × (first node, end, threshold)
    unit: float  # the value of one vote in the last stage
    inner: Array  # int32: the four corners for the window's sum, and four for its squares
    area: float  # between those corners
    is_lbp: bool


@inline
def _load_corners(table: Array, base: int, nodes: Array, first: int, lanes: int) -> Any:
    a, b = load_scalar(nodes, first) + base, load_scalar(nodes, first + 1) + base
    c, d = load_scalar(nodes, first + 2) + base, load_scalar(nodes, first + 3) + base
    return load(table, a, lanes), load(table, b, lanes), load(table, c, lanes), load(table, d, lanes)


@inline
def _weigh_sum(table: Array, base: int, program: Program, node: int, rectangle: int, lanes: int) -> Any:
    a, b, c, d = _load_corners(table, base, program.nodes, node + 4 * rectangle, lanes)
    return cast(a - b - (c - d), np.float32) * load_scalar(program.floats, node + WEIGHTS + rectangle)


@inline
def _evaluate_shared_edge(table: Array, base: int, program: Program, node: int, lanes: int) -> Any:
    a, b, c, d = _load_corners(table, base, program.nodes, node, lanes)
    _, _, e, f = _load_corners(table, base, program.nodes, node + 4, lanes)  # unused loads are eliminated
    first = cast(a - b - (c - d), np.float32) * load_scalar(program.floats, node + WEIGHTS)
    return first + cast(a - b - (e - f), np.float32) * load_scalar(program.floats, node + WEIGHTS + 1)


@inline
def _diff_columns(table: Array, base: int, nodes: Array, first: int, lanes: int) -> Any:
    a, b, c, d = _load_corners(table, base, nodes, first, lanes)
    return b - a, c - b, d - c


@inline
def _select_word(mask: Any, nodes: Array, index: int, lanes: int) -> Any:
    return where(mask, full(lanes, load_scalar(nodes, index + 1)), load_scalar(nodes, index))


@inline
def _evaluate_lbp(table: Array, base: int, nodes: Array, node: int, lanes: int) -> Any:
    """A pattern has a bit for each block at least as bright as the center: clockwise, top left highest."""
    a, b = _diff_columns(table, base, nodes, node, lanes), _diff_columns(table, base, nodes, node + 4, lanes)
    c, d = _diff_columns(table, base, nodes, node + 8, lanes), _diff_columns(table, base, nodes, node + 12, lanes)
    center, words = c[1] - b[1], node + SUBSET
    first, second, third = b[0] - a[0] >= center, b[1] - a[1] >= center, b[2] - a[2] >= center
    low = where(second, _select_word(third, nodes, words + 2, lanes), _select_word(third, nodes, words, lanes))
    high = where(second, _select_word(third, nodes, words + 6, lanes), _select_word(third, nodes, words + 4, lanes))
    word = where(first, high, low)
    word = where(c[2] - b[2] >= center, word >> 16, word)
    word = where(d[2] - c[2] >= center, word >> 8, word)
    word = where(d[1] - c[1] >= center, word >> 4, word)
    word = where(d[0] - c[0] >= center, word >> 2, word)
    return where(c[0] - b[0] >= center, word << 30, word << 31) >= 0


@inline
def _evaluate_stage(
    table: Array, base: int, program: Program, stage: int, gain: Any, sums: Array, lane: int, lanes: int
) -> int:
    """Write a stage's sums for `lanes` lanes from `lane`, and return the bit mask of those that pass."""
    nodes, base = program.nodes, base + lane
    total = vote = full(lanes, np.int32(0))
    value = gain
    for index in range(load_scalar(program.stages, 3 * stage), load_scalar(program.stages, 3 * stage + 1)):
        node = index * NODE_WIDTH
        count, tag = load_scalar(nodes, node + COUNT), load_scalar(nodes, node + TAG)
        if program.is_lbp:
            right = _evaluate_lbp(table, base, nodes, node, lanes)
        else:
            if count == SHARED_EDGE:
                value = _evaluate_shared_edge(table, base, program, node, lanes) * gain
            elif count:
                value = _weigh_sum(table, base, program, node, 0, lanes)
                value = value + _weigh_sum(table, base, program, node, 1, lanes)
                if count > 2:
                    value = value + _weigh_sum(table, base, program, node, 2, lanes)
                    if count > 3:
                        value = value + _weigh_sum(table, base, program, node, 3, lanes)
                value = value * gain
            right = value >= load_scalar(program.floats, node + SPLIT)
        choice = _select_word(right, nodes, node + LEFT, lanes)
        if tag == ROOT:
            total, vote = total + vote, choice
        else:
            vote = where(vote >= tag + 1, vote, choice)
    store(sums, lane, total + vote)
    return pack_mask(total + vote >= load_scalar(program.stages, 3 * stage + 2)) << lane


@inline
def _sum_window(table: Array, base: int, a: int, b: int, c: int, d: int) -> float:
    upper = load_scalar(table, base + a) - load_scalar(table, base + b)
    return float(np.uint32(upper - load_scalar(table, base + c) + load_scalar(table, base + d)))


@inline
def _fill_gains(table: Array, start: int, program: Program, gains: Array, columns: int) -> None:
    """Write the reciprocal of each window's contrast, or -1 where it is at most `MIN_CONTRAST`."""
    area, inner = program.area, program.inner
    sums, squares = (inner[0], inner[1], inner[2], inner[3]), (inner[4], inner[5], inner[6], inner[7])
    for x in range((columns + _WIDE - 1) // _WIDE * _WIDE):  # LLVM's remainder loop is slow
        total = _sum_window(table, start + x, sums[0], sums[1], sums[2], sums[3])
        square_total = _sum_window(table, start + x, squares[0], squares[1], squares[2], squares[3])
        gain = np.float32(1 / math.sqrt(area * square_total - total * total))
        gains[x] = gain if area * gain < 1 / MIN_CONTRAST else np.float32(-1)


@inline
def _select_skipping(failed: int) -> int:
    """Return the failed windows after which OpenCV skips one: every other bit of each run, from its first."""
    even_runs = failed & ~(failed + (failed & ~(failed << 1) & _EVEN))
    return failed & ~(even_runs ^ _EVEN)


@kernel
def scan_grid(
    table: Array, grid: tuple[int, int, int], skip: bool, program: Program, gains: Array, sums: Array, hits: Array
) -> int:
    """Scan a grid of windows: its rows, its columns, and the row pitch in `table`. Returns the number of hits.

    With `skip`, the window after one that fails the first stage is skipped.
    `gains` is float32 scratch of one row plus SUMS_SCRATCH, `sums` is int32 scratch of SUMS_SCRATCH, and `hits` has a
    row for every window.
    """
    (rows, columns, pitch), hit_count = grid, 0
    gains[:] = 1
    for row in range(rows):
        if not program.is_lbp:
            _fill_gains(table, row * pitch, program, gains, columns)
        skipped = 0
        for column in range(0, columns, _WIDE):
            base, gain = row * pitch + column, load(gains, column, _WIDE)
            alive = pack_mask(gain >= 0) & (1 << min(columns - column, _WIDE)) - 1 & ~skipped
            stage = skipped = 0
            while alive and stage < len(program.stages):
                lane = trailing_zeros(alive)
                if alive >> lane < 1 << _NARROW:
                    narrow_gain = load(gains, column + lane, _NARROW)
                    passed = _evaluate_stage(table, base, program, stage, narrow_gain, sums, lane, _NARROW)
                else:
                    passed = _evaluate_stage(table, base, program, stage, gain, sums, 0, _WIDE)
                if skip and stage == 0:
                    after = _select_skipping(alive & ~passed) << 1
                    passed, skipped = passed & ~after, after >> _WIDE
                alive, stage = alive & passed, stage + 1
            while alive:
                lane = trailing_zeros(alive)
                hits[hit_count, COLUMN], hits[hit_count, ROW] = column + lane, row
                hits[hit_count, LAST_SUM] = load_scalar(sums, lane) * program.unit
                alive, hit_count = alive & alive - 1, hit_count + 1
    return hit_count
