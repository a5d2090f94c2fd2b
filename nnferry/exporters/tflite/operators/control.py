"""Branches, loops, and the custom operators of a TFLite source."""

from __future__ import annotations

from nnferry.exporters.table import unless
from nnferry.exporters.tflite import workarounds
from nnferry.exporters.tflite.flatbuffer import Table
from nnferry.exporters.tflite.translation import TABLE, Call
from nnferry.formats.tflite import TYPE_CODES, CustomOperator
from nnferry.ir import Node, ops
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


_is_custom = unless("no such operator", lambda op, _: not isinstance(op.payload, CustomOperator), Cause.OPERATOR)


@TABLE.add(ops.Opaque, "CUSTOM", _is_custom, _storable)
def custom(call: Call) -> None:
    payload = call.node.op_as(ops.Opaque).payload
    assert isinstance(payload, CustomOperator)
    call.subgraph.add(payload, call.inputs, call.outputs)
