"""Puts nodes in an order of execution, which real files do not always keep."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heappop, heappush

from onnx import FunctionProto, GraphProto, NodeProto

from nnferry.importers.onnx.scope import DamagedError, Scope

_WITH_GRAPHS = frozenset({"If", "Loop", "Scan", "SequenceMap", "FlexAttention"})


@dataclass(frozen=True, slots=True)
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
        if not all(isinstance(text, str) for text in (name, op, node.domain, *inputs, *outputs)):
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
    """As near to the file's order as possible."""
    producers: dict[str, int] = {}
    for position, step in enumerate(steps):
        for name in filter(None, step.outputs):
            if name in producers or name in scope.items:
                raise DamagedError(f'the tensor "{name}" is defined twice, the second time by "{step.name}"')
            producers[name] = position
    waiting, users = [0] * len(steps), defaultdict(list)
    for position, step in enumerate(steps):
        for name in (*step.inputs, *step.captured):
            if name in producers:
                waiting[position] += 1
                users[producers[name]].append(position)
            elif name and name not in scope:
                raise DamagedError(
                    f'{step.op} "{step.name}" has a dangling input: "{name}" is no input, weight or result of a node'
                )
    ready, order = [position for position, count in enumerate(waiting) if not count], []
    while ready:
        position = heappop(ready)
        order.append(steps[position])
        for user in users[position]:
            waiting[user] -= 1
            if not waiting[user]:
                heappush(ready, user)
    if len(order) < len(steps):
        step = _on_a_cycle(steps, producers, waiting)
        raise DamagedError(f'the graph has a cycle: {step.op} "{step.name}" depends on its own result')
    return order


def _on_a_cycle(steps: list[Step], producers: dict[str, int], waiting: list[int]) -> Step:
    position, seen = next(n for n, count in enumerate(waiting) if count), set()
    while position not in seen:
        seen.add(position)
        needed = (producers[name] for name in (*steps[position].inputs, *steps[position].captured) if name in producers)
        position = next(producer for producer in needed if waiting[producer])
    return steps[position]
