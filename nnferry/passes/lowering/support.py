"""What the lowerings share: arithmetic on sizes that may be free, and a few small building blocks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

from nnferry.ir import Builder, DType, Layout, Node, Value, ops
from nnferry.ir.op import Spatial
from nnferry.ir.types import fixed
from nnferry.passes.rules import RuleFunction

# Orders, for `rule`. Among exact forms, the one that runs fastest is tried first.
SLOWER = 10
GENERIC = 20  # changes of rank or element type, which suit many operators
LAST_RESORT = 40

# A size: a number where it is known, else an int64 scalar.
Size: TypeAlias = int | Value


def size_of(b: Builder, x: Value, axis: int) -> Size:
    size = x.shape[axis]
    return size if isinstance(size, int) else b.dim(x, axis)


def fixed_size(x: Value, axis: int) -> int:
    """Raises UnsupportedError for a free size, which makes the legalizer try another lowering."""
    return fixed([x.shape[axis]])[0]


def sizes_of(b: Builder, x: Value) -> list[Size]:
    return [size_of(b, x, axis) for axis in range(x.rank)]


def times(b: Builder, sizes: Iterable[Size]) -> Size:
    factors = list(sizes)
    known = math.prod(size for size in factors if isinstance(size, int))
    unknown = [size for size in factors if isinstance(size, Value)]
    if not unknown or known == 0:
        return known
    total = functools.reduce(b.mul, unknown)
    return total if known == 1 else b.mul(total, known)


def plus(b: Builder, first: Size, second: Size) -> Size:
    if isinstance(first, int) and isinstance(second, int):
        return first + second
    return second if first == 0 else first if second == 0 else b.add(first, second)


def scalar(b: Builder, size: Size, dtype: DType = DType.INT64) -> Value:
    return b.constant(size, dtype) if isinstance(size, int) else b.cast(size, dtype)


def reshaped(b: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    """A Reshape whose shape is a constant if at most one size is free."""
    if sum(isinstance(size, Value) for size in sizes) == 1 and 0 not in sizes:
        sizes = [size if isinstance(size, int) else -1 for size in sizes]
    return b.reshape(x, sizes)


def flattened(b: Builder, x: Value) -> Value:
    return x if x.rank == 1 else b.reshape(x, [-1])


def around(b: Builder, sizes: Sequence[Size], axis: int) -> list[Size]:
    """Three sizes: all that stands before an axis, the axis, and all that follows it."""
    return [times(b, sizes[:axis]), sizes[axis], times(b, sizes[axis + 1 :])]


def cut(b: Builder, x: Value, axis: int, start: Size, stop: Size = ops.END, step: int = 1) -> Value:
    """x[start:stop:step] along one axis."""
    if start == 0 and step == 1 and stop in (ops.END, x.shape[axis]):
        return x
    return b.slice(x, [axis], [start], [stop], [step])


def pad_axis(b: Builder, x: Value, axis: int, before: Size, after: Size, fill: float = 0) -> Value:
    first, last = ([amount if n == axis else 0 for n in range(x.rank)] for amount in (before, after))
    return b.pad(x, first, last, fill=fill)


def positions(b: Builder, size: Size, axis: int, rank: int, dtype: DType = DType.INT32) -> Value:
    """0, 1, ... below `size`, shaped to broadcast along `axis`."""
    return b.along(b.cast(b.arange(size), dtype), axis, rank)


def total(b: Builder, terms: Iterable[Value]) -> Value:
    return functools.reduce(b.add, terms)


def clipped(b: Builder, x: Value, low: float, high: float) -> Value:
    return b.emit(ops.Clip(low, high), x)


def extremes(dtype: DType) -> tuple[float, float]:
    """Values that lose every comparison for the greatest, and for the least."""
    return (-math.inf, math.inf) if dtype.is_float else (0, 1) if dtype is DType.BOOL else dtype.limits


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
    sizes = sizes_of(b, x)
    rows = reshaped(b, x, [times(b, sizes[: axis + 1]), 1, times(b, sizes[axis + 1 :])])
    sizes[axis] = times(b, [sizes[axis], step])
    return reshaped(b, pad_axis(b, rows, 1, 0, step - 1, zero), sizes)
