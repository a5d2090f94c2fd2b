"""Detection heads and non-maximum suppression in simpler operators. Sizes stay fixed wherever they can."""

from __future__ import annotations

import numpy as np

from nnferry.ir import Builder, DType, Node, Value, ops
from nnferry.passes.rules import rule

# Without a suppression operator, every kept box takes its own nodes, and every pair of boxes an element.
_MAX_UNROLLED = 512
_MAX_PAIRED = 2048
_MAX_GROUPS = 4096


def moved_priors(b: Builder, offsets: Value, corners: Value, *, centered: bool) -> Value:
    """The boxes that scaled offsets make of prior boxes. Both have four numbers on their last axis."""
    if not centered:
        return b.add(corners, offsets)
    (low, high), (shift, growth) = b.split(corners, -1, [2, 2]), b.split(offsets, -1, [2, 2])
    sides = b.sub(high, low)
    centre = b.add(b.mul(shift, sides), b.mul(b.add(low, high), 0.5))
    half = b.mul(b.emit(ops.Exp(), growth), b.mul(sides, 0.5))
    return b.concat([b.sub(centre, half), b.add(centre, half)], -1)


def pick_in_rows(b: Builder, x: Value, indices: Value) -> Value:
    """x[row, indices[row, n]], with any further axes of x, by a plain Gather."""
    rows, length, *rest = b.dims(x)
    starts = b.cast(b.reshape(b.mul(b.arange(rows), length), [-1, 1]), indices.dtype)
    return b.gather(b.reshape(x, [b.mul(rows, length), *rest]), b.add(indices, starts))


def top(b: Builder, x: Value, count: int | Value) -> list[Value]:
    """The greatest elements of the last axis, and their indices."""
    return b.emit_all(ops.TopK(x.rank - 1), x, b.scalar(count))


def suppress_sorted(b: Builder, boxes: Value, eligible: Value, limit: Value, overlap: Value) -> list[Value]:
    """For groups of boxes that are in falling order: `limit` positions a group, and whether each is a kept box."""
    count = b.dim(boxes, 1)
    # Runtimes differ on equal scores, so they get ranks in their place.
    ranks = b.mul(b.cast(eligible, boxes.dtype), b.cast(b.sub(count, b.arange(count)), boxes.dtype))
    settings = b.cast(limit, DType.INT32), overlap, b.constant(0.5, boxes.dtype)
    kept, counts = b.emit_all(ops.PaddedNonMaxSuppression(), boxes, ranks, *settings)
    return [kept, b.emit(ops.Less(), b.cast(b.arange(limit), DType.INT32), b.reshape(counts, [-1, 1]))]


@rule(ops.DetectionOutput, description="DetectionOutput as box decoding and suppression")
def detection_output_in_steps(node: Node, b: Builder) -> Value | None:
    op, (offsets, scores, priors) = node.op_as(ops.DetectionOutput), node.inputs
    (count, classes), batch = op.counts(scores.type, priors.type), b.dim(scores, 0)
    if not (isinstance(count, int) and isinstance(classes, int)):
        return None
    labels = [label for label in range(classes) if label != op.background]
    if not labels:
        return None
    boxes = _boxes(b, op, b.reshape(offsets, [batch, count, -1, 4]), priors)
    scores = b.gather(b.transpose(b.reshape(scores, [batch, count, classes]), [0, 2, 1]), labels, 1)
    floor = b.constant(op.floor, scores.dtype)
    if op.best_class_only:
        floor = b.constant(_lowest(scores), scores.dtype)
        scores = _best_class_scores(b, op, scores, floor)

    candidates = min(op.candidates or count, count)
    scores, chosen = top(b, b.reshape(scores, [-1, count]), candidates)
    if op.shares_boxes:
        boxes = pick_in_rows(b, b.reshape(boxes, [batch, count, 4]), b.reshape(chosen, [batch, -1]))
        boxes = b.reshape(boxes, [-1, candidates, 4])
    else:
        by_class = b.gather(b.transpose(boxes, [0, 2, 1, 3]), labels, 1)
        boxes = pick_in_rows(b, b.reshape(by_class, [-1, count, 4]), chosen)
    # A box that is inside out overlaps nothing, as one with no area does.
    low, high = b.split(boxes, 2, [2, 2])
    proper = b.concat([low, b.maximum(low, high)], 2)
    each = min(op.limit or candidates, candidates)
    settings = b.constant(each, DType.INT64), b.constant(op.overlap, boxes.dtype)
    kept, valid = suppress_sorted(b, proper, b.emit(ops.Greater(), scores, floor), *settings)

    scores, boxes = pick_in_rows(b, scores, kept), pick_in_rows(b, boxes, kept)
    if op.clips_after:
        boxes = b.emit(ops.Clip(0, 1), boxes)
    slots = len(labels) * each
    images = b.reshape(b.cast(b.arange(batch), boxes.dtype), [-1, 1, 1])
    names = b.constant(np.repeat(labels, each).reshape(1, slots, 1) - op.best_class_only, boxes.dtype)
    columns = [b.expand(images, [batch, slots, 1]), b.expand(names, [batch, slots, 1])]
    rows = b.concat([*columns, b.reshape(scores, [batch, slots, 1]), b.reshape(boxes, [batch, slots, 4])], 2)
    standing = b.reshape(b.where(valid, scores, _lowest(scores)), [batch, slots])
    return _listed(b, rows, standing, op.limit or classes * (op.candidates or count))


