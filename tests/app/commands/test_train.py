"""`sidelong train` with a recipe."""

import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from command import in_tmp_path, run_command, run_with_closed_pipe, start_process  # noqa: F401
from samples import write_photo
from synthetic_signs import make_sign_scene, measure_sign_recall, write_sign_dataset
from waiting import wait_until

from sidelong import Detector, load_model

TINY = """
window = [20, 16]
size = 12
min_size = 22
max_roll = 0
held_back = 0.25

[[level]]
stages = [8]
recall = 0.995
samples = 256
features = 64

[[level]]
roll = [-15, -5, 5, 15]
stages = [8, 16]
samples = 256
features = 64
"""
NETWORK = """
[[network]]
patch = [20, 16]
size = 12
layers = [[16, 4, 2], [16, 3, 2]]
samples = 20_000
rounds = 2
passes = 300
"""


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    return write_sign_dataset(tmp_path_factory.mktemp("signs"))


def make_arguments(labels, recipe=TINY, output="sign.npz", threads=1):
    (path := Path(output).with_suffix(".toml")).write_text(recipe)
    return "train", path, "--data", labels, "--output", output, "--threads", threads


@pytest.fixture(scope="module")
def tiny_model(labels):
    """The model's path, and the command's result."""
    result = run_command(*make_arguments(labels, output=(path := labels.with_name("tiny.npz"))))
    assert result.status == 0, result.err
    return path, result


def test_train_produces_working_model(tiny_model):
    path, result = tiny_model
    assert measure_sign_recall(Detector(path, threshold=0)) >= 0.9
    assert [len(level.views) for level in load_model(path).levels] == [1, 3]
    assert "Held back: 6 images, 12 objects" in result.out and "Average precision" in result.out
    assert not list(path.parent.glob("*.checkpoint"))


def write_yolo_dataset(names):
    """Write 24 training, 3 validation and 2 test images, and return the path of their `data.yaml`."""
    for index, split in enumerate(["train"] * 24 + ["val"] * 3 + ["test"] * 2):
        image, boxes = make_sign_scene(index)
        write_photo(Path(split, f"{index}.png"), np.dstack([image] * 3))
        rows = np.c_[(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]] / (image.shape[::-1] * 2)
        np.savetxt(Path(split, f"{index}.txt"), np.c_[[0, 0], rows], "%g")
    Path("data.yaml").write_text(f"names: [{names}]\ntrain: train\nval: val\ntest: test")
    return Path("data.yaml")


def test_train_and_eval_read_their_own_splits_and_name_the_class():
    result = run_command(*make_arguments(write_yolo_dataset("Mailbox")))
    assert result.err.splitlines()[0] == "sidelong: using the train split of data.yaml: 24 images"
    assert "Held back: 6 images, 12 Mailboxes" in result.out and load_model("sign.npz").class_name == "Mailbox"
    evaluation = run_command("eval", "sign.npz", "--data", "data.yaml")
    assert evaluation.err.splitlines()[0] == "sidelong: using the val split of data.yaml: 3 images"
    assert evaluation.out.startswith("3 images, 6 Mailboxes") and "face" not in result.out + evaluation.out


@pytest.mark.parametrize(
    ("names", "settings", "flags", "expected"),
    [
        ("sign", 'class = "object"', [], "object"),
        ("sign", 'class = "plate"', ["--label", "Sign"], "Sign"),
        ("", "", [], "object"),
        pytest.param("a" * 101, "", [], "object", id="overlong"),
    ],
)
def test_class_name_precedence(names, settings, flags, expected):
    assert run_command(*make_arguments(write_yolo_dataset(names), settings + TINY), *flags).status == 0
    assert load_model("sign.npz").class_name == expected


def test_model_depends_on_seed_but_not_on_threads(labels, tiny_model):
    (
        run_command(*make_arguments(labels, threads=2)),
        run_command(*make_arguments(labels, f"seed = 1{TINY}", "other.npz")),
    )
    assert Path("sign.npz").read_bytes() == tiny_model[0].read_bytes() != Path("other.npz").read_bytes()


def test_train_continues_with_closed_pipes(labels, tiny_model):
    assert run_with_closed_pipe(*make_arguments(labels)) == 0
    assert Path("sign.npz").read_bytes() == tiny_model[0].read_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_train_resumes_to_identical_model(labels, tiny_model, name, status):
    with start_process(*make_arguments(labels, threads=2)) as process:
        (first, *_) = wait_until(lambda: list(Path().glob("sign.npz.checkpoint/*.ckpt")))
        process.send_signal(getattr(signal, name))
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status and first.exists() and not Path("sign.npz").exists()

    result = run_command(*make_arguments(labels))
    assert "resuming from sign.npz.checkpoint" in result.err
    assert result.err.count("classifiers") < tiny_model[1].err.count("classifiers")
    assert Path("sign.npz").read_bytes() == tiny_model[0].read_bytes() and not Path("sign.npz.checkpoint").exists()


