"""Camera enumeration and capture through OpenCV."""

import ctypes
import math
import os
import sys
import time
from collections import Counter
from collections.abc import Generator
from typing import NamedTuple

import cv2
import numpy as np

from sidelong.app.errors import MediaError
from sidelong.app.sources.frame import Image

type Resolution = tuple[int, int]

RESOLUTIONS: list[Resolution] = [(320, 240), (640, 480), (1280, 720), (1920, 1080), (3840, 2160)]
STALL_TIMEOUT = 3.5  # seconds without a frame; AVFoundation fails a read after 1 s, even while a camera starts
PERMISSION_TIMEOUT = 120.0  # seconds for the user to answer the macOS permission dialog
FREEZE_TIMEOUT = 2.0  # seconds of identical frames, which sensor noise rules out

_MAX_IMMEDIATE_FAILURES = 3  # a corrupt JPEG fails one read; a lost device fails them all
_IMMEDIATE_FAILURE_SECONDS = 0.5
# With CAP_ANY, OpenCV tries each backend in turn, and each numbers the devices differently.
_BACKENDS = {"linux": [cv2.CAP_V4L2], "win32": [cv2.CAP_MSMF, cv2.CAP_DSHOW], "darwin": [cv2.CAP_AVFOUNDATION]}
_PLATFORM = sys.platform

os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", "4")  # the default of 10 s delays the report of a stall


class CaptureMode(NamedTuple):
    """The format that a camera delivers, which may differ from the one requested."""

    width: int
    height: int
    frame_rate: float
    fourcc: str

    def __str__(self) -> str:
        rate = f" at {self.frame_rate:.3g} frames/s" if self.frame_rate > 0 else ""
        return f"{self.width} × {self.height}{rate}" + (f", {self.fourcc}" if self.fourcc else "")


class _Device(NamedTuple):
    name: str
    backend: int
    backend_index: int


def list_cameras() -> dict[int, str]:
    """Return each camera's name by index, without starting a capture."""
    return {index: device.name for index, device in _enumerate_devices().items()}


class Camera:
    """A camera that is open only while `read_images` runs. Construct it on the main thread.

    Attributes:
        index: A key of `list_cameras()`.
        size: The width and height to request, or `None` for the default. It may change while `read_images` runs.
        mode: The format obtained, or `None` before the first frame.
    """

    def __init__(self, index: int, size: Resolution | None = None) -> None:
        self.index = index
        self.size = size
        self.mode: CaptureMode | None = None
        self.name = list_cameras().get(index) or f"Camera {index}"
        self._last_sample: Image = np.empty(0, np.uint8)
        self._freeze_deadline = math.inf
        if _PLATFORM == "darwin" and "OPENCV_AVFOUNDATION_SKIP_AUTH" not in os.environ and _is_permission_pending():
            cv2.VideoCapture(0, cv2.CAP_AVFOUNDATION).release()  # only the main thread can show the permission dialog
            os.environ["OPENCV_AVFOUNDATION_SKIP_AUTH"] = "1"

    def read_images(self) -> Generator[Image]:
        """Yield BGR images of shape (height, width, 3) indefinitely.

        Raises:
            MediaError: The camera is absent, busy, forbidden or stalled.
        """
        cv2.utils.logging.setLogLevel(2)  # errors only: its warnings would repeat ours at each retry
        deadline = time.monotonic() + PERMISSION_TIMEOUT
        while _PLATFORM == "darwin" and _is_permission_pending() and time.monotonic() < deadline:
            time.sleep(0.1)  # opening fails while the dialog is up
        while True:
            size = self.size
            capture = self._open_capture(size)
            try:
                image = self._read_image(capture)
                self.mode = _query_mode(capture, image)
                while size == self.size and not self._detect_freeze(image):
                    yield image
                    image = self._read_image(capture)
            finally:
                capture.release()

    def _find_device(self) -> _Device | None:
        """Outside Linux, unplugging a camera renumbers the others, so a camera that has delivered is found by name."""
        devices = _enumerate_devices()
        device = devices.get(self.index)
        if self.mode and _PLATFORM != "linux" and not (device and device.name == self.name):
            return next((device for device in devices.values() if device.name == self.name), None)
        return device

    def _open_capture(self, size: Resolution | None) -> cv2.VideoCapture:
        device = self._find_device()
        if not (device and (capture := cv2.VideoCapture(device.backend_index, device.backend)).isOpened()):
            raise MediaError(self.name, self._diagnose_failure())
        self.name = device.name
        # Large raw frames exceed USB's bandwidth. DirectShow resets the format with the size, so it comes last there.
        format_request = [(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))]
        size_request = [(cv2.CAP_PROP_FRAME_WIDTH, size[0]), (cv2.CAP_PROP_FRAME_HEIGHT, size[1])] if size else []
        requests = size_request + format_request if device.backend == cv2.CAP_DSHOW else format_request + size_request
        for property_id, value in requests:
            capture.set(property_id, value)
        return capture

    def _read_image(self, capture: cv2.VideoCapture) -> Image:
        deadline, immediate_failure_count = time.monotonic() + STALL_TIMEOUT, 0
        while immediate_failure_count < _MAX_IMMEDIATE_FAILURES:
            start_time = time.monotonic()
            succeeded, image = capture.read()
            if succeeded:
                return np.asarray(image, np.uint8)
            if (now := time.monotonic()) > deadline:
                is_present = self._find_device() is not None
                raise MediaError(self.name, "stalled, and sends no frames" if is_present else self._diagnose_failure())
            immediate_failure_count += now - start_time < _IMMEDIATE_FAILURE_SECONDS
        raise MediaError(self.name, self._diagnose_failure())

    def _detect_freeze(self, image: Image) -> bool:
        """Return whether `image` has repeated for `FREEZE_TIMEOUT`, as it does with some drivers after unplugging.

        True only once per repeated image, since a covered lens or a virtual camera also repeats frames.
        """
        now = time.monotonic()
        sample = image[::8, ::32]
        if not np.array_equal(sample, self._last_sample):
            self._last_sample, self._freeze_deadline = sample.copy(), now + FREEZE_TIMEOUT
        elif now > self._freeze_deadline:
            self._freeze_deadline = math.inf
            return True
        return False

    def _diagnose_failure(self) -> str:
        """Return the cause of a failed open or read, which OpenCV does not report."""
        absent, is_listed = "unplugged" if self.mode else "not connected", self._find_device() is not None
        if _PLATFORM != "linux":
            return "busy in another program, or forbidden by the privacy settings" if is_listed else absent
        if isinstance(error := _probe_device(self.index), PermissionError):
            return f"forbidden: no permission to open {error.filename} (is your user in the group 'video'?)"
        if error:
            return absent
        return "busy in another program" if is_listed else f"/dev/video{self.index} is not a camera"


