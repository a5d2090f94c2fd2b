"""Exact rewrites of convolutions for a processor's kernels. Each exporter takes those that its runtime gains by.

The kernels compute a whole vector of output channels, whether or not the layer has that many filters.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from nnferry.exporters.resizing import repetitions
from nnferry.ir import Array, Builder, DType, Layout, Node, Value, Weights, ops
from nnferry.ir.queries import is_half
from nnferry.support.records import frozen

VECTOR = 8
SEVERAL_PIXELS = "a convolution with few filters as one that gives several pixels at a time"
DOUBLING = "a nearest resize and a convolution as one transposed convolution"
_REPEATING = (ops.PadMode.REFLECT, ops.PadMode.SYMMETRIC, ops.PadMode.EDGE)
_WORTHWHILE_SHARE = 0.75
_MIN_MULTIPLY_ADDS = 2**20
_FREE_SIZE = 128


def is_plain(node: Node) -> bool:
    """In float32, in one group, without dilation, and with constant weights."""
    op = node.op_as(ops.Filtering)
    is_constant = all(value.is_constant for value in node.inputs[1:])
    return is_constant and node.output.dtype is DType.FLOAT32 and op.groups == 1 and set(op.window.dilations) == {1}


def like(b: Builder, original: Value, array: Array) -> Value:
    """A constant that holds only the original's values and zeros, and is stored as it is."""
    return b.constant(Weights.of(array, half=original.weights.half if original.weights else None))


def repeated_bias(b: Builder, node: Node, count: int) -> list[Value]:
    return [like(b, bias, np.tile(bias.array(), count)) for bias in node.inputs[2:]]


@frozen
class _Layer:
    """A large, plain convolution."""

    node: Node
    window: ops.Window
    count: int  # of filters
    results: list[int]  # the spatial sizes of its result, with a guess for each free one

    def cost(self, pixels: Sequence[int], least_filters: int) -> float:
        filters = max(math.ceil(self.count * math.prod(pixels) / VECTOR) * VECTOR, least_filters)
        axes = zip(self.results, pixels, self.window.kernel, self.window.strides)
        work = filters * math.prod(math.ceil(size / n) * (taps + (n - 1) * stride) for size, n, taps, stride in axes)
        return work * (1.1 if any(size % n for size, n in zip(self.results, pixels)) else 1)  # for the Slice

    def gains_by(self, pixels: Sequence[int], least_filters: int) -> bool:
        return self.cost(pixels, least_filters) <= _WORTHWHILE_SHARE * self.cost([1] * len(pixels), least_filters)

    def widened(self, b: Builder, pixels: Sequence[int]) -> Value:
        """A convolution whose channels are those of so many neighbours along each axis, in row-major order."""
        (x, filters, *_), layout, window = self.node.inputs, self.node.op_as(ops.Conv).layout, self.window
        shifts = [[(k * stride, (n - 1 - k) * stride) for k in range(n)] for n, stride in zip(pixels, window.strides)]
        wide = np.concatenate([_padded(filters.array(), layout, shift) for shift in itertools.product(*shifts)])
        kernel = [wide.shape[axis] for axis in layout.spatial_axes(wide.ndim)]
        strides, pads = [stride * n for stride, n in zip(window.strides, pixels)], []
        for axis, size in enumerate(layout.split(x.shape)[2]):
            before, after = window.pads[axis]
            if isinstance(size, int):
                steps = math.ceil(self.results[axis] / pixels[axis])
                pads.append((before, max((steps - 1) * strides[axis] + kernel[axis] - size - before, 0)))
            else:
                pads.append((before, after + kernel[axis] - window.kernel[axis]))
        op = ops.Conv(layout, ops.Window.of(kernel, strides, pads=pads))
        return b.emit(op, x, like(b, filters, wide), *repeated_bias(b, self.node, math.prod(pixels)))


def _layer(node: Node) -> _Layer | None:
    op = node.op_as(ops.Conv)
    if not is_plain(node) or (window := op.window.floored(op.layout.split(node.inputs[0].shape)[2])) is None:
        return None
    results = [size if isinstance(size, int) else _FREE_SIZE for size in op.layout.split(node.output.shape)[2]]
    filters = node.inputs[1].type.static_shape
    return _Layer(node, window, filters[0], results) if math.prod([*results, *filters]) >= _MIN_MULTIPLY_ADDS else None


def _padded(filters: Array, layout: Layout, pads: Sequence[tuple[int, int]]) -> Array:
    by_axis = dict(zip(layout.spatial_axes(filters.ndim), pads))
    return np.pad(filters, [by_axis.get(axis, (0, 0)) for axis in range(filters.ndim)])


