"""Integral images, laid out so that adjacent windows read adjacent elements.

A row of the table has a span each for the sums, the sums of squares and the tilted sums. Where windows are two pixels
apart, a span has its even columns first and its odd ones from the middle on. Overflow cancels in differences.
"""

import numpy as np

from sidelong.kernels.jit import Array, inline, kernel
from sidelong.kernels.vector import LANES, cast, full, load, load_scalar, reinterpret, store

SUMS, SQUARES, TILTED, SPAN_COUNT = range(4)
_WORDS, _PAIRS = LANES // 4, LANES // 2


@inline
def _store_span(table: Array, offset: int, previous: int, line: Array, count: int, stride: int, span: int) -> None:
    """Write a span: `line`, plus the span that starts at `previous`."""
    if stride == 1:
        for x in range(0, count, _WORDS):
            store(table, offset + x, load(table, previous + x, _WORDS) + load(line, x, _WORDS))
    else:
        for x in range(0, (count + 1) // 2, _WORDS):
            pairs, odd = reinterpret(load(line, 2 * x, _PAIRS), np.int64), x + span // 2
            store(table, offset + x, load(table, previous + x, _WORDS) + cast(pairs, np.int32))
            store(table, offset + odd, load(table, previous + odd, _WORDS) + cast(pairs >> 32, np.int32))


@kernel
def compute_integrals(image: Array, spans: int, stride: int, span: int, lines: Array, table: Array) -> None:
    """Fill the first `spans` spans of one more row than `image` has.

    `span` is a multiple of 32 above the image's width. `lines` is int32 scratch, 4 × (span + height + 32).
    """
    height, width = image.shape
    sums, squares, rising, falling = lines[0], lines[1], lines[2], lines[3]
    sums[0] = squares[0] = 0
    table[: SPAN_COUNT * span] = 0
    if spans > TILTED:
        lines[2:] = 0
    for y in range(height):
        offset, previous = (y + 1) * SPAN_COUNT * span, y * SPAN_COUNT * span
        total = square_total = np.int64(0)
        for x in range(width):
            gray = np.int64(load_scalar(image, y * width + x))
            total, square_total = total + gray, square_total + gray * gray
            store(sums, x + 1, full(1, total))
            store(squares, x + 1, full(1, square_total))
        _store_span(table, offset, previous, sums, width + 1, stride, span)
        if spans > SQUARES:
            _store_span(table, offset + SQUARES * span, previous + SQUARES * span, squares, width + 1, stride, span)
        if spans > TILTED:
            # The triangle above a point is the difference of the sums left of its two diagonals. The part of a
            # diagonal's sum outside the image is the same for both corners on it, and cancels.
            for x in range(0, width + 1, _WORDS):
                up, down = y + x, height - y + x
                store(rising, up, load(rising, up, _WORDS) + load(sums, x, _WORDS))
                store(falling, down + 1, load(falling, down + 1, _WORDS) + load(sums, x, _WORDS))
            for x in range(0, width + 1, _WORDS):
                store(squares, x, load(rising, y + x, _WORDS) - load(falling, height - y + x, _WORDS))
            _store_span(table, offset + TILTED * span, 0, squares, width + 1, stride, span)
            squares[0] = 0
