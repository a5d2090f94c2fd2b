"""Pools, with fixed windows or a fixed number of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.openvino.layers.convolution import FIRST, window
from nnferry.importers.openvino.site import Site, modern
from nnferry.importers.validation import whole_numbers
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.op import require
from nnferry.ir.types import fixed, normalize_axis

_MAX_ADAPTIVE_SIZE = 1024


def _pool_window(at: Site) -> ops.Window:
    geometry = window(at, at.integers("kernel"))
    is_floored = at.word("rounding_type", "floor") == "floor" or geometry.padding is not ops.Padding.EXPLICIT
    return geometry if is_floored else replace(geometry, rounding=ops.Rounding.CEIL)


def _empty_windows(at: Site, geometry: ops.Window, x: Value) -> list[Value]:
    """For each spatial axis, how many windows ceil rounding adds that start past the input."""
    b, counts = at.b, []
    for axis, extent, stride, pads in zip(range(2, x.rank), geometry.extents, geometry.strides, geometry.pads):
        size = b.dim(x, axis)
        if at.word("rounding_type", "floor") != "ceil" or pads[1] + stride <= extent:
            counts.append(b.constant(0, DType.INT64))
            continue
        # With automatic padding, the count is the larger of this one without padding and that of `geometry`.
        last = b.emit(ops.FloorDiv(), b.add(size, sum(pads) - extent + stride - 1), stride)
        kept = b.emit(ops.FloorDiv(), b.add(size, pads[0] + max(pads[1] - extent, -1)), stride)
        counts.append(b.maximum(b.sub(last, kept), 0))
    return counts


def _with_empty_windows(at: Site, geometry: ops.Window, x: Value, y: Value, fill: float) -> Value:
    after = at.b.vector([0, 0, *_empty_windows(at, geometry, x)])
    if after.type.integers == (0,) * x.rank:
        return y
    at.note(f"for a last window that holds no element, OpenVINO gives {fill:g}, and so does nnferry")
    return at.b.pad(y, [0] * x.rank, after, fill=fill)


@modern("AvgPool")
def average_pool(at: Site, x: Value) -> Value:
    excludes = at.flag(at.spelling("exclude-pad", "exclude_pad"))
    declared = geometry = _pool_window(at)
    counts_padding = not excludes and any(map(any, geometry.pads))
    if counts_padding and geometry.rounding is ops.Rounding.CEIL:
        # Once there is padding, what hangs over it counts too.
        geometry = geometry.floored(x.shape[2:]) or geometry
    y = at.b.emit(ops.AveragePool(FIRST, geometry, not excludes), x)
    return _with_empty_windows(at, declared, x, y, 0 if counts_padding else math.nan)


@modern("MaxPool")
def max_pool(at: Site, x: Value) -> list[Value]:
    b, geometry = at.b, _pool_window(at)
    lowest = float(np.finfo(x.dtype.numpy).min) if x.dtype.is_float else x.dtype.limits[0]
    pooled = _with_empty_windows(at, geometry, x, b.emit(ops.MaxPool(FIRST, geometry), x), lowest)
    if len(at.layer.outputs) < 2:
        return [pooled]
    positions, sizes = b.emit(ops.ArgMaxPool(FIRST, geometry), x), b.dims(x)
    # Positions count from the axis that the layer names.
    first, stride = normalize_axis(at.integer("axis", 0), x.rank), b.constant(1, DType.INT64)
    for axis in reversed(range(first, x.rank)):
        if axis < 2:
            positions = b.add(positions, b.along(b.mul(b.arange(sizes[axis]), stride), axis, x.rank))
        stride = b.mul(stride, sizes[axis])
    if first > 2:
        positions = b.emit(ops.Mod(), positions, stride)
    positions = b.pad(positions, [0] * x.rank, [0, 0, *_empty_windows(at, geometry, x)])
    return [pooled, b.cast(positions, at.dtype("index_element_type", "i64"))]


def _adaptive(b: Builder, kind: ops.Reduction, x: Value, counts: Sequence[int]) -> Value:
    if set(counts) == {1}:
        return b.reduce(kind, x, range(2, x.rank))
    sizes = fixed(x.shape[2:])
    require(len(sizes) == len(counts) and min(counts) > 0, f"the sizes {list(counts)} do not fit {x.type}")
    if all(size % count == 0 for size, count in zip(sizes, counts)):
        kernel = [size // count for size, count in zip(sizes, counts)]
        pool = ops.MaxPool if kind is ops.Reduction.MAX else ops.AveragePool
        return b.emit(pool(FIRST, ops.Window.of(kernel, kernel)), x)
    if max(counts) > _MAX_ADAPTIVE_SIZE:
        raise UnsupportedError(f"more than {_MAX_ADAPTIVE_SIZE} uneven windows")
    for axis, (size, count) in enumerate(zip(sizes, counts), 2):
        bins = [b.slice(x, [axis], [n * size // count], [math.ceil((n + 1) * size / count)]) for n in range(count)]
        x = b.concat([b.reduce(kind, part, [axis]) for part in bins], axis)
    return x


@modern("AdaptiveAvgPool")
def adaptive_average_pool(at: Site, x: Value, sizes: Value) -> Value:
    return _adaptive(at.b, ops.Reduction.MEAN, x, whole_numbers(sizes))


@modern("AdaptiveMaxPool")
def adaptive_max_pool(at: Site, x: Value, sizes: Value) -> list[Value]:
    pooled = _adaptive(at.b, ops.Reduction.MAX, x, whole_numbers(sizes))
    dtype = at.dtype("index_element_type", "i64")
    if made := pooled.made_by(ops.MaxPool):
        return [pooled, at.b.cast(at.b.emit(ops.ArgMaxPool(FIRST, made[0].window), x), dtype)]
    # The indices are seldom used, and then this node goes.
    unknown = ops.Opaque("AdaptiveMaxPool", "the indices of uneven windows", (pooled.type.with_dtype(dtype),))
    return [pooled, at.b.emit(unknown, x)]
