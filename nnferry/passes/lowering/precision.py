"""Computes float16 in float32, without the rounding between one operator and the next."""

from __future__ import annotations

from nnferry.executor.folding import FoldingBuilder
from nnferry.ir import Builder, DType, Graph, Node, Op, Source, Value, ops
from nnferry.ir.copying import inline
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


class _WideningBuilder(FoldingBuilder):
    """Computes in float32 what the model computes in float16."""

    def emit_all(self, op: Op, *inputs: Value) -> list[Value]:
        operands = [self.widened(value) for value in inputs]
        if op == ops.Cast(DType.FLOAT16):
            return [self.cast(operands[0], DType.FLOAT32)]
        return super().emit_all(op, *operands)

    def widened(self, value: Value) -> Value:
        return super().emit_all(ops.Cast(DType.FLOAT32), value)[0] if value.dtype is DType.FLOAT16 else value


def in_float32(graph: Graph) -> Graph:
    """A copy with the same inputs and outputs, and no float16 between them."""
    inputs = [Value(value.type, value.name) for value in graph.inputs]
    b = _WideningBuilder()
    results = inline(graph, b, [b.widened(value) for value in inputs])
    return Graph(inputs, [FoldingBuilder().cast(new, old.dtype) for new, old in zip(results, graph.outputs)])
