"""Constants, conversions, arithmetic and activations."""

from __future__ import annotations

import math

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.openvino import BINARY, UNARY
from nnferry.importers import composites
from nnferry.importers.openvino import compression
from nnferry.importers.openvino.site import Site, by_channel, float32, half_away_from_zero, modern, real
from nnferry.importers.validation import exactly
from nnferry.ir import DType, Op, Value, ops

_ON_BOOL: dict[Op, Op] = {ops.BitAnd(): ops.And(), ops.BitOr(): ops.Or(), ops.BitXor(): ops.Xor()}
_ROUNDERS = (ops.Floor, ops.Ceil)


@modern("Const", "Constant")
def constant(at: Site) -> Value:
    (port,) = exactly(1, at.layer.outputs, "outputs")
    shape = at.integers("shape", ()) if "shape" in at.attributes else port.dims
    type_name = at.text("element_type", port.precision)
    place = shape, at.integer("offset"), at.integer("size")
    result = at.b.constant(at.context.weights.tensor(type_name, *place))
    if type_name.lower() == "nf4":
        compression.note_codes(at, at.b.constant(at.context.weights.tensor("u4", *place)), result)
    return result


@modern("Identity")
def identity(at: Site, x: Value) -> Value:
    return x


@modern("Convert")
def convert(at: Site, x: Value) -> Value:
    return _converted(at, x, at.dtype("destination_type"))


@modern("ConvertLike")
def convert_like(at: Site, x: Value, like: Value) -> Value:
    return _converted(at, x, like.dtype)


def _converted(at: Site, x: Value, dtype: DType) -> Value:
    result = compression.as_quantize(at, x, dtype) or at.b.cast(x, dtype)
    compression.note_widening(at, x, result)
    return result


@modern("ConvertPromoteTypes")
def promote(at: Site, a: Value, b: Value) -> list[Value]:
    dtype = at.dtype("precision", at.layer.outputs[0].precision)
    return [at.b.cast(a, dtype), at.b.cast(b, dtype)]


@modern("FakeQuantize")
def fake_quantize(at: Site, x: Value, *bounds: Value) -> Value:
    operands = [compression.as_float_constant(at, operand) for operand in (x, *bounds)]
    x, low, high, below, above = exactly(5, operands, "operands")
    if at.integer("levels") == 2 and low.is_constant and high.is_constant and np.array_equal(low.array(), high.array()):
        # The step before a binary convolution.
        return at.b.where(at.b.emit(ops.Greater(), x, low), above, below)
    op = ops.FakeQuantize(at.integer("levels"))
    op.infer(*(operand.type for operand in operands))
    if not _is_fixed_by_channel(x, low, high, below, above) or not (low.array() > high.array()).any():
        return at.b.emit(op, *operands)
    at.note("where input_low is above input_high, OpenVINO gives output_low and not a reversed range; so does nnferry")
    is_reversed = at.b.emit(ops.Greater(), low, high)
    rising = at.b.minimum(low, high), at.b.maximum(low, high)
    return at.b.where(is_reversed, below, at.b.emit(op, x, *rising, below, above))


def _is_fixed_by_channel(x: Value, *bounds: Value) -> bool:
    """Whether OpenVINO has a kernel for this FakeQuantize. It folds or decomposes the others as specified."""
    if x.is_constant or not 2 <= x.rank <= 5 or not all(bound.is_constant for bound in bounds):
        return False
    return all(size == 1 or axis == 1 for each in bounds for axis, size in enumerate(each.shape, x.rank - each.rank))


def _add_unary(name: str, op: Op) -> None:
    modern(name)(lambda at, x: x if isinstance(op, _ROUNDERS) and x.dtype.is_integer else at.b.emit(op, x))


def _add_binary(name: str, op: Op) -> None:
    modern(name)(lambda at, a, b: _binary(at, op, a, b))


def _binary(at: Site, op: Op, a: Value, b: Value) -> Value:
    if at.word("auto_broadcast", "numpy") == "pdpd" and a.rank != b.rank and b.type.size != 1:
        raise UnsupportedError("PaddlePaddle's broadcasting")
    if a.dtype is DType.BOOL:
        op = _ON_BOOL.get(op, op)
    return at.b.emit(op, a, b)


for _kind, (_name, _) in UNARY.items():
    _add_unary(_name, _kind())
