"""The nodes of a format that an IR node would be written as, found by running the exporter's own writer."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from nnferry.ir import UNKNOWN, DType, Graph, Node, Op, Source, SourceTensor, TensorType, Value, Weights, ops
from nnferry.ir.queries import is_weight

if TYPE_CHECKING:
    from nnferry.exporters.tflite.subgraph import Tensor

# The options whose values TFLite's schema names.
_ENUMS = {
    "fused_activation_function": "ActivationFunctionType",
    "mode": "MirrorPadMode",
    "padding": "Padding",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
}


def as_onnx(node: Node, opset: int) -> list[Source]:
    """`node` must fit the opset."""
    from nnferry.exporters.onnx.steps import rehearse

    written = []
    for step in rehearse(node, opset):
        inputs, outputs = (
            tuple(SourceTensor("", x.type, x.weights) if x else None for x in tensors)
            for tensors in (step.inputs, step.outputs)
        )
        domain, version = (step.original.node.domain, step.original.version) if step.original else ("", opset)
        written.append(Source(node.label, step.op, domain, version, step.attributes, inputs, outputs))
    return written


def as_tflite(node: Node, activation: Op | None = None) -> list[Source]:
    """`node`, and then `activation`, must fit the format. The operators that unpack its weights are left out."""
    from nnferry.exporters.tflite.exporter import TABLE
    from nnferry.exporters.tflite.subgraph import Subgraph
    from nnferry.exporters.tflite.translation import Translation
    from nnferry.exporters.tflite.versions import version_of

    if node.op.regions:
        entry = TABLE.find(node)
        return [Source(node.label, entry.name if entry else node.op.name, version=1)]
    subgraph = Subgraph("rehearsal")
    subgraph.outputs = Translation(_alone(node, activation), subgraph, [subgraph]).run()
    written = []
    for operator in subgraph.needed_operators():
        if _unpacked(operator.outputs[0]) is not None and not isinstance(node.op, ops.Dequantize):
            continue
        code, fields = operator.code, operator.options.fields if operator.options else {}
        op, domain, version = (code, "", version_of(operator)) if isinstance(code, str) else (code.code, "custom", 1)
        attributes = {name: _named(name, value) for name, value in fields.items()}
        inputs, outputs = (
            tuple(_tensor(x) if x else None for x in side) for side in (operator.inputs, operator.outputs)
        )
        written.append(Source(node.label, op, domain, version, attributes, inputs, outputs))
    return written


def openvino_name(node: Node, listed: str) -> str:
    """The table lists one layer for a whole family: the right one is the first of its like that is written."""
    from nnferry.exporters.openvino.net import Net

    if not isinstance(node.op, ops.Reduce | ops.Filtering):
        return listed
    net, operands = Net(), [Value(value.type, weights=value.weights) for value in node.inputs]
    graph = Graph([value for value in operands if not value.is_constant], Node(node.op, operands).outputs)
    net.inline(graph, [net.parameter(value.type) for value in graph.inputs])
    return next((layer.type for layer in net.layers if re.search("Reduce|Convolution", layer.type)), listed)


def _alone(node: Node, activation: Op | None) -> Graph:
    """A graph of just this node and its weights, which shares no value with the model."""
    from nnferry.exporters.tflite.exporter import TABLE

    def stand_in(value: Value) -> Value:
        if value.node is not None and is_weight(value) and TABLE.refusal(value.node) is None:
            return Node(value.node.op, map(stand_in, value.node.inputs)).output
        return Value(value.type, weights=value.weights)

    copy = Node(node.op, map(stand_in, node.inputs))
    for result, value in zip(copy.outputs, node.outputs):
        result.type = value.type
    last = Node(activation, copy.outputs) if activation else copy
    return Graph([value for value in copy.inputs if value.node is None and not value.is_constant], last.outputs)


def _unpacked(tensor: Tensor) -> Weights | None:
    """The constant that a DEQUANTIZE makes this tensor from."""
    producer = tensor.producer
    stored = producer.inputs[0] if producer is not None and producer.code == "DEQUANTIZE" else None
    return stored.data if stored is not None else None


def _tensor(tensor: Tensor) -> SourceTensor:
    type = TensorType(tensor.dtype, tensor.shape) if isinstance(tensor.dtype, DType) else UNKNOWN
    parameters = (tensor.quantization.scales, tensor.quantization.zero_points) if tensor.quantization else ()
    return SourceTensor("", type, tensor.data or _unpacked(tensor), *parameters)


def _named(option: str, value: object) -> object:
    from nnferry.formats.tflite import schema

    if option not in _ENUMS:
        return value
    members = vars(getattr(schema(_ENUMS[option]), _ENUMS[option]))
    return next((name for name, code in members.items() if name.isupper() and code == value), value)
