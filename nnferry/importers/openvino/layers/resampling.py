"""Layers that read a tensor between its elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.openvino import GRID_INTERPOLATIONS
from nnferry.importers.openvino.site import Site, elements, float32, length, modern, number
from nnferry.importers.scaling import copied_if_unchanged
from nnferry.importers.validation import exactly, whole_numbers
from nnferry.ir import Builder, DType, Layout, Value, ops
from nnferry.ir.ops.resampling import may_keep_size
from nnferry.ir.types import normalize_axis

_INTERPOLATIONS = {
    "nearest": ops.Interpolation.NEAREST,
    "linear": ops.Interpolation.LINEAR,
    "linear_onnx": ops.Interpolation.LINEAR,
    "bilinear_pillow": ops.Interpolation.LINEAR,
    "cubic": ops.Interpolation.CUBIC,
    "bicubic_pillow": ops.Interpolation.CUBIC,
}
_PILLOW_COEFFICIENT = -0.5
# What OpenVINO adds to a scale, so that a size such as 3 times a third is not rounded down to 0.
_SCALE_SLACK = np.float32(1e-6)


@modern("Interpolate")
def interpolate(at: Site, x: Value, first: Value, *others: Value) -> Value:
    b, mode = at.b, at.word("mode")
    if mode not in _INTERPOLATIONS:
        raise UnsupportedError(f'mode "{mode}"')
    before, after = ((at.integers(name, ()) + [0] * x.rank)[: x.rank] for name in ("pads_begin", "pads_end"))
    x = b.pad(x, before, after)
    by_scales = at.word("shape_calculation_mode", "sizes") == "scales"
    if at.opset < 4:
        wanted, axes = first, at.integers("axes")
        coordinates = ops.Coordinates.ALIGN_CORNERS if at.flag("align_corners", True) else ops.Coordinates.ASYMMETRIC
    else:
        count = 1 if at.opset >= 11 else 2  # the older version takes both sizes and scales
        settings, rest = (first, *others[: count - 1]), others[count - 1 :]
        wanted, axes = settings[-1 if by_scales else 0], whole_numbers(rest[0]) if rest else list(range(x.rank))
        coordinates = at.member("coordinate_transformation_mode", ops.Coordinates, "half_pixel")
    is_pillow = mode.endswith("pillow")
    if mode == "bicubic_pillow" and at.real("cube_coeff", -0.75) != _PILLOW_COEFFICIENT:
        raise UnsupportedError("a coefficient other than Pillow's, which OpenVINO's runtime would ignore")
    op = ops.Resize(
        tuple(normalize_axis(axis, x.rank) for axis in axes),
        _INTERPOLATIONS[mode],
        ops.Coordinates.HALF_PIXEL if is_pillow else coordinates,
        cubic_coefficient=float32(at.real("cube_coeff", -0.75)),
        excludes_outside=is_pillow,
        antialias=is_pillow,
    )
    exactly(len(axes), range(length(wanted)), "scales or sizes")
    if by_scales:
        op, sizes = _scaled(b, op, x, wanted)
    else:
        sizes = elements(b, wanted)
    op, sizes = _without_unchanged(op, x, sizes)
    if not op.axes:
        return x
    if op.interpolation is ops.Interpolation.NEAREST:
        op = replace(op, rounding=_rounding(at, op, x, sizes))
    elif mode == "linear" and at.flag("antialias") and True in _shrinks(b, op, x, sizes):
        raise UnsupportedError("antialiasing, on which OpenVINO's runtime and its specification differ")
    if op.scales is None or sizes is None or not any(map(may_keep_size, op.scales)):
        return resized(b, op, x, sizes)
    if all(size.is_constant and number(size) != x.shape[axis] for axis, size in zip(op.axes, sizes)):
        return resized(b, op, x, sizes)
    # OpenVINO decides for each axis whether to copy.
    for axis, scale, size in zip(op.axes, op.scales, sizes):
        y = resized(b, replace(op, axes=(axis,), scales=(scale,)), x, [size])
        x = copied_if_unchanged(at.context.session, x, y, [(axis, scale)])
    return x


def resized(b: Builder, op: ops.Resize, x: Value, sizes: Sequence[int | Value] | None) -> Value:
    return b.emit(op, x) if sizes is None else b.emit(op, x, b.vector(sizes))


def _scaled(b: Builder, op: ops.Resize, x: Value, scales: Value) -> tuple[ops.Resize, list[Value] | None]:
    factors = scales.array().astype(np.float32).ravel()
    op = replace(op, scales=tuple(map(float, factors)))
    if all(factor.is_integer() for factor in op.scales or ()):
        return op, None
    sizes = []
    for axis, factor in zip(op.axes, factors, strict=True):
        exact = b.mul(b.cast(b.dim(x, axis), DType.FLOAT32), float(factor + _SCALE_SLACK))
        sizes.append(b.dim(x, axis) if factor == 1 else b.cast(b.emit(ops.Floor(), exact), DType.INT64))
    goes_by_sizes = op.antialias or op.coordinates is ops.Coordinates.ALIGN_CORNERS
    return replace(op, scales=None) if goes_by_sizes else op, sizes


def _without_unchanged(op: ops.Resize, x: Value, sizes: list[Value] | None) -> tuple[ops.Resize, list[Value] | None]:
    if op.scales is not None:
        kept = [n for n, (_, scale) in enumerate(zip(op.axes, op.scales, strict=True)) if scale != 1]
    else:
        pairs = enumerate(zip(op.axes, sizes or (), strict=True))
        kept = [n for n, (axis, size) in pairs if size.type.contents != (x.shape[axis],)]
    scales = op.scales and tuple(op.scales[n] for n in kept)
    return replace(op, axes=tuple(op.axes[n] for n in kept), scales=scales), sizes and [sizes[n] for n in kept]


def _rounding(at: Site, op: ops.Resize, x: Value, sizes: list[Value] | None) -> ops.NearestRounding:
    mode = at.word("nearest_mode", "round_prefer_floor") if at.opset >= 4 else "simple"
    if mode != "simple":
        return at.member("nearest_mode", ops.NearestRounding, mode)
    shrinks = _shrinks(at.b, op, x, sizes)
    if len(shrinks) > 1:
        raise UnsupportedError("simple rounding where one axis grows and another shrinks")
    return ops.NearestRounding.CEIL if True in shrinks else ops.NearestRounding.FLOOR


def _shrinks(b: Builder, op: ops.Resize, x: Value, sizes: list[Value] | None) -> set[bool]:
    if op.scales is not None:
        return {scale < 1 for scale in op.scales}
    return {_is_smaller(b, size, b.dim(x, axis)) for axis, size in zip(op.axes, sizes or ())}


def _is_smaller(b: Builder, size: Value, than: Value) -> bool:
    answer = b.emit(ops.Less(), size, than)
    if not answer.is_constant:
        raise UnsupportedError("a mode that depends on whether a free size grows or shrinks")
    return bool(answer.array())


@modern("GridSample")
def grid_sample(at: Site, x: Value, grid: Value) -> Value:
    interpolation = at.choice("mode", GRID_INTERPOLATIONS, "bilinear")
    border = at.member("padding_mode", ops.Border, "zeros")
    return at.b.emit(ops.GridSample(Layout.CHANNELS_FIRST, interpolation, border, at.flag("align_corners")), x, grid)


@modern("ROIAlign")
def roi_align(at: Site, x: Value, boxes: Value, images: Value) -> Value:
    b, alignment, scale = at.b, at.word("aligned_mode", "asymmetric"), float32(at.real("spatial_scale"))
    if at.word("mode") == "max":
        raise UnsupportedError("the maximum of interpolated samples")
    if alignment == "half_pixel":
        boxes = b.add(boxes, 0.5)
    size = at.integer("pooled_h"), at.integer("pooled_w")
    op = ops.RoiAlign(
        Layout.CHANNELS_FIRST, size, at.integer("sampling_ratio"), scale, False, alignment != "asymmetric"
    )
    return b.emit(op, x, boxes, b.cast(images, DType.INT64))
