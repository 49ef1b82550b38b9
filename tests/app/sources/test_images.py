import io
import re
import struct
import tomllib
import zlib

import cv2
import numpy as np
import PIL.Image
import pillow_heif
import pytest
from manual import ROOT
from PIL.PngImagePlugin import PngInfo
from PIL.TiffImagePlugin import AppendingTiffWriter
from platforms import NOT_FOUND_MESSAGE, make_legal_name, requires_symlinks
from samples import EXIF_TRANSFORMS, PORTRAIT, QUADRANTS, is_similar, truncate_file, write_photo

from sidelong.app.errors import MediaError
from sidelong.app.files import open_atomic
from sidelong.app.sinks.images import IMAGE_OUTPUT_SUFFIXES, write_image
from sidelong.app.sources.images import decode_image, is_image, list_images, read_image, read_image_layout

RGB = PIL.Image.fromarray(QUADRANTS[..., ::-1])
GRAY = np.tile(np.linspace(0, 255, 64).astype(np.uint8), (48, 1))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif", "heic"])
@pytest.mark.parametrize("orientation", EXIF_TRANSFORMS)
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    pillow_heif.register_heif_opener()
    path = write_photo(tmp_path / f"a.{suffix}", QUADRANTS, orientation)
    assert is_similar(read_image(path), QUADRANTS, 8)
    assert read_image_layout(path)[0] == (64, 48)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.jpg", "CMYK"), ("a.tif", "CMYK"), ("a.gif", "P"), ("a.png", "P"), ("a.png", "RGBA"), ("a.bmp", "RGB")],
)
def test_color_modes_decode_to_same_bgr(tmp_path, name, mode):
    RGB.convert(mode, palette=PIL.Image.Palette.ADAPTIVE).save(tmp_path / name)
    assert is_similar(read_image(tmp_path / name), QUADRANTS)


@pytest.mark.parametrize(
    ("name", "white_level", "dtype"),
    [("a.png", 65535, "u2"), ("a.pgm", 65535, "u2"), ("a.tif", 4095, "u2"), ("a.tif", 1, "f4"), ("a.jpg", 255, "u1")],
)
def test_high_bit_depth_gray_is_scaled_not_clipped(tmp_path, name, white_level, dtype):
    cv2.imwrite(str(tmp_path / name), (GRAY / 255 * white_level).astype(dtype))
    assert is_similar(read_image(tmp_path / name), np.dstack([GRAY] * 3), 2)


@pytest.mark.parametrize(
    ("name", "white_level", "dtype", "gain"), [("a.png", 65535, "u2", 0.2), ("a.tif", 1, "f4", 1.1)]
)
def test_high_bit_depth_gray_keeps_exposure(tmp_path, name, white_level, dtype, gain):
    cv2.imwrite(str(tmp_path / name), (GRAY / 255 * gain * white_level).astype(dtype))
    assert is_similar(read_image(tmp_path / name)[..., 0], (GRAY * gain).clip(0, 255), 1)


def test_white_is_zero_tiff_is_inverted(tmp_path):
    PIL.Image.fromarray(~GRAY * np.uint16(257)).save(tmp_path / "a.tif", tiffinfo={262: 0})
    assert is_similar(read_image(tmp_path / "a.tif")[..., 0], GRAY, 1)


def test_16_bit_alpha_is_composited_on_white(tmp_path):
    pixels = np.dstack([QUADRANTS, np.full((48, 64), 255)]).astype(np.uint16) * 257
    pixels[24:, :, 3] = 0
    cv2.imwrite(str(tmp_path / "a.png"), pixels)
    image = read_image(tmp_path / "a.png")
    assert (image[:24] == QUADRANTS[:24]).all() and (image[24:] == 255).all()


@pytest.mark.parametrize(
    "name", ["a.PNG", "a.mp4", "bare", "顔.jpg", *map(make_legal_name, ["a:b c.jpg", "caf\udce9.jpg"])]
)
def test_format_is_detected_by_content(tmp_path, name):
    path = write_photo(tmp_path / name, QUADRANTS, format="JPEG")
    assert is_image(path) and is_similar(read_image(path), QUADRANTS)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "avif", "mpo", "tif", "heic"])
