"""The manual's examples work. The tutorial's are in `test_auto_recipe.py`."""

import os
import re
import subprocess
from importlib import import_module
from pathlib import Path

import cv2
import pytest
from command import in_tmp_path, run_command, write_image_directory  # noqa: F401
from manual import PAGES, ROOT, read_commands, read_examples
from samples import PORTRAIT, make_panning_frames, matches_face_box, write_photo, write_video

import sidelong
from sidelong.app.cli import COMMANDS
from sidelong.training import parse_recipe


@pytest.fixture(autouse=True)
def write_example_files(in_tmp_path):  # noqa: F811
    write_photo(Path("team.jpg"))
    write_image_directory(Path("photos"), 3)
    write_video(Path("talk.mp4"), make_panning_frames(3))
    Path("labels.csv").write_text(read_examples("docs/commands.md", "csv"))


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_python_examples_run(page):
    exec(read_examples(page, "python"), names := {})
    assert len(names["faces"]) == 1


def test_library_only_install_runs_examples_on_opencv_4():
    if not (python := os.environ.get("SIDELONG_OPENCV4_PYTHON")):
        pytest.skip("SIDELONG_OPENCV4_PYTHON does not name a Python with OpenCV 4")
    probe = "from importlib.util import find_spec; print(cv2.__version__[0], *map(find_spec, ['PyQt6', 'av', 'PIL']))"
    lines = subprocess.check_output(
        [python, "-c", read_examples("docs/api.md", "python") + probe], text=True
    ).splitlines()
    assert lines[0].endswith("frontal") and lines[-1] == "4 None None None"
    assert cv2.imread("boxes.jpg").shape == PORTRAIT.shape


def test_cascade_examples_run():
    for name in "default", "alt2":  # none of OpenCV's files comes with Sidelong
        with Path(f"haarcascade_frontalface_{name}.xml").open("wb") as file:
            sidelong.save_xml(sidelong.load_model("viola-jones"), file)
    with Path("frontal.npz").open("wb") as file:  # in place of hours of training
        sidelong.save_model(sidelong.load_model("viola-jones"), file)
    names = {"gray": cv2.cvtColor(PORTRAIT, cv2.COLOR_BGR2GRAY), "sidelong": sidelong}
    exec(read_examples("docs/cascades.md", "python"), names)
    x, y, width, height = (names[name] for name in ("x", "y", "width", "height"))
    assert (
        matches_face_box([x, y, x + width, y + height])
        and "Haar" in sidelong.load_model("frontal.xml").describe()["level 1"]
    )
    (eval_args,) = (args for args in read_commands("docs/cascades.md", "console") if args[0] == "eval")
    assert run_command(*eval_args).status == 0


def test_command_examples_run():
    assert len(read_commands("docs/commands.md")) > 5
    for args in read_commands("docs/commands.md"):
        assert run_command(*args).status == 0, args


def test_all_documented_commands_parse(monkeypatch):
    for name in (*COMMANDS, "watch"):
        monkeypatch.setattr(import_module(f"sidelong.app.commands.{name}"), "run_command", lambda args: 0)
    calls = [args for page in PAGES for language in ("sh", "console") for args in read_commands(page, language)]
    assert len(calls) > 20 and [args for args in calls if run_command(*args).status] == []


def test_example_recipe_parses():
    assert len(parse_recipe(read_examples("docs/training.md", "toml")).levels) == 2


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text("utf-8")):
        target = (ROOT / page).parent / (name or Path(page).name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
