"""Classic Haar and LBP cascades as a proposer."""

import numpy as np

from sidelong.image_pyramid import ImagePyramid
from sidelong.kernels.candidates import SCORE, SIZE, X, Y
from sidelong.kernels.channels import CELL_SIZE
from sidelong.kernels.jit import Array
from sidelong.kernels.resample import UNIT_STEP, allocate_taps, resample_region
from sidelong.kernels.scan import VOTES_PER_LOGIT
from sidelong.kernels.tiles import MIN_CANDIDATE_LIMIT
from sidelong.kernels.vector import BUFFER_PADDING
from sidelong.proposers.cascade import MAX_TILE_SIZE, CascadeProposer
lazy from sidelong.classic.windows import find_passing_windows


class ClassicProposer(CascadeProposer):
    """Classifies one window per pixel on the integral image, and has no use for `peaks_only`.

    The stages' thresholds are fixed, so a tile's penalty only lowers the scores of its hits.
    """

    windows_per_cell = CELL_SIZE**2

    def propose_candidates(self, pyramid: ImagePyramid, tiles: Array, peaks_only: bool) -> Array:
        """Scan `tiles` with each view's classic cascade. See `Proposer.propose_candidates`."""
        window_width, window_height = self.views[0].window
        max_width = CELL_SIZE * MAX_TILE_SIZE[0] + window_width
        max_height = CELL_SIZE * MAX_TILE_SIZE[1] + window_height
        pixels, taps = np.empty(max_width * max_height + BUFFER_PADDING, np.uint8), allocate_taps(max_width)
        batches = [self.view_poses[:0]]
        for octave, step, left, top, width, height, penalty in tiles.tolist():
            candidates, limit = batches[0], MIN_CANDIDATE_LIMIT + int(self.max_density * width * height)
            left, top = CELL_SIZE * left - window_width // 2, CELL_SIZE * top - window_height // 2
            width, height = CELL_SIZE * width + window_width - 1, CELL_SIZE * height + window_height - 1
            resample_region(pyramid.pixels, pyramid.table[octave], step, (left, top, width, height), pixels, taps)
            image, scale = pixels[: height * width].reshape(height, width), step * 2**octave / UNIT_STEP
            for view, pose in zip(self.views, self.view_poses, strict=True):
                x, y, sums = find_passing_windows(view, image, (1, 1), max_width=max_width).T
                if len(x):
                    hits = pose[None].repeat(len(x), 0)
                    hits[:, X] = (x + (left + window_width / 2)) * scale
                    hits[:, Y] = (y + (top + window_height / 2)) * scale
                    hits[:, SIZE] = self.object_size * scale
                    hits[:, SCORE] = view.sharpness * (sums - view.thresholds[-1]) - penalty / VOTES_PER_LOGIT
                    candidates = np.concatenate([candidates, hits])
                    if len(candidates) > limit:
                        candidates = candidates[np.sort((-candidates[:, SCORE]).argsort(kind="stable")[:limit])]
            batches.append(candidates)
        return np.concatenate(batches)
