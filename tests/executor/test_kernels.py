"""Corners that the comparisons of every operator with the runtimes do not reach."""

import math

import numpy as np
import pytest

from nnferry.executor.interpolation import resize_taps
from nnferry.executor.kernels.unary import erf
from nnferry.executor.scheduler import execute
from nnferry.ir import DType, Layout, ops
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.oracles import run_as


def apply(op, *arrays):
    types = [tensor(*array.shape, dtype=array.dtype.name) for array in arrays]
    return execute(model_of(lambda b, *x: b.emit_all(op, *x), *types).graph, arrays)[0]


def test_erf_is_accurate_to_float32_also_near_zero():
    x = np.concatenate([np.geomspace(1e-20, 6, 2000), [np.inf]]).astype(np.float32)
    np.testing.assert_allclose(erf(-x), [math.erf(-value) for value in x], rtol=4e-7)


def test_integer_division_rounds_towards_zero():
    a, b = np.int32([7, -7, 7, -7, -(2**31)]), np.int32([2, 2, -2, -2, 3])
    assert apply(ops.Div(), a, b).tolist() == [3, -3, -3, 3, -715827882]


def test_integer_powers_with_negative_exponents():
    assert apply(ops.Pow(), np.int64([2, 1, -1, -1, 3]), np.int64([-1, -5, -3, -2, 2])).tolist() == [0, 1, -1, 1, 9]


def test_a_cast_to_four_bits_wraps():
    assert apply(ops.Cast(DType.INT4), np.float32([-9, -8, 7.9, 8, 15])).tolist() == [7, -8, 7, -8, -1]


def test_a_mean_over_a_large_picture_does_not_drift():
    x = np.full((1, 700, 700, 2), 0.1, np.float32)
    np.testing.assert_allclose(apply(ops.Reduce((1, 2), ops.Reduction.MEAN), x), 0.1, rtol=2e-5)


def test_padding_never_wins_an_arg_max_pool():
    op = ops.ArgMaxPool(Layout.CHANNELS_FIRST, ops.Window.of([2], pads=[(1, 1)]))
    assert apply(op, np.full((1, 1, 2), -np.inf, np.float32)).ravel().tolist() == [0, 0, 1]


@pytest.mark.parametrize("rounding", ops.NearestRounding)
@pytest.mark.parametrize("coordinates", [ops.Coordinates.ASYMMETRIC, ops.Coordinates.HALF_PIXEL])
def test_nearest_resize_rounds_as_onnx_runtime_does(rounding, coordinates):
    op = ops.Resize((3,), ops.Interpolation.NEAREST, coordinates, rounding)
    lengths, x = range(2, 60), np.arange(14, dtype=np.float32).reshape(1, 1, 1, 14)
    model = model_of(lambda b, x: [b.emit(op, x, b.vector([n])) for n in lengths], tensor(1, 1, 1, "n"))
    for length, picked in zip(lengths, run_as(model, "onnx", [x], plain=True)):
        np.testing.assert_array_equal(resize_taps(op, 0, 14, length).indices[:, 0], picked.ravel())


def test_large_copies_in_bands():
    x = noise(1, 150, 160, 12)

    def build(b, x):
        blocks = b.emit(ops.DepthToSpace(Layout.CHANNELS_LAST, 2, ops.BlockOrder.CRD), x)
        return b.concat([blocks, b.transpose(b.reshape(x, [1, 3, 300, 320]), (0, 2, 3, 1))], 3)

    model = model_of(build, tensor(*x.shape))
    np.testing.assert_array_equal(execute(model.graph, [x])[0], run_as(model, "onnx", [x])[0])
