"""Operators on single elements."""

from __future__ import annotations

import math

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.tflite.bits import reinterpreted
from nnferry.importers.tflite.call import Call, converts
from nnferry.importers.tflite.complex import joined, parts
from nnferry.importers.validation import check_operand_count, exactly
from nnferry.ir import Builder, DType, Op, Value, ops
from nnferry.ir.op import require
from nnferry.ir.queries import is_clipped_to

_DIRECT: dict[str, Op] = {
    "ABS": ops.Abs(),
    "ATAN2": ops.Atan2(),
    "CEIL": ops.Ceil(),
    "COS": ops.Cos(),
    "DIV": ops.Div(),
    "ELU": ops.Elu(),
    "EQUAL": ops.Equal(),
    "EXP": ops.Exp(),
    "FLOOR": ops.Floor(),
    "GREATER": ops.Greater(),
    "GREATER_EQUAL": ops.GreaterEqual(),
    "HARD_SWISH": ops.HardSwish(),
    "LESS": ops.Less(),
    "LESS_EQUAL": ops.LessEqual(),
    "LOG": ops.Log(),
    "LOGICAL_AND": ops.And(),
    "LOGICAL_NOT": ops.Not(),
    "LOGICAL_OR": ops.Or(),
    "LOGISTIC": ops.Sigmoid(),
    "NOT_EQUAL": ops.NotEqual(),
    "POW": ops.Pow(),
    "PRELU": ops.PRelu(),
    "RELU": ops.Relu(),
    "RELU6": ops.Clip(0.0, 6.0),
    "RELU_0_TO_1": ops.Clip(0.0, 1.0),
    "RELU_N1_TO_1": ops.Clip(-1.0, 1.0),
    "ROUND": ops.Round(),
    "RSQRT": ops.Rsqrt(),
    "SIGN": ops.Sign(),
    "SIN": ops.Sin(),
    "SQRT": ops.Sqrt(),
    "SQUARED_DIFFERENCE": ops.SquaredDifference(),
    "TANH": ops.Tanh(),
    "STABLEHLO_ABS": ops.Abs(),
    "STABLEHLO_ADD": ops.Add(),
    "STABLEHLO_COSINE": ops.Cos(),
    "STABLEHLO_DIVIDE": ops.Div(),
    "STABLEHLO_EXPONENTIAL": ops.Exp(),
    "STABLEHLO_FLOOR": ops.Floor(),
    "STABLEHLO_LOG": ops.Log(),
    "STABLEHLO_LOGISTIC": ops.Sigmoid(),
    "STABLEHLO_MAXIMUM": ops.Max(),
    "STABLEHLO_MINIMUM": ops.Min(),
    "STABLEHLO_MULTIPLY": ops.Mul(),
    "STABLEHLO_NEGATE": ops.Neg(),
    "STABLEHLO_POWER": ops.Pow(),
    "STABLEHLO_REMAINDER": ops.Rem(),
    "STABLEHLO_RSQRT": ops.Rsqrt(),
    "STABLEHLO_SELECT": ops.Where(),
    "STABLEHLO_SHIFT_LEFT": ops.ShiftLeft(),
    "STABLEHLO_SUBTRACT": ops.Sub(),
    "STABLEHLO_TANH": ops.Tanh(),
}
# LiteRT has integer kernels for these, which know nothing of scales.
_UNSCALED: dict[str, Op] = {
    "BITWISE_XOR": ops.BitXor(),
    "FLOOR_DIV": ops.FloorDiv(),
    "FLOOR_MOD": ops.Mod(),
    "NEG": ops.Neg(),
    "RIGHT_SHIFT": ops.ShiftRight(),
}


@converts(*_DIRECT)
def direct(call: Call, b: Builder) -> Value:
    return call.activated(call.applied(_DIRECT[call.kind]))


@converts(*_UNSCALED)
def unscaled(call: Call, b: Builder) -> Value:
    op, operands = _UNSCALED[call.kind], [call.raw(n) for n in range(len(call.operator.inputs) or 1)]
    check_operand_count(type(op).infer, operands)
    if call.tensor(0).quantization is not None:
        call.note("LiteRT computes on the stored integers, whatever their scale and zero point, and so does nnferry")
    return b.emit(op, *operands)


@converts("ADD", "SUB", "MUL", takes_complex=True)
def arithmetic(call: Call, b: Builder) -> Value:
    x, y = call.input(0), call.input(1)
    if call.kind == "MUL" and call.tensor(0).is_complex:
        (p, q), (r, s) = parts(b, x), parts(b, y)
        return joined(b, b.sub(b.mul(p, r), b.mul(q, s)), b.add(b.mul(p, s), b.mul(q, r)))
    return call.activated({"ADD": b.add, "SUB": b.sub, "MUL": b.mul}[call.kind](x, y))


