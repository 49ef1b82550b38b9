"""The feature channels and the scan, against the reference implementations, at sizes that fill no whole vector."""

from dataclasses import replace

import numpy as np
import pytest
import reference_kernels as reference
from numpy.testing import assert_array_equal
from random_models import WINDOW, create_random_model, create_random_view, generate_texture
from reference_kernels import get_octave_images

from sidelong.image_pyramid import build_image_pyramid
from sidelong.kernels.candidates import SCORE, SIZE, X, Y
from sidelong.kernels.channels import CELL_SIZE, CHANNEL_MARGIN, FEATURE_CHANNELS, allocate_channels, compute_channels
from sidelong.kernels.resample import UNIT_STEP
from sidelong.kernels.scan import MAX_SCORE, VOTES_PER_LOGIT, ScanBuffers, scan_windows
from sidelong.kernels.vector import BUFFER_PADDING
from sidelong.proposers.cascade import MAX_TILE_SIZE
from sidelong.proposers.factory import create_cascade_proposer, create_path_proposer
from sidelong.training.boosted.windows import WindowSamples, extract_window_pixels

MODEL = create_random_model()
BORDER = create_cascade_proposer(MODEL, 45.0).tile_border
LEAF_INDEXES = {1: 0, 2: 2, 4: 1}  # depth-first index → index in the last level


