import io
import json
import os
import re
import zipfile

import numpy as np
import pytest
from random_models import create_random_model, create_random_network, create_random_view, generate_texture

from sidelong import Detector, ModelError, load_model, save_model

MODEL, IMAGE = create_random_model(networks=1), generate_texture(41, 53)
VIEW, NETWORK = "model.levels.1.views.0", "model.levels.2"


def serialize_model(model):
    save_model(model, file := io.BytesIO())
    return file.getvalue()


ARRAYS = dict(np.load(io.BytesIO(serialize_model(MODEL))))


def write_modified_model(path, changes):
    """Write the model with `changes`, keyed by path as its arrays are. A callable maps the old value to the new."""
    arrays, header = dict(ARRAYS), json.loads(ARRAYS["header"].tobytes())
    for name, change in changes.items():
        container, key = (arrays, name) if name in arrays else dict(walk_header(header))[name]
        container[key] = change(container[key]) if callable(change) else change
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    return path


def walk_header(value, name="model"):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield f"{name}.{key}", (value, key)
        yield from walk_header(value[key], f"{name}.{key}")


def detect_with(model):
    return Detector(model, threshold=0, max_roll=180).detect(IMAGE)


@pytest.mark.parametrize("networks", [0, 2])
def test_model_round_trips(tmp_path, networks):
    model, path = create_random_model(networks), tmp_path / "cats.model"
    path.write_bytes(serialize_model(model))
    loaded = load_model(path)
    assert loaded.name == "cats" and serialize_model(loaded) == serialize_model(model)
    assert len(detect_with(model)) and detect_with(str(path)) == detect_with(model)


def test_fortran_order_arrays_are_loaded(tmp_path):
    tables = {name: np.asfortranarray for name, array in ARRAYS.items() if array.ndim > 1}
    assert detect_with(write_modified_model(tmp_path / "fortran.npz", tables)) == detect_with(MODEL)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("format", 3, "has format 3"),
        ("model.window", [16, 22], "multiples of 4"),
        ("model.window", [8, 8], "does not fit the window"),
        ("model.size", 0, "size is 0.0; it must be from 4 to 256"),
        ("model.softness", float("nan"), "softness is nan"),
        ("model.calibration.0", 1e308, r"calibration is 1e\+308; it must be"),
        (f"{VIEW}.removed", 10**400, "removed is 10+; it must be"),
        (f"{VIEW}.parent", 0.9, "of the wrong type"),
        (f"{NETWORK}.mirrors", "false", "of the wrong type"),
        ("model.levels.1.views", lambda views: views * 2, "damaged"),
        ("model.outputs", ["yaw"] * 10**6, "header has over 4 MB"),
        ("model.min_size", 1, "min_size is 1.0; it must be 7 or more"),
        ("model.outputs", ["age"], "output is unknown"),
        ("model.levels", [], "boosted level count is 0"),
        ("model.levels", lambda levels: levels[::-1], "follows a network"),
        ("model.levels.1.views", [], "view count is 0"),
        (f"{VIEW}.parent", 2, "parent is 2; it must be from 0 to 1"),
        (f"{VIEW}.parent", -1, "parent is -1"),
        (f"{VIEW}.zero", 10**6, "zero is 1000000"),
        (f"{VIEW}.blocks", lambda blocks: blocks + np.int8([32, 0, 0]), "channels is .*from 0 to 31"),
        (f"{VIEW}.blocks", lambda blocks: blocks + np.int8([0, 0, 120]), "does not fit the window"),
        (f"{VIEW}.blocks", lambda blocks: blocks[1:], "blocks has the wrong type or shape"),
        (f"{VIEW}.tables", lambda tables: np.full_like(tables, -128), "tables is -128; it must be from -15 to 15"),
        (f"{VIEW}.biases", lambda biases: biases.astype(float), "biases has the wrong type or shape"),
        (f"{VIEW}.mean", lambda mean: mean.astype(object), "damaged"),
        (f"{VIEW}.mean", lambda mean: mean.astype(str), "does not hold numbers"),
        (f"{NETWORK}.patch", [8, 8], "does not fit its input"),
        (f"{NETWORK}.patch", [24, 24], "does not end in"),
        (f"{NETWORK}.layers.0.stride", 0, "stride is 0"),
        (f"{NETWORK}.layers.0.shifts", lambda shifts: shifts + 32, "shifts is .*from 0 to 31"),
        (f"{NETWORK}.units", lambda units: units * np.nan, "units is nan"),
    ],
)
def test_invalid_value_is_rejected(tmp_path, name, change, message):
    with pytest.raises(ModelError, match=rf"odd\.npz: .*{message}"):
        load_model(write_modified_model(tmp_path / "odd.npz", {name: change}))


