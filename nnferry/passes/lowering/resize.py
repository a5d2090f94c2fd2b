"""Resize in an equivalent mode, on the axes that a back end resizes, or by gathers and matrix products."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nnferry.executor.interpolation import Taps, resize_taps
from nnferry.ir import Array, Builder, DType, Node, Value, ops
from nnferry.ir.builder import Size
from nnferry.passes.lowering.interpolation import antialiasing_matrix, computed_taps, in_floats, nearest_indices
from nnferry.passes.lowering.movement import MAX_PARTS
from nnferry.passes.lowering.support import LAST_RESORT, SLOWER
from nnferry.passes.rules import Rule, rule

Coordinates, Rounding = ops.Coordinates, ops.NearestRounding
# With a whole scale the taps repeat along the axis, so modes that agree at these sizes agree at all.
_PROBES = (1, 2, 3, 5, 16)
_MAX_SEPARATE_TAPS = 8
_MAX_MATRIX = 2**22


def _new_sizes(node: Node, b: Builder) -> list[Size]:
    op, (x, *given) = node.op_as(ops.Resize), node.inputs
    if given:
        return b.elements(given[0])
    sizes: list[Size] = []
    for axis, scale in zip(op.axes, op.scales or ()):
        known = node.output.shape[axis]
        if isinstance(known, int):
            sizes.append(known)
        elif scale == int(scale):
            sizes.append(b.product([b.size(x, axis), int(scale)]))
        else:
            sizes.append(b.cast(b.mul(b.cast(b.dim(x, axis), DType.FLOAT32), scale), DType.INT64))
    return sizes


def _size_pairs(node: Node, which: int) -> list[tuple[int, int]] | None:
    """Sizes before and after at which to compare two modes along one axis."""
    op = node.op_as(ops.Resize)
    size, length = node.inputs[0].shape[op.axes[which]], node.output.shape[op.axes[which]]
    if isinstance(size, int) and isinstance(length, int):
        return [(size, length)]
    factor = length // size if size != 0 else None
    if not isinstance(factor, int) or size * factor != length:
        return None
    return [(probe, probe * factor) for probe in _PROBES]


def _moments(taps: Taps) -> Array:
    """Equal for taps that differ only in their order, in repeated indices and in weights of zero."""
    offsets = taps.indices - np.rint((taps.indices * taps.weights).sum(1, keepdims=True) + 0.123)
    return np.stack([(taps.weights * term).sum(1) for term in (taps.indices, offsets**2, offsets**3, offsets**4)])


def _is_equivalent(node: Node, other: ops.Resize) -> bool:
    op = node.op_as(ops.Resize)
    for which in range(len(op.axes)):
        pairs = _size_pairs(node, which)
        if pairs is None:
            # Nothing is known of the sizes, but these formulas are the same.
            return _by_formula(op) == _by_formula(other)
        for size, length in pairs:
            first, second = (resize_taps(mode, which, size, length) for mode in (op, other))
            if first.outside is not None and first.outside.any():
                return False
            if not np.allclose(_moments(first), _moments(second), rtol=0, atol=1e-6):
                return False
    return True


def _by_formula(op: ops.Resize) -> ops.Resize:
    """One form for modes that are equal at all sizes."""
    if op.interpolation is not ops.Interpolation.NEAREST:
        return replace(op, rounding=Rounding.ROUND_PREFER_FLOOR)
    if (op.coordinates, op.rounding) == (Coordinates.TF_HALF_PIXEL_FOR_NN, Rounding.FLOOR):
        return replace(op, coordinates=Coordinates.HALF_PIXEL, rounding=Rounding.ROUND_PREFER_CEIL)
    return op


def _equivalent_mode(coordinates: ops.Coordinates, rounding: ops.NearestRounding) -> Rule:
    @rule(ops.Resize, order=-2, is_final=True)
    def in_mode(node: Node, b: Builder) -> Value | None:
        op = node.op_as(ops.Resize)
        other = ops.Resize(op.axes, op.interpolation, coordinates, rounding, cubic_coefficient=op.cubic_coefficient)
        if other == op or not _is_equivalent(node, other):
            return None
        return b.emit(other, node.inputs[0], b.vector(_new_sizes(node, b)))

    return in_mode


as_half_pixel = _equivalent_mode(Coordinates.HALF_PIXEL, Rounding.ROUND_PREFER_FLOOR)
as_half_pixel_rounded_up = _equivalent_mode(Coordinates.HALF_PIXEL, Rounding.ROUND_PREFER_CEIL)
as_asymmetric = _equivalent_mode(Coordinates.ASYMMETRIC, Rounding.FLOOR)
as_aligned_corners = _equivalent_mode(Coordinates.ALIGN_CORNERS, Rounding.ROUND_PREFER_CEIL)


@rule(ops.Resize, order=-11)
def without_idle_axes(node: Node, b: Builder) -> Value | None:
    """And with the others in rising order. Two axes stay, as most back ends resize exactly two."""
    op, (x, *given) = node.op_as(ops.Resize), node.inputs
    keeps_all = op.coordinates not in (Coordinates.TF_CROP_AND_RESIZE, Coordinates.TF_HALF_PIXEL_FOR_NN)

    def is_idle(n: int) -> bool:
        is_unscaled = op.scales is None or op.scales[n] == 1
        return keeps_all and is_unscaled and x.shape[op.axes[n]] == node.output.shape[op.axes[n]]

    kept = sorted((n for n in range(len(op.axes)) if not is_idle(n)), key=op.axes.__getitem__)
    if not kept:
        return x
    if kept == list(range(len(op.axes))) or (len(kept) == 1 and len(op.axes) == 2):
        return None
    return _resized(b, op, x, {n: op.axes[n] for n in kept}, _new_sizes(node, b) if given else None)


def _resized(b: Builder, op: ops.Resize, x: Value, axes: dict[int, int], sizes: list[Size] | None) -> Value:
    """A Resize of some of the operator's axes, each given by its number there and its place in x."""
    part = replace(
        op,
        axes=tuple(axes.values()),
        scales=op.scales and tuple(op.scales[n] for n in axes),
        crop=op.crop and tuple(op.crop[n] for n in axes),
    )
    return b.emit(part, x, *[b.vector([sizes[n] for n in axes])] if sizes else [])


