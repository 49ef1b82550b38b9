"""Model files: an `.npz` archive with a format version, a JSON header, and the arrays that the header names.

A classic cascade can also be stored in OpenCV's XML.
"""

import hashlib
import io
import json
import math
import os
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import IO, Any, Union, get_args, get_origin, get_type_hints
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np

from sidelong.classic.stages import Stages
from sidelong.errors import ModelError
from sidelong.kernels.jit import Array
from sidelong.model.file_keys import FILE_KEYS
from sidelong.model.schema import BoostedLevel, Model
from sidelong.model.validation import require, require_range
from sidelong.validation import check_regular_file
lazy from sidelong.classic.xml_format import read_cascade, write_cascade

FORMAT_VERSION = 2
MAX_MODEL_BYTES = 256 << 20  # uncompressed
_MAX_HEADER_BYTES = 4 << 20  # twice what the maximum view count needs; parsed JSON takes many times its size
_MAX_NUMBER = 1e9  # in the header, so that no product overflows
_BUNDLED_MODELS = ("hybrid", "thorough", "floatboost", "viola-jones")
_XML_MIDPOINT_HITS = 8  # a box from an XML cascade scores 0.5 with this many hits

_get_field_types = cache(get_type_hints)


def list_bundled_models() -> list[str]:
    """Return the names of the bundled models, the default first."""
    return [name for name in _BUNDLED_MODELS if files("sidelong.models").joinpath(f"{name}.npz").is_file()]


def load_model(model: Model | str | os.PathLike[str] | None = None) -> Model:
    """Load a model.

    Args:
        model: A bundled model's name, the path of a model file or of an XML cascade, or a `Model`, which is returned
            as it is. `None` selects the default, `hybrid`.

    Raises:
        ModelError: The file is missing or invalid. The message names the file and the cause.
    """
    if isinstance(model, Model):
        return model
    if model is None or model in _BUNDLED_MODELS:
        return _load_bundled(model or list_bundled_models()[0])
    path = Path(model)
    return _load_xml(path) if path.suffix.lower() == ".xml" else _load_npz(path)


def save_model(model: Model, file: IO[bytes]) -> None:
    """Write `model` to `file`, which is open for binary writing."""
    arrays: dict[str, Any] = {}
    header = json.dumps(_serialize_value(model, "model", arrays))
    np.savez_compressed(file, format=FORMAT_VERSION, header=np.frombuffer(header.encode(), np.uint8), **arrays)


def hash_model(model: Model) -> str:
    """Return the SHA-256, in hexadecimal, of the values that `save_model` writes."""
    arrays: dict[str, Array] = {}
    header = json.dumps(_serialize_value(model, "model", arrays))
    return hashlib.sha256(b"".join([header.encode(), *(array.tobytes() for array in arrays.values())])).hexdigest()


def save_xml(model: Model, file: IO[bytes]) -> None:
    """Write a classic cascade to `file`, which is open for binary writing, for OpenCV 4 or `CascadeClassifier`.

    Raises:
        ModelError: OpenCV's format cannot represent `model`.
    """
    view, *other_views = model.boosted_levels[0].views
    if other_views or not isinstance(view, Stages):
        raise ModelError("OpenCV's format holds only one cascade of rectangles")
    write_cascade(view, file)


def _load_xml(path: Path) -> Model:
    """The file has no defaults and no calibration, so a box is the whole window, scored by its hit count."""
    view = read_cascade(path)
    object_size = math.sqrt(math.prod(view.window))
    return Model(
        view.window,
        object_size,
        scales_per_octave=4,
        min_size=max(object_size, 24.0),
        max_roll=0.0,
        threshold=0.5,
        small_scale_penalty=0.0,
        merge_temperature=1.0,
        calibration=(2.0, -2 * math.log(_XML_MIDPOINT_HITS), 0.0),
        outputs=(),
        levels=(BoostedLevel((view,)),),
        name=path.stem,
    )


@cache
def _load_bundled(name: str) -> Model:
    return _load_npz(Path(str(files("sidelong.models") / f"{name}.npz")))


