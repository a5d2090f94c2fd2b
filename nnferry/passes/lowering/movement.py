"""Operators that cut, repeat and reorder elements, by one another."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from nnferry.ir import Builder, DType, Node, Value, ops
from nnferry.ir.builder import Size, sizes_for_reshape
from nnferry.passes.canonical.identities import drop_empty_parts
from nnferry.passes.lowering.support import LAST_RESORT, SLOWER
from nnferry.passes.permuting import only_moves_unit_axes
from nnferry.passes.rules import rule

# The most parts that a lowering joins in one Concat.
MAX_PARTS = 64
_FEWEST_OPERANDS = 4  # what every back end's Concat takes


@rule(ops.Squeeze, ops.Unsqueeze)
def unit_axes_as_reshape(node: Node, b: Builder) -> Value:
    op, (x,) = node.op, node.inputs
    assert isinstance(op, ops.Squeeze | ops.Unsqueeze)
    return b.reshaped(x, with_unit_axes_changed(op, b.sizes(x)))


def with_unit_axes_changed(op: ops.Squeeze | ops.Unsqueeze, sizes: Sequence[Size]) -> list[Size]:
    if isinstance(op, ops.Squeeze):
        return [size for axis, size in enumerate(sizes) if axis not in op.axes]
    old = iter(sizes)
    return [1 if axis in op.axes else next(old) for axis in range(len(sizes) + len(op.axes))]


@rule(ops.Reshape)
def reshape_to_known_sizes(node: Node, b: Builder) -> Value | None:
    """A constant shape in place of a computed one, where at most one size is free."""
    x, shape = node.inputs
    sizes = sizes_for_reshape(node.output.shape)
    return None if shape.is_constant or sizes is None else b.reshape(x, sizes)


@rule(ops.Transpose)
def transpose_of_unit_axes(node: Node, b: Builder) -> Value | None:
    perm, (x,) = node.op_as(ops.Transpose).perm, node.inputs
    return b.reshaped(x, [b.size(x, axis) for axis in perm]) if only_moves_unit_axes(x.shape, perm) else None


@rule(ops.Split, description="Split as slices")
def split_as_slices(node: Node, b: Builder) -> list[Value]:
    op, (x,) = node.op_as(ops.Split), node.inputs
    bounds = itertools.pairwise([0, *itertools.accumulate(op.sizes)])
    return [b.cut(x, op.axis, start, stop) for start, stop in bounds]


@rule(ops.Concat)
def concat_without_empty_parts(node: Node, b: Builder) -> list[Value] | None:
    """Other lowerings may make them anew."""
    return drop_empty_parts(node, b)


@rule(ops.Concat, order=LAST_RESORT)
def concat_in_stages(node: Node, b: Builder) -> Value | None:
    axis, parts = node.op_as(ops.Concat).axis, node.inputs
    if len(parts) <= _FEWEST_OPERANDS:
        return None
    step = math.ceil(len(parts) / _FEWEST_OPERANDS)
    return b.concat([b.concat(parts[n : n + step], axis) for n in range(0, len(parts), step)], axis)


@rule(ops.Reverse, description="Reverse as a Slice")
def reverse_as_slice(node: Node, b: Builder) -> Value:
    axes = node.op_as(ops.Reverse).axes
    return b.slice(node.inputs[0], axes, [-1] * len(axes), [-ops.END] * len(axes), [-1] * len(axes))


def _picks(node: Node) -> dict[int, range] | None:
    """The positions that a Slice takes along each of its axes, if all are known."""
    op, (x, starts, stops) = node.op_as(ops.Slice), node.inputs
    if starts.type.integers is None or stops.type.integers is None:
        return None
    picks = {}
    for axis, *bounds in zip(op.axes, starts.type.integers, stops.type.integers, op.steps):
        size = x.shape[axis]
        if not isinstance(size, int):
            return None
        picks[axis] = range(size)[slice(*bounds)]
    return picks


@rule(ops.Slice, description="a Slice with negative steps as a Slice and a Reverse")
def slice_forwards(node: Node, b: Builder) -> Value | None:
    picks = _picks(node)
    if picks is None or all(taken.step > 0 for taken in picks.values()) or not all(picks.values()):
        return None
    x = node.inputs[0]
    for axis, taken in picks.items():
        x = b.cut(x, axis, min(taken[0], taken[-1]), max(taken[0], taken[-1]) + 1, abs(taken.step))
    backwards = tuple(sorted(axis for axis, taken in picks.items() if taken.step < 0 and len(taken) > 1))
    return b.emit(ops.Reverse(backwards), x) if backwards else x


@rule(ops.Slice, description="a strided Slice as a Reshape and a plain one", order=SLOWER)
def stride_by_reshape(node: Node, b: Builder) -> Value | None:
    picks, x = _picks(node), node.inputs[0]
    if picks is None or max(node.op_as(ops.Slice).steps) == 1 or not all(p and p.step > 0 for p in picks.values()):
        return None
    for axis, taken in picks.items():
        count, step = len(taken), taken.step if len(taken) > 1 else 1
        if step == 1:
            x = b.cut(x, axis, taken[0], taken[0] + count)
            continue
        sizes = b.sizes(x)
        # The last element has fewer than `step - 1` others after it, so it is cut out by itself.
        shape = [b.product([*sizes[:axis], count - 1]), step, b.product(sizes[axis + 1 :])]
        firsts = b.cut(b.reshaped(b.cut(x, axis, taken[0], taken[-1]), shape), 1, 0, 1)
        sizes[axis] = count - 1
        x = b.concat([b.reshaped(firsts, sizes), b.cut(x, axis, taken[-1], taken[-1] + 1)], axis)
    return x


@rule(ops.Slice, description="Slice as a Gather", order=SLOWER - 1)
def slice_as_gather(node: Node, b: Builder) -> Value:
    op, (x, starts, stops) = node.op_as(ops.Slice), node.inputs
    for axis, start, stop, step in zip(op.axes, b.elements(starts), b.elements(stops), op.steps):
        size = b.dim(x, axis)
        first, last = (_clamped(b, b.scalar(bound), size, step) for bound in (start, stop))
        # Not a Range down to -1: ONNX Runtime fuses that into a Slice, where -1 means the last element.
        places = b.emit(ops.Range(), first, last, step) if step > 0 else _descending(b, first, last, -step)
        x = b.gather(x, places, axis)
    return x


def _descending(b: Builder, first: Value, last: Value, step: int) -> Value:
    return b.sub(first, b.emit(ops.Range(), 0, b.sub(first, last), step))


def _clamped(b: Builder, bound: Value, size: Value, step: int) -> Value:
    bound = b.minimum(b.maximum(bound, -ops.END), ops.END)
    place = b.where(b.emit(ops.Less(), bound, 0), b.add(bound, size), bound)
    return b.minimum(b.maximum(place, 0), size) if step > 0 else b.minimum(b.maximum(place, -1), b.sub(size, 1))


@rule(ops.Tile, description="Tile as a Concat")
def tile_as_concat(node: Node, b: Builder) -> Value | None:
    x, repeats = node.inputs
    counts = repeats.type.integers
    if counts is None or not all(0 < count <= MAX_PARTS for count in counts):
        return None
    for axis, count in enumerate(counts):
        x = b.concat([x] * count, axis)
    return x


@rule(ops.Tile, description="Tile as an Expand", order=SLOWER)
def tile_as_expand(node: Node, b: Builder) -> Value:
    x, repeats = node.inputs
    for axis, count in enumerate(b.elements(repeats)):
        if count != 1:
            sizes = b.sizes(x)
            outer, inner = b.product(sizes[:axis]), b.product(sizes[axis:])
            copies = b.expand(b.reshaped(x, [outer, 1, inner]), [outer, count, inner])
            x = b.reshaped(copies, [*sizes[:axis], b.product([sizes[axis], count]), *sizes[axis + 1 :]])
    return x


def expansion(b: Builder, node: Node) -> tuple[list[Size], list[Size]]:
    """The sizes of an Expand's operand, at the result's rank, and the number of copies along each axis."""
    x, shape = node.inputs
    rank = node.output.rank
    have: list[Size] = [*[1] * (rank - x.rank), *b.sizes(x)]
    wanted: list[Size] = [*[1] * (rank - shape.type.static_shape[0]), *b.elements(shape)]
    counts: list[Size] = []
    for size, asked in zip(have, wanted):
        if isinstance(size, int):
            counts.append(asked if size == 1 else 1)
        else:
            counts.append(1 if asked == 1 else b.where(b.emit(ops.Equal(), size, 1), asked, b.constant(1, DType.INT64)))
    return have, counts


@rule(ops.Expand, description="Expand as a Tile", order=1)
def expand_as_tile(node: Node, b: Builder) -> Value:
    sizes, counts = expansion(b, node)
    x = b.reshaped(node.inputs[0], sizes)
    return x if all(count == 1 for count in counts) else b.emit(ops.Tile(), x, b.vector(counts))


@rule(ops.Expand, description="Expand as a product with ones", order=SLOWER)
def expand_as_product(node: Node, b: Builder) -> Value | None:
    sizes, counts = expansion(b, node)
    x = b.reshaped(node.inputs[0], sizes)
    if x.dtype is DType.BOOL:
        return None
    for axis, count in enumerate(counts):
        if count != 1:
            ones = b.add(b.mul(b.positions(count, axis, x.rank), 0), 1)
            x = b.mul(x, b.cast(ones, x.dtype))
    return x


@rule(ops.Range, description="Range from a count", order=SLOWER)
def range_from_count(node: Node, b: Builder) -> Value | None:
    start, stop, step = node.inputs
    if start.dtype.is_float:
        count = b.cast(b.emit(ops.Ceil(), b.div(b.sub(stop, start), step)), DType.INT64)
    elif start.type.integers == (0,) and step.type.integers == (1,):
        return None
    else:
        first, last, stride = (b.cast(operand, DType.INT64) for operand in node.inputs)
        count = b.emit(ops.Neg(), b.emit(ops.FloorDiv(), b.sub(first, last), stride))
    return b.add(b.mul(b.cast(b.arange(b.maximum(count, 0)), start.dtype), step), start)


@rule(ops.Range, description="Range as the positions of ones", order=LAST_RESORT)
def count_by_nonzero(node: Node, b: Builder) -> Value | None:
    start, stop, step = node.inputs
    if start.type.integers != (0,) or step.type.integers != (1,):
        return None
    ones = b.emit(ops.Tile(), b.constant(np.ones(1, np.float32)), b.vector([b.maximum(stop, 0)]))
    return b.cast(b.reshape(b.emit(ops.NonZero(), ones), [-1]), start.dtype)
