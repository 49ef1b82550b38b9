import cv2
import numpy as np
import pytest
from samples import PORTRAIT, is_similar

from sidelong import Detections, crops

POINTS = np.array([(93, 81), (136, 83), (114, 107), (92, 122), (134, 124)], float)
BOX = [(60, 60, 180, 180)]


@pytest.mark.parametrize("roll", [-40, 90, 180])
@pytest.mark.parametrize("has_landmarks", [False, True])
def test_rotated_face_gives_upright_crop(roll, has_landmarks):
    def crop_face(roll):
        matrix = cv2.getRotationMatrix2D((119.5, 119.5), -roll, 1)
        landmarks = [(POINTS - 0.5) @ matrix[:, :2].T + matrix[:, 2] + 0.5] if has_landmarks else None
        face = Detections(BOX, [1], roll=[roll], landmarks=landmarks)
        return crops(cv2.warpAffine(PORTRAIT, matrix, (240, 240)), face, size=48, margin=0.1)[0]

    assert is_similar(crop_face(roll), crop_face(0), 2)


def test_crop_without_margin_equals_box():
    assert (crops(PORTRAIT, Detections(BOX, [1]), size=120, margin=0)[0] == PORTRAIT[60:180, 60:180]).all()


@pytest.mark.parametrize("channels", [(), (1,), (3,), (4,)])
@pytest.mark.parametrize("count", [0, 2])
def test_crops_keep_channels_and_pad_with_black(channels, count):
    faces = Detections([(0, 0, 20, 20)] * count, [1] * count)
    result = crops(np.full((50, 50, *channels), 200, np.uint8)[::-1], faces, size=16, margin=0.5)
    assert result.shape == (count, 16, 16, *channels)
    assert not result[:, :3].any() and (result[:, 5:, 5:] == 200).all()
