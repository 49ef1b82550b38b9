"""The search of a table of tiles: each is resampled, converted to channels and scanned while it is in the cache."""

from typing import NamedTuple

import numpy as np

from sidelong.kernels.candidates import COLUMN_COUNT, ROLL, SCORE, SIZE, X, Y
from sidelong.kernels.channels import CELL_SIZE, compute_channels
from sidelong.kernels.jit import Array, inline, kernel
from sidelong.kernels.resample import UNIT_STEP, resample_region
from sidelong.kernels.scan import MAX_SCORE, VOTES_PER_LOGIT, PackedCascade, ScanBuffers, keep_best_hits, scan_windows

# The columns of a table of tiles. The region is in cells of the resampled octave, and contains the windows' centers.
# The penalty is the number of votes subtracted from each window's initial score.
OCTAVE, STEP, LEFT, TOP, WIDTH, HEIGHT, PENALTY, TILE_COLUMN_COUNT = range(8)
MIN_CANDIDATE_LIMIT = 512  # of a tile: one face can fill a small tile with hits
NO_PEAK = -2 * MAX_SCORE
QUADRANT_COUNT = 4  # of roll: peaks are found in each, or a window at the wrong rotation could suppress a face


class TileBuffers(NamedTuple):
    """One thread's scratch memory for `scan_tiles`."""

    taps: Array
    pixels: Array
    sums: Array
    channels: Array
    peaks: Array  # int32 for each quadrant and cell, and NO_PEAK between tiles
    scan: ScanBuffers
    hits: Array  # int32: see `scan_windows`


@inline
def _get_peak_index(peaks: Array, cascade: PackedCascade, cell: int, view: int) -> int:
    return int(cascade.poses[view, ROLL] / 90 + 4.5) % QUADRANT_COUNT * (len(peaks) // QUADRANT_COUNT) + cell


@inline
def _is_peak(peaks: Array, cell: int, columns: int, score: int) -> bool:
    best = NO_PEAK
    for row in range(-1, 2):
        index = np.uintp(cell + row * columns - 1)
        best = max(best, peaks[index], peaks[index + np.uintp(1)], peaks[index + np.uintp(2)])
    return score >= best


@inline
def _keep_peak_hits(hits: Array, count: int, peaks: Array, cascade: PackedCascade, columns: int) -> int:
    """Compact the first `count` rows of `hits` to the local maxima of the score. Returns their count."""
    for hit in range(count):
        peak = _get_peak_index(peaks, cascade, hits[hit, 0], hits[hit, 1])
        peaks[peak] = max(peaks[peak], hits[hit, 2])
    kept_count = 0
    for hit in range(count):
        if _is_peak(peaks, _get_peak_index(peaks, cascade, hits[hit, 0], hits[hit, 1]), columns, hits[hit, 2]):
            for column in range(3):  # swapped, as all hits are needed to reset `peaks`
                hits[kept_count, column], hits[hit, column] = hits[hit, column], hits[kept_count, column]
            kept_count += 1
    for hit in range(count):
        peaks[_get_peak_index(peaks, cascade, hits[hit, 0], hits[hit, 1])] = NO_PEAK
    return kept_count


@kernel
def scan_tiles(
    pixels: Array,
    octaves: Array,
    tiles: Array,
    cascade: PackedCascade,
    border: int,
    peaks_only: bool,
    max_density: float,
    buffers: TileBuffers,
    out: Array,
) -> int:
    """Write a candidate to `out` for each hit, or for each local maximum of the score. Returns their count.

    A tile gives its best `MIN_CANDIDATE_LIMIT` candidates and `max_density` more per cell, at most. If `out` is too
    short, returns the negated length that is needed to make progress.
    """
    hits, count = buffers.hits, 0
    for index in range(len(tiles)):
        tile = tiles[index]
        left, top = tile[LEFT] - border, tile[TOP] - border
        columns, rows = tile[WIDTH] + 2 * border, tile[HEIGHT] + 2 * border
        region = CELL_SIZE * left, CELL_SIZE * top, CELL_SIZE * columns, CELL_SIZE * rows
        resample_region(pixels, octaves[tile[OCTAVE]], tile[STEP], region, buffers.pixels, buffers.taps)
        compute_channels(buffers.pixels, columns, rows, buffers.sums, buffers.channels)
        hit_count = scan_windows(buffers.channels, columns, rows, border, -tile[PENALTY], cascade, buffers.scan, hits)
        if peaks_only:
            hit_count = _keep_peak_hits(hits, hit_count, buffers.peaks, cascade, columns)
        hit_count = keep_best_hits(hits, hit_count, MIN_CANDIDATE_LIMIT + int(max_density * tile[WIDTH] * tile[HEIGHT]))
        if count + hit_count > len(out):
            return -(count + hit_count)

        scale = tile[STEP] * (1 << tile[OCTAVE]) / UNIT_STEP
        for hit in range(hit_count):
            cell, view, score = hits[hit, 0], hits[hit, 1], hits[hit, 2]
            for column in range(COLUMN_COUNT):
                out[count, column] = cascade.poses[view, column]
            out[count, X] = (left + cell % columns) * CELL_SIZE * scale
            out[count, Y] = (top + cell // columns) * CELL_SIZE * scale
            out[count, SIZE] *= scale
            out[count, SCORE] = score / VOTES_PER_LOGIT
            count += 1
    return count
