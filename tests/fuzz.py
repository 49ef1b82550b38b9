"""A mutation fuzzer: corrupt a valid file, read it, and run whatever the reader accepts. It is run by hand:

    NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=/tmp/checked python tests/fuzz.py READER /tmp/fuzz [ITERATIONS [SEED]]

READER is model, cascade, recipe, csv, coco, voc, yolo or opencv. Each distinct failure is printed once, and its input
is kept in the output directory. The first run also compiles the kernels.
"""

import io
import json
import os
import random
import re
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
from classic_cascades import CASCADE_KINDS, make_random_cascade, write_xml_file
from random_models import create_random_model, generate_texture
from synthetic_signs import make_sign_scene

from app.commands import test_train as recipes
from app.datasets import test_labels as labels
from engine.classic import test_xml_format as cascades
from sidelong import (
    CascadeClassifier,
    Detector,
    ModelError,
    Tracker,
    TrainingError,
    blur,
    crops,
    draw,
    load_model,
    save_model,
)
from sidelong.app.commands.train import _read_recipe, load_example
from sidelong.app.errors import MediaError
from sidelong.training import Example, parse_recipe, train_model
from sidelong.training.dataset import build_dataset

NUMBERS = [*range(-4, 21), 0.01, 0.5, 90, 127, 128, -128, 180, 255, 256, 360, 1e3, 32_000, 1e9, 2**31 - 1, -(2**31)]
NUMBERS += [1e-30, -1e9, 2**63, 1e30, 1e308, -1e308, float("nan"), float("inf")]
NON_NUMBERS = [None, "", "7", "a\nb", [], {}, [[]], True, 10**400]
IMAGE, SCENES = generate_texture(37, 43), [Example(*make_sign_scene(seed), np.zeros(2, bool)) for seed in range(4)]
LABEL_DATASETS = {
    "csv": list(labels.CSV_VARIANTS),
    "coco": ["roboflow coco"],
    "voc": ["labelimg voc"],
    "yolo": ["labelimg yolo", "ultralytics", "roboflow yolo"],
    "opencv": ["opencv"],
}
counts = Counter()


def run_model(path):
    model = load_model(path)
    detector = Detector(model, min_size=model.min_supported_size, threshold=0, max_roll=180, threads=1)
    tracker = Tracker(Detector(model, threshold=0, threads=1))
    tracked = [tracker.update(np.roll(IMAGE, step, 1), step / 30) for step in range(3)]
    for faces in detector.detect(IMAGE), detector.inspect(IMAGE[:19]).faces, *tracked:
        assert all(np.isfinite(column).all() for column in vars(faces).values() if column is not None)
        assert ((faces.score >= 0) & (faces.score <= 1)).all()
        subset = faces[np.arange(len(faces)) < 3]
        assert draw(IMAGE, subset).size and blur(IMAGE, subset).size and len(crops(IMAGE, subset, 8)) == len(subset)
    assert max(map(len, model.describe().values())) < 200 and model.summarize_views()


def run_cascade(path):
    for min_neighbors in 0, 2:
        assert np.isfinite(
            CascadeClassifier(path).detectMultiScale3(IMAGE, 1.3, min_neighbors, 0, None, None, True)[2]
        ).all()
    run_model(path)


def run_labels(directory, label, _):
    images = labels.read_labels(directory, label)
    assert all(np.isfinite(image.xyxy).all() for image in images)
    with suppress(TrainingError):
        build_dataset([load_example(image) for image in images[:2] for _ in range(3)], parse_recipe(recipes.TINY))


def run_recipe(path):
    recipe = _read_recipe(str(path))
    levels = [replace(level, stage_lengths=(min(level.stage_lengths[0], 8),) * 2) for level in recipe.levels]
    levels = [replace(level, sample_count=64, feature_count=50) for level in levels]
    networks = [replace(network, sample_count=256, round_count=1) for network in recipe.networks]
    train_once(replace(recipe, levels=tuple(levels), networks=tuple(networks)))


@cache
def train_once(recipe):
    counts["trained"] += 1
    with tempfile.TemporaryDirectory() as directory, suppress(TrainingError):
        Path("trained.npz").write_bytes(serialize_model(train_model(recipe, SCENES, Path(directory), Mock(), 1)[0]))
        run_model("trained.npz")


def list_slots(container):
    """Yield (container, key) for each value nested in a JSON container."""
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        yield container, key
        yield from list_slots(value) if isinstance(value, dict | list) else ()


def serialize_model(model):
    save_model(model, file := io.BytesIO())
    return file.getvalue()


