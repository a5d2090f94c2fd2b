"""Convolutions in the shapes that XNNPACK's matrix kernels run best."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from nnferry.exporters import convolutions
from nnferry.exporters.convolutions import is_plain, like, repeated_bias
from nnferry.exporters.tflite.tuning.movement import MAX_JOINED
from nnferry.ir import Array, Builder, Layout, Node, Value, ops
from nnferry.passes.rules import rule
from nnferry.support.records import frozen

_NHWC = Layout.CHANNELS_LAST
_MIN_MULTIPLY_ADDS = 2**18


@rule(ops.Conv, description=convolutions.SEVERAL_PIXELS, order=1)
def widen_narrow_convolution(node: Node, b: Builder) -> Value | None:
    return convolutions.in_runs_of_pixels(node, b)


@rule(ops.ConvTranspose, description="a transposed convolution as convolutions that give subpixels, for XNNPACK")
def transposed_by_subpixels(node: Node, b: Builder) -> Value | None:
    """XNNPACK's TRANSPOSE_CONV also multiplies the zeros between the pixels, and needs a constant output shape."""
    op, x = node.op_as(ops.ConvTranspose), node.inputs[0]
    if op.window.rank != 2 or not is_plain(node) or op.window.strides[0] not in (1, op.window.strides[1]):
        return None
    (rows, columns), work = op.window.strides, op.multiply_adds(node.input_types, [node.output.type])
    if x.type.is_static and (columns == 1 or cast(int, work) < _MIN_MULTIPLY_ADDS):
        return None
    axes = [_Axis(*each) for each in zip(op.window.kernel, op.window.strides, op.window.pads)]
    if min(min(axis.crops) for axis in axes) < 0:
        return None
    y = _subpixels(node, b, axes)
    if rows > 1:
        y = b.emit(ops.DepthToSpace(_NHWC, rows, ops.BlockOrder.DCR), y)
    elif columns > 1:
        y = b.reshaped(y, [*b.sizes(y)[:2], b.product([b.size(y, 2), columns]), node.inputs[1].type.static_shape[0]])
    for number, (before, after) in enumerate((axis.crops for axis in axes), 1):
        y = b.cut(y, number, before, -after or ops.END)
    return y


@frozen
class _Axis:
    """Of a transposed convolution. Each place within a stride has its own taps, and is a plain convolution."""

    kernel: int
    stride: int
    pads: tuple[int, int]

    @property
    def taps(self) -> int:
        """The most that a place has."""
        return math.ceil(self.kernel / self.stride)

    @property
    def _excess(self) -> tuple[int, int]:
        return self.pads[0], self.pads[1] + self.taps * self.stride - self.kernel

    @property
    def skipped(self) -> tuple[int, int]:
        """Whole strides that would be cropped, so that the convolution need not be padded for them."""
        before, after = (max(amount, 0) // self.stride for amount in self._excess)
        return min(before, max(self.kernel // self.stride - 1, 0)), min(after, self.taps - 1)

    @property
    def crops(self) -> tuple[int, int]:
        before, after = (amount - self.stride * steps for amount, steps in zip(self._excess, self.skipped))
        return before, after


def _subpixels(node: Node, b: Builder, axes: Sequence[_Axis]) -> Value:
    """The channels of every place within a stride, side by side."""
    (x, filters, *bias), (down, across) = node.inputs, axes

    def convolved(taps: Array, bias: Sequence[Value]) -> Value:
        pads = [(n - 1 - axis.skipped[0], axis.taps - 1 - axis.skipped[1]) for n, axis in zip(taps.shape[1:3], axes)]
        op = ops.Conv(_NHWC, ops.Window.of(taps.shape[1:3], pads=pads))
        return b.emit(op, x, like(b, filters, taps[:, ::-1, ::-1]), *bias)

    array, places = filters.array(), itertools.product(range(down.stride), range(across.stride))
    parts = [array[:, row :: down.stride, column :: across.stride] for row, column in places]
    is_uneven = len({part.shape for part in parts}) > 1 and all(part.size for part in parts)
    if is_uneven and len(parts) <= MAX_JOINED and len(array) >= convolutions.VECTOR:  # zeros would enlarge the file
        return b.concat([convolved(part, bias) for part in parts], 3)
    filled = [np.pad(p, [(0, 0), (0, down.taps - p.shape[1]), (0, across.taps - p.shape[2]), (0, 0)]) for p in parts]
    return convolved(np.concatenate(filled), repeated_bias(b, node, len(parts)))


@rule(ops.Conv, description=convolutions.DOUBLING)
def convolve_before_doubling(node: Node, b: Builder) -> Value | None:
    return convolutions.before_doubling(node, b, ops.PadMode.SYMMETRIC)
