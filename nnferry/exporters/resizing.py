"""What a Resize does to each axis."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from nnferry.ir import Dim, Layout, Node, ops
from nnferry.ir.ops import Coordinates, NearestRounding

HALF_PIXEL = (Coordinates.HALF_PIXEL, Coordinates.HALF_PIXEL_SYMMETRIC, Coordinates.PYTORCH_HALF_PIXEL)


def resized_axes(node: Node) -> list[int]:
    """The axes along which the result is not simply the operand."""
    op, before, after = node.op_as(ops.Resize), node.inputs[0].shape, node.output.shape
    scales = op.scales or (1,) * len(op.axes)
    shifts = op.coordinates in (Coordinates.TF_HALF_PIXEL_FOR_NN, Coordinates.TF_CROP_AND_RESIZE)
    return sorted(a for a, scale in zip(op.axes, scales) if shifts or scale != 1 or before[a] != after[a])


def scale_of(node: Node, axis: int) -> float | None:
    op = node.op_as(ops.Resize)
    return op.scales[op.axes.index(axis)] if op.scales else None


def follows_sizes(node: Node, axis: int) -> bool:
    """Whether the scale is the ratio of the sizes, which is all that the kernels know."""
    before, after, scale = node.inputs[0].shape[axis], node.output.shape[axis], scale_of(node, axis)
    if scale is None:
        return True
    if isinstance(before, int) and isinstance(after, int):
        return before > 0 and np.float32(after / before) == np.float32(scale)
    ratio = Fraction(scale)
    scaled = before * ratio.numerator
    if len(node.inputs) == 1:
        return ratio.denominator == 1 or scaled // ratio.denominator * ratio.denominator == scaled
    return after * ratio.denominator == scaled


def whole_factor(node: Node, axis: int) -> int | None:
    """How many times larger the axis gets, if that is a whole number."""
    before, after = node.inputs[0].shape[axis], node.output.shape[axis]
    if len(node.inputs) == 1 and (scale := scale_of(node, axis)) is not None and float(scale).is_integer():
        return int(scale)
    factor: Dim = after // before if before != 0 else 0
    is_whole = isinstance(factor, int) and factor > 0 and before * factor == after and follows_sizes(node, axis)
    return factor if is_whole and isinstance(factor, int) else None


def repeats_pixels(node: Node, axis: int) -> bool:
    """Whether a nearest resize gives each element a whole number of times."""
    op = node.op_as(ops.Resize)
    if op.coordinates in HALF_PIXEL:
        is_even = op.rounding in (NearestRounding.ROUND_PREFER_FLOOR, NearestRounding.ROUND_PREFER_CEIL)
    elif op.coordinates is Coordinates.ASYMMETRIC and op.rounding is NearestRounding.ROUND_PREFER_FLOOR:
        is_even = whole_factor(node, axis) == 2
    else:
        starts_at_origin = op.coordinates in (Coordinates.ASYMMETRIC, Coordinates.TF_HALF_PIXEL_FOR_NN)
        is_even = starts_at_origin and op.rounding is NearestRounding.FLOOR
    return is_even and whole_factor(node, axis) is not None


def repetitions(node: Node, layout: Layout) -> tuple[int, int] | None:
    """How often a nearest resize repeats each row and column, if that is all it does."""
    if not isinstance(node.op, ops.Resize) or node.op.interpolation is not ops.Interpolation.NEAREST:
        return None
    axes = resized_axes(node)
    spatial = layout.spatial_axes(4)
    if node.output.rank != 4 or not all(axis in spatial and repeats_pixels(node, axis) for axis in axes):
        return None
    rows, columns = (whole_factor(node, axis) or 1 if axis in axes else 1 for axis in spatial)
    return rows, columns