for _kind, (_name, _) in BINARY.items():
    _add_binary(_name, _kind())
_add_binary("Xor", ops.Xor())
_add_unary("HSigmoid", ops.HardSigmoid(1 / 6, 0.5))


@modern("BitwiseNot")
def bitwise_not(at: Site, x: Value) -> Value:
    return at.b.emit(ops.Not() if x.dtype is DType.BOOL else ops.BitNot(), x)


@modern("Subtract")
def subtract(at: Site, a: Value, b: Value) -> Value:
    result = _binary(at, ops.Sub(), a, b)
    compression.note_shift(at, a, b, result)
    return result


@modern("Multiply")
def multiply(at: Site, a: Value, b: Value) -> Value:
    dequantized = compression.scaled_by(at, a, b) if at.word("auto_broadcast", "numpy") != "pdpd" else None
    return dequantized or _binary(at, ops.Mul(), a, b)


@modern("Divide")
def divide(at: Site, a: Value, b: Value) -> Value:
    floors = a.dtype.is_integer and at.flag("m_pythondiv", True)
    return _binary(at, ops.FloorDiv() if floors else ops.Div(), a, b)


@modern("Select")
def select(at: Site, condition: Value, a: Value, b: Value) -> Value:
    return at.b.where(at.b.cast(condition, DType.BOOL), a, b)


@modern("Round")
def round_(at: Site, x: Value) -> Value:
    b = at.b
    if not x.dtype.is_float:
        return x
    if at.word("mode", "half_to_even") == "half_to_even":
        return b.emit(ops.Round(), x)
    return half_away_from_zero(b, x)


@modern("IsInf")
def is_inf(at: Site, x: Value) -> Value:
    negative, positive = at.flag("detect_negative", True), at.flag("detect_positive", True)
    return composites.is_infinite(at.b, x, negative=negative, positive=positive)


@modern("IsFinite")
def is_finite(at: Site, x: Value) -> Value:
    return at.b.emit(ops.Not(), at.b.emit(ops.Or(), at.b.emit(ops.IsInf(), x), at.b.emit(ops.IsNaN(), x)))


@modern("Clamp")
def clamp(at: Site, x: Value) -> Value:
    low, high = at.real("min"), at.real("max")
    if not low <= high:
        raise UnsupportedError(f"the bounds {low} and {high}")
    if x.dtype.is_integer:
        least, most = x.dtype.limits
        return at.b.minimum(at.b.maximum(x, math.ceil(max(low, least))), math.floor(min(high, most)))
    return at.b.emit(ops.Clip(float32(low), float32(high)), x)


@modern("Elu")
def elu(at: Site, x: Value) -> Value:
    return at.b.emit(ops.Elu(float32(at.real("alpha", 1))), x)


@modern("Selu")
def selu(at: Site, x: Value, alpha: Value, factor: Value) -> Value:
    return at.b.mul(at.b.emit(ops.Elu(real(alpha)), x), real(factor))


@modern("Gelu")
def gelu(at: Site, x: Value) -> Value:
    return at.b.emit(ops.Gelu(at.word("approximation_mode", "erf") == "tanh"), x)


@modern("HardSigmoid")
def hard_sigmoid(at: Site, x: Value, alpha: Value, beta: Value) -> Value:
    return at.b.emit(ops.HardSigmoid(real(alpha), real(beta)), x)


@modern("Swish")
def swish(at: Site, x: Value, beta: Value | None = None) -> Value:
    if beta is None or (beta.is_constant and real(beta) == 1):
        return at.b.emit(ops.Swish(), x)
    return at.b.mul(x, at.b.emit(ops.Sigmoid(), at.b.mul(x, at.b.reshape(beta, []))))


@modern("PReLU")
def prelu(at: Site, x: Value, slope: Value) -> Value:
    if slope.is_constant and slope.type.size == 1:
        return at.b.emit(ops.LeakyRelu(real(slope)), x)
    if slope.rank == 1 and x.rank > 2 and slope.shape[0] == x.shape[1]:
        slope = by_channel(at.b, slope, x)
    elif slope.rank == 1 and x.rank > 2 and not isinstance(x.shape[1], int):
        raise UnsupportedError("slopes whose axis depends on a free dimension")
    return at.b.emit(ops.PRelu(), x, slope)
