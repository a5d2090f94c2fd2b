"""Operators that pick or place elements by index. Indices are int32 or int64, and within bounds."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnferry.errors import InvalidModelError
from nnferry.ir.dims import free
from nnferry.ir.op import AlongAxis, Op, Permuted, check_axes, check_indices, check_rank, require, same_dtype
from nnferry.ir.types import DType, Perm, TensorType
from nnferry.support.records import frozen


@frozen
class Gather(AlongAxis):
    """Operands: x and indices, whose axes take the place of `axis`."""

    wraps: bool = False  # whether an index may be negative, and count from the end

    moves_data = True

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        check_axes(x, self.axis)
        check_indices(indices)
        result = x.with_shape((*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]))
        size, picks = x.shape[self.axis], indices.integers
        if picks and isinstance(size, int) and not all(-size <= pick < size for pick in picks):
            raise InvalidModelError(f"the indices {list(picks)} are outside axis {self.axis} of {x}")
        if x.contents and picks and result.can_hold_contents:
            return result.with_contents(np.take(x.elements(), picks, self.axis).flat)
        return result

    def permuted(self, perm: Perm, inputs: Sequence[TensorType]) -> Permuted | None:
        return super().permuted(perm, inputs) if inputs[1].rank == 1 else None


@frozen
class GatherElements(AlongAxis):
    """Operands: x, and indices of its rank that give each result's position along `axis`."""

    wraps: bool = False

    moves_data = True

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        check_axes(x, self.axis)
        check_indices(indices)
        check_rank(indices, x.rank, "the index tensor")
        return x.with_shape(indices.shape)

    def permuted(self, perm: Perm, inputs: Sequence[TensorType]) -> Permuted | None:
        return Permuted.every(replace(self, axis=perm.index(self.axis)), inputs)


@frozen
class GatherND(Op):
    """Operands: x, and indices whose last axis holds positions in the axes of x after the batch axes."""

    batch_axes: int = 0
    wraps: bool = False

    moves_data = True

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        depth = _index_depth(indices, x.rank - self.batch_axes)
        return x.with_shape((*indices.shape[:-1], *x.shape[self.batch_axes + depth :]))


class Combine(enum.Enum):
    """How an update meets the element that is there."""

    REPLACE = "replace"
    ADD = "add"
    MUL = "mul"
    MAX = "max"
    MIN = "min"


@frozen
class ScatterElements(AlongAxis):
    """Operands: x, indices as for GatherElements, and updates of the indices' shape."""

    combine: Combine = Combine.REPLACE
    wraps: bool = False

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        same_dtype(x, updates)
        require(GatherElements(self.axis).infer(x, indices).admits(updates), f"{updates} does not fit {indices}")
        return x.without_contents()

    def permuted(self, perm: Perm, inputs: Sequence[TensorType]) -> Permuted | None:
        return Permuted.every(replace(self, axis=perm.index(self.axis)), inputs)


@frozen
class ScatterND(Op):
    """Operands: x, indices as for GatherND, and updates of the shape that GatherND would give."""

    combine: Combine = Combine.REPLACE
    wraps: bool = False

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        require(GatherND().infer(x, indices).admits(updates), f"{updates} does not fit {x} and {indices}")
        return x.without_contents()


INDEXING = (Gather, GatherElements, GatherND, ScatterElements, ScatterND)


def _index_depth(indices: TensorType, available: int) -> int:
    check_indices(indices)
    depth = indices.shape[-1] if indices.shape else None
    if not isinstance(depth, int) or depth > available:
        raise InvalidModelError(f"the last axis of the indices, {indices}, must have a size up to {available}")
    return depth


@frozen
class TopK(AlongAxis):
    """Operands: x and the int64 scalar k. Results: the sorted values and their int64 indices, lowest first on ties."""

    largest: bool = True

    def infer(self, x: TensorType, k: TensorType) -> tuple[TensorType, TensorType]:
        check_axes(x, self.axis)
        require(k == TensorType(DType.INT64, ()), f"k is {k}, but must be an int64 scalar")
        (count,), size = k.contents or (None,), x.shape[self.axis]
        if isinstance(count, int) and isinstance(size, int):
            require(count <= size, f"k is {count}, but axis {self.axis} of {x} is shorter")
        values = x.with_size(self.axis, free() if count is None else count)
        return values, values.with_dtype(DType.INT64)


class NonZero(Op):
    """The int64 positions of the elements that are not zero, as [count, rank], in row-major order."""

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(DType.INT64, (free(), x.rank))


@frozen
class Unique(Op):
    """The distinct slices along an axis, sorted or in order of appearance.

    Further results, all int64 vectors: where each first appears, which of them each slice is, and their counts.
    """

    axis: int
    is_sorted: bool

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        check_axes(x, self.axis)
        count = free()
        each = TensorType(DType.INT64, (count,))
        return x.with_size(self.axis, count), each, each.with_shape((x.shape[self.axis],)), each
