"""Reductions, searches, normalizations and products."""

from __future__ import annotations

from nnferry.exporters.openvino import workarounds
from nnferry.exporters.openvino.conditions import channels_first, floats, wide_numbers
from nnferry.exporters.openvino.net import TABLE, Net, Tensor
from nnferry.exporters.table import dtypes, has, odd_size, picture_channels, unless
from nnferry.formats.openvino import LOGICAL_REDUCTIONS, REDUCTIONS
from nnferry.ir import DType, Node, TensorType, Value, ops
from nnferry.ir.queries import is_filled_with
from nnferry.passes.refusal import Cause


def _is_rounded(op: ops.Reduce, node: Node) -> bool:
    return op.kind in (ops.Reduction.MEAN, ops.Reduction.L2) and node.output.dtype.is_integer


@TABLE.add(
    ops.Reduce,
    "ReduceLogicalOr",
    dtypes(DType.BOOL),
    unless("arithmetic", lambda op, _: op.kind not in LOGICAL_REDUCTIONS, Cause.TYPE),
)
@TABLE.add(
    ops.Reduce,
    "ReduceSum",
    wide_numbers,
    unless("nothing to reduce", lambda op, node: any(node.inputs[0].shape[axis] == 0 for axis in op.axes), Cause.SIZE),
    unless("the logarithm of a sum", lambda op, node: op.kind not in REDUCTIONS),
    unless("rounding", _is_rounded, Cause.TYPE),
)
def reduce(net: Net, node: Node, x: Tensor) -> Tensor:
    if exact := workarounds.exact_sum(net, node, x):
        return exact
    op = node.op_as(ops.Reduce)
    name = (LOGICAL_REDUCTIONS if x.type.dtype is DType.BOOL else REDUCTIONS)[op.kind]
    opset = 4 if op.kind is ops.Reduction.L2 else 1
    x = workarounds.reduced_as_floats(net, x) or x
    y = net.add(name, opset, [x, net.constant(op.axes)], node.output.type.with_dtype(x.type.dtype), keep_dims=True)
    sizes = [] if op.kind is ops.Reduction.MEAN else [x.type.shape[axis] for axis in op.axes]
    y = workarounds.unfused_reduction(net, node, y) or workarounds.unfused_empty_sum(net, node, sizes, y) or y
    return net.convert(y, node.output.dtype)


def _top(net: Net, node: Node, x: Tensor, k: Tensor) -> list[Tensor]:
    op, indices = node.op, node.outputs[-1].type
    assert isinstance(op, ops.TopK | ops.ArgReduce)
    settings = {"mode": "max" if op.largest else "min", "sort": "value", "index_element_type": "i64", "stable": True}
    return net.add_all(
        "TopK", 11, [x, k], [indices.with_dtype(x.type.dtype), indices], axis=op.axis, **settings
    ).outputs


TABLE.add(ops.TopK, "TopK", wide_numbers)(_top)


@TABLE.add(ops.ArgReduce, "TopK", wide_numbers)
def arg_reduce(net: Net, node: Node, x: Tensor) -> Tensor:
    return _top(net, node, x, net.constant(1))[1]


@TABLE.add(ops.Accumulate, "CumSum", wide_numbers, has("a running product", kind=ops.Reduction.SUM))
def cumulative_sum(net: Net, node: Node, x: Tensor) -> Tensor:
    op = node.op_as(ops.Accumulate)
    return net.add("CumSum", 3, [x, net.constant(op.axis)], x.type, exclusive=op.exclusive, reverse=op.reverse)


