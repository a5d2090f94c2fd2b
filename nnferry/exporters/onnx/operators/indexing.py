"""Gathers, scatters, selections and reductions."""

from __future__ import annotations

from nnferry.exporters.onnx.steps import TABLE, Emitter, Refused, Tensor
from nnferry.exporters.table import has_axes, unless
from nnferry.ir import DType, Node, Op, TensorType, ops
from nnferry.passes.refusal import Cause, of_type
from nnferry.support.records import frozen

_REDUCTIONS = {
    ops.Reduction.SUM: "ReduceSum",
    ops.Reduction.MEAN: "ReduceMean",
    ops.Reduction.PROD: "ReduceProd",
    ops.Reduction.MAX: "ReduceMax",
    ops.Reduction.MIN: "ReduceMin",
    ops.Reduction.L2: "ReduceL2",
    ops.Reduction.LOG_SUM_EXP: "ReduceLogSumExp",
}
_GLOBAL_POOLS = {ops.Reduction.MEAN: "GlobalAveragePool", ops.Reduction.MAX: "GlobalMaxPool"}


@TABLE.add(ops.Gather, "Gather")
def _gather(w: Emitter, node: Node, x: Tensor, indices: Tensor) -> Tensor:
    op = node.op_as(ops.Gather)
    if op.wraps:
        w.need(11, "a negative index")
    return w.emit("Gather", x, indices, axis=op.axis)


