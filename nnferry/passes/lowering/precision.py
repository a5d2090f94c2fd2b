"""Where float16 is computed in float32, spares the rounding between one operator and the next."""

from __future__ import annotations

from nnferry.ir import Builder, DType, Graph, Node, Source, Value, ops
from nnferry.passes.engine import rewrite
from nnferry.passes.rules import rule

_NARROW = ops.Cast(DType.FLOAT16)


def declared_roundings(graph: Graph) -> set[Node | Source]:
    """The model's own casts to float16, which are part of its meaning. Take them before legalization."""
    casts = [node for node in graph.walk() if node.op == _NARROW]
    return {*casts, *(source for node in casts for source in node.sources)}


def skip_roundings(graph: Graph, declared: set[Node | Source]) -> None:
    """Remove each cast to float16 and back that a lowering made."""

    @rule(ops.Cast)
    def skip(node: Node, b: Builder) -> Value | None:
        inner = node.inputs[0].node
        if inner is None or inner.op != _NARROW or not declared.isdisjoint((inner, *inner.sources)):
            return None
        return inner.inputs[0] if inner.inputs[0].dtype is node.output.dtype else None

    rewrite(graph, [skip])
