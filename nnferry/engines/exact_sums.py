"""Makes our executor compute a convolution in float64 where a tiny error in it would become a large one.

When two values in a pooling window are nearly equal, rounding decides which is the maximum, and max unpooling then
puts it in another place. When a value lies nearly halfway between two quantization steps, rounding picks the step.
"""

from __future__ import annotations

from nnferry.executor.folding import FoldingBuilder
from nnferry.ir import DType, Graph, Node, ops
from nnferry.ir.graph import dependencies, remove_unused, replace_uses


def sum_exactly_before_ties(graph: Graph) -> None:
    """Have the float32 convolutions that such a node depends on sum in float64, so that they round only once."""
    b = FoldingBuilder()
    compared = [x for node in graph.nodes() if _decides_ties(node) for x in node.inputs]
    for node in dependencies(compared):
        if isinstance(node.op, ops.Conv) and node.output.dtype is DType.FLOAT32:
            b.sources = node.sources
            exact = b.emit(node.op, *(b.cast(x, DType.FLOAT64) for x in node.inputs))
            replace_uses(node.output, b.cast(exact, DType.FLOAT32))
            remove_unused([node])
    b.discard_unused()


def _decides_ties(node: Node) -> bool:
    if isinstance(node.op, ops.Equal):
        return any(x.made_by(ops.MaxPool) for x in node.inputs)
    return isinstance(node.op, ops.ArgMaxPool | ops.Quantize | ops.FakeQuantize)
