"""WebNN's functions of single elements, and its quantization."""

from __future__ import annotations

import math

from nnferry.exporters.table import Condition, dtypes, has, keeps_shape, unless, without_codebook
from nnferry.exporters.webnn import workarounds
from nnferry.exporters.webnn.calls import (
    FLOATS,
    MOVABLE,
    NUMBERS,
    SHORTS,
    WIDE_NUMBERS,
    Call,
    Shaped,
    data_type,
    held_in,
    operator,
)
from nnferry.ir import Builder, DType, Node, Op, Value, ops
from nnferry.passes.refusal import Cause, Refusal, of_type
from nnferry.passes.rules import rule

_CASTABLE = (*MOVABLE, DType.UINT32)
_BOOL = (DType.BOOL,)
no_overflow = unless("an exponential that may overflow", workarounds.overflows, Cause.OPERATOR)
_PLAIN: dict[tuple[DType, ...], dict[type[Op], str]] = {
    FLOATS: {
        ops.Ceil: "ceil",
        ops.Cos: "cos",
        ops.Erf: "erf",
        ops.Exp: "exp",
        ops.Floor: "floor",
        ops.HardSwish: "hardSwish",
        ops.IsInf: "isInfinite",
        ops.IsNaN: "isNaN",
        ops.Log: "log",
        ops.Pow: "pow",
        ops.Reciprocal: "reciprocal",
        ops.Relu: "relu",
        ops.Round: "roundEven",
        ops.Sigmoid: "sigmoid",
        ops.Sin: "sin",
        ops.Softsign: "softsign",
        ops.Sqrt: "sqrt",
        ops.Tan: "tan",
        ops.Tanh: "tanh",
    },
    NUMBERS: {ops.Abs: "abs", ops.Div: "div", ops.Sign: "sign"},
    WIDE_NUMBERS: {
        ops.Add: "add",
        ops.Equal: "equal",
        ops.Greater: "greater",
        ops.GreaterEqual: "greaterOrEqual",
        ops.Less: "lesser",
        ops.LessEqual: "lesserOrEqual",
        ops.Mul: "mul",
        ops.Neg: "neg",
        ops.NotEqual: "notEqual",
        ops.Sub: "sub",
    },
    MOVABLE: {ops.Max: "max", ops.Min: "min"},
    _BOOL: {ops.And: "logicalAnd", ops.Not: "logicalNot", ops.Or: "logicalOr", ops.Xor: "logicalXor"},
}


def _add_plain(kind: type[Op], name: str, types: tuple[DType, ...], *conditions: Condition) -> None:
    """An operator whose operands and attributes have the same order and names in WebNN."""
    operator(kind, name, types, *conditions)(lambda node: Call(name, *node.inputs, **vars(node.op)))


for _types, _names in _PLAIN.items():
    for _kind, _name in _names.items():
        _add_plain(_kind, _name, _types)
operator(ops.Softplus, "", FLOATS, no_overflow)(lambda node: Call("softplus", *node.inputs))
_add_plain(ops.Elu, "elu", FLOATS)
_add_plain(ops.HardSigmoid, "hardSigmoid", FLOATS)
_add_plain(ops.LeakyRelu, "leakyRelu", FLOATS)
_add_plain(ops.PRelu, "prelu", FLOATS, keeps_shape)
_add_plain(ops.Where, "where", _BOOL, dtypes(*WIDE_NUMBERS, DType.UINT32, DType.INT8, operand=1))


@operator(ops.Gelu, "gelu", FLOATS, has("the tanh approximation", approximate=False))
def _gelu(node: Node) -> Call:
    return Call("gelu", *node.inputs)


@operator(ops.Clip, "clamp", FLOATS)
def _clamp(node: Node) -> Call:
    op = node.op_as(ops.Clip)
    low, high = None if op.low == -math.inf else op.low, None if op.high == math.inf else op.high
    return Call("clamp", *node.inputs, minValue=low, maxValue=high)


def _castable(node: Node) -> Refusal | None:
    dtype = node.output.dtype
    is_own = dtype in _CASTABLE and held_in(dtype) is dtype
    return None if is_own or (dtype in SHORTS and _is_clipped_to(node.inputs[0], dtype)) else of_type(dtype)


def _is_clipped_to(x: Value, dtype: DType) -> bool:
    clip = x.made_by(ops.Clip)
    return clip is not None and dtype.limits[0] <= clip[0].low and clip[0].high <= dtype.limits[1]


@rule(ops.Cast)
def wrap_to_16_bits(node: Node, b: Builder) -> Value | None:
    """The int32 that holds a 16-bit integer does not wrap by itself."""
    (x,), dtype = node.inputs, node.output.dtype
    if dtype not in SHORTS or x.dtype is not DType.INT32:
        return None
    low, high = dtype.limits
    wrapped = b.add(b.emit(ops.Mod(), b.sub(b.emit(ops.Mod(), x, 2**16), low), 2**16), low)
    return b.cast(b.emit(ops.Clip(low, high), b.cast(wrapped, DType.FLOAT32)), dtype)


@operator(ops.Cast, "cast", _CASTABLE, _castable)
def _cast(node: Node) -> Call:
    return Call("cast", *node.inputs, data_type(node.output.dtype))


def _whole_blocks(node: Node) -> Refusal | None:
    op = node.op_as(ops.Affine)
    is_whole = op.block is None or op.axis is None or node.inputs[0].type.static_shape[op.axis] % op.block == 0
    return None if is_whole else Refusal(Cause.QUANTIZATION, "a last block that is shorter")


_QUANTIZED = (DType.INT32, DType.INT8, DType.UINT8)


@operator(ops.Quantize, "quantizeLinear", FLOATS, dtypes(*_QUANTIZED, operand=2), _whole_blocks)
@operator(ops.Dequantize, "dequantizeLinear", _QUANTIZED, dtypes(*FLOATS, operand=1), _whole_blocks, without_codebook)
def _affine(node: Node) -> Call:
    op, (x, scale, zero_point) = node.op_as(ops.Affine), node.inputs
    shape = scale.type.static_shape
    if op.block is None:
        shape = tuple(shape[0] if axis == op.axis else 1 for axis in range(x.rank))
    name = "quantizeLinear" if isinstance(op, ops.Quantize) else "dequantizeLinear"
    return Call(name, x, Shaped(scale, shape), Shaped(zero_point, shape))
