"""Convolutions, pools and matrix products. Padding that is neither SAME nor VALID becomes an operator of its own."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnferry.exporters.table import has, max_rank, spatial_rank, static_filter, unless
from nnferry.exporters.tflite import workarounds
from nnferry.exporters.tflite.conditions import F32, FLOAT, I16, I32, I64, NHWC
from nnferry.exporters.tflite.flatbuffer import Table
from nnferry.exporters.tflite.operators.movement import write_slice
from nnferry.exporters.tflite.subgraph import Tensor
from nnferry.exporters.tflite.translation import TABLE, Call
from nnferry.formats.tflite import TYPE_CODES
from nnferry.ir import Dim, DType, Node, ops
from nnferry.passes.lowering.windows import windowed
from nnferry.passes.refusal import Cause, Refusal, of_attribute

_SAME, _VALID = 0, 1
_UNGROUPED = has("groups", groups=1)


def _window(node: Node) -> ops.Window:
    return windowed(node).window


def _sizes(node: Node) -> tuple[Dim, ...]:
    return windowed(node).layout.split(node.inputs[0].shape)[2]


def _built_in_padding(node: Node) -> int | None:
    """VALID or SAME, if one of them gives the node's windows."""
    return _padding_code(_window(node), _sizes(node))


@functools.lru_cache(maxsize=1024)
def _padding_code(window: ops.Window, sizes: tuple[Dim, ...]) -> int | None:
    if window.padding is ops.Padding.SAME_UPPER:
        return _SAME
    floored = window.floored(sizes)
    if floored is None:
        return None
    if not any(map(any, floored.pads)):
        return _VALID
    same = ops.Window.of(window.kernel, window.strides, window.dilations, padding=ops.Padding.SAME_UPPER)
    pads = same.explicit_pads(sizes)
    if pads is None or same.output_sizes(sizes) != window.output_sizes(sizes):
        return None
    return _SAME if [before for before, _ in pads] == [before for before, _ in floored.pads] else None


def _known_padding(node: Node) -> Refusal | None:
    is_known = _built_in_padding(node) is not None or _window(node).floored(_sizes(node)) is not None
    return None if is_known else Refusal(Cause.FREE_DIMENSION, "padding that depends on a free size")


def _padded(call: Call, fill: float | None = None) -> Tensor:
    """The operand with the window's padding: real zeros, or `fill` as it is stored."""
    g, x = call.subgraph, call.inputs[0]
    window = _window(call.node).floored(_sizes(call.node))
    assert window is not None and isinstance(x.dtype, DType)
    pads = [(0, 0), *window.pads, (0, 0)]
    result = x.like(size + before + after for size, (before, after) in zip(x.shape, pads))
    if fill is None or (x.quantization is not None and x.quantization.zero_points == (fill,)):
        return g.emit("PAD", [x, g.constant(pads)], result)
    return g.emit("PADV2", [x, g.constant(pads), g.constant(fill, x.dtype, x.quantization)], result)


def _operand_and_padding(call: Call, fill: float | None = None) -> tuple[Tensor, int]:
    padding = _built_in_padding(call.node)
    return (_padded(call, fill), _VALID) if padding is None else (call.inputs[0], padding)


def _by_axis(template: str, values: Sequence[int]) -> dict[str, int]:
    return {template.format(axis): value for axis, value in zip("dhw"[-len(values) :], values)}


def _bias(call: Call) -> Tensor:
    """The node's bias, or zeros: not every kernel and delegate can do without."""
    x, weights, *given = call.inputs
    if given:
        return given[0]
    count = call.node.inputs[1].type.static_shape[0]
    if x.quantization is None or weights.quantization is None:
        return call.subgraph.constant(np.zeros(count), F32)
    dtype = I64 if x.dtype is I16 else I32
    scales = tuple(x.quantization.scales[0] * scale for scale in weights.quantization.scales)
    parameters = ops.Quantization(dtype, scales, (0,) * len(scales), 0 if len(scales) > 1 else None)
    return call.subgraph.constant(np.zeros(count), dtype, parameters)


