"""Steps as ONNX's messages. The elements of weights stay out: `files` streams them."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import Any

from nnferry.exporters.names import Names
from nnferry.exporters.onnx.steps import Body, Step, Tensor
from nnferry.formats.onnx import ELEMENT_CODES
from nnferry.formats.onnx_messages import AttributeProto, GraphProto, NodeProto, ValueInfoProto
from nnferry.ir import DType, Weights
from nnferry.support.records import frozen

# Equal constants up to this many elements are written once.
_MAX_SHARED = 2**16


@frozen
class Initializer:
    name: str
    weights: Weights

    @property
    def dtype(self) -> DType:
        return self.weights.half or self.weights.dtype


class _Utf8Names(Names):
    def claim(self, preferred: str) -> str:
        return super().claim(preferred.encode(errors="replace").decode())


class GraphEncoder:
    """Fills a GraphProto. All constants go to the main graph, where subgraphs see them too."""

    def __init__(self, graph: GraphProto) -> None:
        self.initializers: list[Initializer] = []
        self.domains: dict[str, int] = {}  # with their versions
        self.node_count = 0
        self._main = graph
        self._tensor_names, self._node_names = _Utf8Names(), _Utf8Names()
        self._names: dict[Tensor, str] = {}
        self._shared: dict[object, str] = {}

    def reserve(self, tensor: Tensor, preferred: str) -> str:
        self._names[tensor] = self._tensor_names.claim(preferred)
        return self._names[tensor]

    def encode(self, body: Body) -> None:
        steps = _needed_steps(body)
        # The source's names go first, so that none is lost to a name that we make up.
        for tensor in (tensor for step in steps for tensor in step.outputs):
            if tensor is not None and tensor.name and tensor not in self._names:
                self.reserve(tensor, tensor.name)
        for tensor in _operands(steps):
            if tensor.weights is not None and tensor not in self._names:
                self._names[tensor] = self._constant(tensor, tensor.weights)
        self._fill(self._main, body, steps)

    def _fill(self, graph: GraphProto, body: Body, steps: Sequence[Step]) -> None:
        for tensor in body.inputs:
            self._declare(graph.input.add(), tensor)
        for step in steps:
            self._node(graph, step)
        for tensor in body.outputs:
            self._declare(graph.output.add(), tensor)

    def _name(self, tensor: Tensor | None, fallback: str = "value") -> str:
        if tensor is None:
            return ""
        return self._names.get(tensor) or self.reserve(tensor, tensor.name or fallback)

    def _constant(self, tensor: Tensor, weights: Weights) -> str:
        key: object = (weights.key, weights.shape) if tensor.is_shared else tensor
        if tensor.is_shared and math.prod(weights.shape) <= _MAX_SHARED:
            key = weights.dtype, weights.shape, weights.half, hashlib.sha256(weights.stored().tobytes()).digest()
        if key not in self._shared:
            name = self._shared[key] = self._tensor_names.claim(tensor.name or "constant")
            stored = self._tensor_names.claim(f"{name}_fp16") if weights.half else name
            self.initializers.append(Initializer(stored, weights))
            if weights.half:
                self.node_count += 1
                cast = self._main.node.add(op_type="Cast", input=[stored], output=[name])
                self._attribute(cast, "to", DType.FLOAT32)
        return self._shared[key]

    def _declare(self, info: ValueInfoProto, tensor: Tensor) -> None:
        info.name = self._name(tensor)
        if not tensor.type.is_known:
            return
        declared = info.type.tensor_type
        declared.elem_type = ELEMENT_CODES[tensor.dtype]
        declared.shape.SetInParent()
        for size in tensor.type.shape:
            dim = declared.shape.dim.add()
            if isinstance(size, int):
                dim.dim_value = size
            elif size.name is not None:
                dim.dim_param = size.name

    def _node(self, graph: GraphProto, step: Step) -> None:
        self.node_count += 1
        node = graph.node.add(
            op_type=step.op,
            name=self._node_names.claim(step.label or step.op),
            input=[self._name(tensor) for tensor in step.inputs],
            output=[self._name(tensor, step.op.lower()) for tensor in step.outputs],
        )
        for name, value in step.attributes.items():
            self._attribute(node, name, value)
        if step.domain:
            node.domain = step.domain
            self.domains.setdefault(step.domain, 1)
        if step.original is not None:
            node.domain = step.original.node.domain
            node.attribute.extend(step.original.node.attribute)
            self.domains[node.domain] = step.original.version
            # Nobody can infer what an unknown operator gives.
            for tensor in step.outputs:
                if tensor is not None and tensor.type.is_known:
                    self._declare(graph.value_info.add(), tensor)

    def _attribute(self, node: NodeProto, name: str, value: Any) -> None:
        if isinstance(value, Body):
            graph = node.attribute.add(name=name, type=AttributeProto.GRAPH).g
            graph.name = self._node_names.claim(name)
            self._fill(graph, value, _needed_steps(value))
        elif isinstance(value, DType):
            self._attribute(node, name, ELEMENT_CODES[value])
        elif isinstance(value, int):
            node.attribute.add(name=name, type=AttributeProto.INT, i=value)
        elif isinstance(value, float):
            node.attribute.add(name=name, type=AttributeProto.FLOAT, f=value)
        elif isinstance(value, str):
            node.attribute.add(name=name, type=AttributeProto.STRING, s=value.encode())
        elif isinstance(value, list) and isinstance(value[0], int):
            node.attribute.add(name=name, type=AttributeProto.INTS, ints=value)
        elif isinstance(value, list) and isinstance(value[0], str):
            node.attribute.add(name=name, type=AttributeProto.STRINGS, strings=map(str.encode, value))
        else:
            from onnx import helper

            node.attribute.append(helper.make_attribute(name, value))


def _operands(steps: Iterable[Step]) -> Iterable[Tensor]:
    """What the steps read, in their subgraphs too."""
    for step in steps:
        yield from (tensor for tensor in step.inputs if tensor is not None)
        for value in step.attributes.values():
            if isinstance(value, Body):
                yield from _operands(_needed_steps(value))


def _needed_steps(body: Body) -> list[Step]:
    """A writer may do without an operand, and leave the steps that made it unused."""
    needed: set[Tensor | None] = set(body.outputs)
    kept = []
    for step in reversed(body.steps):
        if not needed.isdisjoint(step.outputs):
            kept.append(step)
            needed.update(_operands([step]))
    body.steps = kept[::-1]
    return body.steps
