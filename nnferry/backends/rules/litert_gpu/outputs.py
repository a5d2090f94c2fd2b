"""Outputs that no operator computes. The file has a RESHAPE for each, which the GPU takes only of some tensors."""

from __future__ import annotations

from nnferry.ir import Builder, DType, Graph, Node, ops
from nnferry.passes.rules import RewriteLog


def compute_constants(graph: Graph, log: RewriteLog) -> None:
    """Add to each constant output a zero that depends on an input."""
    x = next((x for x in graph.inputs if x.type.is_static and x.type.size and x.rank <= 4), None)
    for n, y in enumerate(graph.outputs):
        if x is not None and y.is_constant and y.type.size and y.dtype in (DType.FLOAT32, DType.INT32):
            b = Builder()
            first = b.cast(b.cut(b.reshape(x, [-1]), 0, 0, 1), DType.FLOAT32)
            zero = b.mul(b.cast(b.emit(ops.Less(), first, 0), y.dtype), 0)  # even if the input is infinite
            row = b.add(b.reshape(zero, [1, 1, 1, 1]), b.constant(y.array().reshape(1, 1, 1, -1)))
            graph.sink.set_input(n, b.reshape(row, y.type.static_shape))


def show_copies(graph: Graph, log: RewriteLog) -> None:
    """Put those RESHAPEs in the graph, so that the back end is asked about them."""
    for n, y in enumerate(graph.outputs):
        if y.node is None and y.type.is_static:
            graph.sink.set_input(n, Node(ops.Reshape(), [y, Builder().vector(y.type.static_shape)]).output)
