"""Operators that read a tensor between its elements."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.onnx.call import MICROSOFT, Call, converts
from nnferry.importers.scaling import copied_if_unchanged
from nnferry.importers.validation import exactly
from nnferry.ir import DType, Layout, Value, ops
from nnferry.ir.types import fixed, normalize_axis

_INTERPOLATIONS = {kind.value: kind for kind in ops.Interpolation} | {
    "bilinear": ops.Interpolation.LINEAR,
    "bicubic": ops.Interpolation.CUBIC,
}
_COORDINATES = {kind.value: kind for kind in ops.Coordinates}
_ROUNDINGS = {kind.value: kind for kind in ops.NearestRounding}
_BORDERS = {kind.value: kind for kind in ops.Border}
_POLICIES = {"stretch": None, "not_larger": min, "not_smaller": max}


@converts("Upsample")
@converts("Resize", before=11)
def upsample(call: Call) -> Value:
    x, scales = call.x, call.setting("scales", 1, is_real=True) or []
    exactly(x.rank, scales, "scales")
    kind = call.choice("mode", _INTERPOLATIONS, "nearest")
    is_nearest = kind is ops.Interpolation.NEAREST
    # Nearest rounds up along the axes that shrink.
    for rounding, rounds_up in ((ops.NearestRounding.FLOOR, False), (ops.NearestRounding.CEIL, True)):
        chosen = {n: s for n, s in enumerate(scales) if s != 1 and (is_nearest and s < 1) == rounds_up}
        if chosen:
            op = ops.Resize(tuple(chosen), kind, ops.Coordinates.ASYMMETRIC, rounding, tuple(chosen.values()))
            x = call.b.emit(op, x)
    return copied_if_unchanged(call.reader.session, call.x, x, list(enumerate(scales)))


@converts("Resize", since=11)
def resize(call: Call) -> Value:
    b, x = call.b, call.x
    axes = [normalize_axis(axis, x.rank) for axis in call.integers("axes", ()) or range(x.rank)]
    op = ops.Resize(
        (),
        call.choice("mode", _INTERPOLATIONS, "nearest"),
        call.choice("coordinate_transformation_mode", _COORDINATES, "half_pixel"),
        call.choice("nearest_mode", _ROUNDINGS, "round_prefer_floor"),
        cubic_coefficient=call.number("cubic_coeff_a", -0.75),
        excludes_outside=call.flag("exclude_outside"),
        antialias=call.flag("antialias"),
        fill=call.number("extrapolation_value", 0),
    )
    scales, sizes = _scales_and_sizes(call, axes)
    crop = None
    if op.coordinates is ops.Coordinates.TF_CROP_AND_RESIZE:
        corners = call.setting("roi", 1, is_real=True) or [0.0] * len(axes) + [1.0] * len(axes)
        exactly(2 * len(axes), corners, "values in its roi")
        crop = list(zip(corners[: len(axes)], corners[len(axes) :], strict=True))

    def changes(n: int) -> bool:
        if crop and crop[n] != (0, 1):
            return True
        if scales:
            return scales[n] != 1
        size = sizes[n]
        return ((size,) if isinstance(size, int) else size.type.contents) != (x.shape[axes[n]],)

    kept = list(filter(changes, range(len(axes))))
    if not kept:
        return x
    op = replace(
        op,
        axes=tuple(axes[n] for n in kept),
        scales=tuple(scales[n] for n in kept) if scales else None,
        crop=tuple(crop[n] for n in kept) if crop else None,
    )
    y = b.emit(op, x, b.vector([sizes[n] for n in kept])) if sizes else b.emit(op, x)
    return y if crop else copied_if_unchanged(call.reader.session, x, y, list(zip(axes, scales)))


def _scales_and_sizes(call: Call, axes: list[int]) -> tuple[list[float], list[int | Value]]:
    has_sizes = call.optional(3) and call.input(3).type.size != 0
    sizes = call.b.elements(call.sizes(3)) if has_sizes else []
    scales = [] if has_sizes else call.setting("scales", 2, is_real=True) or []
    exactly(len(axes), [*sizes, *scales], "scales or sizes")
    choose = call.choice("keep_aspect_ratio_policy", _POLICIES, "stretch")
    if choose is None or not sizes:
        return scales, sizes
    before = fixed(call.x.shape[axis] for axis in axes)
    scale = float(choose(call.constant(3, "sizes that keep the aspect ratio") / np.array(before)))
    return [scale] * len(axes), [int(scale * size + 0.5) for size in before]


@converts("GridSample")
@converts("GridSample", domain=MICROSOFT)
def grid_sample(call: Call) -> Value:
    interpolation = call.choice("mode", _INTERPOLATIONS, "linear")
    border = call.choice("padding_mode", _BORDERS, "zeros")
    op = ops.GridSample(Layout.CHANNELS_FIRST, interpolation, border, call.flag("align_corners"))
    return call.b.emit(op, *call.inputs(2))


@converts("RoiAlign")
def roi_align(call: Call) -> Value:
    shifts = {"half_pixel": True, "output_half_pixel": False}
    default = "half_pixel" if call.version >= 16 else "output_half_pixel"
    op = ops.RoiAlign(
        Layout.CHANNELS_FIRST,
        (call.integer("output_height", 1), call.integer("output_width", 1)),
        call.integer("sampling_ratio", 0),
        call.number("spatial_scale", 1),
        call.choice("mode", {"avg": False, "max": True}, "avg"),
        call.choice("coordinate_transformation_mode", shifts, default),
    )
    x, boxes, batches = call.inputs(3)
    if boxes.dtype is not x.dtype:
        raise UnsupportedError("boxes of another type than the input")
    return call.b.emit(op, x, boxes, call.b.cast(batches, DType.INT64))
