"""Constants, arithmetic, activations and normalizations."""

from __future__ import annotations

import functools

from nnferry.errors import UnsupportedError
from nnferry.importers.openvino.layers import elementwise, reduction
from nnferry.importers.openvino.legacy.blobs import blob, optional_blob, precision
from nnferry.importers.openvino.site import Site, by_channel, float32, legacy, modern
from nnferry.importers.openvino.weights import computed_in, element_type
from nnferry.importers.validation import paired
from nnferry.ir import DType, Op, Value, ops

_UNCHANGED = (
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceiling", "Clamp", "Cos", "Cosh", "Elu", "Erf"),
    *("Exp", "FakeQuantize", "Floor", "GRN", "Log", "LogSoftmax", "MVN", "Negative", "Select", "Sigmoid", "Sign"),
    *("Sin", "Sinh", "SoftMax", "SoftPlus", "SoftSign", "Sqrt", "Tan", "TanH", "ReduceL1", "ReduceL2", "ReduceMax"),
    *("ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"),
)
_RENAMED = {"Ceil": "ceiling", "Neg": "negative", "Logistic": "sigmoid", "Quantize": "fakequantize", "Copy": "identity"}
for _name in _UNCHANGED:
    legacy(_name)(modern[_name.lower()])
for _name, _successor in _RENAMED.items():
    legacy(_name)(modern[_successor])

_OPERATIONS: dict[str, Op] = {
    "sum": ops.Add(),
    "sub": ops.Sub(),
    "mul": ops.Mul(),
    "prod": ops.Mul(),
    "div": ops.Div(),
    "max": ops.Max(),
    "min": ops.Min(),
    "pow": ops.Pow(),
    "floor_mod": ops.Mod(),
    "squared_diff": ops.SquaredDifference(),
    "equal": ops.Equal(),
    "not_equal": ops.NotEqual(),
    "less": ops.Less(),
    "less_equal": ops.LessEqual(),
    "greater": ops.Greater(),
    "greater_equal": ops.GreaterEqual(),
    "logical_and": ops.And(),
    "logical_or": ops.Or(),
    "logical_xor": ops.Xor(),
}


@legacy("Const")
def constant(at: Site) -> Value:
    return blob(at, "custom", at.layer.outputs[0].dims)


@legacy("Convert")
def convert(at: Site, x: Value) -> Value:
    return at.b.cast(x, computed_in(element_type(at.text("precision", precision(at)))))


@legacy("Eltwise")
def eltwise(at: Site, *operands: Value) -> Value:
    b, operation = at.b, at.word("operation", "sum")
    if operation not in _OPERATIONS:
        raise UnsupportedError(f'operation "{operation}"')
    op, dtype = _OPERATIONS[operation], next((x.dtype for x in operands if x.dtype.is_float), operands[0].dtype)
    terms = [b.cast(x, DType.BOOL if isinstance(op, ops.Logical) else dtype) for x in operands]
    if operation == "sum" and (factors := at.reals("coeff", lengths=[len(terms)])):
        terms = [x if factor == 1 else b.mul(x, factor) for x, factor in paired(terms, factors, "coefficients")]
    return b.cast(functools.reduce(lambda x, y: b.emit(op, x, y), terms), dtype)


@legacy("ReLU")
def relu(at: Site, x: Value) -> Value:
    slope = float32(at.real("negative_slope", 0))
    return at.b.emit(ops.LeakyRelu(slope) if slope else ops.Relu(), x)


@legacy("ReLU6")
def relu6(at: Site, x: Value) -> Value:
    return at.b.emit(ops.Clip(0, at.real("n", 6)), x)


@legacy("PReLU")
def prelu(at: Site, x: Value, slopes: Value | None = None) -> Value:
    slopes = slopes or blob(at, "weights")
    return elementwise.prelu(at, x, at.b.slice(slopes, [0], [0], [1]) if at.flag("channel_shared") else slopes)


