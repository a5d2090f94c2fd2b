"""QDQ, integer and dynamically quantized operators: all become Quantize and Dequantize around float operators."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.importers.onnx.call import MICROSOFT, Call, converts
from nnferry.importers.onnx.operators.convolution import average_pooled, convolved
from nnferry.importers.onnx.operators.linear import general_product, matrix_product
from nnferry.importers.onnx.operators.recurrent import recurrent_layer
from nnferry.importers.onnx.operators.shapes import flattened
from nnferry.importers.onnx.scope import ForeignConstant
from nnferry.importers.onnx.tensors import element_type
from nnferry.ir import Builder, DType, Layout, Value, ops
from nnferry.ir.types import normalize_axis

_EXACT_IN_FLOAT32 = 2**24


def affine(
    b: Builder, kind: type[ops.Affine], x: Value, scale: Value, zero_point: Value, axis: int, block: int = 0
) -> Value:
    """Brings the parameters, either of which may have one element, to the shape that the IR asks for."""
    if scale.type.size == 1 and zero_point.type.size == 1:
        return b.emit(kind(), x, b.reshape(scale, []), b.reshape(zero_point, []))
    axis = normalize_axis(axis, x.rank)
    if block and zero_point.weights and zero_point.type.size == 1 and scale.type.is_static:
        zero_point = b.constant(zero_point.weights.reshaped(()).broadcast(scale.type.static_shape))
    scale, zero_point = b.expand(scale, b.shape(zero_point)), b.expand(zero_point, b.shape(scale))
    if scale.rank > 1 and not block:
        raise UnsupportedError("quantization parameters that vary along several axes")
    return b.emit(kind(axis, block or None), x, scale, zero_point)


def _dequantized(call: Call, index: int, axis: int = 1) -> Value:
    """The operand at `index`, whose scale and zero point follow it."""
    x = call.input(index)
    zero_point = call.optional(index + 2) or call.b.constant(0, x.dtype)
    return affine(call.b, ops.Dequantize, x, call.input(index + 1), zero_point, axis)


def _quantized(call: Call, x: Value, index: int, dtype: DType) -> Value:
    """x by the scale at `index` and the zero point after it."""
    return affine(call.b, ops.Quantize, x, call.input(index), call.optional(index + 1) or call.b.constant(0, dtype), 1)


@converts("QuantizeLinear")
@converts("QuantizeLinear", domain=MICROSOFT)
def quantize(call: Call) -> Value:
    b, (x, scale) = call.b, call.inputs(2)
    code, precision = call.integer("output_dtype", 0), call.integer("precision", 0)
    zero_point = call.optional(2) or b.constant(0, element_type(code) if code else DType.UINT8)
    dtype = element_type(precision) if precision else scale.dtype if scale.type.is_float else DType.FLOAT32
    x, scale = b.cast(x, dtype), b.cast(scale, dtype)
    return affine(b, ops.Quantize, x, scale, zero_point, call.integer("axis", 1), call.integer("block_size", 0))


@converts("DequantizeLinear")
@converts("DequantizeLinear", domain=MICROSOFT)
def dequantize(call: Call) -> Value:
    b, scale, code = call.b, call.input(1), call.integer("output_dtype", 0)
    axis, block, item = call.integer("axis", 1), call.integer("block_size", 0), call.item(0)
    if isinstance(item, ForeignConstant) and item.widened is not None and not block:  # float8, with zero point 0
        values = b.cast(b.constant(item.widened), scale.dtype)
        result = b.mul(values, scale if scale.type.size == 1 else b.along(scale, axis, values.rank))
    else:
        zero_point = call.optional(2) or b.constant(0, call.x.dtype)
        result = affine(b, ops.Dequantize, call.x, scale, zero_point, axis, block)
    return b.cast(result, element_type(code)) if code else result


def _dynamically_quantized(b: Builder, x: Value) -> list[Value]:
    low = b.minimum(b.reduce(ops.Reduction.MIN, x, range(x.rank), keep=False), 0)
    high = b.maximum(b.reduce(ops.Reduction.MAX, x, range(x.rank), keep=False), 0)
    scale = b.where(b.emit(ops.Equal(), low, high), 1, b.div(b.sub(high, low), 255))
    zero_point = b.cast(
        b.emit(ops.Round(), b.emit(ops.Clip(0, 255), b.div(b.emit(ops.Neg(), low), scale))), DType.UINT8
    )
    return [b.emit(ops.Quantize(), x, scale, zero_point), scale, zero_point]


def _rounded_dynamically(b: Builder, x: Value) -> Value:
    return b.emit(ops.Dequantize(), *_dynamically_quantized(b, x))


@converts("DynamicQuantizeLinear")
def dynamic_quantize(call: Call) -> list[Value]:
    return _dynamically_quantized(call.b, call.x)


def _bias(call: Call, index: int, scale: Value) -> Value | None:
    bias = call.optional(index)
    return bias and affine(call.b, ops.Dequantize, bias, scale, call.b.constant(0, bias.dtype), -1)


@converts("QLinearConv")
@converts("QLinearConv", domain=MICROSOFT)
def integer_conv(call: Call) -> Value:
    b, first = call.b, Layout.CHANNELS_FIRST
    layout = first.other if call.domain and call.flag("channels_last") else first
    x, bias = b.to_layout(_dequantized(call, 0), layout, first), _bias(call, 8, b.mul(call.input(1), call.input(4)))
    result = b.to_layout(convolved(call, x, _dequantized(call, 3, 0), bias), first, layout)
    return _quantized(call, result, 6, call.x.dtype)


@converts("QLinearMatMul")
def integer_matmul(call: Call) -> Value:
    b = call.b
    # float16 scales say nothing of the precision of the sums.
    call.items = [
        b.cast(item, DType.FLOAT32) if isinstance(item, Value) and item.type.is_float else item for item in call.items
    ]
    result = matrix_product(b, _dequantized(call, 0, -2), _dequantized(call, 3, -1))
    return _quantized(call, result, 6, call.x.dtype)


@converts("QGemm", domain=MICROSOFT)
def integer_gemm(call: Call) -> Value:
    b, alpha = call.b, call.number("alpha", 1)
    weights = _dequantized(call, 3, 0 if call.flag("transB") else 1)
    bias = _bias(call, 6, b.mul(b.mul(call.input(1), call.input(4)), alpha))
    result = general_product(call, _dequantized(call, 0), weights, bias, alpha)
    return _quantized(call, result, 7, call.x.dtype) if call.optional(7) else result


@converts("MatMulInteger", "ConvInteger")
def integer_sums(call: Call) -> Value:
    """Nearly always a Cast to float follows, and takes the float form, which every target has."""
    b, (x, weights), is_conv = call.b, call.inputs(2), call.op == "ConvInteger"
    axes = (1, 0) if is_conv else (-2, -1)
    zero_points = [call.optional(2) or b.constant(0, x.dtype), call.optional(3) or b.constant(0, weights.dtype)]
    one = b.constant(1, DType.FLOAT32)
    left, right = (affine(b, ops.Dequantize, v, one, z, axis) for v, z, axis in zip((x, weights), zero_points, axes))

    def summed(dtype: DType) -> Value:
        operands = b.cast(left, dtype), b.cast(right, dtype)
        return convolved(call, *operands) if is_conv else matrix_product(b, *operands)

    twin = summed(DType.FLOAT32)
    terms = weights.type.with_shape(weights.shape[1:]).size if is_conv else x.shape[-1]
    is_exact = isinstance(terms, int) and terms * 255 * 255 <= _EXACT_IN_FLOAT32
    result = b.cast(twin if is_exact else summed(DType.FLOAT64), DType.INT32)
    call.reader.float_twins[result] = twin
    return result


@converts("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_matmul(call: Call) -> Value:
    result = matrix_product(call.b, _rounded_dynamically(call.b, call.x), _dequantized(call, 1, -1))
    return call.b.add(result, call.input(4)) if call.optional(4) else result


@converts("MatMulIntegerToFloat", domain=MICROSOFT)
def integer_matmul_to_float(call: Call) -> Value:
    b = call.b

    def operand(index: int, axis: int) -> Value:
        x = call.input(index)
        zero_point = call.optional(index + 4) or b.constant(0, x.dtype)
        return affine(b, ops.Dequantize, x, call.input(index + 2), zero_point, axis)

    result = matrix_product(b, operand(0, -2), operand(1, -1))
    return b.add(result, call.input(6)) if call.optional(6) else result


@converts("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_lstm(call: Call) -> list[Value]:
    """The weights stay quantized. The activations, which ONNX Runtime rounds at each step, stay float."""
    b = call.b

    def matrices(index: int, parameters: int) -> Value:
        stored = b.transpose(call.input(index), (0, 2, 1))
        scale, zero_point = call.input(parameters), call.input(parameters + 1)
        directions, rows, _ = stored.type.static_shape
        by_row = [
            b.reshape(b.expand(b.reshape(v, [directions, -1]), [directions, rows]), [-1]) for v in (scale, zero_point)
        ]
        real = b.emit(ops.Dequantize(0), b.reshape(stored, [directions * rows, -1]), *by_row)
        return b.reshape(real, b.shape(stored))

    notice = "DynamicQuantizeLSTM keeps its quantized weights, and computes in float"
    if notice not in call.reader.session.notices:
        call.reader.session.notices.append(notice)
    return recurrent_layer(call, "LSTM", matrices(1, 8), matrices(2, 10))


@converts("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def integer_binary(call: Call) -> Value:
    op = ops.Add() if call.op == "QLinearAdd" else ops.Mul()
    return _quantized(call, call.b.emit(op, _dequantized(call, 0), _dequantized(call, 3)), 6, call.x.dtype)


@converts("QLinearSigmoid", "QLinearLeakyRelu", domain=MICROSOFT)
def integer_unary(call: Call) -> Value:
    op = ops.Sigmoid() if call.op == "QLinearSigmoid" else ops.LeakyRelu(call.number("alpha", 0.01))
    return _quantized(call, call.b.emit(op, _dequantized(call, 0)), 3, call.x.dtype)


@converts("QLinearSoftmax", domain=MICROSOFT)
def integer_softmax(call: Call) -> Value:
    b, x, axis = call.b, _dequantized(call, 0), call.axis(-1)
    if call.integer("opset") >= 13 or axis == x.rank - 1:
        return _quantized(call, b.emit(ops.Softmax(axis), x), 3, call.x.dtype)
    return b.reshape(_quantized(call, b.emit(ops.Softmax(1), flattened(b, x, axis)), 3, call.x.dtype), b.shape(x))


@converts("QLinearAveragePool", "QLinearGlobalAveragePool", domain=MICROSOFT)
def integer_pool(call: Call) -> Value:
    b, layout = call.b, Layout.CHANNELS_LAST if call.flag("channels_last") else Layout.CHANNELS_FIRST
    x = b.to_layout(_dequantized(call, 0), layout, Layout.CHANNELS_FIRST)
    is_global = call.op == "QLinearGlobalAveragePool"
    pooled = b.reduce(ops.Reduction.MEAN, x, range(2, x.rank)) if is_global else average_pooled(call, x)
    return b.to_layout(_quantized(call, pooled, 3, call.x.dtype), Layout.CHANNELS_FIRST, layout)


@converts("QLinearConcat", domain=MICROSOFT)
def integer_concat(call: Call) -> Value:
    parts = [_dequantized(call, index) for index in range(2, len(call.items), 3)]
    return _quantized(call, call.b.concat(parts, call.integer("axis")), 0, call.input(2).dtype)


@converts("QLinearWhere", domain=MICROSOFT)
def integer_where(call: Call) -> Value:
    return _quantized(call, call.b.where(call.x, _dequantized(call, 1), _dequantized(call, 4)), 7, call.input(1).dtype)
