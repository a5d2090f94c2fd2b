"""MediaPipe's custom operators. Their options are C structures."""

from __future__ import annotations

import struct

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.tflite.call import Call, converts
from nnferry.importers.tflite.operators.layers import window_of
from nnferry.ir import Builder, DType, Layout, Value, ops
from nnferry.ir.op import check_rank, require

_LAST = Layout.CHANNELS_LAST
_PADDINGS = {1: "SAME", 2: "VALID"}
_MAX_TAPS = 64
# A position within a window is a float, kept this far above its integer.
_POSITION_MARGIN = 0.1


def _read_options(call: Call, *further: str) -> None:
    names = ("padding", "stride_w", "stride_h", *further)
    options = dict(zip(names, struct.unpack_from(f"<{len(names)}i", call.operator.custom_options)))
    call.operator.options.update(options, padding=_PADDINGS.get(options["padding"], "unknown"))
    check_rank(call.raw(0).type, 4, "the input")


def _pool_window(call: Call) -> ops.Window:
    _read_options(call, "filter_width", "filter_height", "activation")
    window = window_of(call, (call.option("filter_height"), call.option("filter_width")))
    if call.option("activation"):
        raise UnsupportedError("a fused activation")
    if window.kernel[0] * window.kernel[1] > _MAX_TAPS:
        raise UnsupportedError(f"a window of more than {_MAX_TAPS} elements")
    return window


@converts("custom::Convolution2DTransposeBias")
def transposed_convolution(call: Call, b: Builder) -> Value:
    _read_options(call)
    x, filters = call.input(0), call.input(1)
    window = window_of(call, filters.type.static_shape[1:3])
    pads = [(0, 0), (0, 0)]
    if window.padding is ops.Padding.SAME_UPPER:
        # The size that XNNPACK takes from the file is the input's times the stride.
        declared, given = call.result.shape[1:3], call.tensor(0).shape[1:3]
        totals = [
            (n - 1) * s + k - m for n, m, s, k in zip(given, declared, window.strides, window.kernel, strict=True)
        ]
        require(all(0 <= total < size for total, size in zip(totals, window.kernel)), "the result's shape does not fit")
        pads = [(total // 2, total - total // 2) for total in totals]
    op = ops.ConvTranspose(_LAST, ops.Window.of(window.kernel, window.strides, pads=pads))
    return b.emit(op, x, filters, *call.bias(2))


@converts("custom::MaxPoolingWithArgmax2D")
def max_pool_with_positions(call: Call, b: Builder) -> list[Value]:
    x, window = call.input(0), _pool_window(call)
    pooled, pads = b.emit(ops.MaxPool(_LAST, window), x), window.explicit_pads(x.shape[1:3])
    if pads is None:
        raise UnsupportedError("padding that depends on a free dimension")
    before, after = ([0, *side, 0] for side in zip(*pads))
    x = b.pad(x, before, after, fill=float(np.finfo(np.float32).min))
    # On a tie the first position wins, column by column: that is XNNPACK's order, and only it runs this in LiteRT.
    rows, columns = window.kernel
    taps = [(row, column) for column in range(columns) for row in range(rows)]
    positions = b.expand(
        b.constant(len(taps) - 1 + _POSITION_MARGIN, x.dtype), b.dims(pooled) if len(taps) == 1 else []
    )
    for starts in reversed(taps[:-1]):
        stops = [start + 1 - size or ops.END for start, size in zip(starts, window.kernel)]
        is_greatest = b.emit(ops.Equal(), b.slice(x, [1, 2], starts, stops, window.strides), pooled)
        positions = b.where(is_greatest, starts[0] * columns + starts[1] + _POSITION_MARGIN, positions)
    return [pooled, positions]


@converts("custom::MaxUnpooling2D")
def max_unpool(call: Call, b: Builder) -> Value:
    x, window = call.input(0), _pool_window(call)
    if window.kernel != window.strides:
        raise UnsupportedError("windows that overlap or leave gaps")
    (rows, columns), positions = window.kernel, b.emit(ops.Floor(), b.cast(call.raw(1), DType.FLOAT32))
    deep = b.concat([b.where(b.emit(ops.Equal(), positions, n), x, 0) for n in range(rows * columns)], 3)
    if rows == columns:
        return b.emit(ops.DepthToSpace(_LAST, rows, ops.BlockOrder.DCR), deep)
    batch, height, width, channels = b.dims(x)
    blocks = b.reshape(deep, [-1, width, rows, b.mul(channels, columns)])
    return b.reshape(b.transpose(blocks, (0, 2, 1, 3)), [batch, b.mul(height, rows), b.mul(width, columns), channels])
