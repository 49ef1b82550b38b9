"""The disk cache of compiled kernels, in the directory that Numba selects."""

import hashlib
import pickle
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from sidelong.atomic_files import write_atomically

_DIGEST_SIZE = hashlib.sha256().digest_size


class KernelCache(FunctionCache):
    """A checksummed file for each signature and CPU, and no index.

    Numba's own cache runs corrupt machine code, misses an edit to a callee in another file, and can give one signature
    the code of another when two processes save concurrently.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached kernel for `signature`, or None if its file is missing, stale or corrupt."""
        # Numba's method first imports the whole compiler, which takes longer than the rest of start-up.
        with suppress(OSError):
            stored = self._get_path(signature, context.codegen()).read_bytes()
            if stored[:_DIGEST_SIZE] == self._compute_digest(stored[_DIGEST_SIZE:]):
                return self._impl.rebuild(context, pickle.loads(stored[_DIGEST_SIZE:]))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Write the compiled `result` for `signature`. An unwritable cache directory is ignored."""
        if self._impl.check_cachable(result):
            code = dumps(self._impl.reduce(result))
            with suppress(OSError), write_atomically(self._get_path(signature, result.codegen)) as file:
                file.write(self._compute_digest(code) + code)

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        variant = hashlib.sha256(repr((signature, codegen.magic_tuple())).encode()).hexdigest()[:16]
        return Path(self.cache_path, f"{self._impl.filename_base}.{variant}.kernel")

    def _compute_digest(self, code: bytes) -> bytes:
        """Hash `code` with the sources and the compiler versions that produced it."""
        inputs = self._impl.locator.get_source_stamp(), _hash_kernel_sources(), numba.__version__, llvmlite.__version__
        return hashlib.sha256(repr(inputs).encode() + code).digest()


@cache
def _hash_kernel_sources() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
