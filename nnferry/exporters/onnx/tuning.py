"""Exact rewrites that make a model faster in ONNX Runtime on a processor."""

from __future__ import annotations

from nnferry.exporters import convolutions
from nnferry.exporters.onnx.lowerings import input_major_filters
from nnferry.ir import Builder, Node, Value, ops
from nnferry.passes.rules import rule

# One vector of filters takes nearly as long as two.
_LEAST_FILTERS = 2 * convolutions.VECTOR


@rule(ops.Conv, description=convolutions.SEVERAL_PIXELS, order=1)
def widen_narrow_convolution(node: Node, b: Builder) -> Value | None:
    depth = node.inputs[1].shape[1]
    if not isinstance(depth, int) or (depth > convolutions.VECTOR and depth % 4):
        return None  # it runs these as a matrix product, which has no idle filters
    in_runs = convolutions.in_runs_of_pixels(node, b, _LEAST_FILTERS)
    return in_runs or convolutions.in_blocks_of_pixels(node, b, _LEAST_FILTERS)


@rule(ops.Conv, description=convolutions.DOUBLING)
def convolve_before_doubling(node: Node, b: Builder) -> list[Value] | None:
    y = convolutions.before_doubling(node, b, ops.PadMode.EDGE)
    return None if y is None or y.node is None else input_major_filters(y.node, b)
