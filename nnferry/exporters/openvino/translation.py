"""From a legal graph to layers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnferry.exporters.openvino import workarounds
from nnferry.exporters.openvino.net import MAX_SHARED, TABLE, Net, Tensor
from nnferry.ir import Graph, Node, Value, ops


def _origin(node: Node) -> Node:
    """A Dequantize that the source only implies is one layer with its Quantize, and is named after that."""
    if isinstance(node.op, ops.Dequantize) and not node.output.name and node.inputs[0].made_by(ops.Quantize):
        return node.inputs[0].node or node
    return node


def inline(net: Net, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
    """Add the graph's nodes, and return its outputs."""
    tensors = dict(zip(graph.inputs, arguments, strict=True))

    def tensor(value: Value) -> Tensor:
        if value not in tensors:
            assert value.weights is not None
            tensors[value] = net.weights(value.weights)
            if value.name and math.prod(value.weights.shape) > MAX_SHARED:
                tensors[value].layer.name = value.name
        return tensors[value]

    for node in graph.nodes():
        if empty := workarounds.empty_results(net, node):
            tensors.update(zip(node.outputs, empty))
            continue
        entry, start = TABLE.find(node), len(net.layers)
        assert entry is not None, f"{node} was not legalized"
        written = entry.write(net, node, *map(tensor, node.inputs))
        results = [written] if isinstance(written, Tensor) else written
        tensors.update(zip(node.outputs, results, strict=True))
        for result in results:
            if len(net.layers) > start and not result.layer.tensor_names and result.layer.type != "Parameter":
                result.layer.name = _origin(node).label
                named = zip(results, _origin(node).outputs)
                owners = {each.index: value.name for each, value in named if each.layer is result.layer}
                result.layer.tensor_names = [owners.get(index) for index in range(len(result.layer.outputs))]
    return [tensor(value) for value in graph.outputs]
