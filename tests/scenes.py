"""Frames with faces at known positions, made from the bundled public-domain photographs."""

from pathlib import Path

import cv2
import numpy as np

from sidelong import assets

_ASSET_DIRECTORY = Path(assets.__file__).parent
# A head and shoulders, with the center of its face and the face's size.
FRONTAL = cv2.imread(str(_ASSET_DIRECTORY / "astronaut.jpg"))[0:260, 110:340], (114, 121), 103
PROFILE = cv2.imread(str(_ASSET_DIRECTORY / "camera.jpg"))[45:250, 140:300], (88, 108), 62  # looks to the image's right
EYES = np.array([(94, 101), (136, 103)])  # of FRONTAL


def create_background(width=320, height=240, seed=0):
    """Return a smooth random image that contains no face."""
    patches = np.random.default_rng(seed).integers(40, 220, (6, 8, 3), np.uint8)
    return cv2.resize(patches, (width, height), interpolation=cv2.INTER_CUBIC)


def paste_face(frame, x, y, size, roll=0, portrait=FRONTAL):
    """Paste a face of `size` pixels centered at `x`, `y` and rotated clockwise by `roll`. Returns `frame`."""
    image, center, source_size = portrait
    if size < source_size / 1.5:
        image = cv2.GaussianBlur(image, (0, 0), 0.35 * source_size / size)
    matrix = cv2.getRotationMatrix2D(center, -roll, size / source_size)
    matrix[:, 2] += np.subtract((x, y), center)
    return cv2.warpAffine(image, matrix, frame.shape[1::-1], frame, borderMode=cv2.BORDER_TRANSPARENT)


def get_centers(faces):
    return (faces.xyxy[:, :2] + faces.xyxy[:, 2:]) / 2


def get_sizes(faces):
    return np.sqrt((faces.xyxy[:, 2:] - faces.xyxy[:, :2]).prod(1))
