"""The variants of boosting, weak classifiers, features and cascade."""

from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
import pytest
from classic_cascades import assert_matches_opencv4
from command import in_tmp_path, run_command  # noqa: F401
from random_models import generate_texture
from samples import PORTRAIT
from synthetic_signs import SIGN, make_sign_scene, measure_sign_recall, write_sign_dataset

from sidelong import Detector, TrainingError, load_model, save_xml
from sidelong.kernels.scan import MAX_SCORE, VOTES_PER_LOGIT
from sidelong.training import parse_recipe
from sidelong.training.boosted.families import create_family
from sidelong.training.boosted.floatboost import MAX_INT8_VOTE, BoostingRule, run_boosting
from sidelong.training.boosted.windows import add_margin
from sidelong.training.recipe import LevelRecipe

LABELS = np.repeat(np.int8([1, -1]), 2000)
RECIPE = """
window = [20, 16]
size = 12
min_size = 22
max_roll = 0
held_back = 0.25

[[level]]
stages = [8, 8, 16]
recall = 0.99
samples = 512
features = 64
spread = 30
distortion = 0.1
"""
CLASSIC = 'family = "touching"\nboosting = "discrete"\nweak = "stump"\nloss = "exponential"\n'


def boost_noisy_features(count, **rule):
    """Boost features that are the label plus Gaussian noise."""
    rng = np.random.default_rng(0)

    def find_feature(_):
        return None, rng.normal(8 + LABELS, 2.5).clip(0, 15).astype(np.uint8)

    return run_boosting(
        find_feature, LABELS, np.zeros(len(LABELS), int), count, BoostingRule(False, max_vote=MAX_INT8_VOTE, **rule)
    )


def test_discrete_adaboost_votes_match_closed_form():
    weights = np.ones(len(LABELS))
    for weak in boost_noisy_features(6, discrete=True, stump=True, exponential=True).weak_classifiers:
        error = weights[np.sign(weak.votes) != LABELS].sum() / weights.sum()
        assert np.count_nonzero(np.diff(weak.table)) == 1
        assert abs(weak.table) == pytest.approx(VOTES_PER_LOGIT * np.log((1 - error) / error), abs=0.7)
        weights *= np.exp(-LABELS * weak.votes / (2 * VOTES_PER_LOGIT))


def test_real_adaboost_votes_vary_by_bin():
    (histogram,), (stump,) = (
        boost_noisy_features(1).weak_classifiers,
        boost_noisy_features(1, stump=True).weak_classifiers,
    )
    assert len(set(abs(histogram.table))) > 5 and histogram.table[3] < 0 < histogram.table[12]
    assert len(set(stump.table)) == 2


def test_asymmetric_adaboost_misses_fewer_objects():
    def measure_miss_rate(asymmetry):
        strong = boost_noisy_features(8, discrete=True, stump=True, exponential=True, asymmetry=asymmetry)
        return (sum(weak.votes.astype(int) for weak in strong.weak_classifiers)[LABELS > 0] < 0).mean()

    assert measure_miss_rate(10) < measure_miss_rate(1) / 2


@pytest.mark.parametrize("family", ["touching", "apart"])
@pytest.mark.parametrize("weak", ["stump", "histogram"])
def test_scan_reproduces_training_scores(family, weak):
    features = create_family(
        LevelRecipe((6,), family=family, weak_learner=weak, boosting="real", feature_count=50, cascade=False), (16, 12)
    )
    width, height = add_margin((16, 12))
    patches, labels = generate_texture(256 * height, width).reshape(256, -1), np.repeat(np.int8([1, -1]), 128)
    scores, search = features.start_stage(patches, [], np.random.default_rng(0))
    strong = run_boosting(search.find_best, labels, scores, 6, features.rule)
    view = features.append_stage(features.create_view(), strong, np.array([-MAX_SCORE]), 0)
    scanned, expected = (
        features.start_stage(patches, [view], search.rng)[0],
        sum(weak.votes.astype(int) for weak in strong.weak_classifiers),
    )
    assert (scanned == expected).mean() > 0.9 and expected.std() > 5  # the trainer quantizes values near a split


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    return write_sign_dataset(tmp_path_factory.mktemp("signs"))


def train_recipe(labels, settings, output="sign.npz"):
    Path("sign.toml").write_text(RECIPE + settings)
    return run_command("train", "sign.toml", "--data", labels, "--output", output, "--threads", 1)


