"""Resizing of pictures."""

from __future__ import annotations

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.executor.interpolation import resize_taps
from nnferry.importers.tflite.call import Call, converts
from nnferry.ir import Array, Builder, Dim, DType, Value, ops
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
    op = ops.Resize((1, 2), ops.Interpolation.NEAREST, coordinates, rounding)
    y = b.emit(op, x, sizes)
    known = [size for size in (*x.shape[1:3], *y.shape[1:3]) if isinstance(size, int) and 0 < size <= _MAX_COMPARED]
    if len(known) < 4:
        if all(_repeats(x.shape[axis], y.shape[axis], aligned, centred) for axis in (1, 2)):
            return y
        for axis in (1, 2):
            x = b.gather(x, _computed_nearest(b, b.dim(x, axis), b.gather(sizes, axis - 1), aligned, centred), axis)
        return x
    pairs = list(zip(known[:2], known[2:]))
    picks = [_nearest(old, new, aligned, centred) for old, new in pairs]
    # Runtimes compute the positions in different ways, and can differ on a tie.
    if all(np.array_equal(picks[n], resize_taps(op, n, *pairs[n]).indices[:, 0]) for n in range(2)):
        return y
    return b.gather(b.gather(x, picks[0], 1), picks[1], 2)


def _nearest(old: int, new: int, aligned: bool, centred: bool) -> Array:
    """The positions that LiteRT picks."""
    above, below = (old - 1, new - 1) if aligned and new > 1 else (old, new)
    scaled = (np.arange(new) + 0.5 * centred).astype(np.float32) * (np.float32(above) / np.float32(below))
    return np.asarray(np.minimum(np.floor(scaled.astype(np.float64) + 0.5 * aligned), old - 1), np.int64)


def _repeats(old: Dim, new: Dim, aligned: bool, centred: bool) -> bool:
    """Whether LiteRT gives each element a whole number of times, at any size."""
    factor = new // old if old != 0 else None
    if not isinstance(factor, int) or old * factor != new or not 0 < factor <= _MAX_COMPARED:
        return False
    size = _MAX_COMPARED // factor
    return np.array_equal(_nearest(size, size * factor, aligned, centred), np.arange(size).repeat(factor))


def _computed_nearest(b: Builder, old: Value, new: Value, aligned: bool, centred: bool) -> Value:
    """What `_nearest` gives, for sizes that are known only at run time."""
    above, below = (b.cast(size, DType.FLOAT32) for size in (old, new))
    if aligned:
        above, below = b.sub(above, 1), b.maximum(b.sub(below, 1), 1)
    scaled = b.mul(b.add(b.cast(b.arange(new), DType.FLOAT32), 0.5 * centred), b.div(above, below))
    picks = b.emit(ops.Floor(), scaled)
    if aligned:
        picks = b.add(picks, b.cast(b.emit(ops.GreaterEqual(), b.sub(scaled, picks), 0.5), DType.FLOAT32))
    return b.minimum(b.cast(picks, DType.INT32), b.cast(b.sub(old, 1), DType.INT32))
