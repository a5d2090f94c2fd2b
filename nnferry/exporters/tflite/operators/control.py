"""Branches, loops, and the custom operators of a TFLite source."""

from __future__ import annotations

from nnferry.exporters.tflite.flatbuffer import Table
from nnferry.exporters.tflite.table import TABLE, Call
from nnferry.formats.tflite import TYPE_CODES, CustomOperator
from nnferry.ir import Node, ops


def _storable(node: Node) -> str | None:
    missing = [value.dtype for value in (*node.inputs, *node.outputs) if value.dtype not in TYPE_CODES]
    return f"type {missing[0]}" if missing else None


@TABLE.add(ops.If, "IF", _storable)
def branch(call: Call) -> None:
    op, region = call.node.op_as(ops.If), call.translation.region
    then, otherwise = region(op.then, "then", defers=True), region(op.otherwise, "else", defers=True)
    call.emit(options=Table("IfOptions", then_subgraph_index=then, else_subgraph_index=otherwise))


@TABLE.add(ops.While, "WHILE", _storable)
def loop(call: Call) -> None:
    op, region = call.node.op_as(ops.While), call.translation.region
    # WHILE carries all its operands, so what the loop only reads is handed on from round to round.
    read_only = call.inputs[len(call.outputs) :]
    # LiteRT decides from the first round whether sizes change, and overlooks a step from 0 to 1.
    resizes = any(first.shape != inner.shape for first, inner in zip(call.inputs, op.body.inputs))
    condition = region(op.condition, "condition")
    body = region(op.body, "body", passed_on=len(read_only), defers=resizes)
    options = Table("WhileOptions", cond_subgraph_index=condition, body_subgraph_index=body)
    call.subgraph.add(call.name, call.inputs, [*call.outputs, *(tensor.like() for tensor in read_only)], options)


def _is_custom(node: Node) -> str | None:
    op = node.op_as(ops.Opaque)
    return None if isinstance(op.payload, CustomOperator) else op.reason


@TABLE.add(ops.Opaque, "CUSTOM", _is_custom, _storable)
def custom(call: Call) -> None:
    payload = call.node.op_as(ops.Opaque).payload
    assert isinstance(payload, CustomOperator)
    call.subgraph.add(payload, call.inputs, call.outputs)