@converts("MAXIMUM", "MINIMUM", copies=True)
def extremum(call: Call, b: Builder) -> Value:
    return b.emit(ops.Max() if call.kind == "MAXIMUM" else ops.Min(), call.input(0), call.input(1))


@converts("STABLEHLO_AND", "STABLEHLO_OR")
def and_or(call: Call, b: Builder) -> Value:
    logical, bitwise = (ops.And(), ops.BitAnd()) if call.kind == "STABLEHLO_AND" else (ops.Or(), ops.BitOr())
    return call.applied(logical if call.result_dtype is DType.BOOL else bitwise)


@converts("ADD_N")
def add_n(call: Call, b: Builder) -> Value:
    return b.sum(call.inputs())


@converts("SQUARE")
def square(call: Call, b: Builder) -> Value:
    return b.mul(call.input(0), call.input(0))


@converts("LEAKY_RELU")
def leaky_relu(call: Call, b: Builder) -> Value:
    return b.emit(ops.LeakyRelu(call.option("alpha", 0.0)), call.input(0))


@converts("GELU")
def gelu(call: Call, b: Builder) -> Value:
    return b.emit(ops.Gelu(call.option("approximate", False)), call.input(0))


@converts("SELECT", "SELECT_V2", copies=True)
def select(call: Call, b: Builder) -> Value:
    condition, x, y = exactly(3, call.inputs(), "operands")
    if call.kind == "SELECT" and condition.rank == 1 and x.rank > 1:
        condition = b.along(condition, 0, x.rank)
    return b.where(condition, x, y)


@converts("CAST", takes_complex=True)
def cast(call: Call, b: Builder) -> Value:
    x, from_complex, to_complex = call.raw(0), call.tensor(0).is_complex, call.result.is_complex
    x, dtype = parts(b, x)[0] if from_complex and not to_complex else x, call.result_dtype
    if x.dtype.is_float and dtype.is_integer and (dtype.bits < 32 or dtype.is_unsigned):
        # LiteRT saturates, where a Cast wraps.
        low, high = dtype.limits[0], dtype.limits[1] if dtype.bits < 32 else math.inf
        x = x if is_clipped_to(x, low, high) else b.emit(ops.Clip(float(low), float(high)), x)
    y = b.cast(x, dtype)
    return joined(b, y, b.full(b.dims(y), 0, y.dtype)) if to_complex and not from_complex else y


@converts("BITCAST")
def bitcast(call: Call, b: Builder) -> Value:
    return reinterpreted(b, call.raw(0), call.result_dtype)


@converts("QUANTIZE", "DEQUANTIZE")
def change_representation(call: Call, b: Builder) -> Value:
    """The declared type of the result says the rest."""
    x = call.real(0)
    if not x.dtype.is_float:
        raise UnsupportedError("integers with no scale")
    return b.cast(x, DType.FLOAT32)


@converts("DENSIFY")
def densify(call: Call, b: Builder) -> Value:
    return call.raw(0)


@converts("FAKE_QUANT")
def fake_quant(call: Call, b: Builder) -> Value:
    """The range is first moved so that zero falls on a step."""
    low, high, bits = np.float32(call.option("min")), np.float32(call.option("max")), call.option("num_bits")
    require(low < high and 2 <= bits <= 16, "the range or the number of bits is not valid")
    if call.option("narrow_range", False):
        raise UnsupportedError("a narrow range")
    last = 2**bits - 1
    scale = (high - low) / np.float32(last)
    zero_point = np.clip(np.floor(-low / scale + 0.5), 0, last)
    bounds = [float(-zero_point * scale), float((last - zero_point) * scale)]
    return b.emit(ops.FakeQuantize(last + 1), call.input(0), *bounds, *bounds)


@converts("BUCKETIZE")
def bucketize(call: Call, b: Builder) -> Value:
    x = b.unsqueeze(call.input(0), [-1])
    boundaries = b.constant(call.option("boundaries"), DType.FLOAT32)
    dtype = DType.FLOAT64 if x.dtype is DType.FLOAT64 else DType.FLOAT32
    passed = b.emit(ops.GreaterEqual(), b.cast(x, dtype), b.cast(boundaries, dtype))
    return b.reduce(ops.Reduction.SUM, b.cast(passed, DType.INT32), [-1], keep=False)
