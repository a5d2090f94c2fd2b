"""The TFLite operators that an IR node would be written as."""

from __future__ import annotations

from nnferry.exporters.tflite.subgraph import Subgraph, Tensor
from nnferry.exporters.tflite.translation import TABLE, Translation
from nnferry.exporters.tflite.versions import version_of
from nnferry.formats.tflite import schema
from nnferry.ir import UNKNOWN, DType, Graph, Node, Op, Source, SourceTensor, TensorType, Value, Weights, ops
from nnferry.ir.queries import is_weight

# The options whose values TFLite's schema names.
_ENUMS = {
    "fused_activation_function": "ActivationFunctionType",
    "mode": "MirrorPadMode",
    "padding": "Padding",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
}


def written_as(node: Node, activation: Op | None = None) -> list[Source]:
    """`node`, and then `activation`, must be legal. The operators that unpack its weights are left out."""
    if node.op.regions:
        entry = TABLE.find(node)
        return [Source(node.label, entry.name if entry else node.op.name, version=1)]
    subgraph = Subgraph("dry run")
    subgraph.outputs = Translation(_alone(node, activation), subgraph, [subgraph]).run()
    written = []
    for operator in subgraph.needed_operators():
        if _unpacked(operator.outputs[0]) is not None and not isinstance(node.op, ops.Dequantize):
            continue
        code, fields = operator.code, operator.options.fields if operator.options else {}
        if isinstance(code, str):
            op, domain, version = code, "", version_of(operator)
        else:
            op, domain, version = code.code, "custom" if code.is_custom else "", 1 if code.is_custom else code.version
        attributes = {name: _named(name, value) for name, value in fields.items()}
        inputs, outputs = (
            tuple(_tensor(x) if x else None for x in side) for side in (operator.inputs, operator.outputs)
        )
        written.append(Source(node.label, op, domain, version, attributes, inputs, outputs))
    return written


def joined_as(node: Node) -> list[Source]:
    """The writer makes an activation part of the operator before it."""
    if not isinstance(node.op, ops.Relu | ops.Clip):
        return []
    (x,) = node.inputs
    if x.node is None or x.sole_user is None or len(x.node.outputs) > 1 or TABLE.refusal(x.node):
        return []
    return written_as(x.node, node.op)


def _alone(node: Node, activation: Op | None) -> Graph:
    """A graph of just this node and its weights, which shares no value with the model."""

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
    if option not in _ENUMS:
        return value
    members = vars(getattr(schema(_ENUMS[option]), _ENUMS[option]))
    return next((name for name, code in members.items() if name.isupper() and code == value), value)
