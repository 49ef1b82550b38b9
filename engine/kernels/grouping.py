"""Box grouping that is equivalent to OpenCV's `groupRectangles`. A box is `x, y, width, height`."""

import numpy as np

from sidelong.kernels.jit import Array, inline, kernel

_TOLERANCE = 0.2  # of a side


@inline
def _find_root(groups: Array, box: int) -> int:
    while groups[box] != box:
        groups[box] = groups[groups[box]]
        box = groups[box]
    return box


@kernel
def cluster_boxes(boxes: Array, by_x: Array, groups: Array) -> None:
    """Label each box with the lowest index in its connected component of similar boxes. `groups` starts as 0, 1, …"""
    for rank in range(len(boxes)):
        x, y, width, height = boxes[by_x[rank]]
        for other in by_x[rank + 1 :]:
            dx, dy = boxes[other, 0] - x, boxes[other, 1] - y
            if dx > _TOLERANCE * max(width, height) + 1:
                break
            d_width, d_height = boxes[other, 2] - width, boxes[other, 3] - height
            limit = _TOLERANCE * (width + min(d_width, 0) + height + min(d_height, 0)) * 0.5
            if max(dx, abs(dy), abs(dx + d_width), abs(dy + d_height)) <= limit:
                root, other_root = _find_root(groups, by_x[rank]), _find_root(groups, other)
                groups[max(root, other_root)] = min(root, other_root)
    for box in range(len(boxes)):
        groups[box] = _find_root(groups, box)


@kernel
def mark_outermost(boxes: Array, counts: Array, out: Array) -> None:
    """Write False for a box inside one with more hits, and for a box with under 3 hits inside any other."""
    for index in range(len(boxes)):
        x, y, width, height = boxes[index]
        out[index] = True
        for other in range(len(boxes)):
            if other != index and (counts[other] > max(3, counts[index]) or counts[index] < 3):
                left, top, w, h = boxes[other]
                excess_x, excess_y = max(left - x, x + width - left - w), max(top - y, y + height - top - h)
                if excess_x <= np.rint(w * _TOLERANCE) and excess_y <= np.rint(h * _TOLERANCE):
                    out[index] = False
                    break
