"""Softmax and the normalizations."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.importers import composites
from nnferry.importers.onnx.call import MICROSOFT, Call, converts
from nnferry.importers.onnx.operators.shapes import flattened
from nnferry.ir import Builder, DType, Layout, Value, ops
from nnferry.ir.op import require


@converts("Softmax", "LogSoftmax", "Hardmax")
def softmax(call: Call) -> Value:
    b, x = call.b, call.x
    if call.version >= 13:
        return _along(call, x, call.axis(-1))
    # Before opset 13, all axes from `axis` on count as one.
    axis = call.axis(1)
    wide = [n for n in range(axis, x.rank) if x.shape[n] != 1]
    if len(wide) <= 1:
        return _along(call, x, wide[0] if wide else axis)
    return b.reshape(_along(call, flattened(b, x, axis), 1), b.shape(x))


def _along(call: Call, x: Value, axis: int) -> Value:
    b = call.b
    if call.op == "Hardmax":
        return b.cast(b.emit(ops.Equal(), b.emit(ops.ArgReduce(axis), x), composites.positions(b, x, axis)), x.dtype)
    return b.emit(ops.Softmax(axis) if call.op == "Softmax" else ops.LogSoftmax(axis), x)


def _at_least_float32(b: Builder, x: Value) -> Value:
    return b.cast(x, DType.FLOAT32) if x.dtype is DType.FLOAT16 else x


def _inverse_deviation(b: Builder, centred: Value, axes: Sequence[int], epsilon: float) -> Value:
    return b.emit(ops.Rsqrt(), b.add(b.reduce(ops.Reduction.MEAN, b.mul(centred, centred), axes), epsilon))


@converts("BatchNormalization")
def batch_norm(call: Call) -> Value:
    if call.flag("training_mode") or any(call.step.outputs[1:]):
        raise UnsupportedError("training mode")
    b, x = call.b, call.x
    dtype = DType.FLOAT64 if x.dtype is DType.FLOAT64 else DType.FLOAT32
    scale, bias, mean, variance = (b.cast(value, dtype) for value in call.inputs(5)[1:])
    factor = b.div(scale, b.emit(ops.Sqrt(), b.add(variance, call.number("epsilon", 1e-5))))
    terms = [b.cast(term, x.dtype) for term in (factor, b.sub(bias, b.mul(mean, factor)))]
    factor, shift = (b.along(term, 1, x.rank) if term.rank == 1 and x.rank > 1 else term for term in terms)
    return b.add(b.mul(x, factor), shift)


@converts("InstanceNormalization")
def instance_norm(call: Call) -> Value:
    return call.b.emit(ops.InstanceNorm(Layout.CHANNELS_FIRST, call.number("epsilon", 1e-5)), *call.inputs(3))


def layer_normalized(b: Builder, x: Value, scale: Value, bias: Value | None, axis: int, epsilon: float) -> Value:
    bias = bias or (b.full(b.shape(scale), 0, x.dtype) if scale.type.is_static else b.constant(0, x.dtype))
    op = ops.LayerNorm(tuple(range(axis, x.rank)), epsilon)
    return b.emit(op, x, b.cast(scale, x.dtype), b.cast(bias, x.dtype))


def _statistics(b: Builder, x: Value, axis: int, epsilon: float) -> list[Value]:
    x, axes = b.cast(x, DType.FLOAT32), range(axis, x.rank)
    mean = b.reduce(ops.Reduction.MEAN, x, axes)
    return [mean, _inverse_deviation(b, b.sub(x, mean), axes, epsilon)]


@converts("LayerNormalization")
def layer_norm(call: Call) -> list[Value]:
    b, x, axis, epsilon = call.b, call.x, call.axis(-1), call.number("epsilon", 1e-5)
    call.ignore("stash_type")
    result = layer_normalized(b, x, call.input(1), call.optional(2), axis, epsilon)
    return [result, *_statistics(b, x, axis, epsilon)] if len(call.step.outputs) > 1 else [result]


def _rms_normalized(b: Builder, x: Value, scale: Value, axis: int, epsilon: float) -> list[Value]:
    dtype = max(x.dtype, scale.dtype, key=lambda each: each.bits)
    result = b.emit(ops.RmsNorm(tuple(range(axis, x.rank)), epsilon), b.cast(x, dtype), b.cast(scale, dtype))
    return [b.cast(result, scale.dtype), _inverse_deviation(b, _at_least_float32(b, x), range(axis, x.rank), epsilon)]


@converts("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(call: Call) -> list[Value]:
    call.ignore("stash_type")
    return _rms_normalized(call.b, call.x, call.input(1), call.axis(-1), call.number("epsilon", 1e-5))


@converts("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(call: Call) -> list[Value]:
    b, (x, skip, scale), epsilon = call.b, call.inputs(3), call.number("epsilon", 1e-12)
    is_simplified = call.op != "SkipLayerNormalization"
    total, last = b.add(x, skip), x.rank - 1
    if bias := call.optional(3 if is_simplified else 4):
        total = b.add(total, bias)
    if is_simplified:
        result, inverse = _rms_normalized(b, total, scale, last, epsilon)
        return [result, b.mul(inverse, 0), inverse, total]
    result = layer_normalized(b, total, scale, call.optional(3), last, epsilon)
    return [result, *_statistics(b, total, last, epsilon), total]


def _group_normalized(b: Builder, x: Value, scale: Value, bias: Value, groups: int, epsilon: float) -> Value:
    """`scale` and `bias` have one element a channel."""
    if groups < 1:
        raise InvalidModelError(f"there are {groups} groups")
    grouped = b.reshape(x, [b.dim(x, 0), groups, -1])
    ones, zeros = (b.full([groups], fill, x.dtype) for fill in (1, 0))
    normalized = b.reshape(b.emit(ops.InstanceNorm(Layout.CHANNELS_FIRST, epsilon), grouped, ones, zeros), b.shape(x))
    scale, bias = (b.along(b.cast(term, x.dtype), 1, x.rank) for term in (scale, bias))
    return b.add(b.mul(normalized, scale), bias)


@converts("GroupNormalization")
def group_norm(call: Call) -> Value:
    b, (x, scale, bias), groups = call.b, call.inputs(3), call.integer("num_groups")
    if call.version < 21 and scale.shape != x.shape[1:2]:  # one element a group
        picks = b.div(b.arange(b.dim(x, 1)), b.div(b.dim(x, 1), groups))
        scale, bias = b.gather(scale, picks), b.gather(bias, picks)
    return _group_normalized(b, x, scale, bias, groups, call.number("epsilon", 1e-5))


@converts("SkipGroupNorm", domain=MICROSOFT)
def skip_group_norm(call: Call) -> list[Value]:
    b, skip = call.b, call.input(3)
    if not call.flag("channels_last", True):
        raise UnsupportedError("channels first, which ONNX Runtime does not define for it")
    total = b.sum([call.x, b.unsqueeze(skip, [1, 2]) if skip.rank == 2 else skip, *filter(None, [call.optional(4)])])
    return [group_norm_with_activation(call, total), total]


@converts("GroupNorm", domain=MICROSOFT)
def group_norm_with_activation(call: Call, x: Value | None = None) -> Value:
    b, x, scale, bias = call.b, x or call.x, call.input(1), call.input(2)
    layout = Layout.CHANNELS_LAST if call.flag("channels_last", True) else Layout.CHANNELS_FIRST
    x = b.to_layout(x, layout, Layout.CHANNELS_FIRST)
    result = _group_normalized(b, x, scale, bias, call.integer("groups"), call.number("epsilon", 1e-5))
    result = b.to_layout(result, Layout.CHANNELS_FIRST, layout)
    return b.emit(ops.Swish(), result) if call.flag("activation") else result


@converts("MeanVarianceNormalization", before=9)
def old_mean_variance_norm(call: Call) -> Value:
    b, x = call.b, call.x
    axes = [axis for axis in range(x.rank) if axis != 1 or call.flag("across_channels")]
    centred = b.sub(x, b.reduce(ops.Reduction.MEAN, x, axes))
    return b.mul(centred, _inverse_deviation(b, centred, axes, 0)) if call.flag("normalize_variance", True) else centred


@converts("LpNormalization")
def lp_normalize(call: Call) -> Value:
    b, x, axis, order = call.b, call.x, call.axis(-1), call.integer("p", 2)
    # A vector of zeros stays so.
    tiny = float(np.finfo(np.float16 if x.dtype is DType.FLOAT16 else np.float32).tiny)
    if order == 2:
        return b.emit(ops.L2Normalize(axis, max(tiny, 2.0**-60)), x)
    if order != 1:
        raise InvalidModelError(f"p is {order}, but must be 1 or 2")
    return b.div(x, b.maximum(b.reduce(ops.Reduction.SUM, b.emit(ops.Abs(), x), [axis]), tiny))


@converts("LRN")
def local_response_norm(call: Call) -> Value:
    size = call.integer("size")
    require(size > 0, f"its size is {size}, but must be positive")
    alpha = call.number("alpha", 1e-4) / size
    return call.b.emit(ops.LocalResponseNorm(1, size, alpha, call.number("beta", 0.75), call.number("bias", 1)), call.x)


@converts("ImageScaler")
def image_scaler(call: Call) -> Value:
    b, x = call.b, call.x
    bias = b.constant(call.numbers("bias", [0.0]), x.dtype)
    return b.add(b.mul(x, call.number("scale", 1)), b.along(bias, 1, x.rank))