def _fastest_bias(call: Call) -> Tensor:
    """On int16, only an int32 bias gets LiteRT's optimized kernel. That sums in int32, so no input may overflow it.

    A source's own int64 bias stays, for the runtimes that know no other.
    """
    bias, weights = _bias(call), call.inputs[1].data
    was_wide = any(x and x.type.dtype is I64 for source in call.node.sources for x in source.inputs[2:])
    if bias.dtype is not I64 or was_wide or not (bias.quantization and bias.data and weights):
        return bias
    sums = np.abs(weights.array().astype(np.int64)).sum((1, 2, 3)) * -I16.limits[0] + np.abs(bias.data.array())
    if sums.max(initial=0) > I32.limits[1]:
        return bias
    return call.subgraph.constant(bias.data.array(), I32, replace(bias.quantization, dtype=I32))


def _bias_type(call: Call, bias: Tensor | None) -> int | None:
    """Kernels on int16 take an int64 bias unless they are told otherwise."""
    return TYPE_CODES[I32] if call.output.dtype is I16 and bias is not None and bias.dtype is I32 else None


_depthwise = unless("not depthwise", lambda op, node: op.groups == 1 or op.layout.split(node.inputs[1].shape)[1] != 1)


def _conv_options(call: Call, padding: int) -> dict[str, int]:
    window = _window(call.node)
    geometry = _by_axis("stride_{}", window.strides) | _by_axis("dilation_{}_factor", window.dilations)
    return {"padding": padding, "fused_activation_function": call.fuse_activation(), **geometry}


@TABLE.add(ops.Conv, "DEPTHWISE_CONV_2D", _depthwise, FLOAT, spatial_rank(2), static_filter, _known_padding, NHWC)
def depthwise_conv(call: Call) -> None:
    x, padding = _operand_and_padding(call)
    multiplier = call.node.inputs[1].type.static_shape[0] // call.node.op_as(ops.Conv).groups
    options = Table("DepthwiseConv2DOptions", depth_multiplier=multiplier, **_conv_options(call, padding))
    call.emit([x, call.subgraph.transposed(call.inputs[1], (3, 1, 2, 0)), _bias(call)], options)


@TABLE.add(ops.Conv, "CONV_2D", FLOAT, spatial_rank(2), static_filter, _known_padding, NHWC)
def conv(call: Call) -> None:
    (x, padding), bias = _operand_and_padding(call), _fastest_bias(call)
    options = Table("Conv2DOptions", quantized_bias_type=_bias_type(call, bias), **_conv_options(call, padding))
    call.emit([x, call.inputs[1], bias], options)


@TABLE.add(ops.Conv, "CONV_3D", FLOAT, spatial_rank(3), _UNGROUPED, static_filter, _known_padding, NHWC)
def conv_3d(call: Call) -> None:
    x, padding = _operand_and_padding(call)
    filters = call.subgraph.transposed(call.inputs[1], (1, 2, 3, 4, 0))
    call.emit([x, filters, _bias(call)], Table("Conv3DOptions", **_conv_options(call, padding)))


_undilated = unless("dilation", lambda op, _: op.window.extents != op.window.kernel)


def _crops_only(node: Node) -> Refusal | None:
    """VALID padding can add less than a stride at the end, and nothing at the start."""
    window = _window(node)
    crops = all(before >= 0 and after > -stride for (before, after), stride in zip(window.pads, window.strides))
    return None if crops else of_attribute("output padding of a stride or more")


def _transposes_same(window: ops.Window) -> bool:
    """Whether a convolution with SAME padding would take the result back to the operand's size, by these windows."""
    return all(
        0 <= before + after - (kernel - stride) < stride and before == (before + after) // 2 and after >= 0
        for (before, after), kernel, stride in zip(window.pads, window.kernel, window.strides)
    )


_TRANSPOSED = (FLOAT, _UNGROUPED, _undilated, static_filter, _crops_only, NHWC)


