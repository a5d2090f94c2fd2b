"""Layers that reshape, reorder, cut or join."""

from __future__ import annotations

import math

from nnferry.errors import UnsupportedError
from nnferry.formats.openvino import BLOCK_ORDERS
from nnferry.importers import composites
from nnferry.importers.openvino.site import Site, elements, length, modern, number, real, scalar
from nnferry.importers.unit_axes import without_unit_axes
from nnferry.importers.validation import exactly, whole_numbers
from nnferry.ir import DType, Layout, Value, ops
from nnferry.ir.dims import is_nonnegative
from nnferry.ir.op import require
from nnferry.ir.types import differ, normalize_axis
from nnferry.passes.lowering.blocks import rearranged


@modern("ShapeOf")
def shape_of(at: Site, x: Value) -> Value:
    return at.b.cast(at.b.shape(x), at.dtype("output_type", "i64"))


@modern("Reshape")
def reshape(at: Site, x: Value, shape: Value) -> Value:
    if shape.rank == 0 and x.type.size == 1:
        return at.b.reshape(x, [])
    contents = shape.type.contents
    if at.flag("special_zero") and (contents is None or 0 in contents or None in contents):
        return composites.reshape_copying_zeros(at.b, x, elements(at.b, shape))
    return at.b.reshape(x, at.b.reshape(shape, [length(shape)]))


@modern("Squeeze")
def squeeze(at: Site, x: Value, axes: Value | None = None) -> Value:
    if axes is not None and length(axes):
        chosen = [normalize_axis(axis, max(x.rank, 1)) for axis in whole_numbers(axes)] if x.rank else []
        return at.b.squeeze(x, [axis for axis in chosen if not differ(x.shape[axis], 1)])
    return without_unit_axes(at.context.session, x)


@modern("Unsqueeze")
def unsqueeze(at: Site, x: Value, axes: Value) -> Value:
    return at.b.unsqueeze(x, list(dict.fromkeys(whole_numbers(axes))))


@modern("Transpose")
def transpose(at: Site, x: Value, order: Value) -> Value:
    return at.b.transpose(x, [normalize_axis(axis, x.rank) for axis in whole_numbers(order)] or reversed(range(x.rank)))


@modern("Concat")
def concat(at: Site, *parts: Value) -> Value:
    return at.b.concat(parts, at.integer("axis", 1))


@modern("Split")
def split(at: Site, x: Value, axis: Value) -> list[Value]:
    count = len(at.layer.outputs)
    require(count == at.integer("num_splits") > 0, "it must have one output for each part")
    each = at.b.emit(ops.FloorDiv(), at.b.dim(x, number(axis)), count)
    return composites.split_into(at.b, x, number(axis), [each] * count)


@modern("VariadicSplit")
def variadic_split(at: Site, x: Value, axis: Value, lengths: Value) -> list[Value]:
    b = at.b
    require(length(lengths) == len(at.layer.outputs), "it must have one output for each part")
    lengths = b.cast(b.reshape(lengths, [-1]), DType.INT64)
    if not all(size is not None and is_nonnegative(size) for size in lengths.type.contents or [None]):
        given = b.reduce(ops.Reduction.SUM, b.maximum(lengths, 0), [0])
        lengths = b.where(b.emit(ops.Less(), lengths, 0), b.sub(b.dim(x, number(axis)), given), lengths)
    return composites.split_into(b, x, number(axis), [b.gather(lengths, n) for n in range(len(at.layer.outputs))])


@modern("Tile")
def tile(at: Site, x: Value, repeats: Value) -> Value:
    counts = elements(at.b, repeats)
    x = at.b.with_rank(x, len(counts))
    return at.b.emit(ops.Tile(), x, at.b.vector([*[1] * (x.rank - len(counts)), *counts]))


@modern("Broadcast")
def broadcast(at: Site, x: Value, shape: Value, axes: Value | None = None) -> Value:
    mode, rank = at.word("mode", "numpy"), length(shape)
    if mode == "pdpd":
        raise UnsupportedError("PaddlePaddle's broadcasting")
    if mode in ("explicit", "none") and axes is not None and x.rank:
        x = at.b.unsqueeze(x, [axis for axis in range(min(rank, 64)) if axis not in whole_numbers(axes)])
    return at.b.expand(x, at.b.reshape(shape, [rank]))


