"""Operators that move blocks between space and depth or batch."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnferry.ir import Array, Builder, Node, Value, ops
from nnferry.ir.block_shuffles import shuffle_axes
from nnferry.ir.queries import is_weight
from nnferry.passes.rules import rule

# How many elementwise operators may stand between a convolution and its DepthToSpace.
_MAX_DISTANCE = 6


def _dcr_channels(channels: object, block: int) -> Array | None:
    """For each channel in DCR order, its number in CRD order."""
    return np.arange(channels).reshape(-1, block * block).T.ravel() if isinstance(channels, int) else None


def _to_dcr(node: Node) -> tuple[ops.DepthToSpace, int, Array] | None:
    op = node.op_as(ops.DepthToSpace)
    axis = op.layout.channel_axis(4)
    order = _dcr_channels(node.inputs[0].shape[axis], op.block) if op.order is ops.BlockOrder.CRD else None
    return None if order is None else (replace(op, order=ops.BlockOrder.DCR), axis, order)


@rule(ops.DepthToSpace, description="DepthToSpace in DCR order, by permuting the convolution's weights", order=-20)
def permute_producing_weights(node: Node, b: Builder) -> Value | None:
    found = _to_dcr(node)
    reordered = found and _produced_in_order(b, node.inputs[0], *found[1:], _MAX_DISTANCE)
    return b.emit(found[0], reordered) if found and reordered else None


def _produced_in_order(b: Builder, value: Value, axis: int, order: Array, distance: int) -> Value | None:
    """`value` with its channels reordered at no cost at run time."""
    if is_weight(value):
        own_axis = axis - 4 + value.rank
        return value if own_axis < 0 or value.shape[own_axis] == 1 else _gathered_weights(b, value, own_axis, order)
    node = value.node
    if node is None or value.sole_user is None or distance == 0 or value.rank != 4 or value.shape[axis] != len(order):
        return None
    op = node.op
    if isinstance(op, ops.Filtering) and op.groups == 1 and op.layout.channel_axis(4) == axis:
        x, *weights = node.inputs
        operands = [x, *(_gathered_weights(b, w, 0, order) if is_weight(w) else None for w in weights)]
    elif isinstance(op, ops.Elementwise) or (isinstance(op, ops.Affine) and op.axis is None):
        operands = [_produced_in_order(b, x, axis, order, distance - 1) for x in node.inputs]
    else:
        return None
    return None if None in operands else b.emit(op, *filter(None, operands))


def _gathered_weights(b: Builder, weights: Value, axis: int, order: Array) -> Value | None:
    dequantized = weights.made_by(ops.Dequantize)
    if dequantized and dequantized[0].axis == axis and not dequantized[0].block:
        op, (integers, *parameters) = dequantized
        return b.emit(op, b.gather(integers, order, axis), *(b.gather(vector, order) for vector in parameters))
    gathered = b.gather(weights, order, axis)
    return gathered if is_weight(gathered) else None


@rule(ops.DepthToSpace, description="DepthToSpace in DCR order, by permuting the channels")
def permute_channels_before(node: Node, b: Builder) -> Value | None:
    found = _to_dcr(node)
    if found is None:
        return None
    op, axis, order = found
    x = node.inputs[0]
    return b.emit(op, x if len(order) == op.block**2 else b.gather(x, order, axis))


@rule(ops.SpaceToDepth, description="SpaceToDepth in DCR order, by permuting the channels")
def permute_channels_after(node: Node, b: Builder) -> Value | None:
    op = node.op_as(ops.SpaceToDepth)
    axis = op.layout.channel_axis(4)
    order = _dcr_channels(node.output.shape[axis], op.block) if op.order is ops.BlockOrder.CRD else None
    if order is None:
        return None
    deep = b.emit(replace(op, order=ops.BlockOrder.DCR), node.inputs[0])
    return deep if len(order) == op.block**2 else b.gather(deep, np.argsort(order), axis)


def rearranged(
    b: Builder, x: Value, before: Sequence[Sequence[str]], after: Sequence[Sequence[str]], blocks: dict[str, int]
) -> Value:
    """Split each axis into its factors, of which all but one are in `blocks`, and join them as in `after`."""
    sizes = {factor: b.constant(np.int64(size)) for factor, size in blocks.items()}
    for factors, size in zip(before, b.dims(x)):
        (rest,) = (factor for factor in factors if factor not in blocks)
        divisor = math.prod(blocks.get(factor, 1) for factor in factors)
        sizes[rest] = size if divisor == 1 else b.div(size, divisor)
    split = [factor for factors in before for factor in factors]
    parts = b.reshape(x, [sizes[factor] for factor in split])
    moved = b.transpose(parts, (split.index(factor) for factors in after for factor in factors))
    return b.reshape(moved, [functools.reduce(b.mul, (sizes[factor] for factor in factors)) for factors in after])


def _expanded(node: Node, b: Builder) -> Value:
    assert isinstance(node.op, ops.DepthToSpace | ops.SpaceToDepth)
    return rearranged(b, node.inputs[0], *shuffle_axes(node.op), dict.fromkeys("ij", node.op.block))


@rule(ops.DepthToSpace, description="DepthToSpace as Reshape, Transpose, Reshape", order=5)
def expand_depth_to_space(node: Node, b: Builder) -> Value:
    return _expanded(node, b)


@rule(ops.SpaceToDepth, description="SpaceToDepth as Reshape, Transpose, Reshape", order=5)
def expand_space_to_depth(node: Node, b: Builder) -> Value:
    return _expanded(node, b)


def _batch_axes(
    op: ops.SpaceToBatch | ops.BatchToSpace,
) -> tuple[Sequence[Sequence[str]], Sequence[Sequence[str]], dict[str, int]]:
    """The factors of each axis with the blocks in space and in the batch, and the blocks' sizes."""
    blocks = {f"block {axis}": size for axis, size in enumerate(op.blocks)}
    wide = op.layout.join(["batch"], ["channels"], ([f"count of {block}", block] for block in blocks))
    deep = op.layout.join([*blocks, "batch"], ["channels"], ([f"count of {block}"] for block in blocks))
    return wide, deep, blocks


@rule(ops.SpaceToBatch, description="SpaceToBatch as Pad, Reshape, Transpose, Reshape")
def expand_space_to_batch(node: Node, b: Builder) -> Value:
    op = node.op_as(ops.SpaceToBatch)
    before, after = zip(*op.layout.join((0, 0), (0, 0), op.pads))
    return rearranged(b, b.pad(node.inputs[0], before, after), *_batch_axes(op))


@rule(ops.BatchToSpace, description="BatchToSpace as Reshape, Transpose, Reshape, Slice")
def expand_batch_to_space(node: Node, b: Builder) -> Value:
    op = node.op_as(ops.BatchToSpace)
    wide, deep, blocks = _batch_axes(op)
    whole = rearranged(b, node.inputs[0], deep, wide, blocks)
    crops = {axis: crop for axis, crop in zip(op.layout.spatial_axes(whole.rank), op.crops) if any(crop)}
    starts, stops = [start for start, _ in crops.values()], [-end or ops.END for _, end in crops.values()]
    return b.slice(whole, list(crops), starts, stops)
