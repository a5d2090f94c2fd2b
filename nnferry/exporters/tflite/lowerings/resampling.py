"""Resizes that the built-in kernels can do after one more step."""

from __future__ import annotations

from dataclasses import replace

from nnferry.exporters.tflite.conditions import I64
from nnferry.ir import Builder, Node, Value, ops
from nnferry.passes.rules import rule


@rule(ops.Resize, order=-11)
def lone_pixel_by_slice(node: Node, b: Builder) -> Value | None:
    """PyTorch's coordinates are half-pixel ones, except that a result of size 1 is the first element."""
    op, (x, *given) = node.op_as(ops.Resize), node.inputs
    if op.coordinates is not ops.Coordinates.PYTORCH_HALF_PIXEL or op.scales or op.antialias or not given:
        return None
    stops = b.where(b.emit(ops.Equal(), given[0], 1), b.constant(1, I64), ops.END)
    if stops.type.integers != (ops.END,) * len(op.axes):
        x = b.slice(x, op.axes, [0] * len(op.axes), stops)
    return b.emit(replace(op, coordinates=ops.Coordinates.HALF_PIXEL), x, *given)
