"""Convolutions, and the patches that they read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.openvino.compression import rearranged
from nnferry.importers.openvino.site import Site, elements, modern
from nnferry.importers.overlap_add import columns_to_image
from nnferry.importers.validation import exactly, paired, whole_numbers
from nnferry.ir import Builder, DType, Layout, Value, Weights, ops
from nnferry.ir.op import check_rank, require
from nnferry.ir.types import fixed
from nnferry.passes.lowering.convolution import taps as window_taps
from nnferry.passes.lowering.windows import padded_by_hand, unpadded

FIRST = Layout.CHANNELS_FIRST
_MAX_PATCH_PIXELS = 1024
_MAX_SAMPLES = 2**22


def window(at: Site, kernel: Sequence[int]) -> ops.Window:
    zeros, auto_pad = [0] * len(kernel), at.word("auto_pad", "explicit")
    padding = at.member("auto_pad", ops.Padding) if auto_pad.startswith("same") else ops.Padding.EXPLICIT
    pads = None
    if auto_pad in ("explicit", "notset"):
        pads = paired(at.integers("pads_begin", zeros), at.integers("pads_end", zeros), "values in pads_end")
    return ops.Window.of(kernel, at.integers("strides", ()), at.integers("dilations", ()), pads, padding)


def _kernel(x: Value, filters: Value) -> tuple[int, ...]:
    require(filters.rank >= x.rank >= 3, f"the filter {filters.type} does not fit the input {x.type}")
    return fixed(filters.shape[2 - x.rank :])


def _convolved(at: Site, x: Value, filters: Value, groups: int) -> Value:
    geometry = window(at, _kernel(x, filters))
    if min(map(min, geometry.pads)) < 0:
        starts = [max(-before, 0) for before, _ in geometry.pads]
        x = at.b.slice(x, range(2, x.rank), starts, [after if after < 0 else ops.END for _, after in geometry.pads])
        geometry = replace(geometry, pads=tuple((max(before, 0), max(after, 0)) for before, after in geometry.pads))
    return at.b.emit(ops.Conv(FIRST, geometry, groups), x, filters)


@modern("Convolution")
def convolution(at: Site, x: Value, filters: Value) -> Value:
    return _convolved(at, x, filters, 1)


def _without_group_axis(b: Builder, filters: Value) -> Value:
    return b.reshape(filters, [-1, *filters.type.static_shape[2:]])


@modern("GroupConvolution")
def group_convolution(at: Site, x: Value, filters: Value) -> Value:
    check_rank(filters.type, x.rank + 1, "the filter")
    merged = rearranged(at, filters, 2, lambda part: _without_group_axis(at.b, part))
    return _convolved(at, x, merged, filters.type.static_shape[0])


def deformed(at: Site, x: Value, offsets: Value, filters: Value, geometry: ops.Window, mask: Value | None) -> Value:
    """Sample the input at each tap's own position, and convolve the samples as channels."""
    b, (_, channels, *sizes) = at.b, x.type.with_size(0, 1).static_shape
    rows, columns = fixed(geometry.output_sizes(sizes))
    taps, sets = math.prod(geometry.kernel), at.integer("deformable_group", 1)
    require(offsets.shape[1:] == (sets * taps * 2, rows, columns), f"the offsets {offsets.type} do not fit")
    if taps * rows * columns > _MAX_SAMPLES:
        raise UnsupportedError(f"more than {_MAX_SAMPLES} samples a channel")
    tap, cell = np.split(np.indices((*geometry.kernel, rows, columns)).reshape(4, -1).T, 2, axis=1)
    regular = tap * geometry.dilations + cell * geometry.strides - np.array(geometry.explicit_pads(sizes))[:, 0]
    shifts = b.reshape(
        b.transpose(b.reshape(offsets, [-1, taps, 2, rows * columns]), [0, 1, 3, 2]), [-1, taps, rows * columns, 2]
    )
    places, sides = b.add(shifts, b.constant(regular.reshape(taps, -1, 2), x.dtype)), b.constant(sizes, x.dtype)
    grid = b.emit(ops.Reverse((3,)), b.sub(b.div(b.add(b.mul(places, 2), 1), sides), 1))
    blends_zeros = at.flag("bilinear_interpolation_pad")
    op = ops.GridSample(FIRST, ops.Interpolation.LINEAR, ops.Border.ZEROS if blends_zeros else ops.Border.BORDER, False)
    samples = b.emit(op, b.reshape(x, [-1, channels // sets, *sizes]), grid)
    if not blends_zeros:
        inside = b.emit(ops.And(), b.emit(ops.GreaterEqual(), places, 0), b.emit(ops.Less(), places, sides))
        samples = b.mul(samples, b.move_axis(b.reduce(ops.Reduction.MIN, b.cast(inside, x.dtype), [3]), 3, 1))
    if mask is not None:
        samples = b.mul(samples, b.reshape(mask, [-1, 1, taps, rows * columns]))
    pointwise = ops.Conv(FIRST, ops.Window.of([1, 1]), at.integer("group", 1))
    filters = b.reshape(filters, [b.dim(filters, 0), -1, 1, 1])
    return b.emit(pointwise, b.reshape(samples, [-1, channels * taps, rows, columns]), filters)


@modern("DeformableConvolution")
def deformable_convolution(at: Site, x: Value, offsets: Value, filters: Value, mask: Value | None = None) -> Value:
    return deformed(at, x, offsets, filters, window(at, _kernel(x, filters)), mask)


def signs(bits: Weights) -> Weights:
    """A binary filter's bits as the -1 and 1 that they stand for."""
    return Weights(DType.FLOAT32, bits.shape, lambda: bits.array().astype(np.float16) * 2 - 1, half=True)


def binary_convolved(at: Site, x: Value, filters: Value, geometry: ops.Window, groups: int = 1) -> Value:
    b = at.b

    def sign(value: Value) -> Value:
        return b.where(b.emit(ops.Greater(), value, 0), b.constant(1, x.dtype), -1)

    step = x.made_by(ops.Where)
    x = b.where(step[1][0], *map(sign, step[1][1:])) if step else sign(x)
    if fill := at.real("pad_value", 0):
        x, geometry = padded_by_hand(b, x, FIRST, geometry, fill), unpadded(geometry)
    return b.emit(ops.Conv(FIRST, geometry, groups), x, filters)


@modern("BinaryConvolution")
def binary_convolution(at: Site, x: Value, filters: Value) -> Value:
    bits, shape = filters.array().ravel(), filters.type.static_shape
    # The plug-in takes the bits of a byte from the lowest, where a constant numbers them from the highest.
    if bits.size % 8:
        raise UnsupportedError("a binary filter that ends within a byte")
    reordered = Weights.of(bits.reshape(-1, 8)[:, ::-1].reshape(shape))
    return binary_convolved(at, x, at.b.constant(signs(reordered)), window(at, _kernel(x, filters)))


def transposed_filters(at: Site, filters: Value) -> Value:
    """From [groups, inputs, outputs, ...] to our order."""
    return rearranged(at, filters, 3, lambda part: _without_group_axis(at.b, at.b.move_axis(part, 1, 2)))


@modern("ConvolutionBackpropData", "GroupConvolutionBackpropData")
def backprop_data(at: Site, x: Value, filters: Value, sizes: Value | None = None) -> Value:
    b, geometry = at.b, window(at, _kernel(x, filters))
    if filters.rank > x.rank:
        groups, filters = filters.type.static_shape[0], transposed_filters(at, filters)
    else:
        groups, filters = 1, rearranged(at, filters, 2, lambda part: b.move_axis(part, 0, 1))
    extras = at.integers("output_padding", [0] * geometry.rank)
    pads = [(before, after - extra) for (before, after), extra in paired(geometry.pads, extras, "output paddings")]
    if sizes is not None:
        wanted = [size.type.contents and size.type.contents[0] for size in elements(b, sizes)]
        for axis, (full, size) in enumerate(paired(geometry.spanned_sizes(x.shape[2:]), wanted, "output sizes")):
            surplus = None if size is None or isinstance(size, tuple) else full - size
            if not isinstance(surplus, int):
                raise UnsupportedError("an output size that is computed at run time")
            total = max(surplus + extras[axis], 0)
            halves = {ops.Padding.SAME_LOWER: total // 2, ops.Padding.SAME_UPPER: total - total // 2}
            before = halves.get(geometry.padding, pads[axis][0])
            pads[axis] = before, surplus - before
    explicit = ops.Window.of(geometry.kernel, geometry.strides, geometry.dilations, pads)
    return b.emit(ops.ConvTranspose(FIRST, explicit, groups), x, filters)


@modern("ExtractImagePatches")
def extract_image_patches(at: Site, x: Value) -> Value:
    b, auto_pad = at.b, at.word("auto_pad")
    padding = ops.Padding.EXPLICIT if auto_pad == "valid" else ops.Padding(auto_pad)
    geometry = ops.Window.of(at.integers("sizes"), at.integers("strides"), at.integers("rates"), None, padding)
    check_rank(x.type, geometry.rank + 2, "the input")
    geometry.output_sizes(fixed(x.shape[2:]))  # raises if a patch is larger than the input
    if math.prod(geometry.kernel) > _MAX_PATCH_PIXELS:
        raise UnsupportedError(f"patches of more than {_MAX_PATCH_PIXELS} pixels")
    padded = padded_by_hand(b, x, FIRST, geometry, 0)
    return b.concat(list(window_taps(b, padded, FIRST, unpadded(geometry))), 1)


@modern("Col2Im")
def column_to_image(at: Site, x: Value, sizes: Value, kernel: Value) -> Value:
    b = at.b
    lengths = b.elements(b.cast(b.reshape(sizes, [2]), DType.INT64))
    y = columns_to_image(b, b.with_rank(x, 3), lengths, window(at, exactly(2, whole_numbers(kernel), "block sizes")))
    return y if x.rank == 3 else b.squeeze(y, [0])