@rule(ops.Resize, description="a Resize as 2-D ones")
def resize_in_planes(node: Node, b: Builder) -> Value | None:
    """Each axis as the height of a picture that is one pixel wide."""
    op, x = node.op_as(ops.Resize), node.inputs[0]
    if (x.rank == 4 and len(op.axes) == 2) or op.crop is not None:
        return None
    for which, (axis, length) in enumerate(zip(op.axes, _new_sizes(node, b))):
        sizes = b.sizes(x)
        outer, size, inner = b.around(sizes, axis)
        plane = replace(op, axes=(1, 2), scales=op.scales and (op.scales[which], 1.0))
        resized = b.emit(plane, b.reshaped(x, [outer, size, 1, inner]), b.vector([length, 1]))
        x = b.reshaped(resized, [*sizes[:axis], length, *sizes[axis + 1 :]])
    return x


@rule(ops.Resize, description="a nearest Resize as copies", order=SLOWER + 1)
def nearest_as_copies(node: Node, b: Builder) -> Value | None:
    op, x = node.op_as(ops.Resize), node.inputs[0]
    repeats = ops.Resize(op.axes, ops.Interpolation.NEAREST, Coordinates.ASYMMETRIC, Rounding.FLOOR)
    for which, axis in reversed(list(enumerate(op.axes))):
        size, length = (_size_pairs(node, which) or [(0, 0)])[0]
        if not size or length % size or not 0 < length // size <= MAX_PARTS:
            return None
        sizes = b.sizes(x)
        rows = b.reshaped(x, [b.product(sizes[: axis + 1]), b.product(sizes[axis + 1 :])])
        sizes[axis] = b.product([sizes[axis], length // size])
        x = b.reshaped(b.concat([rows] * (length // size), 1), sizes)
    return x if _is_equivalent(node, repeats) else None


# Takes one axis of a tensor to its new size.
_AxisResizer = Callable[[Builder, ops.Resize, int, Value, Size], Value | None]


def _axis_by_axis(node: Node, b: Builder, resizer: _AxisResizer) -> Value | None:
    op, x = node.op_as(ops.Resize), node.inputs[0]
    lengths = _new_sizes(node, b)

    def growth(which: int) -> tuple[bool, int]:
        """Shrink first. Then grow the outermost axis last, as that copies the longest runs."""
        size, length = (_size_pairs(node, which) or [(0, 1)])[0]
        return length > size, -op.axes[which]

    def resize(values: Value) -> Value | None:
        for which in sorted(range(len(op.axes)), key=growth):
            resized = resizer(b, op, which, values, lengths[which])
            if resized is None:
                return None
            values = resized
        return values

    result = resize(x) if op.interpolation is ops.Interpolation.NEAREST else in_floats(b, x, resize)
    if result is None or op.coordinates is not Coordinates.TF_CROP_AND_RESIZE:
        return result
    for which, axis in enumerate(op.axes):
        size, length = b.size(x, axis), lengths[which]
        if not (isinstance(size, int) and isinstance(length, int)):
            return None
        outside = resize_taps(op, which, size, length).outside
        if outside is not None and outside.any():
            result = b.where(b.along(b.constant(outside), axis, x.rank), op.fill, result)
    return result


def _by_gathers(b: Builder, op: ops.Resize, which: int, x: Value, length: Size) -> Value | None:
    axis = op.axes[which]
    size = b.size(x, axis)
    if isinstance(size, int) and isinstance(length, int):
        taps = resize_taps(op, which, size, length)
        if taps.indices.shape[1] == 1:
            return b.gather(x, taps.indices[:, 0], axis)
        used = [n for n, column in enumerate(taps.weights.T) if column.any()]
        if len(used) > _MAX_SEPARATE_TAPS:
            weights = b.constant(taps.weights.reshape(length, -1, *[1] * (x.rank - 1 - axis)), x.dtype)
            return b.reduce(ops.Reduction.SUM, b.mul(b.gather(x, taps.indices, axis), weights), [axis + 1], keep=False)
        pairs = [(b.constant(taps.indices[:, n], DType.INT32), b.constant(taps.weights[:, n], x.dtype)) for n in used]
    elif op.interpolation is ops.Interpolation.NEAREST:
        return b.gather(x, nearest_indices(b, op, which, size, length), axis)
    elif op.antialias and op.scales is None:
        return _by_matrix(b, op, which, x, length)
    else:
        pairs = [(index, b.cast(weight, x.dtype)) for index, weight in computed_taps(b, op, which, size, length)]
    return b.sum((b.mul(b.gather(x, index, axis), b.along(weight, axis, x.rank)) for index, weight in pairs))


def _by_matrix(b: Builder, op: ops.Resize, which: int, x: Value, length: Size) -> Value | None:
    axis = op.axes[which]
    size = b.size(x, axis)
    if isinstance(size, int) and isinstance(length, int):
        if size * length > _MAX_MATRIX or not x.dtype.is_float:
            return None
        taps, dense = resize_taps(op, which, size, length), np.zeros((length, size))
        np.add.at(dense, (np.arange(length)[:, None], taps.indices), taps.weights)
        matrix = b.constant(dense, x.dtype)
    elif op.antialias:
        matrix = b.cast(antialiasing_matrix(b, op, which, size, length), x.dtype)
    else:
        return None
    rows = b.with_rank(b.move_axis(x, axis, -1), max(x.rank, 2))
    return b.move_axis(b.squeeze(b.emit(ops.Linear(), rows, matrix), range(rows.rank - x.rank)), -1, axis)


@rule(ops.Resize, description="Resize by gathers", order=SLOWER)
def resize_by_gathers(node: Node, b: Builder) -> Value | None:
    return _axis_by_axis(node, b, _by_gathers)


@rule(ops.Resize, description="Resize as matrix products", order=LAST_RESORT)
def resize_by_matrices(node: Node, b: Builder) -> Value | None:
    return _axis_by_axis(node, b, _by_matrix)
