"""Elementwise layers that no other format has."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.openvino.site import Site, modern
from nnferry.ir import Builder, DType, Value, ops

# The bits of the fraction, the least exponent of a normal number, and the largest number.
_FLOAT8_TYPES = {(3, -6, 448.0): "f8e4m3", (2, -14, 57344.0): "f8e5m2"}
_FLOAT16 = 10, -14, 65504.0
# Giles's approximation for float32, from the highest power down.
_ERFINV_CENTRE = (
    *(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
    *(-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
)
_ERFINV_TAILS = (
    *(-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773),
    *(-0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
)


def _rounded(b: Builder, x: Value, bits: int, least: int, largest: float) -> Value:
    """To the nearest number of a narrower float type."""
    x = b.clip(x, -largest, largest)
    steps = 2.0 ** (np.arange(least, math.ceil(math.log2(largest))) - bits)
    # Near a power of two, the steps on either side give the same result, so the logarithm need not be exact.
    size = b.maximum(b.mul(b.emit(ops.Abs(), x), 2.0**-least), 1)
    exponent = b.cast(b.mul(b.emit(ops.Log(), size), 1 / math.log(2)), DType.INT32)
    exponent = b.minimum(b.maximum(exponent, 0), len(steps) - 1)
    step, inverse = (b.gather(b.constant(table, x.dtype), exponent) for table in (steps, 1 / steps))
    return b.mul(b.emit(ops.Round(), b.mul(x, inverse)), step)


@modern("FakeConvert")
def fake_convert(at: Site, x: Value, scale: Value, shift: Value | None = None) -> Value:
    """Scales, shifts, rounds to float16 and then to 8 bits, and undoes the first two."""
    b = at.b
    y = b.sub(b.mul(x, scale), shift) if shift else b.mul(x, scale)
    y = _rounded(b, _rounded(b, y, *_FLOAT16), *at.choice("destination_type", _FLOAT8_TYPES, "f8e4m3"))
    return b.div(b.add(y, shift) if shift else y, scale)


def _polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    y = b.constant(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        y = b.add(b.mul(y, x), coefficient)
    return y


@modern("ErfInv")
def inverse_erf(at: Site, x: Value) -> Value:
    b = at.b
    if x.dtype is not DType.FLOAT32:
        raise UnsupportedError(f"type {x.dtype}")
    w = b.emit(ops.Neg(), b.emit(ops.Log(), b.mul(b.sub(1, x), b.add(1, x))))
    centre = _polynomial(b, b.sub(w, 2.5), _ERFINV_CENTRE)
    tails = _polynomial(b, b.sub(b.emit(ops.Sqrt(), w), 3), _ERFINV_TAILS)
    factor = b.where(b.emit(ops.Less(), w, 5), centre, tails)
    return b.mul(b.where(b.emit(ops.Equal(), b.emit(ops.Abs(), x), 1), math.inf, factor), x)