class _ArrayReader:
    """Reads an `.npz` archive. Unlike `np.load`, it decompresses no more than the sizes that the archive declares."""

    def __init__(self, archive: ZipFile) -> None:
        entries = archive.infolist()
        total_bytes = sum(entry.file_size for entry in entries)
        require(total_bytes <= MAX_MODEL_BYTES, f"it unpacks to over {MAX_MODEL_BYTES >> 20} MB")
        require({entry.compress_type for entry in entries} <= {ZIP_STORED, ZIP_DEFLATED}, "NumPy did not compress it")
        self._archive, self._unread_entries = archive, {entry.filename: entry for entry in entries}

    def pop_array(self, name: str, max_bytes: int = MAX_MODEL_BYTES) -> Array:
        """Each array can be read once, as a header could otherwise exhaust the memory with copies."""
        entry = self._unread_entries.pop(f"{name}.npy")
        require(entry.file_size <= max_bytes, f"its {name} has over {max_bytes >> 20} MB")
        with self._archive.open(entry) as member:
            array = np.lib.format.read_array(io.BytesIO(member.read(entry.file_size)))
        require(array.dtype.kind in "biuf", f"an array of dtype {array.dtype.name} does not hold numbers")
        return np.asarray(array, order="C")  # kernels use flat indexes


def _load_npz(path: Path) -> Model:
    try:
        check_regular_file(path, MAX_MODEL_BYTES, f"{MAX_MODEL_BYTES >> 20} MB")
        with ZipFile(path) as archive:
            reader = _ArrayReader(archive)
            if (version := int(reader.pop_array("format"))) not in range(1, FORMAT_VERSION + 1):
                raise ModelError(f"it has format {version}, and this version of Sidelong reads 1 to {FORMAT_VERSION}")
            header = json.loads(reader.pop_array("header", _MAX_HEADER_BYTES).tobytes())
            if version == 1:  # it has no class name, and only models of faces were given landmarks or a yaw
                header |= {"dense": [], "class": "face" if {"landmarks", "yaw"} & set(header["outputs"]) else "object"}
            return _deserialize_value(Model, header, "model", reader, name=path.stem)
    except FileNotFoundError:
        raise ModelError(f"{path}: no such file, nor a bundled model ({', '.join(list_bundled_models())})") from None
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror or error}") from None
    except ModelError as error:
        raise ModelError(f"{path}: not a usable model: {error}") from None
    except Exception as error:  # zipfile, zlib, NumPy and json each raise their own types
        raise ModelError(f"{path}: not a Sidelong model, or a damaged one") from error


def _serialize_value(value: Any, key_path: str, arrays: dict[str, Array]) -> Any:
    """Convert `value` to JSON types. Each array is added to `arrays`, and replaced by its `key_path`."""
    if isinstance(value, np.ndarray):
        arrays[key_path] = np.ascontiguousarray(value)
        return key_path
    if type(value) in FILE_KEYS:
        type_name, fields = FILE_KEYS[type(value)]
        return {"type": type_name} | {
            key: _serialize_value(getattr(value, field), f"{key_path}.{key}", arrays) for key, field in fields.items()
        }
    if isinstance(value, tuple):
        return [_serialize_value(element, f"{key_path}.{index}", arrays) for index, element in enumerate(value)]
    return value


def _deserialize_value(hint: Any, value: Any, key: str, reader: _ArrayReader, **extra_fields: Any) -> Any:
    """Convert the JSON `value` of `key` to the type `hint`."""
    if hint is Array:
        return reader.pop_array(value)
    if isinstance(hint, Union):  # type: ignore[arg-type]
        hint = {FILE_KEYS[option][0]: option for option in get_args(hint)}[value["type"]]
    if hint in FILE_KEYS:
        hints, fields = _get_field_types(hint), FILE_KEYS[hint][1]
        arguments = {field: _deserialize_value(hints[field], value[k], k, reader) for k, field in fields.items()}
        return hint(**arguments, **extra_fields)
    if get_origin(hint) is tuple:
        element_hints = get_args(hint)[:1] * len(value) if get_args(hint)[-1] is ... else get_args(hint)
        return tuple(_deserialize_value(*pair, key, reader) for pair in zip(element_hints, value, strict=True))
    is_valid = type(value) is hint or (hint, type(value)) == (float, int)
    require(is_valid, f"{key} is of the wrong type, {type(value).__name__}; it must be {hint.__name__}")
    if hint is not str:
        require_range(key, value, -_MAX_NUMBER, _MAX_NUMBER)
    return hint(value)
