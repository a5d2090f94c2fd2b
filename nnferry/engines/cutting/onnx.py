"""Cuts of an ONNX model."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import onnx
from onnx import helper

from nnferry.engines.base import TensorInfo, fed_name


def expose(graph: onnx.GraphProto, names: Sequence[str]) -> None:
    inner = {name for node in graph.node for name in node.output} - {y.name for y in graph.output}
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name in inner)


def cut(graph: onnx.GraphProto, tensors: Sequence[TensorInfo]) -> None:
    """Make the users of each tensor read a new input."""
    renamed = {tensor.names[0]: fed_name(tensor.names[0]) for tensor in tensors}
    for node in _nested(graph.node):
        node.input[:] = [renamed.get(name, name) for name in node.input]
    graph.input.extend(_declared(renamed[tensor.names[0]], tensor) for tensor in tensors)


def unshare(graph: onnx.GraphProto, op_types: Collection[str]) -> None:
    """Give each node of these types copies of the constants that another one has too."""
    constants, taken = {tensor.name: tensor for tensor in graph.initializer}, set()
    for node in (node for node in graph.node if node.op_type in op_types):
        for index, name in enumerate(node.input):
            if name in taken and name in constants:
                graph.initializer.append(constants[name])
                node.input[index] = graph.initializer[-1].name = f"{name}/{len(graph.initializer)}"
            taken.add(name)


def extract(source: Path, destination: Path, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> None:
    """Write the nodes between the tensors as a model."""
    model = onnx.load(source)
    graph, given = model.graph, {tensor.names[0] for tensor in inputs}
    needed, nodes = {tensor.names[0] for tensor in outputs}, []
    for node in reversed(graph.node):
        if not needed.isdisjoint(set(node.output) - given):
            nodes.append(node)
            needed.update(name for each in _nested([node]) for name in each.input)
    part = helper.make_graph(
        nodes[::-1],
        "part",
        [_declared(tensor.names[0], tensor) for tensor in inputs],
        [_declared(tensor.names[0], tensor) for tensor in outputs],
        [tensor for tensor in graph.initializer if tensor.name in needed - given],
        sparse_initializer=[tensor for tensor in graph.sparse_initializer if tensor.values.name in needed],
    )
    facts = {"opset_imports": model.opset_import, "ir_version": max(model.ir_version, 4), "functions": model.functions}
    onnx.save(helper.make_model(part, **facts), destination)


def _declared(name: str, tensor: TensorInfo) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)


def _nested(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _nested(attribute.g.node)
