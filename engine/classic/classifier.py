"""OpenCV 4's `CascadeClassifier`, with the same names, scales and rounding, so that it finds the same boxes."""

import operator
import os
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from sidelong.classic.stages import Stages
from sidelong.classic.windows import find_passing_windows
from sidelong.classic.xml_format import read_cascade
from sidelong.concurrency import CPU_COUNT, map_in_threads
from sidelong.errors import ModelError
from sidelong.kernels.grouping import cluster_boxes, mark_outermost
from sidelong.kernels.jit import Array
from sidelong.validation import check_image

MAX_SCALES = 100_000
_STRIPE_WIDTH = 32  # OpenCV's stripe count is the first scale's window columns divided by this

type Size = Sequence[int] | None
type ArrayOrEmpty = Array | tuple[()]  # OpenCV returns an empty tuple instead of an empty array


class CascadeClassifier:
    """A replacement for `cv2.CascadeClassifier`. It can be pickled, and called from several threads.

    It uses as many threads as `cv2.setNumThreads` allows. The result does not depend on them.

    Raises:
        ModelError: for a file that is missing or invalid, where OpenCV would stay empty.

    Example:
        >>> cascade = CascadeClassifier("haarcascade_frontalface_default.xml")
        >>> for x, y, width, height in cascade.detectMultiScale(gray, 1.1, 5, minSize=(30, 30)): ...
    """

    def __init__(self, filename: str | os.PathLike[str] | None = None) -> None:
        self._cascade: Stages | None = None
        if filename is not None:
            self.load(filename)

    def load(self, filename: str | os.PathLike[str]) -> bool:
        """Read a Haar or LBP cascade from an XML file."""
        self._cascade = read_cascade(Path(filename))
        return True

    def empty(self) -> bool:
        """Return whether no cascade is loaded."""
        return self._cascade is None

    def getOriginalWindowSize(self) -> tuple[int, int]:
        """Return the window's width and height, which is the smallest detectable box."""
        return self._loaded_cascade.window

    def detectMultiScale(
        self,
        image: Array,
        scaleFactor: float = 1.1,
        minNeighbors: int = 3,
        flags: int = 0,
        minSize: Size = None,
        maxSize: Size = None,
    ) -> ArrayOrEmpty:
        """Return the int32 boxes, shape (N, 4), as x, y, width and height; or `()` if there are none.

        Args:
            image: A uint8 array: grayscale, BGR or BGRA.
            scaleFactor: The ratio of successive window sizes, above 1.
            minNeighbors: A box needs more hits than this. With 0, each hit is a box.
            flags: Has no effect, as in OpenCV 4.
            minSize, maxSize: Bounds on the window's (width, height), in pixels.
        """
        return self.detectMultiScale2(image, scaleFactor, minNeighbors, flags, minSize, maxSize)[0]

    def detectMultiScale2(
        self,
        image: Array,
        scaleFactor: float = 1.1,
        minNeighbors: int = 3,
        flags: int = 0,
        minSize: Size = None,
        maxSize: Size = None,
    ) -> tuple[ArrayOrEmpty, ArrayOrEmpty]:
        """As `detectMultiScale`, and also return the hit count of each box."""
        boxes, counts, _ = self._detect_boxes(image, scaleFactor, minNeighbors, minSize, maxSize)
        return (boxes, counts) if len(boxes) else ((), ())

    def detectMultiScale3(
        self,
        image: Array,
        scaleFactor: float = 1.1,
        minNeighbors: int = 3,
        flags: int = 0,
        minSize: Size = None,
        maxSize: Size = None,
        outputRejectLevels: bool = False,
    ) -> tuple[ArrayOrEmpty, ArrayOrEmpty, ArrayOrEmpty]:
        """Return the boxes and, with `outputRejectLevels`, each one's stage count and best sum in the last stage."""
        boxes, _, sums = self._detect_boxes(image, scaleFactor, minNeighbors, minSize, maxSize)
        if len(boxes) and outputRejectLevels:
            return boxes, np.full(len(boxes), len(self._loaded_cascade.stages), np.int32), sums
        return boxes if len(boxes) else (), (), ()

    @property
    def _loaded_cascade(self) -> Stages:
        if self._cascade is None:
            raise ModelError("the classifier is empty: pass a filename, or call load()")
        return self._cascade

    def _detect_boxes(
        self, image: Array, factor: float, min_neighbors: int, min_size: Size, max_size: Size
    ) -> tuple[Array, ...]:
        cascade, min_neighbors = self._loaded_cascade, operator.index(min_neighbors)
        image = image.get() if isinstance(image, cv2.UMat) else image
        check_image(image)
        size = np.array(image.shape[1::-1])
        limits = _parse_size("minSize", min_size), _parse_size("maxSize", max_size)
        scales = _select_scales(np.array(cascade.window), size, factor, *limits)
        if not len(scales):
            return np.empty((0, 4)), np.empty(0), np.empty(0)
        gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.shape[2:] > (1,) else image.reshape(image.shape[:2])
        boxes, sums = _scan_scales(cascade, np.ascontiguousarray(gray), scales)
        counts = np.ones(len(boxes), np.int32)
        if min_neighbors > 0 and len(boxes):
            boxes, counts, sums = _group_boxes(boxes, sums, min_neighbors)
        boxes[:, 2:] = np.minimum(boxes[:, 2:], size - boxes[:, :2])
        return boxes, counts, sums


