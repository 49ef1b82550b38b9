import io
import re
import struct

import numpy as np
import PIL.Image
import pillow_heif
import pytest
from PIL import ImageCms
from PIL.PngImagePlugin import PngInfo
from samples import PORTRAIT, is_similar

from sidelong.app.sources.images import read_image

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
TALL_IMAGE = np.vstack([PORTRAIT] * 3)  # spans several strips
RGB = PIL.Image.fromarray(TALL_IMAGE[..., ::-1])
ADOBE = [(0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446)]
PROPHOTO = [(0.7977, 0.2880, 0), (0.1352, 0.7119, 0), (0.0313, 0.0001, 0.8249)]


def make_profile(space, tags, connection=b"XYZ "):
    """Return a version 2 ICC profile."""
    table, body = struct.pack(">I", len(tags)), b""
    for name, data in tags.items():
        table += name.encode() + struct.pack(">II", 132 + 12 * len(tags) + len(body), len(data))
        body += data + bytes(-len(data) % 4)
    header = struct.pack(">I4xI4s4s4s12x4s", 128 + len(table + body), 2 << 24, b"scnr", space, connection, b"acsp")
    return header.ljust(128, b"\0") + table + body


def make_gamma_curve(gamma):
    return struct.pack(">4s4xIH", b"curv", 1, round(256 * gamma))


def make_rgb_profile(primaries, gammas):
    tags = {}
    for name, xyz, gamma in zip("rgb", primaries, gammas, strict=True):
        tags[name + "XYZ"] = struct.pack(">4s4x3i", b"XYZ ", *(round(65536 * value) for value in xyz))
        tags[name + "TRC"] = make_gamma_curve(gamma)
    return make_profile(b"RGB ", tags)


def convert_to_profile(icc, mode="RGB"):
    return ImageCms.profileToProfile(RGB, SRGB, io.BytesIO(icc), outputMode=mode)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif", "heic"])
def test_icc_profile_is_applied_in_each_format(tmp_path, suffix):
    pillow_heif.register_heif_opener()
    icc = make_rgb_profile(PROPHOTO, [1.8] * 3)
    stored = convert_to_profile(icc).crop((0, 0, 240, 240))
    stored.save(tmp_path / f"a.{suffix}", icc_profile=icc, quality=90)
    assert is_similar(read_image(tmp_path / f"a.{suffix}"), PORTRAIT, 4)
    assert not is_similar(np.asarray(stored)[..., ::-1], PORTRAIT, 8)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
@pytest.mark.parametrize(("primaries", "gammas"), [(ADOBE, [2.2] * 3), (PROPHOTO, [1.8] * 3), (ADOBE, [1.6, 2.2, 2.6])])
def test_conversion_matches_little_cms(tmp_path, primaries, gammas, mode):
    icc = make_rgb_profile(primaries, gammas)
    stored = convert_to_profile(icc).convert(mode)
    stored.save(tmp_path / "a.png", icc_profile=icc)
    expected = ImageCms.profileToProfile(stored.convert("RGB"), io.BytesIO(icc), SRGB)
    assert is_similar(read_image(tmp_path / "a.png")[..., ::-1], np.asarray(expected), 0.6)


@pytest.mark.parametrize("level", [np.uint8(55), np.uint16(55 * 257)])
def test_linear_gray_is_gamma_encoded(tmp_path, level):
    PIL.Image.fromarray(np.full((8, 8), level)).save(
        tmp_path / "a.png", icc_profile=make_profile(b"GRAY", {"kTRC": make_gamma_curve(1)})
    )
    assert is_similar(read_image(tmp_path / "a.png"), np.full((8, 8, 3), 128), 1.5)


def test_cmyk_profile_is_applied(tmp_path):
    ramp, identity = bytes(range(256)), (65536 * np.eye(3)).astype(">i4").tobytes()
    white, gray, black = ([lightness, 128, 128] for lightness in (255, 137, 0))  # in Lab
    corners = bytes(white + black + (gray + black) * 7)
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + identity + ramp * 4 + corners + ramp * 3
    icc = make_profile(b"CMYK", {"A2B0": table}, b"Lab ")
    PIL.Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "a.jpg", icc_profile=icc)
    assert is_similar(read_image(tmp_path / "a.jpg"), np.full((8, 8, 3), 128), 3)


@pytest.mark.parametrize(
    "icc",
    [
        SRGB.tobytes(),
        b"invalid data",
        make_rgb_profile(ADOBE, [2.2] * 3)[:200],
        make_profile(b"GRAY", {"kTRC": make_gamma_curve(1)}),
    ],
    ids=["sRGB", "invalid", "truncated", "gray"],
)
def test_srgb_or_invalid_profile_leaves_pixels_unchanged(tmp_path, icc):
    RGB.save(tmp_path / "a.png", icc_profile=icc)
    assert (read_image(tmp_path / "a.png") == TALL_IMAGE).all()


def write_with_cicp(path, rgb, primaries, transfer):
    image = PIL.Image.new("RGB", (64, 64), rgb)
    if path.suffix == ".png":
        (metadata := PngInfo()).add(b"cICP", bytes([primaries, transfer, 0, 1]))
        image.save(path, pnginfo=metadata)
    else:
        pillow_heif.register_heif_opener()
        image.save(path, quality=100)
        tag = b"colrnclx" + struct.pack(">HH", primaries, transfer)
        path.write_bytes(re.sub(rb"(?s)colrnclx....", lambda _: tag, path.read_bytes()))


@pytest.mark.parametrize("suffix", ["png", "avif", "heic"])
@pytest.mark.parametrize(
    ("primaries", "transfer", "stored", "expected"),
    [
        pytest.param(1, 13, (200, 100, 50), (200, 100, 50), id="sRGB"),
        pytest.param(12, 13, (200, 100, 50), (215, 93, 31), id="Display P3"),
        pytest.param(9, 16, (97, 97, 97), (108, 108, 108), id="PQ, 26 cd/m2"),
        pytest.param(9, 18, (97, 97, 97), (108, 108, 108), id="HLG, 26 cd/m2"),
    ],
)
def test_cicp_color_space_is_converted(tmp_path, suffix, primaries, transfer, stored, expected):
    write_with_cicp(path := tmp_path / f"a.{suffix}", stored, primaries, transfer)
    assert read_image(path)[32, 32, ::-1].tolist() == pytest.approx(expected, abs=3)
