"""WebNN's convolutions, pools, products, normalizations, reductions and recurrent layers."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from nnferry.exporters.table import dtypes, has, layout, spatial_rank, undilated, unless
from nnferry.exporters.webnn import workarounds
from nnferry.exporters.webnn.calls import BYTES, FLOATS, NUMBERS, WIDE_NUMBERS, Call, Shaped, operator
from nnferry.exporters.webnn.elementwise import no_overflow
from nnferry.exporters.webnn.windows import DepthwiseConv, floored_pads, has_tflite_padding
from nnferry.ir import Layout, Node, Op, ops
from nnferry.passes.lowering.windows import windowed
from nnferry.passes.refusal import Cause, Refusal, of_attribute

# WebNN has both layouts. In the other one, Chromium transposes around every layer and forms no integer kernels.
_nhwc = layout(Layout.CHANNELS_LAST)
_ACTIVATIONS: dict[Op, str] = {ops.Relu(): "relu", ops.Sigmoid(): "sigmoid", ops.Tanh(): "tanh"}
_REDUCTIONS = {
    ops.Reduction.SUM: ("reduceSum", WIDE_NUMBERS),
    ops.Reduction.MEAN: ("reduceMean", FLOATS),
    ops.Reduction.PROD: ("reduceProduct", WIDE_NUMBERS),
    ops.Reduction.MAX: ("reduceMax", WIDE_NUMBERS),
    ops.Reduction.MIN: ("reduceMin", WIDE_NUMBERS),
    ops.Reduction.L2: ("reduceL2", FLOATS),
}


def _geometry(node: Node) -> dict[str, object]:
    window, padding = windowed(node).window, np.ravel(floored_pads(node)).tolist()
    return {
        "padding": padding if any(padding) else None,
        "strides": window.strides if max(window.strides) > 1 else None,
        "dilations": window.dilations if max(window.dilations) > 1 else None,
    }


def _filtering(method: str, node: Node) -> Call:
    op, (x, filters, *bias) = node.op_as(ops.Filtering), node.inputs
    options = {"bias": bias[0] if bias else None, "groups": op.groups if op.groups > 1 else None, **_geometry(node)}
    filter_layout = "ihwo" if isinstance(op, DepthwiseConv) else "ohwi"
    return Call(method, x, filters, **options, inputLayout="nhwc", filterLayout=filter_layout)


@operator(DepthwiseConv, "conv2d", FLOATS)
@operator(ops.Conv, "conv2d", FLOATS, spatial_rank(2), _nhwc)
def _conv(node: Node) -> Call:
    return _filtering("conv2d", node)


def _transposed_padding(node: Node) -> Refusal | None:
    op = node.op_as(ops.ConvTranspose)
    small, large = (op.layout.split(x.type.static_shape)[2] for x in (node.inputs[0], node.output))
    is_inverse = replace(op.window, padding=ops.Padding.SAME_UPPER).output_sizes(large) == small
    is_taken = not np.any(op.window.pads) or (is_inverse and has_tflite_padding(node, large))
    return None if is_taken else of_attribute("explicit padding")


@operator(
    ops.ConvTranspose,
    "convTranspose2d",
    FLOATS,
    spatial_rank(2),
    has("groups", groups=1),
    undilated,
    _transposed_padding,
    _nhwc,
)
def _conv_transpose(node: Node) -> Call:
    return _filtering("convTranspose2d", node)


_counted = unless("padding that counts in the average", lambda op, n: op.counts_padding and np.any(floored_pads(n)))
_pool_padding = unless("explicit padding", workarounds.counts_its_padding)


@operator(ops.MaxPool, "maxPool2d", FLOATS, spatial_rank(2), undilated, _pool_padding, _nhwc)
@operator(ops.AveragePool, "averagePool2d", FLOATS, spatial_rank(2), undilated, _counted, _pool_padding, _nhwc)
def _pool(node: Node) -> Call:
    op = node.op_as(ops.Pool)
    name = "maxPool2d" if isinstance(op, ops.MaxPool) else "averagePool2d"
    return Call(name, *node.inputs, windowDimensions=op.window.kernel, **_geometry(node), layout="nhwc")


def _resize_mode(node: Node) -> Refusal | None:
    op, x = node.op_as(ops.Resize), node.inputs[0]
    if op.interpolation is ops.Interpolation.CUBIC:
        return of_attribute("cubic interpolation")
    if op.coordinates is not ops.Coordinates.HALF_PIXEL:
        return of_attribute(f"{op.coordinates.value} coordinates")
    if op.antialias or op.scales is not None:
        return of_attribute("antialiasing" if op.antialias else "scales in place of sizes")
    if x.rank != 4 or sorted(op.axes) != [1, 2]:
        return Refusal(Cause.LAYOUT if x.rank == 4 else Cause.RANK, "axes other than the middle two of four")
    if op.interpolation is ops.Interpolation.LINEAR:
        return None
    differs = workarounds.picks_otherwise(node, ops.NearestRounding.ROUND_PREFER_FLOOR)
    return of_attribute("its rounding to the nearest pixel") if differs or workarounds.meets_a_tie(op, node) else None


@operator(ops.Resize, "resample2d", FLOATS, _resize_mode)
def _resample(node: Node) -> Call:
    op = node.op_as(ops.Resize)
    mode = "linear" if op.interpolation is ops.Interpolation.LINEAR else "nearest-neighbor"
    return Call("resample2d", node.inputs[0], mode=mode, sizes=node.output.shape[1:3], axes=[1, 2])


@operator(ops.Linear, "gemm", FLOATS, rank=2)
def _gemm(node: Node) -> Call:
    x, weights, *bias = node.inputs
    return Call("gemm", x, weights, c=bias[0] if bias else None, bTranspose=True)


@operator(ops.MatMul, "matmul", FLOATS, has("a transposed operand", transpose_a=False, transpose_b=False))
def _matmul(node: Node) -> Call:
    return Call("matmul", *node.inputs)


@operator(ops.Softmax, "softmax", FLOATS)
def _softmax(node: Node) -> Call:
    return Call("softmax", *node.inputs, node.op_as(ops.Softmax).axis)


@operator(ops.InstanceNorm, "instanceNormalization", FLOATS, spatial_rank(2), _nhwc)
def _instance_norm(node: Node) -> Call:
    op, (x, scale, bias) = node.op_as(ops.InstanceNorm), node.inputs
    return Call("instanceNormalization", x, scale=scale, bias=bias, epsilon=op.epsilon, layout="nhwc")


def _parameters_of_its_axes(node: Node) -> Refusal | None:
    axes, (x, *parameters) = node.op_as(ops.LayerNorm).axes, node.inputs
    shape = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
    is_whole = all((1,) * (x.rank - parameter.rank) + parameter.shape == shape for parameter in parameters)
    return None if is_whole else Refusal(Cause.SIZE, "a scale or bias that broadcasts")


@operator(ops.LayerNorm, "layerNormalization", FLOATS, _parameters_of_its_axes)
def _layer_norm(node: Node) -> Call:
    op, (x, scale, bias) = node.op_as(ops.LayerNorm), node.inputs
    shape = tuple(x.type.static_shape[axis] for axis in op.axes)
    parameters = {"scale": Shaped(scale, shape), "bias": Shaped(bias, shape)}
    return Call("layerNormalization", x, **parameters, axes=op.axes, epsilon=op.epsilon)


def _reduce(name: str, node: Node) -> Call:
    return Call(name, *node.inputs, axes=node.op_as(ops.Reduce).axes, keepDimensions=True)


for _kind, (_name, _types) in _REDUCTIONS.items():
    operator(ops.Reduce, _name, WIDE_NUMBERS, has("this reduction", kind=_kind), dtypes(*_types))(
        partial(_reduce, _name)
    )
_log_sum_exp = has("this reduction", kind=ops.Reduction.LOG_SUM_EXP)
operator(ops.Reduce, "", FLOATS, _log_sum_exp, no_overflow)(partial(_reduce, "reduceLogSumExp"))


@operator(ops.ArgReduce, "argMax", (*NUMBERS, *BYTES))
def _arg_reduce(node: Node) -> Call:
    op = node.op_as(ops.ArgReduce)
    return Call(
        "argMax" if op.largest else "argMin", *node.inputs, op.axis, keepDimensions=True, outputDataType="int64"
    )


@operator(ops.Accumulate, "cumulativeSum", WIDE_NUMBERS, has("a running product", kind=ops.Reduction.SUM))
def _cumulative_sum(node: Node) -> Call:
    op = node.op_as(ops.Accumulate)
    return Call("cumulativeSum", *node.inputs, op.axis, exclusive=op.exclusive or None, reversed=op.reverse or None)


def _plain_recurrence(node: Node) -> Refusal | None:
    op = node.op_as(ops.Recurrent)
    problems = {
        "sequence lengths": op.operands(node.inputs).lengths is not None,
        "clipping": op.clip is not None or (isinstance(op, ops.Lstm) and op.cell_clip is not None),
        "coupled gates": isinstance(op, ops.Lstm) and op.couples_gates,
        # WebNN's output gate looks at the cell before the step, and every other format's after it.
        "peepholes": isinstance(op, ops.Lstm) and op.has_peepholes,
        "its activations": not set(op.activations) <= set(_ACTIVATIONS),
        # Implementations differ on the order of the steps that a backward layer returns.
        f"the direction {op.direction.value}": op.direction is not ops.Direction.FORWARD,
    }
    return next((of_attribute(detail) for detail, applies in problems.items() if applies), None)


@operator(ops.Lstm, "lstm", FLOATS, _plain_recurrence)
@operator(ops.Gru, "gru", FLOATS, _plain_recurrence)
def _recurrent(node: Node) -> Call:
    op = node.op_as(ops.Recurrent)
    given = op.operands(node.inputs)
    _, rows, hidden = given.recurrence.type.static_shape
    arguments = (given.x, given.weights, given.recurrence, given.x.shape[0], hidden)
    options = {
        "bias": Call("slice", given.bias, [0, 0], [1, rows]),
        "recurrentBias": Call("slice", given.bias, [0, rows], [1, rows]),
        "initialHiddenState": given.states[0],
        "activations": [_ACTIVATIONS[activation] for activation in op.activations],
        "returnSequence": True,
    }
    if isinstance(op, ops.Gru):
        return Call("gru", *arguments, **options, resetAfter=op.linear_before_reset).giving(1, 0)
    return Call("lstm", *arguments, **options, initialCellState=given.states[1]).giving(1, 2, 0)
