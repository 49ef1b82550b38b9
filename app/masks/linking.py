"""Association of detections into identities.

Detections in nearby frames form tracklets, and tracklets are then joined across occlusions. Both steps refuse an
ambiguous match, because sparing a track must never reveal another person.
"""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from sidelong.app.masks.geometry import compute_centers, compute_sizes
from sidelong.app.masks.keyframes import KEYFRAME_DTYPE, Keyframes
from sidelong.app.masks.observations import Observation
from sidelong.app.masks.search import MaskSearch

MAX_OCCLUSION = 2.0  # seconds for which a face keeps its identity
VELOCITY_WINDOW = 0.3  # seconds

_TRACKLET_TIMEOUT = 0.25  # seconds
# A match costs the sum of three squared differences, each relative to its tolerance. It needs a cost under 1.
_POSITION_TOLERANCE = 0.7  # in face sizes
_ACCELERATION_TOLERANCE = 1.5  # face sizes added to it per second of a gap
_LOG_SIZE_TOLERANCE = 0.7
_APPEARANCE_TOLERANCE = 0.9
_CUT_COST_FACTOR = 10  # a cut may be a flash, or a change elsewhere in the frame
_AMBIGUITY_RATIO = 1.5  # the cost by which a match must beat its rival
_APPEARANCE_LENGTH, _EXEMPLAR_COUNT = 20, 4  # detections kept at each end of a tracklet, and the means made of them
_DROPPED_SCORE_RATIO = 0.5  # the lowest score listed for review, relative to the threshold


