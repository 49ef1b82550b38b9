"""The quantized convolutional networks that propose and verify candidates."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sidelong.kernels.candidates import COLUMN_COUNT
from sidelong.kernels.jit import Array
from sidelong.kernels.scan import MAX_SCORE
from sidelong.model import validation
from sidelong.model.validation import MAX_WINDOW, require, require_array, require_range, require_values

COLOR_CHANNELS = 4  # luma, two chroma differences, and padding
DENSE_MAX_ROLL = 56.0  # degrees that a dense network covers without rotating its weights


@dataclass(frozen=True, eq=False)
class ConvLayer:
    """A convolution without padding: `clip((inputs @ weights + biases) >> shifts, 0, 127)`.

    Attributes:
        weights: int8, shape (output channels, rows, columns, input channels).
        biases, shifts: int32, shape (output channels,).
    """

    stride: int
    weights: Array
    biases: Array
    shifts: Array

    def __post_init__(self) -> None:
        require_array("weights", self.weights, np.int8, None, None, None, None)
        require_array("biases", self.biases, np.int32, len(self.weights))
        require_array("shifts", self.shifts, np.int32, len(self.weights))
        require(self.weights.size, f"weights has shape {self.weights.shape}; it must not be empty")
        require_range("a layer's channel count", len(self.weights), 1, validation.MAX_CHANNELS)
        require_range("stride", self.stride, 1, MAX_WINDOW)
        require_values("shifts", self.shifts, 0, 31)


@dataclass(frozen=True, eq=False)
class Network:
    """A level that rescores each candidate and regresses its box, pose and landmarks.

    Attributes:
        patch_size: The input's width and height, in pixels.
        object_size: The size of an object in the patch, in pixels.
        score_threshold: The minimum raw score of a candidate that passes.
        pass_count: How many times the network runs on a candidate.
        output_scales: float32, shape (COLUMN_COUNT,): dequantizes the last layer's sums, which are not clipped.
        large_scale_threshold_offset: How much lower the threshold is for large candidates, which are few.
        mirror_odd_passes: Whether every second pass runs on the mirrored patch, which decorrelates the errors.
    """

    patch_size: tuple[int, int]
    object_size: float
    score_threshold: float
    pass_count: int
    layers: tuple[ConvLayer, ...]
    output_scales: Array
    large_scale_threshold_offset: float = 0.0
    mirror_odd_passes: bool = False

    def __post_init__(self) -> None:
        require_values("patch", np.array(self.patch_size), 4, MAX_WINDOW)
        require(math.prod(self.patch_size) % 16 == 0, f"patch is {self.patch_size}; its area must be a multiple of 16")
        require_range("a network's size", self.object_size, 1, MAX_WINDOW)
        require_range("looks", self.pass_count, 1, 4)
        require_range("floor", self.score_threshold, -MAX_SCORE, MAX_SCORE)
        require_range("relief", self.large_scale_threshold_offset, 0, 20)
        require_range("the layer count", len(self.layers), 1, validation.MAX_LAYERS)
        shapes, limit = self.activation_shapes, validation.MAX_MULTIPLY_ADDS
        for layer, (height, width, channels) in zip(self.layers, shapes, strict=False):
            outputs, rows, columns, inputs = layer.weights.shape
            name = f"a layer of shape {layer.weights.shape}"
            fits = rows <= height and columns <= width and inputs == channels
            require(fits, f"{name} does not fit its input of shape {height, width, channels}")
            require(columns * inputs % 4 == 0, f"{name} must have a multiple of 4 bytes in a row")
            require(layer is self.layers[-1] or outputs % 16 == 0, f"{name} must have a multiple of 16 channels")
        require(shapes[-1] == (1, 1, COLUMN_COUNT), f"a network does not end in {COLUMN_COUNT} outputs: {shapes[-1]}")
        require(self.multiply_add_count <= limit, f"a network needs over {limit:,} multiply-adds")
        require_array("units", self.output_scales, np.float32, COLUMN_COUNT)
        require_values("units", self.output_scales, -1e3, 1e3)

    @property
    def activation_shapes(self) -> list[tuple[int, int, int]]:
        """The height, width and channel count of the patch and of each layer's output."""
        has_color = self.layers[0].weights.shape[3] == COLOR_CHANNELS
        shapes = [(self.patch_size[1], self.patch_size[0], COLOR_CHANNELS if has_color else 1)]
        for layer in self.layers:
            (height, width, _), (outputs, rows, columns, _) = shapes[-1], layer.weights.shape
            shapes.append(((height - rows) // layer.stride + 1, (width - columns) // layer.stride + 1, outputs))
        return shapes

    @cached_property
    def multiply_add_count(self) -> int:
        """The multiply-adds of one pass."""
        outputs = zip(self.layers, self.activation_shapes[1:], strict=True)
        return sum(height * width * layer.weights.size for layer, (height, width, _) in outputs)

    @property
    def stride(self) -> int:
        """The product of the layers' strides."""
        return math.prod(layer.stride for layer in self.layers)

    def describe_level(self) -> str:
        """Return one line of text about this level."""
        height, width, channels = self.activation_shapes[0]
        return (
            f"network on {width} × {height} px{' in color' * (channels > 1)}, {self.multiply_add_count:,} multiply-adds"
        )


@dataclass(frozen=True, eq=False)
class DenseNetwork:
    """A network that proposes candidates. It is evaluated at every `network.stride` pixels of each octave.

    Attributes:
        network: Its patch is the receptive field, and it finds objects within half an octave of its `object_size`.
        min_size_ratio: The smallest object that it searches for, as a multiple of the detector's `min_size`.
    """

    network: Network
    min_size_ratio: float

    def __post_init__(self) -> None:
        require_range("start", self.min_size_ratio, 1, 64)
        shapes, side, stride = self.network.activation_shapes, self.network.patch_size[0], self.network.stride
        require(shapes[0] == (side, side, 1), f"a dense network's input is {shapes[0]}; it must be square and gray")
        require_range("a dense network's stride", stride, 4, side)
        require_range("a dense network's size", self.network.object_size, stride, side)
        require((side - stride) % 2 == 0, f"a dense network's patch, {side}, and stride, {stride}, differ in parity")
        cost, limit = self.multiply_adds_per_cell // stride**2, validation.MAX_DENSE_MULTIPLY_ADDS
        require_range("a dense network's multiply-adds per pixel", cost, 0, limit)
        for layer, (input_side, _, _) in zip(self.network.layers, shapes, strict=False):
            _, rows, columns, _ = layer.weights.shape
            is_exact = rows == columns >= layer.stride and (input_side - rows) % layer.stride == 0
            require(
                is_exact, f"a dense layer of shape {layer.weights.shape} does not tile its input of {input_side} px"
            )

    @property
    def multiply_adds_per_cell(self) -> int:
        """The multiply-adds for one output of a large image, where neighboring outputs share their inputs."""
        strides = np.cumprod([layer.stride for layer in self.network.layers])
        return int((strides[-1] // strides) ** 2 @ [layer.weights.size for layer in self.network.layers])

    def describe_level(self) -> str:
        """Return one line of text about this network."""
        cost = f"{self.multiply_adds_per_cell:,} multiply-adds every {self.network.stride} px"
        return f"{cost}, from {self.min_size_ratio:g} times the smallest size"