@pytest.mark.parametrize(
    "content", [b"", b"PK", b"<opencv_storage/>", serialize_model(MODEL)[:-30], serialize_model(MODEL)[900:]], ids=len
)
def test_corrupt_file_is_named(tmp_path, content):
    (path := tmp_path / "broken.npz").write_bytes(content)
    with pytest.raises(ModelError, match=f"^{re.escape(str(path))}: [^\n]+$"):
        load_model(path)


@pytest.mark.parametrize(
    ("compression", "shape", "declared", "message"),
    [
        (zipfile.ZIP_BZIP2, (24, 16), None, "NumPy did not compress it"),
        (zipfile.ZIP_DEFLATED, (10**6, 10**6), None, "damaged"),
        (zipfile.ZIP_DEFLATED, (24, 16), 200, "damaged"),
        (zipfile.ZIP_DEFLATED, (24, 16), 1 << 28, "unpacks to over 256 MB"),
    ],
)
def test_decompression_is_limited_to_declared_size(tmp_path, compression, shape, declared, message):
    np.savez(path := tmp_path / "odd.npz", **{name: array for name, array in ARRAYS.items() if name != f"{VIEW}.mean"})
    with zipfile.ZipFile(path, "a", compression) as archive:
        with archive.open(f"{VIEW}.mean.npy", "w") as member:
            np.lib.format.write_array_header_1_0(member, {"descr": "|u1", "fortran_order": False, "shape": shape})
            member.write(bytes(24 * 16))
        archive.infolist()[-1].file_size = declared or archive.infolist()[-1].file_size
    with pytest.raises(ModelError, match=rf"odd\.npz: .*{message}"):
        load_model(path)


def test_excessive_computation_is_rejected():
    with pytest.raises(ModelError, match="over 100,000,000 multiply-adds"):
        create_random_network(np.random.default_rng(0), (128, 128), ((16, 4, 1), (16, 8, 1), (16, 4, 4)))
    with pytest.raises(ModelError, match="over 200,000 classifiers"):
        create_random_view(np.random.default_rng(0), 25_001)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("name", ["pipe.npz", "pipe.xml"])
def test_pipe_is_rejected_without_opening(tmp_path, name):
    os.mkfifo(tmp_path / name)
    with pytest.raises(ModelError, match=f"{name}: .*a pipe or a device"):
        load_model(tmp_path / name)


@pytest.mark.parametrize(("name", "megabytes"), [("huge.npz", 256), ("huge.xml", 32)])
def test_oversized_file_is_rejected_without_reading(tmp_path, name, megabytes):
    with (tmp_path / name).open("wb") as file:
        file.truncate((megabytes << 20) + 1)
    with pytest.raises(ModelError, match=f"{name}: .*is over the limit of {megabytes} MB"):
        load_model(tmp_path / name)


def test_missing_file_error_lists_bundled_models(tmp_path):
    with pytest.raises(ModelError, match=r"nothing\.npz: no such file.*floatboost"):
        load_model(tmp_path / "nothing.npz")
    with pytest.raises(ModelError, match=re.escape(str(tmp_path))):
        load_model(tmp_path)


def test_every_accepted_corrupt_model_runs(tmp_path):
    rng, accepted_count = np.random.default_rng(0), 0
    values = [-1, 0, 1, 2, 4, 16, 0.01, 127, 128, 360, 2**31, -(2**63), 1e30, 1e308, -1e308, None, "", [], True]

    def corrupt_value(old):
        if not isinstance(old, np.ndarray):
            return values[rng.integers(len(values))]
        corrupt = old.copy().reshape(-1).view(np.uint8)
        corrupt[rng.integers(len(corrupt), size=2)] = rng.choice([0, 3, 127, 128, 255], 2)
        return corrupt.view(old.dtype).reshape(old.shape)

    for name, _ in list(walk_header(json.loads(ARRAYS["header"].tobytes()))) * 3:
        try:
            model = load_model(write_modified_model(tmp_path / "odd.npz", {name: corrupt_value}))
        except ModelError as error:
            assert "odd.npz" in str(error)
            continue
        faces, accepted_count = detect_with(model), accepted_count + 1
        assert ((faces.score >= 0) & (faces.score <= 1)).all() and np.isfinite(faces.xyxy).all(), name
        assert model.describe() and model.summarize_views()
    assert accepted_count > 50
