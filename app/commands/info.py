"""`sidelong info`: describe a model, or the installation and its cameras."""

import argparse
import platform
from importlib.metadata import PackageNotFoundError, version

import cv2

import sidelong
from sidelong import CPU_COUNT
from sidelong.app.commands.console import print_result
lazy from sidelong.app.sources.camera import list_cameras

_LIBRARIES = ("NumPy", "Numba", "PyAV", "Pillow", "pillow-heif", "PyQt6")
_EXTRAS = {"training networks": "torch", "clusters": "distributed"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sidelong info` to `parser`."""
    parser.add_argument("model", nargs="?", metavar="MODEL", help="a bundled model's name, or a model file")


def run_command(args: argparse.Namespace) -> int:
    """Print the description of `args.model`, or of the installation, and return the exit status."""
    fields = _describe_installation() if args.model is None else sidelong.load_model(args.model).describe()
    width = max(map(len, fields))
    print_result("\n".join(f"{name:{width}}  {value}" for name, value in fields.items()))
    return 0


def _describe_installation() -> dict[str, str]:
    cameras = {f"camera {index}": name for index, name in list_cameras().items()}
    return {
        "sidelong": _get_version("sidelong"),
        "models": ", ".join(sidelong.list_bundled_models()),
        "instructions": sidelong.get_instruction_set(),
        "cores": str(CPU_COUNT),
        "system": f"{platform.system()} {platform.machine()}",
        "Python": platform.python_version(),
        "OpenCV": cv2.__version__,
        **{name: _get_version("av" if name == "PyAV" else name) for name in _LIBRARIES},
        **{feature: f"{package} {_get_version(package)}" for feature, package in _EXTRAS.items()},
        **(cameras or {"cameras": "none found"}),
    }


def _get_version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"
