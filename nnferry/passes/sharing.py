"""Weights that a model uses in several arrangements, as a language model's embedding table, are stored once."""

from __future__ import annotations

import math
from collections.abc import Hashable

from nnferry.ir import Builder, Graph, Node, Value, Weights
from nnferry.ir.graph import remove_unused
from nnferry.passes.refusal import Check

# In elements. A smaller copy costs less than a node.
_MIN_SHARED = 2**12


def share_rearranged(graph: Graph, refusal: Check) -> None:
    """Make each constant that is a reshaped or transposed other one the result of such a node again."""
    nodes = set(graph.nodes())
    large = [(x, x.weights) for x in graph.constants() if x.weights and math.prod(x.weights.shape) >= _MIN_SHARED]
    stored: dict[Hashable, Value] = {}
    for value, weights in large:
        stored.setdefault(weights.key, value)
    for value, weights in large:
        b = Builder()
        rearranged = _from_another(b, weights, stored)
        if rearranged is not None and not any(map(refusal, b.created)):
            _use_where_accepted(value, rearranged, nodes, refusal)
        remove_unused(b.created)


def _from_another(b: Builder, weights: Weights, stored: dict[Hashable, Value]) -> Value | None:
    if weights.transposes and weights.transposes[0].key in stored:
        original, perm = weights.transposes
        return b.transpose(b.reshape(stored[original.key], original.shape), perm)
    first = stored[weights.key]
    return None if first.shape == weights.shape else b.reshape(first, weights.shape)


def _use_where_accepted(constant: Value, rearranged: Value, nodes: set[Node], refusal: Check) -> None:
    """A region takes no value from outside but constants, so only the `nodes` of the main graph change."""
    for user, index in list(constant.uses):
        if user in nodes:
            user.set_input(index, rearranged)
            if refusal(user):
                user.set_input(index, constant)