def mutate_model(content, rng):
    """Change one header value or one array, and keep the zip container valid."""
    arrays = dict(np.load(io.BytesIO(content)))
    header = json.loads(arrays.pop("header").tobytes())
    container, key = rng.choice([*list_slots(header), *((arrays, name) for name in arrays)])
    if container is arrays:
        arrays[key] = mutate_array(arrays[key], rng)
    elif isinstance(old := container[key], list) and old:
        container[key] = rng.choice([old[1:], old[::-1], old + old[-1:]])
    else:
        container[key] = rng.choice(NUMBERS + NON_NUMBERS)
    np.savez(file := io.BytesIO(), **arrays, header=np.frombuffer(json.dumps(header).encode(), np.uint8))
    return file.getvalue()


def mutate_array(array, rng):
    with warnings.catch_warnings(action="ignore"):
        if rng.random() < 0.2 or not array.size:
            return rng.choice([array[1:], array[:0], array.T, array[None], array.repeat(2, 0), array.astype(">f4")])
        array, number = array.copy(), np.array(float(rng.choice(NUMBERS))).astype(array.dtype)
    array.flat[rng.choice([slice(None), rng.randrange(array.size)])] = number
    return array


def mutate_text(content, rng):
    """Replace a number, which keeps the syntax valid; or delete, duplicate or overwrite a subset bytes."""
    if rng.random() < 0.6 and (numbers := list(re.finditer(rb"-?\d[\d.e+-]*", content))):
        start, end = rng.choice(numbers).span()
        return content[:start] + json.dumps(rng.choice(NUMBERS * 3 + NON_NUMBERS)).encode() + content[end:]
    start = rng.randint(0, len(content))
    end = start + rng.choice([1, 2, 8, 40])
    return content[:start] + rng.choice([b"", content[start:end] * 2, rng.randbytes(1)]) + content[end:]


def generate_seeds(reader):
    """Yield the path, the valid content and the runner of each seed file."""
    if reader in LABEL_DATASETS:
        for kind in LABEL_DATASETS[reader]:
            directory, files, _ = labels.DATASETS[kind]
            labels.write_dataset(Path(kind), directory, files)
            run = partial(run_labels, kind, "cat" if "cat" in str(files).lower() else None)
            names = [name for name in files if name not in ("README.txt", "cascade.xml")]
            yield from ((Path(kind, name), files[name].encode(), run) for name in names)
    elif reader == "recipe":
        full_recipe = Path(__file__).with_name("format-1") / "recipe.toml"
        texts = recipes.TINY, recipes.TINY.rpartition("[[level]]")[0] + 'family = "apart"', full_recipe.read_text()
        yield from ((Path("a.toml"), text.encode(), run_recipe) for text in texts)
    else:
        files = [write_xml_file(make_random_cascade(k, stages=(1, 2)), Path(f"{k}.xml")) for k in CASCADE_KINDS]
        if reader == "cascade":
            texts = cascades.NEW.encode(), cascades.OLD.encode(), *(path.read_bytes() for path in files)
            yield from ((Path("a.xml"), text, run_cascade) for text in texts)
        else:
            originals = *map(create_random_model, (0, 1, 2, 2)), *map(load_model, files)
            yield from ((Path("a.npz"), serialize_model(model), run_model) for model in originals)


def check_input(path, run):
    try:
        with warnings.catch_warnings(action="error"):
            run(path)
        counts["accepted"] += 1
    except (ModelError, MediaError) as error:
        assert re.fullmatch(rf"[^\n]*{path.parts[0]}[^\n]*: [^\n]{{1,2000}}", str(error)), str(error)[:200]
        counts["rejected"] += 1


def main(reader, output_directory, iteration_count=2000, seed=0):
    Path(output_directory, reader).mkdir(parents=True, exist_ok=True)
    os.chdir(Path(output_directory, reader))
    samples, rng = list(generate_seeds(reader)), random.Random(int(seed))
    for path, original, run in rng.choices(samples, k=int(iteration_count)):
        content = original
        for _ in range(rng.randint(1, 3)):
            content = (mutate_model if reader == "model" else mutate_text)(content, rng)
        path.write_bytes(content)
        try:
            check_input(path, run)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            counts[name := f"failure-{Path(frame.filename).stem}-{frame.lineno}-{type(error).__name__}"] += 1
            if counts[name] == 1:
                traceback.print_exc(-4)
                Path(name + path.suffix).write_bytes(content)
        path.write_bytes(original)  # other seeds share its data set
    print(dict(counts))
    return any(name.startswith("failure") for name in counts)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