def in_runs_of_pixels(node: Node, b: Builder, least_filters: int = VECTOR) -> Value | None:
    """Neighbours along the last axis at a time. The kernels take as long for fewer than `least_filters`."""
    layer, is_last = _layer(node), node.op_as(ops.Conv).layout is Layout.CHANNELS_LAST
    if layer is None or not all(isinstance(size, int) for size in node.inputs[0].shape[1:]):
        return None
    count, (*rows, columns) = layer.count, layer.results
    if 2 * count > VECTOR or not (is_last or math.prod(rows) == 1):  # a picture is better off with blocks
        return None
    choices = [[*[1] * len(rows), n] for n in range(1, least_filters // count + 1)]
    pixels = min(choices, key=lambda each: layer.cost(each, least_filters))
    if not layer.gains_by(pixels, least_filters):
        return None
    y, steps = layer.widened(b, pixels), math.ceil(columns / pixels[-1])
    if is_last:
        return b.cut(b.reshape(y, [-1, *rows, steps * pixels[-1], count]), -2, 0, columns)
    y = b.transpose(b.reshape(y, [-1, pixels[-1], count, steps]), [0, 2, 3, 1])
    return b.cut(b.reshape(y, [-1, count, *rows, steps * pixels[-1]]), -1, 0, columns)


def in_blocks_of_pixels(node: Node, b: Builder, least_filters: int = VECTOR) -> Value | None:
    """Two by two pixels at a time, which DepthToSpace puts in their places."""
    layer, layout = _layer(node), node.op_as(ops.Conv).layout
    if layer is None or layer.window.strides != (1, 1) or not layer.gains_by((2, 2), least_filters):
        return None
    y = b.emit(ops.DepthToSpace(layout, 2, ops.BlockOrder.DCR), layer.widened(b, (2, 2)))
    ends = {
        axis: b.plus(b.size(node.inputs[0], axis), sum(pads) + 1 - taps)
        for axis, pads, taps in zip(layout.spatial_axes(4), layer.window.pads, layer.window.kernel)
        if y.shape[axis] != node.output.shape[axis]
    }
    return b.slice(y, list(ends), [0] * len(ends), list(ends.values()))


def _without_border(x: Value, layout: Layout) -> tuple[Value, bool]:
    """What x is one pixel of mirror padding around, and whether it is."""
    if (padded := x.made_by(ops.Pad)) and padded[0].mode in _REPEATING and x.sole_user:
        inner, before, after, _ = padded[1]
        if before.type.integers == after.type.integers == tuple(layout.join(0, 0, (1, 1))):
            return inner, True
    return x, False


def absorbed_doubling(node: Node) -> tuple[Value, bool] | None:
    """What a convolution's operand is the nearest enlargement of, and whether a mirrored border lies between."""
    if not isinstance(node.op, ops.Conv) or not is_plain(node) or is_half(node.inputs[1]):
        return None
    window, layout = node.op.window, node.op.layout
    large, has_border = _without_border(node.inputs[0], layout)
    if window.strides != (1, 1) or min(window.kernel) < 3 or not large.type.is_static or large.sole_user is None:
        return None
    if large.node is None or repetitions(large.node, layout) != (2, 2):
        return None
    pads = window.explicit_pads(layout.split(node.inputs[0].shape)[2]) or ()
    is_inside = all(max(sides) < (1 if has_border else size) for sides, size in zip(pads, window.kernel))
    return (large.node.inputs[0], has_border) if is_inside else None


def before_doubling(node: Node, b: Builder, edge: ops.PadMode) -> Value | None:
    """Taps that read copies of one pixel are added beforehand, which saves over half the work of a 3x3 filter.

    `edge` is a mode of the format's that repeats the outermost pixel once.
    """
    found = absorbed_doubling(node)
    if found is None:
        return None
    (x, has_border), op = found, node.op_as(ops.Conv)
    window, layout = op.window, op.layout
    pads = window.explicit_pads(layout.split(node.inputs[0].shape)[2]) or ()
    flipped = np.flip(node.inputs[1].array(), tuple(layout.spatial_axes(4)))
    summed = sum(_padded(flipped, layout, corner) for corner in itertools.product([(0, 1), (1, 0)], repeat=2))
    if has_border:  # around doubled pixels, every kind of mirror repeats the edge
        border = layout.join(0, 0, (1, 1))
        x = b.pad(x, border, border, edge)
    crops = [[size - 1 - side + has_border for side in sides] for sides, size in zip(pads, window.kernel)]
    geometry = ops.Window.of([size + 1 for size in window.kernel], (2, 2), pads=crops)
    return b.emit(ops.ConvTranspose(layout, geometry), x, b.constant(summed), *node.inputs[2:])
