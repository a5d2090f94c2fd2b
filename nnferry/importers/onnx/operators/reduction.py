"""Operators that combine the elements along axes."""

from __future__ import annotations

from nnferry.importers.onnx.call import Call, converts
from nnferry.importers.validation import exactly
from nnferry.ir import DType, Value, ops
from nnferry.ir.types import normalize_axis

_KINDS = {
    "ReduceSum": ops.Reduction.SUM,
    "ReduceMean": ops.Reduction.MEAN,
    "ReduceProd": ops.Reduction.PROD,
    "ReduceMax": ops.Reduction.MAX,
    "ReduceMin": ops.Reduction.MIN,
    "ReduceL2": ops.Reduction.L2,
    "ReduceLogSumExp": ops.Reduction.LOG_SUM_EXP,
    "ReduceL1": ops.Reduction.SUM,
    "ReduceSumSquare": ops.Reduction.SUM,
    "ReduceLogSum": ops.Reduction.SUM,
}
_NEED_FLOATS = ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp")


@converts(*_KINDS)
def reduce(call: Call) -> Value:
    b, x = call.b, call.x
    # An attribute that is left unread would be looked up in the schemas, which are slow to load.
    implied = () if call.flag("noop_with_empty_axes") else range(x.rank)
    axes = call.setting("axes", 1) or implied
    if call.op in _NEED_FLOATS and not x.type.is_float:
        x = b.cast(x, DType.FLOAT64)
    if call.op == "ReduceL1" or (call.op == "ReduceL2" and not axes):
        x = b.emit(ops.Abs(), x)
    elif call.op == "ReduceSumSquare":
        x = b.mul(x, x)
    result = b.reduce(_KINDS[call.op], x, axes, keep=call.flag("keepdims", True))
    return b.cast(b.emit(ops.Log(), result) if call.op == "ReduceLogSum" else result, call.x.dtype)


@converts("ArgMax", "ArgMin")
def arg_reduce(call: Call) -> Value:
    b, x, axis = call.b, call.x, call.axis(0)
    op = ops.ArgReduce(axis, largest=call.op == "ArgMax")
    if call.flag("select_last_index"):
        position = b.sub(b.sub(b.dim(x, axis), 1), b.emit(op, b.emit(ops.Reverse((axis,)), x)))
    else:
        position = b.emit(op, x)
    return position if call.flag("keepdims", True) else b.squeeze(position, [axis])


@converts("CumSum", "CumProd")
def accumulate(call: Call) -> Value:
    (axis,) = exactly(1, call.setting("axis", 1) or (), "axes")
    axis = normalize_axis(axis, call.x.rank)
    kind = ops.Reduction.SUM if call.op == "CumSum" else ops.Reduction.PROD
    return call.b.emit(ops.Accumulate(axis, kind, call.flag("exclusive"), call.flag("reverse")), call.x)
