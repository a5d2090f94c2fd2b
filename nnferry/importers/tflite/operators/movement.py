"""Operators that reshape, reorder, cut or join."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers import composites
from nnferry.importers.tflite.call import Call, converts
from nnferry.importers.tflite.complex import on_parts
from nnferry.importers.unit_axes import without_unit_axes
from nnferry.ir import Builder, DType, Layout, Value, ops
from nnferry.ir.op import require
from nnferry.ir.types import normalize_axis

Mover = Callable[[Call, Builder, Value], Value]


def moves(*kinds: str) -> Callable[[Mover], Mover]:
    """Register a function that rearranges the first operand, which may be complex."""

    def register(move: Mover) -> Mover:
        @converts(*kinds, copies=True, takes_complex=True)
        def convert(call: Call, b: Builder) -> Value:
            x = call.input(0)
            return on_parts(b, x, lambda part: move(call, b, part)) if call.tensor(0).is_complex else move(call, b, x)

        return move

    return register


@moves("RESHAPE")
def reshape(call: Call, b: Builder, x: Value) -> Value:
    if call.has(1) and call.raw(1).rank == 1:
        return b.reshape(x, call.sizes(1))
    shape = call.option("new_shape", ())
    return b.reshape(x, [] if shape == (0,) else shape)  # the oldest files write a scalar's shape so


@moves("SQUEEZE")
def squeeze(call: Call, b: Builder, x: Value) -> Value:
    axes = call.option("squeeze_dims", ())
    return b.squeeze(x, axes) if axes else without_unit_axes(call.scope.program.session, x)


@moves("EXPAND_DIMS")
def expand_dims(call: Call, b: Builder, x: Value) -> Value:
    return b.unsqueeze(x, [call.integer(1, "an axis")])


@moves("TRANSPOSE")
def transpose(call: Call, b: Builder, x: Value) -> Value:
    return b.transpose(x, [normalize_axis(axis, x.rank) for axis in call.integers(1, "the order of axes")])


@moves("REVERSE_V2")
def reverse(call: Call, b: Builder, x: Value) -> Value:
    axes = sorted({normalize_axis(axis, x.rank) for axis in call.integers(1, "the axes")})
    return b.emit(ops.Reverse(tuple(axes)), x) if axes else x


@moves("TILE")
def tile(call: Call, b: Builder, x: Value) -> Value:
    return b.emit(ops.Tile(), x, call.sizes(1))


@moves("BROADCAST_TO")
def broadcast_to(call: Call, b: Builder, x: Value) -> Value:
    return b.expand(x, call.sizes(1))


@converts("BROADCAST_ARGS")
def broadcast_args(call: Call, b: Builder) -> Value:
    shapes = [call.sizes(0), call.sizes(1)]
    rank = max(shape.type.static_shape[0] for shape in shapes)
    first, second = (b.pad(shape, [rank - shape.type.static_shape[0]], [0], fill=1) for shape in shapes)
    return b.where(b.emit(ops.Equal(), first, 1), second, first)


@moves("SLICE")
def slice_(call: Call, b: Builder, x: Value) -> Value:
    starts, sizes = call.sizes(1), call.sizes(2)
    require(starts.shape == sizes.shape == (x.rank,), "the starts and sizes do not fit the operand's rank")
    firsts, lengths = starts.type.elements(), sizes.type.elements()
    axes = [n for n in range(x.rank) if not (firsts[n] == 0 and lengths[n] in (-1, x.shape[n]))]
    if not axes:
        return x
    starts, sizes = b.gather(starts, axes), b.gather(sizes, axes)
    y = b.slice(x, axes, starts, b.where(b.emit(ops.Less(), sizes, 0), ops.END, b.add(starts, sizes)))
    # A slice must lie within its operand, so it has the size asked for, wherever it starts.
    if not y.type.is_static:
        is_fixed = [
            isinstance(new, int) and new >= 0 and not isinstance(old, int) for old, new in zip(y.shape, lengths)
        ]
        y.type = y.type.with_shape(new if fixed else old for old, new, fixed in zip(y.shape, lengths, is_fixed))
    return y


@moves("STRIDED_SLICE")
def strided_slice(call: Call, b: Builder, x: Value) -> Value:
    begin, end, strides = call.sizes(1), call.sizes(2), call.integers(3, "the strides")
    require(begin.shape == end.shape == (len(strides),), "the bounds and strides differ in length")

    def subscript(n: int) -> composites.Subscript:
        def is_marked(mask: str) -> bool:
            return bool(call.option(f"{mask}_mask", 0) >> n & 1)

        if is_marked("ellipsis"):
            return ...
        if is_marked("new_axis"):
            return None
        start = None if is_marked("begin") else b.gather(begin, n)
        if is_marked("shrink_axis"):
            return start or b.constant(0 if strides[n] > 0 else -1, DType.INT64)
        if call.option("offset", False):  # LiteRT then takes the result's size from `end`, whatever its mask
            return composites.Span(start, b.gather(end, n), strides[n], is_relative=True)
        return composites.Span(start, None if is_marked("end") else b.gather(end, n), strides[n])

    return composites.subscripted(b, x, [subscript(n) for n in range(len(strides))], holds_starts=False)


def _sides(b: Builder, pairs: Value, count: int) -> list[Value]:
    """The amounts before and after each of `count` axes."""
    require(pairs.shape == (count, 2), "the padding does not fit the operand's rank")
    return [b.gather(b.cast(pairs, DType.INT64), side, 1) for side in (0, 1)]


@moves("PAD", "PADV2")
def pad(call: Call, b: Builder, x: Value) -> Value:
    if call.has(2) and call.tensor(0).is_complex:
        raise UnsupportedError("complex tensors")
    before, after = _sides(b, call.raw(1), x.rank)
    return b.pad(x, before, after, fill=call.scalar(2) if call.has(2) else 0)


@moves("MIRROR_PAD")
def mirror_pad(call: Call, b: Builder, x: Value) -> Value:
    before, after = _sides(b, call.raw(1), x.rank)
    return b.pad(x, before, after, ops.PadMode[call.option("mode", "REFLECT")])


def spaced(b: Builder, x: Value, gaps: Sequence[int], fill: Value) -> Value:
    """x with this many fill values between its elements along each axis."""
    require(len(gaps) == x.rank and min(gaps, default=0) >= 0, "the spacing does not fit the operand")
    for axis in [axis for axis, gap in enumerate(gaps) if gap]:
        dims, runs = b.dims(x), b.pad_axis(b.unsqueeze(x, [axis + 1]), axis + 1, 0, gaps[axis], fill)
        dims[axis] = b.mul(dims[axis], gaps[axis] + 1)
        x = b.slice(b.reshape(runs, dims), [axis], [0], [-gaps[axis]])
    return x


@converts("DILATE", copies=True)
def dilate(call: Call, b: Builder) -> Value:
    return spaced(b, call.input(0), [step - 1 for step in call.integers(1, "the dilations")], call.scalar(2))


@converts("CONCATENATION", takes_complex=True)
def concatenation(call: Call, b: Builder) -> Value:
    """Unlike the other operators of this file, it rescales its operands."""
    is_plain = call.result.quantization is None or any(t and not t.quantization for t in call.operator.inputs)
    operands = [call.raw(n) for n in range(len(call.operator.inputs) or 1)] if is_plain else call.inputs()
    axis = normalize_axis(call.option("axis", 0), operands[0].rank - call.tensor(0).is_complex)
    return call.activated(b.concat(operands, axis))


@converts("PACK", copies=True)
def pack(call: Call, b: Builder) -> Value:
    return b.stack(call.inputs(), call.option("axis", 0))


@converts("UNPACK", copies=True)
def unpack(call: Call, b: Builder) -> list[Value]:
    axis = call.option("axis", 0)
    return [b.squeeze(part, [axis]) for part in b.split(call.input(0), axis, [1] * len(call.operator.outputs))]


@converts("SPLIT", copies=True)
def split(call: Call, b: Builder) -> list[Value]:
    x, count = call.input(1), len(call.operator.outputs)
    axis = normalize_axis(call.integer(0, "an axis"), x.rank)
    return composites.split_into(b, x, axis, [b.emit(ops.FloorDiv(), b.dim(x, axis), count)] * count)


@converts("SPLIT_V", copies=True)
def split_v(call: Call, b: Builder) -> list[Value]:
    x, sizes = call.input(0), call.sizes(1)
    axis = normalize_axis(call.integer(2, "an axis"), x.rank)
    rest = b.sub(b.add(b.dim(x, axis), -1), b.reduce(ops.Reduction.SUM, sizes, [0]))
    sizes = b.where(b.emit(ops.Less(), sizes, 0), rest, sizes)
    return composites.split_into(b, x, axis, [b.gather(sizes, n) for n in range(len(call.operator.outputs))])


@moves("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def blocks(call: Call, b: Builder, x: Value) -> Value:
    kind = ops.DepthToSpace if call.kind == "DEPTH_TO_SPACE" else ops.SpaceToDepth
    require(call.option("block_size") > 0, "the block size is not positive")
    return b.emit(kind(Layout.CHANNELS_LAST, call.option("block_size"), ops.BlockOrder.DCR), x)


@moves("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def batch_blocks(call: Call, b: Builder, x: Value) -> Value:
    sizes, count = tuple(call.integers(1, "the block")), x.rank - 2
    require(len(sizes) == count and min(sizes) > 0 and call.raw(2).shape == (count, 2), "the block does not fit")
    kind = ops.SpaceToBatch if call.kind == "SPACE_TO_BATCH_ND" else ops.BatchToSpace
    if call.raw(2).is_constant:
        amounts = tuple((int(before), int(after)) for before, after in call.raw(2).array())
        require(np.min(amounts) >= 0, "the padding is negative")
        return b.emit(kind(Layout.CHANNELS_LAST, sizes, amounts), x)
    op = kind(Layout.CHANNELS_LAST, sizes, ((0, 0),) * count)
    before, after = _sides(b, call.raw(2), count)
    if kind is ops.SpaceToBatch:
        return b.emit(op, b.pad(x, b.pad(before, [1], [1]), b.pad(after, [1], [1])))
    y = b.emit(op, x)
    return b.slice(y, range(1, 1 + count), before, b.sub(b.vector(b.dims(y)[1:-1]), after))


@converts("SHAPE", "RANK", takes_complex=True)
def shape(call: Call, b: Builder) -> Value:
    x = call.raw(0)
    rank = x.rank - call.tensor(0).is_complex
    if call.kind == "RANK":
        return b.constant(rank, DType.INT32)
    return b.shape(x) if rank == x.rank else b.vector(b.dims(x)[:rank])


@converts("FILL", copies=True)
def fill(call: Call, b: Builder) -> Value:
    return b.expand(call.scalar(1), call.sizes(0))


@converts("ZEROS_LIKE", takes_complex=True)
def zeros_like(call: Call, b: Builder) -> Value:
    return b.full(b.shape(call.raw(0)), 0, call.result_dtype)


@converts("RANGE")
def range_(call: Call, b: Builder) -> Value:
    return b.emit(ops.Range(), *map(call.scalar, range(3)))
