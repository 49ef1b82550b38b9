"""Convert an image of any bit depth, mode and ICC profile to 8-bit sRGB, composited on white."""

import io
from collections.abc import Callable
from functools import lru_cache, partial

import cv2
import numpy as np
import PIL.Image
from PIL import ImageCms
from PIL.ExifTags import Base as Tag

from sidelong.app.sources.frame import Image
lazy from sidelong.app.sources.tone_mapping import tone_map_image

type Converter = Callable[[PIL.Image.Image], np.ndarray]  # from a mode without alpha to BGR

SRGB_CICP = (1, 13)
# From linear BGR to linear sRGB, by the ITU-T H.273 code of the primaries: BT.2020 and Display P3.
GAMUT_MATRICES = {
    9: np.array([[1.1187, -0.1006, -0.0181], [-0.0083, 1.1329, -0.1246], [-0.0729, -0.5876, 1.6605]]),
    12: np.array([[1.0983, -0.0786, -0.0197], [0, 1.0421, -0.0421], [0, -0.2249, 1.2249]]),
}

_HDR_TRANSFERS = (16, 18)  # PQ and HLG
_STRIP_PIXELS = 2**17  # a strip stays in the CPU cache between steps
_SRGB = ImageCms.createProfile("sRGB")
_LINEAR_WHITE = 2**14 - 1  # leaves headroom in 16 bits
_LEVELS = np.arange(256) / 255
_SRGB_TO_LINEAR = _LINEAR_WHITE * np.where(_LEVELS > 0.04045, ((_LEVELS + 0.055) / 1.055) ** 2.4, _LEVELS / 12.92)
_LINEAR_TO_SRGB = np.searchsorted((_SRGB_TO_LINEAR[1:] + _SRGB_TO_LINEAR[:-1]) / 2, np.arange(2**16)).astype(np.uint8)


def convert_to_bgr(image: PIL.Image.Image, cicp: tuple[int, int] = SRGB_CICP) -> Image:
    """Return `image` as uint8 BGR in sRGB, shape (height, width, 3). An unusable ICC profile is ignored.

    Args:
        cicp: The ITU-T H.273 codes of the primaries and the transfer function, used if there is no ICC profile.
    """
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _scale_to_8_bits(image)
    mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
    convert = _select_converter(profile, mode) if isinstance(profile, bytes) else partial(_convert_cicp, *cicp)
    width, height = image.size
    bgr, strip_height = np.empty((height, width, 3), np.uint8), _STRIP_PIXELS // width + 1
    for top in range(0, height, strip_height):
        strip = image.crop((0, top, width, min(top + strip_height, height)))
        if strip.has_transparency_data:
            strip = PIL.Image.alpha_composite(PIL.Image.new("RGBA", strip.size, "white"), strip.convert("RGBA"))
        bgr[top : top + strip_height] = convert(_ensure_mode(strip, mode))
    return bgr


def _scale_to_8_bits(image: PIL.Image.Image) -> PIL.Image.Image:
    """Pillow would clip to 255. The depth is inferred, since cameras store 8, 10 or 12 bits in 16-bit files."""
    levels = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(0)
    peak = float(levels.max())
    # Floating-point highlights may exceed 1.
    white_level = 1 if peak < 4 else next((2**bits - 1 for bits in (8, 10, 12, 16) if peak < 2**bits), peak)
    gray = cv2.convertScaleAbs(levels, alpha=255 / white_level)
    is_inverted = image.format == "TIFF" and image.getexif().get(Tag.PhotometricInterpretation) == 0
    return PIL.Image.fromarray(255 - gray if is_inverted else gray)


def _ensure_mode(image: PIL.Image.Image, mode: str) -> PIL.Image.Image:
    return image if image.mode == mode else image.convert(mode)


def _convert_untagged(image: PIL.Image.Image) -> np.ndarray:
    rgbx = np.frombuffer(_ensure_mode(image, "RGB").tobytes("raw", "RGBX"), np.uint8)  # Pillow's native layout
    return cv2.cvtColor(rgbx.reshape(image.height, image.width, 4), cv2.COLOR_RGBA2BGR)


def _convert_cicp(primaries: int, transfer: int, image: PIL.Image.Image) -> np.ndarray:
    if transfer in _HDR_TRANSFERS:
        return tone_map_image(_convert_untagged(image) * np.uint16(257), transfer, primaries)
    if primaries in GAMUT_MATRICES:
        return _convert_by_matrix(_SRGB_TO_LINEAR.round().astype(np.uint16), GAMUT_MATRICES[primaries], image)
    return _convert_untagged(image)


@lru_cache(16)
def _select_converter(icc: bytes, mode: str) -> Converter:
    """Return the fastest converter that agrees with Little CMS, which is slower than decoding and detection."""
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(icc))
        transform = ImageCms.buildTransform(profile, _SRGB, mode, "RGB")
    except OSError, ImageCms.PyCMSError:  # corrupt, or for another mode: viewers ignore it
        return _convert_untagged

    def convert_exactly(image: PIL.Image.Image) -> np.ndarray:
        return _convert_untagged(transform.apply(image))

    candidates: list[Converter] = [_convert_untagged]
    if mode == "RGB" and profile.profile.is_matrix_shaper:
        grays = convert_exactly(PIL.Image.linear_gradient("L").convert("RGB"))[:, 0, 1]
        matrix = np.linalg.solve(_get_primaries(_SRGB), _get_primaries(profile.profile))
        candidates.append(partial(_convert_by_matrix, _SRGB_TO_LINEAR[grays].round().astype(np.uint16), matrix))
    probe = PIL.Image.frombytes(mode, (64, 64), np.random.default_rng(0).bytes(64 * 64 * 4))
    expected = convert_exactly(probe)
    return next((fast for fast in candidates if cv2.absdiff(fast(probe), expected).mean() < 0.6), convert_exactly)


def _get_primaries(profile: ImageCms.core.CmsProfile) -> np.ndarray:
    """Return the 3 × 3 matrix from linear BGR to XYZ."""
    colorants = profile.blue_colorant, profile.green_colorant, profile.red_colorant
    return np.array([colorant[0] if colorant else (0, 0, 0) for colorant in colorants]).T


def _convert_by_matrix(to_linear: np.ndarray, matrix: np.ndarray, image: PIL.Image.Image) -> np.ndarray:
    """Apply a profile of one transfer curve and three primaries, such as Display P3, Adobe RGB or ProPhoto."""
    linear: np.ndarray = cv2.transform(cv2.LUT(_convert_untagged(image), to_linear), matrix)
    return _LINEAR_TO_SRGB.take(linear, mode="wrap")  # the fastest mode; no index is out of range
