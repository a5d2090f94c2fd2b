"""Segmentation models."""

import numpy as np
import pytest
from PIL import Image

import nnferry
from nnferry.ir import Layout, ops
from tests.helpers.graphs import model_of, tensor
from tests.helpers.pictures import passed_on, scaling_model

WIDTH, HEIGHT = 300, 200


def scene():
    """A red square and a green one on black."""
    picture = Image.new("RGB", (WIDTH, HEIGHT))
    picture.paste((255, 0, 0), (0, 0, 150, 100))
    picture.paste((0, 255, 0), (150, 100, 300, 200))
    return picture


def scores(b, x, classes):
    """Class 1 is red and 2 is green, but only at the size that the model was made for."""
    filters = np.zeros((classes, 3, 1, 1), np.float32)
    filters[1:3] = np.eye(3)[: classes - 1][:2, :, None, None] * 20
    bias = b.constant(np.float32([10] + [0] * (classes - 1)))
    y = b.emit(ops.Conv(Layout.CHANNELS_FIRST, ops.Window.of([1, 1])), x, b.constant(filters), bias)
    return b.mul(y, b.constant(np.linspace(1, 1.01, 144, dtype=np.float32).reshape(12, 12)))


def logit(b, x):
    y = scores(b, x, 2)
    return b.sub(b.cut(y, 1, 1), b.cut(y, 1, 0, 1))


def corners(build, **options):
    result = nnferry.run_picture(model_of(build, tensor(1, 3, 12, 12)), scene(), preset="unit", **options)
    assert result.image.size == (WIDTH, HEIGHT)
    assert "computed at 12x12" in result.notices[-1]
    return [result.image.convert("RGB").getpixel(point) for point in ((135, 85), (165, 115), (165, 85))]


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: scores(b, x, 5),
        lambda b, x: b.emit(ops.Softmax(1), scores(b, x, 3)),
        lambda b, x: b.squeeze(b.emit(ops.ArgReduce(1), scores(b, x, 5)), [1]),
    ],
)
def test_classes_get_colours(build):
    assert corners(build) == [(128, 0, 0), (0, 128, 0), (0, 0, 0)]
    assert corners(build, overlay=True) == [(192, 0, 0), (0, 192, 0), (0, 0, 0)]


@pytest.mark.parametrize("build", [lambda b, x: b.emit(ops.Sigmoid(), logit(b, x)), lambda b, x: scores(b, x, 2)])
def test_one_class_is_white(build):
    assert corners(build) == [(255, 255, 255), (0, 0, 0), (0, 0, 0)]
    assert corners(build, overlay=True) == [(128, 127, 48), (0, 255, 0), (0, 0, 0)]


def test_an_overlay_takes_any_single_channel_for_a_mask():
    assert corners(logit, overlay=True) == [(128, 127, 48), (0, 255, 0), (0, 0, 0)]


def test_a_model_of_any_size_gets_a_bounded_one():
    model = model_of(lambda b, x: b.emit(ops.Softmax(1), passed_on(b, x)), tensor(1, 3, "h", "w"))
    result = nnferry.run_picture(model, scene().resize((2050, 100)))
    assert result.image.size == (2050, 100)
    assert "computed at 1024x64" in result.notices[-1]


def test_an_overlay_needs_a_mask():
    with pytest.raises(nnferry.Error, match="is a mask"):
        nnferry.run_picture(scaling_model(), scene(), overlay=True)
