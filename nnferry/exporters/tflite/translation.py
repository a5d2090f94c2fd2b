"""From a legal graph to a subgraph of built-in operators."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.exporters.tflite.parameters import Parameters, TensorParameters
from nnferry.exporters.tflite.sizes import Sizes
from nnferry.exporters.tflite.subgraph import Subgraph, Tensor
from nnferry.exporters.tflite.table import ACTIVATIONS, TABLE, Call
from nnferry.ir import DType, Graph, Node, Op, Value, ops


class Translation:
    """Fills `subgraph`, and appends the subgraphs of regions to `subgraphs`."""

    def __init__(self, graph: Graph, subgraph: Subgraph, subgraphs: list[Subgraph]) -> None:
        self.subgraph = subgraph
        self.sizes = Sizes(self)
        self._graph = graph
        self._subgraphs = subgraphs
        self._nodes = graph.nodes()
        self._parameters = TensorParameters(graph, self._nodes)
        self._homes: dict[Value, Tensor] = {}
        self._views: dict[tuple[Value, Parameters], Tensor] = {}
        self._absorbed: set[Node] = set()

    def run(self) -> list[Tensor]:
        """Write every node, and return the graph's outputs."""
        for node in self._nodes:
            if node not in self._absorbed:
                operands = [self.tensor(*pair) for pair in zip(node.inputs, self._demanded(node))]
                self.write(node, operands, [self.home(value) for value in node.outputs])
        return [self.home(value) for value in self._graph.outputs]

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

    def home(self, value: Value) -> Tensor:
        """The tensor that holds the value, with the parameters that it is declared with."""
        tensor = self._homes.get(value)
        if tensor is None:
            parameters = self._parameters.declared(value)
            if value.weights is not None:
                tensor = self.subgraph.weights(value.weights, value.name, parameters)
            else:
                tensor = Tensor(value.dtype, value.shape, value.name, parameters)
            self._homes[value] = tensor
        return tensor

    def tensor(self, value: Value, parameters: Parameters = None) -> Tensor:
        """The value's elements in a tensor with these parameters."""
        home = self.home(value)
        if home.quantization == parameters:
            return home
        if (value, parameters) not in self._views:
            view = Tensor(home.dtype, home.shape, home.name if home.data else None, parameters, home.data)
            # CAST copies the integers whatever their parameters are.
            self._views[value, parameters] = view if home.data else self.subgraph.emit("CAST", [home], view)
        return self._views[value, parameters]

    def alias(self, value: Value, tensor: Tensor) -> None:
        """Let a tensor that exists already stand for a result."""
        self._homes[value] = tensor

    def absorb_activation(self, call: Call) -> Op | None:
        """If only an activation uses the call's result, make the call give the activation's."""
        user = call.node.output.sole_user
        if user is None or not isinstance(user.op, ops.Relu | ops.Clip) or user.op not in ACTIVATIONS:
            return None
        self._absorbed.add(user)
        call.outputs = [self.home(user.output)]
        return user.op

    def region(self, graph: Graph, name: str, *, passed_on: int = 0, defers: bool = False) -> int:
        """Write a region, which also returns its last `passed_on` inputs. Gives its subgraph's index."""
        index = len(self._subgraphs)
        subgraph = Subgraph(f"{name}_{index}")
        self._subgraphs.append(subgraph)
        inner = Translation(graph, subgraph, self._subgraphs)
        subgraph.inputs = [inner.home(value) for value in graph.inputs]
        for value, tensor in zip(graph.inputs, subgraph.inputs):
            if defers and not tensor.is_static and value.uses:
                inner.alias(value, _deferred(subgraph, tensor))
        subgraph.outputs = own_tensors(subgraph, inner.run())
        subgraph.outputs += subgraph.inputs[len(subgraph.inputs) - passed_on :]
        return index


def _deferred(subgraph: Subgraph, x: Tensor) -> Tensor:
    """x, with sizes that LiteRT learns only when the subgraph runs.

    It prepares both branches of an IF beforehand, and the one that is not taken may not fit these sizes.
    """
    hidden = subgraph.cast(subgraph.cast(subgraph.shape_of(x), DType.INT64), DType.INT32)
    return subgraph.emit("RESHAPE", [x, hidden], x.like())


def own_tensors(subgraph: Subgraph, results: Sequence[Tensor]) -> list[Tensor]:
    """The results, with a copy in place of each input, constant and repetition."""
    distinct: dict[Tensor, None] = {}
    for tensor in results:
        is_computed = tensor.producer is not None and not _is_widened_constant(tensor)
        distinct[tensor if is_computed and tensor not in distinct else subgraph.copy(tensor)] = None
    return list(distinct)


def _is_widened_constant(tensor: Tensor) -> bool:
    """XNNPACK unpacks these when it loads the model, and never writes their tensors."""
    producer = tensor.producer
    return producer is not None and producer.code == "DEQUANTIZE" and all(x and x.data for x in producer.inputs)
