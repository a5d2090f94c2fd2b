"""Convolutions in the shapes that XNNPACK's matrix kernels run best."""

from __future__ import annotations

import itertools

import numpy as np

from nnferry.exporters import convolutions
from nnferry.exporters.convolutions import is_plain, like, repeated_bias
from nnferry.ir import Builder, Layout, Node, Value, ops
from nnferry.passes.rules import rule

_NHWC = Layout.CHANNELS_LAST


@rule(ops.Conv, description=convolutions.SEVERAL_PIXELS, order=1)
def widen_narrow_convolution(node: Node, b: Builder) -> Value | None:
    return convolutions.in_runs_of_pixels(node, b)


@rule(ops.ConvTranspose, description="a transposed convolution as a convolution and DepthToSpace, for XNNPACK")
def transposed_by_subpixels(node: Node, b: Builder) -> Value | None:
    """XNNPACK takes TRANSPOSE_CONV only with a constant output shape."""
    window, (x, filters, *_) = node.op_as(ops.ConvTranspose).window, node.inputs
    if x.type.is_static or window.rank != 2 or not is_plain(node) or window.strides[0] != window.strides[1]:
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
    y = b.emit(ops.Conv(_NHWC, geometry), x, like(b, filters, stacked), *repeated_bias(b, node, stride**2))
    if stride > 1:
        y = b.emit(ops.DepthToSpace(_NHWC, stride, ops.BlockOrder.DCR), y)
    if not any(map(any, crops)):
        return y
    return b.slice(y, [1, 2], [before for before, _ in crops], [-after or ops.END for _, after in crops])


@rule(ops.Conv, description=convolutions.DOUBLING)
def convolve_before_doubling(node: Node, b: Builder) -> Value | None:
    return convolutions.before_doubling(node, b, ops.PadMode.SYMMETRIC)
