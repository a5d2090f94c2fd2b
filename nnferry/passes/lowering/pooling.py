"""Pools of other ranks and dilations than a back end has."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np

from nnferry.ir import Builder, DType, Layout, Node, Value, ops
from nnferry.ir.builder import Size
from nnferry.passes.lowering.convolution import taps, window_along
from nnferry.passes.lowering.support import SLOWER
from nnferry.passes.lowering.windows import is_padded, padded_by_hand, unpadded
from nnferry.passes.rules import rule

_MAX_TAPS = 256


@rule(ops.MaxPool, ops.AveragePool, description="a global pool as a reduction", order=-2)
def global_pool_as_reduction(node: Node, b: Builder) -> Value | None:
    op, (x,) = node.op_as(ops.Pool), node.inputs
    if is_padded(op.window) or not op.window.kernel == op.window.extents == op.layout.split(x.shape)[2]:
        return None
    kind = ops.Reduction.MAX if isinstance(op, ops.MaxPool) else ops.Reduction.MEAN
    return b.reduce(kind, x, op.layout.spatial_axes(x.rank))


@rule(ops.MaxPool, ops.AveragePool, description="a 3-D pool as two 2-D ones", order=-4)
def pool_by_planes(node: Node, b: Builder) -> Value | None:
    """First within each plane, then across the planes."""
    op, (x,) = node.op_as(ops.Pool), node.inputs
    if op.window.rank < 3:
        return None
    layout = op.layout
    batch, channels, (depth, *plane) = layout.split(b.sizes(x))
    outer: tuple[Size, Size] = (b.product([batch, depth]), channels)
    if layout is Layout.CHANNELS_FIRST:
        outer = (batch, b.product([channels, depth]))
    within = replace(op, window=window_along(op.window, range(1, op.window.rank)))
    pooled = b.emit(within, b.reshaped(x, layout.join(*outer, plane)))
    plane = list(layout.split(b.sizes(pooled))[2])
    rows = b.reshaped(pooled, layout.join(batch, channels, [depth, b.product(plane)]))
    across = b.emit(replace(op, window=window_along(op.window, [0, None])), rows)
    return b.reshaped(across, layout.join(batch, channels, [layout.split(b.sizes(across))[2][0], *plane]))


@rule(ops.AveragePool, description="an average pool as a depthwise convolution", order=SLOWER)
def average_as_convolution(node: Node, b: Builder) -> Value | None:
    op, (x,) = node.op_as(ops.AveragePool), node.inputs
    channels = op.layout.split(x.shape)[1]
    if is_padded(op.window) or not isinstance(channels, int) or not x.dtype.is_float:
        return None
    filters = np.full(op.layout.join(channels, 1, op.window.kernel), 1 / math.prod(op.window.kernel))
    return b.emit(ops.Conv(op.layout, op.window, channels), x, b.constant(filters, x.dtype))


@rule(ops.MaxPool, ops.AveragePool, description="a pool as slices", order=SLOWER + 1)
def pool_by_slices(node: Node, b: Builder) -> Value | None:
    op, (x,) = node.op_as(ops.Pool), node.inputs
    window, is_max = op.window, isinstance(op, ops.MaxPool)
    if is_padded(window) or sum(window.kernel) > _MAX_TAPS:
        return None
    for axis in range(window.rank):
        line = window_along(window, [n if n == axis else None for n in range(window.rank)])
        x = functools.reduce(b.maximum if is_max else b.add, taps(b, x, op.layout, line))
    return x if is_max else b.div(x, math.prod(window.kernel))


@rule(ops.ArgMaxPool, description="a pool's indices by comparisons", order=SLOWER)
def arg_max_pool(node: Node, b: Builder) -> Value | None:
    """Of the positions in each window that hold its maximum, the least."""
    op, (x,) = node.op_as(ops.ArgMaxPool), node.inputs
    if math.prod(op.window.kernel) > _MAX_TAPS:
        return None
    layout, nowhere = op.layout, 2**30  # survives a runtime that selects among integers as floats
    spatial = layout.split(b.sizes(x))[2]
    places = b.reshaped(b.cast(b.arange(b.product(spatial)), DType.INT32), layout.join(1, 1, spatial))
    values, indices = (
        taps(b, padded_by_hand(b, operand, layout, op.window, fill), layout, unpadded(op.window))
        for operand, fill in ((x, x.dtype.extremes[0]), (places, nowhere))
    )
    best = b.emit(ops.MaxPool(layout, op.window), x)
    found = (b.where(b.emit(ops.Equal(), value, best), index, nowhere) for value, index in zip(values, indices))
    return b.cast(functools.reduce(b.minimum, found), DType.INT64)