@TABLE.add(ops.Softmax, "SoftMax")
def softmax(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.add("SoftMax", 8, [x], x.type, axis=node.op_as(ops.Softmax).axis)


@TABLE.add(ops.LogSoftmax, "LogSoftmax")
def log_softmax(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.add("LogSoftmax", 5, [x], x.type, axis=node.op_as(ops.LogSoftmax).axis)


@TABLE.add(ops.L2Normalize, "NormalizeL2", unless("a tiny epsilon", lambda op, node: op.epsilon < 1e-18))
def normalize_l2(net: Net, node: Node, x: Tensor) -> Tensor:
    op = node.op_as(ops.L2Normalize)
    return net.add("NormalizeL2", 1, [x, net.constant([op.axis])], x.type, eps=op.epsilon**2, eps_mode="max")


@TABLE.add(
    ops.LocalResponseNorm,
    "LRN",
    odd_size,
    unless("a fractional bias", workarounds.truncates_its_bias),
    picture_channels,
)
def local_response_norm(net: Net, node: Node, x: Tensor) -> Tensor:
    op = node.op_as(ops.LocalResponseNorm)
    operands = [x, net.constant([1])]
    return net.add("LRN", 1, operands, x.type, alpha=op.alpha * op.size, beta=op.beta, bias=op.bias, size=op.size)


def _normalized(net: Net, node: Node, x: Tensor, axes: tuple[int, ...], epsilon: float, *affine: Tensor) -> Tensor:
    x = workarounds.separate_from_window(net, node, x) or x
    x = net.add("MVN", 6, [x, net.constant(axes)], x.type, eps=epsilon, normalize_variance=True, eps_mode="INSIDE_SQRT")
    values: list[Value] = node.inputs[1:]
    for op, neutral, value, operand in zip((ops.Mul(), ops.Add()), (1, 0), values, affine):
        if not is_filled_with(value, neutral):
            x = net.binary(op, x, operand)
    return x


@TABLE.add(ops.InstanceNorm, "MVN", channels_first)
def instance_norm(net: Net, node: Node, x: Tensor, *affine: Tensor) -> Tensor:
    rank, epsilon = x.type.rank, node.op_as(ops.InstanceNorm).epsilon
    return _normalized(net, node, x, tuple(range(2, rank)), epsilon, *(net.along(part, 1, rank) for part in affine))


@TABLE.add(ops.LayerNorm, "MVN", unless("no axes", lambda op, node: not op.axes))
def layer_norm(net: Net, node: Node, x: Tensor, *affine: Tensor) -> Tensor:
    op = node.op_as(ops.LayerNorm)
    return _normalized(net, node, x, op.axes, op.epsilon, *affine)


@TABLE.add(ops.MatMul, "MatMul", wide_numbers)
def matmul(net: Net, node: Node, *operands: Tensor) -> Tensor:
    op = node.op_as(ops.MatMul)
    y = net.add("MatMul", 1, operands, node.output.type, transpose_a=op.transpose_a, transpose_b=op.transpose_b)
    sizes = [node.inputs[0].shape[-1 - op.transpose_a], node.inputs[1].shape[op.transpose_b - 2]]
    is_fixed = any(isinstance(size, int) for size in sizes)
    return workarounds.unfused_empty_sum(net, node, [] if is_fixed else sizes[:1], y) or y


@TABLE.add(ops.Linear, "MatMul", wide_numbers)
def linear(net: Net, node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    y = net.add("MatMul", 1, [x, weights], node.output.type, transpose_a=False, transpose_b=True)
    return y if bias is None else net.binary(ops.Add(), y, net.along(bias, x.type.rank - 1, x.type.rank))


_known_parts = unless("a free number of parts", lambda _, n: n.inputs[0].shape[-1] not in (1, 2), Cause.FREE_DIMENSION)


@TABLE.add(ops.Dft, "DFT", floats, _known_parts)
def fourier(net: Net, node: Node, x: Tensor) -> Tensor:
    op, last = node.op_as(ops.Dft), x.type.rank - 1
    axes = net.constant([op.axis])
    if x.type.shape[last] == 1 and op.one_sided:
        signal = net.add("Squeeze", 1, [x, net.constant([last])], x.type.with_shape(x.type.shape[:-1]))
        return net.add("RDFT", 9, [signal, axes], node.output.type)
    whole: TensorType = x.type.with_size(last, 2)
    if x.type.shape[last] == 1:
        margins = [net.constant([0] * last + [n]) for n in (0, 1)]
        x = net.add("Pad", 1, [x, *margins], whole, pad_mode="constant")
    y = net.add("IDFT" if op.inverse else "DFT", 7, [x, axes], whole)
    if not op.one_sided:
        return y
    half = net.binary(ops.Add(), net.binary(ops.ShiftRight(), net.dim(x, op.axis), 1), 1)
    return net.add("Slice", 8, [y, net.constant([0]), half, net.constant([1]), axes], node.output.type)
