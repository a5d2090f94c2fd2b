"""Steps towards forms that only ONNX has."""

from __future__ import annotations

from dataclasses import replace

from nnferry.exporters.onnx.operators.windows import InputMajorConvTranspose
from nnferry.ir import Builder, Layout, Node, Value, ops
from nnferry.passes.lowering.normalization import layer_norm_of_trailing_axes
from nnferry.passes.rules import rule


@rule(ops.ConvTranspose, order=-10)
def input_major_filters(node: Node, b: Builder) -> Value | None:
    """Reorder the filters. What output padding cannot add to the result is padded on, before the bias."""
    op, (x, filters, *bias) = node.op_as(ops.ConvTranspose), node.inputs
    if op.layout is not Layout.CHANNELS_FIRST:
        return None
    outputs, inputs, *kernel = filters.type.static_shape
    if op.groups == 1:
        filters = b.move_axis(filters, 0, 1)
    else:
        if min(inputs, outputs // op.groups) > 1:
            filters = b.move_axis(b.reshape(filters, [op.groups, -1, inputs, *kernel]), 1, 2)
        filters = b.reshape(filters, [inputs * op.groups, outputs // op.groups, *kernel])
    window = op.window
    pads = tuple((max(first, 0), max(last, 1 - stride)) for (first, last), stride in zip(window.pads, window.strides))
    if pads == window.pads:
        return b.emit(InputMajorConvTranspose(op), x, filters, *bias)
    inner = b.emit(InputMajorConvTranspose(replace(op, window=replace(window, pads=pads))), x, filters)
    before, after = ([0, 0, *(new[side] - old[side] for new, old in zip(pads, window.pads))] for side in (0, 1))
    padded = b.pad(inner, before, after)
    return b.add(padded, b.along(bias[0], 1, x.rank)) if bias else padded


@rule(ops.Linear, order=-10)
def linear_as_mat_mul(node: Node, b: Builder) -> Value | None:
    """MatMul takes any rank, and ONNX Runtime fuses it with the bias and with what follows."""
    x, weights, *bias = node.inputs
    if bias and x.made_by(ops.Dequantize) and weights.made_by(ops.Dequantize):
        return None  # only a Gemm on rows has an integer kernel with a bias
    product = b.emit(ops.MatMul(), x, b.transpose(weights, (1, 0)))
    return b.add(product, bias[0]) if bias else product


@rule(ops.LayerNorm, order=-10)
def layer_norm_with_whole_parameters(node: Node, b: Builder) -> list[Value] | None:
    """Ahead of the changes of type, which the operator does not need."""
    return layer_norm_of_trailing_axes(node, b)
