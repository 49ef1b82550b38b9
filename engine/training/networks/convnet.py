"""The float network that PyTorch trains, and its 8-bit form."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sidelong.kernels.candidates import ASPECT, COLUMN_COUNT, LANDMARKS, PITCH, ROLL, SCORE, SIZE, YAW, X, Y
from sidelong.kernels.convolution import MAX_RUN_WEIGHT, TAP_RUN, compute_run_weights
from sidelong.kernels.jit import Array
from sidelong.kernels.patches import CHROMA_EPSILON, CHROMA_GAIN, PATCH_STD, STD_EPSILON, compress_intensities
from sidelong.model.network import COLOR_CHANNELS, ConvLayer, Network
from sidelong.training.networks.device import LUMA_WEIGHTS
from sidelong.training.recipe import NetworkRecipe

# The value of an output of 1 in each column of a candidate: about the error that matters.
OUTPUT_UNITS = np.ones(COLUMN_COUNT, np.float32)
OUTPUT_UNITS[[X, Y, SIZE, ASPECT, ROLL, YAW, PITCH, SCORE]] = 0.1, 0.1, 0.15, 0.2, 15, 25, 25, 2
OUTPUT_UNITS[LANDMARKS:] = 0.12
_INPUT_OFFSET, _MAX_ACTIVATION = 64, 127  # of 7 bits


class Preprocessor(nn.Module):
    """Resamples a group's shared patches to one network's input, and normalizes them as the engine does."""

    horizontal: Tensor
    vertical: Tensor
    intensity_table: Tensor

    def __init__(self, recipe: NetworkRecipe, source_size: tuple[int, int], source_object_size: float) -> None:
        super().__init__()
        self.recipe, step = recipe, source_object_size / recipe.object_size
        for name, side, source_side in zip(("horizontal", "vertical"), recipe.patch_size, source_size, strict=True):
            positions = (torch.arange(side) - (side - 1) / 2) * step + (source_side - 1) / 2
            weights = (1 - (positions[:, None] - torch.arange(source_side)).abs() / step).clip(min=0)
            self.register_buffer(name, weights / weights.sum(1, keepdim=True), persistent=False)
        table = np.arange(256, dtype=np.uint8)
        compress_intensities(table, len(table))
        self.register_buffer("intensity_table", torch.from_numpy(table).float(), persistent=False)

    def forward(self, images: Tensor, luma: Tensor) -> Tensor:
        """Take BGR or gray `images` and their `luma`. Returns whole numbers, shape (N, height, width, channels)."""
        luma = (self.vertical @ (luma @ self.horizontal.T)).round()
        if self.recipe.is_dense:
            return self.intensity_table.take(luma.long())[..., None]
        deviation, mean = torch.std_mean(luma, (1, 2), correction=0, keepdim=True)
        channels = [(luma - mean) * (PATCH_STD / (deviation + STD_EPSILON))]
        if self.recipe.has_color:
            blue, green, red = (self.vertical @ (images @ self.horizontal.T)).unbind(1)
            gain = CHROMA_GAIN / (green.mean((1, 2), keepdim=True) + CHROMA_EPSILON)
            channels += (blue - green) * gain, (red - green) * gain
        return (torch.stack(channels, 3) + _INPUT_OFFSET).round().clip(0, _MAX_ACTIVATION)


def compute_luma(images: Tensor) -> Tensor:
    """Convert (N, channels, height, width), gray or BGR, to (N, height, width)."""
    if images.shape[1] == 1:
        return images[:, 0]
    return (
        (images[:, 0] * LUMA_WEIGHTS[0])
        .add_(images[:, 1], alpha=LUMA_WEIGHTS[1])
        .add_(images[:, 2], alpha=LUMA_WEIGHTS[2])
    )


class ConvNet(nn.Module):
    """Convolutions without padding, each with a ReLU, and a fully connected output layer."""

    def __init__(self, recipe: NetworkRecipe) -> None:
        super().__init__()
        self.recipe, self.shapes = recipe, []
        (width, height), input_channels = recipe.patch_size, 3 if recipe.has_color else 1
        for channels, kernel, stride in recipe.layers:
            self.shapes.append((channels, kernel, kernel, input_channels))
            width, height, input_channels = (width - kernel) // stride + 1, (height - kernel) // stride + 1, channels
        # Muon optimizes matrices. Their rows have the engine's layout.
        matrices = (torch.randn(shape).flatten(1) for shape in self.shapes)
        self.matrices = nn.ParameterList(matrix / matrix.shape[1] ** 0.5 for matrix in matrices)
        # The first layer's input is already normalized, and batch norm on its large output would take a third longer.
        self.first_biases = nn.Parameter(torch.zeros(self.shapes[0][0]))
        self.norms = nn.ModuleList(nn.BatchNorm2d(shape[0], momentum=0.03) for shape in self.shapes[1:])
        self.head_shape = COLUMN_COUNT, height, width, input_channels
        self.head = nn.Linear(height * width * input_channels, COLUMN_COUNT)

    def compute_activations(self, inputs: Tensor) -> list[Tensor]:
        """Return each layer's output for the result of `Preprocessor`."""
        (_, kernel, stride), *other_layers = self.recipe.layers
        scaled = (inputs - _INPUT_OFFSET) / PATCH_STD
        # A convolution of few channels is slow, so the first layer is a matrix product.
        blocks = scaled.unfold(1, kernel, stride).unfold(2, kernel, stride).permute(0, 1, 2, 4, 5, 3)
        if torch.is_autocast_enabled(inputs.device.type):
            blocks = blocks.to(torch.bfloat16, memory_format=torch.contiguous_format)
        outputs = [functional.linear(blocks.flatten(3), self.matrices[0], self.first_biases).relu().permute(0, 3, 1, 2)]
        for index, (_, _, stride) in enumerate(other_layers, 1):
            weights = self.matrices[index].view(self.shapes[index]).permute(0, 3, 1, 2)
            outputs.append(self.norms[index - 1](functional.conv2d(outputs[-1], weights, stride=stride)).relu_())
        return outputs

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the columns of a candidate, in `OUTPUT_UNITS`."""
        has_bfloat16 = inputs.is_cuda or bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        with torch.autocast(inputs.device.type, torch.bfloat16, has_bfloat16 and self.training, cache_enabled=False):
            features = self.compute_activations(inputs)[-1]
        return self.head(features.permute(0, 2, 3, 1).flatten(1).float())

    @torch.no_grad()
    def quantize_network(self, inputs: Tensor) -> Network:
        """Return the network in 8 bits, with each channel's range measured on `inputs`."""
        peaks = [output.amax((2, 3)).cpu().numpy() for output in self.eval().compute_activations(inputs)]
        state = {name: value.double().cpu().numpy() for name, value in self.state_dict().items()}
        layers, scales, offset = [], np.array([1 / PATCH_STD]), _INPUT_OFFSET  # an input means (input - offset) * scale
        for index, (shape, (_, _, stride)) in enumerate(zip(self.shapes, self.recipe.layers, strict=True)):
            weights, biases = state[f"matrices.{index}"].reshape(shape) * scales, state["first_biases"]
            if index:
                norm = f"norms.{index - 1}."
                gains = state[norm + "weight"] / np.sqrt(state[norm + "running_var"] + self.norms[index - 1].eps)
                weights, biases = (
                    weights * gains[:, None, None, None],
                    state[norm + "bias"] - gains * state[norm + "running_mean"],
                )
            elif self.recipe.has_color:
                weights = np.pad(weights, [(0, 0)] * 3 + [(0, COLOR_CHANNELS - shape[3])])
            min_steps = _compute_weight_steps(weights)
            # The few largest activations are clipped, so that the others keep their precision.
            scales = np.maximum(np.quantile(peaks[index], 0.998, axis=0) / _MAX_ACTIVATION, min_steps)
            shifts = np.floor(np.log2(scales / min_steps)).clip(0, 20)
            # Half a step is added, as a right shift rounds down.
            layers.append(_quantize_layer(stride, weights, biases + scales / 2, scales / 2**shifts, shifts, offset))
            offset = 0
        weights = state["head.weight"].reshape(self.head_shape) * scales
        steps = _compute_weight_steps(weights)
        layers.append(_quantize_layer(1, weights, state["head.bias"], steps, np.zeros(COLUMN_COUNT), 0))
        output_scales = (steps * OUTPUT_UNITS).astype(np.float32)
        return Network(self.recipe.patch_size, self.recipe.object_size, -100.0, 1, tuple(layers), output_scales)


def _compute_weight_steps(weights: Array) -> Array:
    """Return the smallest step with which each output channel's weights fit in a byte, and in the kernel's runs."""
    run_steps = np.nan_to_num(compute_run_weights(weights), posinf=0) / (MAX_RUN_WEIGHT - TAP_RUN)  # room to round
    return np.maximum(abs(weights).max((1, 2, 3)).clip(1e-6) / _MAX_ACTIVATION, run_steps)


def _quantize_layer(stride: int, weights: Array, biases: Array, steps: Array, shifts: Array, offset: int) -> ConvLayer:
    rounded = np.rint(weights / steps[:, None, None, None]).clip(-_MAX_ACTIVATION, _MAX_ACTIVATION)
    biases = (np.rint(biases / steps) - offset * rounded.sum((1, 2, 3))).clip(-(2**30), 2**30)
    return ConvLayer(stride, rounded.astype(np.int8), biases.astype(np.int32), shifts.astype(np.int32))
