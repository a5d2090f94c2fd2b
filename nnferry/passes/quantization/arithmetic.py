"""Quantization spelled out in float operators."""

from __future__ import annotations

import numpy as np

from nnferry.ir import Builder, DType, Node, Value, ops
from nnferry.ir.queries import is_filled_with


def _spread(b: Builder, node: Node, parameter: Value) -> Value:
    """A scale or zero point in a shape that broadcasts against the node's operand."""
    op, x = node.op_as(ops.Affine), node.inputs[0]
    if op.axis is None:
        return parameter
    if op.block is None:
        return b.along(parameter, op.axis, x.rank)
    return b.gather(parameter, b.emit(ops.FloorDiv(), b.arange(b.dim(x, op.axis)), op.block), op.axis)


def as_float(b: Builder, integers: Value) -> Value:
    if integers.dtype.bits > 4:
        return b.cast(integers, DType.FLOAT32)
    return b.emit(ops.Dequantize(), integers, b.constant(1, DType.FLOAT32), b.constant(0, integers.dtype))


def decoded(b: Builder, dequantize: Node, integers: Value) -> Value:
    """The operand of a Dequantize, in any shape, as the float32 numbers that its scale multiplies."""
    codebook = dequantize.op_as(ops.Dequantize).codebook
    if codebook is None:
        return as_float(b, integers)
    return b.gather(b.constant(codebook.array()), b.cast(integers, DType.INT32))


def _parameters(b: Builder, node: Node) -> tuple[Value, Value | None]:
    """The scale and the zero point in float32. A zero point of 0 is None."""
    _, scale, zero_point = node.inputs
    scale = _spread(b, node, b.cast(scale, DType.FLOAT32))
    if is_filled_with(zero_point, 0):
        return scale, None
    zero = b.constant(zero_point.array(), DType.FLOAT32) if zero_point.is_constant else as_float(b, zero_point)
    return scale, _spread(b, node, zero)


def steps_of(b: Builder, quantize: Node, *, rounds: bool = True) -> Value:
    """A Quantize's result, in float32."""
    scale, zero_point = _parameters(b, quantize)
    steps = b.div(b.cast(quantize.inputs[0], DType.FLOAT32), scale)
    steps = b.emit(ops.Round(), steps) if rounds else steps
    low, high = quantize.output.dtype.limits
    highest = float(np.float32(high)) if high < 2**24 else float(np.nextafter(np.float32(high + 1), np.float32(0)))
    return b.emit(ops.Clip(float(low), highest), steps if zero_point is None else b.add(steps, zero_point))


def reals_of(b: Builder, dequantize: Node, steps: Value) -> Value:
    """A Dequantize's result, from its operand in float32."""
    scale, zero_point = _parameters(b, dequantize)
    return b.cast(b.mul(steps if zero_point is None else b.sub(steps, zero_point), scale), dequantize.output.dtype)


def saturated(b: Builder, quantize: Node, dequantize: Node) -> Value:
    return reals_of(b, dequantize, steps_of(b, quantize, rounds=False))


def rescaled(
    b: Builder, x: Value, low: Value, high: Value, out_low: Value, out_high: Value, *, levels: int | None = None
) -> Value:
    """FakeQuantize. With no `levels`, it maps one range onto the other and does not round."""
    if low.is_constant and high.is_constant and (low.array() == high.array()).all():
        return b.where(b.emit(ops.Greater(), x, high), out_high, out_low)
    is_rising = low.is_constant and high.is_constant and (low.array() < high.array()).all()
    share = b.div(b.sub(x, low), b.sub(high, low))
    share = b.emit(ops.Clip(0.0, 1.0), share) if is_rising else share
    if levels is not None:
        share = b.div(b.emit(ops.Round(), b.mul(share, levels - 1)), levels - 1)
    y = b.add(b.mul(share, b.sub(out_high, out_low)), out_low)
    if is_rising:
        return y
    y = b.where(b.emit(ops.Greater(), x, b.maximum(low, high)), out_high, y)
    return b.where(b.emit(ops.LessEqual(), x, b.minimum(low, high)), out_low, y)
