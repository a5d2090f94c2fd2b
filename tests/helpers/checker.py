"""Holds a graph against the IR's invariants. A failure is a bug of ours, never the user's."""

from __future__ import annotations

from nnferry.ir.graph import Graph, Value
from nnferry.ir.types import TensorType


def check(graph: Graph) -> None:
    """Raise AssertionError unless values are defined before use, know their users, and have the inferred types."""
    nodes = [*graph.nodes(), graph.sink]
    members = set(nodes)
    defined: set[Value] = set(graph.inputs)
    for node in nodes:
        _expect(not node.is_removed, f"{node} was removed but is still used")
        for index, value in enumerate(node.inputs):
            _expect(value.is_constant or value in defined, f"{node} uses {value} from outside or from a cycle")
            _expect((node, index) in value.uses, f"{value} does not know its user {node}")
        inferred = node.op.infer(*node.input_types)
        types = (inferred,) if isinstance(inferred, TensorType) else inferred
        for value, type in zip(node.outputs, types, strict=True):
            _expect(value.type.admits(type), f"{node} gives {type}, but its result says {value.type}")
        defined.update(node.outputs)
        for region in node.op.regions:
            check(region)
    for value in defined:
        for user, index in value.uses:
            _expect(user in members and user.inputs[index] is value, f"{value} has the stale user {user}")


def _expect(condition: bool, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)
