"""Operators that work on the taps of a sliding window one by one."""

from __future__ import annotations

import itertools
import math

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.onnx.call import Call, converts
from nnferry.importers.onnx.operators.convolution import NCHW, filter_window, window_of
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.op import require
from nnferry.ir.types import fixed

MAX_TAPS = 2**11


@converts("Col2Im")
def columns_to_image(call: Call) -> Value:
    """A transposed convolution whose filters each put one tap in its place."""
    b, x = call.b, call.x
    sizes, kernel = call.constant(1, "an image shape").tolist(), call.constant(2, "a block shape").tolist()
    window, taps = window_of(call, kernel), math.prod(kernel)
    if taps > MAX_TAPS:
        raise UnsupportedError(f"a block of more than {MAX_TAPS} elements")
    counts = fixed(window.output_sizes(sizes))
    geometry = zip(counts, sizes, window.strides, window.extents, window.pads)
    pads = [(before, (count - 1) * step + reach - before - size) for count, size, step, reach, (before, _) in geometry]
    op = ops.ConvTranspose(NCHW, ops.Window.of(kernel, window.strides, window.dilations, pads))
    filters = b.constant(np.eye(taps).reshape(1, taps, *kernel), x.dtype)
    return b.reshape(b.emit(op, b.reshape(x, [-1, taps, *counts]), filters), [b.dim(x, 0), -1, *sizes])


@converts("DeformConv")
def deformable_conv(call: Call) -> Value:
    """Each tap is sampled at its own offset; then a pointwise convolution weighs the taps."""
    b, (x, filters, offsets) = call.b, call.inputs(3)
    window, offset_groups = filter_window(call, filters), call.integer("offset_group", 1)
    require(offset_groups > 0, f"it has {offset_groups} offset groups")
    require(x.rank == offsets.rank == window.rank + 2, f"{x.type} and {offsets.type} do not fit the kernel")
    (channels, *sizes), (_, *counts) = (fixed(v.shape[1:]) for v in (x, offsets))
    taps, places = math.prod(window.kernel), math.prod(counts)
    shifts = b.reshape(offsets, [-1, taps, window.rank, places])
    positions = [
        b.reshape(
            b.add(b.gather(shifts, axis, 2), _tap_positions(b, window, counts, axis, x.dtype)), [-1, 1, taps * places]
        )
        for axis in range(window.rank)
    ]
    sampled = _sampled(b, b.reshape(x, [-1, channels // offset_groups, math.prod(sizes)]), sizes, positions)
    if mask := call.optional(4):
        sampled = b.mul(sampled, b.reshape(mask, [-1, 1, taps * places]))
    ones = [1] * window.rank
    op = ops.Conv(NCHW, ops.Window.of(ones), call.integer("group", 1))
    columns = b.reshape(sampled, [-1, channels * taps, *counts])
    weights = b.reshape(filters, [b.dim(filters, 0), -1, *ones])
    return b.emit(op, columns, weights, *filter(None, [call.optional(3)]))


def _tap_positions(b: Builder, window: ops.Window, counts: list[int], axis: int, dtype: DType) -> Value:
    """Where each tap of each window lies along a spatial axis, as [taps, windows]."""

    def along_axis(shape: list[int]) -> Value:
        indices = b.expand(b.along(b.arange(shape[axis]), axis, window.rank), shape)
        return b.cast(b.reshape(indices, [-1]), dtype)

    starts = b.sub(b.mul(along_axis(counts), window.strides[axis]), window.pads[axis][0])
    return b.add(starts, b.unsqueeze(b.mul(along_axis(list(window.kernel)), window.dilations[axis]), [1]))


def _sampled(b: Builder, flat: Value, sizes: list[int], positions: list[Value]) -> Value:
    """Linear interpolation in [batch, channels, flattened sizes], with zeros outside."""
    neighbours = []
    for axis, (size, position) in enumerate(zip(sizes, positions)):
        below, pair = b.emit(ops.Floor(), position), []
        for corner in (below, b.add(below, 1)):
            inside = b.emit(ops.Clip(0, size - 1), corner)
            weight = b.where(
                b.emit(ops.Equal(), inside, corner), b.sub(1, b.emit(ops.Abs(), b.sub(position, corner))), 0
            )
            pair.append((b.mul(b.cast(inside, DType.INT32), math.prod(sizes[axis + 1 :])), weight))
        neighbours.append(pair)
    terms = []
    for (index, weight), *others in itertools.product(*neighbours):
        for other_index, other_weight in others:
            index, weight = b.add(index, other_index), b.mul(weight, other_weight)
        terms.append(b.mul(b.emit(ops.GatherElements(2), flat, b.expand(index, [1, b.dim(flat, 1), 1])), weight))
    return b.sum(terms)
