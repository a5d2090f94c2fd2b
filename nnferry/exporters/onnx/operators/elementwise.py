"""Functions of single elements, and quantization."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from nnferry.exporters.onnx import workarounds
from nnferry.exporters.onnx.steps import TABLE, Emitter, Refused, Tensor
from nnferry.exporters.table import keeps_shape, without_codebook
from nnferry.ir import DType, Node, Op, ops
from nnferry.ir.queries import is_filled_with
from nnferry.passes.refusal import Cause, Refusal, of_type

_SAME_NAME: tuple[type[Op], ...] = (
    *(ops.Abs, ops.Neg, ops.Sign, ops.Floor, ops.Ceil, ops.Round, ops.Sqrt, ops.Reciprocal, ops.Exp, ops.Log, ops.Erf),
    *(ops.Sin, ops.Cos, ops.Tan, ops.Asin, ops.Acos, ops.Atan, ops.Sinh, ops.Cosh, ops.Tanh),
    *(ops.Asinh, ops.Acosh, ops.Atanh, ops.Relu, ops.Sigmoid, ops.HardSwish, ops.Softplus, ops.Softsign),
    *(ops.LeakyRelu, ops.Elu, ops.HardSigmoid, ops.IsNaN, ops.IsInf, ops.Not, ops.And, ops.Or, ops.Xor),
    *(ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Pow, ops.Equal, ops.Less, ops.Greater, ops.Det),
)
_RENAMED: dict[type[Op], str] = {
    ops.BitNot: "BitwiseNot",
    ops.BitAnd: "BitwiseAnd",
    ops.BitOr: "BitwiseOr",
    ops.BitXor: "BitwiseXor",
    ops.LessEqual: "LessOrEqual",
    ops.GreaterEqual: "GreaterOrEqual",
}


def _directly(w: Emitter, node: Node, *operands: Tensor) -> list[Tensor]:
    """The operator has ONNX's operands and attributes."""
    name = _RENAMED.get(type(node.op), node.op.name)
    return w.emit_all(name, operands, [None], {key: float(value) for key, value in vars(node.op).items()})


for _kind in (*_SAME_NAME, *_RENAMED):
    TABLE.add(_kind, _RENAMED.get(_kind, _kind.__name__))(_directly)


@TABLE.add(ops.Max, "Max")
@TABLE.add(ops.Min, "Min")
def _extreme(w: Emitter, node: Node, a: Tensor, b: Tensor) -> Tensor:
    if a.type.shape != b.type.shape:
        w.need(8, "broadcasting")
    return w.emit(node.op.name, a, b)


@TABLE.add(ops.Cast, "Cast")
def _cast(w: Emitter, node: Node, x: Tensor) -> Tensor:
    return w.cast(x, node.output.dtype)


class Alias(ops.Unary):
    """x under another name. ONNX Runtime Web deletes an Identity, but keeps this, and runs it for free."""


@TABLE.add(Alias, "Cast")
def _alias(w: Emitter, node: Node, x: Tensor) -> Tensor:
    return w.emit("Cast", x, to=x.dtype)


@TABLE.add(ops.BitCast, "BitCast")
def _bit_cast(w: Emitter, node: Node, x: Tensor) -> Tensor:
    dtype = node.output.dtype
    if dtype is DType.BOOL:
        raise Refused(of_type(dtype))
    if x.dtype.is_integer and dtype.is_integer:
        return w.cast(x, dtype)
    return w.emit("BitCast", x, to=dtype)


@TABLE.add(ops.Swish, "Sigmoid, Mul")
def _swish(w: Emitter, node: Node, x: Tensor) -> Tensor:
    return w.emit("Mul", x, w.emit("Sigmoid", x))


@TABLE.add(ops.Gelu, "Gelu")
def _gelu(w: Emitter, node: Node, x: Tensor) -> Tensor:
    if node.op_as(ops.Gelu).approximate:
        return w.emit("Gelu", x, approximate="tanh")
    if w.opset >= 20:
        return w.emit("Gelu", x)
    # The very form that ONNX Runtime fuses again.
    erf = w.emit("Erf", w.emit("Div", x, w.constant(math.sqrt(2), x.dtype)))
    return w.emit("Mul", w.emit("Mul", x, w.emit("Add", erf, w.constant(1, x.dtype))), w.constant(0.5, x.dtype))


