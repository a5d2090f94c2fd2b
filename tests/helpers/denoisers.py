"""A denoiser of three convolutions, trained here in a second. A filter made by hand works in any range."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from nnferry.ir import Layout, ops
from tests.helpers.pictures import MODELS

WIDTH, STEPS, PATCH, NOISE = 12, 500, 14, 25 / 255


def denoiser(b, x):
    """For pixels in 0..1."""
    y, layers = x, _trained(x.shape[1])
    for number, (matrix, bias) in enumerate(layers, 1):
        filters = np.ascontiguousarray(matrix.T.reshape(len(bias), -1, 3, 3))
        op = ops.Conv(Layout.CHANNELS_FIRST, ops.Window.of([3, 3], pads=[(1, 1)] * 2))
        y = b.emit(op, y, b.constant(filters), b.constant(bias))
        y = b.emit(ops.Relu(), y) if number < len(layers) else b.add(y, x)
    return y


@functools.cache
def _trained(channels):
    rng = np.random.default_rng(0)
    photo = np.atleast_3d(Image.open(MODELS / "photo.jpg").convert("RGB" if channels == 3 else "L").resize((150, 100)))
    patches = sliding_window_view(photo / np.float32(255), (PATCH, PATCH, channels)).reshape(-1, PATCH, PATCH, channels)
    layers = [
        [np.float32(rng.normal(0, gain / (9 * inputs) ** 0.5, (9 * inputs, outputs))), np.zeros(outputs, np.float32)]
        for inputs, outputs, gain in ((channels, WIDTH, 1), (WIDTH, WIDTH, 1), (WIDTH, channels, 0.1))
    ]
    parameters = [each for layer in layers for each in layer]
    means, squares = ([np.zeros_like(each) for each in parameters] for _ in range(2))
    for step in range(1, STEPS + 1):
        gains = np.float32(rng.uniform(0.2, 1.6, (8, 1, 1, channels)))
        clean = (patches[rng.integers(len(patches), size=8)] * gains).clip(0, 1)
        noisy = np.float32(clean + rng.normal(0, NOISE, clean.shape)).clip(0, 1)
        for parameter, gradient, mean, square in zip(parameters, _gradients(layers, noisy, clean), means, squares):
            mean += 0.1 * (gradient - mean)  # Adam
            square += 0.01 * (gradient**2 - square)
            parameter -= 0.006 * (1 - step / STEPS) * mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-9)
    return layers


def _gradients(layers, noisy, clean):
    x, columns = noisy, []
    for matrix, bias in layers:
        windows = sliding_window_view(np.maximum(x, 0), (3, 3), (1, 2))
        columns.append(windows.reshape(*windows.shape[:3], -1))
        x = columns[-1] @ matrix + bias
    error, gradients = x + (noisy - clean)[:, 3:-3, 3:-3], []
    for (matrix, _), column in zip(layers[::-1], columns[::-1]):
        gradients[:0] = np.tensordot(column, error, [(0, 1, 2)] * 2), error.sum((0, 1, 2))
        spread, side = (error @ matrix.T * (column > 0)).reshape(*error.shape[:3], -1, 3, 3), error.shape[1]
        error = np.zeros((len(error), side + 2, side + 2, spread.shape[3]), np.float32)
        for row, col in np.ndindex(3, 3):
            error[:, row : row + side, col : col + side] += spread[..., row, col]
    return gradients
