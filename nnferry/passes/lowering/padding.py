"""Pad in every mode, from slices or by a Gather."""

from __future__ import annotations

from nnferry.ir import Builder, Node, Value, ops
from nnferry.ir.builder import Size
from nnferry.passes.lowering.support import SLOWER
from nnferry.passes.rules import rule

# Up to this width a border is joined from single rows, which needs no negative step.
_MAX_ROWS = 4


def _amounts(node: Node, b: Builder) -> list[tuple[int, Size, Size]]:
    """Each padded axis, with the amounts before and after it."""
    sides = zip(b.elements(node.inputs[1]), b.elements(node.inputs[2]))
    return [(axis, before, after) for axis, (before, after) in enumerate(sides) if (before, after) != (0, 0)]


@rule(ops.Pad)
def single_edge_as_mirror(node: Node, b: Builder) -> Value | None:
    """By one element, repeating the edge and mirroring it are the same."""
    twins = {ops.PadMode.EDGE: ops.PadMode.SYMMETRIC, ops.PadMode.SYMMETRIC: ops.PadMode.EDGE}
    twin = twins.get(node.op_as(ops.Pad).mode)
    if twin is None or not all(side.is_constant and (side.array() <= 1).all() for side in node.inputs[1:3]):
        return None
    return b.emit(ops.Pad(twin), *node.inputs)


@rule(ops.Pad, description="Pad as a Concat with its fill", order=SLOWER)
def fill_by_concat(node: Node, b: Builder) -> Value | None:
    x, *_, fill = node.inputs
    if node.op_as(ops.Pad).mode is not ops.PadMode.CONSTANT:
        return None
    for axis, before, after in _amounts(node, b):
        sizes = b.sizes(x)
        first, last = (
            [b.expand(fill, [*sizes[:axis], amount, *sizes[axis + 1 :]])] if amount != 0 else []
            for amount in (before, after)
        )
        x = b.concat([*first, x, *last], axis)
    return x


@rule(ops.Pad, description="Pad as slices and a Concat", order=1)
def border_by_slices(node: Node, b: Builder) -> Value | None:
    mode, x = node.op_as(ops.Pad).mode, node.inputs[0]
    if mode is ops.PadMode.CONSTANT:
        return None
    for axis, before, after in _amounts(node, b):
        size = x.shape[axis]
        if not (isinstance(before, int) and isinstance(after, int)):
            return None
        if isinstance(size, int):
            is_inside = mode is ops.PadMode.EDGE or max(before, after) <= size - (mode is ops.PadMode.REFLECT)
        else:
            is_inside = mode is not ops.PadMode.WRAP  # which may go round more than once
        if not is_inside:
            return None
        x = b.concat([*_border(b, x, axis, mode, before, 0), x, *_border(b, x, axis, mode, after, -1)], axis)
    return x


def _border(b: Builder, x: Value, axis: int, mode: ops.PadMode, amount: int, edge: int) -> list[Value]:
    """The parts that extend x past its first (0) or its last (-1) row."""

    def rows(start: int, count: int) -> Value:
        return b.cut(x, axis, start, start + count or ops.END)

    if amount == 0:
        return []
    if mode is ops.PadMode.WRAP:
        return [rows(0 if edge else -amount, amount)]
    if mode is ops.PadMode.EDGE:
        if amount <= _MAX_ROWS:
            return [rows(edge, 1)] * amount
        return [b.emit(ops.Tile(), rows(edge, 1), b.vector([amount if n == axis else 1 for n in range(x.rank)]))]
    skipped = int(mode is ops.PadMode.REFLECT)
    start = -amount - skipped if edge else skipped
    if amount <= _MAX_ROWS:
        return [rows(start + n, 1) for n in reversed(range(amount))]
    return [b.emit(ops.Reverse((axis,)), rows(start, amount))]


@rule(ops.Pad, description="Pad as a Gather", order=SLOWER)
def border_by_gather(node: Node, b: Builder) -> Value | None:
    mode, x = node.op_as(ops.Pad).mode, node.inputs[0]
    if mode is ops.PadMode.CONSTANT:
        return None
    for axis, before, after in _amounts(node, b):
        size = b.size(x, axis)
        places = b.sub(b.arange(b.plus(b.plus(size, before), after)), before)
        x = b.gather(x, _folded_inside(b, places, b.scalar(size), mode), axis)
    return x


def _folded_inside(b: Builder, places: Value, size: Value, mode: ops.PadMode) -> Value:
    if mode is ops.PadMode.EDGE:
        return b.minimum(b.maximum(places, 0), b.sub(size, 1))
    if mode is ops.PadMode.WRAP:
        return b.emit(ops.Mod(), places, size)
    period = b.mul(size, 2) if mode is ops.PadMode.SYMMETRIC else b.maximum(b.mul(b.sub(size, 1), 2), 1)
    phase = b.emit(ops.Mod(), places, period)
    return b.minimum(phase, b.sub(b.sub(period, int(mode is ops.PadMode.SYMMETRIC)), phase))
