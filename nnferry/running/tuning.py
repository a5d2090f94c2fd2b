"""Rewrites that make a graph faster in our executor, and nowhere else."""

from __future__ import annotations

from nnferry.executor.registry import evaluate
from nnferry.ir import Builder, Node, Value, Weights, ops
from nnferry.passes.rules import rule


@rule(ops.Dequantize, ops.FakeQuantize)
def expand_weights(node: Node, b: Builder) -> Value | None:
    """As a constant, the float form is computed when it is loaded, and not in every run."""
    if not all(value.is_constant for value in node.inputs):
        return None
    operands, result = list(node.inputs), node.output.type
    return b.constant(
        Weights(result.dtype, result.static_shape, lambda: evaluate(node, [value.array() for value in operands])[0])
    )