def _parse_size(name: str, size: Size) -> Array:
    sides = np.zeros(2) if size is None else np.asarray(size)
    if sides.shape != (2,) or sides.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be (width, height), got {size!r}")
    return sides.astype(np.int64)


def _select_scales(window: Array, size: Array, factor: float, min_size: Array, max_size: Array) -> Array:
    """Return the powers of `factor` whose windows are within the limits, or else the one nearest to `min_size`."""
    if not 1 < factor < np.inf:
        raise ValueError(f"scaleFactor must be finite and above 1, got {factor!r}")
    count = np.log(max(((size + 1) / window).min(), 1)) / np.log(factor)
    if count > MAX_SCALES:
        raise ValueError(f"scaleFactor must give at most {MAX_SCALES:,} scales, got {factor!r}")
    exact = np.r_[1.0, np.full(int(count), factor)].cumprod()
    scales = exact[(np.rint(exact[:, None] * window) <= size).all(1)].astype(np.float32)
    sides = np.rint(scales[:, None] * window.astype(np.float32))
    in_range = ((sides >= min_size) & (sides <= (max_size if max_size.all() else size))).all(1)
    return scales[in_range if in_range.any() or not len(scales) else [((sides - min_size) ** 2).sum(1).argmin()]]


def _scan_scales(cascade: Stages, gray: Array, scales: Array) -> tuple[Array, Array]:
    """Return the box and the last stage's sum of each window that passes."""
    window = np.array(cascade.window, np.float32)
    sizes = np.rint(np.array(gray.shape[::-1], np.float32) / scales[:, None]).astype(int).tolist()
    stripes = max(-(-(sizes[0][0] + 1 - cascade.window[0]) // _STRIPE_WIDTH), 1)

    def scan_scale(index: int) -> Array:
        scale, size = scales[index], sizes[index]
        step = 1 if scale >= 2 else 2
        # OpenCV's stripes can fall one row of windows short.
        rows = stripes * max(-(-((size[1] + 1 - cascade.window[1]) // step) // stripes), 1)
        scaled = cv2.resize(gray, size, interpolation=cv2.INTER_LINEAR_EXACT)[: (rows - 1) * step + cascade.window[1]]
        hits = find_passing_windows(cascade, scaled, (step, step), skip_after_reject=True, max_width=sizes[0][0])
        out = np.empty((len(hits), 5), np.float32)
        out[:, :2], out[:, 2:4], out[:, 4] = hits[:, :2] * scale, window * scale, hits[:, 2]
        return out

    hits = np.concatenate(map_in_threads(scan_scale, range(len(scales)), min(cv2.getNumThreads(), CPU_COUNT)))
    return np.rint(hits[:, :4]).astype(np.int32), hits[:, 4].astype(float)


def _group_boxes(boxes: Array, sums: Array, min_neighbors: int) -> tuple[Array, Array, Array]:
    """Return the mean box, hit count and best sum of each group with more than `min_neighbors` hits."""
    groups = np.arange(len(boxes))
    cluster_boxes(boxes, boxes[:, 0].argsort(), groups)
    order = groups.argsort()
    _, starts, counts = np.unique(groups[order], return_index=True, return_counts=True)
    totals = np.add.reduceat(boxes[order], starts).astype(np.float32)
    means = np.rint(totals * (1 / counts.astype(np.float32))[:, None]).astype(np.int32)
    kept = counts > min_neighbors
    means, counts, best = means[kept], counts[kept].astype(np.int32), np.maximum.reduceat(sums[order], starts)[kept]
    kept = np.empty(len(means), bool)
    mark_outermost(means, counts, kept)
    return means[kept], counts[kept], best[kept]