@TABLE.add(ops.ConvTranspose, "CONV_3D_TRANSPOSE", spatial_rank(3), *_TRANSPOSED)
@TABLE.add(ops.ConvTranspose, "TRANSPOSE_CONV", spatial_rank(2), *_TRANSPOSED)
def conv_transpose(call: Call) -> None:
    g, window, (x, filters, *_) = call.subgraph, _window(call.node), call.inputs
    activation, bias = call.fuse_activation(), _bias(call)
    is_same = any(map(any, window.pads)) and _transposes_same(window)
    crops = [(0, 0) if is_same else (before, max(after, 0)) for before, after in window.pads]
    result = call.output
    if any(map(any, crops)):
        result = result.like(size + sum(crop) for size, crop in zip(result.shape, [(0, 0), *crops, (0, 0)]))
    if result.is_static:
        shape = g.constant(np.array(result.shape))
    else:
        geometry = zip(window.kernel, window.strides, window.pads, crops)
        offsets = [kernel - stride - sum(pads) + sum(crop) for kernel, stride, pads, crop in geometry]
        shape = g.shape_of(x)
        shape = g.emit("MUL", [shape, g.constant([1, *window.strides, 0])], shape.like(), Table("MulOptions"))
        offset = g.constant(np.array([0, *offsets, filters.shape[0]]))
        shape = g.emit("ADD", [shape, offset], shape.like(), Table("AddOptions"))
    fields = {"padding": _SAME if is_same else _VALID, "fused_activation_function": activation}
    fields |= _by_axis("stride_{}", window.strides)
    if window.rank == 2:
        options = Table("TransposeConvOptions", quantized_bias_type=_bias_type(call, bias), **fields)
    else:
        filters, options = g.transposed(filters, (1, 2, 3, 0, 4)), Table("Conv3DOptions", **fields)
    g.emit(call.name, [shape, filters, x, bias], result, options)
    if result is not call.output:
        bounds = {axis: slice(before, -after or None, 1) for axis, (before, after) in enumerate(crops, 1)}
        write_slice(g, result, bounds, call.output)


def _pool(call: Call, x: Tensor, padding: int) -> None:
    window = _window(call.node)
    options = Table(
        "Pool2DOptions",
        padding=padding,
        filter_height=window.kernel[0],
        filter_width=window.kernel[1],
        fused_activation_function=call.fuse_activation(),
        **_by_axis("stride_{}", window.strides),
    )
    call.emit([x], options)


@TABLE.add(ops.MaxPool, "MAX_POOL_2D", FLOAT, spatial_rank(2), _undilated, _known_padding, NHWC)
def max_pool(call: Call) -> None:
    parameters = call.inputs[0].quantization
    _pool(call, *_operand_and_padding(call, parameters.dtype.limits[0] if parameters else -math.inf))


def _counts_zeros(node: Node) -> bool:
    """Whether padding takes part in some mean. SAME padding never does."""
    pads = _window(node).explicit_pads(_sizes(node))
    return node.op_as(ops.AveragePool).counts_padding and (pads is None or any(map(any, pads)))


def _averages_alike(node: Node) -> Refusal | None:
    if not _counts_zeros(node):
        return of_attribute("padding that is left out of the mean") if _built_in_padding(node) is None else None
    window, sizes = _window(node), _sizes(node)
    floored = window.floored(sizes)
    is_whole = floored is not None and floored.pads == window.explicit_pads(sizes)
    return None if is_whole else of_attribute("a window that hangs over counted padding")


@TABLE.add(ops.AveragePool, "AVERAGE_POOL_2D", FLOAT, spatial_rank(2), _undilated, _averages_alike, NHWC)
def average_pool(call: Call) -> None:
    _pool(call, *((_padded(call), _VALID) if _counts_zeros(call.node) else _operand_and_padding(call)))


def _quantizes_inputs(call: Call) -> bool | None:
    """Whether a hybrid kernel gives its float operand a zero point. That is more accurate, but a source decides."""
    if call.inputs[0].quantization is not None or call.inputs[1].quantization is None:
        return None
    stated = (source.attributes.get("asymmetric_quantize_inputs") for source in call.node.sources)
    return next((bool(choice) for choice in stated if choice is not None), True)


@TABLE.add(ops.Linear, "FULLY_CONNECTED", FLOAT, static_filter, workarounds.delegable_rank)
def fully_connected(call: Call) -> None:
    x, weights, *given = call.inputs
    bias = given[0] if given else None
    options = Table(
        "FullyConnectedOptions",
        fused_activation_function=call.fuse_activation(),
        keep_num_dims=x.rank > 2,
        asymmetric_quantize_inputs=_quantizes_inputs(call),
        quantized_bias_type=_bias_type(call, bias),
    )
    call.emit([x, weights, bias], options)


@TABLE.add(ops.MatMul, "BATCH_MATMUL", FLOAT, max_rank(5))
def batch_matmul(call: Call) -> None:
    op = call.node.op_as(ops.MatMul)
    options = Table(
        "BatchMatMulOptions",
        adj_x=op.transpose_a,
        adj_y=op.transpose_b,
        asymmetric_quantize_inputs=_quantizes_inputs(call),
    )
    call.emit(options=options)
