"""MLGraphBuilder's methods as functions that build IR, with the specification's argument and option names."""

import math
from functools import partial

import numpy as np

from nnferry.ir import DType, Layout, ops

Kind = ops.Reduction
_LAYOUTS = {"nchw": Layout.CHANNELS_FIRST, "nhwc": Layout.CHANNELS_LAST}
_ACTIVATIONS = {"relu": ops.Relu(), "sigmoid": ops.Sigmoid(), "tanh": ops.Tanh()}
_DIRECTIONS = {"forward": ops.Direction.FORWARD, "backward": ops.Direction.REVERSE, "both": ops.Direction.BIDIRECTIONAL}
_SAME_NAME = """abs add ceil cos div erf exp floor gelu hardSwish log max min mul neg pow reciprocal relu sigmoid sign
    sin softplus softsign sqrt sub tan tanh"""
_OPEN = (-math.inf, math.inf, "-Infinity", "Infinity", "NaN")
_COMPARISONS = {
    "equal": ops.Equal(),
    "notEqual": ops.NotEqual(),
    "greater": ops.Greater(),
    "greaterOrEqual": ops.GreaterEqual(),
    "lesser": ops.Less(),
    "lesserOrEqual": ops.LessEqual(),
}
_LOGIC = {"logicalAnd": ops.And(), "logicalOr": ops.Or(), "logicalXor": ops.Xor(), "logicalNot": ops.Not()}


def _plain(op, b, *operands):
    return b.emit(op, *operands)


def _compare(op, b, *operands):
    return b.cast(b.emit(op, *operands), DType.UINT8)


def _logic(op, b, *operands):
    return _compare(op, b, *(b.cast(operand, DType.BOOL) for operand in operands))


def _clamp(b, x, minValue=-math.inf, maxValue=math.inf):
    low, high = (float(bound) if x.dtype.is_float or bound in _OPEN else int(bound) for bound in (minValue, maxValue))
    low, high = -math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high
    return b.emit(ops.Clip(low, high), x)


def _affine(b, x, scale=None, bias=None, shaped=lambda operand: operand):
    x = x if scale is None else b.mul(x, shaped(scale))
    return x if bias is None else b.add(x, shaped(bias))


def _or_filled(b, operand, shape, fill, dtype):
    return b.constant(np.full(shape, fill), dtype) if operand is None else operand


def _batch_norm(b, x, mean, variance, axis=1, epsilon=1e-5, **affine):
    along = partial(b.along, axis=axis, rank=x.rank)
    normal = b.div(b.sub(x, along(mean)), along(b.emit(ops.Sqrt(), b.add(variance, epsilon))))
    return _affine(b, normal, shaped=along, **affine)


def _instance_norm(b, x, scale=None, bias=None, epsilon=1e-5, layout="nchw"):
    channels = _LAYOUTS[layout].split(x.shape)[1]
    parameters = _or_filled(b, scale, channels, 1, x.dtype), _or_filled(b, bias, channels, 0, x.dtype)
    return b.emit(ops.InstanceNorm(_LAYOUTS[layout], epsilon), x, *parameters)


def _layer_norm(b, x, scale=None, bias=None, epsilon=1e-5, axes=None):
    axes = list(range(1, x.rank)) if axes is None else axes
    if not axes:
        return _affine(b, b.sub(x, x), scale, bias)
    sizes, spread = [x.shape[axis] for axis in axes], [n if axis in axes else 1 for axis, n in enumerate(x.shape)]
    parameters = _or_filled(b, scale, sizes, 1, x.dtype), _or_filled(b, bias, sizes, 0, x.dtype)
    placed = [b.reshape(b.transpose(parameter, np.argsort(axes)), spread) for parameter in parameters]
    return b.emit(ops.LayerNorm(tuple(sorted(axes)), epsilon), x, *placed)


def _filters(b, filters, given, layout):
    wanted = "".join(layout.join("o", "i", "hw"))
    return b.transpose(filters, map(given.index, wanted))


def _window(kernel, padding=(0, 0, 0, 0), strides=None, dilations=None, rounding=ops.Rounding.FLOOR):
    return ops.Window.of(kernel, strides, dilations, [padding[:2], padding[2:]], rounding=rounding)


