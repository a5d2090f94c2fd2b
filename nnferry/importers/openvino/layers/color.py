"""Conversions between RGB and the YUV of cameras and video, by BT.601 with its limited range. Channels are last."""

from __future__ import annotations

import numpy as np

from nnferry.importers.openvino.site import Site, modern
from nnferry.importers.validation import exactly
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.op import check_rank

_BLACK = (16, 128, 128)
_TO_RGB = np.array([[1.164, 0, 1.596], [1.164, -0.391, -0.813], [1.164, 2.018, 0]])
_TO_YUV = np.array([[0.257, 0.504, 0.098], [-0.148, -0.291, 0.439], [0.439, -0.368, -0.071]])


def _as_floats(b: Builder, plane: Value) -> Value:
    check_rank(plane.type, 4, "a plane")
    return plane if plane.type.is_float else b.cast(plane, DType.FLOAT32)


def _stored(b: Builder, x: Value, dtype: DType) -> Value:
    x = b.clip(x, 0, 255)
    return x if dtype.is_float else b.cast(b.emit(ops.Floor(), b.add(x, 0.5)), dtype)


@modern("NV12toRGB", "NV12toBGR", "I420toRGB", "I420toBGR")
def from_yuv(at: Site, first: Value, *others: Value) -> Value:
    b, kind = at.b, at.layer.type.upper()
    luma, *chroma = (_as_floats(b, plane) for plane in (first, *others))
    images, height, width, _ = b.dims(luma)
    height = height if others else b.mul(b.div(height, 3), 2)
    cells = [b.div(height, 2), b.div(width, 2)]
    if others:
        colors = b.concat(exactly(1 if kind.startswith("NV12") else 2, chroma, "planes of color"), 3)
    else:
        luma, colors = b.cut(luma, 1, 0, height), b.cut(luma, 1, height)
        if kind.startswith("I420"):
            colors = b.transpose(b.reshape(colors, [images, 2, b.mul(*cells)]), [0, 2, 1])
    colors = b.sub(b.reshape(colors, [images, *cells, 2]), _BLACK[1])
    factors = _TO_RGB[::-1] if kind.endswith("BGR") else _TO_RGB
    tints = b.emit(ops.Linear(), colors, b.constant(factors[:, 1:], colors.dtype))
    grays = b.reshape(b.mul(b.sub(luma, _BLACK[0]), factors[0, 0]), [images, cells[0], 2, cells[1], 2, 1])
    return _stored(b, b.reshape(b.add(grays, b.unsqueeze(tints, [2, 4])), [images, height, width, 3]), first.dtype)


@modern("RGBtoNV12", "BGRtoNV12")
def to_nv12(at: Site, picture: Value) -> list[Value]:
    b, x = at.b, _as_floats(at.b, picture)
    images, height, width, _ = b.dims(x)
    factors = _TO_YUV[:, ::-1] if at.layer.type.upper().startswith("BGR") else _TO_YUV
    yuv = b.emit(ops.Linear(), x, b.constant(factors, x.dtype), b.constant(_BLACK, x.dtype))
    luma, colors = b.split(_stored(b, yuv, picture.dtype), 3, [1, 2])
    cells = b.reshape(_as_floats(b, colors), [images, b.div(height, 2), 2, b.div(width, 2), 2, 2])
    planes = [luma, _stored(b, b.reduce(ops.Reduction.MEAN, cells, [2, 4], keep=False), picture.dtype)]
    if not at.flag("single_plane", True):
        return planes
    return [b.concat([planes[0], b.reshape(planes[1], [images, b.div(height, 2), width, 1])], 1)]