def run_channel_kernel(image):
    rows, columns = (side // CELL_SIZE for side in image.shape)
    sums, channels = allocate_channels(rows * columns)
    compute_channels(np.pad(image.ravel(), (0, BUFFER_PADDING)), columns, rows, sums, channels)
    return channels


def scan_image(image, cascade, start=0):
    """Return the row, column, view and score of each hit."""
    rows, columns = (side // CELL_SIZE for side in image.shape)
    hits = np.empty((3 * rows * columns, 3), np.int32)
    hits = hits[
        : scan_windows(
            run_channel_kernel(image), columns, rows, BORDER, start, cascade.cascade, ScanBuffers.allocate(2), hits
        )
    ]
    return np.c_[*np.divmod(hits[:, 0], columns), hits[:, 1:]]


@pytest.mark.parametrize("shape", [(18, 18), (22, 134), (70, 38)])
@pytest.mark.parametrize(
    "tone_curve",
    [lambda gray: gray, lambda gray: gray // 64, lambda gray: gray % 2 * 255],
    ids=["normal", "dark", "binary"],
)
def test_compute_channels_matches_reference(shape, tone_curve):
    image = tone_curve(generate_texture(*shape))
    for channel, actual, expected in zip(
        FEATURE_CHANNELS, run_channel_kernel(image), reference.compute_channels(image), strict=True
    ):
        inside = np.s_[
            CHANNEL_MARGIN : 1 - CHANNEL_MARGIN - channel.height, CHANNEL_MARGIN : 1 - CHANNEL_MARGIN - channel.width
        ]
        assert_array_equal(actual[: expected.size].reshape(expected.shape)[inside], expected[inside], str(channel))


@pytest.mark.parametrize(("shape", "start"), [((38, 322), 0), ((250, 42), 9), ((134, 158), -7)])
def test_scan_windows_matches_reference(shape, start):
    image = generate_texture(*shape)
    hits = scan_image(image, create_cascade_proposer(MODEL, 45.0), start).tolist()
    expected = reference.scan_windows(MODEL, reference.compute_channels(image), BORDER, start)
    assert sorted((row, column, LEAF_INDEXES[view], score) for row, column, view, score in hits) == sorted(expected)
    assert len(expected) > 5


@pytest.mark.parametrize("peaks_only", [False, True])
def test_scan_tiles_matches_reference(peaks_only):
    pyramid = build_image_pyramid(generate_texture(91, 173))
    tiles = np.array(
        [(0, 82570, -1, 2, 61, 33, 5), (1, UNIT_STEP, 3, 1, 39, 21, 0), (0, UNIT_STEP // 2, 7, 0, 1, 1, 0)]
    )
    expected = []
    for octave, step, left, top, width, height, penalty in tiles.tolist():
        region = CELL_SIZE * (np.array([left, top, width, height]) + BORDER * np.array([-1, -1, 2, 2]))
        transformed = reference.resample_region(get_octave_images(pyramid)[octave], step, *region)
        hits, scale = (
            np.array(reference.scan_windows(MODEL, reference.compute_channels(transformed), BORDER, -penalty)),
            step * 2**octave / UNIT_STEP,
        )
        for row, column, _, score in hits:
            if not (peaks_only and hits[(abs(hits[:, :2] - (row, column)) <= 1).all(1), 3].max() > score):
                x, y = region[0] + CELL_SIZE * column, region[1] + CELL_SIZE * row
                expected.append((x * scale, y * scale, MODEL.object_size * scale, score / VOTES_PER_LOGIT))
    actual = create_cascade_proposer(MODEL, 45.0).propose_candidates(pyramid, tiles, peaks_only)[:, [X, Y, SIZE, SCORE]]
    assert sorted(actual.tolist()) == sorted(np.float32(expected).tolist())
    assert len(actual) > 20


def test_largest_tile_can_pass_every_window(rng):
    permissive = create_path_proposer(MODEL, [create_random_view(rng, 1, threshold=-MAX_SCORE)])
    actual = permissive.propose_candidates(
        build_image_pyramid(generate_texture(40, 50)), np.array([(0, UNIT_STEP, 0, 0, *MAX_TILE_SIZE, 0)]), False
    )
    assert len(np.unique(actual[:, [X, Y]], axis=0)) == len(actual) == MAX_TILE_SIZE[0] * MAX_TILE_SIZE[1]


@pytest.mark.parametrize(
    ("method", "transform_image"), [("mirror_view", np.fliplr), ("rotate_view", lambda a: np.rot90(a, -1))]
)
def test_transformed_view_scores_transformed_image_equally(rng, method, transform_image):
    def compute_score_map(view, image):
        hits = scan_image(image, create_path_proposer(MODEL, [view]))
        actual = np.zeros(np.array(image.shape) // CELL_SIZE + 1, int)  # a window's center is a corner of a cell
        actual[hits[:, 0], hits[:, 1]] = hits[:, 3]
        return actual[BORDER + 1 : -BORDER - 1, BORDER + 1 : -BORDER - 1]

    view, image = create_random_view(rng, 24, threshold=-MAX_SCORE), generate_texture(74, 102)
    expected = compute_score_map(view, image)
    assert expected.std() > 10
    for _ in range(4):
        view, image, expected = getattr(view, method)(), transform_image(image), transform_image(expected)
        assert_array_equal(compute_score_map(view, image), expected)


def test_trainer_scores_windows_as_the_scan_does():
    pyramid, path = build_image_pyramid(generate_texture(61, 75)), [level.views[0] for level in MODEL.boosted_levels]
    permissive = [replace(view, thresholds=np.full_like(view.thresholds, -MAX_SCORE)) for view in path]
    tiles = create_path_proposer(replace(MODEL, small_scale_penalty=0.0), path).plan_tiles(pyramid.shape, 9.0, 60.0)
    all_windows, passed = (
        create_path_proposer(MODEL, views).propose_candidates(pyramid, tiles, peaks_only=False)
        for views in (permissive, path)
    )
    scores, is_passing = (
        part[: len(all_windows)]
        for part in WindowSamples(extract_window_pixels(MODEL, pyramid, all_windows), WINDOW).score_path(path)
    )
    assert_array_equal(scores - path[-1].score_offset, np.rint(all_windows[:, SCORE] * VOTES_PER_LOGIT))
    assert_array_equal(all_windows[is_passing], passed)
    assert 0 < len(passed) < len(all_windows)