@TABLE.add(ops.GatherElements, "GatherElements")
def _gather_elements(w: Emitter, node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return w.emit("GatherElements", x, indices, axis=node.op_as(ops.GatherElements).axis)


_has_depth = unless("an empty index", lambda _, node: node.inputs[1].shape[-1] == 0, Cause.SIZE)


@TABLE.add(ops.GatherND, "GatherND", _has_depth)
def _gather_nd(w: Emitter, node: Node, x: Tensor, indices: Tensor) -> Tensor:
    batch_axes = node.op_as(ops.GatherND).batch_axes
    if batch_axes:
        w.need(12, "a batch axis")
    return w.emit("GatherND", x, w.cast(indices, DType.INT64), batch_dims=batch_axes or None)


@TABLE.add(ops.ScatterElements, "ScatterElements")
@TABLE.add(ops.ScatterND, "ScatterND", _has_depth)
def _scatter(w: Emitter, node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    op = node.op
    assert isinstance(op, ops.ScatterElements | ops.ScatterND)
    reduction, dtype = None, x.dtype
    if op.combine is not ops.Combine.REPLACE:
        reduction = op.combine.value
        w.need(18 if op.combine in (ops.Combine.MAX, ops.Combine.MIN) else 16, f"reduction by {reduction}")
        dtype = {DType.FLOAT16: DType.FLOAT32, DType.BOOL: DType.INT32}.get(dtype, dtype)
    operands = w.cast(x, dtype), w.cast(indices, DType.INT64), w.cast(updates, dtype)
    return w.cast(w.emit(op.name, *operands, axis=getattr(op, "axis", None), reduction=reduction), x.dtype)


@TABLE.add(ops.TopK, "TopK")
def _top_k(w: Emitter, node: Node, x: Tensor, k: Tensor) -> list[Tensor]:
    op, results = node.op_as(ops.TopK), [None, DType.INT64]
    attributes = {"axis": op.axis, "largest": None if op.largest else 0}
    if not op.largest:
        w.need(11, "taking the smallest")
    if w.opset < 10 and k.type.integers:
        return w.emit_all("TopK", [x], results, {**attributes, "k": k.type.integers[0]})
    w.need(10, "k computed at run time")
    count = w.constant(k.type.integers) if k.type.integers else w.with_axes("Unsqueeze", k, [0])
    return w.emit_all("TopK", [x, count], results, attributes)


@TABLE.add(ops.NonZero, "NonZero", has_axes)
def _non_zero(w: Emitter, node: Node, x: Tensor) -> Tensor:
    flags = x if x.dtype in (DType.FLOAT32, DType.INT32, DType.INT64) else w.cast(x, DType.BOOL)
    return w.emit("Transpose", w.emit("NonZero", flags, result=DType.INT64), perm=[1, 0])


@TABLE.add(ops.Unique, "Unique")
def _unique(w: Emitter, node: Node, x: Tensor) -> list[Tensor]:
    op = node.op_as(ops.Unique)
    wide = x if x.dtype.is_float or x.dtype is DType.UINT64 else w.cast(x, DType.INT64)
    attributes = {"axis": op.axis if x.type.rank > 1 else None, "sorted": int(op.is_sorted)}
    values, *positions = w.emit_all("Unique", [wide], [None, *[DType.INT64] * 3], attributes)
    return [w.cast(values, x.dtype), *positions]


@TABLE.add(ops.NonMaxSuppression, "NonMaxSuppression")
def _suppress(w: Emitter, node: Node, boxes: Tensor, scores: Tensor, limit: Tensor, *thresholds: Tensor) -> Tensor:
    if DType.FLOAT64 in (boxes.dtype, scores.dtype):
        raise Refused(of_type(DType.FLOAT64))
    boxes, scores, overlap, floor = (w.cast(x, DType.FLOAT32) for x in (boxes, scores, *thresholds))
    return w.emit("NonMaxSuppression", boxes, scores, w.cast(limit, DType.INT64), overlap, floor, result=DType.INT64)


@TABLE.add(ops.Reduce, "Reduce*")
def _reduce(w: Emitter, node: Node, x: Tensor) -> Tensor:
    op = node.op_as(ops.Reduce)
    is_picture = x.type.rank == 4 and op.axes == (2, 3) and x.dtype in (DType.FLOAT32, DType.FLOAT16)
    if is_picture and op.kind in _GLOBAL_POOLS and 0 not in x.type.shape:
        # Unlike a reduction, a pool stays in ONNX Runtime's blocked layout and has an integer kernel.
        return w.emit(_GLOBAL_POOLS[op.kind], x)
    name = _REDUCTIONS[op.kind]
    since = 13 if op.kind is ops.Reduction.SUM else 18
    if x.dtype is not DType.BOOL:
        return w.with_axes(name, x, op.axes, since)
    # Compared, not cast: the maximum of nothing is the least integer.
    found = w.with_axes(name, w.cast(x, DType.INT32), op.axes, since)
    return w.emit("Greater", found, w.constant(0, DType.INT32), result=DType.BOOL)


@TABLE.add(ops.ArgReduce, "ArgMax, ArgMin")
def _arg_reduce(w: Emitter, node: Node, x: Tensor) -> Tensor:
    op = node.op_as(ops.ArgReduce)
    return w.emit("ArgMax" if op.largest else "ArgMin", x, axis=op.axis)


@frozen
class DroppingArgReduce(Op):
    """An ArgReduce whose axis goes, for a back end that cannot reshape int64."""

    original: ops.ArgReduce

    def infer(self, x: TensorType) -> TensorType:
        return ops.Squeeze((self.original.axis,)).infer(self.original.infer(x))


@TABLE.add(DroppingArgReduce, "ArgMax, ArgMin")
def _dropping_arg_reduce(w: Emitter, node: Node, x: Tensor) -> Tensor:
    op = node.op_as(DroppingArgReduce).original
    return w.emit("ArgMax" if op.largest else "ArgMin", x, axis=op.axis, keepdims=0)


@TABLE.add(ops.Accumulate, "CumSum, CumProd")
def _accumulate(w: Emitter, node: Node, x: Tensor) -> Tensor:
    op = node.op_as(ops.Accumulate)
    name = "CumSum" if op.kind is ops.Reduction.SUM else "CumProd"
    return w.emit(name, x, w.constant(op.axis), exclusive=int(op.exclusive) or None, reverse=int(op.reverse) or None)
