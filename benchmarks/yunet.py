"""The baseline: YuNet (Wu, Peng and Yu) on one thread of ONNX Runtime, which runs it faster than OpenCV does.

ONNX Runtime has no build for Python 3.15, so this file also runs as a server in the interpreter that PEER_PYTHON names:
Python 3.14 with onnxruntime and opencv-python. It must therefore be valid 3.14, and must not import sidelong.
"""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
from timing import time_call

STRIDES = 8, 16, 32
DEFAULT_THRESHOLD, MIN_THRESHOLD = 0.6, 0.3


class YuNet:
    """A client of the server. Calling it on a BGR image returns boxes, shape (N, 4) as xyxy, and scores, shape (N,).

    Args:
        octave: How many times the image is downsampled by two. YuNet finds faces from about 10 px.

    Attributes:
        last_duration: The seconds that the last call took inside the server, which excludes the transfer.
    """

    def __init__(self, weights: Path, octave: int, min_size: float = 24, threshold: float = DEFAULT_THRESHOLD) -> None:
        if "PEER_PYTHON" not in os.environ:
            sys.exit("set PEER_PYTHON to a Python 3.14 interpreter that has onnxruntime and opencv-python")
        # Otherwise glibc returns each frame's buffers to the kernel, and page faults slow YuNet by half.
        environment = os.environ | dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), str(10**9))
        command = [os.environ["PEER_PYTHON"], __file__, weights, str(octave), str(min_size), str(threshold)]
        self._server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)

    def __call__(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pickle.dump(image, self._server.stdin)
        self._server.stdin.flush()
        result, self.last_duration = pickle.load(self._server.stdout)
        return result


def serve_requests(weights: str, octave: int, min_size: float, threshold: float) -> None:
    """Read pickled images from stdin until it closes, and write each result and its duration to stdout."""
    import onnxruntime  # absent in the client's interpreter

    cv2.setNumThreads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(weights, options)

    def detect_faces(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        for _ in range(octave):
            image = cv2.resize(image, None, fx=0.5, fy=0.5)
        bottom, right = (-side % STRIDES[-1] for side in image.shape[:2])
        image = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT)
        outputs = session.run(None, {"input": cv2.dnn.blobFromImage(image)})
        tables = []
        for stride, classes, objectness, boxes in zip(STRIDES, outputs[:3], outputs[3:6], outputs[6:9], strict=True):
            squared_scores = (classes * objectness).ravel()
            cells = (squared_scores > threshold**2).nonzero()[0]
            y, x = divmod(cells, image.shape[1] // stride)
            (dx, dy), (width, height) = boxes[0, cells, :2].T, np.exp(boxes[0, cells, 2:].T)
            xywh = np.array([x + dx - width / 2, y + dy - height / 2, width, height]) * (stride << octave)
            tables.append(np.vstack([xywh, np.sqrt(squared_scores[cells])]).T)
        table = np.concatenate(tables)
        table = table[np.array(cv2.dnn.NMSBoxes(table[:, :4], table[:, 4], 0, 0.3), int)]
        table = table[table[:, 2] * table[:, 3] >= (0.75 * min_size) ** 2]
        table[:, 2:4] += table[:, :2]
        return table[:, :4], table[:, 4]

    while sys.stdin.buffer.peek():
        pickle.dump(time_call(detect_faces, pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve_requests(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), float(sys.argv[4]))
