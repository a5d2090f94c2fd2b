"""What every operator defines: its attributes, its result types, and how it looks with axes permuted."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from nnferry.errors import InvalidModelError
from nnferry.ir.dims import Dim
from nnferry.ir.types import DType, Layout, Perm, TensorType
from nnferry.support.records import frozen

if TYPE_CHECKING:
    from nnferry.ir.graph import Graph


class Follows(enum.Enum):
    """What an operand does when its operator's axes are permuted."""

    AXES = enum.auto()  # is transposed, after gaining leading axes of size 1 if its rank is lower
    ORDER = enum.auto()  # has one element an axis, and these are reordered
    NOTHING = enum.auto()


@frozen
class Permuted:
    """`op`, on operands changed as `operands` says, gives every result transposed."""

    op: Op
    operands: tuple[Follows, ...]

    @staticmethod
    def first(op: Op, inputs: Sequence[TensorType]) -> Permuted:
        return Permuted(op, (Follows.AXES,) + (Follows.NOTHING,) * (len(inputs) - 1))

    @staticmethod
    def every(op: Op, inputs: Sequence[TensorType]) -> Permuted:
        return Permuted(op, (Follows.AXES,) * len(inputs))


@frozen
class Op:
    """An operator with its attributes. Axes are never negative; only trailing operands are optional."""

    # Each element of the result is a copy of an element of the first operand.
    moves_data: ClassVar[bool] = False
    # The same operands always give the same results, so it may be folded, or computed once for several nodes.
    is_pure: ClassVar[bool] = True

    @property
    def rounds_its_input(self) -> bool:
        """Whether it is a target's own kernel that quantizes a float operand as it runs."""
        return False

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def regions(self) -> tuple[Graph, ...]:
        return ()

    def infer(self, *inputs: Any, **unused: Any) -> TensorType | tuple[TensorType, ...]:
        """The result types, from one TensorType an operand. Raises InvalidModelError on a mismatch."""
        raise NotImplementedError

    def permuted(self, perm: Perm, inputs: Sequence[TensorType]) -> Permuted | None:
        """This operator for tensors transposed by `perm`, or None if it has no such form."""
        return None

    def multiply_adds(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 0


@frozen
class AlongAxis(Op):
    """An operator that singles out one axis of its first operand."""

    axis: int

    def permuted(self, perm: Perm, inputs: Sequence[TensorType]) -> Permuted | None:
        return Permuted.first(replace(self, axis=perm.index(self.axis)), inputs)


@frozen
class OverAxes(Op):
    """An operator that treats some axes of its first operand alike. They are in rising order."""

    axes: tuple[int, ...]

    def check(self, x: TensorType) -> None:
        check_axes(x, *self.axes)
        require(list(self.axes) == sorted(self.axes), f"the axes {self.axes} are not in rising order")

    def moved(self, perm: Perm) -> Op:
        return replace(self, axes=tuple(sorted(perm.index(axis) for axis in self.axes)))

    def permuted(self, perm: Perm, inputs: Sequence[TensorType]) -> Permuted | None:
        return Permuted.first(self.moved(perm), inputs)


@frozen
class Spatial(Op):
    """An operator on batch, channel and spatial axes."""

    layout: Layout

    # How many leading operands are in the layout.
    laid_out: ClassVar[int] = 1

    def permuted(self, perm: Perm, inputs: Sequence[TensorType]) -> Permuted | None:
        if perm != self.layout.perm_to(self.layout.other, len(perm)):
            return None
        follows = tuple(Follows.AXES if n < self.laid_out else Follows.NOTHING for n in range(len(inputs)))
        return Permuted(replace(self, layout=self.layout.other), follows)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidModelError(problem)


def check_axes(x: TensorType, *axes: int) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < x.rank for axis in axes):
        raise InvalidModelError(f"the axes {list(axes)} do not fit {x}")


def check_rank(x: TensorType, rank: int, what: str) -> None:
    if x.rank != rank:
        raise InvalidModelError(f"{what} is {x}, but must have rank {rank}")


def check_float(x: TensorType) -> None:
    if not x.is_float:
        raise InvalidModelError(f"the operand is {x}, but must be a float")


def check_indices(indices: TensorType) -> None:
    if indices.dtype not in (DType.INT32, DType.INT64):
        raise InvalidModelError(f"the indices are {indices}, but must be int32 or int64")


def same_dtype(first: TensorType, *others: TensorType | None) -> DType:
    for other in others:
        if other is not None and other.dtype is not first.dtype:
            raise InvalidModelError(f"the operands' types differ: {first} and {other}")
    return first.dtype


def vector(operand: TensorType, what: str, length: int | None = None) -> tuple[Dim | None, ...]:
    """What is known of an int64 operand that holds sizes or offsets."""
    if operand.dtype is not DType.INT64 or operand.rank != 1 or not operand.can_hold_contents:
        raise InvalidModelError(f"{what} is {operand}, but must be a short int64 vector of known length")
    if length is not None and operand.shape != (length,):
        raise InvalidModelError(f"{what} has {operand.shape[0]} elements, but must have {length}")
    return operand.contents or (None,) * operand.static_shape[0]
