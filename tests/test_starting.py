"""Start-up with a damaged cache, damaged settings or read-only directories."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

import pytest
from command import in_tmp_path, read_files, run_command, start_process  # noqa: F401
from samples import write_photo

import sidelong
from sidelong import app, assets, models

# With zeros in its machine code, a file would still unpickle.
CORRUPTIONS = [lambda data: b"", lambda data: data[:-100], lambda data: data[:1000] + bytes(512) + data[1512:]]


def run_detect(environment, count=1):
    """Return the stdout and stderr of `count` concurrent runs."""
    with ExitStack() as stack:
        runs = [stack.enter_context(start_process("detect", "a.jpg", env=environment)) for _ in range(count)]
        return [process.communicate() for process in runs]


def test_concurrent_first_runs_share_cache_and_recover_from_corruption():
    write_photo(Path("a.jpg"))
    expected, environment = (run_command("detect", "a.jpg").out, ""), os.environ | {"NUMBA_CACHE_DIR": "cache"}
    assert run_detect(environment, count=2) == [expected] * 2

    for path, corrupt_data in zip(sorted(Path("cache").rglob("*.*")), cycle(CORRUPTIONS)):
        path.write_bytes(corrupt_data(path.read_bytes()))
    assert run_detect(environment) == [expected]

    modification_times = {path: path.stat().st_mtime_ns for path in Path("cache").rglob("*.*")}
    assert len(modification_times) > len(CORRUPTIONS) and run_detect(environment) == [expected]
    assert {
        path: path.stat().st_mtime_ns for path in Path("cache").rglob("*.*")
    } == modification_times  # nothing was compiled


@pytest.mark.skipif(sys.platform != "linux", reason="uses XDG directories")
def test_window_runs_with_read_only_install_and_home():
    """A file occupies the path of each cache directory, which blocks root too."""
    for package in sidelong, app, assets, models:
        destination = Path("install", *package.__name__.split("."))
        shutil.copytree(
            package.__path__[0], destination, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
        )
    for module in Path("install").rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    Path("home").touch(), write_photo(Path("a.jpg"))
    before = read_files(Path())

    base_environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "NUMBA_CACHE"))
    }
    paths = {"HOME": str(Path("home").absolute()), "PYTHONPATH": str(Path("install").absolute())}
    child = subprocess.run([sys.executable, __file__], env=base_environment | paths, capture_output=True, text=True)
    assert child.returncode == 0 and child.stdout.startswith(f"{Path('install/sidelong').absolute()} 1\n"), child.stderr
    assert "Traceback" not in child.stderr and read_files(Path()) == before


@pytest.mark.parametrize(
    "content",
    [
        b"\0" * 4096,
        bytes(range(256)) * 9,
        "[General]\nblur=true\n".encode("utf-16"),
        b'[General]\ngeometry=@ByteArray(\\x1\\xd9\\xd0\\xcb\\0\\x3\ntheme="\\"da',
        b"[General]\nrecent=a, b\nthreshold=@Variant(\\0\\0\\0\\x7f)\noverlay=" + b"[" * 100_000,
        b'[General]\nmodel="\\"\\\\u0000\\""\nmin_size=1e300\nmax_size=true\nresolution=7\nfolder="\\"\\""',
    ],
    ids=["zeros", "binary", "UTF-16", "cut off", "odd types", "odd values"],
)
def test_window_opens_with_damaged_settings_file(content, open_window, portrait_file, tmp_path):
    (tmp_path / "settings/sidelong").mkdir(parents=True)
    (tmp_path / "settings/sidelong/window.ini").write_bytes(content)
    user = open_window(portrait_file)
    user.wait_for_result()
    user.window.commands.reset_limits.trigger()
    assert len(user.wait_for_result(lambda result: len(result.faces)).faces) == 1


def run_window_until_first_detection():
    from PyQt6.QtCore import QTimer

    from sidelong.app.cli import main
    from sidelong.app.gui.canvas import Canvas

    def set_result(canvas, result, *_):
        if result and len(result.faces):
            print(sidelong.__path__[0], len(result.faces))
            QTimer.singleShot(0, canvas.window().close)

    Canvas.set_result = set_result
    sys.exit(main(["a.jpg"]))


if __name__ == "__main__":
    run_window_until_first_detection()