def _enumerate_devices() -> dict[int, _Device]:
    """On Windows, the cameras that only DirectShow has, as most virtual ones, follow those of Media Foundation."""
    primary_backend, *other_backends = _BACKENDS.get(_PLATFORM, [cv2.CAP_ANY])
    devices = {device.backend_index: device for device in _query_backend(primary_backend)}
    unmatched_names = Counter(device.name for device in devices.values())
    for backend in other_backends:
        for device in _query_backend(backend):
            unmatched_names[device.name] -= 1
            if unmatched_names[device.name] < 0:
                devices[max(devices, default=-1) + 1] = device
    if _PLATFORM == "linux":  # OpenCV omits devices that it may not open. Listing them lets the user see that error.
        forbidden = (i for i in range(64) if isinstance(_probe_device(i), PermissionError))
        devices = devices or {index: _Device(f"Camera {index}", primary_backend, index) for index in forbidden}
    return devices


def _query_backend(backend: int) -> list[_Device]:
    devices = cv2.videoio_registry.enumerateDevices(backend)
    return [_Device(device.cam_name or f"Camera {device.cam_idx}", backend, device.cam_idx) for device in devices]


def _is_permission_pending() -> bool:
    """Return whether macOS has yet to grant or deny camera access. OpenCV does not expose this status."""
    library = ctypes.CDLL("/System/Library/Frameworks/AVFoundation.framework/AVFoundation")  # links to libobjc
    look_up = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
    send_message = ctypes.CFUNCTYPE(ctypes.c_long, *[ctypes.c_void_p] * 3)(("objc_msgSend", library))
    device_class = look_up(("objc_getClass", library))(b"AVCaptureDevice")
    selector = look_up(("sel_registerName", library))(b"authorizationStatusForMediaType:")
    return send_message(device_class, selector, ctypes.c_void_p.in_dll(library, "AVMediaTypeVideo")) == 0


def _probe_device(index: int) -> OSError | None:
    """Return the error from opening the V4L2 device `index`, if any."""
    try:
        os.close(os.open(f"/dev/video{index}", os.O_RDWR | os.O_NONBLOCK))
    except OSError as error:
        return error
    return None


def _query_mode(capture: cv2.VideoCapture, image: Image) -> CaptureMode:
    code = (int(capture.get(cv2.CAP_PROP_FOURCC)) & 0xFFFFFFFF).to_bytes(4, "little").strip()
    fourcc = code.decode() if code.isalnum() else ""
    return CaptureMode(image.shape[1], image.shape[0], capture.get(cv2.CAP_PROP_FPS), fourcc)
