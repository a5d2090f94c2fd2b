"""Reads and builds Quantize and Dequantize nodes whose parameters are constant."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from nnferry.ir import Array, Builder, DType, Node, Value, ops
from nnferry.ir.ops import Quantization
from nnferry.support.records import frozen

BYTES = (DType.INT8, DType.UINT8)


@frozen
class Stored:
    """The integers that a real value is dequantized from."""

    integers: Value
    q: Quantization


def parameters_of(node: Node | None, kind: type[ops.Affine] = ops.Affine) -> Quantization | None:
    """Those of a Quantize or Dequantize, if an integer kernel could have them."""
    if node is None or not isinstance(node.op, kind) or node.op.block is not None:
        return None
    _, scale, zero_point = node.inputs
    if not (scale.is_constant and zero_point.is_constant and scale.dtype is DType.FLOAT32):
        return None
    scales, zero_points = (tuple(value.array().ravel().tolist()) for value in (scale, zero_point))
    if not (scales and math.isfinite(sum(scales)) and min(scales) > 0):
        return None
    return Quantization(zero_point.dtype, scales, zero_points, node.op.axis if len(scales) > 1 else None)


def stored(real: Value) -> Stored | None:
    q = parameters_of(real.node, ops.Dequantize)
    return Stored(real.node.inputs[0], q) if q and real.node else None


def sole_scale(found: Iterable[Quantization | None]) -> Quantization | None:
    """The parameters that all agree on, if they are one scale and zero point in 8 or 16 bits."""
    distinct = set(found)
    q = distinct.pop() if len(distinct) == 1 else None
    return q if q and q.axis is None and q.dtype.bits in (8, 16) else None


def read_as(real: Value) -> Quantization | None:
    """The one scale and zero point that a value is dequantized with."""
    return sole_scale([parameters_of(real.node, ops.Dequantize)])


def written_as(real: Value) -> Quantization | None:
    """The one scale and zero point that every user of its elements quantizes a value with."""
    return sole_scale(parameters_of(user, ops.Quantize) for user in real.users if not isinstance(user.op, ops.ShapeOf))


def quantize(b: Builder, real: Value, q: Quantization) -> Value:
    return _emit(b, ops.Quantize(q.axis), real, q)


def dequantize(b: Builder, integers: Value, q: Quantization) -> Value:
    return _emit(b, ops.Dequantize(q.axis), integers, q)


def round_trip(b: Builder, real: Value, q: Quantization) -> Value:
    return dequantize(b, quantize(b, real, q), q)


def _emit(b: Builder, op: ops.Affine, x: Value, q: Quantization) -> Value:
    scale, zero_point = q.arrays()
    return b.emit(op, x, b.constant(scale), b.constant(zero_point, q.dtype))


def retyped(q: Quantization, dtype: DType) -> Quantization:
    """The same real numbers in the other type of that width."""
    shift = dtype.limits[0] - q.dtype.limits[0]
    return replace(q, dtype=dtype, zero_points=tuple(zero + shift for zero in q.zero_points))


def same_steps(a: Quantization, b: Quantization) -> bool:
    """Whether the two stand for the same real numbers."""
    return a.dtype.bits == b.dtype.bits and retyped(a, b.dtype) == b


def real_range(q: Quantization) -> tuple[float, float]:
    (scale,), (zero,) = q.scales, q.zero_points
    low, high = (float(np.float32(limit - zero) * np.float32(scale)) for limit in q.dtype.limits)
    return low, high


def spread(q: Quantization, numbers: tuple[float, ...], rank: int) -> Array:
    """The scales or the zero points, shaped to broadcast against their tensor."""
    return np.reshape(numbers, [-1 if axis == q.axis else 1 for axis in range(rank)])


def real_array(value: Value) -> Array | None:
    """The numbers that a constant stands for, quantized or not, in float64."""
    if value.is_constant:
        return value.array().astype(np.float64)
    found = stored(value)
    if found is None or not found.integers.is_constant:
        return None
    zero_points, scales = (spread(found.q, numbers, value.rank) for numbers in (found.q.zero_points, found.q.scales))
    return np.asarray((found.integers.array().astype(np.float64) - zero_points) * scales)
