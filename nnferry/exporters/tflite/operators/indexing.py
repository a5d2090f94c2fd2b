"""Operators that pick elements, and those that combine them along axes."""

from __future__ import annotations

import numpy as np

from nnferry.exporters.table import dtypes, has, has_axes, max_rank
from nnferry.exporters.tflite import workarounds
from nnferry.exporters.tflite.conditions import BOOL, F32, I8, I16, I32, I64, U8, last_axis
from nnferry.exporters.tflite.flatbuffer import Table
from nnferry.exporters.tflite.operators.movement import MOVABLE
from nnferry.exporters.tflite.own_ops import FirstAppearances, NarrowArgReduce, SegmentReduce, SuppressOneClass
from nnferry.exporters.tflite.subgraph import Tensor, constant_sizes
from nnferry.exporters.tflite.translation import TABLE, Call, plain
from nnferry.formats.tflite import TYPE_CODES
from nnferry.ir import Node, ops
from nnferry.ir.op import AlongAxis
from nnferry.passes.refusal import Cause, Refusal, of_attribute

_NEVER_NEGATIVE = has("negative indices", wraps=False)


def _indices(call: Call) -> Tensor:
    """Constant indices take half the room in int32, and more back ends accept them."""
    return call.sizes(1) if call.node.inputs[1].is_constant else call.inputs[1]


@TABLE.add(ops.Gather, "GATHER", MOVABLE, _NEVER_NEGATIVE)
def gather(call: Call) -> None:
    call.emit([call.inputs[0], _indices(call)], Table("GatherOptions", axis=call.node.op_as(ops.Gather).axis))


@TABLE.add(ops.GatherND, "GATHER_ND", MOVABLE, has("batch axes", batch_axes=0), _NEVER_NEGATIVE)
def gather_nd(call: Call) -> None:
    call.emit([call.inputs[0], _indices(call)])


def _replaces_one_slice(node: Node) -> Refusal | None:
    if node.op_as(ops.ScatterND).combine is not ops.Combine.REPLACE:
        return of_attribute("updates that are combined")
    *count, depth = node.inputs[1].shape
    return None if set(count) <= {1} and depth != 0 else Refusal(Cause.SIZE, "more than one index")


@TABLE.add(
    ops.ScatterND,
    "DYNAMIC_UPDATE_SLICE",
    _replaces_one_slice,
    dtypes(BOOL, F32, I8, I32, I64),
    _NEVER_NEGATIVE,
    max_rank(8),
)
def update_slice(call: Call) -> None:
    g, (x, _, update) = call.subgraph, call.inputs
    depth = call.node.inputs[1].type.static_shape[-1]
    start = g.reshape(g.cast(_indices(call), I32), Tensor(I32, (depth,)))
    start = g.emit("PAD", [start, g.constant([[0, x.rank - depth]])], Tensor(I32, (x.rank,)))
    while update.rank < x.rank:
        update = g.emit("EXPAND_DIMS", [update, g.constant(0)], update.like((1, *update.shape)))
    if update.rank > x.rank:
        options = Table("SqueezeOptions", squeeze_dims=list(range(update.rank - x.rank)))
        update = g.emit("SQUEEZE", [update], update.like(update.shape[update.rank - x.rank :]), options)
    call.emit([x, update, start])


@TABLE.add(ops.TopK, "TOPK_V2", dtypes(F32, I8, U8, I16, I32, I64), has("the smallest", largest=True), last_axis)
def top_k(call: Call) -> None:
    g, (values, indices) = call.subgraph, call.outputs
    narrow = indices.like(dtype=I32)
    g.add(call.name, [call.inputs[0], call.sizes(1)], [values, narrow])
    g.emit("CAST", [narrow], indices)


plain(ops.NonZero, "WHERE", dtypes(BOOL, F32, I8, U8, I32, I64), has_axes)
plain(SuppressOneClass, "NON_MAX_SUPPRESSION_V4", dtypes(F32))
for kind in (ops.Reduction.SUM, ops.Reduction.PROD, ops.Reduction.MAX, ops.Reduction.MIN):
    plain(SegmentReduce, f"UNSORTED_SEGMENT_{kind.name}", has("this reduction", kind=kind), dtypes(F32, I32))


@TABLE.add(FirstAppearances, "UNIQUE", dtypes(F32, I8, U8, I16, I32, I64))
def unique(call: Call) -> None:
    call.emit(options=Table("UniqueOptions", idx_out_type=TYPE_CODES[I32]))


def reduce(call: Call) -> None:
    axes = call.subgraph.constant(call.node.op_as(ops.Reduce).axes)
    call.emit([call.inputs[0], axes], Table("ReducerOptions", keep_dims=True))


for kind, name, types in [
    (ops.Reduction.SUM, "SUM", dtypes(F32, I32, I64)),
    (ops.Reduction.MEAN, "MEAN", dtypes(F32, I32, I64)),
    (ops.Reduction.PROD, "REDUCE_PROD", dtypes(F32, I32, I64)),
    (ops.Reduction.MAX, "REDUCE_MAX", dtypes(F32, I32, I64)),
    (ops.Reduction.MIN, "REDUCE_MIN", dtypes(F32, I32, I64)),
    (ops.Reduction.MAX, "REDUCE_ANY", dtypes(BOOL)),
    (ops.Reduction.MIN, "REDUCE_ALL", dtypes(BOOL)),
]:
    TABLE.add(ops.Reduce, name, has("this reduction", kind=kind), types, workarounds.delegable_rank)(reduce)


def arg_reduce(call: Call) -> None:
    g, y, op = call.subgraph, call.output, call.node.op_as(AlongAxis)
    kind = "ArgMaxOptions" if call.name == "ARG_MAX" else "ArgMinOptions"
    options = Table(kind, output_type=TYPE_CODES[call.node.output.dtype])
    axis = g.constant(op.axis)
    found = g.emit(call.name, [call.inputs[0], axis], y.like(np.delete(np.array(y.shape, object), op.axis)), options)
    if constant_sizes(y.shape) is None:
        g.emit("EXPAND_DIMS", [found, axis], y)
    else:
        g.reshape(found, y)


for search in (ops.ArgReduce, NarrowArgReduce):
    TABLE.add(search, "ARG_MAX", has("the least", largest=True), dtypes(BOOL, F32, I8, U8, I32))(arg_reduce)
    TABLE.add(search, "ARG_MIN", has("the greatest", largest=False), dtypes(BOOL, F32, I8, U8, I32))(arg_reduce)


@TABLE.add(ops.Accumulate, "CUMSUM", has("a running product", kind=ops.Reduction.SUM), dtypes(F32, I32, I64))
def cumulative_sum(call: Call) -> None:
    op = call.node.op_as(ops.Accumulate)
    options = Table("CumsumOptions", exclusive=op.exclusive, reverse=op.reverse)
    call.emit([call.inputs[0], call.subgraph.constant(op.axis)], options)
