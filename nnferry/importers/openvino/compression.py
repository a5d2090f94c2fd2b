"""Integers that a file widens, shifts and scales in three layers, as one Dequantize."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nnferry.importers.openvino.site import Scaled, Site
from nnferry.ir import Array, DType, Value, Weights, ops

# In steps. Old tools computed a whole zero point from rounded bounds, and stored what came out.
_ZERO_POINT_NOISE = 2.0**-10


def note_widening(at: Site, x: Value, widened: Value) -> None:
    x = at.context.narrow.get(x, x)
    is_stored = x.dtype.is_integer and x.dtype.bits <= 16
    if is_stored and x.is_constant and widened.dtype is DType.INT32:
        at.context.narrow[widened] = x
    is_bias = x.dtype is DType.INT32 and x.is_constant and not x.type.contents
    if widened.dtype is DType.FLOAT32 and (is_stored or is_bias):
        at.context.scaled[widened] = Scaled(x, np.zeros((1,) * x.rank, np.float32))


def note_codes(at: Site, codes: Value, decoded: Value) -> None:
    if codes.rank:
        at.context.scaled[decoded] = Scaled(codes, np.zeros((1,) * codes.rank, np.float32), None, ops.Codebook.NF4)


def _parameter(at: Site, x: Value, operand: Value) -> tuple[Scaled, Array] | None:
    """If x is integers that are not yet scaled, and the operand is a constant that does not enlarge them."""
    found, widened = at.context.scaled.get(x), at.context.scaled.get(operand)
    if widened is not None and widened.scale is None and not (widened.zero_point.any() or widened.codebook):
        operand = widened.integers
    if found is None or found.scale is not None or not operand.is_constant or operand.rank > x.rank:
        return None
    array = operand.array().astype(np.float32)
    array = array.reshape((1,) * (x.rank - array.ndim) + array.shape)
    fits = array.size and all(size in (1, whole) for size, whole in zip(array.shape, x.shape))
    return (found, array) if fits and np.isfinite(array).all() else None


def note_shift(at: Site, x: Value, zero_point: Value, shifted: Value) -> None:
    if (found := _parameter(at, x, zero_point)) and not (found[0].zero_point.any() or found[0].codebook):
        at.context.scaled[shifted] = Scaled(found[0].integers, found[1])


def scaled_by(at: Site, x: Value, scale: Value) -> Value | None:
    found = _parameter(at, x, scale)
    if found is None or not found[1].all():
        return None
    return _dequantized(at, replace(found[0], scale=found[1]))


def _collapsed(array: Array) -> Array:
    """With size 1 on every axis along which nothing changes."""
    for axis in range(array.ndim):
        first = array.take([0], axis)
        if (array == first).all():
            array = first
    return array


def _dequantized(at: Site, scaled: Scaled) -> Value | None:
    b, integers = at.b, scaled.integers
    assert scaled.scale is not None
    scale, zero_point = np.broadcast_arrays(_collapsed(scaled.scale), _collapsed(scaled.zero_point))
    low, high = integers.dtype.limits
    nearest = np.rint(zero_point).clip(low, high)
    is_whole = bool((np.abs(zero_point - nearest) <= _ZERO_POINT_NOISE).all())
    parameters = [scale, nearest if is_whole else np.zeros_like(zero_point)]
    varying = [axis for axis, size in enumerate(scale.shape) if size != 1]
    if len(varying) <= 1 and not scaled.codebook:
        op = ops.Dequantize(varying[0] if varying else None)
        parameters = [array.reshape([-1] * len(varying)) for array in parameters]
    elif integers.is_constant:
        shape = list(integers.type.static_shape)
        axis = max(reversed(range(len(shape))), key=lambda n: shape[n] // scale.shape[n])
        op = ops.Dequantize(axis, shape[axis] // scale.shape[axis], scaled.codebook)
        shape[axis] = scale.shape[axis]
        parameters = [np.broadcast_to(array, shape) for array in parameters]
    else:
        return None
    scales = b.constant(_as_stored(parameters[0]) if op.block else parameters[0], DType.FLOAT32)
    real = b.emit(op, integers, scales, b.constant(parameters[1], integers.dtype))
    if not is_whole:
        real = b.sub(real, b.constant(zero_point * scale, DType.FLOAT32))
    at.context.scaled[real] = scaled
    return real


def _as_stored(scales: Array) -> Weights:
    """Scales by block are a good part of a file, so they stay in float16 where that holds them."""
    with np.errstate(over="ignore"):
        halves = scales.astype(np.float16)
    return Weights.of(halves).widened() if np.array_equal(halves, scales) else Weights.of(scales)


def as_float_constant(at: Site, x: Value) -> Value:
    """Constant integers that were only widened, which folding leaves alone when they are many."""
    found = at.context.scaled.get(x)
    if (
        found is None
        or found.scale is not None
        or found.zero_point.any()
        or not found.integers.is_constant
        or x.is_constant
    ):
        return x
    return at.b.constant(found.integers.array(), DType.FLOAT32)


def rearranged(at: Site, filters: Value, axes: int, move: Callable[[Value], Value]) -> Value:
    """`move(filters)`, which mixes only the first `axes` axes, done before any quantization of the filters."""
    b, leading = at.b, filters.type.static_shape[:axes]

    def moved(array: Array) -> Array:
        array = array.reshape((1,) * (filters.rank - array.ndim) + array.shape)
        return _collapsed(move(b.constant(np.broadcast_to(array, leading + array.shape[axes:]))).array())

    found = at.context.scaled.get(filters)
    if found is not None and found.scale is not None and found.integers.is_constant:
        result = _dequantized(
            at, Scaled(move(found.integers), moved(found.zero_point), moved(found.scale), found.codebook)
        )
        return result or move(filters)
    if (made := filters.made_by(ops.FakeQuantize)) and all(value.is_constant for value in made[1]):
        op, (x, *bounds) = made
        if x.shape == filters.shape and filters.type.size:
            return b.emit(op, move(x), *(b.constant(moved(bound.array())) for bound in bounds))
    return move(filters)


def as_quantize(at: Site, x: Value, dtype: DType) -> Value | None:
    """A FakeQuantize onto all the values of an integer type, with the Convert to that type."""
    made = x.made_by(ops.FakeQuantize)
    if made is None or not dtype.is_integer or not all(bound.is_constant for bound in made[1][1:]):
        return None
    (op, (real, *bounds)), (least, most) = made, dtype.limits
    low, high, first, last = (bound.array().astype(np.float64) for bound in bounds)
    if op.levels != most - least + 1 or (first != least).any() or (last != most).any() or not (low < high).all():
        return None
    scale = (high - low) / (op.levels - 1)
    zero_point = least - low / scale
    varying = [real.rank - scale.ndim + axis for axis, size in enumerate(scale.shape) if size != 1]
    # The bounds are a scale and a zero point, rounded to float32.
    is_whole = (np.abs(zero_point - np.rint(zero_point)) <= op.levels * 2.0**-22).all()
    if len(varying) > 1 or real.shape != x.shape or not is_whole or (low > 0).any() or (high < 0).any():
        return None
    shape = [-1] * len(varying)
    parameters = at.b.constant(scale.reshape(shape), x.dtype), at.b.constant(np.rint(zero_point).reshape(shape), dtype)
    return at.b.emit(ops.Quantize(*varying), real, *parameters)
