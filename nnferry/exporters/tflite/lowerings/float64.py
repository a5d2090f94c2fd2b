"""float64, which LiteRT can only add, multiply, bound, cast and reshape. Its bits, as int64, serve for the rest."""

from __future__ import annotations

from nnferry.exporters.tflite.conditions import F64, I64
from nnferry.ir import Builder, Node, Op, Value, ops
from nnferry.ir.queries import copied_operands
from nnferry.passes.lowering.linear import product_by_broadcasting
from nnferry.passes.lowering.reduction import COMBINERS, reduction_by_halving
from nnferry.passes.rules import rule

SIGN_BIT = I64.limits[0]
INFINITY_BITS = 0x7FF << 52
FIRST = -4  # ahead of the general lowerings, which would search long for the same result
_WHOLE = 2.0**52  # from here on, every float64 is a whole number


def to_bits(b: Builder, x: Value) -> Value:
    return b.emit(ops.BitCast(I64), x)


def from_bits(b: Builder, bits: Value) -> Value:
    return b.emit(ops.BitCast(F64), bits)


def without_sign(b: Builder, bits: Value) -> Value:
    """Adding the sign bit wraps around, and so flips it."""
    return b.maximum(bits, b.add(bits, SIGN_BIT))


def nearest_whole(b: Builder, x: Value) -> Value:
    """For a magnitude below 2^51. The sum has no bits left for a fraction, and rounds ties to even."""
    return b.add(b.add(x, 1.5 * _WHOLE), -1.5 * _WHOLE)


@rule(Op, description="float64 moved as int64", order=FIRST)
def move_float64(node: Node, b: Builder) -> list[Value] | None:
    moved = copied_operands(node)
    if not moved or node.inputs[moved[0]].dtype is not F64:
        return None
    operands = [to_bits(b, x) if n in moved else x for n, x in enumerate(node.inputs)]
    return [from_bits(b, bits) for bits in b.emit_all(node.op, *operands)]


@rule(ops.Abs, description="float64 moved as int64", order=FIRST)
def abs_of_float64(node: Node, b: Builder) -> Value | None:
    (x,) = node.inputs
    return from_bits(b, without_sign(b, to_bits(b, x))) if x.dtype is F64 else None


@rule(ops.Comparison, description="float64 compared as int64", order=FIRST)
def compare_float64(node: Node, b: Builder) -> Value | None:
    """The bits after the sign rise with the magnitude, and NaN's lie above infinity's."""
    if node.inputs[0].dtype is not F64:
        return None
    bits = [to_bits(b, x) for x in node.inputs]
    magnitudes = [without_sign(b, each) for each in bits]
    keys = [b.where(b.emit(ops.Less(), x, 0), b.emit(ops.Neg(), size), size) for x, size in zip(bits, magnitudes)]
    if isinstance(node.op, ops.NotEqual):
        return b.emit(ops.Or(), b.emit(node.op, *keys), b.emit(ops.Greater(), b.maximum(*magnitudes), INFINITY_BITS))
    return b.emit(ops.And(), b.emit(node.op, *keys), b.emit(ops.LessEqual(), b.maximum(*magnitudes), INFINITY_BITS))


@rule(ops.Round, ops.Floor, description="float64 rounded by a sum", order=FIRST)
def round_float64(node: Node, b: Builder) -> Value | None:
    (x,) = node.inputs
    if x.dtype is not F64:
        return None
    size = b.emit(ops.Abs(), x)
    near = b.mul(b.add(b.add(size, _WHOLE), -_WHOLE), b.emit(ops.Sign(), x))
    if isinstance(node.op, ops.Floor):
        near = b.sub(near, b.cast(b.emit(ops.Greater(), near, x), F64))
    return b.where(b.emit(ops.Less(), size, _WHOLE), near, x)


@rule(ops.MatMul, description="a matrix product as Mul and a sum", order=FIRST)
def multiply_float64(node: Node, b: Builder) -> list[Value] | None:
    return product_by_broadcasting(node, b) if node.output.dtype is F64 else None


@rule(ops.Reduce, description="a reduction by halving", order=FIRST)
def reduce_float64(node: Node, b: Builder) -> list[Value] | Value | None:
    op, (x,) = node.op_as(ops.Reduce), node.inputs
    if x.dtype is not F64 or op.kind not in COMBINERS or 0 in x.shape:
        return None
    axis = next((axis for axis in op.axes if not isinstance(x.shape[axis], int)), None)
    if axis is None:
        return reduction_by_halving(node, b)
    lowest, highest = F64.extremes
    neutral = {ops.Reduction.SUM: 0, ops.Reduction.PROD: 1, ops.Reduction.MAX: lowest}.get(op.kind, highest)

    def halved(carried: list[Value]) -> list[Value]:
        half = b.emit(ops.FloorDiv(), b.add(b.dim(carried[0], axis), 1), 2)
        padded = b.pad_axis(carried[0], axis, 0, 1, neutral)
        return [b.emit(COMBINERS[op.kind], b.cut(padded, axis, 0, half), b.cut(padded, axis, half, b.mul(half, 2)))]

    (last,) = b.loop([x], lambda carried: b.emit(ops.Greater(), b.dim(carried[0], axis), 1), halved)
    sizes = [1 if n == axis else size for n, size in enumerate(b.sizes(x))]
    return b.reduce(op.kind, b.reshape(last, sizes), set(op.axes) - {axis})
