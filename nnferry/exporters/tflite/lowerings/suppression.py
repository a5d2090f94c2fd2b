"""Non-maximum suppression by the built-in operator, which takes one class of one picture."""

from __future__ import annotations

import numpy as np

from nnferry.exporters.tflite.own_ops import SuppressOneClass
from nnferry.exporters.tflite.table import F32
from nnferry.ir import Builder, Node, Value, ops
from nnferry.passes.rules import rule

_FLOAT = np.finfo(np.float32)


def _set_apart(b: Builder, boxes: Value, everything: Value) -> Value:
    """Boxes that overlap nothing, in place of those with no area, or of all.

    The kernel picks a box again and again until the box overlaps itself.
    """
    first, second = b.split(boxes, 1, [2, 2])
    area = b.mul(*b.split(b.sub(second, first), 1, [1, 1]))
    beyond = b.add(b.reduce(ops.Reduction.MAX, b.emit(ops.Abs(), boxes), [0, 1]), 1)
    places = b.reshape(b.cast(b.arange(b.dim(boxes, 0)), F32), [-1, 1])
    row = b.add(b.mul(places, b.constant([0, 1, 0, 1], F32)), b.constant([0, 0, 0, 1], F32))
    apart = b.add(row, b.mul(beyond, b.constant([2, 0, 3, 0], F32)))
    return b.where(b.emit(ops.Or(), b.emit(ops.Equal(), area, 0), everything), apart, boxes)


@rule(ops.PaddedNonMaxSuppression, order=-1)
def suppress_by_kernel(node: Node, b: Builder) -> list[Value] | None:
    boxes, scores, limit, overlap, floor = node.inputs
    if scores.rank != 1 or boxes.dtype is not F32:
        return None
    # The kernel drops a box at the threshold too, and takes no threshold above 1.
    just_above = b.add(b.mul(overlap, 1 + float(_FLOAT.eps)), float(_FLOAT.tiny))
    threshold = b.minimum(b.maximum(just_above, 0), 1)
    boxes = _set_apart(b, boxes, b.emit(ops.GreaterEqual(), overlap, 1))
    return b.emit_all(SuppressOneClass(), boxes, scores, limit, threshold, floor)
