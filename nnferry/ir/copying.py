"""Copies of graphs. Every type is inferred again, so a copy may be made for other input shapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nnferry.errors import Error
from nnferry.ir import ops
from nnferry.ir.builder import Builder
from nnferry.ir.graph import Graph, Node, Value
from nnferry.ir.model import Model
from nnferry.ir.types import TensorType


def inline(graph: Graph, b: Builder, arguments: Sequence[Value]) -> list[Value]:
    """Build the graph's nodes on `arguments`, and return its outputs."""
    copies = dict(zip(graph.inputs, arguments, strict=True))
    # With the same input types, keep sizes that the file declared and inference cannot find.
    same_types = all(old.type == new.type for old, new in copies.items())

    def copy_of(value: Value) -> Value:
        if value not in copies:
            copies[value] = Value(value.type, value.name, weights=value.weights)
        return copies[value]

    outer_sources = b.sources
    for node in graph.nodes():
        b.sources = node.sources or outer_sources
        try:
            results = rebuild(node, b, [copy_of(value) for value in node.inputs])
        except Error as error:
            error.message = f'{node.op.name} "{node.label}": {error.message}'
            raise
        for old, new in zip(node.outputs, results):
            copies[old] = new
            new.name = new.name or old.name
            if same_types and new.node is not None and new.shape != old.shape and new.type.admits(old.type):
                shape = tuple(m if isinstance(m, int) else n for m, n in zip(old.shape, new.shape))
                new.type = TensorType(new.dtype, shape, new.type.contents)
    b.sources = outer_sources
    return [copy_of(value) for value in graph.outputs]


def rebuild(node: Node, b: Builder, inputs: Sequence[Value]) -> list[Value]:
    """The node's operator on other operands, with regions of its own."""
    op = node.op
    if isinstance(op, ops.If):
        condition, *captured = inputs
        return b.branch(condition, lambda: inline(op.then, b, captured), lambda: inline(op.otherwise, b, captured))
    if isinstance(op, ops.While):
        count = len(op.body.outputs)
        return b.loop(
            inputs[:count],
            lambda carried: inline(op.condition, b, [*carried, *inputs[count:]])[0],
            lambda carried: inline(op.body, b, [*carried, *inputs[count:]]),
        )
    return b.emit_all(op, *inputs)


def copy_graph(graph: Graph, types: Sequence[TensorType] | None = None, b: Builder | None = None) -> Graph:
    """A graph that shares only weights with `graph`, for inputs of `types` if given."""
    b = b or Builder()
    types = [value.type for value in graph.inputs] if types is None else types
    inputs = [Value(type, value.name) for type, value in zip(types, graph.inputs, strict=True)]
    copy = Graph(inputs, inline(graph, b, inputs))
    b.discard_unused()
    return copy


def copy_model(model: Model) -> Model:
    """A model that passes may edit. Other signatures are shared."""
    return replace(model, graph=copy_graph(model.graph), notices=list(model.notices), is_as_in_file=False)
