import numpy as np
import pytest

from sidelong import BLUR_SHAPES, BLUR_STYLES, Detections, blur


def generate_noise(*shape):
    return np.random.default_rng(0).choice(np.array([10, 245], np.uint8), shape)


def create_detections(*xyxy, ids=None):
    return Detections(np.reshape(xyxy, (-1, 4)), np.ones(len(xyxy)), track_id=ids)


@pytest.mark.parametrize("style", BLUR_STYLES)
@pytest.mark.parametrize("channels", [(), (1,), (3,), (4,)])
def test_blur_masks_exactly_the_box_and_margin(style, channels):
    image = generate_noise(100, 120, *channels)
    image.flags.writeable = False
    changed = np.atleast_3d(blur(image, create_detections((40, 30, 80, 70)), style, margin=0.25) != image).all(2)
    assert changed[20:80, 30:90].all() and changed.sum() == 60 * 60


@pytest.mark.parametrize("side", [20, 100, 600])
def test_mosaic_has_at_most_25_colors_at_any_size(side):
    image = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    assert len(np.unique(blur(image, create_detections((0, 0, side, side))).reshape(-1, 3), axis=0)) <= 25


def test_masks_are_clipped_to_the_image():
    redacted = blur(
        generate_noise(50, 50), create_detections((-20, -20, 10, 10), (60, 60, 90, 90), (5, 5, 5, 5)), "solid", 0
    )
    assert (redacted == 0).sum() == 100 and not redacted[:10, :10].any()


@pytest.mark.parametrize("margin", [0, 0.2, 1])
@pytest.mark.parametrize("box", [(100, 90, 160, 170), (10.5, 20.2, 13.1, 23.9), (-20, 200, 30, 300), (0, 0, 260, 260)])
@pytest.mark.parametrize("channels", [(), (3,), (4,)])
def test_ellipse_is_opaque_over_the_whole_box(channels, box, margin):
    redacted = blur(generate_noise(260, 260, *channels), create_detections(box), "solid", margin, "ellipse")
    left, top, right, bottom = np.clip(box, 0, 260).round().astype(int)
    assert not np.atleast_3d(redacted)[top:bottom, left:right, :3].any()


def test_ellipse_is_feathered_outside_its_margin_and_spares_corners():
    redacted = blur(
        np.full((300, 300), 200, np.uint8), create_detections((100, 100, 200, 200)), "solid", 0.5, "ellipse"
    )
    assert not redacted[150, 50:250].any() and redacted[55, 55] == redacted[150, 266] == 200
    assert (np.diff(redacted[150, 249:266].astype(int)) > 0).all()


@pytest.mark.parametrize("rotation_count", range(4))
def test_ellipse_reaches_image_edge_at_its_full_width(rotation_count):
    box = [(2, 100, 60, 200), (100, 240, 200, 298), (240, 100, 298, 200), (100, 2, 200, 60)][rotation_count]
    redacted = blur(generate_noise(300, 300), create_detections(box), "solid", shape="ellipse")
    assert not np.rot90(redacted, -rotation_count)[80:220, :30].any()


def test_feather_does_not_reveal_an_adjacent_face():
    faces = create_detections((20, 20, 60, 60), (62, 20, 110, 68))
    assert not blur(generate_noise(100, 150), faces, "solid", shape="ellipse")[20:60, np.r_[20:60, 62:110]].any()


@pytest.mark.parametrize("channels", [(), (1,), (3,), (4,)])
@pytest.mark.parametrize("cover_channels", [(), (3,), (4,)])
def test_cover_is_stretched_over_the_unclipped_mask(channels, cover_channels):
    cover = np.full((300, 500, *cover_channels), 255, np.uint8)
    np.atleast_3d(cover)[:, :250, :3] = 100
    image = generate_noise(100, 100, *channels)
    redacted = blur(image, create_detections((-10, 30, 30, 70)), margin=0.25, cover=cover)
    assert (np.atleast_3d(redacted)[20:80, :9, :3] == 100).all() and (redacted[20:80, 11:40] == 255).all()
    assert (redacted[:, 40:] == image[:, 40:]).all()


@pytest.mark.parametrize("shape", BLUR_SHAPES)
@pytest.mark.parametrize("style", BLUR_STYLES)
@pytest.mark.parametrize("alpha", [0, 102])
def test_transparent_cover_shows_the_base_and_not_the_face(alpha, style, shape):
    image, faces = generate_noise(100, 100, 3), create_detections((30, 30, 70, 70))
    redacted = blur(image, faces, style, shape=shape, cover=np.full((9, 9, 4), (250, 250, 250, alpha), np.uint8))
    expected = blur(image, faces, style, shape=shape) * (1 - alpha / 255) + 250 * alpha / 255
    assert abs(redacted - expected)[31:69, 31:69].max() <= 1


@pytest.mark.parametrize(
    "arguments",
    [{"style": "fog"}, {"margin": -1}, {"margin": np.nan}, {"shape": "star"}, {"cover": np.zeros((0, 0), np.uint8)}],
)
def test_invalid_argument_is_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        blur(generate_noise(9, 9), create_detections(), **arguments)
