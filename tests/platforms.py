"""Differences between Linux, macOS and Windows that tests must allow for."""

import re
import sys
from pathlib import Path

import pytest

requires_symlinks = pytest.mark.skipif(sys.platform == "win32", reason="symbolic links need a privilege on Windows")


with pytest.raises(FileNotFoundError) as _raised:
    Path(f"{__file__}.missing").stat()
NOT_FOUND_MESSAGE = _raised.value.strerror


def make_legal_name(name):
    """Replace the characters that this platform forbids in a file name. Surrogates stand for undecodable bytes."""
    forbidden = {"win32": '[<>:"|?*\n\udc80-\udcff]', "darwin": "[\udc80-\udcff]"}.get(sys.platform)
    return re.sub(forbidden, "_", name) if forbidden else name
