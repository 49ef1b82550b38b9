"""Map HDR (PQ or HLG, as defined in ITU-R BT.2100) to SDR with lookup tables."""

from functools import cache

import cv2
import numpy as np
from av.video.reformatter import ColorTrc

from sidelong.app.sources.color import GAMUT_MATRICES

MAX_SIGNAL = 65535

_REFERENCE_WHITE = 203  # cd/m², from ITU-R BT.2408
_KNEE = 0.5  # fraction of reference white up to which luminance is preserved
_DISPLAY_GAMMA = 2.4


def tone_map_image(signal: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """Return `signal` as uint8 BT.709 BGR.

    Args:
        signal: uint16 BGR in [0, MAX_SIGNAL], shape (height, width, 3).
        transfer: The `ColorTrc` of PQ or HLG.
        primaries: A `ColorPrimaries` value.
    """
    linear = cv2.LUT(signal, _build_tone_table(transfer))
    if primaries in GAMUT_MATRICES:
        linear = cv2.transform(linear, GAMUT_MATRICES[primaries])
    return cv2.LUT(linear, _build_gamma_table())


@cache
def _build_tone_table(transfer: int) -> np.ndarray:
    """Map each signal value to linear SDR light. Highlights approach the maximum asymptotically and never clip."""
    signal = np.linspace(0, 1, MAX_SIGNAL + 1)
    if transfer == ColorTrc.SMPTE2084:
        power = signal ** (32 / 2523)
        luminance = 10_000 * ((power - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)
    else:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        luminance = 1000 * scene**1.2
    relative = luminance / _REFERENCE_WHITE
    excess, headroom = (relative - _KNEE).clip(0), 1 - _KNEE
    return (MAX_SIGNAL * (relative - excess + headroom * excess / (excess + headroom))).round().astype(np.uint16)


@cache
def _build_gamma_table() -> np.ndarray:
    return (255 * np.linspace(0, 1, MAX_SIGNAL + 1) ** (1 / _DISPLAY_GAMMA)).round().astype(np.uint8)
