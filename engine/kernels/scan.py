"""The sliding-window scan of a boosted pyramid, with one window in each vector lane.

A weak classifier adds two blocks and a bias, subtracts two blocks, and looks the result up in a table of 16 votes.
The cumulative score is thresholded after each group of 8, and carried from a view to its children.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from sidelong.kernels import vector
from sidelong.kernels.jit import Array, inline, kernel
from sidelong.kernels.vector import LANES, cast, full, gather, load, load_repeated, load_scalar, pack_mask, store

BIN_COUNT = 16
GROUP_SIZE = 8
MAX_VOTE = 15  # so that a group's votes add up within a byte
VOTES_PER_LOGIT = 24
MAX_SCORE = 32_000  # bounds the sum along any path of views, and the magnitude of any threshold
_CHUNK_LENGTH = 2048  # windows that run through the views together, so that their channels stay in the L1 cache
_REJECTED = np.iinfo(np.int16).min + GROUP_SIZE * MAX_VOTE
_GROUP_BLOCKS = 4 * GROUP_SIZE
_CHUNK_VECTORS = _CHUNK_LENGTH // LANES

# The columns of `PackedCascade.views`.
DEPTH, START_GROUP, END_GROUP, HAS_FOUR_BLOCKS, IS_LEAF, SCORE_OFFSET = range(6)


class PackedCascade(NamedTuple):
    """A tree of views as flat arrays. Views are listed depth first, each with its range of groups."""

    views: Array  # int32; see the columns above
    poses: Array  # float32: for each view, the candidate that its hits are initialized from
    blocks: Array  # int32, 3 × groups × 4 × GROUP: each block's channel, row and column from the center
    biases: Array  # uint8, weak × 4: repeated, as four bytes are the cheapest to broadcast
    tables: Array  # int8, weak × BINS
    thresholds: Array  # int16, one for each group


@inline
def compute_bins(added: Any, subtracted: Any, bias: Any) -> Any:
    """Return a feature's bins from its block sums. With three blocks one is repeated; with two, a pair cancels."""
    return vector.minimum(vector.subtract_sat(added + bias, subtracted), BIN_COUNT - 1)


@inline
def _sum_votes(channels: Array, cell: int, block_offsets: Array, four_blocks: bool, biases: Any, tables: Any) -> Any:
    """Sum a group's votes. Each weak classifier occupies one register of these multi-register vectors."""
    added = gather(channels, cell, block_offsets, 0, GROUP_SIZE, LANES)
    subtracted = gather(channels, cell, block_offsets, GROUP_SIZE, GROUP_SIZE, LANES)
    if four_blocks:
        added = added + gather(channels, cell, block_offsets, 2 * GROUP_SIZE, GROUP_SIZE, LANES)
        subtracted = subtracted + gather(channels, cell, block_offsets, 3 * GROUP_SIZE, GROUP_SIZE, LANES)
    return cast(
        vector.sum_segments(vector.shuffle_bytes(tables, compute_bins(added, subtracted, biases)), LANES), np.int16
    )


class ScanBuffers(NamedTuple):
    """Scratch for `scan_windows`: the vectors of windows that are still active, initially and at each depth."""

    counts: Array
    cells: Array
    scores: Array
    block_offsets: Array

    @classmethod
    def allocate(cls, depth: int) -> ScanBuffers:
        """Allocate the buffers for a tree of views with `depth` levels."""
        counts, cells = np.empty(depth + 1, np.int64), np.empty((depth + 1) * _CHUNK_VECTORS, np.int64)
        scores = vector.copy_aligned(np.empty((depth + 1) * _CHUNK_LENGTH, np.int16))
        return cls(counts, cells, scores, np.empty(_GROUP_BLOCKS, np.int32))


