"""Convolutions in the shapes that XNNPACK's matrix kernels run best."""

from __future__ import annotations

import itertools
import math

import numpy as np

from nnferry.exporters.tflite.conditions import F32
from nnferry.exporters.tflite.operators.resampling import repetitions
from nnferry.ir import Array, Builder, Layout, Node, Value, Weights, ops
from nnferry.ir.queries import is_half
from nnferry.passes.rules import rule

_NHWC = Layout.CHANNELS_LAST
# The kernels compute at least this many output channels together, whether or not the filter has them.
_TILE = 8
_WORTHWHILE_SHARE = 0.75
_MIN_MULTIPLY_ADDS = 2**20


def _is_plain(node: Node) -> bool:
    """Two-dimensional, in float32, in one group, without dilation, and with constant weights."""
    op = node.op_as(ops.Filtering)
    is_constant = all(value.is_constant for value in node.inputs[1:])
    return is_constant and node.output.dtype is F32 and op.groups == 1 and op.window.dilations == (1, 1)


def _like(b: Builder, original: Value, array: Array) -> Value:
    """A constant that holds only the original's values and zeros, and is stored as it is."""
    return b.constant(Weights.of(array, half=original.weights.half if original.weights else None))


def _repeated_bias(b: Builder, node: Node, count: int) -> list[Value]:
    return [_like(b, bias, np.tile(bias.array(), count)) for bias in node.inputs[2:]]


@rule(ops.Conv, description="a convolution with few filters as one that gives several pixels at a time", order=1)
def widen_narrow_convolution(node: Node, b: Builder) -> Value | None:
    if not _is_plain(node) or node.inputs[1].type.static_shape[0] > _TILE // 2:
        return None
    x, filters = node.inputs[:2]
    (_, height, width, _), (_, rows, columns, count) = x.shape, node.output.type.shape
    window = node.op_as(ops.Conv).window.floored((height, width))
    if window is None or not (isinstance(rows, int) and isinstance(columns, int) and isinstance(count, int)):
        return None
    if not isinstance(width, int) or rows * columns * math.prod(filters.type.static_shape) < _MIN_MULTIPLY_ADDS:
        return None
    taps, stride = window.kernel[1], window.strides[1]

    def cost(pixels: int) -> float:
        return math.ceil(columns / pixels) * (taps + (pixels - 1) * stride) * (1.1 if columns % pixels else 1)

    pixels = min(range(1, _TILE // count + 1), key=cost)
    if cost(pixels) > _WORTHWHILE_SHARE * cost(1):
        return None
    shifts = [(n * stride, (pixels - 1 - n) * stride) for n in range(pixels)]
    wide = np.concatenate([np.pad(filters.array(), [(0, 0), (0, 0), shift, (0, 0)]) for shift in shifts])
    steps, before = math.ceil(columns / pixels), window.pads[1][0]
    after = max((steps - 1) * stride * pixels + wide.shape[2] - width - before, 0)
    geometry = ops.Window.of(
        wide.shape[1:3], (window.strides[0], stride * pixels), pads=(window.pads[0], (before, after))
    )
    y = b.emit(ops.Conv(_NHWC, geometry), x, _like(b, filters, wide), *_repeated_bias(b, node, pixels))
    return b.cut(b.reshape(y, [-1, rows, steps * pixels, count]), 2, 0, columns)


@rule(ops.ConvTranspose, description="a transposed convolution as a convolution and DepthToSpace, for XNNPACK")
def transposed_by_subpixels(node: Node, b: Builder) -> Value | None:
    """XNNPACK takes TRANSPOSE_CONV only with a constant output shape."""
    window, (x, filters, *_) = node.op_as(ops.ConvTranspose).window, node.inputs
    if x.type.is_static or not _is_plain(node) or window.strides[0] != window.strides[1]:
        return None
    stride = window.strides[0]
    spare = [-size % stride for size in window.kernel]
    crops = [(before, after + extra) for (before, after), extra in zip(window.pads, spare)]
    if min(after for _, after in crops) < 0:
        return None
    padded = np.pad(filters.array(), [(0, 0), (0, spare[0]), (0, spare[1]), (0, 0)])
    phases = itertools.product(range(stride), repeat=2)
    stacked = np.concatenate([padded[:, row::stride, column::stride] for row, column in phases])[:, ::-1, ::-1]
    geometry = ops.Window.of(stacked.shape[1:3], pads=[(size - 1, size - 1) for size in stacked.shape[1:3]])
    y = b.emit(ops.Conv(_NHWC, geometry), x, _like(b, filters, stacked), *_repeated_bias(b, node, stride**2))
    if stride > 1:
        y = b.emit(ops.DepthToSpace(_NHWC, stride, ops.BlockOrder.DCR), y)
    if not any(map(any, crops)):
        return y
    return b.slice(y, [1, 2], [before for before, _ in crops], [-after or ops.END for _, after in crops])


def _without_border(x: Value) -> tuple[Value, bool]:
    """What x is one pixel of mirror padding around, and whether it is."""
    if (padded := x.made_by(ops.Pad)) and padded[0].mode is not ops.PadMode.CONSTANT and x.sole_user:
        inner, before, after, _ = padded[1]
        if before.type.integers == after.type.integers == (0, 1, 1, 0):
            return inner, True
    return x, False


def absorbed_doubling(node: Node) -> tuple[Value, bool] | None:
    """What a convolution's operand is the nearest enlargement of, and whether a mirrored border lies between."""
    if not isinstance(node.op, ops.Conv) or not _is_plain(node) or is_half(node.inputs[1]):
        return None
    window = node.op.window
    large, has_border = _without_border(node.inputs[0])
    if window.strides != (1, 1) or min(window.kernel) < 3 or not large.type.is_static or large.sole_user is None:
        return None
    if large.node is None or repetitions(large.node) != (2, 2):
        return None
    pads = window.explicit_pads(node.inputs[0].shape[1:3]) or ()
    is_inside = all(max(sides) < (1 if has_border else size) for sides, size in zip(pads, window.kernel))
    return (large.node.inputs[0], has_border) if is_inside else None


@rule(ops.Conv, description="a nearest resize and a convolution as one transposed convolution")
def convolve_before_doubling(node: Node, b: Builder) -> Value | None:
    """Taps that read copies of one pixel are added beforehand, which saves over half the work of a 3x3 filter."""
    found = absorbed_doubling(node)
    if found is None:
        return None
    (x, has_border), window, filters = found, node.op_as(ops.Conv).window, node.inputs[1].array()
    pads = window.explicit_pads(node.inputs[0].shape[1:3]) or ()
    corners = itertools.product([(0, 1), (1, 0)], repeat=2)
    summed = sum(np.pad(filters[:, ::-1, ::-1], [(0, 0), *corner, (0, 0)]) for corner in corners)
    if has_border:  # around doubled pixels, every kind of mirror repeats the edge
        x = b.pad(x, [0, 1, 1, 0], [0, 1, 1, 0], ops.PadMode.SYMMETRIC)
    crops = [[size - 1 - side + has_border for side in sides] for sides, size in zip(pads, window.kernel)]
    geometry = ops.Window.of([size + 1 for size in window.kernel], (2, 2), pads=crops)
    return b.emit(ops.ConvTranspose(_NHWC, geometry), x, b.constant(summed), *node.inputs[2:])
