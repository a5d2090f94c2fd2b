"""Chains of reshapes and transposes."""

from __future__ import annotations

from nnferry.ir import Builder, DType, Node, Op, TensorType, Value, ops
from nnferry.ir.builder import sizes_for_reshape
from nnferry.ir.types import permute
from nnferry.passes.permuting import axis_groups, only_moves_unit_axes
from nnferry.passes.rules import rule


@rule(Op, order=-100)
def fold_constants(node: Node, b: Builder) -> list[Value] | None:
    """Earlier rewrites may have made a node's operands constant, or the sizes that it reads known."""
    if not node.outputs or node.op.regions or isinstance(node.op, ops.Opaque | ops.Dequantize):
        return None
    first = node.inputs[0]
    is_constant = first.is_constant and all(value.is_constant for value in node.inputs)
    is_shape_arithmetic = first.type.contents is not None or isinstance(node.op, ops.ShapeOf)
    if not (is_constant or (is_shape_arithmetic and node.outputs[0].type.can_hold_contents)):
        return None
    if not is_constant and len(node.outputs) == 1:
        known = node.op.infer(*node.input_types)  # which costs far less than building the node again
        if isinstance(known, TensorType) and known.integers is None and known.size != 0:
            return None
    results = b.emit_all(node.op, *node.inputs)
    return results if all(value.is_constant for value in results) else None


@rule(ops.Transpose)
def merge_transposes(node: Node, b: Builder) -> Value | None:
    (x,), perm = node.inputs, node.op_as(ops.Transpose).perm
    if inner := x.made_by(ops.Transpose):
        return b.transpose(inner[1][0], permute(inner[0].perm, perm))
    return x if perm == tuple(range(x.rank)) else None


@rule(ops.ShapeOf)
def shape_before_transpose(node: Node, b: Builder) -> Value | None:
    inner = node.inputs[0].made_by(ops.Transpose)
    return b.gather(b.shape(inner[1][0]), inner[0].perm) if inner else None


@rule(ops.Reshape, ops.Squeeze, ops.Unsqueeze)
def simplify_reshape(node: Node, b: Builder) -> Value | None:
    """Start from the first tensor with the same order of elements, and use constant sizes where they do."""
    x = start = node.inputs[0]
    while start.node is not None and _keeps_order(start.node):
        start = start.node.inputs[0]
    if node.output.shape == start.shape:
        return start
    is_reshape = isinstance(node.op, ops.Reshape)
    if not (is_reshape and node.inputs[1].is_constant) and (sizes := sizes_for_reshape(node.output.shape)):
        return b.reshape(start, sizes)
    return b.reshape(start, node.inputs[1]) if is_reshape and start is not x else None


def _keeps_order(node: Node) -> bool:
    if isinstance(node.op, ops.Transpose):
        return only_moves_unit_axes(node.inputs[0].shape, node.op.perm)
    return isinstance(node.op, ops.Reshape | ops.Squeeze | ops.Unsqueeze)


@rule(ops.Reduce)
def reduce_before_merging_axes(node: Node, b: Builder) -> Value | None:
    """Reducing axes that a Reshape merged is reducing them as they were, where the layout is still known."""
    (merged,), op = node.inputs, node.op_as(ops.Reduce)
    reshaped = merged.made_by(ops.Reshape)
    sizes = sizes_for_reshape(node.output.shape)
    if not reshaped or sizes is None or reshaped[1][0].rank > max(merged.rank, 4):
        return None
    x = reshaped[1][0]
    axes: list[int] = []
    for old, new in axis_groups(x.shape, merged.shape) or ():
        solid = {axis for axis in new if merged.shape[axis] != 1}
        if solid & set(op.axes):
            if len(solid) > 1:
                return None
            axes += [axis for axis in old if x.shape[axis] != 1]
    return b.reshape(b.reduce(op.kind, x, axes), sizes) if len(axes) > len(op.axes) else None


@rule(ops.Gather)
def gather_from_gathered_sizes(node: Node, b: Builder) -> Value | None:
    """Picking sizes out of a reordered shape is picking them out of the shape."""
    sizes, picks = node.inputs
    inner = sizes.made_by(ops.Gather)
    if not inner or sizes.rank != 1 or not picks.is_constant or not inner[1][1].is_constant or inner[1][0].rank != 1:
        return None
    return b.gather(inner[1][0], inner[1][1].array()[picks.array()])


@rule(ops.Gather)
def gather_from_joined_sizes(node: Node, b: Builder) -> Value | None:
    """Picking from sizes that were joined one by one is joining those that are picked."""
    sizes, picks = node.inputs
    joined = sizes.made_by(ops.Concat)
    if not joined or sizes.dtype is not DType.INT64 or sizes.rank != 1 or picks.rank != 1 or not picks.is_constant:
        return None
    if not picks.type.size or not sizes.type.can_hold_contents:
        return None
    if not all(part.is_constant or part.shape == (1,) for part in joined[1]):
        return None
    items = [item for part in joined[1] for item in (part.array().tolist() if part.is_constant else [part])]
    return b.vector([items[n] for n in picks.array()])
