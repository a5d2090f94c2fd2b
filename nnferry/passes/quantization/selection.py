"""Operators whose results are picked from their operands, so that quantizing before or after them is the same."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.ir import Node, ops
from nnferry.ir.queries import copied_operands

_EXTREMES = (ops.Reduction.MAX, ops.Reduction.MIN)


def selected_operands(node: Node) -> Sequence[int]:
    """The operands that the results' elements come from; none, if the operator computes new ones."""
    op = node.op
    if isinstance(op, ops.MaxPool | ops.Relu) or (isinstance(op, ops.Reduce) and op.kind in _EXTREMES):
        return (0,)
    if isinstance(op, ops.Max | ops.Min):
        return 0, 1
    return () if isinstance(op, ops.ScatterND | ops.ScatterElements) else copied_operands(node)
