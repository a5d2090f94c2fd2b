"""ONNX nodes in the making, before they have names or a file.

Asking whether a node is accepted and writing it are one piece of code: a refusal is a dry run that raised Refused.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from nnferry.exporters.onnx import kernels, workarounds
from nnferry.exporters.table import OperatorTable
from nnferry.formats.onnx import ForeignNode
from nnferry.ir import DType, Graph, Node, TensorType, Value, Weights
from nnferry.passes.refusal import NO_SUCH_OPERATOR, Cause, Refusal, of_type

# The opset that brought each type which only a few operators take.
_CAST_SINCE = {DType.BFLOAT16: 13, DType.INT4: 21, DType.UINT4: 21, DType.INT2: 25, DType.UINT2: 25}


@dataclass(eq=False, slots=True)
class Tensor:
    """A value of the ONNX graph. Between the steps of one node, only the element type is exact."""

    type: TensorType
    name: str | None = None  # preferred: the file's names are made unique last
    weights: Weights | None = None
    is_shared: bool = True  # whether one initializer may serve it and equal constants

    @property
    def dtype(self) -> DType:
        return self.type.dtype


@dataclass(eq=False, slots=True)
class Step:
    """An ONNX node. An attribute may be a DType or a Body, besides what ONNX has."""

    op: str
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor | None]
    attributes: dict[str, Any]
    label: str = ""
    original: ForeignNode | None = None  # a node of the source, to write back as it was
    domain: str = ""


@dataclass(eq=False)
class Body:
    """A graph: the model's, or a branch or a loop's body."""

    inputs: list[Tensor]
    outputs: list[Tensor] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


class Refused(Exception):
    """A node has no form at this opset. `opset` is a newer one at which it may."""

    def __init__(self, refusal: Refusal, opset: int | None = None) -> None:
        super().__init__(refusal.detail)
        self.refusal = refusal
        self.opset = opset


# Takes the emitter, the node, and a Tensor for each operand.
Writer: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]
TABLE: OperatorTable[Writer] = OperatorTable()


class Emitter:
    """Collects the steps that the table's writers make at one opset."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.steps: list[Step] = []
        self._label = ""
        self._constants: dict[Weights, Tensor] = {}

    def need(self, opset: int, what: str) -> None:
        if self.opset < opset:
            raise Refused(Refusal(Cause.VERSION, f"{what} needs opset {opset}"), opset)

    def constant(self, data: ArrayLike, dtype: DType = DType.INT64) -> Tensor:
        weights = Weights.of(np.asarray(data, dtype.numpy), dtype)
        return Tensor(TensorType(dtype, weights.shape), weights=weights)

    def emit(self, op: str, *inputs: Tensor | None, result: DType | None = None, **attributes: Any) -> Tensor:
        """A step with one result, of the first operand's type unless given. Attributes of None are left out."""
        return self.emit_all(op, inputs, [result], attributes)[0]

    def emit_all(
        self, op: str, inputs: Sequence[Tensor | None], results: Sequence[DType | None], attributes: dict[str, Any]
    ) -> list[Tensor]:
        typed = inputs[kernels.TYPED_OPERAND.get(op, 0)]
        assert typed is not None
        since = (op == "Cast" and _CAST_SINCE.get(typed.dtype)) or kernels.first_opset(op, typed.dtype)
        if since is None:
            raise Refused(of_type(typed.dtype))
        if since > self.opset:
            self.need(since, op if since == min(kernels.KERNELS[op]) else f"{op} of {typed.dtype}")
        outputs = [Tensor(typed.type.with_dtype(d) if d else typed.type.without_contents()) for d in results]
        self.add(op, inputs, outputs, {name: value for name, value in attributes.items() if value is not None})
        return outputs

    def add(
        self,
        op: str,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[Tensor | None],
        attributes: dict[str, Any],
        original: ForeignNode | None = None,
    ) -> None:
        """A step that no kernel's types limit."""
        operands = list(inputs)
        while operands and operands[-1] is None:
            operands.pop()
        self.steps.append(Step(op, operands, outputs, attributes, self._label, original))

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        if x.dtype is dtype:
            return x
        if dtype in _CAST_SINCE:
            self.need(_CAST_SINCE[dtype], f"type {dtype}")
        return self.emit("Cast", x, result=dtype, to=dtype)

    def with_axes(self, op: str, x: Tensor, axes: Sequence[int], since: int = 13, **attributes: Any) -> Tensor:
        """A step whose axes were an attribute before the opset `since`."""
        if self.opset >= since:
            return self.emit(op, x, self.constant(axes), **attributes)
        return self.emit(op, x, axes=list(axes), **attributes)

    def node(self, node: Node, operands: Sequence[Tensor]) -> list[Tensor]:
        if workarounds.has_empty_results(node):
            return [self.constant(np.zeros(value.type.static_shape), value.dtype) for value in node.outputs]
        entry = TABLE.find(node)
        if entry is None:
            raise Refused(TABLE.refusal(node) or NO_SUCH_OPERATOR)
        self._label = node.sources[0].name if node.sources else ""
        written = entry.write(self, node, *operands)
        results = [written] if isinstance(written, Tensor) else list(written)
        for value, result in zip(node.outputs, results, strict=True):
            if result not in operands:
                result.type, result.name = value.type, value.name
        return results

    def inline(self, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Write the graph's nodes on `arguments`, and return its outputs."""
        tensors = dict(zip(graph.inputs, arguments, strict=True))

        def tensor_of(value: Value) -> Tensor:
            if value.weights is None:
                return tensors[value]
            return self._constants.setdefault(value.weights, Tensor(value.type, value.name, value.weights))

        for node in graph.nodes():
            tensors.update(zip(node.outputs, self.node(node, [tensor_of(value) for value in node.inputs])))
        return [tensor_of(value) for value in graph.outputs]

    def body(self, inputs: list[Tensor], build: Callable[[], Sequence[Tensor]]) -> Body:
        """A subgraph. ONNX wants each of its outputs from a node of its own."""
        outer, label = self.steps, self._label
        body = Body(inputs)
        self.steps = body.steps
        results = build()
        unclaimed = {tensor for step in body.steps for tensor in step.outputs}
        for result in results:
            body.outputs.append(result if result in unclaimed else self.emit("Identity", result))
            unclaimed.discard(result)
        self.steps, self._label = outer, label
        return body


class _DryRun(Emitter):
    """Writes one node to see what becomes of it. Regions stay empty: legalization judges their nodes itself."""

    def inline(self, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        return [Tensor(value.type) for value in graph.outputs]

    def body(self, inputs: list[Tensor], build: Callable[[], Sequence[Tensor]]) -> Body:
        return Body(inputs)


def steps_of(node: Node, opset: int) -> list[Step]:
    """The steps that `node` is written as. Raises Refused."""
    emitter = _DryRun(opset)
    emitter.node(node, [Tensor(value.type, value.name, value.weights) for value in node.inputs])
    return emitter.steps
