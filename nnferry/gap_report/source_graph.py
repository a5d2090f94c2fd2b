"""A model's graph as its file has it, for drawing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from typing import Literal

from nnferry.ir import Model, Node, Source, SourceTensor, Value
from nnferry.support.records import frozen

_MAX_ATTRIBUTE = 120


@frozen
class Tensor:
    name: str
    type: str
    is_constant: bool = False


@frozen
class Vertex:
    """A node of the source, or one of the model's inputs or outputs. It holds no weights."""

    kind: Literal["input", "node", "output"]
    name: str
    op: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    attributes: dict[str, str] = field(default_factory=dict)
    source: int | None = None  # its place among the source's nodes


@frozen
class SourceGraph:
    vertices: list[Vertex]  # the inputs, the nodes in the order of the file, and the outputs
    edges: list[tuple[int, int]]  # from a producer to a user


def source_graph(model: Model, parts: Mapping[Source, Sequence[Node]]) -> SourceGraph:
    """`parts` has the IR nodes of each source node. A node that only declares a constant shows as an operand."""
    wiring = _Wiring()
    states = [state.name for state in model.states]
    for name, value in zip([port.name for port in model.inputs] + states, model.graph.inputs):
        wiring.add_input(Vertex("input", name, "Input", [], [Tensor(name, str(value.type))]), value)
    for index, (source, nodes) in enumerate(parts.items()):
        if source.inputs or nodes:
            wiring.add_node(_vertex(source, index, nodes), source, nodes)
    for name, value in zip([port.name for port in model.outputs] + states, model.graph.outputs):
        wiring.add_output(Vertex("output", name, "Output", [Tensor(name, str(value.type))], []), value)
    return SourceGraph(wiring.vertices, wiring.edges())


def _vertex(source: Source, index: int, nodes: Sequence[Node]) -> Vertex:
    inputs, outputs = _tensors(source.inputs), _tensors(source.outputs)
    if not source.inputs and not source.outputs:  # the model was built in code
        inputs = [Tensor(value.name or "", str(value.type), value.is_constant) for value in nodes[0].inputs]
        outputs = [Tensor(value.name or "", str(value.type)) for value in nodes[-1].outputs]
    attributes = {name: _shortened(str(value)) for name, value in source.attributes.items()}
    return Vertex("node", source.name, source.qualified_op, inputs, outputs, attributes, index)


def _tensors(tensors: Sequence[SourceTensor | None]) -> list[Tensor]:
    return [Tensor(tensor.name, str(tensor.type), tensor.weights is not None) for tensor in tensors if tensor]


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_ATTRIBUTE else f"{text[:_MAX_ATTRIBUTE]}..."


class _Wiring:
    """The file's names give the edges, as only they know the nodes that the importer folded away.

    Names mislead across a function call, a loop's body or a cut. There the IR gives the edges.
    """

    def __init__(self) -> None:
        self.vertices: list[Vertex] = []
        # By name, and by identity, since names may repeat in TFLite.
        self._producers: dict[str | int, int] = {}
        self._owners: dict[Value, int] = {}
        self._named: list[set[int]] = []
        self._operands: list[list[Value]] = []
        self._folded: set[int] = set()

    def add_input(self, vertex: Vertex, value: Value) -> None:
        self._producers[vertex.name] = self._owners[value] = self._add(vertex, [], [])

    def add_node(self, vertex: Vertex, source: Source, nodes: Sequence[Node]) -> None:
        keys = [id(x) if id(x) in self._producers else x.name for x in source.inputs if x]
        index = self._add(vertex, keys, list(_operands(nodes)))
        self._producers.update((key, index) for y in source.outputs if y for key in (id(y), y.name))
        self._owners.update((value, index) for node in nodes for value in node.outputs)
        if not nodes:
            self._folded.add(index)

    def add_output(self, vertex: Vertex, value: Value) -> None:
        self._add(vertex, [vertex.name], [value])

    def edges(self) -> list[tuple[int, int]]:
        edges: list[tuple[int, int]] = []
        behind: dict[int, set[int]] = {}  # what a folded node passes on
        for user, (named, operands) in enumerate(zip(self._named, self._operands)):
            explained = {origin for producer in named for origin in behind.get(producer, [producer])}
            if user in self._folded:
                behind[user] = explained
            actual = {self._owners[value] for value in operands if value in self._owners} - {user}
            producers = named if actual <= explained else (actual - explained) | named & (actual | self._folded)
            edges += [(producer, user) for producer in sorted(producers)]
        return edges

    def _add(self, vertex: Vertex, keys: Sequence[str | int], operands: list[Value]) -> int:
        self.vertices.append(vertex)
        self._named.append({self._producers[key] for key in keys if key in self._producers})
        self._operands.append(operands)
        return len(self.vertices) - 1


def _operands(nodes: Sequence[Node]) -> Iterator[Value]:
    """A loop or a branch also takes the results of its bodies."""
    for node in nodes:
        yield from node.inputs
        for region in node.op.regions:
            yield from region.outputs
