"""The positions and weights of an interpolation, computed in the graph where sizes are free."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.builder import Size

Coordinates, Rounding = ops.Coordinates, ops.NearestRounding
_TIE = 1e-6  # a position this near a half is a tie


def in_floats(b: Builder, x: Value, interpolate: Callable[[Value], Value | None]) -> Value | None:
    """Integers are interpolated as floats, then rounded and saturated. float32 holds those of up to 16 bits."""
    if x.dtype.is_float:
        return interpolate(x)
    result = interpolate(b.cast(x, DType.FLOAT32 if x.dtype.bits <= 16 else DType.FLOAT64))
    return result and b.cast(b.clip(b.emit(ops.Round(), result), *x.dtype.limits), x.dtype)


def filter_weights(b: Builder, offset: Value, interpolation: ops.Interpolation, cubic_coefficient: float) -> Value:
    """The weight of an element at `offset` from the position that is read."""
    distance = b.emit(ops.Abs(), offset)
    if interpolation is ops.Interpolation.LINEAR:
        return b.emit(ops.Relu(), b.sub(1, distance))
    # Each piece of the filter is zero at the distances to which it is held.
    a, near, far = cubic_coefficient, b.minimum(distance, 1), b.clip(distance, 1, 2)
    inner = b.add(b.mul(b.sub(b.mul(near, a + 2), a + 3), b.mul(near, near)), 1)
    to_end = b.sub(far, 2)
    return b.add(inner, b.mul(b.mul(b.sub(far, 1), a), b.mul(to_end, to_end)))


def _scale(b: Builder, op: ops.Resize, which: int, size: Size, length: Size) -> Value:
    if op.scales is not None:
        return b.constant(op.scales[which], DType.FLOAT32)
    return b.div(b.scalar(length, DType.FLOAT32), b.scalar(size, DType.FLOAT32))


def _positions(b: Builder, op: ops.Resize, which: int, size: Size, length: Size) -> Value:
    """Where each result lies in the input. The steps are the executor's, as their rounding decides ties."""
    index, scale = b.cast(b.arange(length), DType.FLOAT32), _scale(b, op, which, size, length)
    before, after = b.scalar(size, DType.FLOAT32), b.scalar(length, DType.FLOAT32)
    if op.coordinates is Coordinates.ALIGN_CORNERS:
        return b.div(b.mul(index, b.sub(before, 1)), b.maximum(b.sub(after, 1), 1))
    if op.coordinates is Coordinates.ASYMMETRIC:
        return b.div(index, scale)
    centers = b.div(b.add(index, 0.5), scale)
    if op.coordinates is Coordinates.TF_HALF_PIXEL_FOR_NN:
        return centers
    centers = b.sub(centers, 0.5)
    if op.coordinates is Coordinates.HALF_PIXEL_SYMMETRIC and op.scales is not None:
        return b.add(centers, b.mul(b.sub(before, b.div(after, scale)), 0.5))
    if op.coordinates is Coordinates.PYTORCH_HALF_PIXEL:
        return b.mul(centers, b.minimum(b.sub(after, 1), 1))
    return centers


def nearest_indices(b: Builder, op: ops.Resize, which: int, size: Size, length: Size) -> Value:
    position = _positions(b, op, which, size, length)
    index = b.emit(ops.Ceil() if op.rounding is Rounding.CEIL else ops.Floor(), position)
    if op.rounding in (Rounding.ROUND_PREFER_FLOOR, Rounding.ROUND_PREFER_CEIL):
        threshold = 0.5 + _TIE if op.rounding is Rounding.ROUND_PREFER_FLOOR else 0.5 - _TIE
        index = b.add(index, b.cast(b.emit(ops.Greater(), b.sub(position, index), threshold), DType.FLOAT32))
    return inside(b, b.cast(index, DType.INT32), size)


def inside(b: Builder, index: Value, size: Size) -> Value:
    return b.minimum(b.maximum(index, 0), b.sub(b.scalar(size, index.dtype), 1))


def _is_inside(b: Builder, index: Value, size: Size) -> Value:
    return b.cast(b.emit(ops.Equal(), index, inside(b, index, size)), DType.FLOAT32)


def computed_taps(b: Builder, op: ops.Resize, which: int, size: Size, length: Size) -> Iterator[tuple[Value, Value]]:
    """What `resize_taps` gives, for sizes that are known only at run time."""
    stretch = max(1 / op.scales[which], 1) if op.antialias and op.scales else 1
    reach = math.ceil(stretch * (1 if op.interpolation is ops.Interpolation.LINEAR else 2))
    position = _positions(b, op, which, size, length)
    below = b.emit(ops.Floor(), position)
    fraction, first = b.sub(position, below), b.cast(below, DType.INT32)
    indices, weights = [], []
    for offset in range(1 - reach, reach + 1):
        indices.append(b.add(first, offset))
        weight = filter_weights(b, b.div(b.sub(fraction, offset), stretch), op.interpolation, op.cubic_coefficient)
        weights.append(b.mul(weight, _is_inside(b, indices[-1], size)) if op.excludes_outside else weight)
    if op.excludes_outside or stretch != 1:
        whole = b.sum(weights)
        weights = [b.div(weight, whole) for weight in weights]
    return zip((inside(b, index, size) for index in indices), weights)


def antialiasing_matrix(b: Builder, op: ops.Resize, which: int, size: Size, length: Size) -> Value:
    """[length, size]. The filter's width is known only at run time, so every position is weighed."""
    real, before = DType.FLOAT32, b.scalar(size)
    stretch = b.maximum(b.div(1, _scale(b, op, which, size, length)), 1)
    margin = b.cast(b.emit(ops.Ceil(), b.mul(stretch, 2)), DType.INT64)
    reached = b.emit(ops.Range(), b.emit(ops.Neg(), margin), b.add(before, margin), 1)
    distances = b.sub(b.unsqueeze(_positions(b, op, which, size, length), [1]), b.cast(reached, real))
    weights = filter_weights(b, b.div(distances, stretch), op.interpolation, op.cubic_coefficient)
    if op.excludes_outside:
        weights = b.mul(weights, _is_inside(b, reached, size))
    weights = b.div(weights, b.reduce(ops.Reduction.SUM, weights, [1]))
    # Positions past an end read the element at that end.
    lands_on = b.emit(ops.Equal(), b.unsqueeze(inside(b, reached, size), [1]), b.arange(size))
    return b.emit(ops.MatMul(), weights, b.cast(lands_on, real))
