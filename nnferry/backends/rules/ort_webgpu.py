"""ONNX Runtime's WebGPU provider: it casts neither bytes nor int64, and has no integer kernels."""

from __future__ import annotations

import numpy as np

from nnferry.backends.own_rules import OwnRules
from nnferry.exporters.onnx.operators.indexing import DroppingArgReduce
from nnferry.exporters.workaround import Affected, workaround
from nnferry.ir import Builder, DType, Free, Graph, Node, Value, ops
from nnferry.passes.bounds import Bounds, analysed
from nnferry.passes.engine import rewrite
from nnferry.passes.lowering.windows import is_padded
from nnferry.passes.quantization import emulation
from nnferry.passes.refusal import Cause, Refusal, of_type
from nnferry.passes.rules import RewriteLog, rule

_NATIVE = Affected("ONNX Runtime on WebGPU", ("1.27",))
_MISREAD = Refusal(Cause.WRONG_RESULT, "Conv is computed wrongly with channels that 3 divides and 4 does not")
_MISPLACED = Refusal(Cause.WRONG_RESULT, "Resize is computed wrongly with channels last")
_BYTES = (DType.INT8, DType.UINT8)
_MAX_TABLE = 2**20
_MAX_COMPARISONS = 2**25
_ON_SIZES = Refusal(Cause.FREE_DIMENSION, "arithmetic on free sizes")


def _refusal(node: Node) -> Refusal | None:
    computed = [x for x in node.inputs if not x.is_constant]
    # ONNX Runtime gives the CPU whatever is computed from sizes alone, even where the GPU has a kernel.
    if computed and all(map(_holds_sizes, computed)) and not isinstance(node.op, ops.ShapeOf):
        return _ON_SIZES
    if misreads_channels(node):
        return _MISREAD
    if interpolates_other_axes(node):
        return _MISPLACED
    return of_type(node.inputs[0].dtype) if _moved_bytes(node) else None


@workaround(_NATIVE, "A convolution reads its channels three at a time, and finds only the first three.")
def misreads_channels(node: Node) -> bool:
    op = node.op
    if not isinstance(op, ops.Conv) or op.groups > 1 or not node.inputs[1].type.is_static:
        return False
    outputs, inputs, kernel = op.layout.split(node.inputs[1].type.static_shape)
    is_product = {*kernel, *op.window.strides} == {1} and not is_padded(op.window)
    return inputs > 3 and inputs % 3 == 0 and inputs % 4 != 0 and outputs % 4 == 0 and not is_product


@workaround(_NATIVE, "A 4-D Resize interpolates its last two axes, whichever have changed.")
def interpolates_other_axes(node: Node) -> bool:
    op = node.op
    if not isinstance(op, ops.Resize) or op.interpolation is ops.Interpolation.NEAREST:
        return False
    return node.output.rank == 4 and min(op.axes) < 2


@rule(ops.Conv, description="a convolution's channels padded to a multiple of 4", order=-11)
def _channels_in_fours(node: Node, b: Builder) -> Value | None:
    if not misreads_channels(node):
        return None
    x, filters, *bias = node.inputs
    axis = node.op_as(ops.Conv).layout.channel_axis(x.rank)
    more = -filters.type.static_shape[axis] % 4
    return b.emit(node.op, b.pad_axis(x, axis, 0, more), b.pad_axis(filters, axis, 0, more), *bias)


def _holds_sizes(x: Value) -> bool:
    return any(isinstance(item, Free) for item in x.type.contents or ())


def _moved_bytes(node: Node) -> Node | None:
    """The node that rearranges the bytes which this one makes floats of."""
    x = node.inputs[0]
    widens = node.op == ops.Dequantize() or (isinstance(node.op, ops.Cast) and node.op.dtype.bits > 8)
    return x.node if widens and x.dtype in _BYTES and x.node is not None and x.node.op.moves_data else None


@rule(ops.Dequantize, ops.Cast, order=-9)
def _floats_before_moving(node: Node, b: Builder) -> Value | None:
    mover = _moved_bytes(node)
    if mover is None:
        return None
    widened = b.emit(node.op, mover.inputs[0], *node.inputs[1:])
    return b.emit_all(mover.op, widened, *mover.inputs[1:])[mover.outputs.index(node.inputs[0])]


def _prepare(graph: Graph, log: RewriteLog) -> None:
    emulation.emulate_rounding(graph, log)
    rewrite(graph, [_positions_without_their_axis], log)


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
def _cast_of_bytes(node: Node, b: Builder) -> Value | None:
    (x,), dtype = node.inputs, node.output.dtype
    if x.dtype not in _BYTES or dtype.bits == 8:
        return None
    real = b.emit(ops.Dequantize(), x, b.constant(1, DType.FLOAT32), b.constant(0, x.dtype))
    return b.cast(b.cast(real, DType.INT32) if dtype.is_integer else real, dtype)


@rule(ops.Cast, order=-1)
def _cast_through_int32(node: Node, b: Builder) -> Value | None:
    (x,), dtype = node.inputs, node.output.dtype
    if DType.INT64 not in (x.dtype, dtype) or DType.INT32 in (x.dtype, dtype):
        return None
    return b.cast(b.cast(x, DType.INT32), dtype) if Bounds().is_within(x, (-(2**30), 2**30)) else None


def _finish(graph: Graph, log: RewriteLog) -> None:
    """The casts between int32 and int64 that are left: only Gather reads int64, and only ArgMax gives it."""
    bounds = analysed(list(graph.walk()))

    @rule(ops.Cast, description="a Cast from int64 as a Gather from a table")
    def by_table(node: Node, b: Builder) -> Value | None:
        (x,), y = node.inputs, node.output
        if (x.dtype, y.dtype) != (DType.INT64, DType.INT32) or _refusal(node):
            return None
        low, high = map(int, bounds.of(x))
        if max(high, 0) - min(low, 0) > _MAX_TABLE:
            return None
        table = b.constant(np.r_[0 : max(high, 0) + 1, low:0], DType.INT32)
        return b.gather(table, x, wraps=low < 0)

    @rule(ops.Cast, description="a Cast to int64 as an ArgMax of comparisons")
    def by_comparisons(node: Node, b: Builder) -> Value | None:
        (x,), y = node.inputs, node.output
        if (x.dtype, y.dtype) != (DType.INT32, DType.INT64) or not x.type.is_static:
            return None
        low, high = map(int, bounds.of(x))
        if low < 0 or (high + 1) * np.prod(x.type.static_shape, dtype=float) > _MAX_COMPARISONS:
            return None
        hits = b.emit(ops.Equal(), b.unsqueeze(x, [-1]), b.constant(np.arange(high + 1), DType.INT32))
        return b.emit(DroppingArgReduce(ops.ArgReduce(x.rank)), b.cast(hits, DType.FLOAT32))

    rewrite(graph, [by_table, by_comparisons], log)


RULES = OwnRules(
    prepare=_prepare,
    refusal=_refusal,
    lowerings=(
        emulation.round_by_addition,
        emulation.clipped_before_rounding,
        _channels_in_fours,
        _floats_before_moving,
        _cast_of_bytes,
        _cast_through_int32,
    ),
    finish=_finish,
    has_integer_kernels=False,
)