def test_multi_frame_file_is_video_or_reports_skipped_pages(tmp_path, suffix):
    pillow_heif.register_heif_opener()
    RGB.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=[RGB.rotate(180)])
    assert is_image(path) == (suffix in ("mpo", "tif", "heic"))
    image, message = decode_image(path)
    assert is_similar(image, QUADRANTS, 8)
    assert message == (None if suffix == "mpo" else f"{path}: contains 2 images, and only one was read")


def write_tiff(path, *entries):
    """Each entry is an image and its TIFF tags."""
    writer = AppendingTiffWriter(file := io.BytesIO())
    for image, tags in entries:
        image.save(writer, "TIFF", tiffinfo=tags)
        writer.newFrame()
    path.write_bytes(file.getvalue())
    return path


PAGE, THUMBNAIL = (RGB, {}), (RGB.reduce(4), {254: 1})


@pytest.mark.parametrize("entries", [(PAGE, THUMBNAIL), (THUMBNAIL, PAGE), (PAGE, (RGB.convert("1"), {254: 4}))])
def test_tiff_thumbnails_and_masks_are_not_pages(tmp_path, entries):
    path = write_tiff(tmp_path / "a.tif", *entries)
    image, message = decode_image(path)
    assert is_similar(image, QUADRANTS) and read_image_layout(path)[0] == (64, 48) and message is None


@pytest.mark.filterwarnings("ignore:::PIL")
def test_truncated_tiff_page_is_reported(tmp_path):
    assert (
        "contains 2 images"
        in decode_image(truncate_file(write_tiff(tmp_path / "a.tif", PAGE, PAGE), 0.502)).damage_message
    )


@pytest.mark.parametrize(
    "write_file",
    [
        lambda path: write_tiff(path, (RGB, {50706: b"\1\4\0\0"})),
        lambda path: write_tiff(path, (RGB, {254: 1, 330: 8})),
        lambda path: path.write_bytes(b"II*\0\x10\0\0\0CR\2\0" + bytes(99)),
        lambda path: path.write_bytes(b"FUJIFILMCCD-RAW " + write_photo(path, format="JPEG").read_bytes()),
    ],
    ids=["DNG", "NEF", "CR2", "RAF"],
)
def test_raw_file_is_rejected(tmp_path, write_file):
    write_file(tmp_path / "a")
    with pytest.raises(MediaError, match="a camera's RAW file"):
        read_image(tmp_path / "a")


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_corrupt_exif_is_ignored(tmp_path, name):
    RGB.save(tmp_path / name, exif=b"Exif\0\0invalid data")
    assert is_similar(read_image(tmp_path / name), QUADRANTS)


def write_oversized_png(path, side=20_000):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    data = write_photo(path, format="PNG").read_bytes()
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


@pytest.mark.parametrize(
    ("write_file", "cause"),
    [
        (lambda path: None, NOT_FOUND_MESSAGE),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.mkdir(), "not a file"),
        (lambda path: path.write_text("<html>Not found</html>"), "not an image"),
        (lambda path: truncate_file(write_photo(path), 0.5), "damaged or truncated"),
        (lambda path: truncate_file(write_photo(path, format="AVIF"), 0.01), "damaged, truncated or too large"),
        (write_oversized_png, "20000 x 20000 is over the limit"),
        (lambda path: write_oversized_png(path, 90_000), "is over the limit"),
        (lambda path: path.write_bytes(b"GIF89a" + struct.pack("<HH", 60_000, 60_000)), "60000 x 60000 is over"),
    ],
)
def test_invalid_image_raises_one_line_error(tmp_path, write_file, cause):
    write_file(path := tmp_path / make_legal_name("two\nlines.jpg"))
    with pytest.raises(MediaError, match=rf"^.*two(\\n|_)lines\.jpg: .*{cause}.*$"):
        read_image(path)


