"""Recognises instance, layer and RMS norm in their decomposed forms."""

from __future__ import annotations

import functools

import numpy as np

from nnferry.ir import Builder, DType, Layout, Node, Op, Value, ops
from nnferry.ir.queries import is_filled_with, uniform_value
from nnferry.passes.affine import by_channel, constant_step
from nnferry.passes.rules import rule
from nnferry.support.records import frozen

_MAX_LAYER_SIZE = 2**16


@frozen
class _Statistics:
    """The mean and the variance of `x` over `axes`."""

    x: Value
    axes: tuple[int, ...]
    epsilon: float

    def is_mean(self, value: Value) -> bool:
        return value.made_by(ops.Reduce) == (ops.Reduce(self.axes, ops.Reduction.MEAN), [self.x])

    def is_centred(self, value: Value) -> bool:
        difference = value.made_by(ops.Sub)
        return difference is not None and difference[1][0] is self.x and self.is_mean(difference[1][1])


def _either_order(value: Value, kind: type[Op]) -> list[tuple[Value, Value]]:
    made = value.made_by(kind)
    return [(made[1][0], made[1][1]), (made[1][1], made[1][0])] if made else []


def _under_root(value: Value, kind: type[Op]) -> _Statistics | None:
    """The statistics, if `value` is `kind` of a variance plus a constant."""
    root = value.made_by(kind)
    for variance, constant in _either_order(root[1][0], ops.Add) if root else ():
        mean, epsilon = variance.made_by(ops.Reduce), uniform_value(constant)
        if not mean or mean[0].kind is not ops.Reduction.MEAN or epsilon is None or value.type != variance.type:
            continue
        (squares,) = mean[1]
        pairs = _either_order(squares, ops.SquaredDifference)
        pairs += [p for a, b in _either_order(squares, ops.Mul)[:1] if a is b for p in _either_order(a, ops.Sub)]
        for x, centre in pairs:
            statistics = _Statistics(x, mean[0].axes, epsilon)
            if statistics.is_mean(centre):
                return statistics
    return None


def _normalized(b: Builder, statistics: _Statistics) -> Value | None:
    x, axes = statistics.x, statistics.axes

    def neutral(shape: tuple[int, ...]) -> list[Value]:
        return [b.constant(np.full(shape, fill), x.dtype) for fill in (1, 0)]

    is_last = axes == (x.rank - 1,)
    for layout in Layout:
        if x.rank >= 3 and not is_last and axes == layout.spatial_axes(x.rank):
            channels = layout.split(x.shape)[1]
            if isinstance(channels, int):
                return b.emit(ops.InstanceNorm(layout, statistics.epsilon), x, *neutral((channels,)))
    layer = x.type.with_shape(size if axis in axes else 1 for axis, size in enumerate(x.shape) if axis >= axes[0])
    if not isinstance(layer.size, int) or layer.size > _MAX_LAYER_SIZE:
        return None
    return b.emit(ops.LayerNorm(axes, statistics.epsilon), x, *neutral(layer.static_shape))


@rule(ops.Div, ops.Mul, description="decomposed norm as one operator")
def raise_centred_norm(node: Node, b: Builder) -> Value | None:
    """(x - mean) / sqrt(variance + epsilon), or times its inverse."""
    is_division = isinstance(node.op, ops.Div)
    for centred, spread in _either_order(node.output, type(node.op))[: 1 if is_division else 2]:
        statistics = _under_root(spread, ops.Sqrt if is_division else ops.Rsqrt)
        if statistics and spread.sole_user and statistics.is_centred(centred):
            return _normalized(b, statistics)
    return None


