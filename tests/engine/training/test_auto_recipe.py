"""`sidelong train` without a recipe, following the tutorial."""

from contextlib import chdir
from pathlib import Path

import cv2
import numpy as np
import pytest
from command import in_tmp_path, run_command  # noqa: F401
from manual import read_commands, read_examples
from synthetic_signs import SIGN, make_sign_scene, measure_sign_recall, write_sign_dataset

from sidelong import Detector, Tracker, evaluate, load_model
from sidelong.training import Example, derive_recipe
from sidelong.training.dataset import build_dataset

PAGE = "docs/own-objects.md"
STREET, SIGNS = make_sign_scene(2000)


def detects_both_signs(signs):
    result = evaluate([(signs, SIGNS, [False, False], None)], iou=0.5)
    return result.get_detected_mask(0).all() and not len(result.false_positives)


def make_boxes(count, size, *aspects):
    """Return boxes of about `size` pixels, cycling through the aspect ratios."""
    sizes = size * np.random.default_rng(0).uniform(1, 1.5, (count, 1))
    return np.c_[np.zeros((count, 2)), sizes * np.resize(aspects, (count, 1)) ** np.array([-0.5, 0.5])]


@pytest.fixture(scope="module")
def tutorial_directory(tmp_path_factory):
    """The directory in which the tutorial's commands were run."""
    with chdir(directory := tmp_path_factory.mktemp("tutorial")):
        write_sign_dataset(Path("signs")), write_sign_dataset(Path("more-signs"), 3), cv2.imwrite("street.png", STREET)
        for words in read_commands(PAGE):
            assert (result := run_command(*words)).status == 0, result.err
    return directory


def test_tutorial_model_detects_unseen_and_mirrored_signs(tutorial_directory):
    detector = Detector(tutorial_directory / "sign.npz", threshold=0)
    assert measure_sign_recall(detector) >= 0.95 and measure_sign_recall(detector, SIGN[:, ::-1]) >= 0.95
    assert (tutorial_directory / "report" / "curves.png").exists()


def test_tutorial_model_detects_and_tracks_through_api(tutorial_directory):
    with chdir(tutorial_directory):
        exec(read_examples(PAGE, "python"), names := {})
    assert detects_both_signs(names["signs"]) and detects_both_signs(names["tracked"]) and names["signs"].yaw is None
    tracker = Tracker(Detector(tutorial_directory / "sign.npz"))
    tracks = [set(tracker.update(np.roll(STREET, step // 4, 0), step / 30).track_id) for step in range(12)]
    assert len(tracks[0]) == 2 and all(ids == tracks[0] for ids in tracks)


def test_tutorial_model_redacts_signs(tutorial_directory):
    redacted = cv2.imread(str(tutorial_directory / "redacted.png"), cv2.IMREAD_GRAYSCALE)
    for x1, y1, x2, y2 in SIGNS:
        assert len(np.unique(redacted[y1:y2, x1:x2])) < len(np.unique(STREET[y1:y2, x1:x2])) / 2


def test_tutorial_model_runs_in_window(tutorial_directory, open_window):
    assert detects_both_signs(
        open_window(tutorial_directory / "street.png", model=str(tutorial_directory / "sign.npz"))
        .wait_for_result()
        .faces
    )


def test_no_mirror_learns_orientation(tutorial_directory):
    result = run_command("train", "--data", tutorial_directory / "signs", "--output", "arrow.npz", "--no-mirror")
    assert "these figures and the threshold are imprecise" in result.err

    def measure_asymmetry(path):
        mean = load_model(path).summarize_views()[0].mean.astype(int)
        return abs(mean - mean[:, ::-1]).mean()

    assert measure_asymmetry("arrow.npz") > 3 * measure_asymmetry(tutorial_directory / "sign.npz")
    assert measure_sign_recall(Detector("arrow.npz", threshold=0)) >= 0.95


def test_network_flag_adds_network(tutorial_directory):
    pytest.importorskip("torch")
    flags = "--network", "--threads", 1  # PyTorch is only reproducible on one thread
    assert run_command("train", "--data", tutorial_directory / "signs", "--output", "net.npz", *flags).status == 0
    assert load_model("net.npz").networks and measure_sign_recall(Detector("net.npz", threshold=0)) >= 0.9


def test_train_rejects_too_few_boxes():
    result = run_command("train", "--data", write_sign_dataset(Path("few"), 2), "--output", "sign.npz")
    (line,) = result.err.splitlines()
    assert result.status == 1 and "labels.csv" in line and "there are 4 boxes" in line


@pytest.mark.parametrize("network", [False, True])
@pytest.mark.parametrize("size", [3, 12, 2000])
@pytest.mark.parametrize("aspect", [0.01, 0.3, 1, 2.5, 100])
def test_derive_recipe_fits_window_to_boxes(aspect, size, network):
    recipe = derive_recipe(make_boxes(200, size, aspect), network=network)
    width, height = recipe.window
    assert np.sign(height - width) == np.sign(aspect - 1) and width * height > recipe.object_size**2 / 2
    assert recipe.min_size <= max(size, 5) and len(recipe.levels[-1].aspect_edges) == 2


def test_derive_recipe_splits_views_by_aspect_or_yaw():
    mixed = make_boxes(300, 50, 0.5, 2)
    assert (
        len(derive_recipe(mixed).levels[-1].aspect_edges) == 3
        and len(derive_recipe(mixed[:100]).levels[-1].aspect_edges) == 2
    )
    right_only = np.resize([0, 60], 300)
    assert derive_recipe(mixed, right_only).levels[-1].yaw_edges == (-90, -30, 30, 90)
    assert derive_recipe(mixed, right_only, mirror=False).levels[-1].yaw_edges == (-90, 90)


def test_derive_recipe_penalizes_only_rare_small_objects():
    small, large = make_boxes(30, 20, 1), make_boxes(300, 200, 1)
    assert derive_recipe(np.r_[small, large]).small_scale_penalty > 1
    assert derive_recipe(large).small_scale_penalty == derive_recipe(np.r_[small, large[:10]]).small_scale_penalty == 0


def test_build_dataset_subsamples_evenly_over_budget():
    def generate_examples(count):
        return (Example(np.full_like(STREET, 256 * n // count), SIGNS, np.zeros(2, bool)) for n in range(count))

    budget = 400_000
    for count in 100, 1000:
        data = build_dataset(generate_examples(count), derive_recipe(make_boxes(20, 30, 0.6)), budget)
        for store in data.positives.tiles, data.scenes.images, data.validation.images:
            gray_levels = [store.get_image(index)[0, 0] for index in range(len(store.tables))]
            assert store.pixels.size < 1.5 * budget and min(gray_levels) < 50 and max(gray_levels) > 200
