"""Still images: identify them, decode them to upright 8-bit BGR, and list those in a directory."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageSequence
import PIL.PngImagePlugin
from PIL.ExifTags import Base as Tag
lazy import pillow_heif

from sidelong import MAX_PIXELS
from sidelong.app.errors import MediaError, wrap_errors
from sidelong.app.files import open_media, walk_directory
from sidelong.app.sources.color import SRGB_CICP, convert_to_bgr
from sidelong.app.sources.frame import Image
from sidelong.app.sources.orientation import EXIF_ORIENTATIONS, UPRIGHT, Orientation

_MOTION_JPEG_SUFFIXES = (".mjpeg", ".mjpg")  # by content, these look like a JPEG followed by its previews

IMAGE_OUTPUT_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
IMAGE_SUFFIXES = (
    *IMAGE_OUTPUT_SUFFIXES,
    *(".jpe", ".jfif", ".mpo", ".gif", ".avif", ".heic", ".heif", ".hif", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm"),
)
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".3gp", ".mxf", ".vob", ".dv", ".asf", ".h264", ".h265", ".hevc"),
    *_MOTION_JPEG_SUFFIXES,
)

# An allowlist, since some Pillow plugins run external programs. Common formats first: the others import slowly.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"mif1")
_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
# Canon CR2 and CR3, Olympus, Panasonic and Fujifilm. Other RAW formats have a plain TIFF signature.
_RAW_SIGNATURE = re.compile(rb"II\*\0.{4}CR\x02|.{4}ftypcrx |IIR[OS]|MMOR|IIU\0|FUJIFILM", re.DOTALL)
_RAW_MESSAGE = "is a camera's RAW file; convert it to JPEG or TIFF first"
_SIZE_MESSAGE = f"is over the limit of {MAX_PIXELS // 10**6} megapixels"
_THUMBNAIL_OR_MASK = 0b101  # bits of the TIFF tag NewSubfileType
_CICP_PATTERNS = {
    "PNG": re.compile(rb"\0\0\0\x04cICP(.)(.)", re.DOTALL),
    "AVIF": re.compile(rb"colrnclx\0(.)\0(.)", re.DOTALL),
}
_JPEG_END_MARKER = b"\xff\xd9"
_JPEG_RESTART_MARKER = re.compile(rb"\xff([\xd0-\xd7])")
_DECODER_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, struct.error)

# `check_image_size` enforces the limit. Pillow's own must be higher, since it allows an AVIF only half of it.
PIL.Image.MAX_IMAGE_PIXELS = 2 * MAX_PIXELS
# The default of 1 MB rejects ordinary files: a printer's ICC profile or an editor's XMP history can be much larger.
PIL.PngImagePlugin.MAX_TEXT_CHUNK = PIL.PngImagePlugin.MAX_TEXT_MEMORY = 128 * 2**20


class DecodedImage(NamedTuple):
    """A BGR image, and a one-line message if part of its file was not decoded."""

    image: Image
    damage_message: str | None


def check_image_size(path: str | Path, width: int, height: int) -> None:
    """Raise a `MediaError` for `path` if `width` × `height` exceeds `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise MediaError(path, f"{width} x {height} {_SIZE_MESSAGE}")


def is_image(path: Path) -> bool:
    """Return whether the file's content is a still image. An animation counts as a video."""
    with _open_if_image(Path(path)) as image:
        if image is None or Path(path).suffix.lower() in _MOTION_JPEG_SUFFIXES:
            return False
        return not (image.format in _ANIMATED_FORMATS and getattr(image, "is_animated", False))


def read_image(path: Path) -> Image:
    """Decode an image as a viewer displays it: EXIF orientation applied, in sRGB, composited on white.

    Returns:
        uint8 BGR, shape (height, width, 3).

    Raises:
        MediaError: The file is unreadable, corrupt, too large or not an image.
    """
    return decode_image(path).image


def decode_image(path: Path) -> DecodedImage:
    """Decode as `read_image` does, and report any further pages in the file."""
    with _open_primary_image(Path(path)) as (image, count):
        image = _load_pixels(Path(path), image)  # before reading the orientation, which Pillow resets in a TIFF
        message = str(MediaError(path, f"contains {count} images, and only one was read")) if count > 1 else None
        bgr = convert_to_bgr(image, _read_cicp(Path(path), image))
        return DecodedImage(_get_orientation(image).transform_image(bgr), message)


def read_bgra_image(path: Path, max_side: int) -> Image:
    """Decode as `read_image` does, but to BGRA with straight alpha, reduced to at most `max_side` pixels a side."""
    with _open_primary_image(path) as (image, _):
        image = _load_pixels(path, image)
        orientation, alpha = _get_orientation(image), PIL.Image.new("L", image.size, 255)
        if image.has_transparency_data:
            image = image.convert("RGBA")
            image, alpha = image.convert("RGB"), image.getchannel("A")
        bgra = PIL.Image.fromarray(np.dstack([convert_to_bgr(image), np.asarray(alpha)]))
    bgra.thumbnail((max_side, max_side))
    return orientation.transform_image(np.asarray(bgra))


def read_image_layout(path: Path) -> tuple[tuple[int, int], Orientation]:
    """Return the upright width and height, and the orientation that `read_image` applies to the stored pixels."""
    with _open_primary_image(path) as (image, _):
        orientation = _get_orientation(image)
        return image.size if image.format == "TIFF" else orientation.transform_size(image.size), orientation


def list_images(directory: Path) -> list[Path]:
    """Return the files under `directory` with one of `IMAGE_SUFFIXES`, in natural order."""
    return [directory / name for name in walk_directory(directory, IMAGE_SUFFIXES)]


@contextmanager
def _open_if_image(path: Path) -> Iterator[PIL.Image.Image | None]:
    with wrap_errors(path), open_media(path) as file:
        try:
            if image := _identify_image(path, file):
                check_image_size(path, *image.size)
            yield image
        except PIL.Image.DecompressionBombError:
            raise MediaError(path, _SIZE_MESSAGE) from None
        except _DECODER_ERRORS as error:
            raise MediaError(path, f"the image is damaged or truncated ({str(error).strip()})") from error


@contextmanager
def _open_primary_image(path: Path) -> Iterator[tuple[PIL.Image.Image, int]]:
    """Yield the primary image and the image count, which excludes a JPEG's previews, gain maps and stereo views."""
    with _open_if_image(path) as image:
        if image is None:
            raise MediaError(path, "is not an image of a known format")
        if image.format == "TIFF":
            yield image, _seek_first_page(path, image)
        else:
            yield image, 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def _load_pixels(path: Path, image: PIL.Image.Image) -> PIL.Image.Image:
    """Return the loaded image. A JPEG without an end marker is complete if appending filler changes no pixel."""
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO"):
            raise
        content = path.read_bytes().rstrip(b"\xff")
        # Arbitrary scan data between the next restart markers. A decoder that has the whole image skips both.
        last_marker = ord([b"\xd7", *_JPEG_RESTART_MARKER.findall(content)][-1])
        filler = b"".join(bytes([*range(0xA5, 0x100), 0xD0 + (last_marker + step) % 8]) for step in range(1, 9))
        variants = (io.BytesIO(content + padding + _JPEG_END_MARKER) for padding in (b"", filler))
        image, padded = (PIL.Image.open(variant, formats=["JPEG"]) for variant in variants)
        if image.tobytes() != padded.tobytes():
            raise
    return image


def _seek_first_page(path: Path, tiff: PIL.Image.Image) -> int:
    """Return the page count. A RAW file is rejected: its pages are previews, and its sensor data is in a SubIFD."""
    tags = tiff.getexif()
    if Tag.DNGVersion in tags or (Tag.SubIFDs in tags and tags.get(Tag.NewSubfileType, 0) & _THUMBNAIL_OR_MASK):
        raise MediaError(path, _RAW_MESSAGE)
    page_indexes, has_corrupt_page = [], False
    try:
        for index, page in enumerate(PIL.ImageSequence.Iterator(tiff)):
            if not page.getexif().get(Tag.NewSubfileType, 0) & _THUMBNAIL_OR_MASK:
                page_indexes.append(index)
    except _DECODER_ERRORS:
        has_corrupt_page = True
    tiff.seek(page_indexes[0] if page_indexes else 0)
    check_image_size(path, *tiff.size)
    return len(page_indexes) + has_corrupt_page


def _read_cicp(path: Path, image: PIL.Image.Image) -> tuple[int, int]:
    """Return the codes of the primaries and the transfer function. Pillow does not expose those of PNG and AVIF."""
    if nclx := image.info.get("nclx_profile"):
        return nclx["color_primaries"], nclx["transfer_characteristics"]
    if pattern := _CICP_PATTERNS.get(image.format or ""):
        with open_media(path) as file:
            if match := pattern.search(file.read(2**16)):
                return ord(match[1]), ord(match[2])
    return SRGB_CICP


def _get_orientation(image: PIL.Image.Image) -> Orientation:
    with suppress(*_DECODER_ERRORS):  # viewers ignore corrupt EXIF data
        return EXIF_ORIENTATIONS.get(image.getexif().get(Tag.Orientation, 1), UPRIGHT)
    return UPRIGHT


def _identify_image(path: Path, file: BinaryIO) -> PIL.Image.Image | None:
    header = file.read(12)
    if _RAW_SIGNATURE.match(header):
        raise MediaError(path, _RAW_MESSAGE)
    if header.startswith((b"GIF87a", b"GIF89a")):  # opening a GIF may already allocate its canvas
        check_image_size(path, *struct.unpack("<HH", header[6:10]))
    with suppress(PIL.UnidentifiedImageError):
        return PIL.Image.open(file, formats=_FORMATS)
    if header.startswith((b"II*\0", b"MM\0*")):
        raise MediaError(path, "is a camera's RAW file, or a damaged or unsupported TIFF")
    if header[4:8] != b"ftyp" or header[8:] not in (b"avif", *_HEIC_BRANDS):
        return None
    if header[8:] != b"avif":
        pillow_heif.register_heif_opener()
        with suppress(PIL.UnidentifiedImageError):
            return PIL.Image.open(file, formats=["HEIF"])
    raise MediaError(path, "the image is damaged, truncated or too large")  # FFmpeg would decode one tile as a video
