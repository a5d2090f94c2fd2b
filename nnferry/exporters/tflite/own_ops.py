"""Built-in operators that the IR has no use for, as lowerings build them."""

from __future__ import annotations

from typing import ClassVar

from nnferry.ir import Dim, DType, Op, Source, TensorType, free, ops
from nnferry.ir.op import AlongAxis
from nnferry.support.records import frozen


def _count(scalar: TensorType) -> Dim:
    (count,) = scalar.contents or (None,)
    return free() if count is None else count


@frozen
class SegmentReduce(Op):
    """Combine the rows that share a segment. Operands: x, each row's int32 segment, and the number of segments."""

    kind: ops.Reduction

    def infer(self, x: TensorType, segments: TensorType, count: TensorType) -> TensorType:
        return x.with_size(0, _count(count))


@frozen
class SourceLstm(Op):
    """A source file's fused LSTM, on its sequence alone. It holds the model's `states` itself."""

    source: Source
    hidden: int
    states: tuple[str, ...]

    state_operands: ClassVar[tuple[int, int]] = (18, 19)

    @property
    def name(self) -> str:
        return "Lstm"

    def infer(self, x: TensorType) -> TensorType:
        return x.with_size(2, self.hidden)


@frozen
class NarrowArgReduce(AlongAxis):
    """ArgReduce, with the positions in int32."""

    largest: bool

    def infer(self, x: TensorType) -> TensorType:
        return x.with_size(self.axis, 1).with_dtype(DType.INT32)


class ShiftWithinWidth(ops.Binary):
    """a >> b, for b from 0 to one less than the type's width."""


class FirstAppearances(Op):
    """The distinct elements of a vector in order of appearance, and for each element its int32 place among them."""

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        return x.with_shape((free(),)), x.with_dtype(DType.INT32)


class SuppressOneClass(Op):
    """Operands: boxes, scores, the int32 limit, the overlap from which a box is dropped, and the score to exceed.

    Results: the kept boxes' int32 indices, padded to the limit, and how many they are.
    """

    def infer(
        self, boxes: TensorType, scores: TensorType, limit: TensorType, overlap: TensorType, floor: TensorType
    ) -> tuple[TensorType, TensorType]:
        return TensorType(DType.INT32, (_count(limit),)), TensorType(DType.INT32, ())


@frozen
class BlockLinear(Op):
    """A Linear that rounds its input to int8. Operands: x, int4 weights, their float16 scales, and any bias."""

    block: int

    @property
    def rounds_its_input(self) -> bool:
        return True

    def infer(self, x: TensorType, weights: TensorType, scales: TensorType, *bias: TensorType) -> TensorType:
        return ops.Linear().infer(x, weights.with_dtype(x.dtype), *bias)


@frozen
class Lookup(Op):
    """The real rows of a table. Operands: a vector of int32 row numbers, signed integers, and their scales.

    There is one scale in all or a row, or with `block`, one in float16 for each block.
    """

    block: int | None

    def infer(self, picks: TensorType, table: TensorType, scales: TensorType) -> TensorType:
        return TensorType(DType.FLOAT32, (*picks.shape, table.shape[1]))