class Tracklet:
    """Detections of one face with no long gap.

    Attributes:
        is_masked: Whether any detection is masked on its own evidence.
        first_appearances, last_appearances: Of the first and the last few detections.
    """

    def __init__(self) -> None:
        self.is_masked = False
        self.first_appearances: list[np.ndarray] = []
        self.last_appearances: deque[np.ndarray] = deque(maxlen=_APPEARANCE_LENGTH)
        self._rows = np.empty(4, KEYFRAME_DTYPE)
        self._length = 0

    @property
    def keyframes(self) -> Keyframes:
        return self._rows[: self._length]

    def add_detection(self, keyframe: np.void, appearance: np.ndarray, is_masked: bool) -> None:
        if self._length == len(self._rows):
            self._rows = np.resize(self._rows, self._length * 3 // 2)
        self._rows[self._length] = keyframe
        self._length += 1
        self.is_masked |= is_masked
        self.last_appearances.append(appearance)
        if len(self.first_appearances) < _APPEARANCE_LENGTH:
            self.first_appearances.append(appearance)


class TrackletLinker:
    """Links the observations of consecutive frames. Of a weak tracklet that ends, at most one keyframe is retained."""

    def __init__(self, search: MaskSearch) -> None:
        self._search = search
        self._active: list[Tracklet] = []
        self._finished: list[Tracklet] = []
        self._dropped: list[Keyframes] = [np.empty(0, KEYFRAME_DTYPE)]

    def get_tracklets(self) -> list[Tracklet]:
        """Return the masked tracklets so far, in order of their first detection."""
        tracklets = [*self._finished, *(tracklet for tracklet in self._active if tracklet.is_masked)]
        return sorted(tracklets, key=lambda tracklet: (tracklet.keyframes["time"][0], tracklet.keyframes["xyxy"][0, 0]))

    def get_dropped(self) -> Keyframes:
        """Return the best detection of each weak tracklet that nearly reached the threshold, in order of time."""
        dropped = np.concatenate([*self._dropped, *map(self._get_best_detection, self._active)])
        return dropped[dropped["time"].argsort(kind="stable")]

    def add_observation(self, observation: Observation, is_cut: bool) -> None:
        """Extend the tracklets with the detections of the next frame. A cut ends those that it does not match."""
        time, keyframes, appearances, *_ = observation
        is_masked = keyframes["score"] >= self._search.compute_min_scores(keyframes)
        matches = (
            dict(self._match_detections(observation, is_masked, is_cut)) if self._active and len(keyframes) else {}
        )
        for index, keyframe in enumerate(keyframes):
            if not (tracklet := matches.get(index)):
                self._active.append(tracklet := Tracklet())
            tracklet.add_detection(keyframe, appearances[index].copy(), bool(is_masked[index]))
        self._finish_tracklets(time if is_cut else time - _TRACKLET_TIMEOUT)

    def _match_detections(
        self, observation: Observation, is_masked: np.ndarray, is_cut: bool
    ) -> Iterator[tuple[int, Tracklet]]:
        """Yield pairs of a detection's index and its tracklet. Strong detections and tracklets are matched first."""
        keyframes, is_strong = observation.keyframes, np.array([tracklet.is_masked for tracklet in self._active])
        last = np.concatenate([tracklet.keyframes[-1:] for tracklet in self._active])
        gaps = (observation.time - last["time"])[:, None]
        velocities = np.array([estimate_velocity(tracklet.keyframes[::-1]) for tracklet in self._active])
        offsets = compute_centers(keyframes["xyxy"]) - (compute_centers(last["xyxy"]) + velocities * gaps)[:, None]
        appearances = np.array([tracklet.last_appearances[-1] for tracklet in self._active])
        distances = _compare_appearances(appearances[:, None], observation.appearances)
        costs = _compute_costs(last["xyxy"][:, None], keyframes["xyxy"], offsets, gaps, distances)
        costs *= _CUT_COST_FACTOR if is_cut else 1
        for rows, columns in [(is_strong, is_masked), (is_strong, ~is_masked), (~is_strong, is_masked | True)]:
            candidates = np.where(rows[:, None] & columns, costs, np.inf)
            for row, column in _match_costs(candidates, _AMBIGUITY_RATIO if rows is is_strong else 1):
                costs[row], costs[:, column] = np.inf, np.inf
                yield column, self._active[row]

    def _finish_tracklets(self, min_time: float) -> None:
        active, self._active = self._active, []
        for tracklet in active:
            if tracklet.keyframes["time"][-1] >= min_time:
                self._active.append(tracklet)
            elif tracklet.is_masked:
                self._finished.append(tracklet)
            elif len(best := self._get_best_detection(tracklet)):
                self._dropped.append(best)

    def _get_best_detection(self, tracklet: Tracklet) -> Keyframes:
        best = tracklet.keyframes[[tracklet.keyframes["score"].argmax()]]
        return best[(best["score"] >= _DROPPED_SCORE_RATIO * self._search.sure_score) & (not tracklet.is_masked)]


def join_tracklets(tracklets: Sequence[Tracklet], cut_times: Sequence[float]) -> list[Keyframes]:
    """Return the detections of each identity. `tracklets` and the result are in order of their first detection."""
    if not tracklets:
        return []
    first, last = (np.concatenate([tracklet.keyframes[[end]] for tracklet in tracklets]) for end in (0, -1))
    start_velocities = np.array([estimate_velocity(tracklet.keyframes) for tracklet in tracklets])
    start_appearances = np.array([_compute_exemplars(tracklet.first_appearances) for tracklet in tracklets])
    start_times, candidates = first["time"].copy(), []
    start_shots, end_shots = (np.searchsorted(cut_times, ends["time"], "right") for ends in (first, last))
    for index, tracklet in enumerate(tracklets):
        end_time = last["time"][index]
        later = np.arange(*start_times.searchsorted([end_time, end_time + MAX_OCCLUSION], "right"))
        gaps = first["time"][later] - end_time
        velocities = (estimate_velocity(tracklet.keyframes[::-1]) + start_velocities[later]) / 2
        offsets = compute_centers(first["xyxy"][later]) - compute_centers(last["xyxy"][index])
        exemplars = _compute_exemplars(tracklet.last_appearances)[:, None]
        distances = _compare_appearances(exemplars, start_appearances[later, None]).min((1, 2))
        costs = np.minimum(  # a face may have stopped while it was hidden
            *(
                _compute_costs(last["xyxy"][index], first["xyxy"][later], offsets - motion, gaps, distances)
                for motion in (0, velocities * gaps[:, None])
            )
        )
        costs[start_shots[later] != end_shots[index]] *= _CUT_COST_FACTOR
        candidates += [(cost, index, other) for cost, other in zip(costs, later.tolist(), strict=True) if cost < 1]
    successors = _choose_successors(candidates, first["time"], last["time"])
    identities = []
    for index in sorted(set(range(len(tracklets))) - set(successors.values())):
        chain = [index]
        while chain[-1] in successors:
            chain.append(successors[chain[-1]])
        identities.append(np.concatenate([tracklets[member].keyframes for member in chain]))
    return identities


def estimate_velocity(keyframes: Keyframes) -> np.ndarray:
    """Return the center's velocity, in pixels per second, at the first of `keyframes`, which may be in reverse."""
    keyframes = keyframes[:30]
    index = min(int(abs(keyframes["time"] - keyframes["time"][0]).searchsorted(VELOCITY_WINDOW)), len(keyframes) - 1)
    duration = keyframes["time"][index] - keyframes["time"][0]
    displacement = compute_centers(keyframes["xyxy"][index]) - compute_centers(keyframes["xyxy"][0])
    return displacement * duration / (duration**2 + 0.05**2)  # regularized: over a short time it is mostly noise


def _choose_successors(
    candidates: list[tuple[float, int, int]], start_times: np.ndarray, end_times: np.ndarray
) -> dict[int, int]:
    """Choose among (cost, earlier, later) joins, the shortest gap first. Tracklets that coexist are rivals."""
    by_earlier: dict[int, list[tuple[float, int]]] = {}
    by_later: dict[int, list[tuple[float, int]]] = {}
    for cost, earlier, later in candidates:
        by_earlier.setdefault(earlier, []).append((cost, later))
        by_later.setdefault(later, []).append((cost, earlier))

    def are_concurrent(one: int, other: int) -> bool:
        return one != other and start_times[one] <= end_times[other] and start_times[other] <= end_times[one]

    successors: dict[int, int] = {}
    joined: set[int] = set()
    for cost, earlier, later in sorted(candidates, key=lambda join: start_times[join[2]] - end_times[join[1]]):
        rival_costs = [
            *(rival_cost for rival_cost, rival in by_earlier[earlier] if are_concurrent(rival, later)),
            *(rival_cost for rival_cost, rival in by_later[later] if are_concurrent(rival, earlier)),
        ]
        if earlier not in successors and later not in joined and _AMBIGUITY_RATIO * cost < min(rival_costs, default=9):
            successors[earlier] = later
            joined.add(later)
    return successors


def _match_costs(costs: np.ndarray, ambiguity_ratio: float) -> Iterator[tuple[int, int]]:
    """Yield (row, column) pairs greedily. A column that two rows suit almost equally is left unmatched."""
    while costs.min() < 1:
        row, column = divmod(int(costs.argmin()), costs.shape[1])
        is_rival = (costs[:, column] < ambiguity_ratio * costs[row, column]) & (costs.argmin(1) == column)
        is_rival[row], costs[:, column] = False, np.inf
        if not is_rival.any():
            costs[row] = np.inf
            yield row, column


def _compute_costs(
    before: np.ndarray, after: np.ndarray, offsets: np.ndarray, gaps: np.ndarray, appearance_distances: np.ndarray
) -> np.ndarray:
    """`offsets` are the pixels from the predicted centers to those of the boxes `after`, `gaps` seconds later."""
    size_before, size_after = compute_sizes(before), compute_sizes(after)
    tolerances = np.maximum(size_before, size_after) * (_POSITION_TOLERANCE + _ACCELERATION_TOLERANCE * gaps)
    position_costs = (offsets**2).sum(-1) / tolerances**2
    size_costs = (np.log(size_after / size_before) / _LOG_SIZE_TOLERANCE) ** 2
    # The longer the gap, the less the position proves, so the more the appearance must.
    appearance_costs = (appearance_distances * (1 + gaps / MAX_OCCLUSION) / _APPEARANCE_TOLERANCE) ** 2
    return position_costs + size_costs + appearance_costs


def _compute_exemplars(appearances: Sequence[np.ndarray]) -> np.ndarray:
    """Return the means of consecutive parts of `appearances`. Next to a gap, the occluder spoils some of them."""
    repeated = np.repeat(np.array(appearances), _EXEMPLAR_COUNT, axis=0)
    return repeated.reshape(_EXEMPLAR_COUNT, len(appearances), -1).mean(1)


def _compare_appearances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the mean absolute difference relative to the mean contrast, after equalizing the exposures."""
    first, second = ((colors + 16.0) / (colors.mean(-1, keepdims=True) + 16) for colors in (first, second))
    contrast = (abs(first - 1).mean(-1) + abs(second - 1).mean(-1)) / 2
    return abs(first - second).mean(-1) / (contrast + 0.05)
