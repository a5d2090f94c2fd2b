"""Convolutions, pools and resampling."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from nnferry.exporters.openvino import workarounds
from nnferry.exporters.openvino.conditions import channels_first, floats
from nnferry.exporters.openvino.net import TABLE, Net, Tensor
from nnferry.exporters.table import spatial_rank, static_filter, undilated, unless
from nnferry.formats.openvino import GRID_INTERPOLATIONS
from nnferry.ir import DType, Node, ops
from nnferry.passes.refusal import Cause

_MODES = {
    ops.Interpolation.NEAREST: "nearest",
    ops.Interpolation.LINEAR: "linear_onnx",
    ops.Interpolation.CUBIC: "cubic",
}
_LACKING_COORDINATES = (ops.Coordinates.HALF_PIXEL_SYMMETRIC, ops.Coordinates.TF_CROP_AND_RESIZE)
_windowed = floats, spatial_rank(1, 2, 3)
_floored = unless("ceil rounding", lambda op, node: op.window.rounding is ops.Rounding.CEIL)


def _geometry(window: ops.Window) -> dict[str, object]:
    before, after = zip(*window.pads)
    return {"strides": window.strides, "pads_begin": before, "pads_end": after, "auto_pad": window.padding.value}


def _biased(net: Net, y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else net.binary(ops.Add(), y, net.along(bias, 1, y.type.rank))


def _in_groups(net: Net, filters: Tensor, groups: int) -> Tensor:
    outputs, *rest = filters.type.static_shape
    return net.reshape(filters, [groups, outputs // groups, *rest])


@TABLE.add(ops.Conv, "Convolution", *_windowed, static_filter, _floored, channels_first)
def convolution(net: Net, node: Node, x: Tensor, filters: Tensor, bias: Tensor | None = None) -> Tensor:
    op, name = node.op_as(ops.Conv), "Convolution"
    x = workarounds.unfused_factors(net, x, op.window) or workarounds.unfused_broadcast(net, x) or x
    if unbiased := workarounds.with_bias_first(net, node, x):
        (x, filters), bias = unbiased, None
    x, filters = workarounds.with_second_channel(net, node, x, filters) or (x, filters)
    if op.groups > 1:
        name, filters = "GroupConvolution", _in_groups(net, filters, op.groups)
    y = net.add(name, 1, [x, filters], node.output.type, dilations=op.window.dilations, **_geometry(op.window))
    return _biased(net, y, bias)


def _extends_too_far(op: ops.ConvTranspose, node: Node) -> bool:
    return any(before < 0 or -after >= stride for (before, after), stride in zip(op.window.pads, op.window.strides))


@TABLE.add(
    ops.ConvTranspose,
    "ConvolutionBackpropData",
    *_windowed,
    static_filter,
    unless("negative padding", _extends_too_far),
    channels_first,
)
def transposed_convolution(net: Net, node: Node, x: Tensor, filters: Tensor, bias: Tensor | None = None) -> Tensor:
    op, name, rank = node.op_as(ops.ConvTranspose), "ConvolutionBackpropData", x.type.rank
    x = workarounds.unfused_pad(net, node, x) or workarounds.unfused_broadcast(net, x) or x
    if op.groups > 1:
        name = f"Group{name}"
        filters = net.transpose(_in_groups(net, filters, op.groups), [0, 2, 1, *range(3, rank + 1)])
    else:
        filters = net.transpose(filters, [1, 0, *range(2, rank)])
    ends = [after for _, after in op.window.pads]
    geometry = _geometry(op.window) | {
        "pads_end": [max(n, 0) for n in ends],
        "output_padding": [max(-n, 0) for n in ends],
    }
    y = net.add(name, 1, [x, filters], node.output.type, dilations=op.window.dilations, **geometry)
    return _biased(net, y, bias)


def _rounds_otherwise(op: ops.Pool, node: Node) -> bool:
    """Its ceil rounding keeps a last window that starts in the padding."""
    window, sizes, counts = op.window, *(op.layout.split(x.shape)[2] for x in (node.inputs[0], node.output))
    return window.rounding is ops.Rounding.CEIL and any(
        (size + sum(pads) - extent + stride - 1) // stride + 1 != count
        for size, count, extent, stride, pads in zip(sizes, counts, window.extents, window.strides, window.pads)
    )


def _overhangs(op: ops.Pool, node: Node) -> bool:
    """It takes no window that is larger than the padded input, and none that holds only padding."""
    window, sizes = op.window, op.layout.split(node.inputs[0].shape)[2]
    return window.padding is ops.Padding.EXPLICIT and any(
        max(pads) >= extent or (isinstance(size, int) and size + sum(pads) < extent)
        for size, extent, pads in zip(sizes, window.extents, window.pads)
    )


def _counts_overhang(op: ops.AveragePool, node: Node) -> bool:
    return op.counts_padding and op.window.rounding is ops.Rounding.CEIL and any(map(any, op.window.pads))


_pooled = (
    *_windowed,
    unless("a last window that starts in the padding", _rounds_otherwise),
    unless("a window outside the input", _overhangs),
    unless("ceil rounding of a free size", workarounds.drops_a_short_side),
)


@TABLE.add(ops.MaxPool, "MaxPool", *_pooled, channels_first)
def max_pool(net: Net, node: Node, x: Tensor) -> Tensor:
    window, result = node.op_as(ops.MaxPool).window, node.output.type
    geometry = _geometry(window) | {"kernel": window.kernel, "rounding_type": window.rounding.value}
    if max(window.dilations) == 1:
        return net.add("MaxPool", 1, [x], result, **geometry)
    geometry |= {"dilations": window.dilations, "index_element_type": "i64", "axis": 0}
    return net.add_all("MaxPool", 8, [x], [result, result.with_dtype(DType.INT64)], **geometry).outputs[0]


@TABLE.add(
    ops.AveragePool,
    "AvgPool",
    *_pooled,
    undilated,
    unless("counted padding with ceil rounding", _counts_overhang),
    channels_first,
)
def average_pool(net: Net, node: Node, x: Tensor) -> Tensor:
    op = node.op_as(ops.AveragePool)
    geometry = _geometry(op.window) | {"kernel": op.window.kernel, "exclude-pad": not op.counts_padding}
    return net.add("AvgPool", 1, [x], node.output.type, rounding_type=op.window.rounding.value, **geometry)


def _has_other_sizes(op: ops.Resize, node: Node) -> bool:
    """Whether the scales alone might give OpenVINO other sizes, or other positions, than ours."""
    for axis, scale in zip(op.axes, op.scales or ()):
        old, new = node.inputs[0].shape[axis], node.output.shape[axis]
        if isinstance(old, int):
            if int(np.float32(old) * (np.float32(scale) + np.float32(1e-6))) != new:
                return True
            if op.coordinates is ops.Coordinates.ALIGN_CORNERS and old * scale != new:
                return True
        elif len(node.inputs) > 1 or Fraction(scale).denominator > 256:
            return True
    return False


@TABLE.add(
    ops.Resize,
    "Interpolate",
    floats,
    unless("antialiasing", lambda op, node: op.antialias),
    unless(
        "cubic weights without the outside",
        lambda op, node: op.excludes_outside and _MODES[op.interpolation] == "cubic",
    ),
    unless("these coordinates", lambda op, node: op.coordinates in _LACKING_COORDINATES),
    unless("sizes that the scales do not give", _has_other_sizes),
    unless("a scale that leaves the size as it is", workarounds.ignores_a_scale),
    spatial_rank(1, 2, 3),
    unless(
        "cubic, but not 2-D", lambda op, node: _MODES[op.interpolation] == "cubic" and node.output.rank != 4, Cause.RANK
    ),
    unless("axes other than the spatial ones", lambda op, node: min(op.axes, default=0) < 2, Cause.LAYOUT),
)
def interpolate(net: Net, node: Node, x: Tensor, *sizes: Tensor) -> Tensor:
    op = node.op_as(ops.Resize)
    wanted = sizes[0] if op.scales is None else net.constant(op.scales, DType.FLOAT32)
    return net.add(
        "Interpolate",
        11,
        [x, wanted, net.constant(op.axes)],
        node.output.type,
        mode=_MODES[op.interpolation],
        shape_calculation_mode="sizes" if op.scales is None else "scales",
        coordinate_transformation_mode=op.coordinates.value,
        nearest_mode=op.rounding.value,
        antialias=False,
        pads_begin=[0] * x.type.rank,
        pads_end=[0] * x.type.rank,
        cube_coeff=op.cubic_coefficient,
    )


@TABLE.add(ops.GridSample, "GridSample", floats, spatial_rank(2), channels_first)
def grid_sample(net: Net, node: Node, *operands: Tensor) -> Tensor:
    op = node.op_as(ops.GridSample)
    modes = {"mode": GRID_INTERPOLATIONS[op.interpolation], "padding_mode": op.border.value}
    return net.add("GridSample", 9, operands, node.output.type, align_corners=op.aligns_corners, **modes)


@TABLE.add(ops.RoiAlign, "ROIAlign", floats, unless("the maximum", lambda op, node: op.takes_max), channels_first)
def roi_align(net: Net, node: Node, *operands: Tensor) -> Tensor:
    op = node.op_as(ops.RoiAlign)
    return net.add(
        "ROIAlign",
        9,
        operands,
        node.output.type,
        pooled_h=op.size[0],
        pooled_w=op.size[1],
        sampling_ratio=op.samples,
        spatial_scale=op.scale,
        mode="avg",
        aligned_mode="half_pixel_for_nn" if op.half_pixel else "asymmetric",
    )
