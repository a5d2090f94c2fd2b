"""Moves constant factors and offsets into the scales and biases of quantized layers, so that the layers can fuse."""

from __future__ import annotations

import numpy as np

from nnferry.ir import Array, Builder, DType, Node, Value, ops
from nnferry.ir.ops import Quantization
from nnferry.ir.queries import layer_channel_axis
from nnferry.passes.affine import by_channel, constant_step
from nnferry.passes.quantization.layers import centred, stored_weights
from nnferry.passes.quantization.parameters import dequantize, parameters_of, quantize, real_array, stored
from nnferry.passes.rules import rule


def _layer_before(value: Value) -> Node | None:
    """The layer with quantized input and weights that makes `value` for one user."""
    layer = value.node if value.sole_user else None
    return layer if layer and stored_weights(layer) and stored(layer.inputs[0]) else None


def _rescaled(b: Builder, weights: Value, factors: Array) -> Value | None:
    """Quantized weights with each output channel multiplied by its factor."""
    found = stored(weights)
    if found is None or not (np.isfinite(factors).all() and factors.all()):
        return None
    if (factors < 0).any():
        found = centred(b, found)
        if found is None or found.integers.array().min() == found.q.dtype.limits[0]:
            return None
        signs = np.sign(factors).astype(np.int8).reshape([-1] + [1] * (weights.rank - 1))
        integers = b.constant(found.integers.array() * signs, found.q.dtype)
    else:
        integers = found.integers
    is_uniform = found.q.axis is None and (factors == factors[0]).all()
    scales = np.abs(factors[:1] if is_uniform else factors) * found.q.scales
    return dequantize(
        b, integers, Quantization.of(found.q.dtype, scales, found.q.zero_points, None if is_uniform else 0)
    )


def _adjusted(b: Builder, layer: Node, factors: Array | None, offsets: Array | float = 0) -> Value | None:
    """The layer's result times `factors`, plus `offsets`."""
    x, weights, *given = layer.inputs
    bias = real_array(given[0]) if given else np.zeros(weights.type.static_shape[0])
    scaled = weights if factors is None else _rescaled(b, weights, factors)
    if bias is None or scaled is None:
        return None
    return b.emit(layer.op, x, scaled, b.constant(bias * (1 if factors is None else factors) + offsets, DType.FLOAT32))


def absorbed_step(node: Node, b: Builder) -> Value | None:
    """A layer followed by a constant scale or shift, as one layer."""
    step = constant_step(node)
    layer = _layer_before(step.x) if step else None
    vector = by_channel(b, step, layer_channel_axis(layer)) if step and layer else None
    numbers = real_array(vector) if vector else None
    if step is None or layer is None or numbers is None:
        return None
    if step.scales:
        return _adjusted(b, layer, 1 / numbers if isinstance(node.op, ops.Div) else numbers) if numbers.all() else None
    return _adjusted(b, layer, None, -numbers if isinstance(node.op, ops.Sub) else numbers)


def _one_scale(q: Quantization | None, axis: int) -> tuple[Quantization, Array] | None:
    """Parameters by channel that share a zero point, as one scale and each channel's ratio to it."""
    if q is None or q.axis != axis or len(set(q.zero_points)) > 1:
        return None
    largest = max(q.scales)
    return Quantization(q.dtype, (largest,), q.zero_points[:1]), np.divide(q.scales, largest)


@rule(ops.Quantize, description="scales by channel moved from an activation into weights")
def absorb_result_scales(node: Node, b: Builder) -> Value | None:
    real, q = node.inputs[0], parameters_of(node)
    if q is None or q.axis is None:
        return None
    activation = real.node if real.node and real.sole_user and isinstance(real.node.op, ops.Relu | ops.Clip) else None
    layer = _layer_before(activation.inputs[0] if activation else real)
    split = _one_scale(q, layer_channel_axis(layer)) if layer else None
    if layer is None or split is None:
        return None
    if activation and isinstance(clip := activation.op, ops.Clip):
        # Only an upper bound that saturation implies can go: it would differ by channel.
        highest = (q.dtype.limits[1] - 0.49 - q.zero_points[0]) * max(q.scales)
        if clip.low != 0 or clip.high < highest:
            return None
    y = _adjusted(b, layer, 1 / split[1])
    return y and quantize(b, b.emit(ops.Relu(), y) if activation else y, split[0])


@rule(ops.Conv, description="scales by channel moved from an activation into weights", order=-1)
def absorb_operand_scales(node: Node, b: Builder) -> Value | None:
    """Each filter of a depthwise convolution meets one channel, and can take over its scale."""
    (x, filters, *bias), op = node.inputs, node.op_as(ops.Conv)
    found = stored(x)
    split = _one_scale(found.q, layer_channel_axis(node)) if found and stored_weights(node) else None
    if found is None or split is None or op.groups != len(found.q.scales):
        return None
    scaled = _rescaled(b, filters, np.repeat(split[1], filters.type.static_shape[0] // op.groups))
    return scaled and b.emit(op, dequantize(b, found.integers, split[0]), scaled, *bias)
