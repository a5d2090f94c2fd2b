"""Pools. Maxima and sums are separable, so they take one spatial axis at a time."""

from __future__ import annotations

import math

import numpy as np

from nnferry.executor.arrays import along, channels_last, in_layout, padded, widened
from nnferry.executor.registry import kernel
from nnferry.executor.windows import floored, output_sizes
from nnferry.ir import Array, DType, ops


def _tap_slices(window: ops.Window, axis: int, count: int) -> list[slice]:
    """For each tap along a padded spatial axis, the elements that it reads in the `count` windows."""
    stride, offsets = window.strides[axis], range(0, window.extents[axis], window.dilations[axis])
    return [slice(offset, offset + count * stride - stride + 1, stride) for offset in offsets]


def _pool(x: Array, window: ops.Window, combine: np.ufunc, fill: float) -> Array:
    sizes = x.shape[1:-1]
    x = padded(x, ((0, 0), *floored(window, sizes).pads, (0, 0)), fill)
    for axis, count in enumerate(output_sizes(window, sizes)):
        x, *others = (x[along(axis + 1, tap)] for tap in _tap_slices(window, axis, count))
        for index, other in enumerate(others):
            x = combine(x, other, out=x if index else None)
    return x


@kernel(ops.MaxPool)
def max_pool(op: ops.MaxPool, x: Array) -> Array:
    return in_layout(
        _pool(channels_last(widened(x), op.layout), op.window, np.maximum, DType.of(x.dtype).extremes[0]), op.layout
    )


@kernel(ops.AveragePool)
def average_pool(op: ops.AveragePool, x: Array) -> Array:
    x = channels_last(widened(x) if x.dtype.kind == "f" else x.astype(np.float64), op.layout)
    window, sizes = op.window, x.shape[1:-1]
    counted = np.ones((1, *sizes, 1), x.dtype)
    if op.counts_padding:
        declared = window.explicit_pads(sizes) or ()
        overhang = [(0, total - after) for (_, total), (_, after) in zip(floored(window, sizes).pads, declared)]
        counted = padded(counted, ((0, 0), *declared, (0, 0)), 1)
        counting = ops.Window.of(window.kernel, window.strides, window.dilations, overhang)
    else:
        counting = window
    return in_layout(_pool(x, window, np.add, 0) / np.maximum(_pool(counted, counting, np.add, 0), 1), op.layout)


@kernel(ops.ArgMaxPool)
def arg_max_pool(op: ops.ArgMaxPool, x: Array) -> Array:
    x = channels_last(x, op.layout)
    window, sizes = op.window, x.shape[1:-1]
    pads, counts = ((0, 0), *floored(window, sizes).pads, (0, 0)), output_sizes(window, sizes)
    values = padded(x, pads, DType.of(x.dtype).extremes[0])
    positions = padded(np.arange(math.prod(sizes)).reshape(1, *sizes, 1), pads, -1)
    best = np.full((len(x), *counts, x.shape[-1]), DType.of(x.dtype).extremes[0], x.dtype)
    found = np.full(best.shape, -1)
    slices = [_tap_slices(window, axis, count) for axis, count in enumerate(counts)]
    for tap in np.ndindex(window.kernel):
        index = (slice(None), *(options[k] for options, k in zip(slices, tap)))
        wins = (values[index] > best) | (found < 0)
        best, found = np.where(wins, values[index], best), np.where(wins, positions[index], found)
    return in_layout(found, op.layout)
