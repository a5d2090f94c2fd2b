"""Puts nodes in an order of execution, which real files do not always keep."""

from __future__ import annotations

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from nnferry.formats.onnx_messages import FunctionProto, GraphProto, NodeProto
from nnferry.importers.onnx.scope import DamagedError, Scope
from nnferry.support.records import frozen

_WITH_GRAPHS = frozenset({"If", "Loop", "Scan", "SequenceMap", "FlexAttention"})


@frozen
class Step:
    """A node, with the fields that are slow to read from protobuf more than once."""

    node: NodeProto
    name: str
    op: str
    inputs: list[str]
    outputs: list[str]
    captured: list[str]  # what its subgraphs use from outside


def steps_of(graph: GraphProto | FunctionProto) -> list[Step]:
    steps = []
    for position, node in enumerate(graph.node):
        op, inputs, outputs = node.op_type, node.input[:], node.output[:]
        name = node.name or next(filter(None, outputs), f"{op}_{position}")
        if bytes in map(type, (name, op, node.domain, *inputs, *outputs)):
            raise DamagedError(f"a name in node {position} is not valid UTF-8")
        captured = [name for inner in subgraphs(node) for name in _outer_names(inner)]
        steps.append(Step(node, name, op, inputs, outputs, list(dict.fromkeys(captured))))
    return steps


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    if node.op_type in _WITH_GRAPHS or node.domain:
        yield from (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def _outer_names(graph: GraphProto) -> list[str]:
    defined = {"", *(named.name for named in (*graph.input, *graph.initializer))}
    defined.update(sparse.values.name for sparse in graph.sparse_initializer)
    used = [output.name for output in graph.output]
    for step in steps_of(graph):
        defined.update(step.outputs)
        used += [*step.inputs, *step.captured]
    return [name for name in used if name not in defined]


def in_execution_order(steps: list[Step], scope: Scope) -> list[Step]:
    """The file's own order if it is one of execution."""
    producers: dict[str, int] = {}
    for position, step in enumerate(steps):
        for name in filter(None, step.outputs):
            if name in producers or name in scope.items:
                raise DamagedError(f'the tensor "{name}" is defined twice, the second time by "{step.name}"')
            producers[name] = position
    needs: dict[int, list[int]] = {}
    for position, step in enumerate(steps):
        used = (*step.inputs, *step.captured)
        needs[position] = [producers[name] for name in used if name in producers]
        for name in used:
            if name and name not in producers and name not in scope:
                raise DamagedError(
                    f'{step.op} "{step.name}" has a dangling input: "{name}" is no input, weight or result of a node'
                )
    if all(needed < position for position in needs for needed in needs[position]):
        return steps
    try:
        return [steps[position] for position in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        step = steps[error.args[1][0]]
        raise DamagedError(f'the graph has a cycle: {step.op} "{step.name}" depends on its own result') from None
