"""Integers: TFLite cannot divide int64, has no kernel at all for uint64, and shifts by small amounts only."""

from __future__ import annotations

from nnferry.exporters.tflite.conditions import BOOL, F32, I64, U32, U64
from nnferry.exporters.tflite.own_ops import ShiftWithinWidth
from nnferry.ir import Builder, Node, Value, ops
from nnferry.passes.lowering.support import GENERIC
from nnferry.passes.rules import rule

# Each float32 estimate of a quotient settles more than 21 of its 63 bits.
_ESTIMATES = 3


def _exact_quotient(b: Builder, multiple: Value, divisor: Value) -> Value:
    approximate_divisor = b.cast(divisor, F32)
    quotient, rest = b.constant(0, I64), multiple
    for done in range(_ESTIMATES):
        estimate = b.cast(b.emit(ops.Round(), b.div(b.cast(rest, F32), approximate_divisor)), I64)
        quotient = b.add(quotient, estimate) if done else estimate
        rest = b.sub(rest, b.mul(estimate, divisor))
    return quotient


@rule(ops.FloorDiv, ops.Div, description="an int64 division by successive estimates", order=GENERIC + 1)
def divide_int64(node: Node, b: Builder) -> Value | None:
    dividend, divisor = node.inputs
    if dividend.dtype is not I64:
        return None
    remainder = b.emit(ops.Mod(), dividend, divisor)
    # Towards zero first, as the multiple below the dividend may be out of range.
    rounds_up = b.emit(ops.NotEqual(), b.emit(ops.Less(), dividend, 0), b.emit(ops.Less(), divisor, 0))
    adjustment = b.cast(b.emit(ops.And(), rounds_up, b.emit(ops.NotEqual(), remainder, 0)), I64)
    remainder = b.sub(remainder, b.mul(adjustment, divisor))
    quotient = _exact_quotient(b, b.sub(dividend, remainder), divisor)
    return quotient if isinstance(node.op, ops.Div) else b.sub(quotient, adjustment)


@rule(ops.ShiftRight, order=-6)
def shift_by_kernel(node: Node, b: Builder) -> Value | None:
    """Any other amount than the kernel takes shifts every bit out."""
    x, amount = node.inputs
    last = x.dtype.bits - 1
    if x.dtype.bits not in (8, 16, 32):
        return None
    wide = b.cast(amount, I64)
    is_outside = b.emit(ops.Or(), b.emit(ops.Less(), wide, 0), b.emit(ops.Greater(), wide, last))
    if is_outside.is_constant and not is_outside.array().any():
        return b.emit(ShiftWithinWidth(), x, amount)
    shifted = b.emit(ShiftWithinWidth(), x, b.where(is_outside, last, amount))
    return b.emit(ShiftWithinWidth(), shifted, b.cast(is_outside, x.dtype))


def _signed(b: Builder, x: Value) -> Value:
    return b.emit(ops.BitCast(I64), x)


@rule(ops.Cast)
def cast_uint64_by_its_bits(node: Node, b: Builder) -> Value | None:
    (x,), dtype = node.inputs, node.output.dtype
    if x.dtype is U64 and dtype is not U64 and (dtype.is_integer or dtype is BOOL):
        return b.cast(_signed(b, x), dtype)
    if dtype is U64 and x.dtype is not U64 and not x.dtype.is_float:
        return b.emit(ops.BitCast(U64), b.cast(x, I64))
    return None


def _shifted(b: Builder, x: Value) -> Value:
    """Adding 2^63 modulo 2^64 takes the unsigned order to the signed one, and back."""
    return b.add(x, I64.limits[0])


@rule(ops.Comparison, ops.Max, ops.Min, description="uint64 compared as int64")
def order_uint64(node: Node, b: Builder) -> Value | None:
    if node.inputs[0].dtype is not U64:
        return None
    result = b.emit(node.op, *(_shifted(b, _signed(b, x)) for x in node.inputs))
    return result if result.dtype is BOOL else b.emit(ops.BitCast(U64), _shifted(b, result))


@rule(ops.ArgReduce, description="ArgMax of int64 by a comparison with the maximum")
def arg_reduce_int64(node: Node, b: Builder) -> Value | None:
    op, (x,) = node.op_as(ops.ArgReduce), node.inputs
    if x.dtype is not I64:
        return None
    best = b.reduce(ops.Reduction.MAX if op.largest else ops.Reduction.MIN, x, [op.axis])
    return b.emit(ops.ArgReduce(op.axis), b.cast(b.emit(ops.Equal(), x, best), F32))


@rule(ops.Div, ops.FloorDiv, ops.Mod, ops.Rem, description="an unsigned division in int64")
def divide_unsigned(node: Node, b: Builder) -> Value | None:
    dtype, gives_quotient = node.output.dtype, isinstance(node.op, ops.Div | ops.FloorDiv)
    if dtype is U32 and gives_quotient:
        return b.cast(b.emit(ops.FloorDiv(), *(b.cast(x, I64) for x in node.inputs)), U32)
    if dtype is not U64:
        return None
    dividend, divisor = (_signed(b, x) for x in node.inputs)
    # Half of the dividend fits int64. Twice its quotient falls short by 1 at most.
    is_odd, is_large = b.emit(ops.Mod(), dividend, 2), b.emit(ops.Less(), dividend, 0)
    half = _exact_quotient(b, b.sub(dividend, is_odd), b.constant(2, I64))
    half = b.where(is_large, _shifted(b, half), half)
    is_huge = b.emit(ops.Less(), divisor, 0)
    quotient = b.where(is_huge, 0, b.mul(b.emit(ops.FloorDiv(), half, b.where(is_huge, 1, divisor)), 2))
    rest = b.sub(dividend, b.mul(quotient, divisor))
    missing = b.cast(b.emit(ops.GreaterEqual(), _shifted(b, rest), _shifted(b, divisor)), I64)
    return b.emit(
        ops.BitCast(U64), b.add(quotient, missing) if gives_quotient else b.sub(rest, b.mul(missing, divisor))
    )
