"""Operators that read or change a shape."""

from __future__ import annotations

import math

import numpy as np

from nnferry.executor.arrays import widened
from nnferry.executor.registry import kernel
from nnferry.ir import Array, ops


@kernel(ops.ShapeOf)
def shape_of(op: ops.ShapeOf, x: Array) -> Array:
    return np.array(x.shape, np.int64)


@kernel(ops.Reshape)
def reshape(op: ops.Reshape, x: Array, shape: Array) -> Array:
    return x.reshape(shape.tolist())


@kernel(ops.Squeeze)
def squeeze(op: ops.Squeeze, x: Array) -> Array:
    return x.squeeze(op.axes)


@kernel(ops.Unsqueeze)
def unsqueeze(op: ops.Unsqueeze, x: Array) -> Array:
    return np.expand_dims(x, op.axes)


@kernel(ops.Range)
def arange(op: ops.Range, start: Array, stop: Array, step: Array) -> Array:
    if step == 0:
        raise ValueError("the step of the range is 0")
    span = stop.item() - start.item()
    if start.dtype.kind != "f":
        count = -(-span // step.item())
    else:
        # The difference is rounded to the operands' type, and the quotient is not, as in ONNX Runtime.
        count = math.ceil(float(widened(stop) - widened(start)) / step.item())
    return np.asarray(start.item() + np.arange(max(count, 0)) * step.item())