@pytest.mark.parametrize(
    "settings",
    [
        CLASSIC,
        CLASSIC + "roll = [-15, -5, 5, 15]",
        'family = "apart"\nboosting = "real"',
        'family = "touching"\nweak = "stump"',
        'boosting = "asymmetric"\nweak = "stump"',
        'boosting = "real"\nloss = "exponential"\nstage_goal = 0.3',
    ],
)
def test_each_variant_learns_object(labels, settings):
    assert train_recipe(labels, settings).status == 0
    assert measure_sign_recall(Detector("sign.npz", threshold=0)) >= 0.8


@pytest.mark.parametrize("family", ["planes", "apart"])
def test_monolithic_classifier_has_one_threshold(labels, family):
    assert train_recipe(labels, f'family = "{family}"\ncascade = false').status == 0
    (view,) = load_model("sign.npz").boosted_levels[0].views
    assert len(view) > 8 and (view.thresholds > -MAX_SCORE).sum() == 1
    assert measure_sign_recall(Detector("sign.npz", threshold=0)) >= 0.8


def test_stage_stops_at_target_pass_rate(labels):
    assert train_recipe(labels, CLASSIC + "stage_goal = 0.6").status == 0
    (view,) = load_model("sign.npz").boosted_levels[0].views
    assert len(view.stages) == 3 and view.stages[0] < 8


@pytest.mark.parametrize("settings", [CLASSIC, 'family = "apart"\nblocks = 3'])
def test_trained_xml_matches_opencv(labels, settings):
    assert train_recipe(labels, settings, "sign.xml").status == 0
    cv2.imwrite("new.png", image := make_sign_scene(99)[0])
    assert len(Detector("sign.xml", threshold=0).detect(image))
    calls = [
        (Path("sign.xml"), "new.png", "detectMultiScale", {"minNeighbors": min_neighbors}) for min_neighbors in (0, 1)
    ]
    assert min(assert_matches_opencv4(calls)) >= 2


def test_bundled_cascade_matches_opencv():
    with Path("face.xml").open("wb") as file:
        save_xml(load_model("viola-jones"), file)
    cv2.imwrite("face.png", PORTRAIT)
    assert assert_matches_opencv4([(Path("face.xml"), "face.png", "detectMultiScale2", {})]) == [1]


@pytest.mark.parametrize("settings", ["", 'family = "apart"', CLASSIC + "yaw = [-90, 0, 90]"])
def test_train_rejects_non_xml_recipe_before_training(settings):
    status, _, stderr = train_recipe("never-read.csv", settings, "sign.xml")
    assert status == 2 and "an .xml file needs" in stderr and not Path("sign.xml").exists()


@pytest.mark.parametrize("name", ["viola-jones", "viola-jones-profile"])
def test_bundled_classic_recipes_fit_xml(name):
    assert parse_recipe((files("sidelong.models") / f"{name}.toml").read_text("utf-8")).fits_opencv


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('boosting = "gentle"', "boosting must be one of float, real, discrete, asymmetric, got 'gentle'"),
        ("weak = 3", "weak must be one of histogram, stump, got 3"),
        ('family = "apart"\n[[level]]\nstages = [8]', "must be the only level"),
    ],
)
def test_parse_recipe_names_invalid_option(settings, message):
    with pytest.raises(TrainingError, match=message):
        parse_recipe(RECIPE + settings)


@pytest.mark.parametrize("settings", [CLASSIC, "[[level]]\nstages = [8]\nyaw = [0, 90]\nsamples = 256\nfeatures = 64"])
def test_mirror_views_detects_objects_facing_both_ways(labels, settings):
    Path("sign.toml").write_text(f"mirror = false\nmirror_views = true{RECIPE}yaw = [0, 90]\n{settings}")
    assert run_command("train", "sign.toml", "--data", labels, "--output", "sign.npz").status == 0
    detector = Detector("sign.npz", threshold=0)
    assert min(measure_sign_recall(detector), measure_sign_recall(detector, SIGN[:, ::-1])) >= 0.8
    assert [view.yaw for view in detector.model.boosted_levels[-1].views] == [(0, 90), (-90, 0)]
    assert detector.model.outputs == ("yaw",)


def test_xml_output_omits_mirrored_views(labels):
    Path("sign.toml").write_text(f"mirror_views = true{RECIPE}{CLASSIC}")
    assert run_command("train", "sign.toml", "--data", labels, "--output", "sign.xml").status == 0
    assert len(Detector("sign.xml", threshold=0).detect(make_sign_scene(99)[0])) >= 2
