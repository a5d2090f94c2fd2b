"""Non-maximum suppression: of upright boxes, of rotated ones, and PaddleDetection's two kinds."""

from __future__ import annotations

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers import composites
from nnferry.importers.openvino.site import Site, float32, modern, real, scalar
from nnferry.importers.validation import exactly
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.op import check_rank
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


def _within(b: Builder, start: Value, end: Value, reach: Value) -> list[Value]:
    """Both ends of a stretch, held within `reach` of 0, and then how far along the stretch these lie."""
    held = [b.minimum(b.maximum(x, b.emit(ops.Neg(), reach)), reach) for x in (start, end)]
    length = b.sub(end, start)
    length = b.where(b.emit(ops.Equal(), length, 0), 1, length)
    return [*held, *(b.clip(b.div(b.sub(x, start), length), 0, 1) for x in held)]


def _rotated_overlaps(b: Builder, frames: Value, boxes: Value) -> Value:
    """Of [groups, 1, 5] with [groups, count, 5]: a centre, two sides and an angle.

    In a frame's own axes, the shared area is the integral of y dx around a box, with both held within the frame.
    """
    (x0, y0, width0, height0, angle0), (x, y, width, height, angle) = (b.split(z, 2, [1] * 5) for z in (frames, boxes))

    def turned(x: Value, y: Value, by: Value) -> tuple[Value, Value]:
        cos, sin = b.emit(ops.Cos(), by), b.emit(ops.Sin(), by)
        return b.sub(b.mul(x, cos), b.mul(y, sin)), b.add(b.mul(x, sin), b.mul(y, cos))

    corners = b.constant([0.5, -0.5, -0.5, 0.5, 0.5], x.dtype), b.constant([0.5, 0.5, -0.5, -0.5, 0.5], x.dtype)
    centre = turned(b.sub(x, x0), b.sub(y, y0), b.emit(ops.Neg(), angle0))
    outline = turned(b.mul(width, corners[0]), b.mul(height, corners[1]), b.sub(angle, angle0))
    (x1, x2), (y1, y2) = ([b.cut(z, 2, n, n + 4) for n in (0, 1)] for z in map(b.add, centre, outline))
    left, right, *parts = _within(b, x1, x2, b.mul(width0, 0.5))
    start, end = (b.add(y1, b.mul(part, b.sub(y2, y1))) for part in parts)
    first, last, enters, leaves = _within(b, start, end, b.mul(height0, 0.5))
    level = b.add(last, b.mul(b.sub(first, last), b.mul(b.add(enters, leaves), 0.5)))
    shared = b.emit(ops.Abs(), b.reduce(ops.Reduction.SUM, b.mul(b.sub(right, left), level), [2]))
    union = b.sub(b.add(b.mul(width0, height0), b.mul(width, height)), shared)
    return b.squeeze(b.div(shared, b.where(b.emit(ops.Greater(), union, 0), union, 1)), [2])


def _by_class(b: Builder, boxes: Value, scores: Value, count: Value) -> list[Value]:
    """The `count` best of each image and class, as one group each: their boxes, their scores and their places."""
    check_rank(scores.type, 3, "the score tensor")
    check_rank(boxes.type, 3, "the box tensor")
    images, classes, total = b.dims(scores)
    groups = b.mul(images, classes)
    scores, order = top(b, b.reshape(scores, [groups, total]), count)
    picks = b.reshape(order, [b.dim(boxes, 0), b.mul(b.div(groups, b.dim(boxes, 0)), count)])
    return [b.reshape(pick_in_rows(b, boxes, picks), [groups, count, b.dim(boxes, 2)]), scores, order]


@modern("NMSRotated")
def rotated_suppression(at: Site, boxes: Value, scores: Value, *settings: Value) -> list[Value]:
    """Each round of a loop keeps the best box that is left in every class, and drops those that it overlaps."""
    b, (limit, overlap, floor) = at.b, exactly(3, settings, "settings")
    limit, overlap = scalar(b, limit, DType.INT64), _just_below(b, scalar(b, overlap, boxes.dtype))
    if not at.flag("clockwise", True):
        boxes = b.mul(boxes, b.constant([1, 1, 1, 1, -1], boxes.dtype))
    boxes, ranked, order = _by_class(b, boxes, scores, b.dim(scores, -1))
    eligible = b.cast(b.emit(ops.Greater(), ranked, scalar(b, floor, scores.dtype)), scores.dtype)

    def goes_on(carried: list[Value]) -> Value:
        is_any_left = b.emit(ops.Greater(), b.reduce(ops.Reduction.SUM, carried[1], [0, 1], keep=False), 0)
        return b.emit(ops.And(), b.emit(ops.Less(), carried[0], limit), is_any_left)

    def keep_one(carried: list[Value]) -> list[Value]:
        step, left, kept = carried
        best = b.emit(ops.ArgReduce(1), left)
        chosen = b.mul(b.cast(b.emit(ops.Equal(), best, b.arange(b.dim(left, 1))), left.dtype), left)
        is_apart = b.emit(ops.LessEqual(), _rotated_overlaps(b, pick_in_rows(b, boxes, best), boxes), overlap)
        return [b.add(step, 1), b.where(is_apart, b.sub(left, chosen), 0), b.add(kept, chosen)]

    *_, kept = b.loop([b.constant(0, DType.INT64), eligible, b.mul(eligible, 0)], goes_on, keep_one)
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


def _far_edges(at: Site, boxes: Value) -> tuple[Value, Value]:
    """The two corners. A box in pixels has its last pixel too."""
    low, high = at.b.split(boxes, 2, [2, 2])
    return low, high if at.flag("normalized", True) else at.b.add(high, 1)


@modern("MulticlassNms")
def multiclass_suppression(at: Site, boxes: Value, scores: Value, shares: Value | None = None) -> list[Value]:
    """With `shares`, each class has boxes of its own, and each image so many of them in turn."""
    b = at.b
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
    low, high = _far_edges(at, boxes)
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
    overlaps = b.where(is_better, _upright_overlaps(at, boxes), 0)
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


def _upright_overlaps(at: Site, boxes: Value) -> Value:
    """[groups, count, count]. Boxes whose last pixels are apart share nothing."""
    b, margin, shared, areas = at.b, int(not at.flag("normalized", True)), [], []
    left, upper, right, lower = b.split(boxes, 2, [1] * 4)
    for low, high in ((left, right), (upper, lower)):
        common = b.sub(b.minimum(high, b.transpose(high, [0, 2, 1])), b.maximum(low, b.transpose(low, [0, 2, 1])))
        shared.append(b.where(b.emit(ops.Less(), common, 0), 0, b.add(common, margin)))
        areas.append(b.add(b.sub(high, low), margin))
    common, area = b.mul(*shared), b.mul(*areas)
    union = b.sub(b.add(area, b.transpose(area, [0, 2, 1])), common)
    return b.div(common, b.where(b.emit(ops.Greater(), common, 0), union, 1))
