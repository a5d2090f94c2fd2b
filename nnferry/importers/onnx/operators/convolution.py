"""Convolutions and pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from nnferry.errors import RuntimeFaultError, UnsupportedError
from nnferry.importers.onnx.call import MICROSOFT, Call, converts
from nnferry.importers.onnx.operators.elementwise import clipped
from nnferry.importers.validation import exactly
from nnferry.ir import Builder, Layout, Value, ops
from nnferry.ir.op import check_rank, require
from nnferry.ir.types import fixed

NCHW = Layout.CHANNELS_FIRST
_PADDINGS = {
    "": ops.Padding.EXPLICIT,
    "NOTSET": ops.Padding.EXPLICIT,
    "VALID": ops.Padding.EXPLICIT,
    "SAME_UPPER": ops.Padding.SAME_UPPER,
    "SAME_LOWER": ops.Padding.SAME_LOWER,
}


def window_of(call: Call, kernel: Sequence[int]) -> ops.Window:
    pads = call.integers("pads", (), 2 * len(kernel))
    is_padded = pads and call.text("auto_pad", "") != "VALID"
    return ops.Window.of(
        kernel,
        call.integers("strides", ()),
        call.integers("dilations", ()),
        list(zip(pads, pads[len(kernel) :])) if is_padded else None,
        call.choice("auto_pad", _PADDINGS, "NOTSET"),
        ops.Rounding.CEIL if call.flag("ceil_mode") else ops.Rounding.FLOOR,
    )


def _with_short_sides(call: Call, window: ops.Window, x: Value) -> ops.Window:
    """ONNX Runtime divides towards zero, which finds one window in a side that is less than a stride too short."""
    if window.padding is not ops.Padding.EXPLICIT or window.rounding is ops.Rounding.CEIL or x.rank != window.rank + 2:
        return window
    pads = []
    for size, extent, stride, (before, after) in zip(x.shape[2:], window.extents, window.strides, window.pads):
        lack = extent - before - size - after
        pads.append((before, after + lack if isinstance(lack, int) and size != 0 and 0 < lack < stride else after))
    if tuple(pads) == window.pads:
        return window
    call.reader.session.note("its window is larger than the input: ONNX Runtime gives one result, as does nnferry")
    return replace(window, pads=tuple(pads))


def filter_window(call: Call, filters: Value) -> ops.Window:
    kernel = call.integers("kernel_shape", ()) or fixed(filters.shape[2:])
    return window_of(call, kernel)


def convolved(call: Call, x: Value, filters: Value, bias: Value | None = None) -> Value:
    op = ops.Conv(NCHW, _with_short_sides(call, filter_window(call, filters), x), call.integer("group", 1))
    return call.b.emit(op, x, filters, *filter(None, [bias]))


@converts("Conv")
def conv(call: Call) -> Value:
    return convolved(call, call.x, call.input(1), call.optional(2))


def activated(b: Builder, x: Value, name: str, parameters: Sequence[float]) -> Value:
    """The activation that ONNX Runtime's optimizer fused into an operator."""
    match name, parameters:
        case "", _:
            return x
        case "Relu" | "Sigmoid" | "Tanh" | "HardSwish" | "Softplus" | "Softsign", _:
            return b.emit(getattr(ops, name)(), x)
        case "LeakyRelu" | "Elu", [alpha, *_]:
            return b.emit(getattr(ops, name)(alpha), x)
        case "HardSigmoid", [alpha, beta]:
            return b.emit(ops.HardSigmoid(alpha, beta), x)
        case "Clip", [low, high]:
            return clipped(b, x, low, high)
    raise UnsupportedError(f'the fused activation "{name}"')


@converts("FusedConv", domain=MICROSOFT)
def fused_conv(call: Call) -> Value:
    result = call.b.add(conv(call), call.input(3)) if call.optional(3) else conv(call)
    return activated(call.b, result, call.text("activation", ""), call.numbers("activation_params", []))


@converts("ConvTransposeWithDynamicPads", domain=MICROSOFT)
def conv_transpose_with_pads(call: Call) -> Value:
    b, pads = call.b, call.b.elements(call.sizes(2))
    call.items = [*call.items[:2], *call.items[3:]]
    result, count = conv_transpose(call), len(exactly(2 * (call.x.rank - 2), pads, "pads")) // 2
    stops = [b.sub(b.dim(result, 2 + n), after) for n, after in enumerate(pads[count:])]
    return b.slice(result, range(2, 2 + count), pads[:count], stops)


