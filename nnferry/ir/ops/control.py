"""Branches and loops. Build them with `Builder.branch` and `Builder.loop`, which find the captured values."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.ir.dims import free
from nnferry.ir.graph import Graph
from nnferry.ir.op import Op, require
from nnferry.ir.types import DType, TensorType
from nnferry.support.records import frozen

_CONDITION = TensorType(DType.BOOL, ())


@frozen
class If(Op):
    """Operands: a bool scalar, then the inputs of both branches."""

    then: Graph
    otherwise: Graph

    @property
    def regions(self) -> tuple[Graph, ...]:
        return self.then, self.otherwise

    def infer(self, condition: TensorType, *captured: TensorType) -> tuple[TensorType, ...]:
        require(condition == _CONDITION, f"the condition is {condition}, but must be a bool scalar")
        _check_regions(self.regions, captured)
        require(len(self.then.outputs) == len(self.otherwise.outputs), "the branches differ in their results")
        return tuple(either(a.type, b.type) for a, b in zip(self.then.outputs, self.otherwise.outputs))


@frozen
class While(Op):
    """Operands: the first values of what the loop carries, then what it only reads. Both regions take them all.

    `condition` gives a bool scalar before each round, and `body` the next carried values, which are the results.
    """

    condition: Graph
    body: Graph

    @property
    def regions(self) -> tuple[Graph, ...]:
        return self.condition, self.body

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        _check_regions(self.regions, operands)
        require([v.type for v in self.condition.outputs] == [_CONDITION], "the condition is not a bool scalar")
        # A size that changes from round to round is a new unknown after the last one.
        return tuple(either(first, inner.type) for first, inner in zip(operands, self.body.inputs))[
            : len(self.body.outputs)
        ]


def either(a: TensorType, b: TensorType) -> TensorType:
    """The type of a tensor that has one of two types."""
    if a.dtype is not b.dtype or a.rank != b.rank:
        raise UnsupportedError(f"a result that is either {a} or {b}, depending on the path taken")
    return a.with_shape(m if m == n else free() for m, n in zip(a.shape, b.shape))


def _check_regions(regions: Sequence[Graph], operands: Sequence[TensorType]) -> None:
    for region in regions:
        fits = len(region.inputs) == len(operands) and all(v.type.admits(t) for v, t in zip(region.inputs, operands))
        require(fits, "the operands do not fit the inputs of a region")
