"""Operators of ONNX Runtime's own that exporters and its optimizers write, beside those for transformers."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.importers import composites
from nnferry.importers.inversion import inverse_matrix
from nnferry.importers.onnx.call import MICROSOFT, Call, converts
from nnferry.importers.onnx.operators.convolution import NCHW, convolved, window_of
from nnferry.importers.onnx.operators.linear import matrix_product
from nnferry.importers.validation import exactly, whole_numbers
from nnferry.ir import Builder, DType, Layout, Value, ops
from nnferry.ir.op import check_rank, require
from nnferry.ir.types import normalize_axis

_NHWC, _SUM = Layout.CHANNELS_LAST, ops.Reduction.SUM


@converts("Inverse", domain=MICROSOFT)
def matrix_inverse(call: Call) -> Value:
    return inverse_matrix(call.b, call.x)


@converts("CDist", domain=MICROSOFT)
def distances(call: Call) -> Value:
    b, (x, y) = call.b, call.inputs(2)
    takes_root = call.choice("metric", {"euclidean": True, "sqeuclidean": False}, "sqeuclidean")
    check_rank(x.type, 2, "the first operand")
    lengths = b.add(b.reduce(_SUM, b.mul(x, x), [1]), b.reduce(_SUM, b.mul(y, y), [1], keep=False))
    squares = b.emit(ops.Abs(), b.sub(lengths, b.mul(b.emit(ops.MatMul(transpose_b=True), x, y), 2)))
    return b.emit(ops.Sqrt(), squares) if takes_root else squares


@converts("MatMulInteger16", domain=MICROSOFT)
def short_integer_product(call: Call) -> Value:
    b, operands = call.b, call.inputs(2)
    product = matrix_product(b, *(b.cast(x, DType.INT32) for x in operands))
    return b.cast(product, DType.UINT32) if all(x.dtype.is_unsigned for x in operands) else product


@converts("Unique", domain=MICROSOFT)
def unique(call: Call) -> list[Value]:
    values, _, places, counts = call.b.emit_all(ops.Unique(0, is_sorted=False), call.x)
    return [values, places, counts]


@converts("UnfoldTensor", domain=MICROSOFT)
def unfold(call: Call) -> Value:
    axis, size, step = (
        normalize_axis(call.integer("dim", -1), call.x.rank),
        call.integer("size"),
        call.integer("step", 1),
    )
    require(min(size, step) > 0, f"it has the size {size} and the step {step}")
    return call.b.move_axis(composites.frames(call.b, call.x, axis, size, step), axis + 1, -1)


@converts("CropAndResize", domain=MICROSOFT)
def crop_and_resize(call: Call) -> Value:
    """Boxes are y1, x1, y2, x2 in 0..1, which are the centres of the first and the last pixel."""
    b, (x, boxes, images) = call.b, call.inputs(3)
    check_rank(x.type, 4, "the input")
    is_nearest = call.choice("mode", {"bilinear": False, "nearest": True}, "bilinear")
    call.constant(3, "a crop size")
    counts = exactly(2, whole_numbers(call.input(3)), "crop sizes")
    require(min(counts) > 0, f"the crop size is {counts}")
    (_, channels, *sides), corners = b.sizes(x), b.split(boxes, 1, [1] * 4)
    pixels = b.reshaped(b.to_layout(x, NCHW, _NHWC), [-1, channels])
    places = [_crop_places(b, *each) for each in zip(corners[:2], corners[2:], sides, counts)]
    rows, columns = (
        _crop_taps(b, b.unsqueeze(place, [3, 2 - n]), side, is_nearest)
        for n, (place, side) in enumerate(zip(places, sides))
    )
    height, width = (b.scalar(side, DType.INT32) for side in sides)
    first_rows = b.mul(b.reshape(b.cast(images, DType.INT32), [-1, 1, 1, 1]), height)
    result = b.sum(
        b.mul(b.gather(pixels, b.squeeze(b.add(b.mul(b.add(first_rows, row), width), column), [3])), b.mul(u, v))
        for row, u in rows[1]
        for column, v in columns[1]
    )
    result = b.where(b.emit(ops.And(), rows[0], columns[0]), result, call.number("extrapolation_value", 0))
    return b.to_layout(result, _NHWC, NCHW)


def _crop_places(b: Builder, start: Value, end: Value, side: int | Value, count: int) -> Value:
    """As [boxes, count]. The last is computed from the end, so that rounding cannot put it outside."""
    last = b.sub(b.scalar(side, start.dtype), 1)
    if count == 1:
        return b.mul(b.mul(b.add(start, end), 0.5), last)
    pitch = b.div(b.mul(b.sub(end, start), last), count - 1)
    inner = b.add(b.mul(start, last), b.mul(pitch, b.cast(b.arange(count - 1), start.dtype)))
    return b.concat([inner, b.mul(end, last)], 1)


def _crop_taps(
    b: Builder, place: Value, side: int | Value, is_nearest: bool
) -> tuple[Value, list[tuple[Value, Value]]]:
    """Whether each place is in the picture, and its pixels with their weights."""
    inside = b.minimum(b.maximum(place, 0), b.sub(b.scalar(side, place.dtype), 1))
    below = b.emit(ops.Floor(), b.add(inside, 0.5) if is_nearest else inside)
    share = b.sub(inside, below)
    taps = (
        [(below, b.constant(1, place.dtype))]
        if is_nearest
        else [(below, b.sub(1, share)), (b.emit(ops.Ceil(), inside), share)]
    )
    return b.emit(ops.Equal(), inside, place), [(b.cast(pixel, DType.INT32), weight) for pixel, weight in taps]


@converts("NhwcConv", domain=MICROSOFT)
def channels_last_conv(call: Call) -> Value:
    b, (x, filters) = call.b, call.inputs(2)
    x, filters = (b.to_layout(value, _NHWC, NCHW) for value in (x, filters))
    return b.to_layout(convolved(call, x, filters, call.optional(2)), NCHW, _NHWC)


@converts("NhwcMaxPool", domain=MICROSOFT)
def channels_last_max_pool(call: Call) -> Value:
    return call.b.emit(ops.MaxPool(_NHWC, window_of(call, call.integers("kernel_shape"))), call.x)


@converts("BiasSplitGelu", domain=MICROSOFT)
def gated_gelu(call: Call) -> Value:
    b, x = call.b, call.b.add(*call.inputs(2))
    half = b.emit(ops.FloorDiv(), b.dim(x, -1), 2)
    return b.mul(b.cut(x, -1, 0, half), b.emit(ops.Gelu(), b.cut(x, -1, half)))


@converts("GemmFastGelu", domain=MICROSOFT)
def product_with_gelu(call: Call) -> Value:
    b, product = call.b, matrix_product(call.b, *call.inputs(2))
    return b.emit(ops.Gelu(approximate=True), b.sum([product, *filter(None, [call.optional(2)])]))


@converts("ScaledSiLU", domain=MICROSOFT)
def scaled_swish(call: Call) -> Value:
    b, alpha = call.b, call.number("alpha", 1)
    return b.emit(ops.Swish(), b.mul(call.x, call.scalar(1, call.x.dtype) if call.optional(1) else alpha))


@converts("GatedAdd", domain=MICROSOFT)
def gated_add(call: Call) -> Value:
    b, (x, y, gate) = call.b, call.inputs(3)
    if call.optional(3):
        raise UnsupportedError("the operand gate_weight")
    return b.add(x, b.mul(y, gate))


@converts("GatedRMSNorm", domain=MICROSOFT)
def gated_rms_norm(call: Call) -> Value:
    """Over each run of as many elements as the scale has."""
    b, (x, scale, gate) = call.b, (call.b.cast(value, DType.FLOAT32) for value in call.inputs(3))
    activation = call.choice(
        "activation", {"silu": ops.Swish(), "swish": ops.Swish(), "sigmoid": ops.Sigmoid()}, "silu"
    )
    runs = b.reshape(x, [-1, b.size(scale, 0)])
    power = b.add(b.reduce(ops.Reduction.MEAN, b.mul(runs, runs), [1]), call.number("epsilon", 1e-5))
    normalized = b.reshape(b.mul(b.mul(runs, b.emit(ops.Rsqrt(), power)), scale), b.shape(x))
    return b.cast(b.mul(normalized, b.emit(activation, gate)), call.x.dtype)


@converts("ParametricSoftplus", "ScaledTanh")
def scaled_activation(call: Call) -> Value:
    """These two and Scale have left the standard, and ONNX Runtime keeps them."""
    b, activation = call.b, ops.Tanh() if call.op == "ScaledTanh" else ops.Softplus()
    return b.mul(b.emit(activation, b.mul(call.x, call.number("beta"))), call.number("alpha"))


@converts("Scale")
def scale(call: Call) -> Value:
    return call.b.mul(call.x, call.number("scale", 1))
