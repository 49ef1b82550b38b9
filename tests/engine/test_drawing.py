import numpy as np
import pytest

from sidelong import VIEW_COLORS, Detections, Overlay, build_annotations, draw

POINTS = [[(30, 50), (50, 50), (42, 60), (32, 70), (48, 70)]]
FACE = Detections([(20, 30, 60, 90)], [0.91], yaw=[-70], roll=[90], landmarks=POINTS, track_id=[4])


def test_annotation_has_box_roll_tick_and_label():
    (annotation,) = build_annotations(FACE)
    box, tick = annotation.lines
    assert set(box) == {(20, 30), (60, 30), (60, 90), (20, 90)}
    assert tick[-1] == pytest.approx((60, 60))
    assert (annotation.label, annotation.color, annotation.dots) == ("#4 left 0.91", VIEW_COLORS["left"], POINTS[0])


def test_mirrored_annotation_swaps_left_and_right():
    (annotation,) = build_annotations(FACE, mirror_width=100)
    assert (annotation.label, annotation.anchor) == ("#4 right 0.91", (40, 30))
    assert annotation.lines[1][-1] == pytest.approx((40, 60))
    assert annotation.dots[:2] == [(50, 50), (70, 50)]


def test_annotation_without_angles_has_box_and_score():
    (annotation,) = build_annotations(Detections(FACE.xyxy, FACE.score))
    assert (len(annotation.lines), annotation.dots, annotation.label) == (1, [], "0.91")


@pytest.mark.parametrize("shape", [(100, 100), (100, 100, 1), (100, 100, 3), (100, 100, 4)])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, np.flipud])
def test_draw_returns_color_copy(shape, layout):
    image = layout(np.zeros(shape, np.uint8))
    image.flags.writeable = False
    blue, green, red = draw(image, FACE)[75, 18:22, :3].max(0)
    assert blue > green > red > 0


def test_landmarks_far_outside_the_image_are_not_drawn():
    far, black = Detections(FACE.xyxy, FACE.score, landmarks=np.full((1, 5, 2), 1e12)), np.zeros((99, 99), np.uint8)
    assert (draw(black, far) == draw(black, far, Overlay(landmarks=False))).all()


def test_disabled_elements_are_not_drawn():
    assert not draw(np.zeros((100, 100, 3), np.uint8), FACE, Overlay(*[False] * 6)).any()


def test_label_of_corner_face_stays_inside_the_image():
    labels = [draw(np.zeros((200, 200), np.uint8), Detections([box], [1]), Overlay(box=False)) for box in BOXES]
    assert np.count_nonzero(labels[1]) == pytest.approx(np.count_nonzero(labels[0]), rel=0.15)


BOXES = [(50, 50, 60, 60), (190, 0, 200, 10)]
