"""Finds the mirror padding that a converter wrote as slices. As a Pad it fits a picture of any size."""

from __future__ import annotations

import numpy as np

from nnferry.ir import Builder, Node, Value, ops
from nnferry.passes.quantization.parameters import parameters_of
from nnferry.passes.rules import rule

# The Concat itself, then a Concat or Reverse that makes one border, then a Slice.
_MAX_DEPTH = 3


@rule(ops.Concat)
def joined_borders_as_pad(node: Node, b: Builder) -> Value | None:
    axis = node.op_as(ops.Concat).axis
    if not node.output.type.is_static:
        return None
    lengths = [part.type.static_shape[axis] for part in node.inputs]
    middle = lengths.index(max(lengths))
    x, before, after = node.inputs[middle], sum(lengths[:middle]), sum(lengths[middle + 1 :])
    # Copies of a whole tensor enlarge it, and are no border.
    if node.inputs.count(x) > 1 or max(before, after) >= lengths[middle]:
        return None
    rows = _rows(node.output, x, axis)
    for mode in (ops.PadMode.REFLECT, ops.PadMode.SYMMETRIC, ops.PadMode.EDGE):
        if rows == np.pad(np.arange(lengths[middle]), (before, after), mode.value).tolist():
            starts, ends = ([amount if n == axis else 0 for n in range(x.rank)] for amount in (before, after))
            return b.pad(x, starts, ends, mode)
    return None


def _rows(value: Value, x: Value, axis: int, depth: int = _MAX_DEPTH) -> list[int] | None:
    """The positions along `axis` of x that `value` is a copy of, if it is one."""
    value = _before_rounding(value, x)
    if value is x:
        return list(range(x.type.static_shape[axis]))
    if value.node is None or not depth:
        return None
    op, operands = value.node.op, value.node.inputs
    if isinstance(op, ops.Concat) and op.axis == axis:
        parts = [_rows(part, x, axis, depth - 1) for part in operands]
        return None if None in parts else [row for part in parts for row in part or ()]
    if not isinstance(op, ops.Slice | ops.Reverse) or op.axes != (axis,):
        return None
    rows = _rows(operands[0], x, axis, depth - 1)
    if isinstance(op, ops.Reverse):
        return rows and rows[::-1]
    starts, stops = (bound.type.integers for bound in operands[1:])
    return rows[starts[0] : stops[0] : op.steps[0]] if rows and starts and stops else None


def _before_rounding(value: Value, x: Value) -> Value:
    """Rounding a copy to the steps that x lies on changes nothing."""
    steps = parameters_of(x.node, ops.Dequantize)
    if value is x or value.node is None or steps is None or parameters_of(value.node, ops.Dequantize) != steps:
        return value
    quantizer = value.node.inputs[0].node
    return quantizer.inputs[0] if quantizer and parameters_of(quantizer, ops.Quantize) == steps else value
