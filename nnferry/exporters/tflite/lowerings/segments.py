"""Scatters and Unique through the segment reductions. SCATTER_ND itself can only add into zeros."""

from __future__ import annotations

import numpy as np

from nnferry.exporters.tflite.conditions import I32, I64
from nnferry.exporters.tflite.own_ops import FirstAppearances, SegmentReduce
from nnferry.ir import Builder, Node, Value, ops
from nnferry.ir.builder import Size
from nnferry.passes.rules import rule

_REDUCTIONS = {
    ops.Combine.ADD: ops.Reduction.SUM,
    ops.Combine.MUL: ops.Reduction.PROD,
    ops.Combine.MAX: ops.Reduction.MAX,
    ops.Combine.MIN: ops.Reduction.MIN,
}


def _count_up(b: Builder, size: Size) -> Value:
    return b.emit(ops.Range(), 0, b.scalar(size, I32), 1)


def _segments(b: Builder, kind: ops.Reduction, x: Value, segments: Value, count: Size) -> Value:
    return b.emit(SegmentReduce(kind), x, segments, b.scalar(count, I32))


def _last_writers(b: Builder, targets: Value, rows: Size) -> Value:
    """For each row, its place in the old rows followed by the updates. The last update of a row wins."""
    if targets.is_constant and isinstance(rows, int):
        places = np.arange(rows, dtype=np.int32)
        np.maximum.at(places, targets.array(), rows + np.arange(targets.array().size, dtype=np.int32))
        return b.constant(places)
    updates = b.add(_count_up(b, b.dim(targets, 0)), b.scalar(rows, I32))
    return b.maximum(_segments(b, ops.Reduction.MAX, updates, targets, rows), _count_up(b, rows))


@rule(ops.ScatterND, description="ScatterND as a reduction over segments")
def scatter_by_segments(node: Node, b: Builder) -> Value | None:
    op, (x, indices, updates) = node.op_as(ops.ScatterND), node.inputs
    depth = indices.shape[-1]
    if op.wraps or not isinstance(depth, int) or depth == 0:
        return None
    sizes = b.sizes(x)
    rows, width = b.product(sizes[:depth]), b.product(sizes[depth:])
    strides = b.cast(b.vector([b.product(sizes[axis + 1 : depth]) for axis in range(depth)]), I32)
    positions = b.mul(b.reshape(b.cast(indices, I32), [-1, depth]), strides)
    targets = b.reduce(ops.Reduction.SUM, positions, [1], keep=False)
    both = b.concat([b.reshaped(x, [rows, width]), b.reshaped(updates, [b.dim(targets, 0), width])], 0)
    if op.combine is ops.Combine.REPLACE:
        return b.reshaped(b.gather(both, _last_writers(b, targets, rows)), sizes)
    segments = b.concat([_count_up(b, rows), targets], 0)
    return b.reshaped(_segments(b, _REDUCTIONS[op.combine], both, segments, rows), sizes)


@rule(ops.Unique, description="Unique's indices and counts as reductions over segments")
def unique_vector(node: Node, b: Builder) -> list[Value] | None:
    (x,) = node.inputs
    if x.rank != 1:
        return None
    values, places = b.emit_all(FirstAppearances(), x)
    count, length = b.dim(values, 0), b.dim(x, 0)
    if node.op_as(ops.Unique).is_sorted:
        values, order = b.emit_all(ops.TopK(0, largest=False), values, count)
        ranks = _segments(b, ops.Reduction.MAX, _count_up(b, count), b.cast(order, I32), count)
        places = b.gather(ranks, places)
    firsts = _segments(b, ops.Reduction.MIN, _count_up(b, length), places, count)
    counts = _segments(b, ops.Reduction.SUM, b.full([length], 1, I32), places, count)
    return [values, *(b.cast(vector, I64) for vector in (firsts, places, counts))]
