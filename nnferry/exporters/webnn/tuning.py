"""Layers in the forms that Chromium turns into its fast kernels."""

from __future__ import annotations

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.executor.folding import FoldingBuilder
from nnferry.ir import Builder, DType, Graph, Node, Value, ops
from nnferry.ir.graph import remove_unused, replace_uses
from nnferry.passes.quantization.layers import integer_bias, stored_weights
from nnferry.passes.quantization.parameters import (
    dequantize,
    parameters_of,
    quantize,
    read_as,
    retyped,
    round_trip,
    written_as,
)
from nnferry.passes.rules import rule


def sign_activations(graph: Graph) -> None:
    """An integer layer needs one type for weights and activations. ONNX's usual uint8 ones move by 128 exactly."""
    nodes = graph.nodes()
    layers = [node for node in nodes if _mixes_types(node)]
    if not layers:
        return
    for node in nodes:
        q = parameters_of(node, ops.Quantize)
        if q is None or q.dtype is not DType.UINT8:
            continue
        readers = [(user, parameters_of(user, ops.Dequantize)) for user in node.output.users]
        if all(read for _, read in readers):
            b = FoldingBuilder(node.sources)
            integers = quantize(b, node.inputs[0], retyped(q, DType.INT8))
            for user, read in readers:
                replace_uses(user.output, dequantize(b, integers, retyped(read or q, DType.INT8)))
            remove_unused(user for user, _ in readers)
    # What is left reads one of the model's own uint8 inputs or outputs.
    for layer in filter(_mixes_types, layers):
        if q := read_as(layer.inputs[0]):
            layer.set_input(0, round_trip(FoldingBuilder(layer.sources), layer.inputs[0], retyped(q, DType.INT8)))


def _mixes_types(node: Node) -> bool:
    weights, x = stored_weights(node), read_as(node.inputs[0])
    return weights is not None and x is not None and (weights.q.dtype, x.dtype) == (DType.INT8, DType.UINT8)


@rule(ops.Filtering)
def zero_bias(node: Node, b: Builder) -> Value | None:
    """Chromium makes no integer kernel of a convolution without a bias."""
    weights, x, y = stored_weights(node), read_as(node.inputs[0]), written_as(node.output)
    if len(node.inputs) > 2 or weights is None or x is None or y is None:
        return None
    zeros = b.constant(np.zeros(node.output.type.static_shape[-1], np.float32))
    try:
        bias = integer_bias(b, zeros, x, weights.q, y)
    except UnsupportedError:
        return None
    return b.emit(node.op, *node.inputs, dequantize(b, bias.integers, bias.q))
