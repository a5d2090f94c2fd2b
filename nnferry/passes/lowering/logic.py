"""Comparisons, logic, selection and bit operations by one another."""

from __future__ import annotations

import math

import numpy as np

from nnferry.ir import Builder, DType, Node, Op, Value, ops
from nnferry.passes.lowering.support import GENERIC, LAST_RESORT, SLOWER
from nnferry.passes.rules import rule

_MIRRORED: dict[Op, Op] = {
    ops.Less(): ops.Greater(),
    ops.Greater(): ops.Less(),
    ops.LessEqual(): ops.GreaterEqual(),
    ops.GreaterEqual(): ops.LessEqual(),
}
_NEGATED: dict[Op, Op] = {
    ops.NotEqual(): ops.Equal(),
    ops.LessEqual(): ops.Greater(),
    ops.GreaterEqual(): ops.Less(),
}


@rule(ops.NotEqual, ops.LessEqual, ops.GreaterEqual, description="a comparison as the negation of its opposite")
def negated_comparison(node: Node, b: Builder) -> Value | None:
    if node.inputs[0].dtype.is_float and node.op in _MIRRORED:  # NaN is neither less nor greater
        return None
    return b.emit(ops.Not(), b.emit(_NEGATED[node.op], *node.inputs))


@rule(ops.LessEqual, ops.GreaterEqual, description="<= and >= as two comparisons")
def strict_or_equal(node: Node, b: Builder) -> Value:
    strict = ops.Less() if isinstance(node.op, ops.LessEqual) else ops.Greater()
    return b.emit(ops.Or(), b.emit(strict, *node.inputs), b.emit(ops.Equal(), *node.inputs))


@rule(ops.Less, ops.Greater, ops.LessEqual, ops.GreaterEqual, order=GENERIC + 2)
def mirrored_comparison(node: Node, b: Builder) -> Value:
    return b.emit(_MIRRORED[node.op], *reversed(node.inputs))


@rule(ops.Equal, description="Equal by strict comparisons", order=GENERIC + 2)
def equal_by_order(node: Node, b: Builder) -> Value | None:
    x, y = node.inputs
    if x.dtype is DType.BOOL:
        return b.emit(ops.Not(), b.emit(ops.Xor(), x, y))
    equal = b.emit(ops.Not(), b.emit(ops.Or(), b.emit(ops.Less(), x, y), b.emit(ops.Greater(), x, y)))
    for operand in dict.fromkeys(node.inputs) if x.dtype.is_float else ():
        is_number = b.emit(ops.Or(), b.emit(ops.Less(), operand, 1), b.emit(ops.Greater(), operand, 0))
        equal = b.emit(ops.And(), equal, is_number)
    return equal


@rule(ops.IsNaN, description="IsNaN as x != x")
def is_nan(node: Node, b: Builder) -> Value:
    return b.emit(ops.NotEqual(), *node.inputs, *node.inputs)


