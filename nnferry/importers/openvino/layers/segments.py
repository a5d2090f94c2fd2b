"""Layers that sort elements into segments, bins or rows."""

from __future__ import annotations

import numpy as np

from nnferry.importers.openvino.site import Site, modern, scalar
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.op import check_rank, require


def _combined(b: Builder, combine: ops.Combine, owners: Value, updates: Value, count: Value, start: float) -> Value:
    """One row for each owner below `count`. The others go to a row that is dropped."""
    table = b.full([b.add(count, 1), *b.dims(updates)[1:]], start, updates.dtype)
    places = b.unsqueeze(b.minimum(b.cast(owners, DType.INT64), count), [1])
    return b.cut(b.emit(ops.ScatterND(combine), table, places, updates), 0, 0, count)


def _counted(b: Builder, owners: Value, count: Value) -> Value:
    return _combined(b, ops.Combine.ADD, owners, b.full(b.shape(owners), 1, DType.FLOAT32), count, 0)


@modern("SegmentMax")
def segment_max(at: Site, x: Value, owners: Value, count: Value | None = None) -> Value:
    b = at.b
    check_rank(owners.type, 1, "the tensor of segment ids")
    count = scalar(b, count or b.add(b.gather(owners, -1), 1), DType.INT64)
    lowest = float(np.finfo(x.dtype.numpy).min) if x.type.is_float else max(x.dtype.limits[0], -(2**31))
    maxima = _combined(b, ops.Combine.MAX, owners, x, count, lowest)
    if at.choice("fill_mode", {True: "lowest", False: "zero"}):
        return maxima
    return b.where(b.along(b.emit(ops.Greater(), _counted(b, owners, count), 0), 0, x.rank), maxima, 0)


@modern("Histc")
def histogram(at: Site, data: Value) -> Value:
    b, bins = at.b, at.integer("bins", 100)
    require(bins > 0, f"it has {bins} bins")
    x = b.reshape(data if data.type.is_float else b.cast(data, DType.FLOAT32), [-1])
    low, high = (b.constant(at.real(name, 0), x.dtype) for name in ("min", "max"))
    if low.array() == high.array():
        low, high = (b.reduce(kind, x, [0]) for kind in (ops.Reduction.MIN, ops.Reduction.MAX))
        margin = b.cast(b.emit(ops.Equal(), low, high), x.dtype)
        low, high, ones = b.sub(low, margin), b.add(high, margin), b.full(b.shape(x), 1, DType.FLOAT32)
    else:
        is_inside = b.emit(ops.And(), b.emit(ops.GreaterEqual(), x, low), b.emit(ops.LessEqual(), x, high))
        x, ones = b.where(is_inside, x, low), b.cast(is_inside, DType.FLOAT32)
    places = b.emit(ops.Floor(), b.div(b.mul(b.sub(x, low), bins), b.sub(high, low)))
    counts = _combined(b, ops.Combine.ADD, b.minimum(places, bins - 1), ones, b.scalar(bins), 0)
    return b.cast(counts, data.dtype if at.flag("preserve_input_type", True) else DType.INT32)


@modern("SparseFillEmptyRows")
def fill_empty_rows(at: Site, values: Value, dense_shape: Value, places: Value, default: Value) -> list[Value]:
    b = at.b
    check_rank(places.type, 2, "the index tensor")
    rows = scalar(b, b.gather(dense_shape, 0), DType.INT64)
    is_empty = b.emit(ops.Equal(), _counted(b, b.gather(places, 0, 1), rows), 0)
    added = b.cast(b.emit(ops.NonZero(), is_empty), places.dtype)
    places = b.concat([places, b.pad_axis(added, 1, 0, 1)], 0)
    values = b.concat([values, b.expand(b.reshape(default, []), [b.dim(added, 0)])], 0)
    for axis in (1, 0):  # the second sort keeps the order of the first among equals
        _, order = b.emit_all(ops.TopK(0, largest=False), b.gather(places, axis, 1), b.dim(places, 0))
        places, values = b.gather(places, order), b.gather(values, order)
    return [places, values, is_empty]
