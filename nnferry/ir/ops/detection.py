"""The last steps of object detectors."""

from __future__ import annotations

from nnferry.ir.dims import Dim, free
from nnferry.ir.op import Op, check_float, check_rank, require, same_dtype
from nnferry.ir.types import DType, TensorType, differ, unify
from nnferry.support.records import frozen


@frozen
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


class PaddedNonMaxSuppression(Op):
    """NonMaxSuppression of one class, with results of a fixed size. Lowerings make it.

    Operands: boxes as [count, 4]; scores as [count], of which those above the floor all differ; and the three
    scalars, the limit in int32. Results, in int32: `limit` indices, of which those past the kept ones are 0, and
    the number kept. Boxes, scores and results may all have one leading axis of independent groups.
    """

    def infer(
        self, boxes: TensorType, scores: TensorType, limit: TensorType, overlap: TensorType, floor: TensorType
    ) -> tuple[TensorType, TensorType]:
        require(scores.rank in (1, 2), f"the scores are {scores}, but must have rank 1 or 2")
        require(boxes.admits(scores.with_shape((*scores.shape, 4))), f"the boxes {boxes} do not fit {scores}")
        require(limit.rank == overlap.rank == floor.rank == 0, "the limit and the thresholds must be scalars")
        (length,), groups = limit.contents or (None,), scores.shape[:-1]
        indices = TensorType(DType.INT32, (*groups, free() if length is None else length))
        return indices, indices.with_shape(groups)


@frozen
class DetectionOutput(Op):
    """The head of a single-shot detector: move the prior boxes, suppress each class, and list the best.

    Operands: offsets as [batch, priors 4], or as [batch, priors classes 4] unless `shares_boxes`; scores as
    [batch, priors classes]; and priors as [1 or batch, 1 or 2, priors 4]: corners, then the offsets' factors.
    The result is [1, 1, rows, 7]: image, class, score and corners, by image, class and falling score.
    If rows are left over they are zero, but the first of them has the image -1.
    """

    overlap: float
    floor: float  # the score that a box must exceed
    background: int | None = 0
    candidates: int | None = None  # the most boxes of a class before suppression
    limit: int | None = None  # the most boxes of an image after it
    centered: bool = True  # offsets move the centre and scale the sides; otherwise they move the corners
    shares_boxes: bool = True
    clips_before: bool = False  # to 0..1, before suppression
    clips_after: bool = False
    # MXNet's way: a prior has only its best class, whose score may equal the floor; `candidates` counts for the
    # image; and the classes after the background are numbered from 0.
    best_class_only: bool = False

    def counts(self, scores: TensorType, priors: TensorType) -> tuple[Dim, Dim]:
        """The numbers of priors and of classes."""
        count = priors.shape[2] // 4
        require(count != 0, "there are no prior boxes")
        return count, scores.shape[1] // count

    def infer(self, offsets: TensorType, scores: TensorType, priors: TensorType) -> TensorType:
        check_float(offsets)
        same_dtype(offsets, scores, priors)
        check_rank(offsets, 2, "the offset tensor")
        check_rank(scores, 2, "the score tensor")
        check_rank(priors, 3, "the prior tensor")
        batch = unify(offsets.shape[0], scores.shape[0], "the batches of the offsets and the scores")
        count, classes = self.counts(scores, priors)
        sizes = (
            (priors.shape[2], count * 4),
            (scores.shape[1], count * classes),
            (offsets.shape[1], count * 4 * (1 if self.shares_boxes else classes)),
            (priors.shape[0], 1 if priors.shape[0] == 1 else batch),
        )
        fits = priors.shape[1] in (1, 2) and classes != 0 and not any(differ(a, b) for a, b in sizes)
        require(fits, f"the offsets {offsets} and the scores {scores} do not fit the priors {priors}")
        return offsets.with_shape((1, 1, batch * (self.limit or classes * (self.candidates or count)), 7))
