"""How much of a graph a back end runs."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.ir import Free, Graph, Node
from nnferry.ir.dims import substitute
from nnferry.ir.queries import is_weight

# What a free dimension of an input counts for.
_FREE_SIZE = 224


def multiply_adds(graph: Graph) -> dict[Node, int]:
    """By node. A loop's body counts once, and a node whose size depends on the data not at all."""
    sizes = {size: _FREE_SIZE for value in graph.inputs for size in value.shape if isinstance(size, Free)}
    work = {}
    for node in graph.walk():
        count = substitute(node.op.multiply_adds(node.input_types, [value.type for value in node.outputs]), sizes)
        work[node] = max(count, 0) if isinstance(count, int) else 0
    return work


def share(work: dict[Node, int], runs: Callable[[Node], bool]) -> float:
    """In a graph with no multiply-adds, the share of its nodes."""
    weights = work if any(work.values()) else dict.fromkeys(work, 1)
    total = sum(weights.values())
    return sum(count for node, count in weights.items() if runs(node)) / total if total else 1.0


def partitions(graph: Graph, runs: Callable[[Node], bool]) -> int:
    """The fewest pieces, each handed over whole and in turn, that hold all that the back end runs."""
    return max(partition_numbers(graph, runs).values(), default=0)


def partition_numbers(graph: Graph, runs: Callable[[Node], bool]) -> dict[Node, int]:
    """Each node's partition, from 1 in the order in which they run, or 0 outside the back end. Weights have none."""
    # The back end has the even stages and the CPU the odd ones.
    stages: dict[Node, int] = {}
    for node in graph.nodes():
        if all(map(is_weight, node.outputs)):
            continue
        earliest = max((stages.get(value.node, 0) for value in node.inputs if value.node), default=0)
        is_run = runs(node) and all(runs(inner) for region in node.op.regions for inner in region.walk())
        stages[node] = earliest + (earliest % 2 == is_run)
    handed_over = sorted({stage for stage in stages.values() if stage % 2 == 0})
    numbers = {stage: number for number, stage in enumerate(handed_over, 1)}
    return {node: numbers.get(stage, 0) for node, stage in stages.items()}
