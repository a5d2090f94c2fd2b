"""Bytes and int64, which the provider neither casts nor moves."""

from __future__ import annotations

import math

import numpy as np

from nnferry.exporters.onnx.operators.elementwise import Alias
from nnferry.exporters.onnx.operators.indexing import DroppingArgReduce
from nnferry.ir import Builder, DType, Free, Graph, Node, Value, ops
from nnferry.passes.bounds import Bounds, analysed
from nnferry.passes.engine import rewrite
from nnferry.passes.refusal import Cause, Refusal, of_type
from nnferry.passes.rules import RewriteLog, rule

_BYTES = (DType.INT8, DType.UINT8)
_SEARCHES = (ops.ArgReduce, DroppingArgReduce, ops.TopK)
_COPIED = (DType.FLOAT32, DType.FLOAT16, DType.INT32, DType.UINT32, DType.UNKNOWN)
_MAX_TABLE = 2**20
_MAX_COMPARISONS = 2**25
_ON_SIZES = Refusal(Cause.FREE_DIMENSION, "arithmetic on free sizes")


def refusal(node: Node) -> Refusal | None:
    computed = [x for x in node.inputs if not x.is_constant]
    # ONNX Runtime gives the CPU whatever is computed from sizes alone, even where the GPU has a kernel.
    if computed and all(map(_holds_sizes, computed)) and not isinstance(node.op, ops.ShapeOf):
        return _ON_SIZES
    return of_type(node.inputs[0].dtype) if _moved_bytes(node) else None


def _holds_sizes(x: Value) -> bool:
    return any(isinstance(item, Free) for item in x.type.contents or ())


def _moved_bytes(node: Node) -> Node | None:
    """The node that rearranges the bytes which this one makes floats of."""
    x = node.inputs[0]
    widens = node.op == ops.Dequantize() or (isinstance(node.op, ops.Cast) and node.op.dtype.bits > 8)
    return x.node if widens and x.dtype in _BYTES and x.node is not None and x.node.op.moves_data else None


@rule(ops.Dequantize, ops.Cast, order=-9)
def floats_before_moving(node: Node, b: Builder) -> Value | None:
    mover = _moved_bytes(node)
    if mover is None:
        return None
    widened = b.emit(node.op, mover.inputs[0], *node.inputs[1:])
    return b.emit_all(mover.op, widened, *mover.inputs[1:])[mover.outputs.index(node.inputs[0])]


@rule(ops.Reshape, ops.Squeeze)
def _positions_without_their_axis(node: Node, b: Builder) -> Value | None:
    found = node.inputs[0].made_by(ops.ArgReduce)
    if found is None or not node.output.is_output or len(node.output.uses) > 1:
        return None
    op, (x,) = found
    if node.output.shape != x.shape[: op.axis] + x.shape[op.axis + 1 :] or x.dtype is not DType.FLOAT32:
        return None
    return b.emit(DroppingArgReduce(op), x)


@rule(ops.Cast, description="a Cast of bytes as a Dequantize", order=-1)
def cast_of_bytes(node: Node, b: Builder) -> Value | None:
    (x,), dtype = node.inputs, node.output.dtype
    if x.dtype not in _BYTES or dtype.bits == 8:
        return None
    real = b.emit(ops.Dequantize(), x, b.constant(1, DType.FLOAT32), b.constant(0, x.dtype))
    return b.cast(b.cast(real, DType.INT32) if dtype.is_integer else real, dtype)


@rule(ops.Cast, order=-1)
def cast_through_int32(node: Node, b: Builder) -> Value | None:
    (x,), dtype = node.inputs, node.output.dtype
    if DType.INT64 not in (x.dtype, dtype) or DType.INT32 in (x.dtype, dtype):
        return None
    return b.cast(b.cast(x, DType.INT32), dtype) if Bounds().is_within(x, (-(2**30), 2**30)) else None


def give_int64_by_arg_max(graph: Graph, log: RewriteLog) -> None:
    """Only the searches for an extreme give int64. It is done first, as lowerings blur the outputs' bounds."""
    rewrite(graph, [_positions_without_their_axis], log)
    bounds = analysed(graph.nodes())
    for index, y in enumerate(list(graph.outputs)):
        if y.dtype is not DType.INT64 or y.node is None or isinstance(y.node.op, _SEARCHES) or not y.type.is_static:
            continue
        low, high = map(int, bounds.of(y))
        if low >= 0 and (high + 1) * math.prod(y.type.static_shape) <= _MAX_COMPARISONS:
            b = Builder(y.node.sources)
            candidates = b.constant(np.arange(high + 1), DType.INT32)
            hits = b.emit(ops.Equal(), b.unsqueeze(b.cast(y, DType.INT32), [-1]), candidates)
            graph.sink.set_input(index, b.emit(DroppingArgReduce(ops.ArgReduce(y.rank)), b.cast(hits, DType.FLOAT32)))


def replace_int64_casts(graph: Graph, log: RewriteLog) -> None:
    """The casts from int64 that are left, as only the gathers read that type."""
    bounds = analysed(list(graph.walk()))

    @rule(ops.Cast, description="a Cast from int64 as a Gather from a table")
    def by_table(node: Node, b: Builder) -> Value | None:
        (x,), y = node.inputs, node.output
        if (x.dtype, y.dtype) != (DType.INT64, DType.INT32) or refusal(node):
            return None
        low, high = map(int, bounds.of(x))
        if max(high, 0) - min(low, 0) > _MAX_TABLE:
            return None
        table = b.constant(np.r_[0 : max(high, 0) + 1, low:0], DType.INT32)
        return b.gather(table, x, wraps=low < 0)

    rewrite(graph, [by_table], log)


def name_outputs_by_casts(graph: Graph) -> None:
    """The writer gives an Identity to an output that has a name already. Unlike a Cast, no check would see it."""
    named = set(graph.inputs)
    for index, y in enumerate(list(graph.outputs)):
        if y in named and not y.is_constant and y.dtype not in _COPIED:
            graph.sink.set_input(index, Builder().emit(Alias(), y))
        named.add(y)
