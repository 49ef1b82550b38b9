"""OpenCV's XML cascades. Reads the formats from before and since version 2.4, and writes the latter."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import IO, NoReturn
from xml.etree.ElementTree import Element, ParseError, SubElement, TreeBuilder, XMLParser, indent, tostring

import numpy as np

from sidelong.classic.stages import MAX_RECTANGLES, SUBSET_WORDS, Stages, check_window
from sidelong.errors import ModelError
from sidelong.kernels.jit import Array
from sidelong.model.validation import require
from sidelong.validation import check_regular_file

MAX_XML_BYTES = 32 << 20
OPENCV_RECTANGLES = 3  # the maximum in one of OpenCV's Haar features
_COMMENT = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)

type Numbers = list[float]
type Tree = tuple[Numbers, Numbers]  # the concatenated nodes, and the leaves


class _Builder(TreeBuilder):
    def doctype(self, *_: object) -> NoReturn:
        raise ModelError("it has a DOCTYPE, which no cascade needs, and whose entities are never expanded")


def read_cascade(path: Path) -> Stages:
    """Read and validate an XML cascade.

    Raises:
        ModelError: With the file's name and the cause.
    """
    try:
        check_regular_file(path, MAX_XML_BYTES, f"{MAX_XML_BYTES >> 20} MB")
        text, parser = path.read_bytes(), XMLParser(target=_Builder())
        # OpenCV allows comments that XML does not, such as a row of dashes. Line numbers are preserved.
        parser.feed(_COMMENT.sub(lambda comment: b" " + b"\n" * comment[0].count(b"\n"), text).lstrip(b" \t\r\n"))
        root = parser.close()
        require(root.tag == "opencv_storage" and len(root), "it does not start with <opencv_storage> and a cascade")
        return _read_old(root[0]) if root[0].find("size") is not None else _read_new(root[0])
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror or error}") from None
    except ModelError as error:
        raise ModelError(f"{path}: not a usable cascade: {error}") from None
    except (ParseError, LookupError, ValueError) as error:  # the last two are for an encoding that Python lacks
        raise ModelError(f"{path}: not XML, or damaged: {error}") from None


def _get_child(parent: Element, tag: str) -> Element:
    if (child := parent.find(tag)) is None:
        raise ModelError(f"a <{tag}> is missing")
    return child


def _read_numbers(element: Element, count: int | None = None) -> Numbers:
    try:
        numbers = [float(word) for word in (element.text or "").split()]
    except ValueError:
        raise ModelError(f"a <{element.tag}> holds something that is not a number") from None
    require(count in (None, len(numbers)), f"<{element.tag}> must have {count} numbers, got {len(numbers)}")
    return numbers


def _read_number(parent: Element, tag: str) -> float:
    return _read_numbers(_get_child(parent, tag), 1)[0]


def _to_int32(numbers: Array | Numbers) -> Array:
    numbers = np.asarray(numbers)
    exact = (numbers >= -(2**31)) & (numbers < 2**31) & (numbers == np.rint(numbers))
    require(exact.all(), "a size, coordinate or index is not a 32-bit integer")
    return numbers.astype(np.int32)


def _read_new(cascade: Element) -> Stages:
    feature_type = (_get_child(cascade, "featureType").text or "").strip(' \t\r\n"')
    require(feature_type in ("HAAR", "LBP"), f"featureType must be HAAR or LBP, got {feature_type[:20]!r}")
    stages = [
        (
            _read_number(stage, "stageThreshold"),
            [
                (_read_numbers(_get_child(tree, "internalNodes")), _read_numbers(_get_child(tree, "leafValues")))
                for tree in _get_child(stage, "weakClassifiers")
            ],
        )
        for stage in _get_child(cascade, "stages")
    ]
    window = [_read_number(cascade, "width"), _read_number(cascade, "height")]
    return _build_cascade(window, stages, list(_get_child(cascade, "features")), feature_type == "LBP")


def _read_old(cascade: Element) -> Stages:
    """In the format before 2.4, each node contains its own feature and leaves."""
    features: list[Element] = []

    def read_tree(tree: Element) -> Tree:
        nodes: Numbers = []
        leaves: Numbers = []
        for node in tree:
            for side in "left", "right":
                if node.find(f"{side}_val") is None:
                    nodes.append(_read_number(node, f"{side}_node"))
                else:
                    nodes.append(-len(leaves))
                    leaves.append(_read_number(node, f"{side}_val"))
            nodes += len(features), _read_number(node, "threshold")
            features.append(_get_child(node, "feature"))
        return nodes, leaves

    stages = [
        (_read_number(stage, "stage_threshold"), [read_tree(tree) for tree in _get_child(stage, "trees")])
        for stage in _get_child(cascade, "stages")
    ]
    return _build_cascade(_read_numbers(_get_child(cascade, "size"), 2), stages, features, is_lbp=False)


def _read_rectangles(feature: Element, is_lbp: bool) -> list[Numbers]:
    if is_lbp:
        rectangles = [[*_read_numbers(_get_child(feature, "rect"), 4), 1.0]]
    else:
        rectangles = [_read_numbers(rectangle, 5) for rectangle in _get_child(feature, "rects")]
    require(0 < len(rectangles) <= OPENCV_RECTANGLES, f"a feature must have 1 to 3 rectangles, got {len(rectangles)}")
    return rectangles + [[0.0] * 5] * (MAX_RECTANGLES - len(rectangles))


def _build_cascade(
    window: Numbers, stages: list[tuple[float, list[Tree]]], features: list[Element], is_lbp: bool
) -> Stages:
    width, height = _to_int32(window).tolist()
    check_window(width, height)
    trees, stride = [tree for _, stage in stages for tree in stage], 3 + (SUBSET_WORDS if is_lbp else 1)
    require(trees and features, "it has no classifiers or no features")
    require(
        all(len(nodes) == stride * (len(leaves) - 1) for nodes, leaves in trees), "a tree's nodes and leaves differ"
    )
    nodes = np.concatenate([nodes for nodes, _ in trees]).reshape(-1, stride)
    rectangles = np.array([_read_rectangles(feature, is_lbp) for feature in features])
    with np.errstate(over="ignore"):  # `Stages` rejects infinite values
        return Stages(
            parent=0,
            yaw=(-90.0, 90.0),
            roll=(0.0, 0.0),
            aspect=min(max(math.log(height / width), -4), 4),
            removed_count=0,
            sharpness=0.0,
            mean=np.full((height, width), 128, np.uint8),
            rectangles=_to_int32(rectangles[..., :4]),
            weights=rectangles[..., 4].astype(np.float32),
            tilted=np.array([f.find("tilted") is not None and _read_number(f, "tilted") != 0 for f in features]),
            nodes=_to_int32(nodes[:, :3]),
            splits=np.zeros(len(nodes), np.float32) if is_lbp else nodes[:, 3].astype(np.float32),
            subsets=_to_int32(nodes[:, 3:] if is_lbp else np.empty((0, SUBSET_WORDS))),
            leaves=np.concatenate([leaves for _, leaves in trees]).astype(np.float32),
            trees=np.array([len(leaves) - 1 for _, leaves in trees], np.int32),
            stages=np.array([len(stage) for _, stage in stages], np.int32),
            thresholds=np.array([threshold for threshold, _ in stages], np.float32),
        )


def write_cascade(cascade: Stages, file: IO[bytes]) -> None:
    """Write a cascade to an open binary file, as OpenCV 4 reads it."""
    fits = not cascade.weights[:, OPENCV_RECTANGLES:].any()
    require(fits, f"OpenCV's format cannot hold a feature of over {OPENCV_RECTANGLES} rectangles")
    storage = Element("opencv_storage")
    root = SubElement(storage, "cascade", type_id="opencv-cascade-classifier")
    SubElement(root, "stageType").text = "BOOST"
    SubElement(root, "featureType").text = "LBP" if cascade.is_lbp else "HAAR"
    _add_numbers(root, "height", [cascade.window[1]])
    _add_numbers(root, "width", [cascade.window[0]])
    _add_numbers(SubElement(root, "stageParams"), "maxWeakCount", [cascade.stages.max()])
    _add_numbers(SubElement(root, "featureParams"), "maxCatCount", [32 * SUBSET_WORDS * cascade.is_lbp])
    _add_numbers(root, "stageNum", [len(cascade.stages)])

    tests = cascade.subsets if cascade.is_lbp else cascade.splits[:, None]
    nodes, leaves, trees = zip(cascade.nodes, tests, strict=True), iter(cascade.leaves), iter(cascade.trees)
    stages = SubElement(root, "stages")
    for count, threshold in zip(cascade.stages, cascade.thresholds, strict=True):
        stage = SubElement(stages, "_")
        _add_numbers(stage, "maxWeakCount", [count])
        _add_numbers(stage, "stageThreshold", [threshold])
        classifiers = SubElement(stage, "weakClassifiers")
        for _ in range(count):
            tree, size = SubElement(classifiers, "_"), next(trees)
            _add_numbers(tree, "internalNodes", (value for _ in range(size) for part in next(nodes) for value in part))
            _add_numbers(tree, "leafValues", (next(leaves) for _ in range(size + 1)))

    features = SubElement(root, "features")
    for rectangles, weights, tilted in zip(cascade.rectangles, cascade.weights, cascade.tilted, strict=True):
        feature = SubElement(features, "_")
        if cascade.is_lbp:
            _add_numbers(feature, "rect", rectangles[0])
            continue
        container = SubElement(feature, "rects")
        for index in range(OPENCV_RECTANGLES):
            if index == 0 or weights[index]:
                _add_numbers(container, "_", [*rectangles[index], weights[index]])
        _add_numbers(feature, "tilted", [int(tilted)])
    indent(storage)
    file.write(b'<?xml version="1.0"?>\n' + tostring(storage) + b"\n")


def _add_numbers(parent: Element, tag: str, numbers: Iterable[object]) -> None:
    SubElement(parent, tag).text = " ".join(f"{n:.8e}" if isinstance(n, np.floating) else str(n) for n in numbers)
