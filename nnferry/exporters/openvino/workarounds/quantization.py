"""Faults that quantized activations and compressed weights meet."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.executor.registry import evaluate
from nnferry.exporters.openvino.net import Net, Tensor
from nnferry.exporters.openvino.workarounds.support import (
    CPU,
    MAX_FUSED,
    NO_VNNI,
    OLD,
    TRANSPARENT,
    barrier,
    users_through,
)
from nnferry.exporters.workaround import workaround
from nnferry.ir import Builder, Node, Value, ops
from nnferry.ir.queries import copied_operands, is_filled_with, is_weight
from nnferry.passes.quantization.parameters import read_as, stored
from nnferry.passes.rules import rule

_SAFE_WEIGHT = 64  # twice its product with 255 fits 16 bits
_PREPROCESSING = (ops.Affine, ops.Cast, ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Resize)
_RESHAPING = ("Transpose", "Reshape", "Squeeze", "Unsqueeze")
_FOLDED = ("Multiply", "Divide", "Add", "Subtract", "Negative")  # into a FakeQuantize, but for one operand


@workaround(CPU, "A FakeQuantize with 2 levels crashes unless a binary convolution follows.")
def has_two_levels(op: ops.FakeQuantize, node: Node) -> bool:
    return op.levels <= 2


@workaround(CPU, "A FakeQuantize of 65,536 levels is dropped, with its saturation.")
def has_16_bits(levels: int) -> bool:
    return levels >= 2**16


@rule(ops.Dequantize)
@workaround(CPU, "A constant that is equal to its own zero point, such as the fill of a Pad, does not load.")
def scalar_as_float(node: Node, b: Builder) -> Value | None:
    """With a zero point for each element, the floats are no larger."""
    integers, _, zero_point = node.inputs
    if integers.type.size != zero_point.type.size or not all(x.is_constant for x in node.inputs):
        return None
    return b.constant(evaluate(node, [x.array() for x in node.inputs])[0], name=integers.name)


def _are_alike(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    """Whether two ranges may be the same constants, within the plug-in's margin."""
    return all(
        a.weights and b.weights and np.allclose(np.mean(a.weights.array()), np.mean(b.weights.array()), 1e-4, 1e-4)
        for a, b in zip(first, second)
    )


@workaround(CPU, "A FakeQuantize is dropped if it is like the one before it, once their factors are folded into them.")
def separate_roundings(net: Net, x: Tensor, bounds: Sequence[Tensor]) -> Tensor | None:
    """That is right only if the first maps its range onto itself, as it no longer does with a factor of -1."""
    y, has_arithmetic = x, False
    while y.layer.type in _FOLDED or y.layer.type in TRANSPARENT:
        is_folded = y.layer.type in _FOLDED
        operands = y.layer.inputs if is_folded else y.layer.inputs[:1]
        computed = [operand for operand in operands if not (operand.weights or operand.parts)]
        if len(computed) != 1:
            return None
        y, has_arithmetic = computed[0], has_arithmetic or is_folded
    if y.layer.type != "FakeQuantize":
        return None
    taken, given = y.layer.inputs[1:3], y.layer.inputs[3:]
    is_dropped = _are_alike(taken, bounds[:2]) and (has_arithmetic or not _are_alike(taken, given))
    return barrier(net, x) if is_dropped else None


@workaround(CPU, "An integer transposed convolution is wrong if its weights have a zero point.")
def feeds_a_transposed_convolution(dequantizer: Node) -> bool:
    uses = users_through(dequantizer.output, _only_rearranges)
    is_shifted = not is_filled_with(dequantizer.inputs[2], 0)
    return is_shifted and any(isinstance(user.op, ops.ConvTranspose) for _, user in uses)


def _is_pointwise(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and max(node.op.window.kernel) == 1


@workaround(CPU, "A 1x1 convolution with compressed weights becomes a MatMul, whatever its strides and its operand.")
def feeds_a_pointwise_convolution(dequantizer: Node) -> bool:
    """That takes a Transpose or a Reshape before it, but the plug-in moves those, unless a FakeQuantize follows."""
    uses = users_through(dequantizer.output, _only_rearranges)
    return any(_is_pointwise(user) and not _is_quantized(user.inputs[0]) for _, user in uses)


@workaround(CPU, "The same happens to quantized data, once a FakeQuantize that changes nothing is dropped.")
def separate_from_reshape(net: Net, dequantizer: Node, x: Tensor) -> Tensor | None:
    """x is about to be rounded."""
    y = x
    while y.layer.type == "FakeQuantize":
        y = y.layer.inputs[0]
    return barrier(net, x) if y.layer.type in _RESHAPING and any(map(_is_pointwise, dequantizer.output.users)) else None


def _is_quantized(x: Value) -> bool:
    """Whether x comes straight from a FakeQuantize."""
    found = stored(x)
    return found is not None and found.q.dtype.bits == 8 and found.integers.made_by(ops.Quantize) is not None


@workaround(NO_VNNI, "An integer convolution adds pairs of products in 16 bits, which a bright picture overflows.")
def feeds_the_first_convolution(dequantizer: Node) -> bool:
    """Few activations are near the top of their range, but many pixels are. NNCF treats this layer apart too."""
    layers = [user for user in dequantizer.output.users if isinstance(user.op, ops.Conv)]
    if not any(read_as(layer.inputs[0]) and _is_an_input(layer.inputs[0]) for layer in layers):
        return False
    integers = dequantizer.inputs[0].array()
    return max(-int(integers.min(initial=0)), int(integers.max(initial=0))) > _SAFE_WEIGHT


def _is_an_input(x: Value) -> bool:
    """Whether x is an input that was at most moved, scaled and rounded."""
    for _ in range(MAX_FUSED):
        if x.node is None:
            return True
        computed = [operand for operand in x.node.inputs if not is_weight(operand)]
        if len(computed) != 1 or not (copied_operands(x.node) or isinstance(x.node.op, _PREPROCESSING)):
            return False
        (x,) = computed
    return False


def _only_rearranges(node: Node) -> bool:
    return isinstance(node.op, ops.Concat) or (node.op.moves_data and not isinstance(node.op, ops.Gather))


@workaround(CPU, "A recurrent sequence does not load with compressed weights.")
def feeds_a_sequence(dequantizer: Node) -> bool:
    return any(isinstance(user.op, ops.Recurrent) for _, user in users_through(dequantizer.output, _only_rearranges))


@workaround(CPU, "A Gather from compressed weights takes any scales for those of rows, and is wrong or crashes.")
def feeds_a_gather(dequantizer: Node) -> bool:
    op, weights = dequantizer.op_as(ops.Dequantize), dequantizer.output
    is_by_row = op.axis == (weights.rank - 1 if op.block else 0)
    tables = (value for value, user in users_through(weights, _only_rearranges) if isinstance(user.op, ops.Gather))
    return op.axis is not None and any(not (is_by_row and table is weights) for table in tables)


@workaround(OLD, "A MatMul reads a scalar scale of its compressed weights as if there were one for each row.")
def parameters_by_row(net: Net, dequantizer: Node, *parameters: Tensor) -> list[Tensor] | None:
    weights = dequantizer.output
    products = [user for user in weights.users if isinstance(user.op, ops.Linear | ops.MatMul)]
    if weights.rank != 2 or not products or not all(x.is_constant for x in dequantizer.inputs):
        return None
    op, (rows, columns) = products[0].op, weights.type.static_shape
    shape = (1, columns) if isinstance(op, ops.MatMul) and not op.transpose_b else (rows, 1)
    return [net.rearranged(part, shape, lambda array: np.broadcast_to(array, shape)) for part in parameters]
