"""Folds what stands beside a convolution or a fully connected layer into it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnferry.executor.folding import MAX_WIDENED
from nnferry.ir import Builder, DType, Node, Value, ops
from nnferry.ir.queries import is_filled_with, is_half, is_weight, layer_channel_axis
from nnferry.ir.types import axis_after_reshape
from nnferry.passes.affine import Step, by_channel, constant_step
from nnferry.passes.rules import rule


def _can_rescale(weights: Value) -> bool:
    """Compressed weights would have to grow, and shared ones to be copied."""
    size = weights.type.size
    is_private = len(weights.uses) == 1 or (isinstance(size, int) and size <= MAX_WIDENED)
    return weights.is_constant and not is_half(weights) and weights.dtype is not DType.FLOAT16 and is_private


@rule(ops.MatMul)
def product_with_weights_to_linear(node: Node, b: Builder) -> Value | None:
    (x, matrix), op = node.inputs, node.op_as(ops.MatMul)
    if op.transpose_a or matrix.rank != 2 or not x.type.is_float or not is_weight(matrix):
        return None
    weights = matrix if op.transpose_b else b.transpose(matrix, (1, 0))
    return b.emit(ops.Linear(), x, weights) if is_weight(weights) else None


@rule(ops.Add, ops.Sub, ops.Mul, ops.Div, description="scale or shift folded into the layer before it")
def fold_into_producer(node: Node, b: Builder) -> Value | None:
    """Also across a Reshape that leaves the channels an axis of their own."""
    step = constant_step(node)
    if step is None or not step.x.sole_user:
        return None
    reshaped = step.x.made_by(ops.Reshape)
    y = reshaped[1][0] if reshaped else step.x
    layer = y.node
    if layer is None or not y.sole_user or not isinstance(layer.op, ops.Filtering | ops.Linear):
        return None
    axis = (
        axis_after_reshape(y.shape, layer_channel_axis(layer), step.x.shape) if reshaped else layer_channel_axis(layer)
    )
    vector = None if axis is None else by_channel(b, step, axis)
    folded = vector and _with_step(b, layer, step, vector)
    return b.reshape(folded, reshaped[1][1]) if folded and reshaped else folded


def _with_step(b: Builder, layer: Node, step: Step, vector: Value) -> Value | None:
    """The layer with the step in its weights and bias. `vector` holds the step's constant for each channel."""
    x, weights, *bias = layer.inputs
    if not all(value.is_constant for value in bias):
        return None
    if not step.scales:
        if not bias and isinstance(step.op, ops.Add):
            return b.emit(layer.op, x, weights, vector)
        if not vector.is_constant or x.dtype is DType.FLOAT16:
            return None
        shifted = b.emit(step.op, bias[0] if bias else 0, vector)
        return b.emit(layer.op, x, weights, shifted) if shifted.is_constant else None
    if not _can_rescale(weights) or not vector.is_constant:
        return None
    scaled = [b.emit(step.op, value, b.along(vector, 0, value.rank)) for value in (weights, *bias)]
    return b.emit(layer.op, x, *scaled) if all(value.is_constant for value in scaled) else None


@rule(ops.Conv, description="scale or shift folded into the convolution after it")
def fold_into_consumer(node: Node, b: Builder) -> Value | None:
    (x, filters, *bias), op = node.inputs, node.op_as(ops.Conv)
    step = constant_step(x.node) if x.node and x.sole_user else None
    if step is None or not _can_rescale(filters) or not all(value.is_constant for value in bias):
        return None
    vector = by_channel(b, step, layer_channel_axis(node))
    if vector is None or not vector.is_constant:
        return None
    # The constant that each filter meets at each of its input channels.
    outputs, depth, _ = op.layout.split(filters.type.static_shape)
    met = np.repeat(vector.array().reshape(op.groups, depth), outputs // op.groups, axis=0)
    constants = b.constant(met.reshape(op.layout.join(outputs, depth, (1,) * op.window.rank)))
    if step.scales:
        return b.emit(op, step.x, b.emit(step.op, filters, constants), *bias)
    pads = op.window.explicit_pads(op.layout.split(x.shape)[2])
    if pads is None or np.any(pads) or op.window.rounding is ops.Rounding.CEIL:
        return None  # the padding is not shifted
    shift = b.reduce(ops.Reduction.SUM, b.mul(filters, constants), range(1, filters.rank), keep=False)
    return b.emit(op, step.x, filters, b.emit(step.op, bias[0] if bias else 0, shift))


@rule(ops.Conv)
def fold_channel_order(node: Node, b: Builder) -> Value | None:
    """Reorder the filters' input channels, and not the input's."""
    (x, filters, *bias), op, axis = node.inputs, node.op_as(ops.Conv), layer_channel_axis(node)
    gathered = x.made_by(ops.Gather)
    if not gathered or gathered[0].axis != axis or op.groups != 1 or not is_weight(filters):
        return None
    source, picks = gathered[1]
    if not picks.is_constant or picks.shape != (source.shape[axis],):
        return None
    back = np.argsort(picks.array())
    if not np.array_equal(picks.array()[back], np.arange(len(back))):
        return None
    reordered = b.gather(filters, back, axis)
    return b.emit(op, source, reordered, *bias) if is_weight(reordered) else None


@rule(ops.Conv, description="zero Pad folded into the convolution")
def fold_zero_pad(node: Node, b: Builder) -> Value | None:
    (x, *weights), op = node.inputs, node.op_as(ops.Conv)
    padded = x.made_by(ops.Pad)
    if not padded or padded[0].mode is not ops.PadMode.CONSTANT:
        return None
    source, before, after, fill = padded[1]
    window = op.window.floored(op.layout.split(x.shape)[2])
    if window is None or not (before.type.integers and after.type.integers and is_filled_with(fill, 0)):
        return None
    batch, channels, spatial = op.layout.split(list(zip(before.type.integers, after.type.integers)))
    if batch != (0, 0) or channels != (0, 0):
        return None
    pads = tuple((a + c, d + e) for (a, d), (c, e) in zip(window.pads, spatial))
    return b.emit(replace(op, window=replace(window, pads=pads)), source, *weights)


@rule(ops.BatchToSpace, description="SpaceToBatch, Conv, BatchToSpace as a dilated convolution")
def raise_dilation(node: Node, b: Builder) -> Value | None:
    (y,), back = node.inputs, node.op_as(ops.BatchToSpace)
    convolved = y.made_by(ops.Conv)
    spread = convolved[1][0].made_by(ops.SpaceToBatch) if convolved else None
    if not convolved or not spread or not y.sole_user:
        return None
    (conv, (_, *weights)), (forth, (x,)) = convolved, spread
    if conv.window != ops.Window.of(conv.window.kernel) or forth.blocks != back.blocks:
        return None
    pads = [(a - c, d - e) for (a, d), (c, e) in zip(forth.pads, back.crops)]
    if not conv.layout is forth.layout is back.layout or np.min(pads) < 0:
        return None
    return b.emit(replace(conv, window=ops.Window.of(conv.window.kernel, None, back.blocks, pads)), x, *weights)
