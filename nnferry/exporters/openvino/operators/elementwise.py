"""Arithmetic, logic, activations and casts."""

from __future__ import annotations

import itertools
import math

import numpy as np

from nnferry.exporters.openvino.conditions import floats, numbers, unless, unpacked, wide_numbers
from nnferry.exporters.openvino.faults import infinite_extreme, is_float64_input, misplaces_slopes
from nnferry.exporters.openvino.net import TABLE, Net, Tensor
from nnferry.exporters.table import Condition, dtypes
from nnferry.formats.openvino import BINARY, UNARY
from nnferry.ir import DType, Node, Value, ops
from nnferry.ir.types import broadcast

_SHIFTS = (ops.ShiftLeft, ops.ShiftRight)
_KEEPING_TIES = (ops.Add, ops.Sub, ops.Neg, ops.Clip, ops.Max, ops.Min, ops.Reshape)
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least number that rounds to infinity
_shiftable = dtypes(DType.INT32, DType.UINT32, DType.INT64, DType.UINT64)


def _takes(kind: type) -> tuple[Condition, ...]:
    if kind in (ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.Abs, ops.SquaredDifference):
        return (wide_numbers,)
    if kind in (ops.Pow, ops.Relu):
        return (floats,)
    if kind is ops.Equal:
        return unpacked, unless("an infinite extreme", lambda op, node: infinite_extreme(node))
    if kind in (ops.Not, ops.NotEqual) or issubclass(kind, ops.Logical):
        return (unpacked,)
    return unpacked, numbers


