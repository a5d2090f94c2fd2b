"""From a legal graph to a subgraph of built-in operators: the table, and what its writers are given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from nnferry.exporters.table import Condition, OperatorTable
from nnferry.exporters.tflite import workarounds
from nnferry.exporters.tflite.flatbuffer import Table
from nnferry.exporters.tflite.parameters import Parameters, TensorParameters
from nnferry.exporters.tflite.sizes import Sizes
from nnferry.exporters.tflite.subgraph import Subgraph, Tensor
from nnferry.ir import DType, Graph, Node, Op, Value, ops

# The schema's ActivationFunctionType codes.
ACTIVATIONS: dict[Op, int] = {ops.Relu(): 1, ops.Clip(-1.0, 1.0): 2, ops.Clip(0.0, 6.0): 3}


@dataclass(slots=True)
class Call:
    """One node to write. For an integer kernel, `node` is its float form, and the tensors are the integer ones."""

    node: Node
    name: str  # of the table's entry
    inputs: list[Tensor]
    outputs: list[Tensor]
    translation: Translation
    activation: Op | None = None  # still to be applied to the result

    @property
    def subgraph(self) -> Subgraph:
        return self.translation.subgraph

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def emit(self, inputs: Sequence[Tensor | None] | None = None, options: Table | None = None) -> None:
        """Write the entry's operator, by default on the node's own operands."""
        self.subgraph.add(self.name, self.inputs if inputs is None else inputs, self.outputs, options)

    def fuse_activation(self) -> int:
        """The code of the activation that the operator is to apply. Call it before reading `output`."""
        if self.activation is None and self.output.dtype is DType.FLOAT32:
            self.activation = self.translation.absorb_activation(self)
        if self.activation not in ACTIVATIONS:
            return 0
        activation, self.activation = self.activation, None
        return ACTIVATIONS[activation]

    def sizes(self, operand: int) -> Tensor:
        """An int64 operand that holds sizes or offsets, as int32."""
        return self.translation.sizes.narrowed(self.node.inputs[operand])


Writer: TypeAlias = Callable[[Call], None]
TABLE: OperatorTable[Writer] = OperatorTable()


def plain(kind: type[Op], name: str, *conditions: Condition) -> None:
    """Enter an operator that takes the node's operands as they are, and has no options."""
    TABLE.add(kind, name, *conditions)(Call.emit)


class Translation:
    """Fills `subgraph`, and appends the subgraphs of regions to `subgraphs`."""

    def __init__(self, graph: Graph, subgraph: Subgraph, subgraphs: list[Subgraph]) -> None:
        self.subgraph = subgraph
        self.sizes = Sizes(subgraph, self.declared, self.tensor, self.write)
        self.is_region = False
        self._graph = graph
        self._subgraphs = subgraphs
        self._nodes = graph.nodes()
        self._parameters = TensorParameters(graph, self._nodes)
        self._tensors: dict[Value, Tensor] = {}
        self._views: dict[tuple[Value, Parameters], Tensor] = {}
        self._absorbed: set[Node] = set()

    def run(self) -> list[Tensor]:
        """Write every node, and return the graph's outputs."""
        for node in self._nodes:
            if node not in self._absorbed:
                operands = [self.tensor(*pair) for pair in zip(node.inputs, self._demanded(node))]
                self.write(node, operands, [self.declared(value) for value in node.outputs])
        return [self.declared(value) for value in self._graph.outputs]

    def _demanded(self, node: Node) -> Sequence[Parameters]:
        if isinstance(node.op, ops.ShapeOf | ops.Cast):  # these ignore the parameters
            return [self._parameters.declared(node.inputs[0])]
        return self._parameters.demanded(node)

    def write(self, node: Node, operands: list[Tensor], results: list[Tensor], activation: Op | None = None) -> None:
        entry = TABLE.find(node)
        assert entry is not None, f"{node} is not legal: {TABLE.refusal(node)}"
        call = Call(node, entry.name, operands, results, self, activation)
        entry.write(call)
        assert call.activation is None, f"{entry.name} cannot apply {activation}"

    def declared(self, value: Value) -> Tensor:
        """The tensor that holds the value, with the parameters that it is declared with."""
        tensor = self._tensors.get(value)
        if tensor is None:
            parameters = self._parameters.declared(value)
            if value.weights is not None:
                tensor = self.subgraph.weights(value.weights, value.name, parameters)
            else:
                tensor = Tensor(value.dtype, value.shape, value.name, parameters)
            self._tensors[value] = tensor
        return tensor

    def tensor(self, value: Value, parameters: Parameters = None) -> Tensor:
        """The value's elements in a tensor with these parameters."""
        held = self.declared(value)
        if held.quantization == parameters:
            return held
        if (value, parameters) not in self._views:
            view = Tensor(held.dtype, held.shape, held.name if held.data else None, parameters, held.data)
            # CAST copies the integers whatever their parameters are.
            self._views[value, parameters] = view if held.data else self.subgraph.emit("CAST", [held], view)
        return self._views[value, parameters]

    def alias(self, value: Value, tensor: Tensor) -> None:
        """Let a tensor that exists already stand for a result."""
        self._tensors[value] = tensor

    def absorb_activation(self, call: Call) -> Op | None:
        """If only an activation uses the call's result, make the call give the activation's."""
        user = call.node.output.sole_user
        if user is None or not isinstance(user.op, ops.Relu | ops.Clip) or user.op not in ACTIVATIONS:
            return None
        self._absorbed.add(user)
        call.outputs = [self.declared(user.output)]
        return user.op

    def region(self, graph: Graph, name: str, *, passed_on: int = 0, hides_sizes: bool | None = None) -> int:
        """Write a region, which also returns its last `passed_on` inputs. Gives its subgraph's index."""
        index = len(self._subgraphs)
        subgraph = Subgraph(f"{name}_{index}")
        self._subgraphs.append(subgraph)
        inner = Translation(graph, subgraph, self._subgraphs)
        inner.is_region = True
        subgraph.inputs = [inner.declared(value) for value in graph.inputs]
        for value, tensor in zip(graph.inputs, subgraph.inputs):
            if hides_sizes and not tensor.is_static and value.uses:
                inner.alias(value, workarounds.with_hidden_sizes(subgraph, tensor))
        subgraph.outputs = own_tensors(subgraph, inner.run())
        subgraph.outputs += subgraph.inputs[len(subgraph.inputs) - passed_on :]
        return index


def own_tensors(subgraph: Subgraph, results: Sequence[Tensor]) -> list[Tensor]:
    """The results, with a copy in place of each input, constant and repetition."""
    distinct: dict[Tensor, None] = {}
    for tensor in results:
        is_computed = tensor.producer is not None and not workarounds.is_widened_constant(tensor)
        distinct[tensor if is_computed and tensor not in distinct else subgraph.copy(tensor)] = None
    return list(distinct)
