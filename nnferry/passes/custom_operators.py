"""Puts back a source's custom operators, which the IR has in parts, where the back end has them and lacks a part."""

from __future__ import annotations

from collections import defaultdict

from nnferry.ir import Builder, Graph, Node, Source, SourceTensor, Value, ops
from nnferry.ir.graph import remove_unused, replace_uses
from nnferry.passes.quantization.parameters import dequantize
from nnferry.passes.refusal import Check


def keep_custom_operators(graph: Graph, refusal: Check) -> None:
    """Before any other pass, while the values still have the names of the source's tensors."""
    parts: dict[Source, list[Node]] = defaultdict(list)
    for node in graph.nodes():
        if node.sources and node.sources[0].payload is not None:
            parts[node.sources[0]].append(node)
    for source, nodes in parts.items():
        if any(map(refusal, nodes)):
            _keep(source, nodes, refusal)


def _keep(source: Source, nodes: list[Node], refusal: Check) -> None:
    b = Builder((source,))
    named = {value.name: value for node in nodes for value in (*node.inputs, *node.outputs)}
    inputs, outputs = ([x for x in side if x is not None] for side in (source.inputs, source.outputs))
    if not all(x.name in named or x.weights for x in inputs) or any(y.scales for y in outputs):
        return
    types = tuple(named[y.name].type if y.name in named else y.type for y in outputs)
    stored = [b.constant(x.weights) if x.weights and x.name not in named else named[x.name] for x in inputs]
    if not all(type.is_static for type in (*types, *(x.type for x in stored))):
        return
    op = ops.Opaque(source.qualified_op, "it is kept as the source has it", types, payload=source.payload)
    # A back end may have the operator for real numbers only.
    for operands in (stored, [_real(b, value, x) for value, x in zip(stored, inputs)]):
        results = b.emit_all(op, *operands)
        if refusal(b.created[-1]) is None:
            for y, result in zip(outputs, results):
                if y.name in named:
                    result.name = y.name
                    replace_uses(named[y.name], result)
            remove_unused(nodes)
            break
    b.discard_unused()


def _real(b: Builder, value: Value, tensor: SourceTensor) -> Value:
    if len(tensor.scales) != 1 or value.dtype.is_float:
        return value
    return dequantize(b, value, ops.Quantization.of(value.dtype, tensor.scales[0], tensor.zero_points[0]))