@modern("Slice")
def slice_(at: Site, x: Value, starts: Value, stops: Value, steps: Value, axes: Value | None = None) -> Value:
    b, strides = at.b, whole_numbers(steps)
    along = list(range(min(length(starts), x.rank + 1))) if axes is None else whole_numbers(axes)
    if min(strides, default=0) < 0:
        bounds = zip(along, exactly(len(along), elements(b, starts), "starts"), exactly(len(along), strides, "steps"))
        starts = b.vector(
            [composites.backward_start(b, x, n, start) if step < 0 else start for n, start, step in bounds]
        )
    return b.slice(x, along, starts, stops, strides)


@modern("SliceScatter")
def slice_scatter(
    at: Site, x: Value, updates: Value, start: Value, stop: Value, step: Value, axes: Value | None = None
) -> Value:
    b = at.b
    flat = b.reshape(x, [-1])
    places = slice_(at, b.reshape(b.arange(b.dim(flat, 0)), b.shape(x)), start, stop, step, axes)
    return b.reshape(b.emit(ops.ScatterND(), flat, b.reshape(places, [-1, 1]), b.reshape(updates, [-1])), b.shape(x))


@modern("StridedSlice")
def strided_slice(at: Site, x: Value, begin: Value, end: Value, strides: Value | None = None) -> Value:
    b, starts, stops = at.b, elements(at.b, begin), elements(at.b, end)
    steps = [1] * len(starts) if strides is None else whole_numbers(strides)

    def marked(mask: str, bit: int = 1) -> set[int]:
        return {n for n, given in enumerate(at.integers(f"{mask}_mask", ())[: len(starts)]) if given == bit}

    # Legacy files mark the bounds that count, and later ones those that do not.
    open_start, open_stop = (marked(mask, int(not at.context.is_legacy)) for mask in ("begin", "end"))
    ellipsis, new, shrunk = marked("ellipsis"), marked("new_axis"), marked("shrink_axis")
    if new and shrunk:
        at.note("where it both adds and drops axes, OpenVINO may cut the wrong one; nnferry follows the specification")

    def subscript(n: int, start: Value, stop: Value, step: int) -> composites.Subscript:
        if n in ellipsis:
            return ...
        if n in new:
            return None
        if n in shrunk:
            return b.constant(0, DType.INT64) if n in open_start else start
        return composites.Span(None if n in open_start else start, None if n in open_stop else stop, step)

    subscripts = [subscript(n, *bounds) for n, bounds in enumerate(zip(starts, stops, steps))]
    return composites.subscripted(b, x, subscripts, holds_starts=True)


def padded(at: Site, x: Value, before: Value, after: Value, fill: Value | float) -> Value:
    b, mode = at.b, at.member("pad_mode", ops.PadMode, "constant")
    sides = b.vector(before), b.vector(after)
    amounts = [amount for side in sides for amount in side.type.contents or [None]]
    may_crop = any((at.opset >= 12 if n is None else not is_nonnegative(n)) for n in amounts)
    if not may_crop:
        return b.pad(x, *sides, mode, fill)
    x = b.pad(x, b.maximum(sides[0], 0), b.maximum(sides[1], 0), mode, fill)
    stops = b.where(b.emit(ops.Less(), sides[1], 0), sides[1], ops.END)
    return b.slice(x, range(x.rank), b.maximum(b.emit(ops.Neg(), sides[0]), 0), stops)


@modern("Pad")
def pad(at: Site, x: Value, before: Value, after: Value, fill: Value | None = None) -> Value:
    return padded(at, x, before, after, 0 if fill is None else scalar(at.b, fill, x.dtype))


@modern("Reverse")
def reverse(at: Site, x: Value, axes: Value) -> Value:
    given = whole_numbers(axes)
    chosen = [axis for axis, bit in enumerate(given) if bit] if at.word("mode") == "mask" else given
    return at.b.emit(ops.Reverse(tuple(sorted({normalize_axis(n, x.rank) for n in chosen}))), x) if chosen else x


@modern("ReverseSequence")
def reverse_sequence(at: Site, x: Value, lengths: Value) -> Value:
    b = at.b
    batch, time = (normalize_axis(at.integer(name, n), x.rank) for n, name in enumerate(["batch_axis", "seq_axis"]))
    if lengths.is_constant and set(whole_numbers(lengths)) == {x.shape[time]}:
        return b.emit(ops.Reverse((time,)), x)
    return composites.reversed_sequences(b, x, lengths, time, batch)


