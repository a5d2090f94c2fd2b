"""Operators that pick or place elements by index."""

from __future__ import annotations

import math

from nnferry.errors import UnsupportedError
from nnferry.importers import composites
from nnferry.importers.onnx.call import MICROSOFT, Call, converts
from nnferry.ir import DType, Value, ops
from nnferry.ir.op import check_rank

_COMBINE = {"none": ops.Combine.REPLACE, "mean": ops.Combine.ADD} | {combine.value: combine for combine in ops.Combine}


def _may_be_negative(indices: Value) -> bool:
    return not indices.is_constant or bool((indices.array() < 0).any())


@converts("Gather")
def gather(call: Call) -> Value:
    return call.b.gather(call.x, call.input(1), call.axis(0), wraps=True)


@converts("GatherElements")
def gather_elements(call: Call) -> Value:
    x, indices = call.inputs(2)
    return call.b.emit(ops.GatherElements(call.axis(0), _may_be_negative(indices)), x, indices)


@converts("GatherND")
@converts("GatherND", domain=MICROSOFT)
def gather_nd(call: Call) -> Value:
    x, indices = call.inputs(2)
    return call.b.emit(ops.GatherND(call.integer("batch_dims", 0), _may_be_negative(indices)), x, indices)


@converts("Scatter", "ScatterElements", "ScatterND")
def scatter(call: Call) -> Value:
    b, (x, indices, updates) = call.b, call.inputs(3)
    settings = call.choice("reduction", _COMBINE, "none"), _may_be_negative(indices)
    op = ops.ScatterND(*settings) if call.op == "ScatterND" else ops.ScatterElements(call.axis(0), *settings)
    if call.text("reduction", "") != "mean":
        return b.emit(op, x, indices, updates)
    wide = DType.INT64 if x.dtype.is_integer else DType.FLOAT32 if x.dtype is DType.FLOAT16 else x.dtype
    total = b.emit(op, b.cast(x, wide), indices, b.cast(updates, wide))
    counts = b.emit(op, b.full(b.shape(x), 1, wide), indices, b.full(b.shape(updates), 1, wide))
    return b.cast(b.emit(ops.Div() if wide.is_float else ops.FloorDiv(), total, counts), x.dtype)


@converts("TensorScatter")
def tensor_scatter(call: Call) -> Value:
    b, (cache, update), axis = call.b, call.inputs(2), call.axis(-2)
    places = composites.positions(b, update, axis)
    if starts := call.optional(2):
        places = b.add(places, b.along(starts, 0, cache.rank))
    if call.choice("mode", {"linear": False, "circular": True}, "linear"):
        places = b.emit(ops.Mod(), places, b.dim(cache, axis))
    return b.emit(ops.ScatterElements(axis), cache, b.expand(places, b.shape(update)), update)


@converts("TopK")
def top_k(call: Call) -> list[Value]:
    count = call.b.scalar(call.integer("k")) if call.version < 10 else call.scalar(1)
    return call.b.emit_all(ops.TopK(call.axis(-1), call.flag("largest", True)), call.x, count)


@converts("NonZero")
def non_zero(call: Call) -> Value:
    b = call.b
    if not call.x.rank:
        call.reader.session.note("ONNX Runtime takes a scalar for a vector of one element, and so does nnferry")
    return b.transpose(b.emit(ops.NonZero(), b.with_rank(call.x, 1)), (1, 0))


@converts("Compress")
def compress(call: Call) -> Value:
    b, (x, condition) = call.b, call.inputs(2)
    picks = b.squeeze(b.emit(ops.NonZero(), condition), [1])
    return b.gather(x, picks, call.axis()) if "axis" in call.attributes else b.gather(b.reshape(x, [-1]), picks)


@converts("Unique")
def unique(call: Call) -> list[Value]:
    x, axis = (call.x, call.axis()) if "axis" in call.attributes else (call.b.reshape(call.x, [-1]), 0)
    return call.b.emit_all(ops.Unique(axis, call.flag("sorted", True)), x)


@converts("OneHot")
def one_hot(call: Call) -> Value:
    b, depth, values = call.b, call.scalar(1, DType.INT64), call.input(2)
    indices = b.cast(call.x, DType.INT64)
    indices = b.where(b.emit(ops.Less(), indices, 0), b.add(indices, depth), indices)
    is_hot = composites.is_hot(b, indices, depth, call.integer("axis", -1))
    return b.where(is_hot, b.gather(values, 1), b.gather(values, 0))


@converts("MaxUnpool")
def max_unpool(call: Call) -> Value:
    b, (x, indices), kernel = call.b, call.inputs(2), call.integers("kernel_shape")
    strides = call.integers("strides", [1] * len(kernel), len(kernel))
    pads = call.integers("pads", [0] * 2 * len(kernel), 2 * len(kernel))
    check_rank(x.type, len(kernel) + 2, "the input")
    sizes = b.dims(x)
    for n, (size, stride) in enumerate(zip(kernel, strides, strict=True)):
        sizes[n + 2] = b.add(b.mul(b.sub(sizes[n + 2], 1), stride), size - pads[n] - pads[n + len(kernel)])
    shape = call.sizes(2) if call.optional(2) else b.vector(sizes)
    zeros = b.full(b.reduce(ops.Reduction.PROD, shape, [0]), 0, x.dtype)
    return b.reshape(b.emit(ops.ScatterElements(0), zeros, b.reshape(indices, [-1]), b.reshape(x, [-1])), shape)


@converts("NonMaxSuppression")
def non_max_suppression(call: Call) -> Value:
    b, (boxes, scores) = call.b, call.inputs(2)
    if boxes.dtype is not scores.dtype:
        raise UnsupportedError("boxes and scores of different types")
    if call.flag("center_point_box"):
        boxes = composites.box_corners(b, *b.split(boxes, 2, [2, 2]))
    defaults = {2: b.scalar(0), 3: b.constant(0, boxes.dtype), 4: b.constant(-math.inf, boxes.dtype)}
    settings = [call.scalar(index) if call.optional(index) else default for index, default in defaults.items()]
    return b.emit(ops.NonMaxSuppression(), boxes, scores, *settings)
