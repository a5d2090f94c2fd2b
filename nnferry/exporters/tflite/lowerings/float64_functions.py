"""Division and the elementary functions of float64 from sums and products, to within a few units in the last place."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial.chebyshev import Chebyshev, cheb2poly

from nnferry.exporters.tflite.conditions import F32, F64, I64
from nnferry.exporters.tflite.lowerings.float64 import (
    FIRST,
    INFINITY_BITS,
    from_bits,
    nearest_whole,
    to_bits,
    without_sign,
)
from nnferry.ir import Array, Builder, Node, Value, ops
from nnferry.passes.rules import rule
from nnferry.support.records import frozen

_DESCRIPTION = "a float64 function by sums and products"
_FRACTION = 2**52  # the bits below the exponent
_BIAS = 1023
_LEAST_POWER = -1074
# The first part has so few bits that its product with any exponent is exact.
_LN2 = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_EXP_RANGE = -746.0, 710.0  # beyond it, the result is 0 or infinite
_TANH_RANGE, _ERF_RANGE = 20.0, 6.0  # beyond these, the functions round to 1
_ERFC_DEGREE = 24


@frozen
class _Parts:
    """A regular number, one that is finite and not zero, is sign * mantissa * 2^exponent."""

    is_regular: Value
    mantissa: Value  # from 1 to below 2
    exponent: Value


def _parts(b: Builder, x: Value) -> _Parts:
    size = without_sign(b, to_bits(b, x))
    is_regular = b.emit(ops.And(), b.emit(ops.Greater(), size, 0), b.emit(ops.Less(), size, INFINITY_BITS))
    # A subnormal number's bits are its multiple of the least one.
    is_subnormal = b.emit(ops.Less(), size, _FRACTION)
    size = b.where(is_subnormal, to_bits(b, b.cast(size, F64)), size)
    fraction = b.emit(ops.Mod(), size, _FRACTION)
    offset = b.add(b.mul(b.cast(is_subnormal, F64), _LEAST_POWER), -_BIAS)
    exponent = b.add(b.mul(b.cast(b.sub(size, fraction), F64), 1 / _FRACTION), offset)
    return _Parts(is_regular, from_bits(b, b.add(fraction, _BIAS * _FRACTION)), exponent)


def _scaled(b: Builder, x: Value, exponent: Value) -> Value:
    """x * 2^exponent for an x near 1, in two steps, as the power alone may be out of range."""
    exponent = b.clip(exponent, -2 * (_BIAS - 1), 2 * (_BIAS - 1))
    half = nearest_whole(b, b.mul(exponent, 0.5))
    for power in (half, b.sub(exponent, half)):
        x = b.mul(x, from_bits(b, b.mul(b.cast(b.add(power, _BIAS), I64), _FRACTION)))
    return x


def _less_product(b: Builder, total: Value, x: Value, y: Value) -> Value:
    """total - x y, where the two nearly cancel. Dekker's halves have exact products."""

    def halves(value: Value) -> list[Value]:
        raised = b.mul(value, 2**27 + 1)
        high = b.sub(raised, b.sub(raised, value))
        return [high, b.sub(value, high)]

    negated, others = halves(b.emit(ops.Neg(), x)), halves(y)
    return b.sum([total, *(b.mul(part, other) for part in negated for other in others)])


def _polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    """The lowest power first."""
    result = b.constant(coefficients[-1], F64)
    for coefficient in reversed(coefficients[:-1]):
        result = b.add(b.mul(result, x), coefficient)
    return result


def _quotient(b: Builder, x: Value, y: Value) -> Value:
    """For numbers that float32 holds roughly. Each of Newton's steps doubles the bits of its estimate."""
    inverse = b.cast(b.div(1, b.cast(y, F32)), F64)
    inverse = b.mul(inverse, b.sub(2, b.mul(inverse, y)))
    estimate = b.mul(x, inverse)
    return b.add(estimate, b.mul(_less_product(b, x, estimate, y), inverse))


def _sign(b: Builder, x: Value) -> Value:
    """By the bits, as LiteRT takes a subnormal number for 0."""
    return b.where(b.emit(ops.Less(), to_bits(b, x), 0), b.constant(-1, F64), 1)


@rule(ops.Div, description=_DESCRIPTION, order=FIRST)
def divide_float64(node: Node, b: Builder) -> Value | None:
    x, y = node.inputs
    if x.dtype is not F64:
        return None
    above, below = _parts(b, x), _parts(b, y)
    size = _scaled(b, _quotient(b, above.mantissa, below.mantissa), b.sub(above.exponent, below.exponent))
    # With 0 and infinity swapped in the divisor, a product has the signs and the special values of the quotient.
    swapped = b.where(b.emit(ops.Equal(), y, 0), math.inf, b.where(b.emit(ops.IsInf(), y), 0, y))
    inverse = b.mul(b.where(below.is_regular, 1, swapped), _sign(b, y))
    factor = b.mul(b.where(above.is_regular, _sign(b, x), x), inverse)
    return b.mul(b.where(b.emit(ops.And(), above.is_regular, below.is_regular), size, 1), factor)