@converts("ConvTranspose")
def conv_transpose(call: Call) -> Value:
    b, (x, filters), groups = call.b, call.inputs(2), call.integer("group", 1)
    require(groups > 0, f"it has {groups} groups")
    window = filter_window(call, filters)
    check_rank(filters.type, window.rank + 2, "the filter")
    window = replace(window, pads=_transposed_pads(call, window), padding=ops.Padding.EXPLICIT)
    if groups == 1:
        filters = b.move_axis(filters, 1, 0)
    elif filters.shape[:2] != (groups, 1):
        inputs, outputs, *kernel = filters.type.static_shape
        by_group = b.reshape(filters, [groups, inputs // groups, outputs, -1])
        filters = b.reshape(b.move_axis(by_group, 2, 1), [groups * outputs, inputs // groups, *kernel])
    return b.emit(ops.ConvTranspose(NCHW, window, groups), x, filters, *filter(None, [call.optional(2)]))


def _transposed_pads(call: Call, window: ops.Window) -> ops.Pads:
    extras = call.integers("output_padding", [0] * window.rank, window.rank)
    wanted = call.integers("output_shape", ())[-window.rank :]
    require(len(wanted) in (0, window.rank), "its output_shape is shorter than its kernel")
    check_rank(call.x.type, window.rank + 2, "the input")
    if not wanted and window.padding is ops.Padding.EXPLICIT:
        return tuple((before, after - extra) for (before, after), extra in zip(window.pads, extras, strict=True))
    pads = []
    for n, (stride, extent, extra) in enumerate(zip(window.strides, window.extents, extras, strict=True)):
        total = (call.x.shape[n + 2] - 1) * stride + extra + extent - wanted[n] if wanted else extra + extent - stride
        if not isinstance(total, int):
            raise UnsupportedError("a fixed output shape for an input of free size")
        total = total if wanted else max(total, 0)
        before = max(total if window.padding is ops.Padding.SAME_UPPER else total + 1, 0) // 2
        pads.append((before, total - before - extra))
    return tuple(pads)


@converts("MaxPool")
def max_pool(call: Call) -> list[Value]:
    b, x = call.b, call.x
    window = _with_short_sides(call, window_of(call, call.integers("kernel_shape")), x)
    result = b.emit(ops.MaxPool(NCHW, window), x)
    if not call.wants(1):
        return [result]
    batch, channels, *sizes = b.dims(x)
    positions = b.emit(ops.ArgMaxPool(NCHW, window), x)
    if call.flag("storage_order"):
        by_column = b.reshape(b.arange(b.product(sizes)), sizes[::-1])
        positions = b.gather(b.reshape(b.transpose(by_column, reversed(range(len(sizes)))), [-1]), positions)
    planes = b.reshape(b.arange(b.mul(batch, channels)), [batch, channels, *[1] * len(sizes)])
    return [result, b.add(positions, b.mul(planes, b.product(sizes)))]


def average_pooled(call: Call, x: Value) -> Value:
    window = window_of(call, call.integers("kernel_shape"))
    counts_padding, is_ceiled = call.flag("count_include_pad"), window.rounding is ops.Rounding.CEIL
    hangs_over = is_ceiled and window.floored(x.shape[2:]) != replace(window, rounding=ops.Rounding.FLOOR)
    if counts_padding and hangs_over and max(window.dilations) > 1:
        raise RuntimeFaultError(
            "a dilated window that hangs over and counts padding, on which ONNX's tests and ONNX Runtime disagree"
        )
    fitted = _with_short_sides(call, window, x)
    if counts_padding and fitted != window:  # what hangs over the declared padding does not count
        before, after = ([0, 0, *side] for side in zip(*window.pads))
        x, counts_padding = call.b.pad(x, before, after), False
        fitted = replace(window, pads=tuple((0, new[1] - old[1]) for new, old in zip(fitted.pads, window.pads)))
    return call.b.emit(ops.AveragePool(NCHW, fitted, counts_padding), x)


@converts("AveragePool")
def average_pool(call: Call) -> Value:
    return average_pooled(call, call.x)


@converts("LpPool", "GlobalLpPool")
def lp_pool(call: Call) -> Value:
    b, x, order = call.b, call.x, call.number("p", 2)
    powers = b.mul(x, x) if order == 2 else b.emit(ops.Pow(), b.emit(ops.Abs(), x), order)
    if call.op == "GlobalLpPool":
        total = b.reduce(ops.Reduction.SUM, powers, range(2, x.rank))
    else:
        window = window_of(call, call.integers("kernel_shape"))
        if window.rounding is ops.Rounding.CEIL:
            window = window.floored(x.shape[2:]) or window
        window = _with_short_sides(call, window, x)
        total = b.mul(b.emit(ops.AveragePool(NCHW, window, counts_padding=True), powers), math.prod(window.kernel))
    return b.emit(ops.Pow(), total, 1 / order)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(call: Call) -> Value:
    kind = ops.Reduction.MAX if call.op == "GlobalMaxPool" else ops.Reduction.MEAN
    return call.b.reduce(kind, call.x, range(2, call.x.rank))
