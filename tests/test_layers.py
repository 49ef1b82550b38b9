"""The imports allowed between layers."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import sidelong
import sidelong.training

ROOT = Path(__file__).parents[1]
# Each package may import those before it, and none after it.
APP_LAYERS = ["sources", "masks", "pipeline", "sinks", "datasets", "batch", "session", "gui", "commands"]
ENGINE_LAYERS = ["kernels", "model", "proposers", "pipeline", "detector", "tracker", "training"]


def walk_nodes(package):
    paths = [*(ROOT / package).rglob("*.py"), *ROOT.glob(f"{package}.py")]
    assert paths
    return [(path, node) for path in sorted(paths) for node in ast.walk(ast.parse(path.read_bytes()))]


def list_imports(package):
    """Yield the path and the full imported name of each import, including lazy and local ones."""
    for path, node in walk_nodes(package):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((path.relative_to(ROOT).as_posix(), prefix + alias.name) for alias in node.names)


def is_within(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def list_loaded_modules(program):
    command = [sys.executable, "-c", f"{program}; import sys; print(*sys.modules)"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


@pytest.mark.parametrize(
    ("package", "allowed"),
    [
        ("engine/kernels", ["numba", "llvmlite", "numpy", "sidelong.kernels", "sidelong.atomic_files"]),
        ("engine", ["numba", "llvmlite", "numpy", "cv2", "torch", "sidelong"]),
    ],
)
def test_engine_imports_only_allowed_libraries(package, allowed):
    allowed = [*sys.stdlib_module_names, *allowed]
    assert [(path, name) for path, name in list_imports(package) if not is_within(name, allowed)] == []


@pytest.mark.parametrize(
    ("package", "forbidden", "exempt_paths"),
    [
        ("engine", ["sidelong.app"], "engine/__main__.py"),
        ("engine", ["torch", "sidelong.training"], "engine/training/"),
        ("app", ["PyQt6"], ("app/gui/", "app/libraries.py")),
        *(
            (f"{root}/{layer}", [f"{prefix}.{higher}" for higher in layers[index + 1 :]], ())
            for root, prefix, layers in [("app", "sidelong.app", APP_LAYERS), ("engine", "sidelong", ENGINE_LAYERS)]
            for index, layer in enumerate(layers[:-1])
        ),
    ],
)
def test_layer_does_not_import_higher_layers(package, forbidden, exempt_paths):
    imports = [(path, name) for path, name in list_imports(package) if not path.startswith(exempt_paths)]
    assert [(path, name) for path, name in imports if is_within(name, forbidden)] == []


def test_app_imports_only_engine_exports():
    exported = [f"{package.__name__}.{name}" for package in (sidelong, sidelong.training) for name in package.__all__]
    allowed = [*exported, "sidelong.app", "sidelong.assets", "sidelong.models"]
    imports = [(path, name) for path, name in list_imports("app") if name.startswith("sidelong.")]
    assert [(path, name) for path, name in imports if not is_within(name, allowed)] == []


def test_engine_neither_prints_nor_reads_images():
    calls = {ast.unparse(node.func) for _, node in walk_nodes("engine") if isinstance(node, ast.Call)}
    assert not calls & {"print", "cv2.imread", "cv2.imwrite", "cv2.imdecode", "cv2.VideoCapture", "cv2.imshow"}


def test_importing_the_package_loads_no_native_library():
    assert not {"numpy", "numba", "cv2"} & list_loaded_modules("import sidelong; sidelong.ModelError")


def test_using_the_library_loads_neither_qt_nor_pyav():
    modules = list_loaded_modules("import sidelong.training; from sidelong import *; Detector()")
    assert "sidelong.detector" in modules and not {"PyQt6", "av", "torch", "sidelong.app"} & modules
