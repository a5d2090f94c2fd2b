"""Rounds a matrix to 4 bits, with a scale and a zero point for each block of each row."""

from __future__ import annotations

import numpy as np

from nnferry.ir import Array, DType, Weights
from nnferry.ir.packing import pack, unpack

DEFAULT_BLOCK = 32
_TOP = 15
# A block's range times these is tried as the range of the integers. Less than 1 clips, and makes the steps finer.
_SHARES = (1.04, 1.0, 0.96, 0.92, 0.88, 0.84)
_CHUNK = 2**16  # in elements, which then stay in the processor's cache
# Over the median. The inputs that were measured are few, and may be made up.
_LEAST_IMPORTANCE, _MOST_IMPORTANCE = 0.1, 1e4
_HALF = np.finfo(np.float16)


def in_blocks(real: Array, block: int, energies: Array) -> tuple[Weights, Weights, Weights]:
    """The operands of a Dequantize. `energies` are the mean squares of the inputs that meet each column."""
    rows, columns = real.shape
    blocks, step = columns // block, max(_CHUNK // columns, 1)
    largest = max(real.max(), -real.min())
    # float16 scales serve unless the weights are so small that these would lose their precision.
    stored = np.float16 if _HALF.smallest_normal * 2**8 <= largest <= _HALF.max / 4 else np.float32
    packed = np.empty((rows, columns // 2), np.uint8)
    scales, zero_points = np.empty((rows, blocks), stored), np.empty((rows, blocks), np.uint8)
    counts = np.ascontiguousarray(_importance(energies).reshape(blocks, 1, block).T, np.float32)
    for start in range(0, rows, step):
        part = slice(start, start + step)
        # With the place in the block first, each sum over a block adds whole arrays.
        x = np.ascontiguousarray(np.moveaxis(real[part].reshape(-1, blocks, block), 2, 0))
        scales[part], zero_points[part] = _best_parameters(x, counts)
        integers = _steps(x, scales[part].astype(np.float32), zero_points[part]) + zero_points[part]
        packed[part] = pack(np.moveaxis(integers.astype(np.uint8), 0, 2).reshape(-1, columns), 4)
    return (
        Weights(DType.UINT4, (rows, columns), lambda: unpack(packed, DType.UINT4)),
        Weights.of(scales).widened() if stored is np.float16 else Weights.of(scales),
        Weights.of(zero_points, DType.UINT4),
    )


def _steps(x: Array, scales: Array, zero_points: Array) -> Array:
    """The nearest integers, less the zero point."""
    steps: Array = np.divide(x, np.where(scales > 0, scales, np.inf))
    below = zero_points.astype(np.float32)
    np.maximum(np.rint(steps, out=steps), -below, out=steps)
    return np.asarray(np.minimum(steps, _TOP - below, out=steps))


def _best_parameters(x: Array, counts: Array) -> tuple[Array, Array]:
    """Each trial fixes the integers, and gets the scale that fits them best by least squares."""
    low, high = np.minimum(x.min(0), 0), np.maximum(x.max(0), 0)
    # In units of each block's range, no square overflows or vanishes.
    span = np.where(high > low, high - low, 1)
    x, low = x / span, low / span
    best, scales, zero_points = np.zeros((3, *low.shape), np.float32)
    for share in _SHARES:
        scale = np.float32(share / _TOP)
        zero_point = np.clip(np.rint(_TOP / 2 - (low + 0.5) / scale), 0, _TOP)
        steps = _steps(x, np.full_like(low, scale), zero_point)
        counted = steps * counts
        along = np.einsum("ijk,ijk->jk", counted, x)
        fitted = along / np.maximum(np.einsum("ijk,ijk->jk", counted, steps), np.finfo(np.float32).tiny)
        is_better = along * fitted > best  # what the fit takes off the squared error
        for kept, new in ((best, along * fitted), (scales, fitted), (zero_points, zero_point)):
            np.copyto(kept, new, where=is_better)
    return scales * span, zero_points


def _importance(energies: Array) -> Array:
    """A column's error reaches the result times its input, so it counts by that input's mean square."""
    typical = np.median(energies)
    if not (np.isfinite(energies).all() and typical > 0):
        return np.ones(len(energies))
    return np.asarray(np.minimum(energies / typical + _LEAST_IMPORTANCE, _MOST_IMPORTANCE))
