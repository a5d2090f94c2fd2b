"""Operators that work on the taps of a sliding window one by one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from nnferry.importers.onnx.call import Call, converts
from nnferry.importers.onnx.operators.convolution import NCHW, filter_window, window_of
from nnferry.importers.overlap_add import columns_to_image
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.builder import Size
from nnferry.ir.op import require
from nnferry.ir.types import fixed


@converts("Col2Im")
def col2im(call: Call) -> Value:
    window = window_of(call, call.constant(2, "a block shape").ravel().tolist())
    return columns_to_image(call.b, call.x, call.b.elements(call.sizes(1)), window)


@converts("DeformConv")
def deformable_conv(call: Call) -> Value:
    """Each tap is sampled at its own offset; then a pointwise convolution weighs the taps."""
    b, (x, filters, offsets) = call.b, call.inputs(3)
    window, offset_groups = filter_window(call, filters), call.integer("offset_group", 1)
    require(offset_groups > 0, f"it has {offset_groups} offset groups")
    require(x.rank == offsets.rank == window.rank + 2, f"{x.type} and {offsets.type} do not fit the kernel")
    (channels,), sizes, counts = fixed(x.shape[1:2]), b.sizes(x)[2:], b.sizes(offsets)[2:]
    taps, places = math.prod(window.kernel), b.product(counts)
    samples = b.product([taps, places])
    shifts = b.reshape(offsets, [-1, taps, window.rank, places])
    positions = [
        b.reshape(b.add(b.gather(shifts, axis, 2), _tap_positions(b, window, counts, axis, x.dtype)), [-1, 1, samples])
        for axis in range(window.rank)
    ]
    sampled = _sampled(b, b.reshape(x, [-1, channels // offset_groups, b.product(sizes)]), sizes, positions)
    if mask := call.optional(4):
        sampled = b.mul(sampled, b.reshape(mask, [-1, 1, samples]))
    ones = [1] * window.rank
    op = ops.Conv(NCHW, ops.Window.of(ones), call.integer("group", 1))
    columns = b.reshape(sampled, [-1, channels * taps, *counts])
    weights = b.reshape(filters, [b.dim(filters, 0), -1, *ones])
    return b.emit(op, columns, weights, *filter(None, [call.optional(3)]))


def _tap_positions(b: Builder, window: ops.Window, counts: Sequence[Size], axis: int, dtype: DType) -> Value:
    """Where each tap of each window lies along a spatial axis, as [taps, windows]."""

    def along_axis(shape: Sequence[Size]) -> Value:
        indices = b.expand(b.along(b.arange(shape[axis]), axis, window.rank), shape)
        return b.cast(b.reshape(indices, [-1]), dtype)

    starts = b.sub(b.mul(along_axis(counts), window.strides[axis]), window.pads[axis][0])
    return b.add(starts, b.unsqueeze(b.mul(along_axis(window.kernel), window.dilations[axis]), [1]))


def _sampled(b: Builder, flat: Value, sizes: Sequence[Size], positions: list[Value]) -> Value:
    """Linear interpolation in [batch, channels, flattened sizes], with zeros outside."""
    neighbours = []
    for axis, (size, position) in enumerate(zip(sizes, positions)):
        below, pair = b.emit(ops.Floor(), position), []
        for corner in (below, b.add(below, 1)):
            inside = b.minimum(b.maximum(corner, 0), b.scalar(b.plus(size, -1), corner.dtype))
            weight = b.where(
                b.emit(ops.Equal(), inside, corner), b.sub(1, b.emit(ops.Abs(), b.sub(position, corner))), 0
            )
            pair.append(
                (b.mul(b.cast(inside, DType.INT32), b.scalar(b.product(sizes[axis + 1 :]), DType.INT32)), weight)
            )
        neighbours.append(pair)
    terms = []
    for (index, weight), *others in itertools.product(*neighbours):
        for other_index, other_weight in others:
            index, weight = b.add(index, other_index), b.mul(weight, other_weight)
        terms.append(b.mul(b.emit(ops.GatherElements(2), flat, b.expand(index, [1, b.dim(flat, 1), 1])), weight))
    return b.sum(terms)
