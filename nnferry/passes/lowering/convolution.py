"""Convolutions of other ranks, groups, dilations and paddings than a back end has."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnferry.ir import Builder, Layout, Node, Value, ops
from nnferry.ir.queries import is_weight, uniform_value
from nnferry.passes.lowering.support import LAST_RESORT, SLOWER, in_channels_last, split_weights, with_zeros_between
from nnferry.passes.lowering.windows import is_padded, windowed
from nnferry.passes.rules import rule

# With more groups than this, one convolution over inserted zeros beats a transposed one for each group.
_FEW_GROUPS = 4


def window_along(window: ops.Window, axes: Sequence[int | None]) -> ops.Window:
    """The window of some spatial axes, where None stands for a new axis that it leaves alone."""
    kernel, strides, dilations = (
        tuple(1 if axis is None else items[axis] for axis in axes)
        for items in (window.kernel, window.strides, window.dilations)
    )
    pads = tuple((0, 0) if axis is None else window.pads[axis] for axis in axes)
    return replace(window, kernel=kernel, strides=strides, dilations=dilations, pads=pads)


def taps(b: Builder, x: Value, layout: Layout, window: ops.Window) -> Iterator[Value]:
    """For each element of an unpadded window, in row-major order, what it covers in all the windows."""
    for tap in itertools.product(*map(range, window.kernel)):
        moving = [n for n in range(window.rank) if window.kernel[n] > 1 or window.strides[n] > 1]
        starts = [tap[n] * window.dilations[n] for n in moving]
        stops = [start + 1 - window.extents[n] or ops.END for n, start in zip(moving, starts)]
        axes = [layout.spatial_axes(x.rank)[n] for n in moving]
        yield b.slice(x, axes, starts, stops, [window.strides[n] for n in moving])


def _with_bias(b: Builder, y: Value, layout: Layout, bias: Sequence[Value]) -> Value:
    return b.add(y, b.along(bias[0], layout.channel_axis(y.rank), y.rank)) if bias else y


@rule(ops.Filtering, ops.Pool, description="a 1-D window as a 2-D one", order=-4)
def one_dimension_as_two(node: Node, b: Builder) -> Value | None:
    op = windowed(node)
    if op.window.rank != 1:
        return None
    height = [op.layout.spatial_axes(4)[0]]
    inputs = [b.unsqueeze(x, height) if n < op.laid_out else x for n, x in enumerate(node.inputs)]
    return b.squeeze(b.emit(replace(op, window=window_along(op.window, [None, 0])), *inputs), height)


@rule(ops.Conv, description="a 3-D convolution as a sum of 2-D ones", order=SLOWER)
@in_channels_last
def convolution_by_planes(node: Node, b: Builder) -> Value | None:
    """Each plane of the filter convolves the planes that it meets, which join the batch."""
    op, (x, filters, *bias) = node.op_as(ops.Conv), node.inputs
    if op.window.rank < 3 or is_padded(op.window):
        return None
    flat = replace(op, window=window_along(op.window, range(1, op.window.rank)))
    terms = []
    for n, planes in enumerate(taps(b, x, op.layout, window_along(op.window, [0] + [None] * flat.window.rank))):
        sizes = b.sizes(planes)
        batched = b.reshaped(planes, [b.product(sizes[:2]), *sizes[2:]])
        terms.append(b.emit(flat, batched, b.squeeze(b.cut(filters, 1, n, n + 1), [1]), *bias if n == 0 else []))
    result = b.sum(terms)
    return b.reshaped(result, [*sizes[:2], *b.sizes(result)[1:]])


def _by_groups(node: Node, b: Builder) -> Value | None:
    op, (x, *weights) = node.op_as(ops.Filtering), node.inputs
    if op.groups == 1:
        return None
    axis = op.layout.channel_axis(x.rank)
    parts = b.split(x, axis, [weights[0].type.static_shape[axis]] * op.groups)
    groups = zip(parts, *(split_weights(b, operand, op.groups) for operand in weights))
    return b.concat([b.emit(replace(op, groups=1), *operands) for operands in groups], axis)


@rule(ops.Filtering, description="a grouped convolution as one for each group", order=1)
def few_groups_apart(node: Node, b: Builder) -> Value | None:
    is_few = isinstance(node.op, ops.ConvTranspose) and node.op.groups <= _FEW_GROUPS
    return _by_groups(node, b) if is_few else None


@rule(ops.Filtering, description="a grouped convolution as one for each group", order=SLOWER + 5)
def groups_apart(node: Node, b: Builder) -> Value | None:
    return _by_groups(node, b)


@rule(ops.Filtering, description="dilation as zeros in the filter", order=SLOWER + 1)
def dilated_filter(node: Node, b: Builder) -> Value | None:
    op, (x, filters, *bias) = node.op_as(ops.Filtering), node.inputs
    window, axes = op.window, op.layout.spatial_axes(x.rank)
    if set(window.dilations) == {1}:
        return None

    def spread(weights: Value, zero: float) -> Value:
        for axis, dilation, extent in zip(axes, window.dilations, window.extents):
            weights = b.cut(with_zeros_between(b, weights, axis, dilation, zero), axis, 0, extent)
        return weights

    dequantized = filters.made_by(ops.Dequantize)
    zero = uniform_value(dequantized[1][2]) if dequantized and dequantized[0].block is None else None
    if dequantized and zero is not None and dequantized[0].axis not in axes:
        wider = b.emit(dequantized[0], spread(dequantized[1][0], zero), *dequantized[1][1:])
    else:
        wider = spread(filters, 0)
    plain = replace(window, kernel=window.extents, dilations=(1,) * window.rank)
    return b.emit(replace(op, window=plain), x, wider, *bias)


@rule(ops.Conv, description="a strided convolution as a plain one and a Slice", order=LAST_RESORT)
def stride_apart(node: Node, b: Builder) -> Value | None:
    op, rank = node.op_as(ops.Conv), node.op_as(ops.Conv).window.rank
    if set(op.window.strides) == {1} or is_padded(op.window):
        return None
    dense = b.emit(replace(op, window=replace(op.window, strides=(1,) * rank)), *node.inputs)
    return b.slice(dense, op.layout.spatial_axes(dense.rank), [0] * rank, [ops.END] * rank, op.window.strides)


@rule(ops.Filtering, description="a convolution's bias as an Add", order=SLOWER)
def computed_bias_apart(node: Node, b: Builder) -> Value | None:
    op, (x, filters, *bias) = node.op_as(ops.Filtering), node.inputs
    if not bias or (is_weight(bias[0]) and isinstance(op, ops.Conv)):
        return None
    return _with_bias(b, b.emit(op, x, filters), op.layout, bias)


@rule(ops.Conv, description="a convolution as a matrix product", order=LAST_RESORT)
@in_channels_last
def convolution_as_product(node: Node, b: Builder) -> Value | None:
    op, (x, filters, *bias) = node.op_as(ops.Conv), node.inputs
    if op.groups != 1 or is_padded(op.window):
        return None
    patches = b.concat(list(taps(b, x, op.layout, op.window)), -1)
    count, *rest = b.sizes(filters)
    return b.emit(ops.Linear(), patches, b.reshaped(filters, [count, b.product(rest)]), *bias)


def _reframed(b: Builder, y: Value, layout: Layout, crops: Sequence[tuple[int, int]]) -> Value:
    """y with amounts cut off both ends of its spatial axes; a negative amount adds zeros."""
    before, after = (layout.join(0, 0, [max(-amount, 0) for amount in side]) for side in zip(*crops))
    y = b.pad(y, before, after)
    cuts = [(axis, crop) for axis, crop in zip(layout.spatial_axes(y.rank), crops) if max(crop) > 0]
    starts = [max(first, 0) for _, (first, _) in cuts]
    stops = [-last if last > 0 else ops.END for _, (_, last) in cuts]
    return b.slice(y, [axis for axis, _ in cuts], starts, stops)


@rule(ops.ConvTranspose, description="a transposed convolution's padding as a Slice")
def transposed_padding_apart(node: Node, b: Builder) -> Value | None:
    op, (x, filters, *bias) = node.op_as(ops.ConvTranspose), node.inputs
    if not is_padded(op.window) or op.groups > _FEW_GROUPS or set(op.window.dilations) != {1}:
        return None
    whole = replace(op, window=replace(op.window, pads=((0, 0),) * op.window.rank))
    if np.min(op.window.pads) >= 0:
        return _reframed(b, b.emit(whole, *node.inputs), op.layout, op.window.pads)
    return _with_bias(b, _reframed(b, b.emit(whole, x, filters), op.layout, op.window.pads), op.layout, bias)


@rule(ops.ConvTranspose, description="a transposed convolution as a convolution over inserted zeros", order=SLOWER)
def transposed_as_convolution(node: Node, b: Builder) -> Value:
    op, (x, filters, *bias) = node.op_as(ops.ConvTranspose), node.inputs
    window, axes = op.window, op.layout.spatial_axes(x.rank)
    for axis, stride in zip(axes, window.strides):
        x = with_zeros_between(b, x, axis, stride)
    geometry = zip(window.extents, window.strides, window.pads)
    pads = [(extent - 1 - before, extent - stride - after) for extent, stride, (before, after) in geometry]
    if np.min(pads) < 0:
        x, pads = _reframed(b, x, op.layout, [(-before, -after) for before, after in pads]), []
    forward = ops.Conv(op.layout, ops.Window.of(window.kernel, None, window.dilations, pads), op.groups)
    return b.emit(forward, x, b.emit(ops.Reverse(axes), filters), *bias)