def _lowest(x: Value) -> float:
    return float(np.finfo(x.dtype.numpy).min)


def _boxes(b: Builder, op: ops.DetectionOutput, offsets: Value, priors: Value) -> Value:
    shape: list[int | Value] = [b.dim(priors, 0), -1, 1, 4]
    corners, *factors = (b.reshape(part, shape) for part in b.split(priors, 1, [1] * (1 + (priors.shape[1] == 2))))
    boxes = moved_priors(b, b.mul(offsets, factors[0]) if factors else offsets, corners, centered=op.centered)
    return b.emit(ops.Clip(0, 1), boxes) if op.clips_before else boxes


def _best_class_scores(b: Builder, op: ops.DetectionOutput, scores: Value, other: Value) -> Value:
    """Scores as [batch, classes, priors], with `other` for all but the candidates of each image."""
    _, classes, count = b.dims(scores)
    best = b.reduce(ops.Reduction.MAX, scores, [1])
    winners = b.emit(ops.Equal(), b.emit(ops.ArgReduce(1), scores), b.reshape(b.arange(classes), [-1, 1]))
    eligible = b.emit(ops.And(), winners, b.emit(ops.GreaterEqual(), best, op.floor))
    if op.candidates is not None:
        # Sorting the order of the scores gives each one's place in it.
        _, order = top(b, best, count)
        _, places = top(b, b.emit(ops.Neg(), b.cast(order, DType.FLOAT32)), count)
        eligible = b.emit(ops.And(), eligible, b.emit(ops.Less(), places, op.candidates))
    return b.where(eligible, scores, other)


def _listed(b: Builder, rows: Value, standing: Value, room: int) -> Value:
    """The `room` rows of each image that stand highest, in their own order, and then the end mark."""
    batch, slots = b.dims(standing)
    taken = min(room, int(slots.array()))
    best, positions = top(b, standing, taken)
    positions = b.add(positions, b.reshape(b.mul(b.arange(batch), slots), [-1, 1]))
    total = b.mul(batch, slots)
    positions = b.where(b.emit(ops.Greater(), best, _lowest(best)), positions, total)
    keys = b.reshape(b.emit(ops.Neg(), b.cast(positions, DType.FLOAT32)), [-1])
    rising, _ = top(b, keys, b.mul(batch, b.constant(taken, DType.INT64)))
    spare = b.mul(batch, b.constant(room - taken, DType.INT64))
    positions = b.cast(b.emit(ops.Neg(), rising), DType.INT32)
    total = b.cast(total, DType.INT32)
    positions = b.pad(positions, [0], [spare], fill=total)
    # The row after the real ones is the end mark, and the one after that is empty.
    before = b.slice(b.pad(positions, [1], [0]), [0], [0], [b.dim(positions, 0)])
    positions = b.add(positions, b.cast(b.emit(ops.Equal(), before, total), DType.INT32))
    fillers = b.constant([[-1] + [0] * 6, [0] * 7], rows.dtype)
    return b.reshape(b.gather(b.concat([b.reshape(rows, [-1, 7]), fillers], 0), positions), [1, 1, -1, 7])


@rule(ops.NonMaxSuppression, description="NonMaxSuppression one class at a time")
def suppression_by_class(node: Node, b: Builder) -> Value:
    boxes, scores, limit, overlap, floor = node.inputs
    batch, classes, count = b.dims(scores)
    groups = b.mul(batch, classes)
    scores, order = top(b, b.reshape(scores, [groups, count]), count)
    boxes = b.reshape(pick_in_rows(b, boxes, b.reshape(order, [batch, b.mul(classes, count)])), [groups, count, 4])
    slots = b.minimum(b.maximum(limit, 1), count)
    kept, valid = suppress_sorted(b, boxes, b.emit(ops.Greater(), scores, floor), slots, overlap)
    valid = b.emit(ops.And(), valid, b.emit(ops.Greater(), limit, 0))
    shape: list[int | Value] = [batch, classes, slots, 1]
    images, labels = b.reshape(b.arange(batch), [-1, 1, 1, 1]), b.reshape(b.arange(classes), [1, -1, 1, 1])
    rows = b.concat(
        [b.expand(images, shape), b.expand(labels, shape), b.reshape(pick_in_rows(b, order, kept), shape)], 3
    )
    return b.gather(b.reshape(rows, [-1, 3]), b.reshape(b.emit(ops.NonZero(), b.reshape(valid, [-1])), [-1]))


