"""Operators that combine the elements along axes."""

from __future__ import annotations

import math

import numpy as np

from nnferry.executor.arrays import along, widened
from nnferry.executor.registry import kernel
from nnferry.ir import Array, DType, ops


def total(x: Array, axes: tuple[int, ...]) -> Array:
    """The sum over `axes`, which stay with size 1."""
    if x.dtype.kind != "f":
        return np.asarray(x.sum(axes, x.dtype, keepdims=True))
    # NumPy sums pairwise only along the innermost axis. Axis by axis, the running sums stay short elsewhere too.
    for axis in sorted(axes, key=lambda axis: -abs(x.strides[axis])):
        x = np.add.reduce(x, axis, keepdims=True)
    return x


def mean(x: Array, axes: tuple[int, ...]) -> Array:
    count = math.prod(x.shape[axis] for axis in axes)
    if x.dtype.kind == "f":
        return total(x, axes) / count
    sums = x.sum(axes, keepdims=True)
    return np.asarray(np.sign(sums) * (np.abs(sums) // count))


def _log_sum_exp(x: Array, axes: tuple[int, ...]) -> Array:
    peak = x.max(axes, keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0)
    return np.asarray(np.log(total(np.exp(x - peak), axes)) + peak)


@kernel(ops.Reduce)
def reduce(op: ops.Reduce, x: Array) -> Array:
    x, axes = widened(x), op.axes
    match op.kind:
        case ops.Reduction.SUM:
            return total(x, axes)
        case ops.Reduction.MEAN:
            return mean(x, axes)
        case ops.Reduction.PROD:
            return np.asarray(x.prod(axes, x.dtype, keepdims=True))
        case ops.Reduction.MAX:
            return np.asarray(x.max(axes, keepdims=True, initial=DType.of(x.dtype).extremes[0]))
        case ops.Reduction.MIN:
            return np.asarray(x.min(axes, keepdims=True, initial=DType.of(x.dtype).extremes[1]))
    real = x if x.dtype.kind == "f" else x.astype(np.float64)
    return np.sqrt(total(real * real, axes)) if op.kind is ops.Reduction.L2 else _log_sum_exp(real, axes)


@kernel(ops.ArgReduce)
def arg_reduce(op: ops.ArgReduce, x: Array) -> Array:
    return np.asarray((np.argmax if op.largest else np.argmin)(x, op.axis, keepdims=True))


@kernel(ops.Accumulate)
def accumulate(op: ops.Accumulate, x: Array) -> Array:
    combine: np.ufunc = np.add if op.kind is ops.Reduction.SUM else np.multiply
    x = widened(np.flip(x, op.axis) if op.reverse else x)
    result = combine.accumulate(x, op.axis, x.dtype)
    if op.exclusive:
        result = np.roll(result, 1, op.axis)
        result[along(op.axis, slice(1))] = combine.identity
    return np.flip(result, op.axis) if op.reverse else result
