"""Non-maximum suppression by the built-in operator, which takes one class of one picture."""

from __future__ import annotations

import numpy as np

from nnferry.exporters.tflite.own_ops import SuppressOneClass
from nnferry.exporters.tflite.table import F32, I32, I64
from nnferry.ir import Builder, Node, Value, ops
from nnferry.passes.lowering.support import scalar, size_of, times
from nnferry.passes.rules import rule

_MAX_UNROLLED = 4
_FLOAT = np.finfo(np.float32)


def _kept(b: Builder, boxes: Value, scores: Value, limit: Value, overlap: Value, floor: Value) -> Value:
    """The int64 indices of one class's boxes, best first."""
    count = b.dim(scores, 0)
    # The kernel breaks ties in no fixed order, so it is given ranks for scores.
    falling, order = b.emit_all(ops.TopK(0), scores, count)
    ranks = b.cast(b.sub(count, b.arange(count)), F32)
    ranks = b.where(b.emit(ops.Greater(), falling, floor), ranks, 0)
    # It drops a box at the threshold too, and takes no threshold above 1. Boxes of no area never overlap.
    just_above = b.add(b.mul(overlap, 1 + float(_FLOAT.eps)), float(_FLOAT.tiny))
    threshold = b.minimum(b.maximum(just_above, 0), 1)
    boxes = b.mul(b.gather(boxes, order), b.cast(b.emit(ops.Less(), overlap, 1), F32))
    most = b.cast(b.maximum(b.minimum(limit, count), 0), I32)
    picks, valid = b.emit_all(SuppressOneClass(), boxes, ranks, most, threshold, b.constant(0, F32))
    return b.gather(order, b.slice(picks, [0], [0], [valid]))


@rule(ops.NonMaxSuppression, says="NonMaxSuppression one class at a time", order=-1)
def suppress_by_class(node: Node, b: Builder) -> Value | None:
    boxes, scores, *settings = node.inputs
    if boxes.dtype is not F32:
        return None
    classes = size_of(b, scores, 1)
    rounds = times(b, [size_of(b, scores, 0), classes])

    def rows(index: Value) -> Value:
        narrow, divisor = b.cast(index, I32), scalar(b, classes, I32)
        picture, label = b.emit(ops.FloorDiv(), narrow, divisor), b.emit(ops.Mod(), narrow, divisor)
        kept = _kept(b, b.gather(boxes, picture), b.gather(b.gather(scores, picture), label), *settings)
        prefix = b.vector([b.cast(picture, I64), b.cast(label, I64), 0])
        return b.add(b.mul(b.reshape(kept, [-1, 1]), b.constant([0, 0, 1], I64)), prefix)

    if isinstance(rounds, int) and 0 < rounds <= _MAX_UNROLLED:
        return b.concat([rows(b.constant(index, I64)) for index in range(rounds)], 0)
    # LiteRT takes an empty constant for a missing one, so the list starts with a row to drop.
    _, found = b.loop(
        [b.constant(0, I64), b.constant(np.zeros((1, 3)), I64)],
        lambda carried: b.emit(ops.Less(), carried[0], rounds),
        lambda carried: [b.add(carried[0], 1), b.concat([carried[1], rows(carried[0])], 0)],
    )
    return b.slice(found, [0], [1], [ops.END])
