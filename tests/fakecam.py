"""Build and control the simulated camera of `fakecam.c`."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np

AVAILABLE = sys.platform == "linux" and shutil.which("cc") is not None
STATE_CODES = {
    "working": "",
    "unplugged": "u",
    "stalled": "s",
    "busy": "b",
    "forbidden": "f",
    "covered": "c",
    "repeating": "r",
}


class FakeCamera:
    """A V4L2 camera for processes started with `environment`. Its control files are in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def build(self) -> None:
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", self.directory / "fakecam.so", source, "-ldl"], check=True)

    @property
    def environment(self) -> dict[str, str]:
        return os.environ | {
            "LD_PRELOAD": str(self.directory / "fakecam.so"),
            "FAKECAM_CTL": str(self.directory / "state"),
            "FAKECAM_FRAMES": str(self.directory / "frames.yuyv"),
        }

    def set_device_state(self, state: str) -> None:
        self._write_file("state", STATE_CODES[state].encode())

    def set_frames(self, *images: np.ndarray) -> None:
        """Loop over the BGR `images`, resized to 640 × 480."""
        frames = (cv2.cvtColor(cv2.resize(image, (640, 480)), cv2.COLOR_BGR2YUV_YUY2) for image in images)
        self._write_file("frames.yuyv", b"".join(frame.tobytes() for frame in frames))

    def _write_file(self, name: str, content: bytes) -> None:
        temporary_path = self.directory / "temporary_path"
        temporary_path.write_bytes(content)
        temporary_path.replace(self.directory / name)


def measure_frame_age(image: np.ndarray) -> int:
    """Return the milliseconds since `image` was captured, from the timestamp in its top rows."""
    block_width = image.shape[1] // 20
    timestamp = sum(1 << bit for bit in range(20) if image[8, bit * block_width + block_width // 2, 1] > 128)
    return (int(time.monotonic() * 1000) - timestamp) % (1 << 20)
