"""Diagnose missing dependencies: Python packages, and system libraries that the OpenCV and Qt wheels omit."""

import ctypes
import os
import re
import sys

PACKAGES = (
    "libgl1 libegl1 libglib2.0-0 libfontconfig1 libdbus-1-3 libxkbcommon0 "
    "libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxkbcommon-x11-0 libwayland-cursor0"
)

# By module: those of the extras, and those that a library-only installation omits.
_PYTHON_PACKAGES = {name: name for name in ("av", "distributed", "PyQt6", "torch", "tqdm")}
_PYTHON_PACKAGES |= {"cv2": "opencv-python", "PIL": "pillow", "pillow_heif": "pillow-heif", "yaml": "PyYAML"}
_X11_LIBRARIES = ("xcb-cursor.so.0", "xcb-icccm.so.4", "xcb-keysyms.so.1", "xcb-shape.so.0", "xkbcommon-x11.so.0")


def get_install_hint(error: Exception) -> str | None:
    """Return installation instructions if `error` reports a missing dependency, else None."""
    if isinstance(error, ModuleNotFoundError) and (package := _PYTHON_PACKAGES.get(error.name or "")):
        return f"this needs one more package: pip install {package}"
    if missing := re.search(r"(lib[^\s/:]+): cannot open shared object file", str(error)):
        command = f"sudo apt-get install {PACKAGES}"
        return f"the system library {missing[1]} is missing. On Debian or Ubuntu, install it with:\n  {command}"
    return None


def load_window_libraries() -> None:
    """Raise `OSError` if an X11 library is missing. Qt would abort instead, and name the wrong library."""
    platform = os.environ.get("QT_QPA_PLATFORM") or ("wayland" if os.environ.get("WAYLAND_DISPLAY") else "xcb")
    if sys.platform == "linux" and os.environ.get("DISPLAY") and platform == "xcb":
        for name in _X11_LIBRARIES:
            ctypes.CDLL(f"lib{name}")
