"""Reductions, running sums and searches for extremes, by one another."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from nnferry.ir import Builder, DType, Layout, Node, Op, Value, ops
from nnferry.ir.builder import Size
from nnferry.passes.lowering.support import (
    GENERIC,
    LAST_RESORT,
    SLOWER,
    fixed_size,
    on_last_axis,
    order_reversed,
)
from nnferry.passes.rules import rule

Kind = ops.Reduction
COMBINERS: dict[Kind, Op] = {Kind.SUM: ops.Add(), Kind.PROD: ops.Mul(), Kind.MAX: ops.Max(), Kind.MIN: ops.Min()}
# Ranking compares every pair of elements along the axis.
_MAX_COMPARISONS = 2**26
_MAX_SELECTIONS = 512


def _count(b: Builder, x: Value, axes: tuple[int, ...]) -> Size:
    return b.product([b.size(x, axis) for axis in axes])


@rule(ops.Reduce, order=-1)
def reduction_of_one_or_none(node: Node, b: Builder) -> Value | None:
    op, (x,) = node.op_as(ops.Reduce), node.inputs
    count = _count(b, x, op.axes)
    if count == 1:
        return b.emit(ops.Abs(), x) if op.kind is Kind.L2 else x
    if count != 0:
        return None
    lowest, highest = x.dtype.extremes
    fills = {Kind.PROD: 1, Kind.MAX: lowest, Kind.MIN: highest, Kind.LOG_SUM_EXP: lowest}
    fill = math.nan if op.kind is Kind.MEAN and x.dtype.is_float else fills.get(op.kind, 0)
    return b.full([1 if axis in op.axes else size for axis, size in enumerate(b.sizes(x))], fill, x.dtype)


@rule(ops.Reduce, description="a reduction by a simpler one")
def simpler_reduction(node: Node, b: Builder) -> Value | None:
    op, (x,) = node.op_as(ops.Reduce), node.inputs
    if op.kind is Kind.MEAN:
        return b.div(b.reduce(Kind.SUM, x, op.axes), b.scalar(_count(b, x, op.axes), x.dtype))
    if op.kind is Kind.MIN:
        return order_reversed(b, b.reduce(Kind.MAX, order_reversed(b, x), op.axes))
    if not x.dtype.is_float:
        return None
    if op.kind is Kind.SUM and isinstance(count := _count(b, x, op.axes), int):
        return b.mul(b.reduce(Kind.MEAN, x, op.axes), count)
    if op.kind is Kind.L2:
        return b.emit(ops.Sqrt(), b.reduce(Kind.SUM, b.mul(x, x), op.axes))
    if op.kind is Kind.LOG_SUM_EXP:
        limit = float(np.finfo(x.dtype.numpy).max)
        peak = b.clip(b.reduce(Kind.MAX, x, op.axes), -limit, limit)  # infinity less itself would be NaN
        return b.add(b.emit(ops.Log(), b.reduce(Kind.SUM, b.emit(ops.Exp(), b.sub(x, peak)), op.axes)), peak)
    return None


@rule(ops.Reduce, description="a reduction as a pool", order=SLOWER)
def reduction_as_pool(node: Node, b: Builder) -> Value | None:
    op, (x,) = node.op_as(ops.Reduce), node.inputs
    if op.kind not in (Kind.MEAN, Kind.MAX) or not x.dtype.is_float:
        return None
    pool = ops.AveragePool if op.kind is Kind.MEAN else ops.MaxPool
    kernel = [fixed_size(x, axis) for axis in op.axes]
    for layout in Layout:
        if x.rank == 4 and op.axes == layout.spatial_axes(4):
            return b.emit(pool(layout, ops.Window.of(kernel)), x)
    for axis, length in zip(op.axes, kernel):
        sizes = b.sizes(x)
        outer, _, inner = b.around(sizes, axis)
        pooled = b.emit(
            pool(Layout.CHANNELS_LAST, ops.Window.of([length, 1])), b.reshaped(x, [outer, length, 1, inner])
        )
        x = b.reshaped(pooled, [*sizes[:axis], 1, *sizes[axis + 1 :]])
    return x


@rule(ops.Reduce, description="a reduction by halving", order=LAST_RESORT)
def reduction_by_halving(node: Node, b: Builder) -> Value | None:
    op, (x,) = node.op_as(ops.Reduce), node.inputs
    if op.kind not in COMBINERS:
        return None
    for axis in op.axes:
        length, odd_ones = fixed_size(x, axis), []
        while length > 1:
            half = length // 2
            if length % 2:
                odd_ones.append(b.cut(x, axis, length - 1))
            x, length = b.emit(COMBINERS[op.kind], b.cut(x, axis, 0, half), b.cut(x, axis, half, 2 * half)), half
        for odd in odd_ones:
            x = b.emit(COMBINERS[op.kind], x, odd)
    return x


@rule(ops.Accumulate)
def plain_accumulation(node: Node, b: Builder) -> Value | None:
    op, (x,) = node.op_as(ops.Accumulate), node.inputs
    if op.reverse:
        backwards = ops.Reverse((op.axis,))
        return b.emit(backwards, b.emit(replace(op, reverse=False), b.emit(backwards, x)))
    if op.exclusive:
        return b.emit(replace(op, exclusive=False), _delayed(b, op, x, 1))
    return None


def _delayed(b: Builder, op: ops.Accumulate, x: Value, steps: Size) -> Value:
    padded = b.pad_axis(x, op.axis, steps, 0, int(op.kind is Kind.PROD))
    return b.reshaped(b.cut(padded, op.axis, 0, b.size(x, op.axis)), b.sizes(x))


@rule(ops.Accumulate, description="a running sum or product by doubling", order=SLOWER)
def accumulation_by_doubling(node: Node, b: Builder) -> Value | None:
    """After each round, every element has gathered twice as many of those before it."""
    op, (x,) = node.op_as(ops.Accumulate), node.inputs
    if op.reverse or op.exclusive:
        return None
    length = b.size(x, op.axis)

    def doubled(partial: Value, reach: Size) -> Value:
        return b.emit(COMBINERS[op.kind], partial, _delayed(b, op, partial, reach))

    if isinstance(length, int):
        for power in range(max(length - 1, 0).bit_length()):
            x = doubled(x, 2**power)
        return x
    return b.loop(
        [x, b.constant(1, DType.INT64)],
        lambda carried: b.emit(ops.Less(), carried[1], length),
        lambda carried: [doubled(*carried), b.mul(carried[1], 2)],
    )[0]


@rule(ops.ArgReduce, ops.TopK, order=1)
def search_last_axis(node: Node, b: Builder) -> list[Value] | None:
    op, (x, *count) = node.op, node.inputs
    assert isinstance(op, ops.ArgReduce | ops.TopK)
    return on_last_axis(b, x, op.axis, lambda moved: b.emit_all(replace(op, axis=x.rank - 1), moved, *count))


@rule(ops.ArgReduce, ops.TopK, description="the least as the greatest of the negatives")
def least_as_greatest(node: Node, b: Builder) -> list[Value] | None:
    op, (x, *count) = node.op, node.inputs
    assert isinstance(op, ops.ArgReduce | ops.TopK)
    if op.largest:
        return None
    *values, indices = b.emit_all(replace(op, largest=True), order_reversed(b, x), *count)
    return [*(order_reversed(b, value) for value in values), indices]


@rule(ops.ArgReduce, description="ArgMax by comparisons", order=GENERIC + 2)
def arg_max_by_comparison(node: Node, b: Builder) -> Value | None:
    op, (x,) = node.op_as(ops.ArgReduce), node.inputs
    if not op.largest:
        return None
    return b.cast(_first(b, b.emit(ops.Equal(), x, b.reduce(Kind.MAX, x, [op.axis])), op.axis), DType.INT64)


def _first(b: Builder, found: Value, axis: int) -> Value:
    """The int32 position of the first true element along the axis; the last position if there is none."""
    places = b.positions(b.size(found, axis), axis, found.rank)
    last = b.sub(b.cast(b.dim(found, axis), DType.INT32), 1)
    return b.reduce(Kind.MIN, b.where(found, places, last), [axis])


@rule(ops.TopK, description="TopK by ArgMax or comparisons", order=GENERIC + 2)
def top_k(node: Node, b: Builder) -> list[Value] | None:
    op, (x, k) = node.op_as(ops.TopK), node.inputs
    if not op.largest or op.axis != x.rank - 1:
        return None
    count, length = int(k.array()), fixed_size(x, -1)
    outer = x.type.size // max(length, 1)
    if count == 1:
        indices = b.emit(ops.ArgReduce(op.axis), x)
    elif length**2 * (outer if isinstance(outer, int) else 1) <= min(_MAX_COMPARISONS, count * 2**18):
        indices = _ranked(b, x, count, length)
    elif 0 < count <= _MAX_SELECTIONS:
        indices = _selected(b, x, count, length)
    else:
        return None
    return [b.emit(ops.GatherElements(op.axis), x, indices), b.cast(indices, DType.INT64)]


def _ranked(b: Builder, x: Value, count: int, length: int) -> Value:
    """An element's place in the order is the number of those that come before it."""
    mine, others = b.unsqueeze(x, [-1]), b.unsqueeze(x, [-2])
    is_earlier = b.emit(ops.Less(), b.positions(length, 1, 2), b.positions(length, 0, 2))
    wins_tie = b.emit(ops.And(), b.emit(ops.Equal(), others, mine), is_earlier)
    ahead = b.cast(b.emit(ops.Or(), b.emit(ops.Greater(), others, mine), wins_tie), DType.FLOAT32)
    places = b.unsqueeze(b.reduce(Kind.SUM, ahead, [-1], keep=False), [-2])
    return b.squeeze(_first(b, b.emit(ops.Equal(), places, b.positions(count, 0, 2, DType.FLOAT32)), x.rank), [-1])


def _selected(b: Builder, x: Value, count: int, length: int) -> Value:
    """The greatest of what is left, again and again."""
    places, lowest = b.positions(length, 0, 1), x.dtype.extremes[0]
    is_left, picks = b.constant(True, DType.BOOL), []
    for _ in range(count):
        best = b.reduce(Kind.MAX, b.where(is_left, x, lowest), [-1])
        picks.append(_first(b, b.emit(ops.And(), is_left, b.emit(ops.Equal(), x, best)), x.rank - 1))
        is_left = b.emit(ops.And(), is_left, b.emit(ops.NotEqual(), places, picks[-1]))
    return b.concat(picks, -1)