@rule(ops.PaddedNonMaxSuppression)
def padded_by_listing(node: Node, b: Builder) -> list[Value] | None:
    boxes, scores, limit, overlap, floor = node.inputs
    if scores.rank != 2:
        return None
    groups, limit = b.dim(scores, 0), b.cast(limit, DType.INT64)
    rows = b.emit(ops.NonMaxSuppression(), boxes, b.unsqueeze(scores, [1]), limit, overlap, floor)
    # A last row of no group keeps every tensor from being empty, and gives the padding its index.
    rows = b.cast(b.concat([rows, b.reshape(b.vector([groups, 0, 0]), [1, 3])], 0), DType.INT32)
    owners, own = b.gather(rows, 0, 1), b.cast(b.reshape(b.arange(groups), [-1, 1]), DType.INT32)
    starts, counts = (
        b.reduce(ops.Reduction.SUM, b.cast(b.emit(test, owners, own), DType.INT32), [1])
        for test in (ops.Less(), ops.Equal())
    )
    steps, last = b.cast(b.arange(limit), DType.INT32), b.cast(b.sub(b.dim(rows, 0), 1), DType.INT32)
    positions = b.where(b.emit(ops.Less(), steps, counts), b.add(starts, steps), last)
    return [b.gather(b.gather(rows, 2, 1), positions), b.squeeze(counts, [1])]


@rule(ops.PaddedNonMaxSuppression)
def padded_by_group(node: Node, b: Builder) -> list[Value] | None:
    boxes, scores, *settings = node.inputs
    groups = scores.shape[0]
    if scores.rank != 2 or not isinstance(groups, int) or not 0 < groups <= _MAX_GROUPS:
        return None
    parts = zip(b.split(boxes, 0, [1] * groups), b.split(scores, 0, [1] * groups))
    results = [b.emit_all(node.op, b.squeeze(x, [0]), b.squeeze(y, [0]), *settings) for x, y in parts]
    return [b.stack(column, 0) for column in zip(*results)]


@rule(ops.PaddedNonMaxSuppression)
def padded_in_a_loop(node: Node, b: Builder) -> list[Value] | None:
    """For a number of groups that is known only at run time."""
    boxes, scores, limit, *thresholds = node.inputs
    if scores.rank != 2 or isinstance(scores.shape[0], int):
        return None
    groups = b.dim(scores, 0)

    def next_group(carried: list[Value]) -> list[Value]:
        group, *tables = carried
        found = b.emit_all(node.op, b.gather(boxes, group), b.gather(scores, group), limit, *thresholds)
        here = b.emit(ops.Equal(), b.arange(groups), group)
        filled = [b.where(b.along(here, 0, table.rank), row, table) for row, table in zip(found, tables)]
        return [b.add(group, 1), *filled]

    start = [b.constant(0, DType.INT64), b.full([groups, limit], 0, DType.INT32), b.full([groups], 0, DType.INT32)]
    return b.loop(start, lambda carried: b.emit(ops.Less(), carried[0], groups), next_group)[1:]


@rule(ops.PaddedNonMaxSuppression, order=1)
def padded_unrolled(node: Node, b: Builder) -> list[Value] | None:
    """Take the best box that is left, and zero the standing of those that it overlaps, `limit` times."""
    boxes, scores, limit, overlap, floor = node.inputs
    steps, count = int(limit.array()), scores.type.static_shape[-1]
    if scores.rank != 2 or not 0 < steps <= _MAX_UNROLLED or count > _MAX_PAIRED:
        return None
    rivals = b.emit(ops.Or(), _overlapping(b, boxes, overlap), b.emit(ops.Equal(), *_pairs(b, b.arange(count), 0)))
    spared = b.cast(b.emit(ops.Not(), rivals), scores.dtype)
    left = b.maximum(b.sub(scores, floor), 0)
    indices, found = [], []
    for _ in range(steps):
        indices.append(b.cast(b.emit(ops.ArgReduce(1), left), DType.INT32))
        found.append(b.reduce(ops.Reduction.MAX, left, [1]))
        left = b.mul(left, b.squeeze(pick_in_rows(b, spared, indices[-1]), [1]))
    valid = b.cast(b.emit(ops.Greater(), b.concat(found, 1), 0), DType.INT32)
    return [b.mul(b.concat(indices, 1), valid), b.reduce(ops.Reduction.SUM, valid, [1], keep=False)]


def _pairs(b: Builder, x: Value, axis: int) -> tuple[Value, Value]:
    return b.unsqueeze(x, [axis + 1]), b.unsqueeze(x, [axis])


def _overlapping(b: Builder, boxes: Value, overlap: Value) -> Value:
    """[groups, count, count]: whether two boxes share more than `overlap` of their union."""
    first, second = b.split(boxes, 2, [2, 2])
    low, high = b.minimum(first, second), b.maximum(first, second)

    def area(sides: Value) -> Value:
        return b.squeeze(b.mul(*b.split(sides, -1, [1, 1])), [-1])

    shared = area(b.emit(ops.Relu(), b.sub(b.minimum(*_pairs(b, high, 1)), b.maximum(*_pairs(b, low, 1)))))
    union = b.sub(b.add(*_pairs(b, area(b.sub(high, low)), 1)), shared)
    return b.emit(ops.Greater(), b.div(shared, b.where(b.emit(ops.Greater(), shared, 0), union, 1)), overlap)