def _conv(b, x, filters, bias=None, groups=1, inputLayout="nchw", filterLayout="oihw", **geometry):
    layout = _LAYOUTS[inputLayout]
    filters = _filters(b, filters, filterLayout, layout)
    op = ops.Conv(layout, _window(layout.split(filters.shape)[2], **geometry), groups)
    return b.emit(op, x, filters, *[bias] * (bias is not None))


def _conv_transpose(b, x, filters, bias=None, groups=1, inputLayout="nchw", filterLayout="iohw", **geometry):
    layout, first = _LAYOUTS[inputLayout], Layout.CHANNELS_FIRST
    extra, sizes = geometry.pop("outputPadding", (0, 0)), geometry.pop("outputSizes", None)
    # WebNN lists all the input channels and a group's output channels; the IR the other way round.
    filters = _filters(b, filters, filterLayout, first)
    outputs, inputs, *kernel = filters.shape
    grouped = b.transpose(b.reshape(filters, [outputs, groups, inputs // groups, *kernel]), [1, 0, 2, 3, 4])
    filters = b.to_layout(b.reshape(grouped, [outputs * groups, inputs // groups, *kernel]), first, layout)
    window = _window(kernel, **geometry)
    if sizes is not None:
        extra = np.subtract(sizes, ops.ConvTranspose(layout, window).spatial_sizes(layout.split(x.shape)[2]))
    pads = [(before, after - more) for (before, after), more in zip(window.pads, extra)]
    op = ops.ConvTranspose(layout, ops.Window.of(kernel, window.strides, window.dilations, pads), groups)
    return b.emit(op, x, filters, *[bias] * (bias is not None))


def _pool_window(x, layout="nchw", windowDimensions=None, outputShapeRounding="floor", outputSizes=None, **geometry):
    sizes = _LAYOUTS[layout].split(x.shape)[2]
    window = _window(windowDimensions or sizes, rounding=ops.Rounding(outputShapeRounding), **geometry)
    return _LAYOUTS[layout], window if outputSizes is None else window.rounded_to(sizes, outputSizes)


def _pool(kind, b, x, **options):
    return b.emit(kind(*_pool_window(x, **options)), x)


def _l2_pool(b, x, **options):
    layout, window = _pool_window(x, **options)
    mean = b.emit(ops.AveragePool(layout, window.floored(layout.split(x.shape)[2]), True), b.mul(x, x))
    return b.emit(ops.Sqrt(), b.mul(mean, math.prod(window.kernel)))


def _resample(b, x, mode="nearest-neighbor", scales=(1, 1), sizes=None, axes=(2, 3)):
    interpolation = ops.Interpolation.LINEAR if mode == "linear" else ops.Interpolation.NEAREST
    sizes = sizes or [int(x.shape[axis] * scale) for axis, scale in zip(axes, scales)]
    return b.emit(ops.Resize(tuple(axes), interpolation), x, b.vector(sizes))


def _gemm(b, x, y, c=None, alpha=1, beta=1, aTranspose=False, bTranspose=False):
    product = b.mul(b.emit(ops.MatMul(aTranspose, bTranspose), x, y), alpha)
    return product if c is None else b.add(product, b.mul(c, beta))


def _reduce(kind, b, x, axes=None, keepDimensions=False, before=None, after=None):
    axes = range(x.rank) if axes is None else axes
    x = x if before is None else before(b, x)
    result = b.emit(ops.Abs(), x) if kind is Kind.L2 and not axes else b.reduce(kind, x, axes, keep=keepDimensions)
    return result if after is None else b.emit(after, result)


def _arg_reduce(largest, b, x, axis, keepDimensions=False, outputDataType="int32"):
    found = b.cast(b.emit(ops.ArgReduce(axis, largest), x), DType(outputDataType))
    return found if keepDimensions else b.squeeze(found, [axis])


def _clamped(b, indices, sizes):
    """WebNN holds indices within bounds, where the IR takes that for granted."""
    wide, limits = b.cast(indices, DType.INT64), np.array(sizes, np.int64)
    return b.maximum(b.minimum(wide, b.constant(limits - 1)), b.constant(-limits))


def _along_axis(kind, b, x, indices, *updates, axis=0):
    return b.emit_all(kind(axis, wraps=True), x, _clamped(b, indices, x.shape[axis]), *updates)[0]


def _by_vectors(kind, b, x, indices, *updates):
    return b.emit_all(kind(wraps=True), x, _clamped(b, indices, x.shape[: indices.shape[-1]]), *updates)[0]


def _pad(b, x, before, after, mode="constant", value=0):
    fill = float(value) if x.dtype.is_float else int(value)
    return b.pad(x, before, after, ops.PadMode("reflect" if mode == "reflection" else mode), fill)


def _slice(b, x, starts, sizes, strides=None):
    return b.slice(x, range(x.rank), starts, np.add(starts, sizes).tolist(), strides)


def _split(b, x, splits, axis=0):
    return b.split(x, axis, splits if isinstance(splits, list) else [x.shape[axis] // splits] * splits)


def _reverse(b, x, axes=None):
    axes = tuple(sorted(range(x.rank) if axes is None else axes))
    return b.emit(ops.Reverse(axes), x) if axes else x


def _triangular(b, x, upper=True, diagonal=0):
    return b.where(b.constant((np.triu if upper else np.tril)(np.ones(x.shape[-2:], bool), diagonal)), x, 0)


def _quantization(kind, b, x, scale, zero_point):
    varying = [axis for axis, size in enumerate(scale.shape) if size != 1]
    if not varying or (len(varying) == 1 and scale.shape[varying[0]] == x.shape[varying[0]]):
        flat = [-1] * len(varying)
        return b.emit(kind(*varying), x, b.reshape(scale, flat), b.reshape(zero_point, flat))
    # The IR has blocks along one axis, so the parameters are repeated along the others.
    for axis in range(1, x.rank):
        picks = np.arange(x.shape[axis]) // (x.shape[axis] // scale.shape[axis])
        scale, zero_point = b.gather(scale, picks, axis), b.gather(zero_point, picks, axis)
    return b.emit(kind(0, x.shape[0] // scale.shape[0]), x, scale, zero_point)


def _recurrent(kind, order, b, x, weights, recurrence, steps, hidden, states, **options):
    direction = _DIRECTIONS[options.get("direction", "forward")]
    count = 2 if direction is ops.Direction.BIDIRECTIONAL else 1
    names = options.get("activations", ["sigmoid", "tanh", "tanh"][: kind.activation_count])
    layout = options.get("layout", order)

    def gates(operand):
        parts = b.split(_or_filled(b, operand, (count, kind.gates * hidden), 0, x.dtype), 1, [hidden] * kind.gates)
        return b.concat([parts[layout.index(gate)] for gate in order], 1)

    peepholes = [options["peepholeWeight"]] if "peepholeWeight" in options else []
    variant = (
        {"has_peepholes": bool(peepholes)}
        if kind is ops.Lstm
        else {"linear_before_reset": options.get("resetAfter", True)}
    )
    op = kind(direction, tuple(_ACTIVATIONS[name] for name in names) * count, **variant)
    bias = b.concat([gates(options.get("bias")), gates(options.get("recurrentBias"))], 1)
    states = [_or_filled(b, state, (count, x.shape[1], hidden), 0, x.dtype) for state in states]
    sequence, *last = b.emit_all(op, x, gates(weights), gates(recurrence), bias, *states, *peepholes)
    return [*last, sequence]


def _lstm(b, *arguments, initialHiddenState=None, initialCellState=None, **options):
    return _recurrent(ops.Lstm, "iofg", b, *arguments, [initialHiddenState, initialCellState], **options)


def _gru(b, *arguments, initialHiddenState=None, **options):
    return _recurrent(ops.Gru, "zrn", b, *arguments, [initialHiddenState], **options)


def _cell(kind, order, b, *arguments, **options):
    *operands, hidden = arguments
    x, weights, recurrence, *states = (b.unsqueeze(operand, [0]) for operand in operands)
    options = {key: b.unsqueeze(item, [0]) if hasattr(item, "rank") else item for key, item in options.items()}
    last = [
        b.squeeze(y, [0]) for y in _recurrent(kind, order, b, x, weights, recurrence, 1, hidden, states, **options)[:-1]
    ]
    return last if kind is ops.Lstm else last[0]


OPERATORS = {
    **{name: partial(_plain, getattr(ops, name[0].upper() + name[1:])()) for name in _SAME_NAME.split()},
    **{name: partial(_compare, op) for name, op in _COMPARISONS.items()},
    **{name: partial(_logic, op) for name, op in _LOGIC.items()},
    "argMax": partial(_arg_reduce, True),
    "argMin": partial(_arg_reduce, False),
    "averagePool2d": partial(_pool, ops.AveragePool),
    "batchNormalization": _batch_norm,
    "cast": lambda b, x, dtype: b.cast(x, DType(dtype)),
    "clamp": _clamp,
    "concat": lambda b, parts, axis: b.concat(parts, axis),
    "conv2d": _conv,
    "convTranspose2d": _conv_transpose,
    "cumulativeSum": lambda b, x, axis, exclusive=False, reversed=False: b.emit(
        ops.Accumulate(axis, Kind.SUM, exclusive, reversed), x
    ),
    "dequantizeLinear": partial(_quantization, ops.Dequantize),
    "elu": lambda b, x, alpha=1: b.emit(ops.Elu(alpha), x),
    "expand": lambda b, x, shape: b.expand(x, shape),
    "gather": partial(_along_axis, ops.Gather),
    "gatherElements": partial(_along_axis, ops.GatherElements),
    "gatherND": partial(_by_vectors, ops.GatherND),
    "gemm": _gemm,
    "gru": _gru,
    "gruCell": partial(_cell, ops.Gru, "zrn"),
    "hardSigmoid": lambda b, x, alpha=0.2, beta=0.5: b.emit(ops.HardSigmoid(alpha, beta), x),
    "identity": lambda b, x: x,
    "instanceNormalization": _instance_norm,
    "l2Pool2d": _l2_pool,
    "layerNormalization": _layer_norm,
    "leakyRelu": lambda b, x, alpha=0.01: b.emit(ops.LeakyRelu(alpha), x),
    "linear": lambda b, x, alpha=1, beta=0: _affine(b, x, alpha, beta),
    "lstm": _lstm,
    "lstmCell": partial(_cell, ops.Lstm, "iofg"),
    "matmul": partial(_plain, ops.MatMul()),
    "maxPool2d": partial(_pool, ops.MaxPool),
    "pad": _pad,
    "prelu": partial(_plain, ops.PRelu()),
    "quantizeLinear": partial(_quantization, ops.Quantize),
    "reduceL1": partial(_reduce, Kind.SUM, before=partial(_plain, ops.Abs())),
    "reduceL2": partial(_reduce, Kind.L2),
    "reduceLogSum": partial(_reduce, Kind.SUM, after=ops.Log()),
    "reduceLogSumExp": partial(_reduce, Kind.LOG_SUM_EXP),
    "reduceMax": partial(_reduce, Kind.MAX),
    "reduceMean": partial(_reduce, Kind.MEAN),
    "reduceMin": partial(_reduce, Kind.MIN),
    "reduceProduct": partial(_reduce, Kind.PROD),
    "reduceSum": partial(_reduce, Kind.SUM),
    "reduceSumSquare": partial(_reduce, Kind.SUM, before=lambda b, x: b.mul(x, x)),
    "resample2d": _resample,
    "reshape": lambda b, x, shape: b.reshape(x, shape),
    "reverse": _reverse,
    "scatterElements": partial(_along_axis, ops.ScatterElements),
    "scatterND": partial(_by_vectors, ops.ScatterND),
    "slice": _slice,
    "softmax": lambda b, x, axis: b.emit(ops.Softmax(axis), x),
    "split": _split,
    "tile": lambda b, x, repeats: b.emit(ops.Tile(), x, b.vector(repeats)),
    "transpose": lambda b, x, permutation=None: b.transpose(x, permutation or range(x.rank)[::-1]),
    "triangular": _triangular,
    "where": lambda b, condition, x, y: b.where(b.cast(condition, DType.BOOL), x, y),
}
