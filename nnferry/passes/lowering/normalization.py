"""Normalizations on the axes that a back end wants, or by their formulas."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnferry.ir import Builder, Layout, Node, Value, ops
from nnferry.ir.queries import is_filled_with
from nnferry.ir.types import fixed
from nnferry.passes.lowering.support import SLOWER, on_last_axis
from nnferry.passes.rules import rule


@rule(ops.NormalizeAxis)
def normalize_last_axis(node: Node, b: Builder) -> list[Value] | None:
    op, (x,) = node.op_as(ops.NormalizeAxis), node.inputs
    return on_last_axis(b, x, op.axis, lambda moved: b.emit_all(replace(op, axis=x.rank - 1), moved))


@rule(ops.Softmax, ops.LogSoftmax, ops.L2Normalize)
def normalize_rows(node: Node, b: Builder) -> Value | None:
    op, (x,) = node.op_as(ops.NormalizeAxis), node.inputs
    if x.rank == 2 or op.axis != x.rank - 1:
        return None
    sizes = b.sizes(x)
    return b.reshaped(b.emit(replace(op, axis=1), b.reshaped(x, b.around(sizes, op.axis)[:2])), sizes)


@rule(ops.LocalResponseNorm)
def response_norm_of_channels(node: Node, b: Builder) -> Value | None:
    """Rank 4 with the axis second, which needs no transposition."""
    op, (x,) = node.op_as(ops.LocalResponseNorm), node.inputs
    if x.rank == 4:
        return None
    sizes = b.sizes(x)
    return b.reshaped(b.emit(replace(op, axis=1), b.reshaped(x, [*b.around(sizes, op.axis), 1])), sizes)


@rule(ops.LocalResponseNorm, order=-1)
def response_norm_channels_first(node: Node, b: Builder) -> Value | None:
    op, (x,) = node.op_as(ops.LocalResponseNorm), node.inputs
    if x.rank != 4 or op.axis == 1:
        return None
    return b.move_axis(b.emit(replace(op, axis=1), b.move_axis(x, op.axis, 1)), 1, op.axis)


@rule(ops.Softmax, ops.LogSoftmax, description="Softmax by Exp and sums", order=SLOWER)
def softmax_by_formula(node: Node, b: Builder) -> Value:
    axes, (x,) = [node.op_as(ops.NormalizeAxis).axis], node.inputs
    shifted = b.sub(x, b.reduce(ops.Reduction.MAX, x, axes))
    powers = b.emit(ops.Exp(), shifted)
    sums = b.reduce(ops.Reduction.SUM, powers, axes)
    return b.div(powers, sums) if isinstance(node.op, ops.Softmax) else b.sub(shifted, b.emit(ops.Log(), sums))


@rule(ops.L2Normalize, description="L2Normalize by its formula", order=SLOWER)
def l2_normalize(node: Node, b: Builder) -> Value:
    op, (x,) = node.op_as(ops.L2Normalize), node.inputs
    norm = b.reduce(ops.Reduction.L2, x, [op.axis])
    return b.div(x, b.maximum(norm, op.epsilon) if op.epsilon else norm)


@rule(ops.LocalResponseNorm, description="LocalResponseNorm by its formula", order=SLOWER)
def local_response_norm(node: Node, b: Builder) -> Value:
    op, (x,) = node.op_as(ops.LocalResponseNorm), node.inputs
    squares = b.pad_axis(b.mul(x, x), op.axis, (op.size - 1) // 2, op.size // 2)
    sums = b.sum(b.cut(squares, op.axis, n, n + 1 - op.size or ops.END) for n in range(op.size))
    return b.mul(x, b.emit(ops.Pow(), b.add(b.mul(sums, op.alpha), op.bias), -op.beta))


def _standardized(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value]:
    """x less its mean, and the factor that gives it a variance of 1."""
    centered = b.sub(x, b.reduce(ops.Reduction.MEAN, x, axes))
    variance = b.reduce(ops.Reduction.MEAN, b.mul(centered, centered), axes)
    return centered, b.emit(ops.Rsqrt(), b.add(variance, epsilon))


def _affine(b: Builder, x: Value, scale: Value, bias: Value) -> Value:
    scaled = x if is_filled_with(scale, 1) else b.mul(x, scale)
    return scaled if is_filled_with(bias, 0) else b.add(scaled, bias)


@rule(ops.InstanceNorm)
def instance_norm_in_two_dimensions(node: Node, b: Builder) -> Value | None:
    op, (x, scale, bias) = node.op_as(ops.InstanceNorm), node.inputs
    if x.rank == 4:
        return None
    sizes = b.sizes(x)
    batch, channels, spatial = op.layout.split(sizes)
    plane = b.reshaped(x, op.layout.join(batch, channels, [1, b.product(spatial)]))
    return b.reshaped(b.emit(op, plane, scale, bias), sizes)


@rule(ops.InstanceNorm, description="InstanceNorm by its formula", order=SLOWER)
def instance_norm(node: Node, b: Builder) -> Value:
    op, (x, scale, bias) = node.op_as(ops.InstanceNorm), node.inputs
    centered, factor = _standardized(b, x, op.layout.spatial_axes(x.rank), op.epsilon)
    if op.layout is Layout.CHANNELS_FIRST:
        scale, bias = b.along(scale, 1, x.rank), b.along(bias, 1, x.rank)
    # The scale joins the factor, which is far smaller than x.
    return _affine(b, centered, factor if is_filled_with(scale, 1) else b.mul(factor, scale), bias)


@rule(ops.LayerNorm)
def layer_norm_of_trailing_axes(node: Node, b: Builder) -> Value | None:
    """With a scale and bias of exactly those axes' shape, and any others applied afterwards."""
    op, (x, scale, bias) = node.op_as(ops.LayerNorm), node.inputs
    first = x.rank - len(op.axes)
    shape = fixed(x.shape[first:])
    if op.axes != tuple(range(first, x.rank)) or scale.shape == bias.shape == shape:
        return None
    if all(math.prod(p.type.static_shape[: -len(shape)]) == 1 for p in (scale, bias)):
        parameters = [b.expand(b.reshape(p, p.type.static_shape[-len(shape) :]), shape) for p in (scale, bias)]
        return b.emit(op, x, *parameters)
    plain = b.emit(op, x, b.constant(np.ones(shape), x.dtype), b.constant(np.zeros(shape), x.dtype))
    return _affine(b, plain, scale, bias)


@rule(ops.LayerNorm, description="LayerNorm by its formula", order=SLOWER)
def layer_norm(node: Node, b: Builder) -> Value:
    op, (x, scale, bias) = node.op_as(ops.LayerNorm), node.inputs
    return _affine(b, b.mul(*_standardized(b, x, op.axes, op.epsilon)), scale, bias)


@rule(ops.RmsNorm, description="RMS norm by its formula", order=SLOWER)
def rms_norm(node: Node, b: Builder) -> Value:
    op, (x, scale) = node.op_as(ops.RmsNorm), node.inputs
    factor = b.emit(ops.Rsqrt(), b.add(b.reduce(ops.Reduction.MEAN, b.mul(x, x), op.axes), op.epsilon))
    return b.mul(x, factor) if is_filled_with(scale, 1) else b.mul(b.mul(x, factor), scale)
