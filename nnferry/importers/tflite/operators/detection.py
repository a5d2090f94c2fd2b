"""Non-maximum suppression, and the post-processing of SSD detectors. Results are padded with zeros to a fixed size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers import composites
from nnferry.importers.tflite.call import Call, converts
from nnferry.importers.tflite.custom_options import custom_option
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.op import check_rank, require

_MAX_DETECTIONS = 2**20


def _just_below(threshold: float) -> float:
    """The threshold that turns "at least" into "above"."""
    if threshold == 0:  # runtimes flush smaller numbers to zero
        return -float(np.finfo(np.float32).tiny)
    return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))


def _padded(b: Builder, x: Value, length: Value) -> Value:
    """Zeros after x along its first axis, up to `length`."""
    y = b.slice(b.pad_axis(x, 0, 0, length), [0], [0], [length])
    return b.reshape(y, [length, *b.dims(x)[1:]])


@converts("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(call: Call, b: Builder) -> list[Value]:
    boxes, scores, limit = call.input(0), call.input(1), b.cast(call.scalar(2), DType.INT64)
    if call.has(5) and not (call.raw(5).is_constant and call.raw(5).array().item() == 0):
        raise UnsupportedError("soft suppression")
    overlap = call.scalar(3)
    # LiteRT also drops a box whose overlap equals the threshold.
    overlap = (
        b.constant(_just_below(overlap.array().item()), DType.FLOAT32)
        if overlap.is_constant
        else b.mul(overlap, _just_below(1))
    )
    kept = b.emit(
        ops.NonMaxSuppression(), b.with_rank(boxes, 3), b.with_rank(scores, 3), limit, overlap, call.scalar(4)
    )
    picks = b.gather(kept, 2, 1)
    picked_scores = [_padded(b, b.gather(scores, picks), limit)] if call.kind.endswith("V5") else []
    return [_padded(b, b.cast(picks, DType.INT32), limit), *picked_scores, b.dim(kept, 0)]


def _numbers(options: bytes, keys: Sequence[str]) -> dict[str, Any]:
    """Those of `keys` that the options have."""
    found = {}
    for key in keys:
        if (value := custom_option(options, key)) is not None:
            is_real = key.endswith(("scale", "threshold"))
            require(
                isinstance(value, int | float) and (is_real or math.isfinite(value)),
                f"the option {key} is not a number",
            )
            found[key] = float(value) if is_real else int(value)
    return found


def _settings(call: Call) -> dict[str, Any]:
    defaults = {"max_classes_per_detection": 1, "detections_per_class": 100, "use_regular_nms": 0}
    required = ("max_detections", "num_classes", "nms_score_threshold", "nms_iou_threshold")
    keys = (*defaults, *required, *(f"{axis}_scale" for axis in "yxhw"))
    settings = defaults | _numbers(call.operator.custom_options, keys)
    for key in keys:
        require(key in settings, f"the option {key} is missing")
    call.operator.options.update(settings)
    return settings


def _decoded(b: Builder, offsets: Value, anchors: Value, settings: dict[str, Any]) -> Value:
    """Corners as [count, 4], from offsets of the anchors' centres and logarithms of their sizes' ratios."""
    offsets = b.div(
        b.slice(offsets, [1], [0], [4]), b.constant([settings[f"{axis}_scale"] for axis in "yxhw"], DType.FLOAT32)
    )
    (shift, growth), (centre, size) = b.split(offsets, 1, [2, 2]), b.split(anchors, 1, [2, 2])
    return composites.box_corners(b, b.add(b.mul(shift, size), centre), b.mul(b.emit(ops.Exp(), growth), size))


@converts("custom::TFLite_Detection_PostProcess")
def detection_post_process(call: Call, b: Builder) -> list[Value]:
    settings = _settings(call)
    for n in range(2):
        check_rank(call.raw(n).type, 3, "an operand")
    boxes = _decoded(b, b.squeeze(call.input(0), [0]), call.input(2), settings)
    scores = b.squeeze(call.input(1), [0])
    classes, limit, each = (settings[key] for key in ("num_classes", "max_detections", "max_classes_per_detection"))
    require(0 < limit * each <= _MAX_DETECTIONS and limit > 0, "the number of detections is not valid")
    require(classes > 0 and scores.shape[1] in (classes, classes + 1), f"the scores do not fit {classes} classes")
    scores = scores if scores.shape[1] == classes else b.slice(scores, [1], [1], [ops.END])

    def suppressed(by_class: Value, most: int) -> Value:
        thresholds = settings["nms_iou_threshold"], _just_below(settings["nms_score_threshold"])
        scalars = b.constant(most, DType.INT64), *(b.constant(threshold, DType.FLOAT32) for threshold in thresholds)
        return b.emit(ops.NonMaxSuppression(), b.with_rank(boxes, 3), b.with_rank(by_class, 3), *scalars)

    if settings["use_regular_nms"]:
        by_class = b.transpose(scores, (1, 0))
        kept = b.slice(suppressed(by_class, min(limit, settings["detections_per_class"])), [1], [1], [3])
        count = b.minimum(b.dim(kept, 0), limit)
        best, order = b.emit_all(ops.TopK(0), b.emit(ops.GatherND(), by_class, kept), count)
        labels, picks = (b.gather(b.gather(kept, column, 1), order) for column in (0, 1))
    else:
        if each > classes:
            raise UnsupportedError("more classes a detection than there are classes")
        picks = b.gather(suppressed(b.reduce(ops.Reduction.MAX, scores, [1], keep=False), limit), 2, 1)
        count = b.dim(picks, 0)
        # Ranking a fixed number of rows spares the targets empty tensors.
        rows = b.gather(scores, _padded(b, picks, b.constant(limit, DType.INT64)))
        ranked = b.emit_all(ops.TopK(1), rows, b.constant(each, DType.INT64))
        best, labels = (b.slice(b.reshape(x, [-1]), [0], [0], [b.mul(count, each)]) for x in ranked)
        picks = (
            picks if each == 1 else b.reshape(b.emit(ops.Tile(), b.unsqueeze(picks, [1]), b.vector([1, each])), [-1])
        )
    length = b.constant(limit * each, DType.INT64)
    columns = b.gather(boxes, picks), b.cast(labels, DType.FLOAT32), best
    return [*(b.unsqueeze(_padded(b, x, length), [0]) for x in columns), b.reshape(b.cast(count, DType.FLOAT32), [1])]
