"""Ways around faults of OpenVINO's plug-in for processors."""

from __future__ import annotations

from nnferry.exporters.openvino.faults import EMPTY_EXTREMES, infinite_extreme
from nnferry.ir import Builder, Node, Value, ops
from nnferry.passes.lowering.element_types import as_signed
from nnferry.passes.rules import rule


@rule(ops.Add, ops.Sub, ops.Mul, ops.Reduce, ops.Accumulate, order=-1)
def unsigned_as_signed(node: Node, b: Builder) -> list[Value] | None:
    """Rather than as int64, whose constants the plug-in saturates to 32 bits."""
    return as_signed(node, b)


@rule(ops.Equal, order=-1)
def all_infinite(node: Node, b: Builder) -> Value | None:
    """Attention asks this of its mask, to find the rows that are wholly masked."""
    if (found := infinite_extreme(node)) is None:
        return None
    op, x = found
    return b.reduce(ops.Reduction.MIN, b.emit(ops.Equal(), x, EMPTY_EXTREMES[op.kind]), op.axes)
