"""Integers on the back ends that read TFLite and have only some of its integer kernels."""

from __future__ import annotations

import math

from nnferry.exporters.tflite.own_ops import NarrowArgReduce
from nnferry.ir import Builder, DType, Graph, Node, Op, Value, ops
from nnferry.ir.queries import copied_operands
from nnferry.passes.bounds import Bounds
from nnferry.passes.lowering.support import GENERIC
from nnferry.passes.quantization.emulation import emulate_rounding
from nnferry.passes.quantization.parameters import parameters_of
from nnferry.passes.rules import RewriteLog, rule

_EXACT_IN_FLOAT32 = -(2**24), 2**24
_HALF = 2**16


def round_ties_exactly(graph: Graph, log: RewriteLog) -> None:
    """Their kernels do not round halves to even. With scales that are powers of two, so many arise that it adds up.

    An operator that was an integer kernel in the source has no other rounding to keep.
    """
    rounding = [node for node in graph.walk() if parameters_of(node, ops.Quantize)]
    free = [node for node in rounding if not any(y and y.scales for source in node.sources for y in source.outputs)]
    if 2 * sum(math.frexp(node.inputs[1].array().flat[0])[0] == 0.5 for node in free) > len(rounding):
        emulate_rounding(graph, log)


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
