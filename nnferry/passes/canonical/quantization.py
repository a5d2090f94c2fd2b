"""Brings every form of quantization to Quantize and Dequantize around float operators."""

from __future__ import annotations

import numpy as np

from nnferry.executor.kernels.quantization import fake_quantize
from nnferry.ir import Array, Builder, DType, Node, Value, ops
from nnferry.ir.ops import Quantization
from nnferry.ir.queries import is_filled_with, uniform_value
from nnferry.passes.quantization import requantization
from nnferry.passes.quantization.absorption import absorbed_step
from nnferry.passes.quantization.lifting import lifted
from nnferry.passes.quantization.matrices import with_other_sign
from nnferry.passes.quantization.parameters import dequantize, quantize
from nnferry.passes.rules import rule
from nnferry.support.records import frozen

# Bounds are rounded products of a scale and an integer, often stored as float16. A zero point is a whole number if
# that rounding explains the difference. OpenVINO's integer kernels take it so too.
_ROUNDING_IN_FLOAT32, _ROUNDING_IN_FLOAT16 = 2**-18, 2**-12


@frozen
class _Steps:
    """A range as parameters and what is left of it: real = scale (integer - zero point) + offset."""

    q: Quantization
    offset: Array


def _steps(low: Array, high: Array, levels: int, axis: int | None, dtype: DType) -> _Steps:
    scale = (high - low) / (levels - 1)
    is_empty = scale == 0
    scale = np.where(is_empty, 1, scale)
    exact = -low / scale
    whole = np.clip(np.rint(exact), 0, levels - 1)
    with np.errstate(over="ignore"):
        is_half = levels <= 256 and all((bound.astype(np.float16) == bound).all() for bound in (low, high))
    margin = levels * (_ROUNDING_IN_FLOAT16 if is_half else _ROUNDING_IN_FLOAT32)
    offset = np.where(np.abs(exact - whole) <= margin, 0, (whole - exact) * scale)
    zero_points = np.where(is_empty & (low == 0), levels // 2, whole) + _first_level(levels, dtype)
    return _Steps(Quantization.of(dtype, scale, zero_points, axis), offset)


def _first_level(levels: int, dtype: DType) -> int:
    return 0 if dtype.is_unsigned else -(levels // 2)


def _along_one_axis(rank: int, *bounds: Value) -> tuple[int | None, list[Array]] | None:
    """The one axis along which the bounds vary, if any, and their numbers along it."""
    alike = np.broadcast_arrays(*(bound.array().astype(np.float64) for bound in bounds))
    arrays = [array.reshape((1,) * (rank - array.ndim) + array.shape) for array in alike]
    axes = [n for n in range(rank) if any((array != array.take([0], n)).any() for array in arrays)]
    if len(axes) > 1 or not all(np.isfinite(array).all() for array in arrays):
        return None
    index = tuple(slice(None) if n in axes else 0 for n in range(rank))
    return next(iter(axes), None), [np.atleast_1d(array[index]) for array in arrays]


def _plus(b: Builder, x: Value, offset: Array, axis: int | None) -> Value:
    if not offset.any():
        return x
    constant = b.constant(offset, x.dtype)
    return b.add(x, b.reshape(constant, []) if axis is None else b.along(constant, axis, x.rank))


@rule(ops.FakeQuantize)
def fake_quantize_to_pair(node: Node, b: Builder) -> Value | None:
    """Where zero falls between two steps, the range is shifted onto them before, and back after."""
    (x, *bounds), levels = node.inputs, node.op_as(ops.FakeQuantize).levels
    is_usual = levels in (255, 256, 65535, 65536) or (x.is_constant and 2 < levels < 256)
    if not is_usual or x.dtype is not DType.FLOAT32 or node.output.type != x.type or x.type.size == 0:
        return None
    if not all(bound.is_constant for bound in bounds):
        return None
    source, target = _along_one_axis(x.rank, *bounds[:2]), _along_one_axis(x.rank, *bounds[2:])
    if target is None or (target[1][0] > target[1][1]).any():
        return None
    out_axis, (out_low, out_high) = target
    is_signed = bool((out_low < 0).any())
    dtype = DType(f"{'' if is_signed else 'u'}int{8 if levels <= 256 else 16}")
    after = _steps(out_low, out_high, levels, out_axis, dtype)
    if x.is_constant:
        integers = _weights_as_integers(b, node, after.q, out_low == out_high)
    elif source is not None and (source[1][0] < source[1][1]).all() and (out_low < out_high).all():
        axis, (low, high) = source
        before = _steps(low, high, levels, axis, dtype)
        if levels % 2:  # one integer of the type is unused
            x = b.maximum(x, bounds[0]) if is_signed else b.minimum(x, bounds[1])
        integers = quantize(b, _plus(b, x, -before.offset, axis), before.q)
    else:
        return None
    return _plus(b, dequantize(b, integers, after.q), after.offset, out_axis)


def _weights_as_integers(b: Builder, node: Node, q: Quantization, is_empty: Array) -> Value:
    op, (x, low, high, *_) = node.op_as(ops.FakeQuantize), node.inputs
    first = _first_level(op.levels, q.dtype)
    with np.errstate(all="ignore"):
        ends = np.array(first, np.float32), np.array(first + op.levels - 1, np.float32)
        integers = np.rint(np.nan_to_num(fake_quantize(op, x.array(), low.array(), high.array(), *ends)))
    shape = [-1 if axis == q.axis else 1 for axis in range(x.rank)]
    return b.constant(np.where(is_empty.reshape(shape), np.reshape(q.zero_points, shape), integers), q.dtype, x.name)


@rule(ops.Quantize, ops.Dequantize)
def equal_scales_as_one(node: Node, b: Builder) -> Value | None:
    """Weights keep a scale a channel, since some kernels ask for it."""
    op, (x, scale, zero_point) = node.op_as(ops.Affine), node.inputs
    if op.axis is None or (x.is_constant and (scale.type.size != 1 or op.block)):
        return None
    one_scale, one_zero = uniform_value(scale), uniform_value(zero_point)
    if one_scale is None or one_zero is None:
        return None
    return b.emit(type(op)(), x, b.constant(one_scale, scale.dtype), b.constant(one_zero, zero_point.dtype))


@rule(ops.Dequantize)
def symmetric_blocks_as_signed(node: Node, b: Builder) -> Value | None:
    """Unsigned weights whose zero points are all in the middle of their type need none."""
    x, _, zero_point = node.inputs
    is_centred = x.dtype.is_unsigned and node.op_as(ops.Dequantize).block
    return with_other_sign(b, node) if is_centred and is_filled_with(zero_point, 2 ** (x.dtype.bits - 1)) else None


@rule(ops.Quantize)
def skip_round_trip(node: Node, b: Builder) -> list[Value] | None:
    return requantization.skip_round_trip(node, b)


@rule(ops.Add, ops.Sub, ops.Mul, ops.Div, description="scale or shift folded into the layer before it", order=1)
def fold_into_quantized_layer(node: Node, b: Builder) -> Value | None:
    return absorbed_step(node, b)


@rule(ops.MaxPool, ops.Resize, ops.Max, ops.Min, ops.Reduce, ops.Pad, ops.DepthToSpace, ops.SpaceToDepth)
def select_among_reals(node: Node, b: Builder) -> list[Value] | None:
    """Few targets take these on plain integers, and all do between Dequantize and Quantize."""
    return lifted(node, b)
