"""Runs an operator in the other layout. The transposes around it are cancelled later, over the whole graph."""

from __future__ import annotations

from nnferry.ir import Builder, Layout, Node, Value, ops
from nnferry.ir.op import Spatial
from nnferry.passes.permuting import between_transposes
from nnferry.passes.rules import rule


def _switched(node: Node, b: Builder) -> list[Value] | None:
    layout = node.op_as(Spatial).layout
    return between_transposes(b, node, layout.perm_to(layout.other, node.inputs[0].rank))


@rule(Spatial, order=-10, is_final=True)
def switch_layout(node: Node, b: Builder) -> list[Value] | None:
    return None if isinstance(node.op, ops.Filtering | ops.Pool) else _switched(node, b)


@rule(ops.Filtering, ops.Pool, order=-10)
def switch_layout_and_go_on(node: Node, b: Builder) -> list[Value] | None:
    """A target's own lowerings of these expect its layout. Other operators are better lowered as they stand."""
    return _switched(node, b)


def _moved(node: Node, b: Builder, layout: Layout) -> list[Value] | None:
    """Bring the axes that a Resize or Pad changes to where `layout` has its spatial axes."""
    x = node.inputs[0]
    if isinstance(node.op, ops.Resize):
        changed = set(node.op.axes)
    else:
        changed = {axis for axis in range(x.rank) if x.shape[axis] != node.output.shape[axis]}
    if x.rank < 3 or changed <= set(layout.spatial_axes(x.rank)) or len(changed) > x.rank - 2:
        return None
    if changed <= set(layout.other.spatial_axes(x.rank)):
        return between_transposes(b, node, layout.other.perm_to(layout, x.rank))
    batch, channels = [axis for axis in range(x.rank) if axis not in changed][:2]
    return between_transposes(b, node, layout.join(batch, channels, sorted(set(range(x.rank)) - {batch, channels})))


@rule(ops.Resize, ops.Pad, order=-10)
def with_channels_last(node: Node, b: Builder) -> list[Value] | None:
    return _moved(node, b, Layout.CHANNELS_LAST)


@rule(ops.Resize, ops.Pad, order=-10)
def with_channels_first(node: Node, b: Builder) -> list[Value] | None:
    return _moved(node, b, Layout.CHANNELS_FIRST)
