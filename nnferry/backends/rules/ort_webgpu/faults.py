"""What the provider computes wrongly or its optimizer spoils, and the ways around them."""

from __future__ import annotations

import math

from nnferry.executor.folding import FoldingBuilder
from nnferry.exporters.workaround import Affected, workaround
from nnferry.ir import Builder, Graph, Node, Value, ops
from nnferry.ir.graph import remove_unused, replace_uses
from nnferry.ir.queries import is_weight
from nnferry.passes.lowering.windows import is_padded
from nnferry.passes.refusal import Cause, Refusal
from nnferry.passes.rules import rule

_NATIVE = Affected("ONNX Runtime on WebGPU", ("1.27",))
# A convolution that is a matrix product has a shader of its own while both the filter's sizes are below this.
_SMALL = 8
_FUSED = (ops.Relu, ops.Clip, ops.LeakyRelu, ops.Sigmoid, ops.HardSigmoid, ops.Tanh)


def refusal(node: Node) -> Refusal | None:
    if misreads_channels(node):
        return Refusal(Cause.WRONG_RESULT, "Conv is computed wrongly with channels that 3 divides and 4 does not")
    if misreads_bias(node):
        return Refusal(Cause.WRONG_RESULT, "a small Conv is computed wrongly with 6 outputs and a bias")
    if interpolates_other_axes(node):
        return Refusal(Cause.WRONG_RESULT, "Resize is computed wrongly with channels last")
    return None


def _filter_sizes(node: Node) -> tuple[int, int, tuple[int, ...]] | None:
    """The outputs, the inputs and the kernel of a convolution of one group."""
    op = node.op
    if not isinstance(op, ops.Conv) or op.groups > 1 or not node.inputs[1].type.is_static:
        return None
    return op.layout.split(node.inputs[1].type.static_shape)


def _is_small_product(node: Node) -> bool:
    if (sizes := _filter_sizes(node)) is None:
        return False
    op, (outputs, inputs, kernel) = node.op_as(ops.Conv), sizes
    is_product = set(kernel) == {1} or kernel == op.layout.split(node.inputs[0].shape)[2]
    return is_product and max(outputs, inputs * math.prod(kernel)) < _SMALL


@workaround(_NATIVE, "A convolution reads its channels three at a time, and finds only the first three.")
def misreads_channels(node: Node) -> bool:
    if (sizes := _filter_sizes(node)) is None:
        return False
    window, (outputs, inputs, kernel) = node.op_as(ops.Conv).window, sizes
    is_product = {*kernel, *window.strides} == {1} and not is_padded(window)
    return inputs > 3 and inputs % 3 == 0 and inputs % 4 != 0 and outputs % 4 == 0 and not is_product


@workaround(_NATIVE, "A small convolution of 6 outputs reads its bias in pairs, but counts single elements.")
def misreads_bias(node: Node) -> bool:
    return _is_small_product(node) and len(node.inputs) > 2 and node.inputs[1].shape[0] == 6


@workaround(_NATIVE, "A 4-D Resize interpolates its last two axes, whichever have changed.")
def interpolates_other_axes(node: Node) -> bool:
    op = node.op
    if not isinstance(op, ops.Resize) or op.interpolation is ops.Interpolation.NEAREST:
        return False
    return node.output.rank == 4 and min(op.axes) < 2


@rule(ops.Conv, description="a convolution's channels padded with zeros", order=-11)
def channels_padded(node: Node, b: Builder) -> Value | None:
    if misreads_bias(node):
        return _with_more_channels(node, b, _SMALL)
    return _with_more_channels(node, b, 4) if misreads_channels(node) else None


def _with_more_channels(conv: Node, b: Builder, multiple: int) -> Value:
    x, filters, *bias = conv.inputs
    axis = conv.op_as(ops.Conv).layout.channel_axis(x.rank)
    more = -filters.type.static_shape[axis] % multiple
    return b.emit(conv.op, b.pad_axis(x, axis, 0, more), b.pad_axis(filters, axis, 0, more), *bias)


@rule(ops.Conv, description="a convolution's channels padded with zeros")
@workaround(_NATIVE, "Small convolutions share a shader, with the fused activation of the first.")
def small_product_with_activation(node: Node, b: Builder) -> Value | None:
    return _with_more_channels(node, b, _SMALL) if _is_small_product(node) and _activation_after(node) else None


@workaround(_NATIVE, "The optimizer fuses a second activation into a convolution, in the place of the first.")
def separate_activations(graph: Graph) -> None:
    """A copy between the two stops it. Whatever does nothing at all, it would remove."""
    for node in graph.walk():
        first = _activation_after(node) if isinstance(node.op, ops.Conv) else None
        if first is not None and (second := _activation_after(first)) is not None:
            second.set_input(0, Builder(second.sources).emit(ops.Concat(0), second.inputs[0]))


@workaround(_NATIVE, "The optimizer quantizes again whatever only moves a DequantizeLinear's result, on the CPU.")
def separate_dequantization(graph: Graph) -> None:
    """A product stops it. Twice the scale and then a half are exact."""
    for node in graph.walk():
        if node.op == ops.Dequantize() and not is_weight(node.output) and node.inputs[1].is_constant:
            (x, scale, zero_point), b = node.inputs, FoldingBuilder(node.sources)
            replace_uses(node.output, b.mul(b.emit(node.op, x, b.mul(scale, 2), zero_point), 0.5))
            remove_unused([node, *b.created])


def _activation_after(node: Node) -> Node | None:
    """Perhaps behind what the optimizer folds into a convolution or moves away."""
    user = node.output.sole_user
    while user is not None and _may_vanish(user):
        user = user.output.sole_user
    return user if user is not None and isinstance(user.op, _FUSED) else None


def _may_vanish(node: Node) -> bool:
    if isinstance(node.op, ops.Add | ops.Mul):
        return any(x.is_constant for x in node.inputs)
    return isinstance(node.op, ops.Transpose | ops.Reshape)
