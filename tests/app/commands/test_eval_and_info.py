import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command import in_tmp_path, read_files, run_command, start_process  # noqa: F401
from platforms import NOT_FOUND_MESSAGE
from samples import FACE_BOX, PORTRAIT, write_photo

import sidelong
from sidelong.app import libraries
from sidelong.app.sources.images import read_image


@pytest.fixture
def dataset():
    """A labelled face, a label on a blank image, and an unlabelled face."""
    write_photo(Path("data/a.jpg")), write_photo(Path("data/b.jpg"), PORTRAIT * 0), write_photo(Path("data/c.jpg"))
    box = ",".join(map(str, FACE_BOX))
    Path("data/a.csv").write_text(f"image,x1,y1,x2,y2,yaw\na.jpg,{box},0\nb.jpg,9,9,49,49,80\nc.jpg,,,,,\n")


def test_eval_reports_recall_and_precision_by_size_and_yaw(dataset):
    Path("data/c.jpg").unlink(), write_photo(Path("data/c.jpg"), PORTRAIT * 0)
    status, out, _ = run_command("eval", "floatboost", "--data", "data")
    rows = dict(re.findall(r"^ *(\S.*?)  +([\d.]+)$", out, re.MULTILINE))
    assert status == 0 and out.startswith("3 images, 2 faces")
    assert rows["Average precision, %"] == rows["at 0.1 false alarms an image"] == "50.0"
    assert (rows["size 32 to 64 px (1 face)"], rows["size 64 to 128 px (1 face)"]) == ("0.0", "100.0")
    assert (rows["yaw from 60 degrees (1 face)"], rows["yaw under 30 degrees (1 face)"]) == ("0.0", "100.0")


def test_eval_compares_models_and_writes_charts(dataset):
    with Path("custom.npz").open("wb") as file:
        sidelong.save_model(sidelong.load_model(), file)
    arguments = ["eval", "floatboost", "custom.npz", "--data", "data", "-o", "report"]
    assert re.search(r"floatboost +custom\n", run_command(*arguments).out)
    assert sorted(read_files(Path("report"))) == ["curves.png", "mistakes-custom.png", "mistakes-floatboost.png"]
    sheet = read_image("report/mistakes-custom.png")
    first_miss, first_alarm = sheet[90:120, 55:85], sheet[-140:-80, 40:100]
    assert np.median(first_miss) == 0 and first_alarm.std() > 20
    assert "already exists" in run_command(*arguments).err and run_command(*arguments, "--force").status == 0


def test_eval_writes_charts_when_stdout_is_closed(dataset):
    with start_process("eval", "floatboost", "--data", "data", "-o", "report") as process:
        process.stdout.close()
        assert process.wait() == 0
    assert sorted(read_files(Path("report"))) == ["curves.png", "mistakes-floatboost.png"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("none.npz --data data", "none.npz: no such file"),
        ("floatboost --data none", f"none: {NOT_FOUND_MESSAGE}"),
        ("floatboost --data data --label cat", "has no box of the class 'cat'"),
        ("floatboost --data data --min-size 200", "labels no face of 200 px"),
    ],
)
def test_eval_reports_invalid_input(dataset, arguments, message):
    status, out, err = run_command("eval", *arguments.split())
    assert (status, out, err.count("\n")) == (1, "", 1) and message in err


def test_info_describes_model():
    lines = run_command("info", "floatboost").out.splitlines()
    assert dict(re.split("  +", line) for line in lines) == sidelong.load_model("floatboost").describe()


def test_info_describes_installation_and_cameras(fake_camera):
    with start_process("info", env=fake_camera.environment) as process:
        out, err = process.communicate()
    assert "floatboost" in out and sidelong.get_instruction_set() in out and "\ncamera 0 " in out and not err


@pytest.mark.parametrize("command", ["detect", "eval", "info"])
def test_command_has_help(command):
    with pytest.raises(SystemExit, match="0"):
        run_command(command, "--help")


def test_missing_system_library_prints_install_command(tmp_path, built_camera):
    """Loads a stub `cv2` that links to a deleted library. `built_camera` skips the test if `cc` is absent."""
    (tmp_path / "empty.c").write_text("int unused;")
    build = ["cc", "-shared", "empty.c", "-o"]
    subprocess.run([*build, "libmissing.so"], cwd=tmp_path, check=True)
    subprocess.run([*build, "cv2.so", "-Wl,--no-as-needed", "-L.", "-lmissing"], cwd=tmp_path, check=True)
    (tmp_path / "libmissing.so").unlink()
    for arguments in (["detect", "a.jpg"], ["info"], []):
        with start_process(*arguments, env=os.environ | {"PYTHONPATH": str(tmp_path)}) as process:
            first, second = process.communicate()[1].splitlines()
        assert process.returncode == 1 and "libmissing.so is missing" in first
        assert second.strip() == f"sudo apt-get install {libraries.PACKAGES}"


@pytest.mark.skipif(sys.platform != "linux", reason="X11's libraries")
def test_missing_x11_library_is_reported_before_qt_aborts(monkeypatch):
    monkeypatch.setenv("DISPLAY", "unused")
    monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
    monkeypatch.setattr(libraries, "_X11_LIBRARIES", ("xcb-missing.so.0",))
    status, _, err = run_command()
    assert status == 1 and "libxcb-missing.so.0 is missing" in err
