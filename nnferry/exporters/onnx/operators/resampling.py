"""Resize, GridSample and RoiAlign."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from nnferry.exporters.onnx import workarounds
from nnferry.exporters.onnx.steps import TABLE, Emitter, Refused, Tensor
from nnferry.exporters.table import has_axes, layout, spatial_rank
from nnferry.ir import DType, Layout, Node, ops
from nnferry.ir.ops import Coordinates, Interpolation, NearestRounding
from nnferry.passes.canonical.blocks import whole_scales
from nnferry.passes.refusal import Cause, Refusal, of_attribute, of_type

# The axes that ONNX Runtime interpolates together, by rank.
_LINEAR_AXES = {2: [{0, 1}], 3: [{0, 1, 2}], 4: [{2, 3}, {1, 2}], 5: [{2, 3, 4}]}
_CUBIC_AXES = {2: [{0, 1}], 4: [{2, 3}]}
_CENTRED = (Coordinates.HALF_PIXEL, Coordinates.PYTORCH_HALF_PIXEL, Coordinates.HALF_PIXEL_SYMMETRIC)


def _has_kernel(node: Node) -> Refusal | None:
    op, x = node.op_as(ops.Resize), node.inputs[0]
    if op.interpolation is Interpolation.NEAREST:
        return has_axes(node)
    if not x.dtype.is_float:
        return of_type(x.dtype)
    choices = (_LINEAR_AXES if op.interpolation is Interpolation.LINEAR else _CUBIC_AXES).get(x.rank, [])
    if any(axes.issuperset(op.axes) for axes in choices):
        return None
    detail = f"{op.interpolation.value} interpolation of axes {list(op.axes)} at rank {x.rank}"
    return Refusal(Cause.LAYOUT if choices else Cause.RANK, detail)


def _simplest(node: Node) -> ops.Resize:
    """The same resampling in the words that have ONNX Runtime's fastest kernel and the oldest opset."""
    op = node.op_as(ops.Resize)
    is_nearest = op.interpolation is Interpolation.NEAREST
    if op.coordinates is Coordinates.TF_HALF_PIXEL_FOR_NN:
        if not (is_nearest and op.rounding is NearestRounding.FLOOR):
            raise Refused(of_attribute("tf_half_pixel_for_nn coordinates"))
        op = replace(op, coordinates=Coordinates.HALF_PIXEL, rounding=NearestRounding.ROUND_PREFER_CEIL)
    factors = whole_scales(node)
    if factors is None or op.crop is not None:
        return op
    rounds = op.rounding in (NearestRounding.ROUND_PREFER_FLOOR, NearestRounding.ROUND_PREFER_CEIL)
    if is_nearest and rounds and op.coordinates in _CENTRED:  # each element is repeated
        op = replace(op, coordinates=Coordinates.ASYMMETRIC, rounding=NearestRounding.FLOOR)
    return replace(op, scales=factors)


def _for_every_axis(op: ops.Resize, given: Any, others: Any) -> list[Any]:
    by_axis = dict(zip(op.axes, given))
    return [by_axis.get(axis, other) for axis, other in enumerate(others)]


