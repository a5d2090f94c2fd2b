"""Operators that read a tensor between its elements."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from nnferry.executor.arrays import along, channels_last, in_layout, widened
from nnferry.executor.interpolation import Taps, filter_taps, resize_taps
from nnferry.executor.registry import kernel
from nnferry.ir import Array, ops

_GRID_CUBIC_COEFFICIENT = -0.75


def _real(x: Array) -> Array:
    return widened(x) if x.dtype.kind == "f" else x.astype(np.float64)


def _like(result: Array, x: Array) -> Array:
    """A computed result, ready to take x's type."""
    if x.dtype.kind not in "iu" or result.dtype == x.dtype:
        return result
    return np.asarray(np.rint(result).clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max))


@kernel(ops.Resize)
def resize(op: ops.Resize, x: Array, sizes: Array | None = None) -> Array:
    if sizes is None:
        lengths = [int(np.float32(x.shape[a]) * np.float32(scale)) for a, scale in zip(op.axes, op.scales or ())]
    else:
        lengths = sizes.tolist()
    result = x if op.interpolation is ops.Interpolation.NEAREST else _real(x)
    every = [(axis, resize_taps(op, n, x.shape[axis], lengths[n])) for n, axis in enumerate(op.axes)]
    # Shrink first. Then grow the outermost axis last, as that copies the longest runs.
    for axis, taps in sorted(every, key=lambda item: (len(item[1].indices) > x.shape[item[0]], -item[0])):
        result = _resample(result, axis, taps)
    for axis, taps in every:
        if taps.outside is not None:
            result = result.copy()
            result[(*along(axis, 0)[:-1], taps.outside)] = op.fill
    return _like(result, x)


def _resample(x: Array, axis: int, taps: Taps) -> Array:
    if taps.indices.shape[1] == 1:
        is_identity = np.array_equal(taps.indices[:, 0], np.arange(x.shape[axis]))
        return x if is_identity else x.take(taps.indices[:, 0], axis)

    def term(tap: int) -> Array:
        taken = x.take(taps.indices[:, tap], axis)
        taken *= taps.weights[:, tap].astype(x.dtype).reshape(-1, *[1] * (x.ndim - 1 - axis))
        return taken

    result = term(0)
    for tap in range(1, taps.indices.shape[1]):
        result += term(tap)
    return result


def _reflected(position: Array, low: float, high: float) -> Array:
    span = high - low
    return np.asarray(high - np.abs((position - low) % (2 * span) - span)) if span else np.full_like(position, low)


def _grid_taps(op: ops.GridSample, grid: Array, size: int) -> list[tuple[Array, Array]]:
    """The indices and weights that sample one axis of `size` at normalized positions."""
    low, high = (0.0, size - 1.0) if op.aligns_corners else (-0.5, size - 0.5)
    position = (grid + 1) / 2 * (size - 1) if op.aligns_corners else ((grid + 1) * size - 1) / 2
    if op.interpolation is ops.Interpolation.NEAREST:
        indices = np.rint(position)[..., None]
        weights = np.ones_like(indices)
    else:
        indices, weights = filter_taps(position, op.interpolation, _GRID_CUBIC_COEFFICIENT)
    if op.border is ops.Border.ZEROS:
        weights = np.where((indices >= 0) & (indices < size), weights, 0)
    elif op.border is ops.Border.REFLECTION:
        indices = _reflected(indices, low, high)
    indices = np.nan_to_num(indices).clip(0, size - 1).astype(np.intp)
    return list(zip(np.moveaxis(indices, -1, 0), np.moveaxis(weights, -1, 0)))


@kernel(ops.GridSample)
def grid_sample(op: ops.GridSample, x: Array, grid: Array) -> Array:
    values, grid = channels_last(_real(x), op.layout), widened(grid)
    by_axis = [_grid_taps(op, grid[..., -1 - axis], size) for axis, size in enumerate(values.shape[1:-1])]
    batches = np.arange(len(x)).reshape(-1, *[1] * len(by_axis))
    result = np.zeros((*grid.shape[:-1], values.shape[-1]), values.dtype)
    for corner in itertools.product(*by_axis):
        indices, weights = zip(*corner)
        result += values[(batches, *indices)] * functools.reduce(np.multiply, weights)[..., None]
    return in_layout(_like(result, x), op.layout)


def _bin_taps(op: ops.RoiAlign, start: float, stop: float, bins: int, size: int) -> list[tuple[Array, Array]]:
    """The indices and weights, each as [bins, samples], of the two neighbours along one side of a box."""
    length = stop - start if op.half_pixel else max(stop - start, 1)
    samples = op.samples or max(math.ceil(length / bins), 0)
    position = start + (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / max(samples, 1)) * length / bins
    inside, position = (position >= -1) & (position <= size), position.clip(0, size - 1)
    below = position.astype(np.intp)
    fraction = position - below
    return [(below, (1 - fraction) * inside), (np.minimum(below + 1, size - 1), fraction * inside)]


@kernel(ops.RoiAlign)
def roi_align(op: ops.RoiAlign, x: Array, boxes: Array, batches: Array) -> Array:
    x = channels_last(widened(x), op.layout)
    result = np.zeros((len(boxes), *op.size, x.shape[-1]), x.dtype)
    corners = widened(boxes) * op.scale - (0.5 if op.half_pixel else 0)
    for out, (left, top, right, bottom), batch in zip(result, corners, batches, strict=True):
        rows = _bin_taps(op, top, bottom, op.size[0], x.shape[1])
        columns = _bin_taps(op, left, right, op.size[1], x.shape[2])
        terms = np.stack(
            [
                x[batch][row[..., None, None], column] * np.multiply.outer(down, across)[..., None]
                for (row, down), (column, across) in itertools.product(rows, columns)
            ]
        )
        if terms.size:
            # ONNX takes the maximum over the weighted neighbours, and not over the interpolated samples.
            out[...] = terms.max((0, 2, 4)) if op.takes_max else terms.sum(0).mean((1, 3))
    return in_layout(result, op.layout)
