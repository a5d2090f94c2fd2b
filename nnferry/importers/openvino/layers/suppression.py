"""Non-maximum suppression: of upright boxes, of rotated ones, and PaddleDetection's two kinds."""

from __future__ import annotations

from functools import partial

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers import composites
from nnferry.importers.openvino.layers.overlaps import kept_in_a_loop, rotated_overlaps, upright_overlaps
from nnferry.importers.openvino.site import Site, float32, modern, real, scalar
from nnferry.importers.validation import exactly
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.op import check_float, check_rank
from nnferry.passes.lowering.detection import pick_in_rows, suppress_sorted, top

_LOWEST = float(np.finfo(np.float32).min)


def _just_below(b: Builder, overlap: Value) -> Value:
    """OpenVINO also drops a box whose overlap equals the threshold."""
    if overlap.is_constant and real(overlap) <= 0:
        raise UnsupportedError("an overlap threshold of 0, which drops even boxes that are apart")
    return b.mul(overlap, float(np.nextafter(np.float32(1), np.float32(0))))


@modern("NonMaxSuppression")
def non_max_suppression(at: Site, boxes: Value, scores: Value, *settings: Value) -> list[Value]:
    b = at.b
    limit, overlap, floor, softness = (*settings, *[b.constant(0, boxes.dtype)] * 4)[:4]
    if real(softness):
        raise UnsupportedError("soft suppression")
    if at.word("box_encoding", "corner") == "center" or at.flag("center_point_box"):
        boxes = composites.box_corners(b, *b.split(boxes, 2, [2, 2]))
    limit, overlap = scalar(b, limit, DType.INT64), _just_below(b, scalar(b, overlap, boxes.dtype))
    rows = b.emit(ops.NonMaxSuppression(), boxes, scores, limit, overlap, scalar(b, floor, boxes.dtype))
    return _described(at, rows, scores)


def _described(at: Site, rows: Value, scores: Value) -> list[Value]:
    """The three results, from rows of an image, a class and a box."""
    b = at.b
    kept, count = b.emit(ops.GatherND(), scores, rows), b.dim(rows, 0)
    if at.flag("sort_result_descending", True):
        kept, order = top(b, kept, count)
        rows = b.gather(rows, order)
    dtype = at.dtype("output_type", "i32" if at.context.is_legacy else "i64")
    if at.context.is_legacy:
        # It gives as many rows as its port has, the spare ones -1.
        total = at.layer.outputs[0].dims[0]
        rows = b.reshape(b.slice(b.pad(rows, [0, 0], [total, 0], fill=-1), [0], [0], [total]), [total, 3])
        return [b.cast(rows, dtype)]
    described = b.concat([b.cast(b.slice(rows, [1], [0], [2]), scores.dtype), b.unsqueeze(kept, [1])], 1)
    return [b.cast(rows, dtype), described, b.cast(b.reshape(count, [1]), dtype)]


def _by_class(b: Builder, boxes: Value, scores: Value, count: Value) -> list[Value]:
    """The `count` best of each image and class, as one group each: their boxes, their scores and their places."""
    check_float(scores.type)
    check_rank(scores.type, 3, "the score tensor")
    check_rank(boxes.type, 3, "the box tensor")
    images, classes, total = b.dims(scores)
    groups = b.mul(images, classes)
    scores, order = top(b, b.reshape(scores, [groups, total]), count)
    picks = b.reshape(order, [b.dim(boxes, 0), b.mul(b.div(groups, b.dim(boxes, 0)), count)])
    return [b.reshape(pick_in_rows(b, boxes, picks), [groups, count, b.dim(boxes, 2)]), scores, order]


@modern("NMSRotated")
def rotated_suppression(at: Site, boxes: Value, scores: Value, *settings: Value) -> list[Value]:
    b, (limit, overlap, floor) = at.b, exactly(3, settings, "settings")
    limit, overlap = scalar(b, limit, DType.INT64), _just_below(b, scalar(b, overlap, boxes.dtype))
    if not at.flag("clockwise", True):
        boxes = b.mul(boxes, b.constant([1, 1, 1, 1, -1], boxes.dtype))
    boxes, ranked, order = _by_class(b, boxes, scores, b.dim(scores, -1))
    eligible = b.emit(ops.Greater(), ranked, scalar(b, floor, scores.dtype))
    kept = kept_in_a_loop(b, boxes, eligible, limit, overlap, partial(rotated_overlaps, b))
    places = b.emit(ops.NonZero(), b.reshape(kept, b.shape(scores)))
    indices = b.emit(ops.GatherND(), b.reshape(order, b.shape(scores)), places)
    return _described(at, b.concat([b.cut(places, 1, 0, 2), b.unsqueeze(indices, [1])], 1), scores)


def _at_most(at: Site, name: str, count: Value) -> Value:
    limit = at.integer(name, -1)
    return count if limit < 0 else at.b.minimum(count, limit)


