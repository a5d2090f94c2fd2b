"""Integers on the back ends that read TFLite and have only some of its integer kernels."""

from __future__ import annotations

from nnferry.exporters.tflite.own_ops import NarrowArgReduce
from nnferry.ir import Builder, DType, Node, Op, Value, ops
from nnferry.ir.queries import copied_operands
from nnferry.passes.bounds import Bounds
from nnferry.passes.lowering.support import GENERIC
from nnferry.passes.rules import rule

_EXACT_IN_FLOAT32 = -(2**24), 2**24
_HALF = 2**16


@rule(ops.ArgReduce, description="ArgMax with its positions in int32", order=-8, is_final=True)
def positions_in_int32(node: Node, b: Builder) -> Value:
    op = node.op_as(ops.ArgReduce)
    return b.cast(b.emit(NarrowArgReduce(op.axis, op.largest), *node.inputs), DType.INT64)


@rule(Op, description="int32 copied as float32", order=GENERIC + 1, is_final=True)
def copied_as_floats(node: Node, b: Builder) -> list[Value] | None:
    """Large numbers go in two halves, each of which float32 holds exactly."""
    operands = copied_operands(node)
    if not operands or node.inputs[operands[0]].dtype is not DType.INT32:
        return None

    def copied(parts: dict[int, Value]) -> list[Value]:
        inputs = [b.cast(parts[n], DType.FLOAT32) if n in parts else x for n, x in enumerate(node.inputs)]
        return [b.cast(y, DType.INT32) for y in b.emit_all(node.op, *inputs)]

    whole = {n: node.inputs[n] for n in operands}
    if all(Bounds().is_within(x, _EXACT_IN_FLOAT32) for x in whole.values()):
        return copied(whole)
    high = {n: b.div(x, _HALF) for n, x in whole.items()}
    low = {n: b.sub(x, b.mul(high[n], _HALF)) for n, x in whole.items()}
    return [b.add(b.mul(upper, _HALF), lower) for upper, lower in zip(copied(high), copied(low))]
