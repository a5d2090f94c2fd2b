"""TensorFlow's lists of tensors, held as one tensor whose first axis counts the elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from nnferry.ir import Builder, Dim, TensorType, Value
from nnferry.ir.builder import Size
from nnferry.support.records import frozen


@dataclass(eq=False)
class Written:
    """What the lists that come from one reserved list share: the type of the last element written to it."""

    type: TensorType | None = None


@frozen
class TensorList:
    """A file seldom says all the sizes of the elements, so a list has no tensor until the first one is known."""

    stacked: Value | None
    reserved: Value | None = None  # its int64 length until then
    written: Written = field(default_factory=Written)
    # If not, elements were broadcast to the size of a later one. Stacking them fails in TensorFlow unless that
    # changed nothing, so only a stack is sure to be right.
    is_uniform: bool = True

    def length(self, b: Builder) -> Value:
        if self.stacked is not None:
            return b.dim(self.stacked, 0)
        assert self.reserved is not None
        return self.reserved

    def holding(self, stacked: Value) -> TensorList:
        return replace(self, stacked=stacked, reserved=None)

    def allocated(self, b: Builder, element: TensorType, known: Sequence[Value]) -> TensorList:
        """Zeros for such elements. A size that none of the `known` tensors has starts as 1, to be broadcast."""

        def size(dim: Dim) -> Size:
            owner = next((x for x in known if dim in x.shape), None)
            return dim if isinstance(dim, int) else 1 if owner is None else b.dim(owner, owner.shape.index(dim))

        return self.holding(b.full([self.length(b), *map(size, element.shape)], 0, element.dtype))