JPEG_OPTIONS = [{}, {"progressive": True}, {"restart_marker_blocks": 1}, {"subsampling": 0, "quality": 98}]


@pytest.mark.parametrize("options", JPEG_OPTIONS)
@pytest.mark.parametrize("missing_byte_count", [1, 2])
def test_jpeg_without_end_marker_decodes_identically(tmp_path, options, missing_byte_count):
    path = write_photo(tmp_path / "a.jpg", PORTRAIT, 6, **options)
    expected = read_image(path)
    path.write_bytes(path.read_bytes()[:-missing_byte_count])
    image, message = decode_image(path)
    assert np.array_equal(image, expected) and message is None


@pytest.mark.parametrize("options", JPEG_OPTIONS)
def test_jpeg_with_incomplete_scan_is_rejected(tmp_path, options):
    content = write_photo(path := tmp_path / "a.jpg", PORTRAIT, **options).read_bytes()
    restart_offsets = [match.start() for match in re.finditer(rb"\xff[\xd0-\xd7]", content)]
    for length in (len(content) // 2, len(content) - 100, len(content) - 8, *restart_offsets[-3:]):
        path.write_bytes(content[:length])
        with pytest.raises(MediaError, match="damaged or truncated"):
            read_image(path)


@pytest.mark.parametrize(("name", "trailer_size"), [("a.png", 12), ("a.gif", 1)])
def test_other_formats_decode_without_trailer(tmp_path, name, trailer_size):
    RGB.save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-trailer_size])
    assert is_image(path) and is_similar(read_image(path), QUADRANTS)


@pytest.mark.parametrize("kind", ["xmp", "text", "icc"])
def test_png_with_large_metadata_decodes(tmp_path, kind):
    metadata, payload = PngInfo(), "x" * 5_000_000
    if kind == "xmp":
        metadata.add_itxt("XML:com.adobe.xmp", payload, zip=True)
    elif kind == "text":
        metadata.add_text("Raw profile type xmp", payload, zip=True)
    RGB.save(tmp_path / "a.png", pnginfo=metadata, icc_profile=payload.encode() if kind == "icc" else None)
    assert np.array_equal(read_image(tmp_path / "a.png"), QUADRANTS)


def test_heic_decoder_is_default_dependency():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    assert any(dependency.startswith("pillow-heif") for dependency in dependencies)


@pytest.mark.parametrize("suffix", [*IMAGE_OUTPUT_SUFFIXES, ".JPG"])
def test_written_image_round_trips(tmp_path, suffix):
    path = tmp_path / "new" / make_legal_name("caf\udce9" + suffix)
    write_image(path, PORTRAIT)
    assert is_similar(read_image(path), PORTRAIT)


@pytest.mark.parametrize("suffix", [".webp", ".jpg"])
def test_image_wider_than_format_limit_is_rejected(tmp_path, capfd, suffix):
    with pytest.raises(MediaError, match=re.escape(f"70000 x 1 is too large for {suffix}")):
        write_image(tmp_path / f"a{suffix}", np.zeros((1, 70_000, 3), np.uint8))
    assert not capfd.readouterr().err


@requires_symlinks
def test_list_images_uses_natural_order_and_skips_hidden_files(tmp_path):
    names = ["a2.JPG", "a10.jpg", "B/1.png", "c.webp"]
    for name in [*names[::-1], ".hidden.jpg", "._a2.JPG", ".thumbnails/1.jpg", "notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "B" / "loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == [tmp_path / name for name in names]


def test_open_atomic_keeps_original_on_error(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), open_atomic(tmp_path / "a", force=True) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_open_atomic_keeps_concurrently_created_file(tmp_path):
    with pytest.raises(MediaError, match="already exists"), open_atomic(tmp_path / "a"):
        (tmp_path / "a").write_text("concurrent")
    assert (tmp_path / "a").read_text() == "concurrent"
