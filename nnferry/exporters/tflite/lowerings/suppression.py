"""Non-maximum suppression by the built-in operator, which takes one class of one picture."""

from __future__ import annotations

from nnferry.exporters.tflite import workarounds
from nnferry.exporters.tflite.conditions import F32
from nnferry.exporters.tflite.own_ops import SuppressOneClass
from nnferry.ir import Builder, Node, Value, ops
from nnferry.passes.rules import rule


def _set_apart(b: Builder, boxes: Value, chosen: Value) -> Value:
    """Boxes that overlap nothing, in place of the chosen ones."""
    beyond = b.add(b.reduce(ops.Reduction.MAX, b.emit(ops.Abs(), boxes), [0, 1]), 1)
    places = b.reshape(b.cast(b.arange(b.dim(boxes, 0)), F32), [-1, 1])
    row = b.add(b.mul(places, b.constant([0, 1, 0, 1], F32)), b.constant([0, 0, 0, 1], F32))
    apart = b.add(row, b.mul(beyond, b.constant([2, 0, 3, 0], F32)))
    return b.where(chosen, apart, boxes)


@rule(ops.PaddedNonMaxSuppression, order=-1)
def suppress_by_kernel(node: Node, b: Builder) -> list[Value] | None:
    boxes, scores, limit, overlap, floor = node.inputs
    if scores.rank != 1 or boxes.dtype is not F32:
        return None
    # The kernel takes no threshold above 1.
    threshold = b.minimum(b.maximum(workarounds.next_threshold(b, overlap) or overlap, 0), 1)
    chosen = b.emit(ops.GreaterEqual(), overlap, 1)
    if flat := workarounds.boxes_without_area(b, boxes):
        chosen = b.emit(ops.Or(), flat, chosen)
    return b.emit_all(SuppressOneClass(), _set_apart(b, boxes, chosen), scores, limit, threshold, floor)