@rule(ops.Add, description="decomposed norm as one operator")
def raise_expanded_norm(node: Node, b: Builder) -> Value | None:
    """TensorFlow's x k + (bias - mean k), where k is a scale times rsqrt(variance + epsilon)."""
    for scaled, offset in _either_order(node.output, ops.Add):
        for x, factor in _either_order(scaled, ops.Mul):
            for inverse, scale in [(factor, None), *_either_order(factor, ops.Mul)] if len(factor.uses) == 2 else ():
                statistics = _under_root(inverse, ops.Rsqrt)
                bias = _bias_in(offset, factor, statistics) if statistics and statistics.x is x else None
                if statistics and bias is not None and (result := _normalized(b, statistics)):
                    return functools.reduce(b.add, bias, result if scale is None else b.mul(result, scale))
    return None


def _bias_in(offset: Value, factor: Value, statistics: _Statistics) -> list[Value] | None:
    """The bias if `offset` is bias - mean factor; no values if it is (-mean) factor."""
    for bias, shift in _either_order(offset, ops.Sub)[:1]:
        if any(k is factor and statistics.is_mean(mean) for mean, k in _either_order(shift, ops.Mul)):
            return [bias]
    for negated, k in _either_order(offset, ops.Mul):
        if k is factor and (made := negated.made_by(ops.Neg)) and statistics.is_mean(made[1][0]):
            return []
    return None


@rule(ops.Add, ops.Sub, ops.Mul, ops.Div)
def fold_into_norm(node: Node, b: Builder) -> Value | None:
    step = constant_step(node)
    norm = step.x.node if step and step.x.sole_user and step.x.dtype is not DType.FLOAT16 else None
    if step is None or norm is None or not isinstance(norm.op, ops.InstanceNorm | ops.LayerNorm):
        return None
    x, scale, bias = norm.inputs
    if isinstance(norm.op, ops.InstanceNorm):
        constant = by_channel(b, step, norm.op.layout.channel_axis(x.rank))
    else:
        extra = max(step.constant.rank - scale.rank, 0)
        has_unit_lead = step.constant.shape[:extra] == (1,) * extra
        constant = b.squeeze(step.constant, range(extra)) if has_unit_lead else None
    if constant is None:
        return None
    folded = [b.emit(node.op, scale, constant) if step.scales else scale, b.emit(node.op, bias, constant)]
    if all(new.is_constant and new.shape == scale.shape for new in folded):
        return b.emit(norm.op, x, *folded)
    return None


@rule(ops.Div, ops.Mul, description="decomposed norm as one operator", order=1)
def raise_rms_norm(node: Node, b: Builder) -> Value | None:
    """x / sqrt(mean of x^2 + epsilon) along the last axis, or times its inverse."""
    is_division = isinstance(node.op, ops.Div)
    for x, spread in _either_order(node.output, type(node.op))[: 1 if is_division else 2]:
        root = spread.made_by(ops.Sqrt if is_division else ops.Rsqrt)
        if not root or not spread.sole_user or x.dtype is not DType.FLOAT32 or x.type != node.output.type:
            continue
        for squares, constant in _either_order(root[1][0], ops.Add):
            mean, epsilon, axes = squares.made_by(ops.Reduce), uniform_value(constant), (x.rank - 1,)
            if not mean or mean[0] != ops.Reduce(axes, ops.Reduction.MEAN) or epsilon is None:
                continue
            width = x.shape[-1]
            if (
                mean[1][0].made_by(ops.Mul) == (ops.Mul(), [x, x])
                and isinstance(width, int)
                and width <= _MAX_LAYER_SIZE
            ):
                return b.emit(ops.RmsNorm(axes, epsilon), x, b.constant(np.ones(width), x.dtype))
    return None


@rule(ops.Mul)
def fold_into_rms_norm(node: Node, b: Builder) -> Value | None:
    for normalized, scale in _either_order(node.output, ops.Mul):
        norm = normalized.made_by(ops.RmsNorm) if normalized.sole_user and scale.is_constant else None
        if norm and node.output.type == normalized.type and is_filled_with(norm[1][1], 1):
            x, ones = norm[1]
            if scale.type.size == ones.type.size and scale.shape[-ones.rank :] == ones.shape:
                return b.emit(norm[0], x, b.reshape(scale, ones.type.static_shape))
    return None
