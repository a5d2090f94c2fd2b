"""The layer that an IR node would be written as."""

from __future__ import annotations

from dataclasses import replace

from nnferry.exporters.openvino.net import TABLE, Net
from nnferry.exporters.openvino.translation import inline
from nnferry.ir import Graph, Node, Source, Value, ops


def written_as(node: Node) -> list[Source]:
    """The table lists one layer for a whole family: the right one is the first of its like that is written."""
    (listed,) = TABLE.written_as(node)
    if not isinstance(node.op, ops.Reduce | ops.Filtering):
        return [listed]
    net, operands = Net(), [Value(value.type, weights=value.weights) for value in node.inputs]
    graph = Graph([value for value in operands if not value.is_constant], Node(node.op, operands).outputs)
    inline(net, graph, [net.parameter(value.type) for value in graph.inputs])
    names = (layer.type for layer in net.layers if "Reduce" in layer.type or "Convolution" in layer.type)
    return [replace(listed, op=next(names, listed.op))]
