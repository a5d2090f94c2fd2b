"""Operators that reorder, repeat, cut or join elements."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnferry.errors import InvalidModelError
from nnferry.ir.dims import Dim, ceil_div, free, is_nonnegative
from nnferry.ir.op import (
    AlongAxis,
    Follows,
    Op,
    OverAxes,
    Permuted,
    Spatial,
    check_axes,
    check_rank,
    require,
    same_dtype,
    vector,
)
from nnferry.ir.types import Perm, TensorType, broadcast, differ, permute, unify
from nnferry.support.records import frozen

# A slice bound of at least this magnitude is past the end of any axis. It fits int32.
END = 2**31 - 1


@frozen
class Transpose(Op):
    """Axis n of the result is axis perm[n] of the operand."""

    perm: Perm

    moves_data = True

    def infer(self, x: TensorType) -> TensorType:
        if sorted(self.perm) != list(range(x.rank)):
            raise InvalidModelError(f"{list(self.perm)} is no order of the axes of {x}")
        result = x.with_shape(permute(x.shape, self.perm))
        return result.with_contents(x.elements().transpose(self.perm).flat) if x.contents else result


class Expand(Op):
    """Operands: x, and an int64 vector of sizes. The two shapes broadcast against each other."""

    moves_data = True

    def infer(self, x: TensorType, shape: TensorType) -> TensorType:
        sizes = tuple(free() if size is None else size for size in vector(shape, "the shape"))
        result = x.with_shape(broadcast(x.shape, sizes))
        if x.contents and result.can_hold_contents:
            return result.with_contents(np.broadcast_to(x.elements(), result.static_shape).flat)
        return result

    def permuted(self, perm: Perm, inputs: Sequence[TensorType]) -> Permuted | None:
        return Permuted(self, (Follows.AXES, Follows.ORDER)) if inputs[1].shape == (len(perm),) else None


class Tile(Op):
    """Operands: x, and an int64 vector with the number of copies along each axis."""

    moves_data = True

    def infer(self, x: TensorType, repeats: TensorType) -> TensorType:
        counts = vector(repeats, "the repeats", x.rank)
        return x.with_shape(free() if count is None else size * count for size, count in zip(x.shape, counts))

    def permuted(self, perm: Perm, inputs: Sequence[TensorType]) -> Permuted | None:
        return Permuted(self, (Follows.AXES, Follows.ORDER))


class Concat(AlongAxis):
    """Join the operands along an axis."""

    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        same_dtype(first, *others)
        check_axes(first, self.axis)
        shape = list(first.shape)
        for other in others:
            check_rank(other, first.rank, "an operand")
            for axis, size in enumerate(other.shape):
                joined = axis == self.axis
                shape[axis] = shape[axis] + size if joined else unify(shape[axis], size, "sizes to join")
        result, parts = first.with_shape(shape), (first, *others)
        if result.can_hold_contents and any(p.contents for p in parts) and all(p.is_static for p in parts):
            return result.with_contents(np.concatenate([part.elements() for part in parts], self.axis).flat)
        return result

    def permuted(self, perm: Perm, inputs: Sequence[TensorType]) -> Permuted | None:
        return Permuted.every(Concat(perm.index(self.axis)), inputs)


@frozen
class Split(AlongAxis):
    """Cut an axis into parts of known sizes."""

    sizes: tuple[int, ...]

    moves_data = True

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        check_axes(x, self.axis)
        unify(x.shape[self.axis], sum(self.sizes), "the size of the axis and the sum of its parts")
        parts = tuple(x.with_size(self.axis, size) for size in self.sizes)
        if not x.contents:
            return parts
        pieces = np.split(x.elements(), np.cumsum(self.sizes)[:-1], self.axis)
        return tuple(part.with_contents(piece.flat) for part, piece in zip(parts, pieces))


@frozen
class Slice(Op):
    """Operands: x, and int64 vectors of starts and stops, one element for each of `axes`.

    Bounds mean what they do in Python: negative ones count from the end, and all are clamped.
    `axes` may be in any order.
    """

    axes: tuple[int, ...]
    steps: tuple[int, ...]

    moves_data = True

    def infer(self, x: TensorType, starts: TensorType, stops: TensorType) -> TensorType:
        check_axes(x, *self.axes)
        require(len(self.steps) == len(self.axes) and all(self.steps), f"the steps {self.steps} are not valid")
        count = len(self.axes)
        bounds = list(zip(vector(starts, "the starts", count), vector(stops, "the stops", count), self.steps))
        shape, index = list(x.shape), [slice(None)] * x.rank
        for axis, bound in zip(self.axes, bounds):
            shape[axis], index[axis] = _slice_length(shape[axis], *bound), slice(*bound)
        result = x.with_shape(shape)
        if x.contents and starts.integers and stops.integers:
            return result.with_contents(x.elements()[tuple(index)].flat)
        return result

    def permuted(self, perm: Perm, inputs: Sequence[TensorType]) -> Permuted | None:
        return Permuted.first(replace(self, axes=tuple(perm.index(axis) for axis in self.axes)), inputs)


def _slice_length(size: Dim, start: Dim | None, stop: Dim | None, step: int) -> Dim:
    if isinstance(size, int) and isinstance(start, int) and isinstance(stop, int):
        return len(range(*slice(start, stop, step).indices(size)))
    if start is None or stop is None:
        return free()
    if step < 0:
        whole = start == -1 and isinstance(stop, int) and stop <= -END
        return ceil_div(size, -step) if whole else free()

    def position(bound: Dim) -> Dim | None:
        """Where the bound falls, if no value of the unknowns can make it clamp."""
        if isinstance(bound, int) and abs(bound) >= END:
            return size if bound > 0 else 0
        place = size + bound if is_nonnegative(-bound - 1) else bound
        return place if is_nonnegative(place) and is_nonnegative(size - place) else None

    first, last = position(start), position(stop)
    if first is None or last is None or not is_nonnegative(last - first):
        return free()
    return ceil_div(last - first, step)


class PadMode(enum.Enum):
    CONSTANT = "constant"
    REFLECT = "reflect"  # c b | a b c
    SYMMETRIC = "symmetric"  # b a | a b c
    EDGE = "edge"  # a a | a b c
    WRAP = "wrap"  # b c | a b c


@frozen
class Pad(Op):
    """Operands: x; int64 vectors of amounts before and after each axis, never negative; the scalar to fill with."""

    mode: PadMode = PadMode.CONSTANT

    def infer(self, x: TensorType, before: TensorType, after: TensorType, fill: TensorType) -> TensorType:
        same_dtype(x, fill)
        check_rank(fill, 0, "the fill value")
        sides = vector(before, "the padding", x.rank), vector(after, "the padding", x.rank)
        require(not any(isinstance(n, int) and n < 0 for side in sides for n in side), "the padding is negative")
        return x.with_shape(free() if a is None or b is None else a + n + b for n, a, b in zip(x.shape, *sides))

    def permuted(self, perm: Perm, inputs: Sequence[TensorType]) -> Permuted | None:
        return Permuted(self, (Follows.AXES, Follows.ORDER, Follows.ORDER, Follows.NOTHING))


class Reverse(OverAxes):
    """Reverse the order along each axis."""

    moves_data = True

    def infer(self, x: TensorType) -> TensorType:
        self.check(x)
        return x.with_contents(np.flip(x.elements(), self.axes).flat) if x.contents else x


class BlockOrder(enum.Enum):
    """How the deep tensor's channels are numbered, slowest first."""

    DCR = "DCR"  # block row, block column, channel
    CRD = "CRD"  # channel, block row, block column