@legacy("Activation")
def activation(at: Site, x: Value) -> Value:
    kind = at.word("type")
    if kind == "not":
        return at.b.cast(at.b.emit(ops.Equal(), x, 0), x.dtype)
    if kind not in ("sigmoid", "logistic", "tanh", "elu", "relu", "relu6", "prelu", "clamp", "exp"):
        raise UnsupportedError(f'type "{kind}"')
    result = legacy[kind](at, x)
    assert isinstance(result, Value)
    return result


@legacy("Reciprocal")
def reciprocal(at: Site, x: Value) -> Value:
    return at.b.emit(ops.Reciprocal(), x)


@legacy("Selu")
def selu(at: Site, x: Value) -> Value:
    return at.b.mul(at.b.emit(ops.Elu(float32(at.real("alpha", 1.67326))), x), at.real("gamma", 1.0507))


@legacy("HardSigmoid")
def hard_sigmoid(at: Site, x: Value) -> Value:
    return at.b.emit(ops.HardSigmoid(float32(at.real("alpha", 0.2)), float32(at.real("beta", 0.5))), x)


@legacy("Power")
def power(at: Site, x: Value) -> Value:
    for op, name, neutral in ((ops.Mul(), "scale", 1), (ops.Add(), "shift", 0), (ops.Pow(), "power", 1)):
        if (operand := at.real(name, neutral)) != neutral:
            x = at.b.emit(op, x, operand)
    return x


@legacy("ScaleShift", "Bias")
def scale_shift(at: Site, x: Value, *given: Value) -> Value:
    if at.layer.type.lower() == "bias":
        given = (at.b.constant(1, x.dtype), *given)
    for place, (op, name) in enumerate(((ops.Mul(), "weights"), (ops.Add(), "biases"))):
        if operand := given[place] if place < len(given) else optional_blob(at, name):
            x = at.b.emit(op, x, by_channel(at.b, operand, x))
    return x


@legacy("BatchNormalization")
def batch_norm(at: Site, x: Value) -> Value:
    """The weights are the variances, and the biases the means."""
    b, one, zero = at.b, at.b.constant([1], x.dtype), at.b.constant([0], x.dtype)
    return reduction.batch_norm(at, x, one, zero, b.reshape(blob(at, "biases"), [-1]), blob(at, "weights"))


@legacy("Norm", "LRN")
def norm(at: Site, x: Value) -> Value:
    axes = [1] if at.word("region", "across") == "across" else list(range(2, x.rank))
    size = at.integer(at.spelling("local-size", "local_size"))
    return reduction.response_norm(at, x, axes, size, float32(at.real(at.spelling("k", "bias"), 1)))


@legacy("Normalize")
def normalize(at: Site, x: Value) -> Value:
    b, axes = at.b, range(1, x.rank if at.flag("across_spatial") else 2)
    scales = blob(at, "weights")
    scales = b.slice(scales, [0], [0], [1]) if at.flag("channel_shared") else scales
    return b.mul(reduction.unit_length(b, x, axes, at.real("eps", 1e-10)), by_channel(b, scales, x))


@legacy("ReduceAnd", "ReduceOr")
def reduce_logical(at: Site, x: Value, axes: Value) -> Value:
    kind = ops.Reduction.MIN if at.layer.type.lower() == "reduceand" else ops.Reduction.MAX
    return at.b.cast(reduction.reduced(at, kind, at.b.cast(x, DType.BOOL), axes), x.dtype)


@legacy("ReduceSumSquare")
def reduce_sum_square(at: Site, x: Value, axes: Value) -> Value:
    return reduction.reduced(at, ops.Reduction.SUM, at.b.mul(x, x), axes)


@legacy("ReduceLogSum")
def reduce_log_sum(at: Site, x: Value, axes: Value) -> Value:
    return at.b.emit(ops.Log(), reduction.reduced(at, ops.Reduction.SUM, x, axes))


@legacy("ReduceLogSumExp")
def reduce_log_sum_exp(at: Site, x: Value, axes: Value) -> Value:
    return reduction.reduced(at, ops.Reduction.LOG_SUM_EXP, x, axes)
