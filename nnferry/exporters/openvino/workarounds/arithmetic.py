"""Faults of elementwise layers."""

from __future__ import annotations

import itertools
import math

import numpy as np

from nnferry.exporters.openvino.net import Net, Tensor
from nnferry.exporters.openvino.workarounds.support import (
    AVX512,
    CPU,
    FUSIBLE,
    MAX_FUSED,
    UNCONFIRMED,
)
from nnferry.exporters.workaround import workaround
from nnferry.ir import Builder, DType, Node, Op, Value, ops
from nnferry.ir.queries import is_filled_with
from nnferry.ir.types import broadcast, differ
from nnferry.passes.bounds import Bounds
from nnferry.passes.lowering.element_types import as_signed
from nnferry.passes.rules import rule

_KEEPING_TIES = (ops.Add, ops.Sub, ops.Neg, ops.Clip, ops.Max, ops.Min, ops.Reshape)
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least number that rounds to infinity


@workaround(CPU, "Divide multiplies by the reciprocal, so that 41 / 41 is below 1.")
def exact_quotient(net: Net, a: Tensor, b: Tensor) -> Tensor | None:
    """The exact remainder corrects the last bit."""
    if b.weights is not None and (np.abs(np.frexp(b.weights.array())[0]) == 0.5).all():
        return None

    def halves(x: Tensor) -> tuple[Tensor, Tensor]:
        """Two numbers of 12 bits whose sum is x, so that their products are exact."""
        spread = net.binary(ops.Mul(), x, 2**12 + 1)
        high = net.binary(ops.Sub(), spread, net.binary(ops.Sub(), spread, x))
        return high, net.binary(ops.Sub(), x, high)

    rough, remainder = quotient(net, a, b), a
    for factors in itertools.product(halves(rough), halves(b)):
        remainder = net.binary(ops.Sub(), remainder, net.binary(ops.Mul(), *factors))
    corrected = net.binary(ops.Add(), rough, quotient(net, remainder, b))
    return net.select(net.binary(ops.NotEqual(), corrected, corrected), rough, corrected)


def quotient(net: Net, a: Tensor, b: Tensor, *, floors: bool = True) -> Tensor:
    result = a.type.with_shape(broadcast(a.type.shape, b.type.shape))
    b = constant_of_full_rank(net, b, result.rank) or b
    return net.add("Divide", 1, [a, b], result, auto_broadcast="numpy", m_pythondiv=floors)


def is_rounded_next(x: Value, steps: int | None = None) -> bool:
    """Whether the last bit of x can decide between two whole numbers.

    The search goes further from a scalar or a vector, such as the positions of a Resize: these cost little to correct.
    """
    steps = (6 if x.rank <= 1 else 3) if steps is None else steps
    passes_on = (*_KEEPING_TIES, ops.Mul, ops.Div) if x.rank <= 1 else _KEEPING_TIES
    return any(
        isinstance(user.op, ops.Rounder)
        or (isinstance(user.op, ops.Cast) and user.op.dtype.is_integer)
        or (steps and isinstance(user.op, passes_on) and is_rounded_next(user.output, steps - 1))
        for user in x.users
    )


@workaround(UNCONFIRMED, "A constant of lower rank is folded into the filters of a convolution along the wrong axis.")
def constant_of_full_rank(net: Net, x: Tensor, rank: int) -> Tensor | None:
    return net.unsqueeze(x, range(rank - x.type.rank)) if x.type.rank and x.weights else None


@workaround(AVX512, "Greater and GreaterEqual are true for NaN.")
def greater_as_less(net: Net, op: Op, a: Tensor, b: Tensor) -> Tensor | None:
    if not isinstance(op, ops.Greater | ops.GreaterEqual) or not a.type.is_float:
        return None
    return net.binary(ops.Less() if isinstance(op, ops.Greater) else ops.LessEqual(), b, a)


@workaround(CPU, "IsNaN overwrites its operand when it is fused with the layers around it.")
def overwrites_its_operand(op: Op, node: Node) -> bool:
    return isinstance(op, ops.IsNaN)


@workaround(CPU, "A remainder by infinity is NaN.")
def remainder_by_infinity(net: Net, op: Op, a: Tensor, b: Tensor, remainder: Tensor) -> Tensor | None:
    if not a.type.is_float or (b.weights is not None and np.isfinite(b.weights.array()).all()):
        return None
    sizes, whole = [net.add("Abs", 1, [x], x.type) for x in (a, b)], a
    if isinstance(op, ops.Mod):
        is_opposed = net.binary(ops.Less(), net.binary(ops.Mul(), a, net.add("Sign", 1, [b], b.type)), 0)
        whole = net.select(is_opposed, net.binary(ops.Add(), a, b), a)
    return net.select(net.binary(ops.Less(), *sizes), whole, remainder)


