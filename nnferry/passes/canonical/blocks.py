"""Recognises the operators that exporters write as constant shapes, so that they work at any size."""

from __future__ import annotations

import itertools
from dataclasses import replace

from nnferry.ir import Builder, Layout, Node, Perm, Shape, Value, ops
from nnferry.ir.block_shuffles import shuffle_of
from nnferry.passes.rules import rule


def _raised(node: Node, b: Builder, kind: type[ops.DepthToSpace | ops.SpaceToDepth]) -> Value | None:
    transposed = node.inputs[0].made_by(ops.Transpose)
    split = transposed[1][0].made_by(ops.Reshape) if transposed else None
    if not transposed or not split or split[1][0].rank != 4 or node.output.rank != 4:
        return None
    x, parts = split[1][0], transposed[1][0].shape
    found = _without_unit_axes(parts, transposed[0].perm)
    blocks = sorted({size for size in parts if isinstance(size, int) and size > 1 and parts.count(size) > 1})
    for layout, block, order in itertools.product(Layout, blocks, ops.BlockOrder):
        op = kind(layout, block, order)
        split_shape, perm, result = shuffle_of(op, x.shape)
        if result == node.output.shape and _without_unit_axes(split_shape, perm) == found:
            return b.emit(op, x)
    return None


def _without_unit_axes(shape: Shape, perm: Perm) -> tuple[Shape, Perm]:
    kept = [axis for axis, size in enumerate(shape) if size != 1]
    return tuple(shape[axis] for axis in kept), tuple(kept.index(axis) for axis in perm if axis in kept)


@rule(ops.Reshape, description="Reshape, Transpose, Reshape as DepthToSpace", order=-1)
def raise_depth_to_space(node: Node, b: Builder) -> Value | None:
    return _raised(node, b, ops.DepthToSpace)


@rule(ops.Reshape, description="Reshape, Transpose, Reshape as SpaceToDepth", order=-1)
def raise_space_to_depth(node: Node, b: Builder) -> Value | None:
    return _raised(node, b, ops.SpaceToDepth)


def whole_scales(node: Node) -> tuple[float, ...] | None:
    """A Resize's scales, if each axis grows by a whole number."""
    op, scales = node.op_as(ops.Resize), []
    for axis in op.axes:
        before, after = node.inputs[0].shape[axis], node.output.shape[axis]
        scale = after // before if before != 0 else 0
        if not isinstance(scale, int) or scale < 1 or scale * before != after:
            return None
        scales.append(float(scale))
    return tuple(scales) if op.scales in (None, tuple(scales)) else None


@rule(ops.Resize)
def resize_by_scale(node: Node, b: Builder) -> Value | None:
    """Sizes that are whole multiples of the input's are scales."""
    op, (x, *sizes) = node.op_as(ops.Resize), node.inputs
    scales = whole_scales(node) if sizes and op.crop is None else None
    return None if scales is None else b.emit(replace(op, scales=scales), x)
