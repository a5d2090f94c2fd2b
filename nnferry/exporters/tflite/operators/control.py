"""Branches, loops, and the operators of a TFLite source that the IR has no equivalent for."""

from __future__ import annotations

from nnferry.exporters.table import unless
from nnferry.exporters.tflite import workarounds
from nnferry.exporters.tflite.flatbuffer import Table
from nnferry.exporters.tflite.subgraph import Tensor
from nnferry.exporters.tflite.translation import TABLE, Call
from nnferry.formats.tflite import TYPE_CODES, SourceOperator
from nnferry.ir import DType, Node, ops
from nnferry.passes.refusal import Cause, Refusal, of_type


def _storable(node: Node) -> Refusal | None:
    missing = [value.dtype for value in (*node.inputs, *node.outputs) if value.dtype not in TYPE_CODES]
    return of_type(missing[0]) if missing else None


@TABLE.add(ops.If, "IF", _storable)
def branch(call: Call) -> None:
    op, region = call.node.op_as(ops.If), call.translation.region
    hides = workarounds.prepares_both_branches(call.node)
    then, otherwise = region(op.then, "then", hides_sizes=hides), region(op.otherwise, "else", hides_sizes=hides)
    call.emit(options=Table("IfOptions", then_subgraph_index=then, else_subgraph_index=otherwise))


@TABLE.add(ops.While, "WHILE", _storable)
def loop(call: Call) -> None:
    op, region = call.node.op_as(ops.While), call.translation.region
    # WHILE carries all its operands, so what the loop only reads is handed on from round to round.
    read_only = call.inputs[len(call.outputs) :]
    condition = region(op.condition, "condition")
    body = region(op.body, "body", passed_on=len(read_only), hides_sizes=workarounds.overlooks_growth(call.node))
    options = Table("WhileOptions", cond_subgraph_index=condition, body_subgraph_index=body)
    call.subgraph.add(call.name, call.inputs, [*call.outputs, *(tensor.like() for tensor in read_only)], options)


_can_be_kept = unless("not implemented", lambda op, _: not isinstance(op.payload, SourceOperator), Cause.OPERATOR)


@TABLE.add(ops.Opaque, "the source's own operator", _can_be_kept)
def source_operator(call: Call) -> None:
    payload = call.node.op_as(ops.Opaque).payload
    assert isinstance(payload, SourceOperator)
    for result, dtype in zip(call.outputs, payload.dtypes):
        if result.dtype is DType.UNKNOWN:
            result.dtype, result.has_rank = dtype, False
    operands: list[Tensor | None] = list(call.inputs)
    for place in payload.omitted:
        operands.insert(place, None)
    call.subgraph.add(payload, operands, call.outputs)
