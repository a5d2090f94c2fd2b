"""Small pictures, and models that show what they were given."""

from pathlib import Path

import numpy as np
from PIL import Image

from nnferry.ir import Layout, ops
from tests.helpers.graphs import model_of, tensor

MODELS = Path(__file__).parents[2] / "models"


def photo(width, height):
    """Coloured noise, so that a pixel out of place shows."""
    return Image.fromarray(np.random.default_rng([width, height]).integers(30, 226, (height, width, 3), np.uint8))


def as_tensor(picture):
    return np.asarray(picture, np.float32).transpose(2, 0, 1)[None] / 255


def as_pixels(array):
    return np.rint(array[0].transpose(1, 2, 0).clip(0, 1) * 255)


def passed_on(b, x):
    """x, through a convolution that marks axis 1 as its channels."""
    identity = np.eye(x.shape[1], dtype=np.float32)[..., None, None]
    return b.emit(ops.Conv(Layout.CHANNELS_FIRST, ops.Window.of([1, 1])), x, b.constant(identity))


def scaling_model(gain=1.0, channels=3):
    return model_of(lambda b, x: b.mul(passed_on(b, x), gain), tensor(1, channels, 8, 8))
