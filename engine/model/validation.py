"""The limits of a model, and the checks that raise `ModelError`.

Kernels check no bounds, so each part of a model validates every value that becomes an index. Messages name the keys
of the model file.
"""

from functools import partial

from sidelong.errors import ModelError
from sidelong.kernels.jit import Array
from sidelong.validation import check_range

MAX_WINDOW = 128  # pixels a side, of a boosted window or a network's patch
MAX_VIEWS = 256
MAX_LEVELS = 16
MAX_CHANNELS = 1024
MAX_LAYERS = 32
MAX_DENSE_NETWORKS = 2
MAX_DENSE_MULTIPLY_ADDS = 50_000  # per input pixel
MAX_CLASS_NAME_LENGTH = 100
MAX_MULTIPLY_ADDS = 100_000_000  # per pass: weights are shared across pixels, so a small file could take hours

require_range = partial(check_range, error=ModelError)


def require(condition: object, message: str) -> None:
    """Raise `ModelError(message)` unless `condition` is true."""
    if not condition:
        raise ModelError(message)


def require_array(name: str, array: Array, dtype: type, *shape: int | None) -> None:
    """Require this dtype and shape. `None` matches any length."""
    matches = array.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
    if not (matches and array.dtype == dtype):
        expected = f"{dtype.__name__} {shape}".replace("None", "any")
        raise ModelError(f"{name} has the wrong type or shape: {array.dtype} {array.shape}; it must be {expected}")


def require_values(name: str, array: Array, low: float, high: float) -> None:
    """Require every element of `array` to be in [`low`, `high`]."""
    for value in (array.min(), array.max()) if array.size else ():
        require_range(f"a value of {name}", value.item(), low, high)


def check_class_name(name: str, error: type[Exception] = ModelError) -> None:
    """Raise `error` unless `name` is one short line of text."""
    if not (0 < len(name) <= MAX_CLASS_NAME_LENGTH and name.isprintable()):
        raise error(f"class must have 1 to {MAX_CLASS_NAME_LENGTH} printable characters, got {name[:120]!r}")
