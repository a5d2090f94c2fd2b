"""Gathers and scatters by one another, and with the indices that a back end wants."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnferry.ir import Builder, DType, Node, Value, ops
from nnferry.ir.builder import Size
from nnferry.passes.lowering.movement import MAX_PARTS
from nnferry.passes.lowering.support import GENERIC, LAST_RESORT, fixed_size
from nnferry.passes.rules import rule

# A scatter by comparisons holds every position against every update.
_MAX_COMPARISONS = 2**26


@rule(*ops.INDEXING, description="negative indices counted from the start", order=-2)
def unwrapped_indices(node: Node, b: Builder) -> Value | None:
    op, (x, indices, *updates) = node.op, node.inputs
    assert isinstance(op, ops.INDEXING)
    if not op.wraps:
        return None
    if isinstance(op, ops.GatherND | ops.ScatterND):
        first = op.batch_axes if isinstance(op, ops.GatherND) else 0
        size = b.vector(b.sizes(x)[first : first + fixed_size(indices, -1)])
    else:
        size = b.dim(x, op.axis)
    indices = b.cast(indices, DType.INT32)  # which more back ends can compare
    inside = b.where(b.emit(ops.Less(), indices, 0), b.add(indices, b.cast(size, indices.dtype)), indices)
    return b.emit_all(replace(op, wraps=False), x, inside, *updates)[0]


@rule(*ops.INDEXING, order=-3, is_final=True)
def other_index_type(node: Node, b: Builder) -> Value:
    """Indices are within bounds, so int32 holds them."""
    x, indices, *updates = node.inputs
    other = DType.INT32 if indices.dtype is DType.INT64 else DType.INT64
    return b.emit_all(node.op, x, b.cast(indices, other), *updates)[0]


@rule(ops.Gather, description="Gather as slices")
def gather_as_slices(node: Node, b: Builder) -> Value | None:
    axis, (x, indices) = node.op_as(ops.Gather).axis, node.inputs
    picks = indices.array()
    if indices.rank != 1 or not picks.size:
        return None
    runs = np.split(picks, np.flatnonzero((np.diff(picks) != 1) | (picks[1:] == 0)) + 1)
    if len(runs) > MAX_PARTS:
        return None
    return b.concat([b.cut(x, axis, int(run[0]), int(run[-1]) + 1 or ops.END) for run in runs], axis)


@rule(ops.Gather, order=1)
def gather_by_a_vector(node: Node, b: Builder) -> Value | None:
    op, (x, indices) = node.op_as(ops.Gather), node.inputs
    if indices.rank == 1:
        return None
    sizes = b.sizes(x)
    sizes[op.axis : op.axis + 1] = b.sizes(indices)
    return b.reshaped(b.emit(op, x, b.reshape(indices, [-1])), sizes)


@rule(ops.Gather, description="Gather as GatherND", order=LAST_RESORT)
def gather_as_gather_nd(node: Node, b: Builder) -> Value | None:
    op, (x, indices) = node.op_as(ops.Gather), node.inputs
    if indices.rank != 1:
        return None
    rows = b.emit(ops.GatherND(wraps=op.wraps), b.move_axis(x, op.axis, 0), b.unsqueeze(indices, [1]))
    return b.move_axis(rows, 0, op.axis)


def _offsets(b: Builder, coordinates: Sequence[Value], sizes: Sequence[Size]) -> Value:
    """Row-major positions in a tensor of `sizes`."""
    strides = [b.product(sizes[axis + 1 :]) for axis in range(len(sizes))]
    terms = [c if stride == 1 else b.mul(c, b.scalar(stride, c.dtype)) for c, stride in zip(coordinates, strides)]
    return b.sum(sorted(terms, key=lambda term: not term.is_constant))


def _element_offsets(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    coordinates = [
        indices if n == axis else b.positions(b.size(indices, n), n, x.rank, indices.dtype) for n in range(x.rank)
    ]
    return _offsets(b, coordinates, b.sizes(x))


def _row_offsets(b: Builder, x: Value, indices: Value, batch_axes: int) -> tuple[Value, int]:
    """Where each index vector points among the axes that it spans, and how many these are."""
    rank, depth = indices.rank - 1, fixed_size(indices, -1)
    batches = [b.positions(b.size(indices, n), n, rank, indices.dtype) for n in range(batch_axes)]
    columns = [b.squeeze(column, [-1]) for column in b.split(indices, -1, [1] * depth)]
    return _offsets(b, [*batches, *columns], b.sizes(x)[: batch_axes + depth]), batch_axes + depth


@rule(ops.GatherElements, description="GatherElements as a Gather")
def gather_elements(node: Node, b: Builder) -> Value | None:
    op, (x, indices) = node.op_as(ops.GatherElements), node.inputs
    return None if op.wraps else b.gather(b.reshape(x, [-1]), _element_offsets(b, x, indices, op.axis))


@rule(ops.GatherND, description="GatherND as a Gather")
def gather_nd(node: Node, b: Builder) -> Value | None:
    op, (x, indices) = node.op_as(ops.GatherND), node.inputs
    if op.wraps or fixed_size(indices, -1) == 0:
        return None
    offsets, spanned = _row_offsets(b, x, indices, op.batch_axes)
    sizes = b.sizes(x)
    return b.gather(b.reshaped(x, [b.product(sizes[:spanned]), *sizes[spanned:]]), offsets)


@rule(ops.ScatterElements, description="ScatterElements as ScatterND")
def scatter_elements(node: Node, b: Builder) -> Value | None:
    op, (x, indices, updates) = node.op_as(ops.ScatterElements), node.inputs
    if op.wraps:
        return None
    offsets = b.reshape(_element_offsets(b, x, indices, op.axis), [-1, 1])
    return b.reshaped(
        b.emit(ops.ScatterND(op.combine), b.reshape(x, [-1]), offsets, b.reshape(updates, [-1])), b.sizes(x)
    )


def _as_rows(node: Node, b: Builder) -> tuple[Value, Value, Value] | None:
    """A ScatterND as a matrix, the numbers of the rows to change, and a matrix of updates."""
    x, indices, updates = node.inputs
    if node.op_as(ops.ScatterND).wraps or fixed_size(indices, -1) == 0:
        return None
    offsets, spanned = _row_offsets(b, x, indices, 0)
    sizes = b.sizes(x)
    width, count = b.product(sizes[spanned:]), b.product(b.sizes(offsets))
    matrix = b.reshaped(x, [b.product(sizes[:spanned]), width])
    return matrix, b.reshape(offsets, [-1]), b.reshaped(updates, [count, width])


@rule(ops.ScatterND, description="a scatter to constant positions as a Gather")
def scatter_as_gather(node: Node, b: Builder) -> Value | None:
    rows = _as_rows(node, b)
    if rows is None or node.op != ops.ScatterND():
        return None
    matrix, offsets, updates = rows
    sources = np.arange(fixed_size(matrix, 0))
    sources[offsets.array()] = len(sources) + np.arange(offsets.array().size)
    return b.reshaped(b.gather(b.concat([matrix, updates], 0), sources), b.sizes(node.inputs[0]))


def _chosen_rows(b: Builder, matrix: Value, changes: Value, winners: Value) -> Value:
    """`winners` counts the rows of `changes` from 1, and is 0 where a row of the matrix stays."""
    count = b.size(matrix, 0)
    changed = b.add(winners, b.sub(b.scalar(count, DType.INT32), 1))
    sources = b.where(b.emit(ops.Greater(), winners, 0), changed, b.positions(count, 0, 1))
    return b.gather(b.concat([matrix, changes], 0), sources)


@rule(ops.ScatterND, description="a scatter by comparisons", order=GENERIC + 2)
def scatter_by_comparisons(node: Node, b: Builder) -> Value | None:
    combine, rows = node.op_as(ops.ScatterND).combine, _as_rows(node, b)
    if rows is None:
        return None
    matrix, offsets, changes = rows
    work = (matrix.shape[0] if combine is ops.Combine.REPLACE else matrix.type.size) * offsets.shape[0]
    if isinstance(work, int) and work > _MAX_COMPARISONS:
        return None
    hits = b.emit(ops.Equal(), b.positions(b.size(matrix, 0), 0, 2), b.cast(offsets, DType.INT32))
    if combine is ops.Combine.REPLACE:
        numbers = b.add(b.positions(b.size(offsets, 0), 0, 1), 1)
        winners = b.reduce(ops.Reduction.MAX, b.where(hits, numbers, 0), [1], keep=False)
        return b.reshaped(_chosen_rows(b, matrix, changes, winners), b.sizes(node.inputs[0]))
    lowest, highest = matrix.dtype.extremes
    kind, op, neutral = {
        ops.Combine.ADD: (ops.Reduction.SUM, ops.Add(), 0),
        ops.Combine.MUL: (ops.Reduction.PROD, ops.Mul(), 1),
        ops.Combine.MAX: (ops.Reduction.MAX, ops.Max(), lowest),
        ops.Combine.MIN: (ops.Reduction.MIN, ops.Min(), highest),
    }[combine]
    combined = b.reduce(kind, b.where(b.unsqueeze(hits, [2]), changes, neutral), [1], keep=False)
    return b.reshaped(b.emit(op, matrix, combined), b.sizes(node.inputs[0]))


@rule(ops.NonZero)
def nonzero_of_bool(node: Node, b: Builder) -> Value | None:
    (x,) = node.inputs
    return None if x.dtype is DType.BOOL else b.emit(node.op, b.cast(x, DType.BOOL))


@rule(ops.Unique, description="Unique by comparing every pair", order=GENERIC + 2)
def unique(node: Node, b: Builder) -> list[Value]:
    op, (x,) = node.op_as(ops.Unique), node.inputs
    count, width = b.around(b.sizes(b.move_axis(x, op.axis, 0)), 0)[1:]
    rows = b.reshaped(b.move_axis(x, op.axis, 0), [count, width])
    mine, others = b.unsqueeze(rows, [1]), b.unsqueeze(rows, [0])
    # The first column in which two rows differ decides their order.
    columns, nowhere = b.positions(width, 0, 1), b.scalar(width, DType.INT32)
    above, below = (
        b.reduce(ops.Reduction.MIN, b.where(b.emit(order, mine, others), columns, nowhere), [2], keep=False)
        for order in (ops.Greater(), ops.Less())
    )
    same = b.cast(b.emit(ops.Equal(), above, below), DType.INT32)
    firsts = b.squeeze(b.emit(ops.ArgReduce(1), same), [1])
    kept = b.reshape(b.emit(ops.NonZero(), b.emit(ops.Equal(), firsts, b.arange(count))), [-1])
    if op.is_sorted:
        smaller = b.reduce(ops.Reduction.SUM, b.cast(b.emit(ops.Less(), above, below), DType.INT32), [1], keep=False)
        kept = b.gather(kept, b.emit_all(ops.TopK(0, largest=False), b.gather(smaller, kept), b.dim(kept, 0))[1])
    members = b.gather(same, kept, 1)
    counts = b.cast(b.reduce(ops.Reduction.SUM, members, [0], keep=False), DType.INT64)
    return [b.gather(x, kept, op.axis), kept, b.squeeze(b.emit(ops.ArgReduce(1), members), [1]), counts]
