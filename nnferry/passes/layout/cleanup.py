"""Puts the transposes that remain where they cost least. Runs once the regions are settled."""

from __future__ import annotations

from dataclasses import replace

from nnferry.ir import Builder, Node, Value, ops
from nnferry.ir.builder import sizes_for_reshape
from nnferry.ir.queries import is_weight
from nnferry.ir.types import fixed, inverse, permute
from nnferry.passes.permuting import between_transposes, only_moves_unit_axes
from nnferry.passes.rules import rule


@rule(ops.Unary, ops.Quantize)
def sink_past_activation(node: Node, b: Builder) -> list[Value] | None:
    """An activation or Quantize belongs next to its operator, where it can fuse."""
    x = node.inputs[0]
    transposed = x.made_by(ops.Transpose)
    if transposed is None or x.sole_user is None or transposed[1][0].node is None:
        return None
    return between_transposes(b, node, inverse(transposed[0].perm))


@rule(ops.Transpose)
def transpose_integers(node: Node, b: Builder) -> Value | None:
    """Likewise, Dequantize belongs next to its user."""
    (x,), perm = node.inputs, node.op_as(ops.Transpose).perm
    dequantized = x.made_by(ops.Dequantize)
    if dequantized is None or dequantized[0].block or x.sole_user is None:
        return None
    op, (integers, *parameters) = dequantized
    moved = op if op.axis is None else replace(op, axis=perm.index(op.axis))
    return b.emit(moved, b.transpose(integers, perm), *parameters)


@rule(ops.Linear)
def transpose_into_weights(node: Node, b: Builder) -> Value | None:
    """Transpose, flatten, Linear: reorder the weights' columns instead."""
    flat, weights, *bias = node.inputs
    flattened = flat.made_by(ops.Reshape)
    transposed = flattened[1][0].made_by(ops.Transpose) if flattened else None
    if not flattened or not transposed or flat.sole_user is None or not is_weight(weights):
        return None
    (moved, sizes), perm, (x,) = flattened[1], transposed[0].perm, transposed[1]
    kept = next((n for n in range(x.rank) if x.type.with_shape(moved.shape[n:]).size == flat.shape[-1]), None)
    if kept is None or perm[:kept] != tuple(range(kept)) or not all(isinstance(n, int) for n in moved.shape[kept:]):
        return None
    outputs, inputs = weights.type.static_shape
    columns = b.reshape(weights, [outputs, *fixed(moved.shape[kept:])])
    back = (0, *(axis - kept + 1 for axis in inverse(perm)[kept:]))
    reordered = b.reshape(b.transpose(columns, back), [outputs, inputs])
    return b.emit(node.op, b.reshape(x, sizes), reordered, *bias) if is_weight(reordered) else None


@rule(ops.Transpose, order=1)
def unit_transpose_to_reshape(node: Node, b: Builder) -> Value | None:
    (x,), perm = node.inputs, node.op_as(ops.Transpose).perm
    if not only_moves_unit_axes(x.shape, perm):
        return None
    if (sizes := sizes_for_reshape(permute(x.shape, perm))) is not None:
        return b.reshape(x, sizes)
    added = x.made_by(ops.Unsqueeze)  # with several free sizes, there is no constant shape
    if not added or (kept := [axis for axis in perm if axis not in added[0].axes]) != sorted(kept):
        return None
    return b.unsqueeze(added[1][0], [perm.index(axis) for axis in added[0].axes])
