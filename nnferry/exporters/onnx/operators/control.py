"""Branches and loops, and the source's own nodes that the IR has no meaning for."""

from __future__ import annotations

from nnferry.exporters.onnx.steps import TABLE, Emitter, Refused, Tensor
from nnferry.formats.onnx import ForeignNode
from nnferry.ir import DType, Node, TensorType, ops
from nnferry.passes.refusal import Cause, Refusal, unreadable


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
    op = node.op_as(ops.Opaque)
    foreign = op.payload
    if not isinstance(foreign, ForeignNode):
        raise Refused(unreadable(op))
    original = foreign.node
    if is_standard(foreign):
        # Most standard operators that we cannot read are ones that ONNX Runtime cannot run.
        if not (op.is_consequence or op.runs_in_source):
            raise Refused(unreadable(op))
        if _edition(original.op_type, foreign.version) != _edition(original.op_type, w.opset):
            detail = f"{original.op_type} cannot be taken from opset {foreign.version} to {w.opset}"
            raise Refused(Refusal(Cause.VERSION, detail))
    given = iter(operands)
    results = [Tensor(value.type) for value in node.outputs]
    outputs = [result if name else None for result, name in zip(results, original.output)]
    w.add(original.op_type, [next(given) if name else None for name in original.input], outputs, {}, foreign)
    return results


def is_standard(foreign: ForeignNode) -> bool:
    return foreign.node.domain in ("", "ai.onnx")


def _edition(op: str, opset: int) -> int | None:
    from onnx import defs

    return defs.get_schema(op, opset).since_version if defs.has(op, opset) else None
