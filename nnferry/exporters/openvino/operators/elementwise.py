"""Arithmetic, logic, activations and casts."""

from __future__ import annotations

import math

import numpy as np

from nnferry.exporters.openvino import workarounds
from nnferry.exporters.openvino.conditions import floats, numbers, unpacked, wide_numbers
from nnferry.exporters.openvino.net import TABLE, Net, Tensor
from nnferry.exporters.table import Condition, dtypes, keeps_shape, unless
from nnferry.formats.openvino import BINARY, UNARY
from nnferry.ir import DType, Node, ops
from nnferry.passes.refusal import Cause

_SHIFTS = (ops.ShiftLeft, ops.ShiftRight)
_shiftable = dtypes(DType.INT32, DType.UINT32, DType.INT64, DType.UINT64)


def _takes(kind: type) -> tuple[Condition, ...]:
    if kind in (ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.Abs, ops.SquaredDifference):
        return (wide_numbers,)
    if kind in (ops.Pow, ops.Relu):
        return (floats,)
    if kind is ops.Equal:
        return unpacked, unless("an infinite extreme", workarounds.infinite_extreme, Cause.OPERATOR)
    if kind in (ops.Not, ops.NotEqual) or issubclass(kind, ops.Logical):
        return (unpacked,)
    return unpacked, numbers


def unary(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.add(*UNARY[type(node.op)], [x], node.output.type)


def binary(net: Net, node: Node, a: Tensor, b: Tensor) -> Tensor:
    a, b = (workarounds.constant_of_full_rank(net, x, node.output.rank) or x for x in (a, b))
    return workarounds.greater_as_less(net, node.op, a, b) or net.combine(type(node.op), a, b, node.output.type)


for _table, _writer in ((UNARY, unary), (BINARY, binary)):
    for _kind, (_name, _) in _table.items():
        if _kind not in (*_SHIFTS, ops.IsNaN, ops.Mod, ops.Rem):
            TABLE.add(_kind, _name, *_takes(_kind))(_writer)
TABLE.add(ops.IsNaN, "", unless("no such operator", workarounds.overwrites_its_operand, Cause.OPERATOR))(unary)


@TABLE.add(ops.Mod, "FloorMod", wide_numbers)
@TABLE.add(ops.Rem, "Mod", wide_numbers)
def remainder(net: Net, node: Node, a: Tensor, b: Tensor) -> Tensor:
    y = binary(net, node, a, b)
    return workarounds.remainder_by_infinity(net, node.op, a, b, y) or y


@TABLE.add(ops.ShiftLeft, "BitwiseLeftShift", _shiftable)
@TABLE.add(ops.ShiftRight, "BitwiseRightShift", _shiftable)
def shift(net: Net, node: Node, x: Tensor, amount: Tensor) -> Tensor:
    return workarounds.exact_shift(net, node.op, x, amount) or net.binary(node.op, x, amount)


@TABLE.add(ops.Div, "Divide", wide_numbers)
@TABLE.add(ops.FloorDiv, "Divide", dtypes(DType.INT32, DType.INT64))
def divide(net: Net, node: Node, a: Tensor, b: Tensor) -> Tensor:
    is_rounded = a.type.dtype is DType.FLOAT32 and workarounds.is_rounded_next(node.output)
    exact = workarounds.exact_quotient(net, a, b) if is_rounded else None
    return exact or workarounds.quotient(net, a, b, floors=isinstance(node.op, ops.FloorDiv) or a.type.is_float)


@TABLE.add(ops.Where, "Select", unpacked)
def select(net: Net, node: Node, *operands: Tensor) -> Tensor:
    return net.select(*operands)


_IS_KNOWN = unless("type int2", lambda op, node: node.inputs[0].dtype is DType.INT2, Cause.TYPE)


@TABLE.add(
    ops.Cast,
    "Convert",
    _IS_KNOWN,
    unless("a result of fewer than 8 bits", lambda op, node: op.dtype.bits < 8, Cause.TYPE),
)
def cast(net: Net, node: Node, x: Tensor) -> Tensor:
    source, dtype = x.type.dtype, node.output.dtype
    if dtype is DType.BOOL and source is not DType.BOOL:
        return net.binary(ops.NotEqual(), net.convert(x, DType.INT8) if source.bits < 8 else x, 0)
    x = workarounds.wrapped(net, x, dtype) or x
    return workarounds.overflow_to_infinity(net, node, x) or net.convert(x, dtype)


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
    ops.PRelu, "PReLU", floats, keeps_shape, unless("slopes by channel after a product", workarounds.misplaces_slopes)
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
