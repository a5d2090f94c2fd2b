"""Common subexpressions."""

from __future__ import annotations

import math
from collections.abc import Hashable

from nnferry.ir import Graph, Node, Op, Value
from nnferry.ir.graph import remove_unused, replace_uses
from nnferry.ir.queries import is_weight
from nnferry.passes.engine import merged_sources

# Larger constants are compared by identity: reading them all costs more than it finds.
_MAX_COMPARED = 64


def merge_common(graph: Graph, kind: type[Op] = Op) -> bool:
    """Compute once what nodes of `kind` compute several times. Returns whether there was any."""
    first: dict[Hashable, Node] = {}
    merged = False
    for node in graph.nodes():
        for region in node.op.regions:
            merged |= merge_common(region, kind)
        if not isinstance(node.op, kind) or not node.op.is_pure:
            continue
        kept = first.setdefault((node.op, *map(_identity, node.inputs)), node)
        if kept is not node:
            for old, new in zip(node.outputs, kept.outputs):
                replace_uses(old, new)
            kept.sources = merged_sources([kept, node])
            remove_unused([node])
            merged = True
    return merged


def computation_of(node: Node) -> Hashable:
    """Equal for nodes that apply the same operator, with the same weights, to operands of the same types."""

    def operand(value: Value) -> Hashable:
        if value.weights is not None:
            return _identity(value), value.weights.half
        return computation_of(value.node) if value.node and is_weight(value) else value.type

    return node.op, *map(operand, node.inputs), *(value.type for value in node.outputs)


def _identity(value: Value) -> Hashable:
    if value.weights is None:
        return value
    if math.prod(value.weights.shape) <= _MAX_COMPARED:
        return value.type, value.array().tobytes()
    return value.weights.key, value.shape