@kernel  # inlined, it would slow the scan by a tenth
def keep_best_hits(hits: Array, count: int, limit: int) -> int:
    """Compact the first `count` rows of `hits` to the `limit` with the highest scores, in order. Returns the count."""
    if count <= limit:
        return count
    # Bisect for the highest score that at least `limit` hits reach.
    low, high, higher_count = -2 * MAX_SCORE, 2 * MAX_SCORE + 1, 0
    while high - low > 1:
        middle, reached_count = (low + high) // 2, 0
        for index in range(count):
            reached_count += hits[index, 2] >= middle
        if reached_count >= limit:
            low = middle
        else:
            high, higher_count = middle, reached_count
    kept_count, tie_count = 0, limit - higher_count
    for index in range(count):
        if hits[index, 2] > low or (hits[index, 2] == low and tie_count > 0):
            tie_count -= hits[index, 2] == low
            for column in range(3):
                hits[kept_count, column] = hits[index, column]
            kept_count += 1
    return kept_count


@kernel
def scan_windows(
    channels: Array,
    columns: int,
    rows: int,
    border: int,
    start_score: int,
    cascade: PackedCascade,
    buffers: ScanBuffers,
    hits: Array,
) -> int:
    """Scan the windows whose centers are at least `border` cells inside channels of `columns` × `rows` cells.

    Writes `cell, view, score` of each window that passes a leaf to `hits`, which has at least `2 * LANES` rows.
    Whenever that is nearly full, the half with the lowest scores is dropped. Returns the count.
    """
    views, blocks, block_offsets = cascade.views, cascade.blocks, buffers.block_offsets
    counts, cells, scores = buffers.counts, buffers.cells, buffers.scores
    axis_stride, hit_count = blocks.shape[1] * _GROUP_BLOCKS, 0
    start, end = border * columns // LANES * LANES, (rows - border) * columns
    while start < end:
        length = min(_CHUNK_LENGTH, end - start)
        counts[0] = (length + LANES - 1) // LANES
        for index in range(counts[0]):
            cells[index] = start + index * LANES
            store(scores, index * LANES, full(LANES, np.int16(_REJECTED)))
        for row in range(max(start // columns, border), (start + length - 1) // columns + 1):
            first, last = row * columns + border - start, (row + 1) * columns - border - start
            scores[max(first, 0) : max(min(last, length), 0)] = start_score

        for view in range(len(views)):
            depth, four_blocks = views[view, DEPTH], views[view, HAS_FOUR_BLOCKS] != 0
            active_count, source, target = counts[depth], depth * _CHUNK_VECTORS, (depth + 1) * _CHUNK_VECTORS
            group = views[view, START_GROUP]
            while active_count and group < views[view, END_GROUP]:
                offset = group * _GROUP_BLOCKS
                offsets = load(blocks, offset, _GROUP_BLOCKS) * channels.shape[1]
                offsets = offsets + load(blocks, axis_stride + offset, _GROUP_BLOCKS) * columns
                store(block_offsets, 0, offsets + load(blocks, 2 * axis_stride + offset, _GROUP_BLOCKS))
                biases = load_repeated(cascade.biases, offset, GROUP_SIZE, 4)
                tables = load_repeated(cascade.tables, group * GROUP_SIZE * BIN_COUNT, GROUP_SIZE, BIN_COUNT)
                threshold, end_index = load_scalar(cascade.thresholds, group), target
                # Branch-free compaction: a vector whose windows are all rejected is overwritten by the next.
                for index in range(source, source + active_count):
                    cell = load_scalar(cells, index)
                    votes = _sum_votes(channels, cell, block_offsets, four_blocks, biases, tables)
                    score = load(scores, index * LANES, LANES) + votes
                    passed = score >= threshold
                    store(scores, end_index * LANES, vector.where(passed, score, _REJECTED))
                    store(cells, end_index, full(1, cell))
                    end_index += pack_mask(passed) != 0
                active_count, source, group = end_index - target, target, group + 1
            counts[depth + 1] = active_count

            for index in range(source, source + active_count * views[view, IS_LEAF]):
                lanes = pack_mask(load(scores, index * LANES, LANES) >= -MAX_SCORE)
                if hit_count + LANES > len(hits):
                    hit_count = keep_best_hits(hits, hit_count, hit_count // 2)
                while lanes:
                    lane = trailing_zeros(lanes)
                    lanes &= lanes - 1
                    hits[hit_count, 0], hits[hit_count, 1] = cells[index] + lane, view
                    hits[hit_count, 2] = load_scalar(scores, index * LANES + lane) - views[view, SCORE_OFFSET]
                    hit_count += 1
        start += _CHUNK_LENGTH
    return hit_count
