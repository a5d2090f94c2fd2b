"""Functions of one element."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from nnferry.executor.arrays import widened
from nnferry.executor.registry import kernel
from nnferry.ir import Array, DType, Op, ops
from nnferry.ir.packing import bfloat16_bits, from_bfloat16_bits

# erf(x) = tanh(x P(x^2)) to float32 precision. These are P's coefficients from a minimax fit, highest power first.
_ERF_POLYNOMIAL = (1.41859577e-7, -5.66858899e-6, 8.76379115e-5, -6.19785873e-4, -1.91829843e-4, 0.102769056, 1.1283792)
_ERF_SATURATES = 4.5


def erf(x: Array) -> Array:
    if x.dtype == np.float64:
        return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), np.float64)
    x = np.clip(x, -_ERF_SATURATES, _ERF_SATURATES)
    square = x * x
    total = square * _ERF_POLYNOMIAL[0]
    for coefficient in _ERF_POLYNOMIAL[1:-1]:
        total += coefficient
        total *= square
    total += _ERF_POLYNOMIAL[-1]
    total *= x
    return np.asarray(np.tanh(total))


def _one_plus_exp_of_minus(x: Array) -> Array:
    result = np.asarray(-x)
    np.exp(result, out=result)
    result += 1
    return result


def _softplus(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


def _ramp(x: Array, slope: float, offset: float) -> Array:
    result = np.asarray(x * slope)
    result += offset
    return result.clip(0, 1, out=result)


_FUNCTIONS: dict[type[Op], Callable[[Array], Array]] = {
    ops.Neg: np.negative,
    ops.Not: np.logical_not,
    ops.IsNaN: np.isnan,
    ops.IsInf: np.isinf,
    ops.Abs: np.abs,
    ops.Sign: np.sign,
    ops.BitNot: np.invert,
    ops.Floor: np.floor,
    ops.Ceil: np.ceil,
    ops.Round: np.rint,
    ops.Sqrt: np.sqrt,
    ops.Rsqrt: lambda x: 1 / np.sqrt(x),
    ops.Reciprocal: lambda x: 1 / x,
    ops.Exp: np.exp,
    ops.Expm1: np.expm1,
    ops.Log: np.log,
    ops.Log1p: np.log1p,
    ops.Erf: erf,
    ops.Sin: np.sin,
    ops.Cos: np.cos,
    ops.Tan: np.tan,
    ops.Asin: np.arcsin,
    ops.Acos: np.arccos,
    ops.Atan: np.arctan,
    ops.Sinh: np.sinh,
    ops.Cosh: np.cosh,
    ops.Tanh: np.tanh,
    ops.Asinh: np.arcsinh,
    ops.Acosh: np.arccosh,
    ops.Atanh: np.arctanh,
    ops.Relu: lambda x: np.maximum(x, 0),
    ops.Sigmoid: lambda x: 1 / _one_plus_exp_of_minus(x),
    ops.Swish: lambda x: x / _one_plus_exp_of_minus(x),
    ops.HardSwish: lambda x: x * _ramp(x, 1 / 6, 0.5),
    ops.Softplus: _softplus,
    ops.Softsign: lambda x: x / (1 + np.abs(x)),
    ops.Mish: lambda x: x * np.tanh(_softplus(x)),
}


@kernel(*_FUNCTIONS)
def function(op: Op, x: Array) -> Array:
    return _FUNCTIONS[type(op)](widened(x))


@kernel(ops.Cast)
def cast(op: ops.Cast, x: Array) -> Array:
    if x.dtype.kind == "f" and op.dtype.is_integer and op.dtype not in (DType.INT32, DType.INT64, DType.UINT64):
        x = x.astype(np.int64)  # out of range, the result then wraps on every processor
    result = x.astype(op.dtype.numpy, copy=False)
    if op.dtype is DType.BFLOAT16:
        return from_bfloat16_bits(bfloat16_bits(result))
    return _low_bits(result, op.dtype.bits) if op.dtype.bits < 8 else result


@kernel(ops.BitCast)
def bit_cast(op: ops.BitCast, x: Array) -> Array:
    result = x.view(op.dtype.numpy)
    return _low_bits(result, op.dtype.bits) if op.dtype.bits < 8 else result


def _low_bits(x: Array, bits: int) -> Array:
    return np.asarray((x << 8 - bits) >> 8 - bits)


@kernel(ops.Clip)
def clip(op: ops.Clip, x: Array) -> Array:
    if x.dtype.kind == "f":
        return x.clip(op.low, op.high)
    limits = np.iinfo(x.dtype)
    low, high = (int(min(max(bound, limits.min), limits.max)) for bound in (op.low, op.high))
    return x.clip(low, high)


@kernel(ops.LeakyRelu)
def leaky_relu(op: ops.LeakyRelu, x: Array) -> Array:
    if 0 < op.alpha <= 1:
        return np.asarray(np.maximum(x, x * op.alpha))
    return np.where(x < 0, x * op.alpha, x)


@kernel(ops.Elu)
def elu(op: ops.Elu, x: Array) -> Array:
    x = widened(x)
    return np.asarray(np.maximum(x, 0) + op.alpha * np.expm1(np.minimum(x, 0)))


@kernel(ops.HardSigmoid)
def hard_sigmoid(op: ops.HardSigmoid, x: Array) -> Array:
    return _ramp(widened(x), op.alpha, op.beta)


@kernel(ops.Gelu)
def gelu(op: ops.Gelu, x: Array) -> Array:
    x = widened(x)
    if op.approximate:
        gate: Array = np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))
    else:
        gate = erf(x * math.sqrt(0.5))
    gate += 1
    gate *= 0.5
    gate *= x
    return gate
