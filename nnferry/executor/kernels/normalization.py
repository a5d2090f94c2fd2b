"""Normalizations."""

from __future__ import annotations

import numpy as np

from nnferry.executor.arrays import along, padded, widened
from nnferry.executor.kernels.reduction import mean, total
from nnferry.executor.registry import kernel
from nnferry.ir import Array, ops


def _below_peak(x: Array, axis: int) -> Array:
    x = widened(x)
    return np.asarray(x - x.max(axis, keepdims=True, initial=-np.inf))


@kernel(ops.Softmax)
def softmax(op: ops.Softmax, x: Array) -> Array:
    result = _below_peak(x, op.axis)
    np.exp(result, out=result)
    result /= total(result, (op.axis,))
    return result


@kernel(ops.LogSoftmax)
def log_softmax(op: ops.LogSoftmax, x: Array) -> Array:
    result = _below_peak(x, op.axis)
    result -= np.log(total(np.exp(result), (op.axis,)))
    return result


@kernel(ops.L2Normalize)
def l2_normalize(op: ops.L2Normalize, x: Array) -> Array:
    x = widened(x)
    return np.asarray(x / np.maximum(np.sqrt(total(x * x, (op.axis,))), op.epsilon))


@kernel(ops.LocalResponseNorm)
def local_response_norm(op: ops.LocalResponseNorm, x: Array) -> Array:
    x, length = widened(x), x.shape[op.axis]
    before, after = min((op.size - 1) // 2, length), min(op.size // 2, length)
    squares = padded(x * x, tuple((before, after) if axis == op.axis else (0, 0) for axis in range(x.ndim)))
    sums = sum(squares[along(op.axis, slice(start, start + length))] for start in range(before + after + 1))
    return np.asarray(x / (op.bias + op.alpha * sums) ** op.beta)


def _standardized(x: Array, axes: tuple[int, ...], epsilon: float, scale: Array, bias: Array) -> Array:
    x = widened(x)
    result = np.asarray(x - mean(x, axes))
    factor = 1 / np.sqrt(mean(result * result, axes) + epsilon)
    if np.broadcast_shapes(factor.shape, scale.shape) == factor.shape:
        result *= factor * scale
    else:
        result *= factor
        result *= scale
    result += bias
    return result


@kernel(ops.InstanceNorm)
def instance_norm(op: ops.InstanceNorm, x: Array, scale: Array, bias: Array) -> Array:
    by_channel = op.layout.join(1, -1, [1] * (x.ndim - 2))
    axes = op.layout.spatial_axes(x.ndim)
    return _standardized(x, axes, op.epsilon, scale.reshape(by_channel), bias.reshape(by_channel))


@kernel(ops.LayerNorm)
def layer_norm(op: ops.LayerNorm, x: Array, scale: Array, bias: Array) -> Array:
    return _standardized(x, op.axes, op.epsilon, scale, bias)
