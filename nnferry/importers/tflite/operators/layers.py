"""Convolutions, pools, matrix products and normalizations."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.importers.tflite.call import Call, converts
from nnferry.ir import Builder, Dim, Layout, Value, ops
from nnferry.ir.dims import ceil_div, free
from nnferry.ir.op import check_rank, require
from nnferry.ir.types import fixed

_LAST = Layout.CHANNELS_LAST
_L2_EPSILON = 1e-6


def window_of(call: Call, kernel: Sequence[int]) -> ops.Window:
    axes, padding = "dhw"[-len(kernel) :], call.option("padding")
    require(padding in ("SAME", "VALID"), f"the padding is of the unknown kind {padding}")
    return ops.Window.of(
        kernel,
        [call.option(f"stride_{axis}") for axis in axes],
        [call.option(f"dilation_{axis}_factor", 1) for axis in axes],
        padding=ops.Padding.SAME_UPPER if padding == "SAME" else ops.Padding.EXPLICIT,
    )


def _kernel(filters: Value) -> tuple[int, ...]:
    return fixed(filters.shape[1:-1])


def _convolved(call: Call, b: Builder, filters: Value) -> Value:
    x = call.input(0)
    check_rank(x.type, filters.rank, "the input")
    groups = x.shape[-1] // filters.shape[-1]
    if not isinstance(groups, int):
        multiplier, declared = call.option("depth_multiplier", 0), call.tensor(0).shape[-1]
        groups = filters.shape[0] // multiplier if multiplier > 0 else declared // filters.shape[-1] or 1
    op = ops.Conv(_LAST, window_of(call, _kernel(filters)), groups if isinstance(groups, int) else 1)
    return call.activated(b.emit(op, x, filters, *call.bias(2)))


@converts("CONV_2D")
def conv_2d(call: Call, b: Builder) -> Value:
    check_rank(call.raw(1).type, 4, "the filter")
    return _convolved(call, b, call.weights(1))


@converts("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(call: Call, b: Builder) -> Value:
    require(call.raw(1).shape[:1] == (1,), "the filter's first size is not 1")
    return _convolved(call, b, b.transpose(call.weights(1), (3, 1, 2, 0)))


@converts("CONV_3D")
def conv_3d(call: Call, b: Builder) -> Value:
    return _convolved(call, b, b.transpose(call.weights(1), (4, 0, 1, 2, 3)))


@converts("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transpose_conv(call: Call, b: Builder) -> Value:
    """The gradient of a convolution from the given shape, whose padding it therefore has."""
    x, shape = call.input(2), call.sizes(0)
    filters = call.weights(1) if call.kind == "TRANSPOSE_CONV" else b.transpose(call.weights(1), (3, 0, 1, 2, 4))
    check_rank(x.type, filters.rank, "the input")
    require(shape.shape == (x.rank,), "the output shape has the wrong length")
    window = window_of(call, _kernel(filters))
    wanted = [free() if size is None else size for size in (shape.type.contents or (None,) * x.rank)[1:-1]]
    pads, open_axes = [], []
    for axis, (size, result, stride, extent) in enumerate(zip(x.shape[1:], wanted, window.strides, window.extents)):
        before = _padding_before(result, stride, extent) if window.padding is ops.Padding.SAME_UPPER else 0
        after = (size - 1) * stride + extent - before - result
        if not isinstance(after, int):
            after = 1 - stride
            open_axes.append(axis + 1)
        pads.append((before, after))
    op = ops.ConvTranspose(_LAST, ops.Window.of(window.kernel, window.strides, window.dilations, pads))
    y = call.activated(b.emit(op, x, filters, *call.bias(3, x=2)))
    return b.slice(y, open_axes, [0] * len(open_axes), b.gather(shape, open_axes)) if open_axes else y


def _padding_before(size: Dim, stride: int, extent: int) -> int:
    total = (ceil_div(size, stride) - 1) * stride + extent - size
    if isinstance(total, int):
        return max(total, 0) // 2
    if extent > 2:
        raise UnsupportedError("padding that depends on a size computed at run time")
    return 0


@converts("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D", copies=True)
def pool(call: Call, b: Builder) -> Value:
    x, window = call.input(0), window_of(call, (call.option("filter_height"), call.option("filter_width")))
    if call.kind == "L2_POOL_2D":
        return call.activated(b.emit(ops.Sqrt(), b.emit(ops.AveragePool(_LAST, window), b.mul(x, x))))
    kind = ops.MaxPool if call.kind == "MAX_POOL_2D" else ops.AveragePool
    if kind is ops.AveragePool and x.dtype.is_integer:
        raise UnsupportedError("integers with no scale")
    return call.activated(b.emit(kind(_LAST, window), x))


@converts("FULLY_CONNECTED")
def fully_connected(call: Call, b: Builder) -> Value:
    if call.option("weights_format", "DEFAULT") != "DEFAULT":
        raise UnsupportedError("shuffled weights")
    if call.option("quant_spec", ()):
        raise UnsupportedError("a quant_spec, whose arithmetic is not implemented")
    x, weights = call.input(0), call.weights(1)
    check_rank(weights.type, 2, "the weight matrix")
    keeps_rank = call.option("keep_num_dims", False)
    is_matrix = x.rank == 2 and x.shape[1] == weights.shape[1]
    rows = x if is_matrix or (keeps_rank and x.rank > 1) else b.reshape(x, [-1, b.dim(weights, 1)])
    y = call.activated(b.emit(ops.Linear(), rows, weights, *call.bias(2)))
    return b.reshape(y, [-1]) if keeps_rank and x.rank == 1 else y


@converts("BATCH_MATMUL")
def batch_matmul(call: Call, b: Builder) -> Value:
    x, y = call.input(0), call.weights(1)
    if x.dtype.is_integer or (call.result_dtype.is_integer and call.result_dtype.bits > 16):
        x, y = (b.cast(call.raw(n), call.result_dtype) for n in range(2))
        if any(q and any(q.zero_points) for q in (call.tensor(0).quantization, call.tensor(1).quantization)):
            raise UnsupportedError("an integer result from operands with zero points")
    return b.emit(ops.MatMul(call.option("adj_x", False), call.option("adj_y", False)), x, y)


@converts("SOFTMAX")
def softmax(call: Call, b: Builder) -> Value:
    x, beta = call.input(0), call.option("beta")
    return b.emit(ops.Softmax(x.rank - 1), x if beta == 1 else b.mul(x, beta))


@converts("LOG_SOFTMAX")
def log_softmax(call: Call, b: Builder) -> Value:
    return b.emit(ops.LogSoftmax(call.raw(0).rank - 1), call.input(0))


@converts("L2_NORMALIZATION")
def l2_normalization(call: Call, b: Builder) -> Value:
    return call.activated(b.emit(ops.L2Normalize(call.raw(0).rank - 1, _L2_EPSILON), call.input(0)))


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(call: Call, b: Builder) -> Value:
    x, radius = call.input(0), call.option("radius")
    require(radius >= 0, "the radius is negative")
    return b.emit(ops.LocalResponseNorm(x.rank - 1, 2 * radius + 1, *map(call.option, ("alpha", "beta", "bias"))), x)
