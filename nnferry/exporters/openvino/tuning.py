"""Exact rewrites that make a model faster in OpenVINO's plug-in for processors."""

from __future__ import annotations

from dataclasses import replace

from nnferry.exporters import convolutions
from nnferry.ir import Builder, DType, Node, Value, ops
from nnferry.passes.lowering.convolution import window_along
from nnferry.passes.rules import rule

# Below this, the reshapes cost more than they save, as they keep the next layer from being fused.
_MIN_MULTIPLY_ADDS = 2**20


@rule(ops.Conv, description="a convolution down one column as one along a row")
def column_as_row(node: Node, b: Builder) -> Value | None:
    """The kernels compute the pixels of a row together, so a picture that is one pixel wide runs at half the speed."""
    op, (x, filters, *bias) = node.op_as(ops.Conv), node.inputs
    if x.rank != 4 or x.dtype is not DType.FLOAT32 or op.groups > 1 or not filters.is_constant:
        return None
    (_, depth, height, width), (_, count, rows, columns), (taps, across) = x.shape, node.output.shape, op.window.kernel
    if not width == columns == across == 1 or taps == 1 or any(op.window.pads[1]):
        return None
    if not (isinstance(depth, int) and isinstance(height, int) and isinstance(count, int) and isinstance(rows, int)):
        return None
    if rows == 1 or rows * count * depth * taps < _MIN_MULTIPLY_ADDS:
        return None
    turned = replace(op, window=window_along(op.window, [None, 0]))
    y = b.emit(turned, b.reshape(x, [-1, depth, 1, height]), b.reshape(filters, [count, depth, 1, taps]), *bias)
    return b.reshape(y, [-1, count, rows, 1])


@rule(ops.Conv, description=convolutions.SEVERAL_PIXELS, order=1)
def widen_narrow_convolution(node: Node, b: Builder) -> Value | None:
    return convolutions.in_runs_of_pixels(node, b) or convolutions.in_blocks_of_pixels(node, b)


@rule(ops.Conv, description=convolutions.DOUBLING)
def convolve_before_doubling(node: Node, b: Builder) -> Value | None:
    return convolutions.before_doubling(node, b, ops.PadMode.EDGE)
