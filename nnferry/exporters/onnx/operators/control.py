"""Branches and loops, and the source's own nodes that the IR has no meaning for."""

from __future__ import annotations

from nnferry.exporters.onnx.steps import TABLE, Emitter, Tensor, Unfit
from nnferry.ir import DType, Node, TensorType, ops


@TABLE.add(ops.If, "If")
def _if(w: Emitter, node: Node, condition: Tensor, *captured: Tensor) -> list[Tensor]:
    op = node.op_as(ops.If)
    if not all(value.type.is_static for value in node.outputs):
        w.need(11, "branches of different shapes")
    branches = {
        "then_branch": w.body([], lambda: w.inline(op.then, captured)),
        "else_branch": w.body([], lambda: w.inline(op.otherwise, captured)),
    }
    results = [Tensor(value.type) for value in node.outputs]
    w.add("If", [condition], results, branches)
    return results


@TABLE.add(ops.While, "Loop")
def _loop(w: Emitter, node: Node, *operands: Tensor) -> list[Tensor]:
    op, count = node.op_as(ops.While), len(node.outputs)
    captured = operands[count:]
    carried = [Tensor(value.type, value.name) for value in op.body.inputs[:count]]

    def one_round() -> list[Tensor]:
        following = w.inline(op.body, [*carried, *captured])
        return [*w.inline(op.condition, [*following, *captured]), *following]

    (starts,) = w.inline(op.condition, operands)
    counters = [Tensor(TensorType(DType.INT64, ()), "round"), Tensor(TensorType(DType.BOOL, ()), "goes_on")]
    results = [Tensor(value.type) for value in node.outputs]
    w.add("Loop", [None, starts, *operands[:count]], results, {"body": w.body([*counters, *carried], one_round)})
    return results


@TABLE.add(ops.Opaque, "the source's own operator")
def _written_back(w: Emitter, node: Node, *operands: Tensor) -> list[Tensor]:
    raise Unfit(node.op_as(ops.Opaque).reason)
