"""The limit on the candidates of a tile."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from random_models import create_random_model, create_random_view, generate_texture
from scenes import create_background, paste_face

from sidelong import Detector, list_bundled_models, load_model
from sidelong.image_pyramid import build_image_pyramid
from sidelong.kernels.candidates import SCORE
from sidelong.kernels.resample import UNIT_STEP
from sidelong.kernels.scan import MAX_SCORE
from sidelong.kernels.tiles import MIN_CANDIDATE_LIMIT
from sidelong.model import BoostedLevel
from sidelong.proposers.cascade import EXHAUSTIVE_DENSITY, MAX_TILE_SIZE
from sidelong.proposers.factory import create_cascade_proposer, create_path_proposer

PYRAMID = build_image_pyramid(generate_texture(330, 520))


def replace_views(model, views):
    """Return `model` with one boosted level of `views`, which pass every window."""
    views = tuple(replace(view, thresholds=np.full_like(view.thresholds, -MAX_SCORE)) for view in views)
    return replace(model, levels=(BoostedLevel(views), *model.networks))


def create_tile(width, height):
    return np.array([(0, UNIT_STEP, 0, 0, width, height, 0)])


@pytest.mark.parametrize(("view_count", "tile_size"), [(3, (61, 47)), (40, MAX_TILE_SIZE)])
@pytest.mark.parametrize("is_classic", [False, True])
def test_tile_gives_only_its_highest_scores(view_count, tile_size, is_classic):
    if is_classic:
        model, tile_size = load_model("viola-jones"), (33, 29)
        views = [replace(model.levels[0].views[0], sharpness=1.0 + index) for index in range(3)]
    else:
        model, rng = create_random_model(), np.random.default_rng(0)
        views = [create_random_view(rng, 2) for _ in range(view_count)]
    model, tile = replace_views(model, views), create_tile(*tile_size)
    all_scores = np.concatenate(
        [
            create_path_proposer(model, [view]).propose_candidates(PYRAMID, tile, False)[:, SCORE].copy()
            for view in model.levels[0].views
        ]
    )
    proposer = create_cascade_proposer(model, 0.0)
    assert len(all_scores) == len(views) * proposer.count_windows(tile)
    limit = MIN_CANDIDATE_LIMIT + tile_size[0] * tile_size[1] // 2
    scores = proposer.propose_candidates(PYRAMID, tile, False)[:, SCORE]
    assert_array_equal(np.sort(scores), np.sort(all_scores)[-limit:])


def test_networks_receive_limited_candidates_when_all_scores_tie():
    view = create_random_view(np.random.default_rng(0), 1)
    model = replace_views(create_random_model(networks=1), [replace(view, tables=0 * view.tables)] * 9)
    detector, image = Detector(model, threshold=0, threads=1), generate_texture(400, 500)
    inspection = detector.inspect(image)
    assert inspection.passed["level 1"] == inspection.passed["windows"] > 1.5 * inspection.passed["candidates"]
    assert detector.replace(threads=2).detect(image) == inspection.faces


@pytest.mark.parametrize("name", list_bundled_models())
@pytest.mark.parametrize("size", [14, 30, 80])
def test_limit_does_not_change_candidates_of_a_dense_crowd(name, size):
    face = paste_face(create_background(size, size * 6 // 5), size / 2, size * 0.6, size)
    pyramid, model = build_image_pyramid(np.tile(face, (240 // size, 320 // size, 1))), load_model(name)
    proposer = create_cascade_proposer(model, 180.0)
    unlimited = copy.copy(proposer)
    unlimited.max_density = EXHAUSTIVE_DENSITY
    arguments = pyramid, proposer.plan_tiles(pyramid.shape, 12, np.inf), bool(model.networks)
    assert_array_equal(proposer.propose_candidates(*arguments), unlimited.propose_candidates(*arguments))
