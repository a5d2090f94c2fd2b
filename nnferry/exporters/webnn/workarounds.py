"""Ways around the faults of Chromium's WebNN. Each leaves a form that is valid in every implementation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnferry.executor.interpolation import resize_taps
from nnferry.exporters.webnn.windows import SWAP_ENDS, DepthwiseConv, has_tflite_padding
from nnferry.exporters.workaround import Affected, workaround
from nnferry.ir import Builder, DType, Layout, Node, Op, Value, ops
from nnferry.passes.quantization.layers import shifted, stored_weights
from nnferry.passes.quantization.parameters import dequantize
from nnferry.passes.rules import rule

_CHROMIUM = Affected("Chromium", ("153",))


@workaround(_CHROMIUM, "softplus and reduceLogSumExp take e^x as written, which overflows above 88.")
def overflows(op: Op, node: Node) -> bool:
    return isinstance(op, ops.Softplus) or (isinstance(op, ops.Reduce) and op.kind is ops.Reduction.LOG_SUM_EXP)


@workaround(_CHROMIUM, "A pool whose padding is not TensorFlow's SAME or VALID counts it, as zeros.")
def counts_its_padding(op: ops.Pool, node: Node) -> bool:
    return not has_tflite_padding(node, op.layout.split(node.inputs[0].type.static_shape)[2])


@workaround(_CHROMIUM, "A nearest resample2d rounds ties up, where the specification rounds them down.")
def meets_a_tie(op: ops.Resize, node: Node) -> bool:
    is_nearest = op.interpolation is ops.Interpolation.NEAREST
    return is_nearest and picks_otherwise(node, ops.NearestRounding.ROUND_PREFER_CEIL)


def picks_otherwise(node: Node, rounding: ops.NearestRounding) -> bool:
    """Whether a nearest resize would read other pixels with this rounding."""
    op, before, after = node.op_as(ops.Resize), node.inputs[0].type.static_shape, node.output.type.static_shape
    ways = op, replace(op, rounding=rounding)
    for which, axis in enumerate(op.axes):
        own, other = (resize_taps(way, which, before[axis], after[axis]) for way in ways)
        if not np.array_equal(own.indices, other.indices):
            return True
    return False


@rule(ops.Filtering, ops.Linear)
@workaround(_CHROMIUM, "int8 weights whose zero point is not 0 are fused into a kernel that then fails on them.")
def asymmetric_weights_as_unsigned(node: Node, b: Builder) -> Value | None:
    weights, (x, _, *bias) = stored_weights(node), node.inputs
    if weights is None or weights.q.dtype is not DType.INT8 or not any(weights.q.zero_points):
        return None
    unsigned = shifted(b, weights, DType.UINT8)
    return b.emit(node.op, x, dequantize(b, unsigned.integers, unsigned.q), *bias)


@rule(ops.Conv, order=1)
@workaround(_CHROMIUM, "Depthwise filters with a scale for each channel fail unless their layout is ihwo.")
def depthwise_filters(node: Node, b: Builder) -> Value | None:
    op, (x, filters, *bias) = node.op_as(ops.Conv), node.inputs
    is_depthwise = 1 < op.groups == x.shape[-1] == filters.shape[0]
    if type(op) is not ops.Conv or op.layout is not Layout.CHANNELS_LAST or not is_depthwise:
        return None
    return b.emit(DepthwiseConv(op.layout, op.window, op.groups), x, b.transpose(filters, SWAP_ENDS), *bias)
