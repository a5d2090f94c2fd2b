"""The last steps of object detectors."""

from __future__ import annotations

from dataclasses import dataclass

from nnferry.ir.dims import free
from nnferry.ir.op import Op, check_rank, require
from nnferry.ir.types import DType, TensorType, unify


@dataclass(frozen=True)
class NonMaxSuppression(Op):
    """Keep the best boxes of each batch and class, dropping those that overlap a better one.

    Operands: boxes as [batch, count, 4], any two opposite corners; scores as [batch, classes, count]; and
    three scalars: the most boxes a class (int64), the overlap above which a box is dropped, and the score
    that a box must exceed. The result is int64 [kept, 3]: batch, class and box, by batch, class and falling score.
    """

    def infer(
        self, boxes: TensorType, scores: TensorType, limit: TensorType, overlap: TensorType, floor: TensorType
    ) -> TensorType:
        check_rank(boxes, 3, "the box tensor")
        check_rank(scores, 3, "the score tensor")
        unify(boxes.shape[1], scores.shape[2], "the numbers of boxes and scores")
        require(limit.rank == overlap.rank == floor.rank == 0, "the limit and the thresholds must be scalars")
        return TensorType(DType.INT64, (free(), 3))