@TABLE.add(ops.Resize, "Resize", _has_kernel)
def _resize(w: Emitter, node: Node, x: Tensor, sizes: Tensor | None = None) -> Tensor:
    op, rank = _simplest(node), x.type.rank
    scales = None
    if op.scales is not None:
        if op.infer(x.type).shape != node.output.shape and sizes is not None:
            raise Refused(of_attribute("both sizes and scales"))
        if workarounds.ignores_a_scale(op, node):
            raise Refused(of_attribute("a scale that leaves the size as it is"))
        scales = w.constant(_for_every_axis(op, op.scales, [1] * rank), DType.FLOAT32)
    if w.opset < 11:
        return _upsample(w, op, x, scales)
    attributes: dict[str, Any] = {
        "mode": op.interpolation.value,
        "coordinate_transformation_mode": op.coordinates.value,
    }
    if op.interpolation is Interpolation.NEAREST:
        attributes["nearest_mode"] = op.rounding.value
    elif op.antialias:
        w.need(18, "antialias")
        attributes["antialias"] = 1
    if op.interpolation is Interpolation.CUBIC:
        attributes["cubic_coeff_a"] = float(op.cubic_coefficient)
    if op.excludes_outside and (op.interpolation is Interpolation.CUBIC or "antialias" in attributes):
        attributes["exclude_outside"] = 1
    if op.coordinates is Coordinates.HALF_PIXEL_SYMMETRIC:
        w.need(19, "half_pixel_symmetric")
    omitted = w.constant([], DType.FLOAT32) if w.opset < 13 else None
    region = omitted
    if op.crop is not None:
        region = w.constant(np.transpose(_for_every_axis(op, op.crop, [(0, 1)] * rank)).ravel(), DType.FLOAT32)
        attributes["extrapolation_value"] = float(op.fill)
    if scales is not None or sizes is None:
        return w.emit("Resize", x, region, scales, **attributes)
    return w.emit("Resize", x, region, omitted, _all_sizes(w, node, x, sizes), **attributes)


def _all_sizes(w: Emitter, node: Node, x: Tensor, sizes: Tensor) -> Tensor:
    if node.output.type.is_static:
        return w.constant(node.output.type.static_shape)
    op, rank = node.op_as(ops.Resize), x.type.rank
    both = w.emit("Concat", w.emit("Shape", x, result=DType.INT64), sizes, axis=0)
    return w.emit("Gather", both, w.constant(_for_every_axis(op, range(rank, 2 * rank), range(rank))))


def _upsample(w: Emitter, op: ops.Resize, x: Tensor, scales: Tensor | None) -> Tensor:
    """What ONNX had before opset 11."""
    is_plain = op.coordinates is Coordinates.ASYMMETRIC and op.interpolation is not Interpolation.CUBIC
    rounds_down = op.interpolation is Interpolation.LINEAR or op.rounding is NearestRounding.FLOOR
    if op.scales is None or min(op.scales) < 1 or op.antialias or not (is_plain and rounds_down):
        w.need(11, "this kind of Resize")
    if w.opset >= 9:
        return w.emit("Resize" if w.opset == 10 else "Upsample", x, scales, mode=op.interpolation.value)
    factors = [float(scale) for scale in _for_every_axis(op, op.scales, [1] * x.type.rank)]
    return w.emit("Upsample", x, mode=op.interpolation.value, scales=factors)


def _samples_grid(node: Node) -> Refusal | None:
    x, grid = node.inputs
    ranks = (2,) if node.op_as(ops.GridSample).interpolation is Interpolation.CUBIC else (2, 3)
    return spatial_rank(*ranks)(node) or (None if x.dtype is grid.dtype else of_type(x.dtype))


@TABLE.add(ops.GridSample, "GridSample", _samples_grid, layout(Layout.CHANNELS_FIRST))
def _grid_sample(w: Emitter, node: Node, x: Tensor, grid: Tensor) -> Tensor:
    op = node.op_as(ops.GridSample)
    if x.type.rank == 5:
        w.need(20, "3-D sampling")
    mode = op.interpolation.value
    if w.opset < 20 and op.interpolation is not Interpolation.NEAREST:
        mode = f"bi{mode}"
    return w.emit("GridSample", x, grid, mode=mode, padding_mode=op.border.value, align_corners=int(op.aligns_corners))


@TABLE.add(ops.RoiAlign, "RoiAlign", layout(Layout.CHANNELS_FIRST))
def _roi_align(w: Emitter, node: Node, x: Tensor, boxes: Tensor, batches: Tensor) -> Tensor:
    op = node.op_as(ops.RoiAlign)
    if op.half_pixel:
        w.need(16, "half_pixel")
    return w.emit(
        "RoiAlign",
        x,
        boxes,
        w.cast(batches, DType.INT64),
        coordinate_transformation_mode=None if op.half_pixel or w.opset < 16 else "output_half_pixel",
        mode="max" if op.takes_max else "avg",
        output_height=op.size[0],
        output_width=op.size[1],
        sampling_ratio=op.samples,
        spatial_scale=float(op.scale),
    )