@rule(ops.Sqrt, description=_DESCRIPTION, order=FIRST)
def root_of_float64(node: Node, b: Builder) -> Value | None:
    (x,) = node.inputs
    if x.dtype is not F64:
        return None
    parts = _parts(b, x)
    half = nearest_whole(b, b.add(b.mul(parts.exponent, 0.5), -0.25))
    square = b.mul(parts.mantissa, b.add(b.sub(parts.exponent, b.mul(half, 2)), 1))
    inverse = b.cast(b.emit(ops.Rsqrt(), b.cast(square, F32)), F64)
    for _ in range(2):  # XNNPACK's estimate may be a few bits short of float32
        inverse = b.mul(inverse, b.add(b.mul(b.mul(b.mul(inverse, inverse), square), -0.5), 1.5))
    estimate = b.mul(square, inverse)
    root = b.add(estimate, b.mul(_less_product(b, square, estimate, estimate), b.mul(inverse, 0.5)))
    return b.where(b.emit(ops.Less(), x, 0), math.nan, b.where(parts.is_regular, _scaled(b, root, half), x))


@rule(ops.Exp, ops.Expm1, description=_DESCRIPTION, order=FIRST)
def exp_of_float64(node: Node, b: Builder) -> Value | None:
    """exp(k ln 2 + r) = 2^k exp(r), where r is small enough for Taylor's series."""
    if node.output.dtype is not F64:
        return None
    x = b.clip(node.inputs[0], *_EXP_RANGE)
    power = nearest_whole(b, b.mul(x, 1 / math.log(2)))
    rest = b.add(b.add(x, b.mul(power, -_LN2[0])), b.mul(power, -_LN2[1]))
    excess = b.mul(rest, _polynomial(b, rest, [1 / math.factorial(n) for n in range(1, 14)]))
    y = _scaled(b, b.add(excess, 1), power)
    return y if isinstance(node.op, ops.Exp) else b.where(b.emit(ops.Equal(), power, 0), excess, b.add(y, -1))


@rule(ops.Log, description=_DESCRIPTION, order=FIRST)
def log_of_float64(node: Node, b: Builder) -> Value | None:
    """log(2^k m) = k ln 2 + 2 atanh((m - 1) / (m + 1)), with m within a factor of sqrt(2) of 1."""
    (x,) = node.inputs
    if x.dtype is not F64:
        return None
    parts = _parts(b, x)
    is_large = b.cast(b.emit(ops.Greater(), parts.mantissa, math.sqrt(2)), F64)
    mantissa, power = b.mul(parts.mantissa, b.add(b.mul(is_large, -0.5), 1)), b.add(parts.exponent, is_large)
    ratio = _quotient(b, b.add(mantissa, -1), b.add(mantissa, 1))
    series = b.mul(ratio, _polynomial(b, b.mul(ratio, ratio), [2 / n for n in range(1, 23, 2)]))
    y = b.add(b.mul(power, _LN2[0]), b.add(series, b.mul(power, _LN2[1])))
    special = b.where(b.emit(ops.Equal(), x, 0), -math.inf, x)
    return b.where(b.emit(ops.Less(), x, 0), math.nan, b.where(parts.is_regular, y, special))


@rule(ops.Tanh, description=_DESCRIPTION, order=FIRST)
def tanh_of_float64(node: Node, b: Builder) -> Value | None:
    (x,) = node.inputs
    if x.dtype is not F64:
        return None
    grown = b.emit(ops.Expm1(), b.mul(b.clip(x, -_TANH_RANGE, _TANH_RANGE), 2))
    return _quotient(b, grown, b.add(grown, 2))


@rule(ops.Erf, description=_DESCRIPTION, order=FIRST)
def erf_of_float64(node: Node, b: Builder) -> Value | None:
    """Taylor's series up to 1. Beyond, erfc(x) exp(x^2) is smooth enough for a polynomial in 1 / x."""
    if node.output.dtype is not F64:
        return None
    x = b.clip(node.inputs[0], -_ERF_RANGE, _ERF_RANGE)
    size, square = b.emit(ops.Abs(), x), b.mul(x, x)
    terms = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(18)]
    tail = Chebyshev.interpolate(_scaled_erfc, _ERFC_DEGREE, [1 / _ERF_RANGE, 1])
    offset, factor = tail.mapparms()
    place = b.add(b.mul(_quotient(b, b.constant(1, F64), b.maximum(size, 1)), factor), offset)
    rest = b.mul(b.emit(ops.Exp(), b.emit(ops.Neg(), square)), _polynomial(b, place, cheb2poly(tail.coef).tolist()))
    return b.where(
        b.emit(ops.Less(), size, 1), b.mul(x, _polynomial(b, square, terms)), b.mul(b.sub(1, rest), _sign(b, x))
    )


def _scaled_erfc(inverses: Array) -> Array:
    return np.array([math.erfc(x) * math.exp(x * x) for x in 1 / inverses])
