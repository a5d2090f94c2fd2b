"""Finds the node whose constants were written for another size of the inputs.

Such a graph may still run at the new size, and compute nonsense. So the graph at the new size is held against the same
graph at its own: what grows must end up in an axis that grows with it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from fractions import Fraction
from typing import TypeAlias

from nnferry.ir import Graph, Node, Value, ops
from nnferry.ir.graph import dependencies

# An axis may hold several of the inputs' axes, flattened. This is the strides that one of those spans within it.
_Span: TypeAlias = tuple[Fraction, Fraction]
_Spans: TypeAlias = dict[int, list[_Span]]  # by axis, for the axes that change


def fixed_node(own: Graph, resized: Graph) -> Node | None:
    """A node that does not follow the change of size, if there is one."""
    nodes, twins = dict(_keyed(own)), dict(_keyed(resized))
    # A Resize or Slice that does nothing at one of the two sizes is in the other graph only.
    for key, node in (nodes | twins).items():
        is_lone = (key in nodes) != (key in twins) and node.inputs[0].type.is_float
        if is_lone and (isinstance(node.op, ops.Slice) or _is_inner_resize(node)):
            return node
    spans = {old: _whole_axes(old, new) for old, new in zip(own.inputs, resized.inputs) if old.type.is_static}
    partners = dict(zip(own.inputs, resized.inputs))
    for key, node in nodes.items():
        twin = twins.get(key)
        values = (*node.inputs[:1], *node.outputs)
        if twin is None or not all(value.type.is_static and value.type.is_known for value in values):
            continue
        partners.update(zip((*node.inputs[:1], *node.outputs), (*twin.inputs[:1], *twin.outputs)))
        changing = spans.get(node.inputs[0]) or _whole_axes(node.inputs[0], twin.inputs[0])
        if isinstance(node.op, ops.Reshape) and changing:
            moved = _reshaped(node, twin, changing)
            if moved is None and node.inputs[1].type.contents == twin.inputs[1].type.contents:
                return node
            spans[node.output] = moved or _whole_axes(node.output, twin.output)
        elif changing and _keeps_its_size(node, twin, changing):
            return node
        else:
            spans.update((y, _inherited(node, y, spans, partners)) for y in node.outputs)
    return None


def _keyed(graph: Graph) -> Iterator[tuple[Hashable, Node]]:
    """Keys that are the same for a node in two imports of one file."""
    seen: Counter[Hashable] = Counter()
    for node in graph.nodes():
        kind = node.label, node.op.name
        seen[kind] += 1
        yield (kind, seen[kind]), node


def _whole_axes(old: Value, new: Value) -> _Spans:
    pairs = enumerate(zip(old.type.static_shape, new.shape))
    return {axis: [(Fraction(1), Fraction(size))] for axis, (size, other) in pairs if size != other}


def _inherited(node: Node, result: Value, spans: dict[Value, _Spans], partners: dict[Value, Value]) -> _Spans:
    """An axis that changes just as an operand's does is that axis."""
    known = {
        (x.shape[axis], partners[x].shape[axis]): found for x in node.inputs for axis, found in spans.get(x, {}).items()
    }
    changes = _whole_axes(result, partners[result]).items()
    return {axis: known.get((result.shape[axis], partners[result].shape[axis]), whole) for axis, whole in changes}


def _reshaped(node: Node, twin: Node, changing: _Spans) -> _Spans | None:
    """Where the Reshape puts what changes. None if that is into axes that keep their sizes."""
    before, after = node.inputs[0].type.static_shape, node.output.type.static_shape
    if 0 in before:
        return {}
    extents = [(math.prod(after[axis + 1 :]), math.prod(after[axis:])) for axis in range(len(after))]
    grown, moved = _whole_axes(node.output, twin.output), _Spans()
    for axis, found in changing.items():
        stride = math.prod(before[axis + 1 :])
        for low, high in ((low * stride, high * stride) for low, high in found):
            if low < high:
                places = [n for n, (a, b) in enumerate(extents) if a < high and low < b and a < b]
            else:  # an axis of 1 takes no room: a batch stays the batch, and any other joins a neighbour
                touching = [n for n, (a, b) in enumerate(extents) if a <= low <= b]
                is_batch = axis == 0 and len(before) > 1 and low == math.prod(before)
                has_batch = len(after) > 1 and after[0] == 1
                places = [n for n in touching if (n == 0) == is_batch] if has_batch else touching
            place = next((n for n in places if n in grown), None)
            if place is None:
                return None
            a, b = map(Fraction, extents[place])
            moved.setdefault(place, []).append((max(low, a) / a, min(high, b) / a))
    return moved


def _keeps_its_size(node: Node, twin: Node, changing: _Spans) -> bool:
    op, x = node.op, node.inputs[0]
    stuck = [
        axis for axis in changing if node.outputs[0].shape[axis : axis + 1] == twin.outputs[0].shape[axis : axis + 1]
    ]
    if isinstance(op, ops.Slice):  # where it took most of an axis, it was meant to reach the far end
        old, new = (dict(zip(n.op_as(ops.Slice).axes, n.inputs[2].type.integers or ())) for n in (node, twin))
        sizes, taken, steps = x.type.static_shape, node.output.type.static_shape, dict(zip(op.axes, op.steps))
        fixed = [n for n in changing if n in new and 0 < new[n] == old.get(n, sizes[n]) <= sizes[n]]
        return any(2 * taken[n] * abs(steps.get(n, 1)) > sizes[n] for n in fixed)
    if isinstance(op, ops.Pool):  # it was a global pool
        before, after = (op.layout.split(each.outputs[0].shape)[2] for each in (node, twin))
        return op.window.kernel == op.layout.split(x.shape)[2] and math.prod(before) == 1 and after != before
    return bool(stuck) and (isinstance(op, ops.ConvTranspose) or _is_inner_resize(node))


def _is_inner_resize(node: Node) -> bool:
    """One before any layer brings a picture of any size to the model's own."""
    before = dependencies(node.inputs[:1]) if isinstance(node.op, ops.Resize) else []
    return any(isinstance(each.op, ops.Filtering | ops.Linear) for each in before)
