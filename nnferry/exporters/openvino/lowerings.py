"""Forms of the IR's operators that only OpenVINO asks for."""

from __future__ import annotations

from dataclasses import replace

from nnferry.ir import Builder, Node, Value, ops
from nnferry.passes.rules import rule

_SWAP = (1, 0, 2)


@rule(ops.Recurrent, order=-10, is_final=True)
def with_batch_first(node: Node, b: Builder) -> list[Value] | None:
    """The transposes around the layer are cancelled later, over the whole graph."""
    op = node.op_as(ops.Recurrent)
    if op.batch_first:
        return None
    places = op.operands(range(len(node.inputs)))
    operands = [b.transpose(x, _SWAP) if n in (places.x, *places.states) else x for n, x in enumerate(node.inputs)]
    every, *states = b.emit_all(replace(op, batch_first=True), *operands)
    return [b.transpose(every, (2, 1, 0, 3)), *(b.transpose(state, _SWAP) for state in states)]
