"""Functions of single elements."""

from __future__ import annotations

import functools
import math

import numpy as np

from nnferry.errors import InvalidModelError
from nnferry.importers import composites
from nnferry.importers.onnx.call import MICROSOFT, Call, converts
from nnferry.importers.onnx.scope import ForeignConstant, Item
from nnferry.importers.onnx.tensors import element_type, stored_type
from nnferry.importers.validation import at_least
from nnferry.ir import Builder, DType, Op, Value, ops
from nnferry.ir.op import check_float

_SAME_NAME = """Abs Acos Acosh Add And Asin Asinh Atan Atanh Ceil Cos Cosh Det Div Equal Exp Expm1 Floor Greater
    HardSwish IsNaN Less Log Log1p Mish Mul Neg Not Or PRelu Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus
    Softsign Sqrt Sub Tan Tanh Where Xor"""
_DIRECT: dict[str, Op] = {name: getattr(ops, name)() for name in _SAME_NAME.split()} | {
    "LessOrEqual": ops.LessEqual(),
    "GreaterOrEqual": ops.GreaterEqual(),
    "BitwiseAnd": ops.BitAnd(),
    "BitwiseNot": ops.BitNot(),
    "BitwiseOr": ops.BitOr(),
    "BitwiseXor": ops.BitXor(),
}
_VARIADIC: dict[str, Op] = {"Sum": ops.Add(), "Mean": ops.Add(), "Max": ops.Max(), "Min": ops.Min()}
_GIVING_INFINITY = (ops.Div, ops.Exp, ops.Log, ops.Reciprocal, ops.Where)


@converts(*_DIRECT)
def direct(call: Call) -> Value:
    op = _DIRECT[call.op]
    return call.b.emit(op, *call.inputs(3 if isinstance(op, ops.Where) else 2 if isinstance(op, ops.Binary) else 1))


@converts(*_VARIADIC)
def variadic(call: Call) -> Value:
    operands = at_least(1, call.inputs(), "operands")
    result = functools.reduce(lambda a, b: call.b.emit(_VARIADIC[call.op], a, b), operands)
    return call.b.div(result, len(operands)) if call.op == "Mean" else result


@converts("Erf")
def erf(call: Call) -> Value:
    b, x = call.b, call.x
    return b.cast(b.emit(ops.Erf(), x if x.type.is_float else b.cast(x, DType.FLOAT32)), x.dtype)


@converts("Pow")
def power(call: Call) -> Value:
    b, (x, exponent) = call.b, call.inputs(2)
    dtype = DType.FLOAT64 if exponent.type.is_float and not x.type.is_float else x.dtype
    if exponent.is_constant and not x.type.is_float and (exponent.array() % 1 == 0).all():
        dtype = x.dtype
    return b.cast(b.emit(ops.Pow(), b.cast(x, dtype), b.cast(exponent, dtype)), x.dtype)


@converts("Mod")
def modulo(call: Call) -> Value:
    return call.b.emit(ops.Rem() if call.flag("fmod") else ops.Mod(), *call.inputs(2))


@converts("BitShift")
def bit_shift(call: Call) -> Value:
    return call.b.emit(call.choice("direction", {"LEFT": ops.ShiftLeft(), "RIGHT": ops.ShiftRight()}), *call.inputs(2))


@converts("IsInf")
def is_inf(call: Call) -> Value:
    check_float(call.x.type)
    negative, positive = call.flag("detect_negative", True), call.flag("detect_positive", True)
    return composites.is_infinite(call.b, call.x, negative=negative, positive=positive)


@converts("LeakyRelu")
def leaky_relu(call: Call) -> Value:
    return call.b.emit(ops.LeakyRelu(call.number("alpha", 0.01)), call.x)


@converts("Elu")
def elu(call: Call) -> Value:
    return call.b.emit(ops.Elu(call.number("alpha", 1.0)), call.x)


