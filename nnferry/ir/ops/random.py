"""Operators that draw other numbers each time. So they are never folded, and no two of them are the same."""

from __future__ import annotations

from typing import TypeAlias

from nnferry.ir.dims import free
from nnferry.ir.op import Op, check_float, check_rank, require, vector
from nnferry.ir.types import DType, TensorType
from nnferry.support.records import frozen

# That of the model and that of the node. A seed makes a runtime repeat itself, but no two runtimes agree.
Seed: TypeAlias = tuple[int, int]


@frozen
class Random(Op):
    seed: Seed | None = None

    is_pure = False

    __eq__ = object.__eq__
    __hash__ = object.__hash__


@frozen
class RandomFill(Random):
    """Operand: an int64 vector of sizes. Each element of the result is drawn by itself."""

    dtype: DType = DType.FLOAT32

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def infer(self, shape: TensorType) -> TensorType:
        require(self.dtype in (DType.FLOAT32, DType.FLOAT64), f"it cannot draw numbers of type {self.dtype}")
        return TensorType(self.dtype, tuple(free() if size is None else size for size in vector(shape, "the shape")))


class RandomUniform(RandomFill):
    """Evenly spread in [0, 1)."""


class RandomNormal(RandomFill):
    """Normal, with mean 0 and variance 1."""


class Multinomial(Random):
    """Operands: logits as [rows, classes], and an int64 scalar count. Gives that many int64 classes for each row."""

    def infer(self, logits: TensorType, count: TensorType) -> TensorType:
        check_float(logits)
        check_rank(logits, 2, "the operand")
        require(count == TensorType(DType.INT64, ()), f"the number of samples is {count}, but must be an int64 scalar")
        (size,) = count.contents or (None,)
        return TensorType(DType.INT64, (logits.shape[0], free() if size is None else size))