@TABLE.add(ops.Clip, "Clip")
def _clip(w: Emitter, node: Node, x: Tensor) -> Tensor:
    op = node.op_as(ops.Clip)
    if w.opset < 11:
        return w.emit("Clip", x, min=float(op.low), max=float(op.high))
    # Both bounds, always: a missing one is the greatest finite number, and would clip an infinity.
    bounds = [op.low, op.high]
    if x.dtype.is_integer:
        least, greatest = x.dtype.limits
        bounds = [min(max(bound, least), greatest) for bound in bounds]
    with np.errstate(over="ignore"):
        return w.emit("Clip", x, *(w.constant(bound, x.dtype) for bound in bounds))


TABLE.add(ops.PRelu, "PRelu", keeps_shape)(_directly)


@TABLE.add(ops.NotEqual, "Equal, Not")
def _not_equal(w: Emitter, node: Node, a: Tensor, b: Tensor) -> Tensor:
    return w.emit("Not", w.emit("Equal", a, b, result=DType.BOOL))


@TABLE.add(ops.Mod, "Mod")
def _mod(w: Emitter, node: Node, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_float:
        raise Refused(of_type(a.dtype))
    return w.emit("Mod", a, b)


@TABLE.add(ops.Rem, "Mod")
def _rem(w: Emitter, node: Node, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_unsigned:
        return w.emit("Mod", a, b)
    if workarounds.rounds_its_remainder(a.dtype):
        return w.emit("Sub", a, w.emit("Mul", w.emit("Div", a, b), b))
    return w.emit("Mod", a, b, fmod=1)


@TABLE.add(ops.ShiftLeft, "BitShift")
@TABLE.add(ops.ShiftRight, "BitShift")
def _shift(w: Emitter, node: Node, a: Tensor, b: Tensor) -> Tensor:
    direction = "LEFT" if isinstance(node.op, ops.ShiftLeft) else "RIGHT"
    if a.dtype.is_unsigned or not a.dtype.is_integer:
        return w.emit("BitShift", a, b, direction=direction)
    unsigned = DType(f"u{a.dtype}")

    def shifted(x: Tensor) -> Tensor:
        return w.cast(w.emit("BitShift", w.cast(x, unsigned), w.cast(b, unsigned), direction=direction), a.dtype)

    if direction == "LEFT":
        return shifted(a)
    # A negative number is shifted as its complement, so that ones come in from the left.
    sign = w.emit("Neg", w.cast(w.emit("Less", a, w.constant(0, a.dtype), result=DType.BOOL), a.dtype))
    return w.emit("BitwiseXor", shifted(w.emit("BitwiseXor", a, sign)), sign)


@TABLE.add(ops.Where, "Where")
def _where(w: Emitter, node: Node, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    # Every integer comes back whole from a signed type that is at least as wide.
    wide = a.dtype if a.dtype.is_float or a.dtype is DType.UINT8 else DType.INT64 if a.dtype.bits > 32 else DType.INT32
    return w.cast(w.emit("Where", condition, w.cast(a, wide), w.cast(b, wide)), a.dtype)


@TABLE.add(ops.Quantize, "QuantizeLinear")
@TABLE.add(ops.Dequantize, "DequantizeLinear", without_codebook)
def _affine(w: Emitter, node: Node, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    op, name = node.op_as(ops.Affine), f"{node.op.name}Linear"
    if scale.dtype is DType.FLOAT64:
        raise Refused(of_type(scale.dtype))
    if zero_point.dtype is DType.INT32 and not is_filled_with(node.inputs[2], 0):
        raise Refused(Refusal(Cause.QUANTIZATION, "an int32 zero point"))
    if scale.dtype is DType.FLOAT16:
        w.need(19, "a float16 scale")
    if workarounds.needs_own_initializers(node):
        x.is_shared, zero_point = False, replace(zero_point, is_shared=False)
    if op.axis is not None:
        w.need(21 if op.block else 13, "quantization by block" if op.block else "quantization by channel")
    is_implied = zero_point.dtype is DType.INT32 or (op.block and is_filled_with(node.inputs[2], 0))
    operands = (x, scale) if is_implied and isinstance(op, ops.Dequantize) else (x, scale, zero_point)
    return w.emit(name, *operands, axis=op.axis, block_size=op.block)
