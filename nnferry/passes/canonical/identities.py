"""Operators that change nothing, or that one simpler operator does."""

from __future__ import annotations

import math

import numpy as np

from nnferry.ir import Builder, DType, Node, Value, Weights, ops
from nnferry.ir.copying import inline
from nnferry.ir.queries import is_filled_with, uniform_value
from nnferry.passes.rules import rule


@rule(ops.Expand, ops.Tile, ops.Pad, ops.Reduce)
def drop_when_shape_stays(node: Node, b: Builder) -> Value | None:
    x = node.inputs[0]
    if node.output.shape != x.shape:
        return None
    return b.emit(ops.Abs(), x) if isinstance(node.op, ops.Reduce) and node.op.kind is ops.Reduction.L2 else x


@rule(ops.Slice)
def drop_whole_slice(node: Node, b: Builder) -> Value | None:
    x = node.inputs[0]
    return x if node.output.shape == x.shape and min(node.op_as(ops.Slice).steps, default=1) > 0 else None


@rule(ops.Slice)
def merge_slices_of_other_axes(node: Node, b: Builder) -> Value | None:
    x, *bounds = node.inputs
    outer, inner = node.op_as(ops.Slice), x.made_by(ops.Slice)
    if not inner or set(outer.axes) & set(inner[0].axes):
        return None
    first, (source, *first_bounds) = inner
    if not all(value.is_constant for value in (*bounds, *first_bounds)):
        return None
    starts, stops = (b.concat(pair, 0) for pair in zip(first_bounds, bounds))
    return b.slice(source, first.axes + outer.axes, starts, stops, first.steps + outer.steps)


@rule(ops.Concat)
def drop_empty_parts(node: Node, b: Builder) -> Value | None:
    axis = node.op_as(ops.Concat).axis
    parts = [part for part in node.inputs if part.shape[axis] != 0] or node.inputs[:1]
    return b.concat(parts, axis) if len(parts) < max(len(node.inputs), 2) else None


@rule(ops.Split)
def drop_split_into_one(node: Node, b: Builder) -> Value | None:
    return node.inputs[0] if len(node.outputs) == 1 else None


@rule(ops.Cast)
def shorten_casts(node: Node, b: Builder) -> Value | None:
    """A cast that loses nothing need not come before another."""
    (x,) = node.inputs
    if x.dtype is node.output.dtype:
        return x
    inner = x.made_by(ops.Cast)
    if inner and _holds_every(x.dtype, inner[1][0].dtype):
        return b.cast(inner[1][0], node.output.dtype)
    return None


def _holds_every(wide: DType, narrow: DType) -> bool:
    if wide.is_integer and narrow.is_integer:
        return wide.limits[0] <= narrow.limits[0] and wide.limits[1] >= narrow.limits[1]
    return narrow is DType.BOOL or (wide.is_float and narrow.is_float and (wide is narrow or wide.bits > narrow.bits))


_NEUTRAL = {ops.Add: 0, ops.Sub: 0, ops.Mul: 1, ops.Div: 1, ops.Pow: 1}


@rule(*_NEUTRAL)
def drop_neutral_operand(node: Node, b: Builder) -> Value | None:
    op = node.op_as(ops.Binary)
    for x, other in (node.inputs, node.inputs[::-1]) if op.is_commutative else (node.inputs,):
        if node.output.type == x.type and is_filled_with(other, _NEUTRAL[type(op)]):
            return x
    return None


@rule(ops.Reduce)
def reduce_nothing(node: Node, b: Builder) -> Value | None:
    """Of no elements, the result is a constant, on which runtimes disagree."""
    (x,) = node.inputs
    if not x.type.is_static or 0 not in x.shape or 0 in node.output.shape:
        return None
    result = b.emit(node.op, b.constant(Weights(x.dtype, x.type.static_shape, lambda: np.empty(0))))
    return result if result.is_constant else None


@rule(ops.MatMul, ops.Linear, order=-1)
def multiply_nothing(node: Node, b: Builder) -> Value | None:
    """A sum of no products is zero, which OpenVINO leaves unwritten."""
    y = node.output
    if not (y.type.is_static and 0 not in y.shape and 0 in node.inputs[0].shape):
        return None
    zeros = b.full(y.type.static_shape, 0, y.dtype)
    return b.add(zeros, node.inputs[2]) if len(node.inputs) > 2 else zeros


@rule(ops.Reduce)
def merge_reductions(node: Node, b: Builder) -> Value | None:
    (x,), outer = node.inputs, node.op_as(ops.Reduce)
    inner = x.made_by(ops.Reduce)
    if inner and inner[0].kind is outer.kind and x.sole_user and x.type.is_float:
        return b.reduce(outer.kind, inner[1][0], inner[0].axes + outer.axes)
    return None


@rule(ops.Max, ops.Min)
def bound_to_clip(node: Node, b: Builder) -> Value | None:
    for x, other in (node.inputs, node.inputs[::-1]):
        bound = uniform_value(other) if x.type.is_float and node.output.type == x.type else None
        if bound is not None and not math.isnan(bound):
            return _clipped(b, x, *((bound, math.inf) if isinstance(node.op, ops.Max) else (-math.inf, bound)))
    return None


@rule(ops.Relu, ops.Clip)
def merge_clips(node: Node, b: Builder) -> Value | None:
    assert isinstance(node.op, ops.Relu | ops.Clip)
    (x,), low, high = node.inputs, node.op.low, node.op.high
    if x.node is not None and isinstance(x.node.op, ops.Relu | ops.Clip):
        inner = x.node.op.low, x.node.op.high
        both = min(max(inner[0], low), high), max(min(inner[1], high), low)
        if both == inner:
            return x
        if x.sole_user:
            return _clipped(b, x.node.inputs[0], *both)
    is_plainer = isinstance(node.op, ops.Clip) and high == math.inf and low in (0, -math.inf)
    return _clipped(b, x, low, high) if is_plainer else None


def _clipped(b: Builder, x: Value, low: float, high: float) -> Value:
    if high == math.inf and low in (0, -math.inf):
        return b.emit(ops.Relu(), x) if low == 0 else x
    return b.emit(ops.Clip(low, high), x)


@rule(ops.PRelu)
def uniform_slope_to_leaky_relu(node: Node, b: Builder) -> Value | None:
    x, slope = node.inputs
    alpha = uniform_value(slope) if x.type.is_float and node.output.type == x.type else None
    return None if alpha is None else b.emit(ops.LeakyRelu(alpha), x)


@rule(ops.If, description="If on a known condition as its branch")
def take_known_branch(node: Node, b: Builder) -> list[Value] | None:
    (condition, *captured), op = node.inputs, node.op_as(ops.If)
    return inline(op.then if condition.array() else op.otherwise, b, captured) if condition.is_constant else None
