"""Reads each free size once, from the first tensor that has it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from nnferry.ir import Builder, Dim, Graph, Node, TensorType, Value, ops
from nnferry.ir.graph import remove_unused, replace_uses

# A tensor and one of its axes.
_Origin: TypeAlias = tuple[Value, int]


def share_sizes(graph: Graph, *, trusts_names: bool = False) -> None:
    """Take a size from the first tensor that it flows from. `merge_common` then joins the reads.

    Models often give two inputs' sizes one name, though they may differ. So where such sizes meet, the result has a
    size of its own, unless `trusts_names` is set.
    """
    origins = _Origins(trusts_names)
    caches: dict[TensorType, Value] = {}
    for value in graph.inputs:
        first = caches.setdefault(value.type, value) if trusts_names and value.rank == 4 else value
        origins.of[value] = [(size, (first, axis)) for axis, size in enumerate(value.shape)]
    for node in graph.nodes():
        origins.follow(node)
        b = Builder(node.sources)
        if (shared := _read_at_origin(node, b, origins)) is not None:
            origins.of[shared] = origins.of[node.output]
            replace_uses(node.output, shared)
            remove_unused([node])


class _Origins:
    def __init__(self, trusts_names: bool) -> None:
        # The free sizes that a tensor has, or holds as its elements.
        self.of: dict[Value, list[tuple[Dim, _Origin]]] = {}
        self._trusts_names = trusts_names

    def follow(self, node: Node) -> None:
        operands = () if isinstance(node.op, ops.Opaque) else node.inputs
        given = dict.fromkeys(each for x in operands for each in self.of.get(x, ()))
        for value in node.outputs:
            if value.type.contents is not None:
                self.of[value] = [(size, origin) for size, origin in given if size in value.type.contents]
            else:
                free = [(axis, size) for axis, size in enumerate(value.shape) if not isinstance(size, int)]
                self.of[value] = [(size, self.among(size, given) or (value, axis)) for axis, size in free]

    def among(self, size: Dim | None, candidates: Iterable[tuple[Dim, _Origin]]) -> _Origin | None:
        found = list(dict.fromkeys(origin for own, origin in candidates if own == size))
        return found[0] if len(found) == 1 or (found and self._trusts_names) else None


def _read_at_origin(node: Node, b: Builder, origins: _Origins) -> Value | None:
    """For a node that picks one free size out of a shape."""
    picks_from_a_shape = isinstance(node.op, ops.Gather | ops.Slice) and node.inputs[0].made_by(ops.ShapeOf)
    if not picks_from_a_shape or node.output.shape not in ((), (1,)):
        return None
    (size,) = node.output.type.contents or (None,)
    if isinstance(size, int) or (origin := origins.among(size, origins.of[node.output])) is None:
        return None
    tensor, axis = origin
    return b.gather(b.shape(tensor), [axis] if node.output.rank else axis)
