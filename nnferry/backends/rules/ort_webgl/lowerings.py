"""Selections, weights and windows in the few operators that the back end has and gets right."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from nnferry.backends.rules.ort_webgl.limits import MAX_TEXELS, patch_texels
from nnferry.executor.registry import evaluate, has_kernel
from nnferry.ir import Builder, DType, Layout, Node, Op, Value, Weights, ops
from nnferry.passes.bounds import Bounds
from nnferry.passes.lowering.padding import border_by_gather
from nnferry.passes.rules import rule

_REAL = DType.FLOAT32
_GREATEST = float(np.finfo(np.float32).max)


@rule(Op, description="compressed weights stored as float32")
def weights_computed_once(node: Node, b: Builder) -> Value | None:
    """A filter that the GPU computes is misread, and a constant that it casts is overwritten after the first run."""
    operands, y = list(node.inputs), node.outputs[0]
    if len(node.outputs) > 1 or node.op.regions or not has_kernel(node.op) or not y.type.is_static:
        return None
    if not operands or not all(x.is_constant for x in operands):
        return None
    if math.prod(y.type.static_shape) > sum(math.prod(x.type.static_shape) for x in operands):
        return None
    weights = Weights(y.dtype, y.type.static_shape, lambda: evaluate(node, [x.array() for x in operands])[0])
    return b.constant(weights, name=operands[0].name)


@rule(ops.Clip, order=-1)
def clip_to_finite_bounds(node: Node, b: Builder) -> Value | None:
    op = node.op_as(ops.Clip)
    finite = ops.Clip(max(op.low, -_GREATEST), min(op.high, _GREATEST))
    return (
        None
        if op in (finite, ops.Clip(0, math.inf)) or node.output.dtype is not _REAL
        else b.emit(finite, *node.inputs)
    )


@rule(ops.Max, ops.Min, description="a maximum or minimum as a reduction of both operands", order=1)
def extreme_by_reduction(node: Node, b: Builder) -> Value:
    kind = ops.Reduction.MAX if isinstance(node.op, ops.Max) else ops.Reduction.MIN
    shape = node.output.type.static_shape
    rows = [b.reshape(b.expand(x, shape), [1, -1]) for x in node.inputs]
    return b.reshape(b.reduce(kind, b.concat(rows, 0), [0]), shape)


@rule(ops.Expand, description="Expand as a product with ones", order=-1)
def expand_by_one_product(node: Node, b: Builder) -> Value | None:
    x, shape = b.with_rank(node.inputs[0], node.output.rank), node.output.type.static_shape
    if x.dtype is not _REAL:
        return None
    for axis, (have, wanted) in enumerate(zip(x.type.static_shape, shape)):
        if have != wanted:
            x = b.mul(x, b.along(b.constant(np.ones(wanted), _REAL), axis, x.rank))
    return x


@rule(ops.Tile, description="Tile as a Gather", order=-1)
def tile_as_gather(node: Node, b: Builder) -> Value:
    x = node.inputs[0]
    for axis, (size, length) in enumerate(zip(x.type.static_shape, node.output.type.static_shape)):
        if size != length:
            x = b.gather(x, np.arange(length) % size, axis)
    return x


@rule(ops.Pad, description="Pad as a Gather", order=-11)
def border_in_one_step(node: Node, b: Builder) -> list[Value] | None:
    """Each slice of a border would be a shader of its own."""
    return border_by_gather(node, b)


@rule(ops.Where, description="Where as products that skip what is not chosen", order=-1)
def where_by_masks(node: Node, b: Builder) -> Value | None:
    """Zero times an infinity is NaN. PRelu reads its slope only where the mask is negative."""
    condition, *sides = node.inputs
    if node.output.dtype is not _REAL:
        return None
    first = b.cast(condition, _REAL)
    masks = first, b.sub(1, first)
    added, subtracted = [], []
    for side, mask, other in zip(sides, masks, masks[::-1]):
        if _is_finite(side):
            added.append(b.mul(mask, side))
        else:
            signs = b.expand(b.sub(other, mask), node.output.type.static_shape)
            subtracted.append(b.mul(b.emit(ops.PRelu(), signs, side), mask))
    if not subtracted:
        return b.sum(added)
    return b.sub(added[0], subtracted[0]) if added else b.emit(ops.Neg(), b.sum(subtracted))


def _is_finite(x: Value) -> bool:
    cast = x.made_by(ops.Cast)
    return bool(np.isfinite(x.array()).all()) if x.is_constant else bool(cast and not cast[1][0].dtype.is_float)


@rule(ops.Pow, description="Pow of the magnitude, with the sign apart", order=5)
def pow_of_magnitude(node: Node, b: Builder) -> Value | None:
    """A negative base with a fractional exponent has no result, and gets that of its magnitude."""
    base, exponent = node.inputs
    if base.dtype is not _REAL or Bounds().of(base)[0] >= 0:
        return None
    half = b.mul(exponent, 0.5)
    is_odd = b.emit(ops.Greater(), half, b.emit(ops.Floor(), half))
    flips = b.cast(b.emit(ops.And(), is_odd, b.emit(ops.Less(), base, 0)), _REAL)
    return b.mul(b.emit(ops.Pow(), b.emit(ops.Abs(), base), exponent), b.sub(1, b.mul(flips, 2)))


@rule(ops.Slice, order=-1)
def slice_within_bounds(node: Node, b: Builder) -> Value | None:
    op, (x, starts, stops) = node.op_as(ops.Slice), node.inputs
    if set(op.steps) != {1}:
        return None
    limits = [size if isinstance(size := x.shape[axis], int) else ops.END for axis in op.axes]
    first, last = (np.clip(bound.array(), np.negative(limits), limits).tolist() for bound in (starts, stops))
    return b.slice(x, op.axes, first, last)


@rule(ops.Conv, description="a large convolution in two bands of rows", order=-11)
def convolution_in_bands(node: Node, b: Builder) -> Value | None:
    op, (x, *parameters) = node.op_as(ops.Conv), node.inputs
    if patch_texels(node) <= MAX_TEXELS or op.layout is not Layout.CHANNELS_FIRST or x.rank != 4:
        return None
    window, rows, height = op.window.floored(x.shape[2:]), node.output.type.static_shape[2], x.type.static_shape[2]
    if window is None or rows < 2:
        return None
    bands = []
    for first, last in ((0, rows // 2), (rows // 2, rows)):
        start = first * window.strides[0] - window.pads[0][0]
        stop = start + (last - first - 1) * window.strides[0] + window.extents[0]
        pads = ((max(-start, 0), max(stop - height, 0)), window.pads[1])
        band = b.cut(x, 2, max(start, 0), min(stop, height))
        bands.append(b.emit(replace(op, window=replace(window, pads=pads)), band, *parameters))
    return b.concat(bands, 2)
