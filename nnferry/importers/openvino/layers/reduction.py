"""Reductions and normalizations."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.openvino import LOGICAL_REDUCTIONS, REDUCTIONS
from nnferry.importers.openvino.site import Site, by_channel, float32, modern, number
from nnferry.importers.validation import exactly, whole_numbers
from nnferry.ir import Builder, Layout, Value, ops
from nnferry.ir.types import normalize_axis


def reduced(at: Site, kind: ops.Reduction, x: Value, axes: Value) -> Value:
    if kind is ops.Reduction.L2 and not whole_numbers(axes):
        return at.b.emit(ops.Abs(), x)
    return at.b.reduce(kind, x, whole_numbers(axes) if x.rank else [], keep=at.flag("keep_dims", at.context.is_legacy))


def _add_reduction(name: str, kind: ops.Reduction) -> None:
    modern(name)(lambda at, x, axes: reduced(at, kind, x, axes))


for _kind, _name in (*REDUCTIONS.items(), *LOGICAL_REDUCTIONS.items()):
    _add_reduction(_name, _kind)


@modern("ReduceL1")
def reduce_l1(at: Site, x: Value, axes: Value) -> Value:
    return reduced(at, ops.Reduction.SUM, at.b.emit(ops.Abs(), x), axes)


@modern("CumSum")
def cumulative_sum(at: Site, x: Value, axis: Value | None = None) -> Value:
    along = 0 if axis is None else normalize_axis(number(axis), x.rank)
    return at.b.emit(ops.Accumulate(along, ops.Reduction.SUM, at.flag("exclusive"), at.flag("reverse")), x)


@modern("SoftMax")
def softmax(at: Site, x: Value) -> Value:
    return at.b.emit(ops.Softmax(at.axis(x, 1)), x)


@modern("LogSoftmax")
def log_softmax(at: Site, x: Value) -> Value:
    return at.b.emit(ops.LogSoftmax(at.axis(x, 1)), x)


@modern("BatchNormInference")
def batch_norm(at: Site, *operands: Value) -> Value:
    b = at.b
    # The first opset put the data third.
    x, gamma, beta, mean, variance = sorted(exactly(5, operands, "operands"), key=lambda value: value.rank == 1)
    scale = b.div(gamma, b.emit(ops.Sqrt(), b.add(variance, at.real("epsilon"))))
    return b.add(b.mul(x, by_channel(b, scale, x)), by_channel(b, b.sub(beta, b.mul(mean, scale)), x))


def _standardized(b: Builder, x: Value, axes: Iterable[int], epsilon: float) -> Value:
    over = tuple(sorted({normalize_axis(axis, x.rank) for axis in axes}))
    if x.rank > 3 and over == tuple(range(2, x.rank)) and isinstance(x.shape[1], int):
        ones, zeros = (b.full([x.shape[1]], fill, x.dtype) for fill in (1, 0))
        return b.emit(ops.InstanceNorm(Layout.CHANNELS_FIRST, epsilon), x, ones, zeros)
    return b.emit(ops.LayerNorm(over, epsilon), x, b.constant(1, x.dtype), b.constant(0, x.dtype))


@modern("MVN")
def mean_variance_norm(at: Site, x: Value, axes: Value | None = None) -> Value:
    b, epsilon = at.b, float32(at.real("eps", 1e-9))
    over: Sequence[int] = range(1 if at.flag("across_channels") else 2, x.rank)
    over = whole_numbers(axes) if axes is not None else at.integers("reduction_axes", over)
    if not over:
        raise UnsupportedError("no axis to normalize")
    divides = at.flag("normalize_variance")
    if divides and at.word("eps_mode", "inside_sqrt") == "inside_sqrt":
        return _standardized(b, x, over, epsilon)
    centred = b.sub(x, b.reduce(ops.Reduction.MEAN, x, over))
    if not divides:
        return centred
    variance = b.reduce(ops.Reduction.MEAN, b.mul(centred, centred), over)
    return b.div(centred, b.add(b.emit(ops.Sqrt(), variance), epsilon))


@modern("GroupNormalization")
def group_norm(at: Site, x: Value, scale: Value, bias: Value) -> Value:
    b = at.b
    grouped = b.reshape(x, [b.dim(x, 0), at.integer("num_groups"), -1])
    normal = b.reshape(_standardized(b, grouped, [2], float32(at.real("epsilon"))), b.shape(x))
    return b.add(b.mul(normal, by_channel(b, scale, x)), by_channel(b, bias, x))


def unit_length(b: Builder, x: Value, axes: Iterable[int], epsilon: float, *, adds: bool = True) -> Value:
    squares = b.reduce(ops.Reduction.SUM, b.mul(x, x), axes)
    return b.div(x, b.emit(ops.Sqrt(), b.add(squares, epsilon) if adds else b.maximum(squares, epsilon)))


@modern("NormalizeL2")
def normalize_l2(at: Site, x: Value, axes: Value) -> Value:
    over, epsilon, adds = whole_numbers(axes), float32(at.real("eps")), at.word("eps_mode") == "add"
    if not over:
        return at.b.cast(at.b.emit(ops.NotEqual(), x, 0), x.dtype)
    if len(over) == 1 and not adds and epsilon >= 0:
        return at.b.emit(ops.L2Normalize(normalize_axis(over[0], x.rank), epsilon**0.5), x)
    return unit_length(at.b, x, over, epsilon, adds=adds)


@modern("GRN")
def global_response_norm(at: Site, x: Value) -> Value:
    return unit_length(at.b, x, [1], at.real("bias"))


def response_norm(at: Site, x: Value, axes: Sequence[int], size: int, bias: float) -> Value:
    b, alpha, beta = at.b, float32(at.real("alpha")), float32(at.real("beta"))
    if size % 2 == 0 or size < 0:
        raise UnsupportedError(f"a window of {size}")
    if list(axes) == [1]:
        return b.emit(ops.LocalResponseNorm(1, size, alpha / size, beta, bias), x)
    if sorted(axes) != list(range(2, x.rank)):
        raise UnsupportedError(f"the axes {list(axes)}")
    window = ops.Window.of([size] * len(axes), pads=[(size // 2, size // 2)] * len(axes))
    mean = b.emit(ops.AveragePool(Layout.CHANNELS_FIRST, window, counts_padding=True), b.mul(x, x))
    return b.mul(x, b.emit(ops.Pow(), b.add(b.mul(mean, alpha), bias), -beta))


@modern("LRN")
def local_response_norm(at: Site, x: Value, axes: Value) -> Value:
    bias = float32(at.real("bias"))
    whole = float(np.trunc(bias))
    if whole != bias:
        at.note(f"OpenVINO takes the bias {bias:g} for {whole:g}, and so does nnferry")
    return response_norm(at, x, whole_numbers(axes), at.integer("size"), whole)
