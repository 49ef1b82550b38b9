"""The detection pipeline: image pyramid → proposers → verifiers → merge → calibration."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np

from sidelong.boxes import merge_candidates
from sidelong.caching import cache_per_object
from sidelong.concurrency import map_in_threads
from sidelong.image_pyramid import ImagePyramid
from sidelong.kernels.candidates import X
from sidelong.kernels.jit import Array
from sidelong.kernels.merge import MERGE_AND_SUPPRESS, MERGE_CLUSTERS, MERGE_PER_VIEW
from sidelong.kernels.postprocess import calibrate_scores
from sidelong.model import Model
from sidelong.proposers.base import Proposer
from sidelong.proposers.factory import create_proposers
from sidelong.verifier import Verifier, create_verifiers, run_network

SIZE_TOLERANCE = 0.8  # a box is an estimate, so an object just inside a size limit may be measured outside it
_MIN_COST_PER_THREAD = 16_000  # in boosted windows: below this, waking a thread takes longer than it saves
_JOBS_PER_THREAD = 6
_MIN_STRIP_LENGTH = 64  # in candidates, likewise

type TilePlan = Sequence[Array]  # a table of tiles for each proposer
type _Job = tuple[Proposer, Array]


class StageCounters:
    """The time and the output of each stage of one run.

    Attributes:
        seconds: The time of each stage.
        outputs: Copies of the batches of candidates that each stage returned.
    """

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.outputs: dict[str, list[Array]] = defaultdict(list)
        self._start_time = perf_counter()

    def record_stage(self, name: str, *batches: Array) -> None:
        """Add `batches`, and the time since the previous call, to the stage `name`."""
        self.seconds[name] += perf_counter() - self._start_time
        self.outputs[name] += map(np.copy, batches)
        self._start_time = perf_counter()


@cache_per_object
def create_stages(model: Model, max_roll: float) -> tuple[tuple[Proposer, ...], tuple[Verifier, ...]]:
    """Return the proposers and the verifiers of `model`, for objects within ±`max_roll` degrees."""
    return create_proposers(model, max_roll), create_verifiers(model.networks)


class DetectionPipeline(NamedTuple):
    """The search that the detector, the tracker and the inspector share. Sizes are in source pixels."""

    model: Model
    proposers: tuple[Proposer, ...]
    verifiers: tuple[Verifier, ...]
    min_size: float
    max_size: float
    max_threads: int

    def plan_tiles(self, image_shape: tuple[int, int]) -> TilePlan:
        """Return the plan that searches a whole image."""
        return [proposer.plan_tiles(image_shape, self.min_size, self.max_size) for proposer in self.proposers]

    def find_objects(
        self,
        pyramid: ImagePyramid,
        plan: TilePlan,
        predicted: Array | None = None,
        counters: StageCounters | None = None,
    ) -> Array:
        """Search the tiles of `plan`. The result does not depend on `max_threads`.

        Args:
            predicted: Candidates at the tracks' predicted positions. They enter at the last network, if there is one.
            counters: Records each stage. The proposers then run on the calling thread.

        Returns:
            float32, shape (N, COLUMN_COUNT): a row for each object, scored from 0 to 1, or -1 outside the size limits.
        """
        candidates = self._collect_candidates(pyramid, plan, counters)
        if self.verifiers:
            candidates = self._verify_in_strips(pyramid, candidates, predicted)
        else:
            candidates = merge_candidates(candidates, MERGE_PER_VIEW, self.model.merge_temperature)
        objects = merge_candidates(candidates, MERGE_AND_SUPPRESS, self.model.merge_temperature)
        min_size, max_size = self.min_size * SIZE_TOLERANCE, self.max_size / SIZE_TOLERANCE
        calibrate_scores(objects, self.model.calibration, min_size, max_size)
        if counters:
            counters.record_stage("deciding")
        return objects

    def _collect_candidates(self, pyramid: ImagePyramid, plan: TilePlan, counters: StageCounters | None) -> Array:
        jobs, thread_count = list(zip(self.proposers, plan, strict=True)), 1
        if self.max_threads > 1 and not counters:
            cost = sum([proposer.estimate_cost(tiles) for proposer, tiles in jobs])
            thread_count = min(self.max_threads, int(cost // _MIN_COST_PER_THREAD))
        if thread_count <= 1:
            batches = [self._search_tiles(pyramid, counters, job) for job in jobs]
        else:
            count = _JOBS_PER_THREAD * thread_count
            jobs = [(proposer, part) for proposer, tiles in jobs for part in proposer.partition_tiles(tiles, count)]
            # Coarse scales run first: they have the most candidates per window, and a long job must not start last.
            batches = map_in_threads(partial(self._search_tiles, pyramid, None), jobs[::-1], thread_count)[::-1]
        return batches[0] if len(batches) == 1 else np.concatenate(batches)

    def _search_tiles(self, pyramid: ImagePyramid, counters: StageCounters | None, job: _Job) -> Array:
        """Run a proposer and the first verifier, which needs no merge and so can share the proposer's job."""
        proposer, tiles = job
        candidates = proposer.propose_candidates(pyramid, tiles, bool(self.verifiers))
        if counters:
            counters.record_stage(proposer.stage_name, candidates)
        if self.verifiers and (proposer.needs_screening or len(self.verifiers) == 1):
            candidates = self.verifiers[0].verify_candidates(pyramid, candidates, self.min_size)
            if counters:
                counters.record_stage("first network", candidates)
        return candidates

    def _verify_in_strips(self, pyramid: ImagePyramid, candidates: Array, predicted: Array | None) -> Array:
        if len(candidates) < 2 * _MIN_STRIP_LENGTH:
            return self._verify_strip(pyramid, candidates, predicted)
        # The strips do not depend on the thread count. The final merge joins an object that is split between two.
        strip_count = 1 << (len(candidates) // _MIN_STRIP_LENGTH).bit_length() - 1
        strips = np.array_split(candidates[candidates[:, X].argsort(kind="stable")], strip_count)
        jobs = [(strip, None if index else predicted) for index, strip in enumerate(strips)]
        return np.concatenate(map_in_threads(lambda job: self._verify_strip(pyramid, *job), jobs, self.max_threads))

    def _verify_strip(self, pyramid: ImagePyramid, candidates: Array, predicted: Array | None) -> Array:
        """Run every verifier after the first."""
        for index, verifier in enumerate(self.verifiers):
            if index and len(candidates):
                candidates = merge_candidates(candidates, MERGE_CLUSTERS, self.model.merge_temperature)
                candidates = verifier.verify_candidates(pyramid, candidates, self.min_size)
            if predicted is not None and not verifier.pass_index and verifier.network is self.verifiers[-1].network:
                candidates = np.concatenate([candidates, run_network(verifier.network, pyramid, predicted)])
        return candidates
