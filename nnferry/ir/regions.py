"""Turns code that uses outer values freely into regions that take them as operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from nnferry.ir.dims import free
from nnferry.ir.graph import Graph, Node, Value
from nnferry.ir.op import require
from nnferry.ir.ops.control import either
from nnferry.ir.types import TensorType

Branch: TypeAlias = Callable[[], Sequence[Value]]
Body: TypeAlias = Callable[[list[Value]], Sequence[Value]]


@dataclass
class Traced:
    """A region that still uses outer values directly."""

    graph: Graph
    nodes: list[Node]

    def discard(self) -> None:
        _detach([*self.nodes, self.graph.sink], keep_used=False)


def _detach(nodes: list[Node], *, keep_used: bool) -> None:
    """Unlike `remove_unused`, spare outer nodes: their users may be yet to come."""
    for node in reversed(nodes):
        if not (node.is_removed or (keep_used and any(value.uses for value in node.outputs))):
            node.is_removed = True
            for index, value in enumerate(node.inputs):
                del value.uses[node, index]


def trace(created: list[Node], types: Sequence[TensorType], build: Body) -> Traced:
    """Call `build` on new inputs, and take from `created` the nodes that it adds."""
    start = len(created)
    inputs = [Value(type) for type in types]
    graph = Graph(inputs, build(list(inputs)))
    nodes = created[start:]
    del created[start:]
    _detach(nodes, keep_used=True)
    return Traced(graph, [node for node in nodes if not node.is_removed])


def close(regions: Sequence[Traced]) -> tuple[list[Graph], list[Value]]:
    """Give every region one further input for each outer value that any of them uses."""
    outer_uses = []
    for region in regions:
        inner = {*region.graph.inputs, *(value for node in region.nodes for value in node.outputs)}
        users = [*region.nodes, region.graph.sink]
        uses = [(node, n, value) for node in users for n, value in enumerate(node.inputs)]
        outer_uses.append([use for use in uses if use[2] not in inner and not use[2].is_constant])
    captured = list(dict.fromkeys(value for uses in outer_uses for _, _, value in uses))
    for region, uses in zip(regions, outer_uses):
        stand_ins = {value: Value(value.type) for value in captured}
        region.graph.inputs += stand_ins.values()
        for node, index, value in uses:
            node.set_input(index, stand_ins[value])
    return [region.graph for region in regions], captured


def widened(types: list[TensorType], results: list[TensorType], initial: Sequence[Value]) -> list[TensorType]:
    """The types of a loop's carried values, with a new unknown for each size that a round changes."""
    require(len(results) == len(types), "the loop's body does not give one result for each carried value")
    wider = []
    for carried, result, first in zip(types, results, initial):
        either(carried, result)
        sizes = zip(carried.shape, result.shape, first.shape)
        wider.append(carried.with_shape(free() if now != then and now == start else now for now, then, start in sizes))
    return wider
