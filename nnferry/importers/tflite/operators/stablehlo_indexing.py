"""StableHLO's gather and scatter, which move a window of the operand for each vector of indices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.tflite.bodies import body_of, reduction_in
from nnferry.importers.tflite.call import Call, converts
from nnferry.importers.tflite.operators.stablehlo import axes_of
from nnferry.importers.validation import exactly
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.builder import Size
from nnferry.ir.op import require
from nnferry.ir.types import inverse

_COMBINE = {
    ops.Reduction.SUM: ops.Combine.ADD,
    ops.Reduction.PROD: ops.Combine.MUL,
    ops.Reduction.MAX: ops.Combine.MAX,
    ops.Reduction.MIN: ops.Combine.MIN,
}


def _starts(call: Call, b: Builder, axes: Sequence[int]) -> tuple[dict[int, Value], list[Size]]:
    """The windows' starts along each of the operand's `axes`, and the sizes that each of these has."""
    indices, axis = call.raw(1), call.option("index_vector_dim", 0)
    require(indices.dtype.is_integer, f"the indices are {indices.type}")
    indices = b.cast(indices, DType.INT32 if indices.dtype is DType.INT32 else DType.INT64)
    indices = b.unsqueeze(indices, [axis]) if axis == indices.rank else b.move_axis(indices, axis, -1)
    require(indices.shape[-1] == len(axes), f"the indices, {indices.type}, do not fit {len(axes)} axes")
    return {axis: b.gather(indices, n, -1) for n, axis in enumerate(axes)}, b.sizes(indices)[:-1]


def _positions(b: Builder, starts: Sequence[Value], windows: Sequence[Size]) -> list[Value]:
    """Each start plus each place in its window, with one further axis for each window."""
    count = len(windows)
    return [
        b.add(b.unsqueeze(start, range(start.rank, start.rank + count)), b.positions(size, n, count, start.dtype))
        for n, (start, size) in enumerate(zip(starts, windows))
    ]


def _linear(b: Builder, positions: Sequence[Value], sizes: Sequence[Size]) -> Value:
    """Row-major, among axes of these sizes."""
    total = positions[0]
    for position, size in zip(positions[1:], sizes[1:]):
        total = b.add(b.mul(total, b.scalar(size, total.dtype)), position)
    return total


def _order(windowed: Sequence[int], rank: int) -> tuple[int, ...]:
    """The axes that are not `windowed`, and then those that are."""
    return (*(axis for axis in range(rank) if axis not in windowed), *windowed)


@converts("STABLEHLO_GATHER", copies=True)
def gather(call: Call, b: Builder) -> Value:
    """A start is moved back as far as its window needs to fit."""
    x = call.input(0)
    windows = exactly(x.rank, call.option("slice_sizes"), "slice sizes")
    indexed, collapsed = (axes_of(call, name, x.rank) for name in ("start_index_map", "collapsed_slice_dims"))
    starts, batch = _starts(call, b, indexed)
    if not indexed:
        raise UnsupportedError("indices for no axis")
    others = [axis for axis in range(x.rank) if axis not in indexed]
    for axis in others:
        x = b.cut(x, axis, 0, windows[axis])
    sizes = [b.size(x, axis) for axis in indexed]
    lasts = [b.scalar(b.plus(size, -windows[axis]), starts[axis].dtype) for axis, size in zip(indexed, sizes)]
    inside = [b.minimum(b.maximum(starts[axis], 0), last) for axis, last in zip(indexed, lasts)]
    rows = b.reshaped(b.transpose(x, [*indexed, *others]), [b.product(sizes), *(windows[axis] for axis in others)])
    picked = b.gather(rows, _linear(b, _positions(b, inside, [windows[axis] for axis in indexed]), sizes))
    count = len(batch)
    picked = b.transpose(picked, [*range(count), *(count + np.argsort([*indexed, *others]))])
    picked = b.squeeze(picked, [count + axis for axis in collapsed])
    offsets = exactly(picked.rank - count, axes_of(call, "offset_dims", picked.rank), "offset dimensions")
    return b.transpose(picked, inverse(_order(offsets, picked.rank)))


@converts("STABLEHLO_SCATTER")
def scatter(call: Call, b: Builder) -> Value:
    """An update that falls outside the operand is dropped."""
    if len(call.operator.inputs) > 3:
        raise UnsupportedError("several operands")
    x, updates = call.input(0), call.input(2)
    names = "scatter_dims_to_operand_dims", "inserted_window_dims"
    indexed, inserted = (axes_of(call, name, x.rank) for name in names)
    starts, batch = _starts(call, b, indexed)
    if not indexed:
        raise UnsupportedError("indices for no axis")
    count = len(batch)
    updates = b.transpose(updates, _order(axes_of(call, "update_window_dims", updates.rank), updates.rank))
    require(updates.rank + len(inserted) == count + x.rank, "the updates do not fit the operand and the indices")
    updates = b.unsqueeze(updates, [count + axis for axis in inserted])
    # A window that does not span an axis starts at 0 there.
    for axis in [
        axis for axis in range(x.rank) if axis not in indexed and updates.shape[count + axis] != x.shape[axis]
    ]:
        starts[axis] = b.full(batch, 0, starts[indexed[0]].dtype)
    order = _order([axis for axis in range(x.rank) if axis not in starts], x.rank)
    x, updates = b.transpose(x, order), b.transpose(updates, [*range(count), *(count + axis for axis in order)])
    sizes, rest = b.sizes(x)[: len(starts)], b.sizes(x)[len(starts) :]
    windows = b.sizes(updates)[count : count + len(starts)]
    positions = _positions(b, [starts[axis] for axis in order[: len(starts)]], windows)
    # Those outside go to a further row, which is cut off.
    total, targets = b.product(sizes), _linear(b, positions, sizes)
    for position, size in zip(positions, sizes):
        is_below = b.emit(ops.Less(), position, b.scalar(size, position.dtype))
        is_inside = b.emit(ops.And(), b.emit(ops.GreaterEqual(), position, 0), is_below)
        targets = b.where(is_inside, targets, b.scalar(total, targets.dtype))
    rows = b.pad_axis(b.reshaped(x, [total, *rest]), 0, 0, 1)
    rows = b.emit(ops.ScatterND(_combination(call, x.dtype)), rows, b.unsqueeze(targets, [-1]), updates)
    return b.transpose(b.reshaped(b.cut(rows, 0, 0, -1), b.sizes(x)), inverse(order))


def _combination(call: Call, dtype: DType) -> ops.Combine:
    option = "update_computation_subgraph_index"
    if not call.scope.program.file.subgraph(call.option(option)).operators:
        return ops.Combine.REPLACE  # as LiteRT reads a subgraph with no operator
    kind = reduction_in(body_of(call, option, [dtype, dtype], 1))
    if kind is None:
        raise UnsupportedError("an update other than a replacement, sum, product, maximum or minimum")
    return _COMBINE[kind]
