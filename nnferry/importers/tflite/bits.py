"""Tensors seen as words of another width, the lowest first."""

from __future__ import annotations

import functools

from nnferry.errors import UnsupportedError
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.op import require


def _unsigned(dtype: DType) -> DType:
    if dtype is DType.BOOL or dtype.bits < 8:
        raise UnsupportedError(f"the bits of {dtype}")
    return DType(f"uint{dtype.bits}")


def _as(b: Builder, x: Value, dtype: DType) -> Value:
    return b.cast(x, dtype) if x.dtype.is_integer and dtype.is_integer else b.emit(ops.BitCast(dtype), x)


def reinterpreted(b: Builder, x: Value, dtype: DType) -> Value:
    """A narrower type adds a last axis, and a wider one takes it."""
    old, new = x.dtype.bits, dtype.bits
    if old == new:
        return b.emit(ops.BitCast(dtype), x)
    words = _as(b, x, _unsigned(x.dtype))
    if old > new:
        shifted = b.emit(ops.ShiftRight(), b.unsqueeze(words, [-1]), b.constant(range(0, old, new), words.dtype))
        return _as(b, b.cast(shifted, _unsigned(dtype)), dtype)
    count = new // old
    require(x.shape[-1:] == (count,), f"the last axis of {x.type} does not make one {dtype}")
    parts = b.split(b.cast(words, _unsigned(dtype)), -1, [1] * count)
    joined = functools.reduce(lambda high, low: b.add(b.mul(high, 2**old), low), reversed(parts))
    return _as(b, b.squeeze(joined, [-1]), dtype)
