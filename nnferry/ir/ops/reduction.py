"""Operators that combine the elements along axes."""

from __future__ import annotations

import enum

from nnferry.ir.dims import product
from nnferry.ir.op import AlongAxis, OverAxes, check_axes, require
from nnferry.ir.types import DType, TensorType
from nnferry.support.records import frozen


class Reduction(enum.Enum):
    SUM = "sum"
    MEAN = "mean"
    PROD = "prod"
    MAX = "max"  # for bool, any
    MIN = "min"  # for bool, all
    L2 = "l2"
    LOG_SUM_EXP = "log_sum_exp"


@frozen
class Reduce(OverAxes):
    """The reduced axes, of which there is at least one, stay with size 1."""

    kind: Reduction

    def infer(self, x: TensorType) -> TensorType:
        self.check(x)
        require(self.axes, "there is no axis to reduce")
        result = x.with_shape(1 if axis in self.axes else size for axis, size in enumerate(x.shape))
        if self.kind is Reduction.PROD and x.rank == 1 and x.contents and None not in x.contents:
            return result.with_contents([product(item for item in x.contents if item is not None)])
        return result


@frozen
class ArgReduce(AlongAxis):
    """The int64 position of the greatest or least element, the first on ties. The axis stays with size 1."""

    largest: bool = True

    def infer(self, x: TensorType) -> TensorType:
        check_axes(x, self.axis)
        return x.with_size(self.axis, 1).with_dtype(DType.INT64)


@frozen
class Accumulate(AlongAxis):
    """Running sums or products. An exclusive one leaves out the element at its own position."""

    kind: Reduction = Reduction.SUM
    exclusive: bool = False
    reverse: bool = False

    def infer(self, x: TensorType) -> TensorType:
        check_axes(x, self.axis)
        require(self.kind in (Reduction.SUM, Reduction.PROD), f"there is no running {self.kind.value}")
        return x.without_contents()
