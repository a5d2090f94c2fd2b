"""Intersection over union where NonMaxSuppression does not measure it so, and suppression by any such measure."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.ir import Builder, DType, Value, ops
from nnferry.passes.lowering.detection import pick_in_rows


def upright_overlaps(b: Builder, first: Value, second: Value, margin: int, *, is_paddle: bool = False) -> Value:
    """Of two tensors of boxes that broadcast, whose sides are `margin` longer than their corners say.

    Boxes whose corners are apart share nothing, whatever the margin. Detectron and Paddle differ on a box that is
    inside out: for one it shares nothing, and for the other it has no area.
    """
    (low, high), (other_low, other_high) = (b.split(x, -1, [2, 2]) for x in (first, second))

    def of_both_axes(op: ops.Binary, x: Value) -> Value:
        return b.squeeze(b.emit(op, *b.split(x, -1, [1, 1])), [-1])

    def area(sides: Value) -> Value:
        lengths = b.add(sides, margin)
        return of_both_axes(ops.Mul(), b.where(b.emit(ops.Less(), sides, 0), 0, lengths) if is_paddle else lengths)

    gap = of_both_axes(ops.Max(), b.maximum(b.sub(low, other_high), b.sub(other_low, high)))
    sides = b.add(b.sub(b.minimum(high, other_high), b.maximum(low, other_low)), margin)
    shared = of_both_axes(ops.Mul(), sides if is_paddle else b.emit(ops.Relu(), sides))
    union = b.sub(b.add(area(b.sub(high, low)), area(b.sub(other_high, other_low))), shared)
    is_apart = b.emit(ops.Or(), b.emit(ops.Greater(), gap, 0), b.emit(ops.Equal(), shared, 0))
    return b.where(is_apart, 0, b.div(shared, union))


def _within(b: Builder, start: Value, end: Value, reach: Value) -> list[Value]:
    """Both ends of a stretch, held within `reach` of 0, and then how far along the stretch these lie."""
    held = [b.minimum(b.maximum(x, b.emit(ops.Neg(), reach)), reach) for x in (start, end)]
    length = b.sub(end, start)
    length = b.where(b.emit(ops.Equal(), length, 0), 1, length)
    return [*held, *(b.clip(b.div(b.sub(x, start), length), 0, 1) for x in held)]


def rotated_overlaps(b: Builder, frames: Value, boxes: Value) -> Value:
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


def kept_in_a_loop(
    b: Builder, boxes: Value, eligible: Value, limit: Value, overlap: Value, measure: Callable[[Value, Value], Value]
) -> Value:
    """For groups of boxes that are in falling order: 1 for each that is kept, and 0 for the others.

    Each round keeps the best box that is left in every group, and drops those that it overlaps.
    """

    def goes_on(carried: list[Value]) -> Value:
        is_any_left = b.emit(ops.Greater(), b.reduce(ops.Reduction.SUM, carried[1], [0, 1], keep=False), 0)
        return b.emit(ops.And(), b.emit(ops.Less(), carried[0], limit), is_any_left)

    def keep_one(carried: list[Value]) -> list[Value]:
        step, left, kept = carried
        best = b.emit(ops.ArgReduce(1), left)
        chosen = b.mul(b.cast(b.emit(ops.Equal(), best, b.arange(b.dim(left, 1))), left.dtype), left)
        is_dropped = b.emit(ops.Less(), overlap, measure(pick_in_rows(b, boxes, best), boxes))
        return [b.add(step, 1), b.where(is_dropped, 0, b.sub(left, chosen)), b.add(kept, chosen)]

    left = b.cast(eligible, boxes.dtype)
    return b.loop([b.constant(0, DType.INT64), left, b.mul(left, 0)], goes_on, keep_one)[2]
