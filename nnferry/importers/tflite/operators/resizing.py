"""Resizing of pictures."""

from __future__ import annotations

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.tflite.call import Call, converts
from nnferry.ir import Array, Builder, Value, ops
from nnferry.ir.op import check_rank

_MAX_COMPARED = 2**16


@converts("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", copies=True)
def resize(call: Call, b: Builder) -> Value:
    x, sizes = call.input(0), call.sizes(1)
    check_rank(x.type, 4, "the input")
    aligned, centred = call.option("align_corners", False), call.option("half_pixel_centers", False)
    if aligned and centred:
        raise UnsupportedError("both aligned corners and half-pixel centres")
    coordinates = ops.Coordinates.ALIGN_CORNERS if aligned else ops.Coordinates.ASYMMETRIC
    coordinates = ops.Coordinates.HALF_PIXEL if centred else coordinates
    if call.kind == "RESIZE_BILINEAR":
        if x.dtype.is_integer:
            raise UnsupportedError("integers with no scale")
        return b.emit(ops.Resize((1, 2), ops.Interpolation.LINEAR, coordinates), x, sizes)
    rounding = ops.NearestRounding.ROUND_PREFER_CEIL if aligned or centred else ops.NearestRounding.FLOOR
    y = b.emit(ops.Resize((1, 2), ops.Interpolation.NEAREST, coordinates, rounding), x, sizes)
    pairs = [
        (old, new) for old, new in zip(x.shape[1:3], y.shape[1:3]) if isinstance(old, int) and isinstance(new, int)
    ]
    if len(pairs) == 2 and all(0 < size <= _MAX_COMPARED for pair in pairs for size in pair):
        picks = [_nearest(old, new, aligned, centred) for old, new in pairs]
        if not all(np.array_equal(*both) for both in picks):
            return b.gather(b.gather(x, picks[0][0], 1), picks[1][0], 2)
    return y


def _nearest(old: int, new: int, aligned: bool, centred: bool) -> tuple[Array, Array]:
    """The positions that LiteRT picks in float32, and the exact ones. They can differ on a tie."""
    above, below = (old - 1, new - 1) if aligned and new > 1 else (old, new)
    positions = np.arange(new)
    scaled = (positions + 0.5 * centred).astype(np.float32) * (np.float32(above) / np.float32(below))
    rounded = np.floor(scaled.astype(np.float64) + 0.5 * aligned).astype(np.int64)
    exact = ((2 * positions + centred) * above + aligned * below) // (2 * below)
    return np.minimum(rounded, old - 1), np.minimum(exact, old - 1)
