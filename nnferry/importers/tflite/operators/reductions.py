"""Operators that combine the elements along axes."""

from __future__ import annotations

from nnferry.importers.tflite.call import Call, converts
from nnferry.ir import Builder, Value, ops
from nnferry.ir.types import normalize_axis

_ARITHMETIC = {"MEAN": ops.Reduction.MEAN, "SUM": ops.Reduction.SUM, "REDUCE_PROD": ops.Reduction.PROD}
_EXTREMES = {
    "REDUCE_MAX": ops.Reduction.MAX,
    "REDUCE_ANY": ops.Reduction.MAX,
    "REDUCE_MIN": ops.Reduction.MIN,
    "REDUCE_ALL": ops.Reduction.MIN,
}


@converts(*_ARITHMETIC)
@converts(*_EXTREMES, copies=True)
def reduce(call: Call, b: Builder) -> Value:
    x, axes = call.input(0), call.integers(1, "the axes")
    return b.reduce(
        (_ARITHMETIC | _EXTREMES)[call.kind], x, axes if x.rank else [], keep=call.option("keep_dims", False)
    )


@converts("ARG_MAX", "ARG_MIN")
def arg_extremum(call: Call, b: Builder) -> Value:
    x = call.input(0)
    axis = normalize_axis(call.integer(1, "an axis"), x.rank)
    return b.squeeze(b.emit(ops.ArgReduce(axis, call.kind == "ARG_MAX"), x), [axis])


@converts("CUMSUM")
def cumsum(call: Call, b: Builder) -> Value:
    x = call.input(0)
    axis = normalize_axis(call.integer(1, "an axis"), x.rank)
    return b.emit(
        ops.Accumulate(axis, exclusive=call.option("exclusive", False), reverse=call.option("reverse", False)), x
    )
