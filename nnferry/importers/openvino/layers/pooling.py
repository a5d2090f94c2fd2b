"""Pools, with fixed windows or a fixed number of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from nnferry.errors import UnsupportedError
from nnferry.importers.openvino.layers.convolution import FIRST, window
from nnferry.importers.openvino.site import Site, modern
from nnferry.importers.validation import whole_numbers
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.op import require
from nnferry.ir.types import fixed, normalize_axis

_MAX_ADAPTIVE_SIZE = 1024


def _pool_window(at: Site, x: Value) -> ops.Window:
    geometry, rounding = window(at, at.integers("kernel")), at.word("rounding_type", "floor")
    if rounding == "floor" or geometry.padding is not ops.Padding.EXPLICIT:
        return geometry
    geometry = replace(geometry, rounding=ops.Rounding.CEIL)
    sizes = x.shape[2:]
    for size, count, extent, stride, pads in zip(
        sizes, geometry.output_sizes(sizes), geometry.extents, geometry.strides, geometry.pads
    ):
        if rounding == "ceil" and (size + sum(pads) - extent + stride - 1) // stride + 1 != count:
            raise UnsupportedError("a last window that holds only padding")
    return geometry


@modern("AvgPool")
def average_pool(at: Site, x: Value) -> Value:
    excludes = at.flag(at.spelling("exclude-pad", "exclude_pad"))
    geometry = _pool_window(at, x)
    if not excludes and geometry.rounding is ops.Rounding.CEIL and any(map(any, geometry.pads)):
        # Once there is padding, what hangs over it counts too.
        geometry = geometry.floored(x.shape[2:]) or geometry
    return at.b.emit(ops.AveragePool(FIRST, geometry, not excludes), x)


@modern("MaxPool")
def max_pool(at: Site, x: Value) -> list[Value]:
    b, geometry = at.b, _pool_window(at, x)
    pooled = b.emit(ops.MaxPool(FIRST, geometry), x)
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
