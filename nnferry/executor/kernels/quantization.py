"""Quantization, and integer operators as the float computation that they stand for."""

from __future__ import annotations

import numpy as np

from nnferry.executor.registry import evaluate, kernel
from nnferry.ir import Array, DType, Node, Op, TensorType, Value, ops


def _spread(op: ops.Affine, parameter: Array, x: Array) -> Array:
    """A scale or zero point in a shape that broadcasts against x."""
    if op.axis is None:
        return parameter
    if op.block is None:
        return parameter.reshape([-1] + [1] * (x.ndim - 1 - op.axis))
    return np.take(parameter, np.arange(x.shape[op.axis]) // op.block, op.axis)


def _quantized(op: ops.Affine, x: Array, scale: Array, zero_point: Array, dtype: DType) -> Array:
    steps = np.rint(x / _spread(op, scale, x))
    # float32 cannot hold the limits of wider types.
    steps = np.asarray(steps, np.float64 if dtype.bits > 16 else np.float32)
    np.copyto(steps, 0, where=np.isnan(steps))
    steps += _spread(op, zero_point, x)
    low, high = dtype.limits
    return np.clip(steps, low, min(high, np.nextafter(2.0**63, 0))).astype(dtype.numpy)


@kernel(ops.Quantize)
def quantize(op: ops.Quantize, x: Array, scale: Array, zero_point: Array) -> Array:
    return _quantized(op, x, scale, zero_point, DType.of(zero_point.dtype))


@kernel(ops.Dequantize)
def dequantize(op: ops.Affine, x: Array, scale: Array, zero_point: Array) -> Array:
    steps = x.astype(np.float64 if x.itemsize > 2 else np.result_type(scale, np.float32))
    steps -= _spread(op, zero_point, x)
    steps *= _spread(op, scale, x)
    return steps.astype(scale.dtype, copy=False)


@kernel(ops.FakeQuantize)
def fake_quantize(op: ops.FakeQuantize, x: Array, low: Array, high: Array, out_low: Array, out_high: Array) -> Array:
    last = op.levels - 1
    snapped = np.rint((x - low) / (high - low) * last) / last * (out_high - out_low) + out_low
    return np.where(x <= np.minimum(low, high), out_low, np.where(x > np.maximum(low, high), out_high, snapped))


@kernel(ops.Identity)
def identity(op: ops.Identity, x: Array) -> Array:
    return x


@kernel(ops.Fused)
def fused(op: ops.Fused, *operands: Array) -> list[Array]:
    reals = [
        x if q is None else dequantize(ops.Dequantize(q.axis), x, *q.arrays()) for x, q in zip(operands, op.inputs)
    ]
    results = _apply(op.op, reals)
    if op.activation is not None:
        results = _apply(op.activation, results)
    return [
        y if q is None else _quantized(ops.Quantize(q.axis), y, *q.arrays(), q.dtype)
        for y, q in zip(results, op.outputs)
    ]


def _apply(op: Op, operands: list[Array]) -> list[Array]:
    return evaluate(Node(op, [Value(TensorType(DType.of(x.dtype), x.shape)) for x in operands]), operands)
