"""Copies by slices and concatenations, which XNNPACK runs many times faster than the kernels that they replace."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnferry.exporters.convolutions import absorbed_doubling
from nnferry.exporters.resizing import repetitions
from nnferry.exporters.tflite.conditions import F32, I8, U8
from nnferry.exporters.tflite.operators.quantized import float_form
from nnferry.exporters.tflite.parameters import affine_parameters
from nnferry.exporters.tflite.subgraph import constant_sizes
from nnferry.ir import Builder, Layout, Node, Value, ops
from nnferry.ir.dims import product
from nnferry.ir.types import broadcast
from nnferry.passes.rules import rule

# XNNPACK takes no more operands in one concatenation.
MAX_JOINED = 5
_MAX_MIRRORED = 8
# From here on, the built-in nearest resize copies whole pixels as fast.
_MANY_BYTES = 256
_FEW_CHANNELS, _MANY_ELEMENTS = 8, 2**13


def _joined(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    while len(parts) > MAX_JOINED:
        parts = [b.concat(parts[start : start + MAX_JOINED], axis) for start in range(0, len(parts), MAX_JOINED)]
    return b.concat(parts, axis)


def _copying_form(node: Node) -> Node | None:
    """The node, if XNNPACK can move its elements. For an integer kernel, a detached node with the same operator."""
    x = node.inputs[0]
    if not isinstance(node.op, ops.Fused):
        return node if x.dtype is F32 else None
    parameters = node.op.inputs[0]
    if x.dtype not in (I8, U8) or node.op.outputs != (parameters,) or x.node is None:
        return None
    # Plain copies take their parameters from the operand's producer.
    if isinstance(x.node.op, ops.Fused):
        is_declared = x.node.op.outputs[x.node.outputs.index(x)] == parameters
    else:
        is_declared = isinstance(x.node.op, ops.Quantize) and affine_parameters(x.node) == parameters
    return float_form(node) if is_declared and isinstance(node.op.op, ops.Pad | ops.Resize) else None


def _awaits_convolution(node: Node) -> bool:
    """Whether the convolution after a resize, or after its border, is going to do without them."""
    user = node.output.sole_user
    if user is not None and isinstance(user.op, ops.Pad) and isinstance(node.op, ops.Resize):
        user = user.output.sole_user
    return user is not None and absorbed_doubling(user) is not None


@rule(ops.Concat)
def wide_concat_in_stages(node: Node, b: Builder) -> Value | None:
    if len(node.inputs) <= MAX_JOINED or len(node.inputs) > MAX_JOINED**2 or node.output.dtype is not F32:
        return None
    return _joined(b, node.inputs, node.op_as(ops.Concat).axis)


def _mirrored(b: Builder, x: Value, axis: int, start: int, count: int) -> list[Value]:
    """At most two parts that hold `count` elements from `start` in reverse order."""
    if count > _MAX_MIRRORED:
        return [b.emit(ops.Reverse((axis,)), b.cut(x, axis, start, start + count or ops.END))]
    parts = [b.cut(x, axis, n, n + 1 or ops.END) for n in reversed(range(start, start + count))]
    return [_joined(b, parts, axis)] if count > 2 else parts


@rule(ops.Pad, ops.Fused, description="mirror padding as slices, for XNNPACK")
def mirror_by_slices(node: Node, b: Builder) -> Value | None:
    real, x = _copying_form(node), node.inputs[0]
    if (
        real is None
        or not isinstance(real.op, ops.Pad)
        or real.op.mode is ops.PadMode.CONSTANT
        or _awaits_convolution(node)
    ):
        return None
    before, after = (side.type.integers for side in real.inputs[1:3])
    if before is None or after is None:
        return None
    skip = int(real.op.mode is ops.PadMode.REFLECT)
    for axis in reversed(range(x.rank)):
        if before[axis] or after[axis]:
            head = _mirrored(b, x, axis, skip, before[axis])
            tail = _mirrored(b, x, axis, -after[axis] - skip, after[axis])
            x = b.concat([*head, x, *tail], axis)
    return x


@rule(ops.Pad)
def pad_whole_rows(node: Node, b: Builder) -> Value | None:
    """XNNPACK copies what follows the last padded axis in one piece, which is slow for a few channels."""
    (x, before, after, fill), sizes = node.inputs, constant_sizes(node.output.shape)
    sides = before.type.integers or (), after.type.integers or ()
    if node.op_as(ops.Pad).mode is not ops.PadMode.CONSTANT or x.dtype is not F32 or not all(sides) or sizes is None:
        return None
    last = max((axis for axis in range(x.rank) if any(side[axis] for side in sides)), default=x.rank - 1)
    piece, is_fused = product(x.shape[last + 1 :]), any(isinstance(user.op, ops.Conv) for user in node.output.users)
    if last == x.rank - 1 or not isinstance(piece, int) or piece > _FEW_CHANNELS or is_fused:
        return None
    rows = constant_sizes((*x.shape[:last], x.shape[last] * piece))
    if rows is None or abs(math.prod(sizes)) < _MANY_ELEMENTS:
        return None
    start, end = ([*side[:last], side[last] * piece] for side in sides)
    return b.reshape(b.pad(b.reshape(x, rows), start, end, fill=fill), sizes)


@rule(ops.Resize, ops.Fused, description="a nearest resize as concatenations, for XNNPACK")
def nearest_by_concatenation(node: Node, b: Builder) -> Value | None:
    real, x = _copying_form(node), node.inputs[0]
    factors = real and repetitions(real, Layout.CHANNELS_LAST)
    if not factors or max(factors) > MAX_JOINED**2:
        return None
    (rows, columns), (_, height, width, channels) = factors, x.shape
    if not isinstance(channels, int) or channels * x.dtype.numpy.itemsize >= _MANY_BYTES:
        return None
    if _awaits_convolution(node):
        return None
    wide = _joined(b, [x] * columns, 3)
    if isinstance(height, int) and isinstance(width, int):
        lines = b.reshape(wide, [-1, width * columns * channels])
        return b.reshape(_joined(b, [lines] * rows, 1), [-1, height * rows, width * columns, channels])
    if rows != columns or rows == 1:
        return None
    return b.emit(ops.DepthToSpace(Layout.CHANNELS_LAST, rows, ops.BlockOrder.DCR), _joined(b, [wide] * rows, 3))


@rule(ops.Gather)
def gather_of_a_run(node: Node, b: Builder) -> Value | None:
    (x, indices), axis = node.inputs, node.op_as(ops.Gather).axis
    if x.dtype is not F32 or not indices.is_constant or x.is_constant or x.made_by(ops.Dequantize):
        return None
    picks = indices.array().ravel()
    if indices.rank > 1 or not picks.size or (np.diff(picks) != 1).any():
        return None
    run = b.cut(x, axis, int(picks[0]), int(picks[-1]) + 1)
    if run.shape[axis] != picks.size:
        return None
    return run if indices.rank else b.squeeze(run, [axis])


@rule(ops.Gather)
def shuffle_as_transpose(node: Node, b: Builder) -> Value | None:
    """GATHER copies the last axis one element at a time."""
    x, indices = node.inputs
    size = x.shape[-1]
    if node.op_as(ops.Gather).axis != x.rank - 1 or x.dtype is not F32 or not indices.is_constant:
        return None
    if not isinstance(size, int) or size < 4 or indices.shape != (size,) or constant_sizes(x.shape) is None:
        return None
    step = int(indices.array()[1])
    if step < 2 or size % step or not np.array_equal(indices.array(), np.arange(size).reshape(-1, step).T.ravel()):
        return None
    return b.reshape(b.transpose(b.reshape(x, [-1, size // step, step]), [0, 2, 1]), constant_sizes(x.shape) or ())


@rule(ops.Binary, order=-1)
def broadcast_in_place_of_expand(node: Node, b: Builder) -> Value | None:
    for index, operand in enumerate(node.inputs):
        if expanded := operand.made_by(ops.Expand):
            operands = [expanded[1][0] if n == index else value for n, value in enumerate(node.inputs)]
            if broadcast(*(value.shape for value in operands)) == node.output.shape:
                return b.emit(node.op, *operands)
    return None


@rule(ops.Expand)
def expand_by_ones(node: Node, b: Builder) -> Value | None:
    """BROADCAST_TO copies element by element where the last axis grows."""
    x, y = node.inputs[0], node.output
    if x.dtype is not F32 or x.is_constant or not y.rank or x.shape[-1:] not in ((), (1,)):
        return None
    before = (1,) * (y.rank - x.rank) + x.shape
    sizes = [1 if old == new else new for old, new in zip(before, y.shape)]
    known = [size for size in sizes if isinstance(size, int)]
    if len(known) < y.rank or np.prod(known) > 2**12 or any(isinstance(u.op, ops.Binary) for u in y.users):
        return None
    return b.mul(x, b.constant(np.ones(known), F32))
