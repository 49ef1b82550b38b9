import av
import cv2
import numpy as np
import pytest
from av.video.reformatter import ColorRange, Colorspace, Interpolation
from samples import PORTRAIT, make_noise_frames, write_video

from sidelong import BLUR_SHAPES, BLUR_STYLES, Detections, blur, draw, plan_annotations, plan_masks
from sidelong.app.sources.conversion import FrameConverter
from sidelong.app.sources.time_range import WHOLE_SOURCE
from sidelong.app.sources.video import VideoFile
from sidelong.app.sources.yuv import ColorTags, convert_bgr_to_yuv, convert_yuv_to_bgr
from sidelong.app.sources.yuv_image import YuvImage

ACCURATE_SCALING = Interpolation.POINT | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def make_random_planes():
    rng = np.random.default_rng(0)
    return [rng.integers(0, 256, shape, np.uint8) for shape in [(100, 120), (50, 60), (50, 60)]]


@pytest.mark.parametrize("size", [240, 239])
@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuvj422p", "yuv444p", "yuv411p", "yuv422p10le", "nv12", "gbrp"])
def test_conversion_to_bgr_matches_swscale_without_bias(pixel_format, size):
    frame = av.VideoFrame.from_ndarray(PORTRAIT[:size, :size], "bgr24").reformat(format=pixel_format)
    expected = frame.reformat(format="bgr24", interpolation=ACCURATE_SCALING).to_ndarray()
    error = FrameConverter().convert_frame(frame).astype(int) - expected
    assert abs(error.mean()) < 0.1 and abs(error).mean() < 1


@pytest.mark.parametrize("color_range", [ColorRange.MPEG, ColorRange.JPEG])
@pytest.mark.parametrize("colorspace", [Colorspace.ITU709, Colorspace.ITU601, Colorspace.BT2020])
def test_round_trip_reproduces_in_gamut_levels(colorspace, color_range):
    tags, planes = ColorTags(colorspace, color_range), make_random_planes()
    planes[0] = planes[0][::2, ::2].repeat(2, 0).repeat(2, 1)
    image = convert_yuv_to_bgr(planes, tags)
    in_gamut = ((image > 0) & (image < 255)).all(2)[::2, ::2]
    assert in_gamut.sum() > 300
    convert_bgr_to_yuv(image, tags, converted := list(map(np.zeros_like, planes)))
    for actual, expected, step in zip(converted, planes, (2, 1, 1), strict=True):
        assert (actual == expected)[::step, ::step][in_gamut].all()


def encode_image(image, tags):
    planes = [np.empty((len(image) // step, image.shape[1] // step), np.uint8) for step in (1, 2, 2)]
    convert_bgr_to_yuv(image, tags, planes)
    return planes


def render_planes(planes, edits):
    YuvImage(planes, ColorTags()).with_edits(edits).copy_planes(targets := list(map(np.zeros_like, planes)))
    return targets


def test_planes_are_copied_outside_a_mask_and_never_inside():
    planes = make_random_planes()
    edits = plan_masks((120, 100), Detections([[31, 41, 59, 71]], [1]), "solid", 0, "rectangle", None)
    luma, *chroma = render_planes(planes, edits)
    assert (luma[41:71, 31:59] == 16).all() and all((plane[21:35, 16:29] == 128).all() for plane in chroma)
    for region in np.s_[:40], np.s_[72:], np.s_[:, :30], np.s_[:, 60:]:
        assert (luma[region] == planes[0][region]).all()
    assert all((plane == original).all() for plane, original in zip(planes, make_random_planes(), strict=True))


@pytest.mark.parametrize("appearance", [None, *((style, shape) for style in BLUR_STYLES for shape in BLUR_SHAPES)])
def test_edits_in_yuv_match_edits_of_the_whole_bgr_image(appearance):
    tags, faces = ColorTags(), Detections([[68, 51, 161, 158], [-9, 201, 30, 250], [150, 99, 183, 140]], [1, 1, 1])
    image = convert_yuv_to_bgr(planes := encode_image(PORTRAIT // 2 + 60, tags), tags)
    if appearance:
        arguments = faces, appearance[0], 0.2, appearance[1], None
        edits, expected = plan_masks((240, 240), *arguments), blur(image, *arguments)
    else:
        edits, expected = plan_annotations((240, 240), faces, None), draw(image, faces)
    assert (YuvImage(planes, tags, edits).bgr == expected).all()
    for actual, expected_plane in zip(render_planes(planes, edits), encode_image(expected, tags), strict=True):
        assert np.quantile(cv2.absdiff(actual, expected_plane), 0.995) <= 1


@pytest.mark.parametrize("color_range", [ColorRange.MPEG, ColorRange.JPEG])
@pytest.mark.parametrize("colorspace", [Colorspace.ITU709, Colorspace.ITU601, Colorspace.BT2020])
def test_approximate_bgr_is_within_two_levels_without_bias(colorspace, color_range):
    tags, pixels = ColorTags(colorspace, color_range), PORTRAIT // 2 + 60
    pixels[:2] = np.arange(240)[:, None]
    image = YuvImage(encode_image(pixels, tags), tags)
    error = image.approximate_bgr.astype(int) - image.bgr
    assert abs(error[:2]).max() <= 1 and abs(error).max() <= 2 and abs(error.mean()) < 0.2


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_yuv_frame_is_upright(tmp_path, degrees, mirrored):
    def set_rotation(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)

    with VideoFile(write_video(tmp_path / "a.mp4", make_noise_frames(1), configure=set_rotation)) as video:
        expected, frame = video.read_frame(), next(video.read_range(WHOLE_SOURCE))
    assert isinstance(frame.pixels, YuvImage) and frame.size == expected.size and (frame.image == expected.image).all()