@workaround(CPU, "A shift takes its amount modulo the width, and every type for a signed one.")
def exact_shift(net: Net, op: Op, x: Tensor, amount: Tensor) -> Tensor:
    dtype, is_right = x.type.dtype, isinstance(op, ops.ShiftRight)
    zero, is_small = net.constant(0, dtype), net.binary(ops.Less(), amount, dtype.bits)
    is_inside = net.binary(ops.And(), is_small, net.binary(ops.GreaterEqual(), amount, zero))
    shifted = net.binary(op, x, amount)
    if is_right and dtype is DType.UINT32:
        half = net.binary(ops.BitAnd(), net.binary(op, x, 1), ops.END)
        rest = net.binary(op, half, net.binary(ops.Sub(), amount, 1))
        shifted = net.select(net.binary(ops.Equal(), amount, zero), x, rest)
    if amount.weights is not None and np.isin(amount.weights.array(), range(dtype.bits)).all():
        return shifted
    outside = net.binary(op, x, dtype.bits - 1) if is_right and not dtype.is_unsigned else zero
    return net.select(is_inside, shifted, outside)


@workaround(CPU, "A PReLU that is fused into a MatMul takes slopes by channel for those of the last axis.")
def misplaces_slopes(op: Op, node: Node) -> bool:
    x, slopes = node.inputs
    if x.rank < 3 or slopes.type.size == 1 or slopes.shape[-1] != 1 or differ(slopes.type.size, x.shape[-1]):
        return False
    pending = [x]
    for value in itertools.islice(pending, MAX_FUSED):
        if value.node is not None and isinstance(value.node.op, ops.MatMul | ops.Linear):
            return True
        if value.node is not None and isinstance(value.node.op, FUSIBLE):
            pending += value.node.inputs
    return False


@workaround(CPU, "Convert to a narrow integer saturates, where it should wrap.")
def wrapped(net: Net, x: Tensor, dtype: DType) -> Tensor | None:
    source = DType.INT32 if x.type.is_float and dtype.bits == 16 else x.type.dtype
    if not (source.is_integer and dtype.is_integer and dtype.bits < 32):
        return None
    (least, most), (low, high) = source.limits, dtype.limits
    if low <= least and most <= high:
        return None
    x = net.convert(x, DType.INT32)
    x = net.binary(ops.BitAnd(), net.binary(ops.Sub(), x, low) if low else x, high - low)
    return net.binary(ops.Add(), x, low) if low else x


@rule(ops.Add, ops.Sub, ops.Mul, ops.Reduce, ops.Accumulate, order=-1)
@workaround(CPU, "An int64 constant saturates to 32 bits, so that int64 cannot stand in for uint32.")
def unsigned_as_signed(node: Node, b: Builder) -> list[Value] | None:
    return as_signed(node, b)


def _is_float64_input(x: Value) -> bool:
    """Whether x holds the elements of a float64 input, which the plug-in narrows before any layer sees them."""
    while x.node is not None and x.node.op.moves_data:
        x = x.node.inputs[0]
    return x.node is None and not x.is_constant and x.dtype is DType.FLOAT64


@workaround(CPU, "A float64 input stops at the largest finite number on its way to float32.")
def overflow_to_infinity(net: Net, node: Node, x: Tensor) -> Tensor | None:
    if node.output.dtype is not DType.FLOAT32 or not _is_float64_input(node.inputs[0]):
        return None
    y, size = net.convert(x, DType.FLOAT32), net.add("Abs", 1, [x], x.type)
    overflows = net.binary(ops.LessEqual(), net.constant(_FLOAT32_OVERFLOW, x.type.dtype), size)
    return net.select(overflows, net.binary(ops.Mul(), y, math.inf), y)


@workaround(CPU, "A float64 input is rounded to float32 first, which changes log(1 + x) without bound near -1.")
def needs_float64(node: Node) -> bool:
    if isinstance(node.op, ops.Log1p):
        return _is_float64_input(node.inputs[0])
    added = node.inputs[0].made_by(ops.Add) if isinstance(node.op, ops.Log) else None
    if added is None:
        return False
    return any(_is_float64_input(x) and is_filled_with(one, 1) for x, one in itertools.permutations(added[1]))


@rule(ops.Div, ops.FloorDiv, ops.Mod)
@workaround(CPU, "Integers are divided as float32, which is exact up to 2^24.")
def division_by_bits(node: Node, b: Builder) -> Value | None:
    """A power of two needs only a shift or a mask."""
    x, divisor = node.inputs
    if x.dtype not in (DType.INT32, DType.INT64) or x.type.contents is not None or not divisor.is_constant:
        return None
    (least, most), powers = Bounds().of(x), divisor.array()
    if max(-least, most) <= 2**24 or not ((powers > 0) & (powers <= 2**31) & (powers & (powers - 1) == 0)).all():
        return None
    if isinstance(node.op, ops.Mod):
        return b.emit(ops.BitAnd(), x, b.constant(powers - 1, x.dtype))
    if isinstance(node.op, ops.Div) and least < 0:
        return None
    return b.emit(ops.ShiftRight(), x, b.constant(np.frexp(powers)[1] - 1, x.dtype))
