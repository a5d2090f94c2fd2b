"""Common subexpressions."""

from __future__ import annotations

import math
from collections.abc import Hashable

from nnferry.ir import Graph, Node, Op, Value, ops
from nnferry.ir.graph import remove_unused, replace_uses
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
        if not isinstance(node.op, kind) or isinstance(node.op, ops.Opaque):
            continue
        kept = first.setdefault((node.op, *map(_identity, node.inputs)), node)
        if kept is not node:
            for old, new in zip(node.outputs, kept.outputs):
                replace_uses(old, new)
            kept.sources = merged_sources([kept, node])
            remove_unused([node])
            merged = True
    return merged


def _identity(value: Value) -> Hashable:
    if value.weights is None:
        return value
    if math.prod(value.weights.shape) <= _MAX_COMPARED:
        return value.type, value.array().tobytes()
    return value.weights
