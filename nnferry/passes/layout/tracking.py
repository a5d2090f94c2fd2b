"""Finds a tensor's channel axis from how the graph uses it, never from its sizes."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from nnferry.ir import Layout, Node, Perm, Value, ops
from nnferry.ir.op import Follows, Spatial
from nnferry.ir.types import inverse, permute


def channel_axis(value: Value) -> int | None:
    """The axis of `value` that the nearest convolution, pool or the like takes for channels."""
    if value.rank < 3:
        return None
    # With each value reached goes, for each of its axes, the axis of `value` that it is.
    pending = deque([(value, tuple(range(value.rank)))])
    seen = {value}
    while pending:
        current, axes = pending.popleft()
        for node in (*([current.node] if current.node else []), *current.users):
            layout = _layout_of(node, current)
            if layout is not None:
                return axes[layout.channel_axis(current.rank)]
            for neighbour, perm in _same_axes(node, current):
                if neighbour not in seen:
                    seen.add(neighbour)
                    pending.append((neighbour, permute(axes, perm)))
    return None


def layout_of(value: Value) -> Layout | None:
    axis = channel_axis(value)
    return next((layout for layout in Layout if axis is not None and layout.channel_axis(value.rank) == axis), None)


def _layout_of(node: Node, value: Value) -> Layout | None:
    op = node.op.op if isinstance(node.op, ops.Fused) else node.op
    if value.node is not node and value is not node.inputs[0]:
        return None
    if isinstance(op, Spatial):
        return op.layout
    if isinstance(op, ops.Resize) and value.rank > 3:
        return next((layout for layout in Layout if sorted(op.axes) == list(layout.spatial_axes(value.rank))), None)
    return None


def _same_axes(node: Node, value: Value) -> Iterator[tuple[Value, Perm]]:
    """The node's tensors whose axes are those of `value`, each with its order of them."""
    identity = tuple(range(value.rank))
    if isinstance(node.op, ops.Transpose):
        is_result = value.node is node
        yield (node.inputs[0], inverse(node.op.perm)) if is_result else (node.output, node.op.perm)
        return
    if not node.outputs or node.outputs[0].rank != value.rank:
        return
    permuted = node.op.permuted(identity, node.input_types)
    if permuted is not None:
        operands = [x for x, follows in zip(node.inputs, permuted.operands) if follows is Follows.AXES]
        if value.node is node or value in operands:
            yield from ((x, identity) for x in (*operands, *node.outputs) if x.rank == value.rank and not x.is_constant)