@frozen
class DepthToSpace(Spatial):
    """Move blocks of channels into height and width."""

    block: int
    order: BlockOrder

    moves_data = True

    def infer(self, x: TensorType) -> TensorType:
        check_rank(x, 4, "the operand")
        n, c, (h, w) = self.layout.split(x.shape)
        return x.with_shape(self.layout.join(n, _divide(c, self.block**2), (h * self.block, w * self.block)))


@frozen
class SpaceToDepth(Spatial):
    """The inverse of DepthToSpace."""

    block: int
    order: BlockOrder

    moves_data = True

    def infer(self, x: TensorType) -> TensorType:
        check_rank(x, 4, "the operand")
        n, c, spatial = self.layout.split(x.shape)
        return x.with_shape(self.layout.join(n, c * self.block**2, (_divide(d, self.block) for d in spatial)))


@frozen
class SpaceToBatch(Spatial):
    """Pad the spatial axes with zeros, then move each position within a block to the batch, as its slower part."""

    blocks: tuple[int, ...]
    pads: tuple[tuple[int, int], ...]

    def infer(self, x: TensorType) -> TensorType:
        check_rank(x, len(self.blocks) + 2, "the operand")
        n, c, spatial = self.layout.split(x.shape)
        sizes = (_divide(d + a + b, block) for d, block, (a, b) in zip(spatial, self.blocks, self.pads))
        return x.with_shape(self.layout.join(n * int(np.prod(self.blocks)), c, sizes))


@frozen
class BatchToSpace(Spatial):
    """The inverse of SpaceToBatch."""

    blocks: tuple[int, ...]
    crops: tuple[tuple[int, int], ...]

    moves_data = True

    def infer(self, x: TensorType) -> TensorType:
        check_rank(x, len(self.blocks) + 2, "the operand")
        n, c, spatial = self.layout.split(x.shape)
        sizes = (d * block - a - b for d, block, (a, b) in zip(spatial, self.blocks, self.crops))
        return x.with_shape(self.layout.join(_divide(n, int(np.prod(self.blocks))), c, sizes))


def _divide(size: Dim, block: int) -> Dim:
    require(block > 0 and not differ(size // block * block, size), f"{size} is no multiple of the block, {block}")
    return size // block
