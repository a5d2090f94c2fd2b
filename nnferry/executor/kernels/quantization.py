"""Quantization, and integer operators as the float computation that they stand for."""

from __future__ import annotations

from collections.abc import Sequence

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
def dequantize(op: ops.Dequantize, x: Array, scale: Array, zero_point: Array) -> Array:
    x = op.codebook.array()[x] if op.codebook else x
    steps = x.astype(np.float64 if zero_point.itemsize > 2 else np.result_type(scale, np.float32))
    steps -= _spread(op, zero_point, x)
    steps *= _spread(op, scale, x)
    return steps.astype(scale.dtype, copy=False)


@kernel(ops.FakeQuantize)
def fake_quantize(op: ops.FakeQuantize, x: Array, low: Array, high: Array, out_low: Array, out_high: Array) -> Array:
    last = op.levels - 1
    rounded = np.rint((x - low) / (high - low) * last) / last * (out_high - out_low) + out_low
    return np.where(x <= np.minimum(low, high), out_low, np.where(x > np.maximum(low, high), out_high, rounded))


@kernel(ops.Identity)
def identity(op: ops.Identity, x: Array) -> Array:
    return x


@kernel(ops.Fused)
def fused(op: ops.Fused, *operands: Array) -> list[Array]:
    if (integers := _layer_on_integers(op, operands)) is not None:
        return [integers]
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


def _layer_on_integers(op: ops.Fused, operands: Sequence[Array]) -> Array | None:
    """Sums of whole numbers, then one float32 factor: step for step what ONNX Runtime and XNNPACK give."""
    if not isinstance(op.op, ops.Filtering | ops.Linear):
        return None
    (of_x, of_weights, *_), (of_y,) = op.inputs, op.outputs
    if not (of_x and of_weights and of_y) or None in op.inputs:
        return None
    dtype = np.float32 if of_x.dtype.bits <= 8 else np.float64
    steps = [
        x.astype(dtype) - _spread(ops.Affine(q.axis), q.arrays()[1], x).astype(dtype)
        for x, q in zip(operands, op.inputs)
        if q
    ]
    (sums,) = _apply(op.op, steps)
    axis = op.op.layout.channel_axis(sums.ndim) if isinstance(op.op, ops.Filtering) else sums.ndim - 1
    (scale, zero_point), by_channel = of_y.arrays(), ops.Affine(None if of_weights.axis is None else axis)
    sums *= _spread(by_channel, of_x.arrays()[0] * of_weights.arrays()[0] / scale, sums)
    limits = np.array(of_y.dtype.limits, dtype)
    if op.activation is not None:
        (ends,) = _apply(op.activation, [np.array([-np.inf, np.inf], dtype)])
        limits = np.clip(np.rint(ends / scale) + zero_point, *limits)
    np.rint(sums, out=sums)
    sums += zero_point
    return np.clip(sums, *limits, out=sums).astype(of_y.dtype.numpy)


def _apply(op: Op, operands: list[Array]) -> list[Array]:
    return evaluate(Node(op, [Value(TensorType(DType.of(x.dtype), x.shape)) for x in operands]), operands)
