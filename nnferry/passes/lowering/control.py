"""Branches and loops as straight code."""

from __future__ import annotations

from nnferry.ir import Builder, Node, Value, ops
from nnferry.ir.copying import inline
from nnferry.passes.lowering.support import SLOWER
from nnferry.passes.rules import rule

_MAX_UNROLLED_NODES = 50_000
_MAX_UNROLLED_ROUNDS = 1024
_DIVIDING = (ops.Div, ops.FloorDiv, ops.Mod, ops.Rem)


@rule(ops.While, description="a loop unrolled")
def unrolled_loop(node: Node, b: Builder) -> list[Value] | None:
    """For a loop whose condition folds to a constant before every round."""
    op = node.op_as(ops.While)
    if any(isinstance(inner.op, ops.Random) and inner.op.seed for inner in op.body.walk()):
        return None  # each copy would draw the same numbers
    carried, captured = node.inputs[: len(node.outputs)], node.inputs[len(node.outputs) :]
    for _ in range(_MAX_UNROLLED_ROUNDS + 1):
        (goes_on,) = inline(op.condition, b, [*carried, *captured])
        if not goes_on.is_constant or len(b.created) > _MAX_UNROLLED_NODES:
            return None
        if not goes_on.array():
            return carried
        carried = inline(op.body, b, [*carried, *captured])
    return None


def _may_fail(node: Node) -> bool:
    """Whether the condition may be what keeps a node from a fault, or from never ending."""
    if isinstance(node.op, ops.INDEXING):
        return not node.inputs[1].is_constant
    if isinstance(node.op, _DIVIDING) and node.output.dtype.is_integer:
        return not node.inputs[1].is_constant
    return isinstance(node.op, ops.While) or not all(value.type.is_static for value in (*node.inputs, *node.outputs))


@rule(ops.If, description="If as both branches and a Where", order=SLOWER)
def both_branches(node: Node, b: Builder) -> list[Value] | None:
    op, (condition, *captured) = node.op_as(ops.If), node.inputs
    if condition.is_constant:
        return inline(op.then if condition.array() else op.otherwise, b, captured)
    if any(_may_fail(inner) for region in op.regions for inner in region.walk()):
        return None
    pairs = list(zip(inline(op.then, b, captured), inline(op.otherwise, b, captured)))
    if any(first.shape != second.shape for first, second in pairs):
        return None
    return [b.where(condition, first, second) for first, second in pairs]
