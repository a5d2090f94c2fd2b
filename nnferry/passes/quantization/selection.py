"""Operators whose results are picked from their operands, so that quantizing before or after them is the same."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.ir import Node, ops

_EXTREMES = (ops.Reduction.MAX, ops.Reduction.MIN)


def selected_operands(node: Node) -> Sequence[int]:
    """The operands that the results' elements come from; none, if the operator computes new ones."""
    op = node.op
    if op.moves_data or isinstance(op, ops.MaxPool | ops.SpaceToBatch | ops.Relu):
        return (0,)
    if isinstance(op, ops.Concat | ops.Max | ops.Min):
        return range(len(node.inputs))
    if isinstance(op, ops.Pad):
        return 0, 3
    if isinstance(op, ops.Where):
        return 1, 2
    if isinstance(op, ops.Reduce):
        return (0,) if op.kind in _EXTREMES else ()
    if isinstance(op, ops.Resize):
        return (0,) if op.interpolation is ops.Interpolation.NEAREST and op.crop is None else ()
    return ()
