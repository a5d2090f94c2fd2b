"""For formats that keep Quantize and Dequantize: arranges them in the patterns that their runtimes fuse."""

from __future__ import annotations

import contextlib

from nnferry.errors import UnsupportedError
from nnferry.executor.folding import FoldingBuilder
from nnferry.ir import DType, Graph, Node, ops
from nnferry.ir.graph import remove_unused
from nnferry.passes.common import merge_common
from nnferry.passes.engine import rewrite
from nnferry.passes.quantization import absorption, requantization
from nnferry.passes.quantization.fusion import graphs_in
from nnferry.passes.quantization.layers import integer_bias, stored_weights
from nnferry.passes.quantization.parameters import dequantize, read_as, stored, written_as
from nnferry.passes.quantization.propagation import propagate
from nnferry.passes.refusal import Check
from nnferry.passes.rules import RewriteLog, rules_in


def tidy_qdq(graph: Graph, log: RewriteLog, refusal: Check = lambda node: None) -> None:
    """Leave nothing between Dequantize, an operator and Quantize, and give layers int32 biases."""
    if not any(isinstance(node.op, ops.Dequantize) for node in graph.walk()):
        return
    rewrite(graph, rules_in(absorption), log, refusal)
    for each in graphs_in(graph):
        propagate(each, refusal, lambda node, activation: False)
    rewrite(graph, rules_in(requantization), log, refusal)
    merge_common(graph, ops.Quantize)
    for node in graph.walk():
        with contextlib.suppress(UnsupportedError):
            _quantize_bias(node, refusal)


def _quantize_bias(node: Node, refusal: Check) -> None:
    weights = stored_weights(node)
    if weights is None or len(node.inputs) < 3:
        return
    x, y, bias, b = read_as(node.inputs[0]), written_as(node.output), node.inputs[2], FoldingBuilder(node.sources)
    if x is None or y is None:
        return
    wanted, found = integer_bias(b, bias, x, weights.q, y), stored(bias)
    if wanted.q.dtype is DType.INT32 and (found is None or found.q != wanted.q):
        real = dequantize(b, wanted.integers, wanted.q)
        if not any(map(refusal, b.created)):
            node.set_input(2, real)
        remove_unused([*b.created, *([bias.node] if bias.node else [])])
