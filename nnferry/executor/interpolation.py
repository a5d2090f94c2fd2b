"""Which elements of an axis a Resize reads for each result, and with what weights."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from nnferry.ir import Array, ops
from nnferry.support.records import frozen

# A position this near a half is a tie, as in ONNX Runtime.
_TIE = 1e-6
_ROUNDINGS: dict[ops.NearestRounding, Callable[[Array], Array]] = {
    ops.NearestRounding.FLOOR: np.floor,
    ops.NearestRounding.CEIL: np.ceil,
    ops.NearestRounding.ROUND_PREFER_FLOOR: lambda position: np.ceil(position - 0.5 - _TIE),
    ops.NearestRounding.ROUND_PREFER_CEIL: lambda position: np.floor(position + 0.5 + _TIE),
}


@frozen
class Taps:
    """Result i is the sum of x[indices[i]] weights[i], or the fill value where `outside[i]`."""

    indices: Array
    weights: Array
    outside: Array | None


def resize_taps(op: ops.Resize, which: int, size: int, length: int) -> Taps:
    """The taps that take the axis `op.axes[which]` from `size` elements to `length`."""
    if length < 0 or (length and not size):
        raise ValueError(f"cannot resize {size} elements to {length}")
    if not length:
        return Taps(np.zeros((0, 1), np.intp), np.zeros((0, 1)), None)
    positions = source_positions(op, which, size, length)
    crops = op.coordinates is ops.Coordinates.TF_CROP_AND_RESIZE
    outside = (positions < 0) | (positions > size - 1) if crops else None
    scale = op.scales[which] if op.scales else length / size
    stretch = 1 / scale if op.antialias and scale < 1 else 1
    if op.interpolation is ops.Interpolation.NEAREST or (stretch == 1 and (positions % 1 == 0).all()):
        indices, weights = _ROUNDINGS[op.rounding](positions)[:, None], np.ones((length, 1))
    else:
        indices, weights = filter_taps(positions, op.interpolation, op.cubic_coefficient, stretch)
        if op.excludes_outside:
            weights = np.where((indices < 0) | (indices >= size), 0, weights)
        totals = weights.sum(-1, keepdims=True)
        weights = weights / np.where(totals == 0, 1, totals)
    return Taps(indices.clip(0, size - 1).astype(np.intp), weights, outside)


def source_positions(op: ops.Resize, which: int, size: int, length: int) -> Array:
    """Where each result lies in the input."""
    index = np.arange(length, dtype=np.float64)

    def unscaled(position: Array) -> Array:
        if op.interpolation is ops.Interpolation.NEAREST:
            # In float32, as ONNX Runtime and OpenVINO do: the rounding decides which element a whole position takes.
            scale = np.float32(op.scales[which]) if op.scales else np.float32(length) / np.float32(size)
            return (position.astype(np.float32) / scale).astype(np.float64)
        return position / op.scales[which] if op.scales else position * size / length

    match op.coordinates:
        case ops.Coordinates.ASYMMETRIC:
            return unscaled(index)
        case ops.Coordinates.TF_HALF_PIXEL_FOR_NN:
            return unscaled(index + 0.5)
        case ops.Coordinates.ALIGN_CORNERS:
            return index * (size - 1) / max(length - 1, 1)
        case ops.Coordinates.PYTORCH_HALF_PIXEL if length == 1:
            return index
        case ops.Coordinates.HALF_PIXEL_SYMMETRIC if op.scales:
            return size / 2 * (1 - length / (size * op.scales[which])) + unscaled(index + 0.5) - 0.5
        case ops.Coordinates.TF_CROP_AND_RESIZE:
            start, stop = op.crop[which] if op.crop else (0, 1)
            fractions = index / (length - 1) if length > 1 else index + 0.5
            return ((start + fractions * (stop - start)) * (size - 1)).astype(np.float32).astype(np.float64)
    return unscaled(index + 0.5) - 0.5


def filter_taps(
    positions: Array, interpolation: ops.Interpolation, cubic_coefficient: float, stretch: float = 1
) -> tuple[Array, Array]:
    """The whole positions around each of `positions` along a new last axis, and their weights.

    `stretch` widens the filter, which is how antialiasing works.
    """
    is_linear = interpolation is ops.Interpolation.LINEAR
    reach = math.ceil(stretch * (1 if is_linear else 2))
    indices = np.floor(positions)[..., None] + np.arange(1 - reach, reach + 1, dtype=positions.dtype)
    distance = np.abs(indices - positions[..., None]) / stretch
    if is_linear:
        return indices, np.maximum(1 - distance, 0)
    a = cubic_coefficient
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return indices, np.where(distance <= 1, near, np.where(distance < 2, far, 0))
