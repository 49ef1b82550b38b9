"""Random classic cascades, reference implementations of their kernels, and calls into a real OpenCV 4."""

import itertools
import json
import os
import subprocess

import cv2
import numpy as np
import pytest

from sidelong import CascadeClassifier
from sidelong.classic.stages import MAX_RECTANGLES, SUBSET_WORDS, Stages
from sidelong.classic.xml_format import write_cascade

CASCADE_KINDS = "stumps", "trees", "tilted", "lbp", "lbp trees"
_TREE = [(1, 2), (0, -1), (-2, -3)]
_CLOCKWISE = (0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1)


def make_random_cascade(kind, window=(13, 10), stages=(3, 4, 5), max_rectangles=3, seed=0):
    """About half of the windows pass each stage."""
    rng, is_lbp = np.random.default_rng(seed), "lbp" in kind
    links = (_TREE if "trees" in kind else [(0, -1)]) * sum(stages)
    count, trees = len(links), np.full(sum(stages), len(links) // sum(stages), np.int32)
    tilted = (rng.random(count) < 0.6) & (kind == "tilted")
    sizes = rng.integers(1, min(window) // 3 + 1, (count, 1, 2)).repeat(MAX_RECTANGLES, 1)
    extent = np.where(tilted[:, None, None], sizes.sum(2, keepdims=True), sizes * (3 if is_lbp else 1))
    origins = rng.integers(0, np.array(window) - extent + 1)
    origins[tilted, :, 0] += sizes[tilted, :, 1]
    weights = np.float32([(1, -1, 0, 0), (1, -2, 1, 0), (1, -1, 1, -1)])[rng.integers(max_rectangles - 1, size=count)]
    shares_edge = (sizes[:, 0, 0] == 2) & (not is_lbp)  # these become a whole and its half, which share an edge
    origins[shares_edge, 1], sizes[shares_edge, 1, 0], weights[shares_edge] = origins[shares_edge, 0], 1, (-1, 2, 0, 0)
    subsets = rng.integers(-(2**31), 2**31, (count * is_lbp, SUBSET_WORDS), np.int32)
    leaves = np.resize((1, -1), count + len(trees)) * rng.uniform(0.5, 1, count + len(trees))
    return Stages(
        *(0, (-90.0, 90.0), (0.0, 0.0), 0.0, 0, 0.0, np.zeros(window[::-1], np.uint8)),
        *(np.dstack([origins, sizes]).astype(np.int32), weights, tilted),
        *(np.c_[links, rng.permutation(count)].astype(np.int32), rng.normal(0, 0.01, count).astype(np.float32)),
        *(subsets, leaves.astype(np.float32), trees, np.int32(stages), np.zeros(len(stages), np.float32)),
    )


def write_xml_file(cascade, path):
    with path.open("wb") as file:
        write_cascade(cascade, file)
    return path


def sum_rectangle(window, x, y, width, height, tilted=False):
    """Pixel by pixel, with no integral image."""
    if not tilted:
        return int(window[y : y + height, x : x + width].sum())
    rows, columns = np.indices(window.shape) - np.array([y, x - 1])[:, None, None]
    along, across = rows + columns, rows - columns
    return int(window[(along >= 0) & (along < 2 * width) & (across >= 0) & (across < 2 * height)].sum())


def _goes_left(cascade, node, window, gain):
    feature = cascade.nodes[node, 2]
    if cascade.is_lbp:
        x, y, width, height = cascade.rectangles[feature, 0]
        *ring, middle = (
            sum_rectangle(window, x + i * width, y + j * height, width, height) for i, j in (*_CLOCKWISE, (1, 1))
        )
        pattern = sum((block >= middle) << (7 - bit) for bit, block in enumerate(ring))
        return int(cascade.subsets[node, pattern // 32]) >> pattern % 32 & 1
    sums = [sum_rectangle(window, *rectangle, cascade.tilted[feature]) for rectangle in cascade.rectangles[feature]]
    return np.float32(sums @ cascade.weights[feature]) * gain < cascade.splits[node]


def compute_stage_sums(cascade, window):
    """Return the sums of the stages that `window` passes, or `None` if its contrast is too low."""
    inner = window[1:-1, 1:-1]
    if not cascade.is_lbp and inner.std() <= 10:
        return None
    gain, sums, tree, root = np.float32(1 / max(inner.size * inner.std(), 1)), [], 0, 0
    for length, threshold in zip(cascade.stages, cascade.thresholds, strict=True):
        total = 0.0
        for _ in range(length):
            child = cascade.nodes[root, 1 - _goes_left(cascade, root, window, gain)]
            while child > 0:
                child = cascade.nodes[root + child, 1 - _goes_left(cascade, root + child, window, gain)]
            total += float(cascade.leaves[root + tree - child])
            tree, root = tree + 1, root + cascade.trees[tree]
        if total < threshold - 1e-5:
            break
        sums.append(total)
    return sums


def scan_reference(cascade, image, steps, skip_after_reject):
    (width, height), found = cascade.window, []
    for y in range(0, len(image) - height + 1, steps[1]):
        columns = iter(range(0, image.shape[1] - width + 1, steps[0]))
        for x in columns:
            sums = compute_stage_sums(cascade, image[y : y + height, x : x + width])
            if sums == [] and skip_after_reject:
                next(columns, None)
            elif sums and len(sums) == len(cascade.stages):
                found.append((x, y, sums[-1]))
    return np.array(found)


def cluster_reference(boxes):
    groups = np.arange(len(boxes))
    for (i, a), (j, b) in itertools.combinations(enumerate(boxes), 2):
        moves = np.r_[a[:2] - b[:2], a[:2] + a[2:] - b[:2] - b[2:]]
        if abs(moves).max() <= 0.2 * np.minimum(a[2:], b[2:]).sum() / 2:
            groups[groups == max(groups[i], groups[j])] = min(groups[i], groups[j])
    return groups


def outermost_reference(boxes, counts):
    tolerance, ends = np.rint(0.2 * boxes[:, 2:]), boxes[:, :2] + boxes[:, 2:]
    within = ((boxes[:, None, :2] >= boxes[:, :2] - tolerance) & (ends[:, None] <= ends + tolerance)).all(2)
    weaker = (counts > counts.clip(3)[:, None]) | (counts < 3)[:, None]
    return ~(within & weaker & ~np.eye(len(boxes), dtype=bool)).any(1)


_PRELUDE = """
import cv2, json, sys

def describe_result(result):
    if isinstance(result, tuple):
        return [describe_result(part) for part in result]
    return {"type": str(result.dtype), "shape": list(result.shape), "values": result.ravel().tolist()}

def call_method(file, image, method, arguments):
    image = cv2.imread(image, cv2.IMREAD_UNCHANGED)
    return describe_result(getattr(cv2.CascadeClassifier(file), method)(image, **arguments))

cv2.setNumThreads(1)
given = json.load(sys.stdin)
"""


def evaluate_in_opencv4(expression, given=None):
    """Evaluate `expression` in a real OpenCV 4, on one thread so that its order is fixed."""
    if not (python := os.environ.get("SIDELONG_OPENCV4_PYTHON")):
        pytest.skip("SIDELONG_OPENCV4_PYTHON does not name a Python with OpenCV 4")
    command = [python, "-c", f"{_PRELUDE}print(json.dumps({expression}))"]
    return json.loads(subprocess.check_output(command, input=json.dumps(given, default=str), text=True))


def assert_matches_opencv4(calls):
    """Each call is a cascade's file, an image's file, a method and its arguments. Returns how many boxes each found."""
    expected, counts = evaluate_in_opencv4("[call_method(*call) for call in given]", calls), []
    for (file, image, method, arguments), reference in zip(calls, expected, strict=True):
        actual = getattr(CascadeClassifier(file), method)(cv2.imread(str(image), cv2.IMREAD_UNCHANGED), **arguments)
        actual, reference = ((actual,), (reference,)) if method == "detectMultiScale" else (actual, reference)
        for actual_part, reference_part in zip(actual, reference, strict=True):
            where = f"{file.name}, {method}, {arguments}"
            if not reference_part:
                assert isinstance(actual_part, tuple) and not actual_part, where
                continue
            assert (str(actual_part.dtype), list(actual_part.shape)) == (
                reference_part["type"],
                reference_part["shape"],
            ), where
            np.testing.assert_allclose(actual_part.ravel(), reference_part["values"], 1e-6, 1e-5, err_msg=where)
        counts.append(len(actual[0]))
    return counts