@rule(ops.IsInf, description="IsInf as a comparison")
def is_inf(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return b.emit(ops.Greater(), b.emit(ops.Abs(), x), float(np.finfo(x.dtype.numpy).max))


@rule(ops.Xor, description="Xor as NotEqual")
def xor_as_not_equal(node: Node, b: Builder) -> Value:
    return b.emit(ops.NotEqual(), *node.inputs)


@rule(ops.And, ops.Or, description="logic as arithmetic", order=SLOWER)
def logic_as_arithmetic(node: Node, b: Builder) -> Value:
    numbers = [b.cast(operand, DType.FLOAT32) for operand in node.inputs]
    return b.emit(ops.Greater(), b.add(*numbers), 1.5 if isinstance(node.op, ops.And) else 0.5)


@rule(ops.Not, description="logic as arithmetic", order=SLOWER)
def not_as_comparison(node: Node, b: Builder) -> Value:
    return b.emit(ops.Less(), b.cast(node.inputs[0], DType.FLOAT32), 0.5)


@rule(ops.Max, ops.Min, description="a maximum or minimum by a comparison", order=SLOWER)
def extreme_by_selection(node: Node, b: Builder) -> Value | None:
    x, y = node.inputs
    is_max = isinstance(node.op, ops.Max)
    if x.dtype is DType.BOOL:
        return b.emit(ops.Or() if is_max else ops.And(), x, y)
    if x.is_constant:  # a NaN in the other operand must come through
        x, y = y, x
    return b.where(b.emit(ops.Less() if is_max else ops.Greater(), x, y), y, x)


@rule(ops.Where, description="Where as arithmetic", order=SLOWER)
def where_as_arithmetic(node: Node, b: Builder) -> Value | None:
    """Not for floats: zero times an infinity that was not chosen is NaN."""
    condition, x, y = node.inputs
    if x.dtype is DType.BOOL:
        otherwise = b.emit(ops.And(), b.emit(ops.Not(), condition), y)
        return b.emit(ops.Or(), b.emit(ops.And(), condition, x), otherwise)
    if x.dtype.is_float and not all(side.is_constant and np.isfinite(side.array()).all() for side in (x, y)):
        return None
    chosen = b.cast(condition, x.dtype)
    return b.add(b.mul(chosen, x), b.mul(b.sub(1, chosen), y))


@rule(ops.Where, description="Where as a Gather", order=LAST_RESORT)
def where_as_gather(node: Node, b: Builder) -> Value | None:
    condition, x, y = node.inputs
    if not x.dtype.is_float:
        return None
    count, other = (math.prod(side.type.static_shape) for side in (x, y))
    first = b.constant(np.arange(count).reshape(x.type.static_shape), DType.INT32)
    second = b.constant(np.arange(count, count + other).reshape(y.type.static_shape), DType.INT32)
    return b.gather(b.concat([b.reshape(x, [-1]), b.reshape(y, [-1])], 0), b.where(condition, first, second))


@rule(ops.BitNot, description="BitNot as a subtraction")
def bit_not(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return b.sub(sum(x.dtype.limits), x)


@rule(ops.BitOr, description="BitOr by BitXor and BitAnd")
def bit_or(node: Node, b: Builder) -> Value:
    return b.add(b.emit(ops.BitXor(), *node.inputs), b.emit(ops.BitAnd(), *node.inputs))


@rule(ops.BitAnd, description="BitAnd by BitXor")
def bit_and(node: Node, b: Builder) -> Value:
    """x + y is (x ^ y) + 2 (x & y). Halved first, nothing overflows."""
    x, y = (b.emit(ops.ShiftRight(), operand, 1) for operand in node.inputs)
    lowest = [b.sub(operand, b.mul(half, 2)) for operand, half in zip(node.inputs, (x, y))]
    return b.add(b.sub(b.add(x, y), b.emit(ops.BitXor(), x, y)), b.mul(*lowest))


@rule(ops.BitXor, description="BitXor bit by bit", order=LAST_RESORT)
def bit_xor(node: Node, b: Builder) -> Value | None:
    dtype = node.output.dtype
    if dtype not in (DType.INT32, DType.INT64):
        return None
    places = b.constant([2**n for n in range(dtype.bits - 1)], dtype)
    # With its sign bit taken off, an operand divides without overflow.
    signs = [b.mul(b.cast(b.emit(ops.Less(), x, 0), dtype), dtype.limits[0]) for x in node.inputs]
    first, second = (b.div(b.unsqueeze(b.sub(x, sign), [-1]), places) for x, sign in zip(node.inputs, signs))
    bits = b.emit(ops.Abs(), b.emit(ops.Rem(), b.sub(first, second), 2))
    sign = b.mul(b.cast(b.emit(ops.NotEqual(), *signs), dtype), dtype.limits[0])
    # Not a Reduce: ONNX Runtime sums int64 in doubles.
    return b.add(b.squeeze(b.sum(b.split(b.mul(bits, places), -1, [1] * (dtype.bits - 1))), [-1]), sign)


@rule(ops.ShiftLeft, ops.ShiftRight, description="a shift as arithmetic", order=SLOWER)
def shift_as_arithmetic(node: Node, b: Builder) -> Value:
    """In two halves, since the whole factor may not fit the type."""
    x, amount = node.inputs
    bits = x.dtype.bits
    held = b.cast(b.minimum(amount, bits), DType.INT32)
    index = held if x.dtype.is_unsigned else b.where(b.emit(ops.Less(), amount, 0), bits, held)
    for halves in ([n // 2 for n in range(bits + 1)], [n - n // 2 for n in range(bits + 1)]):
        factor = b.gather(b.constant([2**n for n in halves], x.dtype), index)
        x = b.emit(ops.Mul() if isinstance(node.op, ops.ShiftLeft) else ops.FloorDiv(), x, factor)
    return x