def test_train_reuses_network_checkpoint(labels):
    pytest.importorskip("torch")
    recipe = f"candidates = 3000{TINY}{NETWORK}"
    result = run_command(*make_arguments(labels, recipe), "--keep-checkpoints")
    assert result.status == 0 and "network 1, round 2 of 2" in result.err
    assert len(load_model("sign.npz").networks) == 1 and measure_sign_recall(Detector("sign.npz", threshold=0)) >= 0.9

    first, resumed = Path("sign.npz").read_bytes(), run_command(*make_arguments(labels, recipe), "--force")
    assert "round 2 of 2" not in resumed.err and Path("sign.npz").read_bytes() == first


def test_train_reports_missed_goal(labels):
    result = run_command(*make_arguments(labels, TINY.replace("recall = 0.995", "recall = 1\ngoal = 1e-6")))
    assert result.status == 0 and "of negatives pass, and the goal is" in result.err and "add stages" in result.err


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("yaw", ["[-90, -40, 90]", "[-90, 40, 90]"])
def test_train_rejects_view_without_positives(labels, threads, yaw):
    result = run_command(*make_arguments(labels, TINY.replace("[[level]]", f"[[level]]\nyaw = {yaw}"), threads=threads))
    assert result.status == 1 and "a view has no objects" in result.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("size = 12", "size = = 12", "not TOML"),
        ("size = 12", "", "needs size"),
        ("size = 12", "sise = 12", "no key 'sise'"),
        ("size = 12", "size = nan", "size must be in [4, 128], got nan"),
        ("size = 12", "size = '12'", "size must be a number, got '12'"),
        ("size = 12", "size = 40", "size must fit in the window"),
        ("[20, 16]", "[20, 18]", "multiple of 4"),
        ("[20, 16]", "[20]", "must have 2 numbers"),
        ("stages = [8]", "stages = []", "non-empty list"),
        ("stages = [8]", "stages = [1024, 1024, 64]", "at most 2,133, got 2,136"),
        ("stages = [8]", "stages = [8]\nroll = [9, 0]", "increasing edges"),
        ("stages = [8]", "stages = [8]\nroll = [-15, 0, 15]", "roll must subdivide"),
        ("[16, 4, 2]", "[20, 4, 2]", "multiple of 16, got 20"),
        ("[16, 3, 2]", "[16, 30, 2]", "kernel must be in [2, 7], got 30"),
        ("[16, 3, 2]", "[1024, 1, 1], [1024, 3, 1]", "need 332,030,720 multiply-adds"),
        ("[16, 3, 2]", "[16, 1, 1], " * 31, "at most 31, got 32"),
        ("size = 12", "size = " + "9" * 5000, "line 3 has over 2,000 characters"),
    ],
    ids=lambda text: text[:30],
)
def test_train_rejects_invalid_recipe_in_one_line(labels, old, new, message):
    result = run_command(*make_arguments(labels, (TINY + NETWORK).replace(old, new, 1)))
    (line,) = result.err.splitlines()
    assert result.status == 1 and "sign.toml" in line and message in line
    assert [path.name for path in Path().iterdir()] == ["sign.toml"]


def test_train_does_not_overwrite_without_force(labels):
    Path("sign.npz").write_text("hours of work")
    result = run_command(*make_arguments(labels))
    assert result.status and "--force" in result.err and Path("sign.npz").read_text() == "hours of work"


def test_checkpoints_depend_on_training_keys_only(labels):
    def count_trained_views(recipe):
        return run_command(*make_arguments(labels, recipe), "--force", "--keep-checkpoints").err.count("classifiers")

    assert count_trained_views(TINY) == 3
    assert count_trained_views(f"softness = 2\nfalse_alarms = 1{TINY}blocks = 4") == 0
    assert count_trained_views(f"{TINY}blocks = 3") == 2


@pytest.mark.parametrize("names", [[], ["notes.txt", "0123456789abcdef0123", "epoch-1.ckpt", "runs/log.txt"]])
@pytest.mark.parametrize(("settings", "status"), [("", 0), ("yaw = [-90, 40, 90]", 1)])
def test_train_preserves_users_directory_at_checkpoint_path(labels, names, settings, status):
    (directory := Path("sign.npz.checkpoint")).mkdir()
    for name in names:
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(name)
    result = run_command(*make_arguments(labels, TINY + settings))
    assert result.status == status and "resuming" not in result.err
    assert directory.is_dir() and [(directory / name).read_text() for name in names] == names
    assert bool(list(directory.glob("sidelong-*"))) == bool(status)


def test_train_preserves_users_file_at_checkpoint_path(labels):
    Path("sign.npz.checkpoint").write_text("weights")
    result = run_command(*make_arguments(labels))
    (line,) = result.err.splitlines()
    assert result.status == 1 and "sign.npz.checkpoint" in line and Path("sign.npz.checkpoint").read_text() == "weights"
