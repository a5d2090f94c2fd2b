"""Arithmetic, logic, activations and casts."""

from __future__ import annotations

import math

import numpy as np

from nnferry.exporters.openvino.net import TABLE, Net, Tensor
from nnferry.exporters.openvino.operators import floats, numbers, unless, unpacked, wide_numbers
from nnferry.formats.openvino import BINARY, UNARY
from nnferry.ir import DType, Node, ops
from nnferry.targets.table import Condition, dtypes

_SHIFTS = (ops.ShiftLeft, ops.ShiftRight)


def _takes(kind: type) -> tuple[Condition, ...]:
    if kind in (ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.Abs, ops.SquaredDifference, ops.Mod, ops.Rem):
        return (wide_numbers,)
    if kind in (ops.Pow, ops.Relu):
        return (floats,)
    if kind in _SHIFTS:
        return (dtypes(DType.INT32),)
    if kind in (ops.Not, ops.Equal, ops.NotEqual) or issubclass(kind, ops.Logical):
        return (unpacked,)
    return unpacked, numbers


def unary(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.add(*UNARY[type(node.op)], [x], node.output.type)


def binary(net: Net, node: Node, a: Tensor, b: Tensor) -> Tensor:
    return net.add(*BINARY[type(node.op)], [a, b], node.output.type, auto_broadcast="numpy")


for _table, _writer in ((UNARY, unary), (BINARY, binary)):
    for _kind, (_name, _) in _table.items():
        TABLE.add(_kind, _name, *_takes(_kind))(_writer)


@TABLE.add(ops.Div, "Divide", wide_numbers)
@TABLE.add(ops.FloorDiv, "Divide", dtypes(DType.INT32, DType.INT64))
def divide(net: Net, node: Node, a: Tensor, b: Tensor) -> Tensor:
    floors = isinstance(node.op, ops.FloorDiv) or a.type.is_float
    return net.add("Divide", 1, [a, b], node.output.type, auto_broadcast="numpy", m_pythondiv=floors)


@TABLE.add(ops.Where, "Select", unpacked)
def select(net: Net, node: Node, *operands: Tensor) -> Tensor:
    return net.add("Select", 1, operands, node.output.type, auto_broadcast="numpy")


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
    return net.convert(x, dtype)


@TABLE.add(ops.IsInf, "IsInf")
def is_inf(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.add("IsInf", 10, [x], node.output.type, detect_negative=True, detect_positive=True)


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
    ops.PRelu, "PReLU", floats, unless("broadcast data", lambda op, node: node.inputs[0].type != node.output.type)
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