@converts("Selu")
def selu(call: Call) -> Value:
    shaped = call.b.emit(ops.Elu(call.number("alpha", 1.67326319217681884765625)), call.x)
    return call.b.mul(shaped, call.number("gamma", 1.05070102214813232421875))


@converts("Celu")
def celu(call: Call) -> Value:
    b, x, alpha = call.b, call.x, call.number("alpha", 1.0)
    if alpha == 1:
        return b.emit(ops.Elu(), x)
    below = b.mul(b.emit(ops.Expm1(), b.div(b.minimum(x, 0), alpha)), alpha)
    return b.add(b.emit(ops.Relu(), x), below)


@converts("HardSigmoid")
def hard_sigmoid(call: Call) -> Value:
    return call.b.emit(ops.HardSigmoid(call.number("alpha", 0.2), call.number("beta", 0.5)), call.x)


@converts("ThresholdedRelu")
def thresholded_relu(call: Call) -> Value:
    return call.b.where(call.b.emit(ops.Greater(), call.x, call.number("alpha", 1.0)), call.x, 0)


@converts("Gelu")
def gelu(call: Call) -> Value:
    return call.b.emit(ops.Gelu(call.choice("approximate", {"none": False, "tanh": True}, "none")), call.x)


@converts("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu_with_bias(call: Call) -> Value:
    bias = call.optional(1)
    return call.b.emit(ops.Gelu(call.op == "FastGelu"), call.b.add(call.x, bias) if bias else call.x)


@converts("Swish")
@converts("QuickGelu", domain=MICROSOFT)
def swish(call: Call) -> Value:
    b, x, alpha = call.b, call.x, call.number("alpha", 1.0 if call.op == "Swish" else 1.702)
    return b.emit(ops.Swish(), x) if alpha == 1 else b.mul(x, b.emit(ops.Sigmoid(), b.mul(x, alpha)))


@converts("Clip")
def clip(call: Call) -> Value:
    b, x = call.b, call.x
    # A missing bound is the greatest finite number. Elsewhere, an open side lets the Clip be a Relu or a maximum.
    meets_infinity = x.dtype.is_float and (x.node is None or isinstance(x.node.op, _GIVING_INFINITY))
    most = float(np.finfo(x.dtype.numpy).max) if meets_infinity else math.inf
    if call.version < 11:
        return clipped(b, x, call.number("min", -most), call.number("max", most))
    low, high = (call.optional(index) and call.scalar(index) for index in (1, 2))
    if all(bound is None or bound.is_constant for bound in (low, high)):
        return clipped(b, x, low.array().item() if low else -most, high.array().item() if high else most)
    x = b.maximum(x, low) if low else clipped(b, x, -most, math.inf)
    return b.minimum(x, high) if high else clipped(b, x, -math.inf, most)


def clipped(b: Builder, x: Value, low: float, high: float) -> Value:
    if math.isnan(low) or math.isnan(high):
        raise InvalidModelError("a bound is NaN")
    return x if (low, high) == (-math.inf, math.inf) else b.emit(ops.Clip(min(low, high), high), x)


@converts("Cast", "CastLike")
def cast(call: Call) -> Value:
    dtype = call.input(1).dtype if call.op == "CastLike" else element_type(call.integer("to"))
    item = call.item(0)
    if isinstance(item, ForeignConstant) and item.widened is not None:
        return call.b.cast(call.b.constant(item.widened), dtype)
    x = call.reader.float_twins.get(call.x, call.x) if dtype in (DType.FLOAT16, DType.FLOAT32) else call.x
    x = call.b.cast(x, dtype)
    if call.op == "Cast" and stored_type(call.integer("to")) is DType.BFLOAT16:
        return composites.widened(call.b, call.b.cast(x, DType.BFLOAT16))
    return x


@converts("BitCast")
def bit_cast(call: Call) -> Value:
    dtype = element_type(call.integer("to"))
    return call.x if dtype is call.x.dtype else call.b.emit(ops.BitCast(dtype), call.x)


@converts("Identity")
def identity(call: Call) -> Item:
    return call.item(0) or call.x
