"""Which scale and zero point each integer tensor is declared with.

In the IR they belong to the operators, and in TFLite to the tensors between them.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.ir import DType, Graph, Node, SourceTensor, Value, ops

Parameters = ops.Quantization | None
_QUANTIZABLE = frozenset({DType.INT8, DType.UINT8, DType.INT16})


def affine_parameters(node: Node) -> ops.Quantization:
    """Those of a Quantize or Dequantize whose scale and zero point are constant."""
    _, scale, zero_point = node.inputs
    scales, zero_points = scale.array().ravel().tolist(), zero_point.array().ravel().tolist()
    axis = node.op_as(ops.Affine).axis if len(scales) > 1 else None
    return ops.Quantization(zero_point.dtype, tuple(scales), tuple(zero_points), axis)


def _passes_parameters_on(node: Node) -> bool:
    copies = node.op.moves_data or isinstance(node.op, ops.Concat | ops.Pad)
    return copies and node.inputs[0].dtype in _QUANTIZABLE


def stated_parameters(tensor: SourceTensor) -> Parameters:
    if not tensor.scales:
        return None
    return ops.Quantization(tensor.type.dtype, tensor.scales, tensor.zero_points, 0 if len(tensor.scales) > 1 else None)


def _stated(values: Sequence[Value], tensors: Sequence[SourceTensor | None]) -> list[Parameters]:
    """What the source file declared for a custom operator's tensors."""
    given = [tensor for tensor in tensors if tensor is not None]
    if len(given) != len(values):
        return [None] * len(values)
    return [stated_parameters(tensor) if value.dtype.is_integer else None for value, tensor in zip(values, given)]


def _demanded(node: Node) -> Sequence[Parameters]:
    if isinstance(node.op, ops.Opaque) and node.sources:
        return _stated(node.inputs, node.sources[0].inputs)
    if isinstance(node.op, ops.Fused):
        return node.op.inputs
    if isinstance(node.op, ops.Dequantize):
        return affine_parameters(node), None, None
    return (None,) * len(node.inputs)


class TensorParameters:
    """A result has its producer's parameters, an input its first user's, and a plain copy those of its original."""

    def __init__(self, graph: Graph, nodes: Sequence[Node]) -> None:
        self._originals: dict[Value, Value] = {}
        self._declared: dict[Value, Parameters] = {}
        inputs = set(graph.inputs)
        for node in nodes:
            if isinstance(node.op, ops.Fused | ops.Dequantize | ops.Opaque):
                for value, demanded in zip(node.inputs, _demanded(node)):
                    original = self._original(value)
                    if demanded and demanded.axis is None and (original in inputs or original.is_constant):
                        self._declared.setdefault(original, demanded)
            if isinstance(node.op, ops.Fused):
                self._declared.update(zip(node.outputs, node.op.outputs))
            elif isinstance(node.op, ops.Opaque) and node.sources:
                self._declared.update(zip(node.outputs, _stated(node.outputs, node.sources[0].outputs)))
            elif isinstance(node.op, ops.Quantize):
                self._declared[node.output] = affine_parameters(node)
            elif _passes_parameters_on(node):
                original = self._original(node.inputs[0])
                declared = self._declared.get(original)
                if declared is None or declared.axis is None:
                    self._originals.update(dict.fromkeys(node.outputs, original))

    def _original(self, value: Value) -> Value:
        return self._originals.get(value, value)

    def declared(self, value: Value) -> Parameters:
        return self._declared.get(self._original(value))

    def demanded(self, node: Node) -> Sequence[Parameters]:
        """What each operand must be declared with, for the node's kernel to read it rightly."""
        if not _passes_parameters_on(node):
            return _demanded(node)
        result = node.outputs[0]
        return [self.declared(result) if value.dtype is result.dtype else None for value in node.inputs]
