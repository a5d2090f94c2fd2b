import math

import numpy as np
import pytest

from nnferry.ir import DType, ops
from tests.helpers.graphs import noise, tensor
from tests.helpers.rewriting import canonical_ops


def power(exponent):
    return lambda b, x: b.emit(ops.Pow(), b.emit(ops.Exp(), x), b.constant(np.float32(exponent)))


@pytest.mark.parametrize(
    ("exponent", "becomes"),
    [
        (0.5, "Sqrt"),
        ([0.5, 0.5, 0.5], "Sqrt"),
        (-0.5, "Rsqrt"),
        (2, "Mul"),
        (0.5000001, "Pow"),
        ([0.5, 0.25, 0.5], "Pow"),
        ([[[0.5]]], "Pow"),  # raises the rank
    ],
)
def test_power(exponent, becomes):
    assert canonical_ops(power(exponent), tensor(2, 3)) == {"Exp": 1, becomes: 1}


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda b, x: b.mul(1, b.add(x, 0)), {}),
        (lambda b, x: b.reduce(ops.Reduction.L2, b.unsqueeze(x, [2]), [2]), {"Reshape": 1, "Abs": 1}),
        (lambda b, x: b.sub(0, x), {"Sub": 1}),
        (lambda b, x: b.add(x, b.constant(np.zeros((5, 1, 1), "f"))), {"Add": 1}),
        (lambda b, x: b.slice(x, [0], [0], [ops.END]), {}),
        (lambda b, x: b.slice(x, [1], [-1], [-ops.END], [-1]), {"Slice": 1}),
        (lambda b, x: b.slice(b.slice(x, [0], [1], [3]), [1], [0], [4], [2]), {"Slice": 1}),
        (lambda b, x: b.slice(b.slice(x, [1], [1], [4]), [1], [1], [2]), {"Slice": 2}),
        (lambda b, x: b.transpose(b.transpose(x, (1, 0)), (1, 0)), {}),
        (lambda b, x: b.reshape(b.reshape(x, [-1]), [b.dim(x, 0), 2, 2]), {"Reshape": 1}),
        (lambda b, x: b.cast(b.cast(x, DType.FLOAT64), DType.FLOAT32), {}),
        (lambda b, x: b.cast(b.cast(x, DType.FLOAT16), DType.FLOAT32), {"Cast": 2}),
        (lambda b, x: b.cast(b.cast(x, DType.INT32), DType.FLOAT32), {"Cast": 2}),
        (lambda b, x: b.minimum(b.maximum(x, 0), 0.5), {"Clip": 1}),
        (lambda b, x: b.maximum(b.minimum(x, -1), 1), {"Clip": 1}),
        (lambda b, x: b.emit(ops.Relu(), b.emit(ops.Clip(0, math.inf), x)), {"Relu": 1}),
        (lambda b, x: b.maximum(x, b.constant(noise(4))), {"Max": 1}),
        (lambda b, x: b.reduce(ops.Reduction.MEAN, b.reduce(ops.Reduction.MEAN, x, [0]), [1]), {"Reduce": 1}),
        (lambda b, x: b.reduce(ops.Reduction.MAX, b.reduce(ops.Reduction.MEAN, x, [0]), [1]), {"Reduce": 2}),
        (lambda b, x: b.add(b.emit(ops.Exp(), x), b.emit(ops.Exp(), x)), {"Exp": 1, "Add": 1}),
        (lambda b, x: b.div(b.add(x, 7), b.add(x, 8)), {"Add": 2, "Div": 1}),
    ],
)
def test_identities(build, left):
    assert canonical_ops(build, tensor("n", 4)) == left


@pytest.mark.parametrize("kind", [ops.Reduction.SUM, ops.Reduction.MAX, ops.Reduction.LOG_SUM_EXP])
def test_reduction_of_nothing_is_constant(kind):
    assert canonical_ops(lambda b, x: b.emit(ops.Neg(), b.reduce(kind, x, [1])), tensor(2, 0)) == {}


def test_product_over_nothing_is_zero():
    assert canonical_ops(lambda b, x, y: b.emit(ops.MatMul(), x, y), tensor(2, 0), tensor(0, 3)) == {}
