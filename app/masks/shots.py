"""Detection of cuts and dissolves from thumbnails."""

from collections import deque

import numpy as np

_CUT_DISTANCE = 0.4  # 1 minus the correlation of consecutive thumbnails
_MIN_SPIKE_DISTANCE, _SPIKE_RATIO = 0.08, 5  # a smaller distance is a cut if the preceding ones are far smaller still
_MIN_CUT_CHANGE = 2.0  # gray levels, in the median pixel: an object that appears is not a cut
_BLEND_WINDOW = 0.4  # seconds
_MIN_BLEND_CHANGE = 3.0  # gray levels within the window, in the median pixel
_MAX_BLEND_RESIDUAL = 0.2  # relative to that change; motion gives more


class ShotDetector:
    """Call `add_thumbnail` for consecutive frames.

    Attributes:
        cut_times: The time of the first frame after each cut.
        blends: The [start, end] times of each dissolve or fade, in which a face may be visible but undetectable.
    """

    def __init__(self) -> None:
        self.cut_times: list[float] = []
        self.blends: list[list[float]] = []
        self._history: deque[tuple[float, np.ndarray]] = deque()
        self._distances: deque[float] = deque(maxlen=4)

    def add_thumbnail(self, time: float, thumbnail: np.ndarray) -> bool:
        """Return whether the frame at `time` starts a new shot."""
        pixels, is_cut = thumbnail.ravel().astype(np.float32), False
        if self._history:
            distance = 1 - _compute_correlation(self._history[-1][1], pixels)
            spike_distance = _MIN_SPIKE_DISTANCE + _SPIKE_RATIO * max(self._distances, default=1)
            is_cut = distance > min(_CUT_DISTANCE + max(self._distances, default=0) / 2, spike_distance)
            is_cut &= bool(np.median(abs(pixels - self._history[-1][1])) >= _MIN_CUT_CHANGE)
            self._distances.append(0 if is_cut else distance)
        if is_cut:
            self.cut_times.append(time)
        self._history.append((time, pixels))
        while len(self._history) > 3 and time - self._history[1][0] >= _BLEND_WINDOW:
            self._history.popleft()
        if len(self._history) >= 3 and self._is_blending():
            if not self.blends or self.blends[-1][1] < self._history[0][0]:
                self.blends.append([self._history[0][0], time])
            self.blends[-1][1] = time
        return is_cut

    def _is_blending(self) -> bool:
        """Whether most pixels change, and do so linearly in time."""
        (start, first), (middle_time, middle), (end, last) = (
            self._history[index] for index in (0, len(self._history) // 2, -1)
        )
        residuals = first + (last - first) * ((middle_time - start) / (end - start)) - middle
        change, residual = np.sort(abs(np.stack([last - first, residuals])))[:, len(first) // 2]
        return bool(change >= _MIN_BLEND_CHANGE and residual <= _MAX_BLEND_RESIDUAL * change)


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Pearson correlation, regularized so that two nearly uniform images give 1."""
    first, second, noise = first - first.mean(), second - second.mean(), 4.0 * len(first)
    return float((first @ second + noise) / np.sqrt((first @ first + noise) * (second @ second + noise)))
