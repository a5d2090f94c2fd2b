"""GridSample and RoiAlign as gathers of pixels and their weighted sums."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from nnferry.ir import Builder, DType, Node, Value, ops
from nnferry.ir.builder import Size
from nnferry.passes.lowering.interpolation import filter_weights, in_floats, inside
from nnferry.passes.lowering.support import SLOWER, in_channels_last
from nnferry.passes.rules import rule

_GRID_CUBIC_COEFFICIENT = -0.75
# Along one axis: int32 indices, and their weights if these are not all 1.
Tap = tuple[Value, Value | None]


def weighted_pixels(b: Builder, x: Value, batches: Value, taps: Sequence[Sequence[Tap]]) -> list[Value]:
    """For each choice of a tap an axis, the pixels that it reads from x, channels last, times their weights."""
    *outer, channels = b.sizes(x)
    pixels = b.reshaped(x, [b.product(outer), channels])
    terms = []
    for corner in itertools.product(*taps):
        place = batches
        for size, (index, _) in zip(outer[1:], corner):
            place = b.add(b.mul(place, b.scalar(size, DType.INT32)), index)
        term, weights = b.gather(pixels, place), [weight for _, weight in corner if weight is not None]
        if weights:
            term = b.mul(term, b.unsqueeze(b.cast(functools.reduce(b.mul, weights), x.dtype), [-1]))
        terms.append(term)
    return terms


def _grid_taps(b: Builder, op: ops.GridSample, grid: Value, size: Size) -> list[Tap]:
    extent = b.scalar(size, grid.dtype)
    if op.aligns_corners:
        position = b.mul(b.mul(b.add(grid, 1), 0.5), b.sub(extent, 1))
    else:
        position = b.mul(b.sub(b.mul(b.add(grid, 1), extent), 1), 0.5)
    neighbours: list[Tap] = [(b.emit(ops.Round(), position), None)]
    if op.interpolation is not ops.Interpolation.NEAREST:
        below = b.emit(ops.Floor(), position)
        fraction = b.sub(position, below)
        if op.interpolation is ops.Interpolation.LINEAR:
            neighbours = [(below, b.sub(1, fraction)), (b.add(below, 1), fraction)]
        else:
            weigh = functools.partial(filter_weights, b, interpolation=op.interpolation)
            neighbours = [
                (b.add(below, n), weigh(b.sub(fraction, n), cubic_coefficient=_GRID_CUBIC_COEFFICIENT))
                for n in range(-1, 3)
            ]
    taps: list[Tap] = []
    for index, weight in neighbours:
        held = inside(b, _reflected(b, op, index, extent) if op.border is ops.Border.REFLECTION else index, size)
        if op.border is ops.Border.ZEROS:
            counts = b.cast(b.emit(ops.Equal(), held, index), grid.dtype)
            weight = counts if weight is None else b.mul(weight, counts)
        # Held again as an integer: a NaN in the grid must not read outside the picture.
        taps.append((inside(b, b.cast(held, DType.INT32), size), weight))
    return taps


def _reflected(b: Builder, op: ops.GridSample, index: Value, extent: Value) -> Value:
    """Mirrored about the centres of the outer pixels, or about their outer edges."""
    shift = 0 if op.aligns_corners else 0.5
    span = b.maximum(b.sub(extent, 1), 1) if op.aligns_corners else extent
    moved, period = b.add(index, shift), b.mul(span, 2)
    phase = b.sub(moved, b.mul(b.emit(ops.Floor(), b.div(moved, period)), period))
    return b.sub(b.sub(span, b.emit(ops.Abs(), b.sub(phase, span))), shift)


@rule(ops.GridSample, description="GridSample by gathers", order=SLOWER)
@in_channels_last
def grid_sample(node: Node, b: Builder) -> Value | None:
    op, (x, grid) = node.op_as(ops.GridSample), node.inputs
    batch, *spatial, channels = b.sizes(x)
    places = b.sizes(grid)[1:-1]
    points = b.reshaped(grid, [batch, b.product(places), len(spatial)])
    coordinates = [b.squeeze(part, [2]) for part in reversed(b.split(points, 2, [1] * len(spatial)))]
    taps = [_grid_taps(b, op, coordinate, size) for coordinate, size in zip(coordinates, spatial)]
    result = in_floats(b, x, lambda values: b.sum(weighted_pixels(b, values, b.positions(batch, 0, 2), taps)))
    return result and b.reshaped(result, [batch, *places, channels])


def _bin_taps(
    b: Builder, op: ops.RoiAlign, start: Value, stop: Value, bins: int, size: Size
) -> tuple[list[Tap], Value, Value]:
    """Along one side of the boxes: both neighbours of each sample, as [boxes, bins, samples].

    Also which samples a box has, since all get as many as the largest one, and how many these are.
    """
    dtype = start.dtype
    length = b.sub(stop, start) if op.half_pixel else b.maximum(b.sub(stop, start), 1)
    width = b.div(length, bins)
    count = b.constant([[[op.samples]]], dtype) if op.samples else b.maximum(b.emit(ops.Ceil(), width), 0)
    most: Size = op.samples
    if not op.samples:
        counts = b.concat([b.reshape(count, [-1]), b.constant([1], dtype)], 0)
        most = b.cast(b.reduce(ops.Reduction.MAX, counts, [0], keep=False), DType.INT64)
    sample = b.positions(most, 2, 3, dtype)
    within = b.div(b.add(sample, 0.5), b.maximum(count, 1))
    position = b.add(start, b.mul(b.add(b.positions(bins, 1, 3, dtype), within), width))
    exists = b.emit(ops.Less(), sample, count)
    is_near = b.emit(ops.Equal(), position, b.minimum(b.maximum(position, -1), b.scalar(size, dtype)))
    counted = b.cast(b.emit(ops.And(), is_near, exists), dtype)
    position = inside(b, position, size)
    below = b.emit(ops.Floor(), position)
    fraction, index = b.sub(position, below), b.cast(below, DType.INT32)
    neighbours = [(index, b.sub(1, fraction)), (b.add(index, 1), fraction)]
    return [(inside(b, place, size), b.mul(weight, counted)) for place, weight in neighbours], exists, count


@rule(ops.RoiAlign, description="RoiAlign by gathers", order=SLOWER)
@in_channels_last
def roi_align(node: Node, b: Builder) -> Value | None:
    op, (x, boxes, batches) = node.op_as(ops.RoiAlign), node.inputs
    corners = b.sub(b.mul(boxes, op.scale), 0.5 if op.half_pixel else 0)
    left, top, right, bottom = b.split(b.unsqueeze(corners, [1]), 2, [1] * 4)
    _, height, width, _ = b.sizes(x)
    rows, row_exists, row_count = _bin_taps(b, op, top, bottom, op.size[0], height)
    columns, column_exists, column_count = _bin_taps(b, op, left, right, op.size[1], width)
    # The axes are box, row of bins, sample, column of bins, sample, and channel.
    spread = [
        [(b.unsqueeze(index, axes), weight and b.unsqueeze(weight, axes)) for index, weight in side]
        for side, axes in ((rows, [3, 4]), (columns, [1, 2]))
    ]
    terms = weighted_pixels(b, x, b.along(b.cast(batches, DType.INT32), 0, 5), spread)
    count = b.unsqueeze(b.mul(row_count, column_count), [3])
    if not op.takes_max:
        return b.div(b.reduce(ops.Reduction.SUM, b.sum(terms), [2, 4], keep=False), b.maximum(count, 1))
    exists = b.emit(ops.And(), b.unsqueeze(row_exists, [3, 4, 5]), b.unsqueeze(column_exists, [1, 2, 5]))
    samples = b.where(exists, functools.reduce(b.maximum, terms), float("-inf"))
    return b.where(b.emit(ops.Greater(), count, 0), b.reduce(ops.Reduction.MAX, samples, [2, 4], keep=False), 0)