def unary(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.add(*UNARY[type(node.op)], [x], node.output.type)


def _of_rank(net: Net, x: Tensor, rank: int) -> Tensor:
    """The plug-in folds a constant of lower rank into the filters of a convolution along the wrong axis."""
    return net.unsqueeze(x, range(rank - x.type.rank)) if x.type.rank and x.weights else x


def binary(net: Net, node: Node, a: Tensor, b: Tensor) -> Tensor:
    a, b = (_of_rank(net, x, node.output.rank) for x in (a, b))
    return net.combine(type(node.op), a, b, node.output.type)


for _table, _writer in ((UNARY, unary), (BINARY, binary)):
    for _kind, (_name, _) in _table.items():
        # Among fused layers, IsNaN and IsInf overwrite their operand: comparisons stand in for them.
        if _kind not in (*_SHIFTS, ops.IsNaN, ops.Mod, ops.Rem):
            TABLE.add(_kind, _name, *_takes(_kind))(_writer)


@TABLE.add(ops.Mod, "FloorMod", wide_numbers)
@TABLE.add(ops.Rem, "Mod", wide_numbers)
def remainder(net: Net, node: Node, a: Tensor, b: Tensor) -> Tensor:
    """The plug-in subtracts a multiple of the divisor, which is NaN for an infinite one."""
    y = binary(net, node, a, b)
    if not a.type.is_float or (b.weights is not None and np.isfinite(b.weights.array()).all()):
        return y
    sizes = [net.add("Abs", 1, [x], x.type) for x in (a, b)]
    whole = a
    if isinstance(node.op, ops.Mod):
        is_opposed = net.binary(ops.Less(), net.binary(ops.Mul(), a, net.add("Sign", 1, [b], b.type)), 0)
        whole = net.select(is_opposed, net.binary(ops.Add(), a, b), a)
    return net.select(net.binary(ops.Less(), *sizes), whole, y)


@TABLE.add(ops.ShiftLeft, "BitwiseLeftShift", _shiftable)
@TABLE.add(ops.ShiftRight, "BitwiseRightShift", _shiftable)
def shift(net: Net, node: Node, x: Tensor, amount: Tensor) -> Tensor:
    """A processor takes the amount modulo the width, and shifts every type as a signed one."""
    dtype, is_right = x.type.dtype, isinstance(node.op, ops.ShiftRight)

    zero, is_small = net.constant(0, dtype), net.binary(ops.Less(), amount, dtype.bits)
    fits = net.binary(ops.And(), is_small, net.binary(ops.GreaterEqual(), amount, zero))
    shifted = net.binary(node.op, x, amount)
    if is_right and dtype is DType.UINT32:
        half = net.binary(ops.BitAnd(), net.binary(node.op, x, 1), ops.END)
        rest = net.binary(node.op, half, net.binary(ops.Sub(), amount, 1))
        shifted = net.select(net.binary(ops.Equal(), amount, zero), x, rest)
    if amount.weights is not None and np.isin(amount.weights.array(), range(dtype.bits)).all():
        return shifted
    return net.select(
        fits, shifted, net.binary(node.op, x, dtype.bits - 1) if is_right and not dtype.is_unsigned else zero
    )


@TABLE.add(ops.Div, "Divide", wide_numbers)
@TABLE.add(ops.FloorDiv, "Divide", dtypes(DType.INT32, DType.INT64))
def divide(net: Net, node: Node, a: Tensor, b: Tensor) -> Tensor:
    if a.type.dtype is DType.FLOAT32 and _is_rounded_next(node.output):
        return exact_quotient(net, a, b)
    return _quotient(net, a, b, floors=isinstance(node.op, ops.FloorDiv) or a.type.is_float)


def _quotient(net: Net, a: Tensor, b: Tensor, *, floors: bool = True) -> Tensor:
    result = a.type.with_shape(broadcast(a.type.shape, b.type.shape))
    b = _of_rank(net, b, result.rank)
    return net.add("Divide", 1, [a, b], result, auto_broadcast="numpy", m_pythondiv=floors)


def _is_rounded_next(x: Value, steps: int = 3) -> bool:
    """Whether the last bit of x can decide between two whole numbers."""
    return any(
        isinstance(user.op, ops.Rounder)
        or (isinstance(user.op, ops.Cast) and user.op.dtype.is_integer)
        or (steps and isinstance(user.op, _KEEPING_TIES) and _is_rounded_next(user.output, steps - 1))
        for user in x.users
    )


def exact_quotient(net: Net, a: Tensor, b: Tensor) -> Tensor:
    """OpenVINO multiplies by the reciprocal, so that 41 / 41 is below 1. The exact remainder mends the last bit."""
    rough = _quotient(net, a, b)
    if b.weights is not None and (np.abs(np.frexp(b.weights.array())[0]) == 0.5).all():
        return rough

    def halves(x: Tensor) -> tuple[Tensor, Tensor]:
        """Two numbers of 12 bits whose sum is x, so that their products are exact."""
        spread = net.binary(ops.Mul(), x, 2**12 + 1)
        high = net.binary(ops.Sub(), spread, net.binary(ops.Sub(), spread, x))
        return high, net.binary(ops.Sub(), x, high)

    remainder = a
    for factors in itertools.product(halves(rough), halves(b)):
        remainder = net.binary(ops.Sub(), remainder, net.binary(ops.Mul(), *factors))
    mended = net.binary(ops.Add(), rough, _quotient(net, remainder, b))
    is_lost = net.binary(ops.NotEqual(), mended, mended)
    return net.select(is_lost, rough, mended)


@TABLE.add(ops.Where, "Select", unpacked)
def select(net: Net, node: Node, *operands: Tensor) -> Tensor:
    return net.select(*operands)


@TABLE.add(ops.Cast, "Convert", unless("a 4-bit result", lambda op, node: op.dtype.bits == 4))
def cast(net: Net, node: Node, x: Tensor) -> Tensor:
    source, dtype = x.type.dtype, node.output.dtype
    if dtype is DType.BOOL and source is not DType.BOOL:
        return net.binary(ops.NotEqual(), net.convert(x, DType.INT8) if source.bits == 4 else x, 0)
    if source.is_integer and dtype.is_integer and dtype.bits < 32:
        (least, most), (low, high) = source.limits, dtype.limits
        if least < low or most > high:
            # Convert saturates, so the value wraps first.
            x = net.convert(x, DType.INT32)
            x = net.binary(ops.BitAnd(), net.binary(ops.Sub(), x, low) if low else x, high - low)
            x = net.binary(ops.Add(), x, low) if low else x
    if source is DType.FLOAT64 and dtype is DType.FLOAT32 and is_float64_input(node.inputs[0]):
        return _overflowing(net, x)
    return net.convert(x, dtype)


def _overflowing(net: Net, x: Tensor) -> Tensor:
    """x in float32, where the plug-in would stop at the largest finite number."""
    y = net.convert(x, DType.FLOAT32)
    overflows = net.binary(ops.GreaterEqual(), net.add("Abs", 1, [x], x.type), _FLOAT32_OVERFLOW)
    return net.select(overflows, net.binary(ops.Mul(), y, math.inf), y)


@TABLE.add(ops.Round, "Round")
def round_(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.add("Round", 5, [x], x.type, mode="half_to_even")


@TABLE.add(ops.Rsqrt, "Power")
def rsqrt(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.binary(ops.Pow(), x, -0.5)


@TABLE.add(ops.Clip, "Clamp", floats, unless("an open side", lambda op, node: math.isinf(op.high - op.low)))
def clamp(net: Net, node: Node, x: Tensor) -> Tensor:
    op = node.op_as(ops.Clip)
    return net.add("Clamp", 1, [x], x.type, min=float(op.low), max=float(op.high))


@TABLE.add(ops.LeakyRelu, "PReLU")
def leaky_relu(net: Net, node: Node, x: Tensor) -> Tensor:
    slope = net.constant([node.op_as(ops.LeakyRelu).alpha], x.type.dtype)
    return net.add("PReLU", 1, [x, slope if x.type.rank else net.reshape(slope, [])], x.type)


@TABLE.add(
    ops.PRelu,
    "PReLU",
    floats,
    unless("broadcast data", lambda op, node: node.inputs[0].type != node.output.type),
    unless("slopes by channel after a product", lambda op, node: misplaces_slopes(node)),
)
def prelu(net: Net, node: Node, x: Tensor, slopes: Tensor) -> Tensor:
    # A vector of slopes would go along the channels, and not along the last axis.
    return net.add("PReLU", 1, [x, net.unsqueeze(slopes, range(x.type.rank - slopes.type.rank))], x.type)


@TABLE.add(ops.Elu, "Elu")
def elu(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.add("Elu", 1, [x], x.type, alpha=node.op_as(ops.Elu).alpha)


@TABLE.add(ops.Gelu, "Gelu")
def gelu(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.add("Gelu", 7, [x], x.type, approximation_mode="TANH" if node.op_as(ops.Gelu).approximate else "ERF")


@TABLE.add(ops.Swish, "Swish")
def swish(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.add("Swish", 4, [x], x.type)


@TABLE.add(ops.HardSigmoid, "HardSigmoid")
def hard_sigmoid(net: Net, node: Node, x: Tensor) -> Tensor:
    op = node.op_as(ops.HardSigmoid)
    if np.float32(op.alpha) == np.float32(1 / 6) and op.beta == 0.5:
        return net.add("HSigmoid", 5, [x], x.type)
    return net.add("HardSigmoid", 1, [x, *(net.constant(n, x.type.dtype) for n in (op.alpha, op.beta))], x.type)
