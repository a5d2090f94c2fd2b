"""Normalizations."""

from __future__ import annotations

import math

import numpy as np

from nnferry.executor import threads
from nnferry.executor.arrays import along, channels_last, in_layout, padded, widened
from nnferry.executor.bands import Stage, spread, through
from nnferry.executor.kernels.reduction import mean, total
from nnferry.executor.registry import kernel
from nnferry.ir import Array, ops

_BAND_ELEMENTS = 2**16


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


def standardizing(x: Array, epsilon: float, scale: Array, bias: Array) -> list[Stage]:
    """The stages that make an instance norm of x, which has its channels last."""
    axes = tuple(range(1, x.ndim - 1))
    centre = mean(x, axes)
    # Band by band, the centred values never leave the cache.
    centres, rows = spread(centre, x.shape), _BAND_ELEMENTS // (math.prod(x.shape[2:]) + 1) + 8
    squares = np.empty((len(x), -(-x.shape[1] // rows), *x.shape[2:]), x.dtype)

    def add_up(index: tuple[int, ...]) -> None:
        band = index[0], slice(index[1] * rows, (index[1] + 1) * rows)
        deviations = x[band] - centres[band]
        np.einsum("i...,i...->...", deviations, deviations, out=squares[index])

    threads.for_each(add_up, list(np.ndindex(squares.shape[:2])))
    variance = total(squares, axes) / math.prod(x.shape[1:-1])
    return [Stage(np.subtract, centre), Stage(np.multiply, scale / np.sqrt(variance + epsilon)), Stage(np.add, bias)]


@kernel(ops.InstanceNorm)
def instance_norm(op: ops.InstanceNorm, x: Array, scale: Array, bias: Array) -> Array:
    x = channels_last(widened(x), op.layout)
    return in_layout(through(x, standardizing(x, op.epsilon, scale, bias)), op.layout)


@kernel(ops.LayerNorm)
def layer_norm(op: ops.LayerNorm, x: Array, scale: Array, bias: Array) -> Array:
    x = widened(x)
    result = np.asarray(x - mean(x, op.axes))
    result *= 1 / np.sqrt(mean(result * result, op.axes) + op.epsilon)
    result *= scale
    result += bias
    return result


@kernel(ops.RmsNorm)
def rms_norm(op: ops.RmsNorm, x: Array, scale: Array) -> Array:
    x = widened(x)
    return np.asarray(x * (1 / np.sqrt(mean(x * x, op.axes) + op.epsilon)) * scale)