def _listed(
    at: Site, images: Value, boxes: Value, scores: Value, indices: Value, valid: Value, *, sorts_images: bool
) -> list[Value]:
    """PaddleDetection's three results, from one group for each image and class. `images` is their number."""
    b, kind, is_across = at.b, at.word("sort_result_type", "none"), at.flag("sort_result_across_batch")
    groups, count = b.dims(scores)
    labels = b.emit(ops.Mod(), b.positions(groups, 0, 2), b.cast(b.div(groups, images), DType.INT32))
    valid = b.emit(ops.And(), valid, b.emit(ops.NotEqual(), labels, at.integer("background_class", -1)))
    labels = b.expand(b.cast(labels, scores.dtype), [groups, count])
    table = b.reshape(b.concat([b.stack([labels, scores], 2), boxes], 2), [-1, 6])
    slots = b.mul(b.div(groups, images), count)
    standing, rows = top(
        b, b.reshape(b.where(valid, scores, _LOWEST), [images, slots]), _at_most(at, "keep_top_k", slots)
    )
    counts = b.reduce(ops.Reduction.SUM, b.cast(b.emit(ops.Greater(), standing, _LOWEST), DType.INT32), [1], keep=False)
    rows = b.add(rows, b.mul(b.positions(images, 0, 2, DType.INT64), slots))
    rows = b.reshape(rows, [1, -1]) if is_across else rows
    if kind != "none" and (is_across or sorts_images):
        keys = b.emit(ops.Neg(), labels) if kind == "classid" else scores
        rows = pick_in_rows(b, rows, top(b, b.gather(b.reshape(keys, [-1]), rows), b.dim(rows, 1))[1])
    rows = b.reshape(rows, [-1])
    is_listed = b.gather(b.reshape(b.cast(valid, scores.dtype), [-1]), rows)
    rows, dtype = b.gather(rows, b.reshape(b.emit(ops.NonZero(), is_listed), [-1])), at.dtype("output_type", "i64")
    return [b.gather(table, rows), b.cast(b.gather(b.reshape(indices, [-1, 1]), rows), dtype), b.cast(counts, dtype)]


def _across_images(b: Builder, order: Value, scores: Value) -> Value:
    """Places among an image's boxes, as places among those of all images."""
    images, classes, count = b.dims(scores)
    return b.add(order, b.mul(b.div(b.positions(b.mul(images, classes), 0, 2, DType.INT64), classes), count))


@modern("MulticlassNms")
def multiclass_suppression(at: Site, boxes: Value, scores: Value, shares: Value | None = None) -> list[Value]:
    """With `shares`, each class has boxes of its own, and each image so many of them in turn."""
    b = at.b
    check_float(scores.type)
    if 0 <= at.real("nms_eta", 1) < 1:
        raise UnsupportedError("an overlap threshold that falls with each kept box")
    if shares is not None and scores.rank == 2:
        ends = b.along(b.emit(ops.Accumulate(0), b.cast(shares, DType.INT32)), 0, 3)
        places, starts = b.positions(b.dim(scores, 1), 2, 3), b.sub(ends, b.along(b.cast(shares, DType.INT32), 0, 3))
        is_own = b.emit(ops.And(), b.emit(ops.GreaterEqual(), places, starts), b.emit(ops.Less(), places, ends))
        boxes, scores = b.emit(ops.Tile(), boxes, b.vector([b.dim(shares, 0), 1, 1])), b.where(is_own, scores, _LOWEST)
    else:
        shares = None
    count = _at_most(at, "nms_top_k", b.dim(scores, -1))
    boxes, ranked, order = _by_class(b, boxes, scores, count)
    low, high = b.split(boxes, 2, [2, 2])
    high = high if at.flag("normalized", True) else b.add(high, 1)
    eligible = b.emit(ops.GreaterEqual(), ranked, at.real("score_threshold", 0))
    overlap = _just_below(b, b.constant(float32(at.real("iou_threshold", 0)), scores.dtype))
    # A box that is inside out overlaps nothing, as one with no area does.
    proper = b.concat([low, b.maximum(low, high)], 2)
    kept, valid = suppress_sorted(b, proper, eligible, _at_most(at, "keep_top_k", count), overlap)
    boxes, ranked, order = (pick_in_rows(b, x, kept) for x in (boxes, ranked, order))
    images, classes, _ = b.dims(scores)
    if shares is None:
        indices = _across_images(b, order, scores)
    else:
        labels = b.emit(ops.Mod(), b.positions(b.mul(images, classes), 0, 2, DType.INT64), classes)
        indices = b.add(b.mul(order, classes), labels)
    return _listed(at, images, boxes, ranked, indices, valid, sorts_images=True)


@modern("MatrixNms")
def matrix_suppression(at: Site, boxes: Value, scores: Value) -> list[Value]:
    """No box drops another. Each better one lowers its score, the less the more that one is overlapped itself."""
    b, count = at.b, _at_most(at, "nms_top_k", at.b.dim(scores, -1))
    boxes, ranked, order = _by_class(b, boxes, scores, count)
    is_better = b.emit(ops.Less(), b.positions(count, 0, 2), b.positions(count, 1, 2))
    pairs, margin = (b.unsqueeze(boxes, [2]), b.unsqueeze(boxes, [1])), int(not at.flag("normalized", True))
    overlaps = b.where(is_better, upright_overlaps(b, pairs[0], pairs[1], margin, is_paddle=True), 0)
    worst = b.transpose(b.reduce(ops.Reduction.MAX, overlaps, [1]), [0, 2, 1])
    if at.choice("decay_function", {True: "gaussian", False: "linear"}, "linear"):
        squares = b.sub(b.mul(worst, worst), b.mul(overlaps, overlaps))
        decay = b.emit(ops.Exp(), b.mul(squares, at.real("gaussian_sigma", 2)))
    else:
        decay = b.div(b.sub(1, overlaps), b.add(b.sub(1, worst), 1e-10))
    lowered = b.mul(ranked, b.reduce(ops.Reduction.MIN, b.where(is_better, decay, 1), [1], keep=False))
    tests = ((ranked, "score_threshold"), (lowered, "post_threshold"))
    valid = b.emit(ops.And(), *(b.emit(ops.Greater(), x, at.real(name, 0)) for x, name in tests))
    return _listed(at, b.dim(scores, 0), boxes, lowered, _across_images(b, order, scores), valid, sorts_images=False)
