"""Labeled images of an object that is quick to learn: a wide sign with a dot at its left end."""

import cv2
import numpy as np
from random_models import generate_texture

from sidelong import evaluate

SIGN = np.full((30, 48), 210, np.uint8)
cv2.rectangle(SIGN, (0, 0), (47, 29), 40, 5)
cv2.circle(SIGN, (14, 15), 8, 40, -1)


def make_sign_scene(seed, sign=SIGN):
    """Return an image with a sign in each half, and their boxes."""
    rng, image, boxes = np.random.default_rng(seed), generate_texture(72, 128, seed), []
    for left in 0, 64:
        scale = rng.uniform(0.7, 1.1)
        scaled = cv2.resize(sign, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        (height, width), (y, x) = scaled.shape, rng.integers((3, left + 3), np.subtract((69, left + 61), scaled.shape))
        region = image[y : y + height, x : x + width]
        region[:] = 0.7 * scaled + 0.3 * region
        boxes.append((x, y, x + width, y + height))
    return image, np.array(boxes)


def write_sign_dataset(directory, count=24):
    """Write `count` images and their labels, and return the path of the labels."""
    directory.mkdir(parents=True, exist_ok=True)
    lines = ["image,x,y,w,h"]
    for index in range(count):
        image, boxes = make_sign_scene(index)
        cv2.imwrite(str(directory / f"{index}.png"), image)
        lines += [f"{index}.png,{x1},{y1},{x2 - x1},{y2 - y1}" for x1, y1, x2, y2 in boxes]
    (directory / "labels.csv").write_text("\n".join(lines))
    return directory / "labels.csv"


def measure_sign_recall(detector, sign=SIGN):
    """Return the recall on 20 unseen signs, at one false positive."""
    scenes = (make_sign_scene(seed, sign) for seed in range(1000, 1010))
    evaluation = evaluate(((detector.detect(image), boxes, [False] * 2, None) for image, boxes in scenes), iou=0.5)
    return evaluation.get_detected_mask(1).mean()
