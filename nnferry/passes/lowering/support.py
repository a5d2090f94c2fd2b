"""What the lowerings share: their orders, and a few small building blocks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from nnferry.ir import Builder, DType, Layout, Node, Value, ops
from nnferry.ir.op import Spatial
from nnferry.ir.types import fixed
from nnferry.passes.rules import RuleFunction

# Orders, for `rule`. Among exact forms, the one that runs fastest is tried first.
SLOWER = 10
GENERIC = 20  # changes of rank or element type, which suit many operators
LAST_RESORT = 40


def fixed_size(x: Value, axis: int) -> int:
    """Raises UnsupportedError for a free size, which makes the legalizer try another lowering."""
    return fixed([x.shape[axis]])[0]


def order_reversed(b: Builder, x: Value) -> Value:
    """Its own inverse, and turns the least element into the greatest. Unlike -x, it cannot overflow."""
    return b.emit(ops.Neg() if x.dtype.is_float else ops.Not() if x.dtype is DType.BOOL else ops.BitNot(), x)


def on_last_axis(b: Builder, x: Value, axis: int, build: Callable[[Value], Sequence[Value]]) -> list[Value] | None:
    """Build with `axis` moved to the end, and move it back in the results. None if it is there already."""
    if axis == x.rank - 1:
        return None
    return [b.move_axis(result, -1, axis) for result in build(b.move_axis(x, axis, -1))]


def in_channels_last(lower: RuleFunction) -> RuleFunction:
    """For a lowering of one result that is written for channels last only."""

    @functools.wraps(lower)
    def in_either_layout(node: Node, b: Builder) -> Value | Sequence[Value] | None:
        op = node.op_as(Spatial)
        if op.layout is Layout.CHANNELS_LAST:
            return lower(node, b)
        inputs = [
            b.to_layout(x, op.layout, op.layout.other) if n < op.laid_out else x for n, x in enumerate(node.inputs)
        ]
        moved = Node(replace(op, layout=op.layout.other), inputs, node.sources)
        b.created.append(moved)  # only to be read, and so discarded with whatever else is unused
        result = lower(moved, b)
        return b.to_layout(result, op.layout.other, op.layout) if isinstance(result, Value) else None

    return in_either_layout


def split_weights(b: Builder, weights: Value, count: int) -> list[Value]:
    """Equal parts of the first axis. Weights that are quantized along it stay quantized."""
    sizes = [fixed_size(weights, 0) // count] * count
    dequantized = weights.made_by(ops.Dequantize)
    if dequantized is None or dequantized[0] != ops.Dequantize(0):
        return b.split(weights, 0, sizes)
    op, operands = dequantized
    return [b.emit(op, *parts) for parts in zip(*(b.split(operand, 0, sizes) for operand in operands))]


def with_zeros_between(b: Builder, x: Value, axis: int, step: int, zero: float = 0) -> Value:
    """x with `step - 1` zeros after each element of an axis."""
    if step == 1:
        return x
    sizes = b.sizes(x)
    rows = b.reshaped(x, [b.product(sizes[: axis + 1]), 1, b.product(sizes[axis + 1 :])])
    sizes[axis] = b.product([sizes[axis], step])
    return b.reshaped(b.pad_axis(rows, 1, 0, step - 1, zero), sizes)