@modern("Roll")
def roll(at: Site, x: Value, shifts: Value, axes: Value) -> Value:
    b, amounts = at.b, elements(at.b, shifts)
    for n, axis in enumerate(whole_numbers(axes)):
        size = b.dim(x, axis)
        cut = b.sub(size, b.emit(ops.Mod(), amounts[n if len(amounts) > 1 else 0], size))
        x = b.concat([b.slice(x, [axis], [cut], [size]), b.slice(x, [axis], [0], [cut])], axis)
    return x


@modern("ShuffleChannels")
def shuffle_channels(at: Site, x: Value) -> Value:
    b, axis, groups = at.b, at.axis(x, 1), at.integer("group", 1)
    sizes = b.dims(x)
    grouped = b.reshape(x, [*sizes[:axis], groups, b.emit(ops.FloorDiv(), sizes[axis], groups), *sizes[axis + 1 :]])
    return b.reshape(b.move_axis(grouped, axis, axis + 1), sizes)


@modern("DepthToSpace", "SpaceToDepth")
def move_blocks(at: Site, x: Value) -> Value:
    b, block, order = at.b, at.integer("block_size", 1), at.choice("mode", BLOCK_ORDERS, "blocks_first")
    spreads = at.layer.type.lower() == "depthtospace"
    require(block > 0 and x.rank > 2, f"blocks of {block} do not fit {x.type}")
    if x.rank == 4:
        return b.emit((ops.DepthToSpace if spreads else ops.SpaceToDepth)(Layout.CHANNELS_FIRST, block, order), x)
    blocks = {f"block {axis}": block for axis in range(2, x.rank)}
    channels = [*blocks, "channels"] if order is ops.BlockOrder.DCR else ["channels", *blocks]
    deep = [["batch"], channels, *([f"count of {name}"] for name in blocks)]
    wide = [["batch"], ["channels"], *([f"count of {name}", name] for name in blocks)]
    return rearranged(b, x, deep, wide, blocks) if spreads else rearranged(b, x, wide, deep, blocks)


@modern("SpaceToBatch", "BatchToSpace")
def move_to_or_from_batch(at: Site, x: Value, block_shape: Value, before: Value, after: Value) -> Value:
    b, blocks = at.b, whole_numbers(block_shape)
    margins = list(zip(*(exactly(x.rank, whole_numbers(side), "margins") for side in (before, after))))
    require(len(blocks) == len(margins) == x.rank > 1 and min(blocks) > 0, f"the blocks do not fit {x.type}")
    require(math.prod(blocks) < 2**31 and min(map(min, margins)) >= 0, "the blocks or their margins are impossible")
    kind = ops.SpaceToBatch if at.layer.type.lower() == "spacetobatch" else ops.BatchToSpace
    for layout in Layout:
        (_, block, spatial), (_, margin, pads) = layout.split(blocks), layout.split(margins)
        if x.rank > 2 and block == 1 and margin == (0, 0):
            return b.emit(kind(layout, spatial, pads), x)
    op = kind(Layout.CHANNELS_LAST, tuple(blocks[1:]), tuple(margins[1:]))
    return b.squeeze(b.emit(op, b.unsqueeze(x, [-1])), [-1])


@modern("Range")
def range_(at: Site, start: Value, stop: Value, step: Value) -> Value:
    dtype = at.dtype("output_type") if at.has("output_type") else start.dtype
    b, bounds = at.b, (start, stop, step)
    has_fractions = any(bound.dtype.is_float and not _is_whole(bound) for bound in bounds)
    if dtype.is_float or not has_fractions or all(bound.is_constant for bound in bounds):
        return b.emit(ops.Range(), *(scalar(b, bound, dtype) for bound in bounds))
    at.note("OpenVINO counts in floats and rounds each element, not the bounds, and so does nnferry")
    reals = b.emit(ops.Range(), *(scalar(b, bound, DType.FLOAT32) for bound in bounds))
    return b.cast(b.emit(ops.Round(), reals), dtype)


def _is_whole(bound: Value) -> bool:
    if bound.is_constant:
        return real(bound).is_integer()
    cast = bound.made_by(ops.Cast)
    return None not in (bound.type.contents or [None]) or (cast is not None and not cast[1][0].dtype.is_float)


@modern("Eye")
def eye(at: Site, rows: Value, columns: Value, diagonal: Value, batch: Value | None = None) -> Value:
    b = at.b
    rows, columns, diagonal = (scalar(b, value, DType.INT64) for value in (rows, columns, diagonal))
    ones = b.emit(ops.Equal(), b.unsqueeze(b.add(b.arange(rows), diagonal), [1]), b.arange(columns))
    return b.expand(b.cast(ones, at.dtype("output_type")), [*(elements(b, batch) if batch else ()), rows, columns])
