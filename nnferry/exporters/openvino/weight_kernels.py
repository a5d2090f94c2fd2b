"""Quantized weights in the forms that OpenVINO's kernels for compressed products take."""

from __future__ import annotations

from nnferry.ir import Builder, DType, Graph, Node, Value, ops
from nnferry.passes.engine import rewrite
from nnferry.passes.quantization import dynamic
from nnferry.passes.quantization.matrices import with_other_sign
from nnferry.passes.refusal import Check
from nnferry.passes.rules import RewriteLog, rule


def select_kernels(graph: Graph, log: RewriteLog, refusal: Check, *, asked: bool | None) -> None:
    """OpenVINO itself rounds the input of a product with compressed weights, as its settings say."""
    rewrite(graph, [_two_bits_as_unsigned], log)
    dynamic.note_rounding(log, dynamic.replace_spelled_out_rounding(graph, log, asked), "OpenVINO")


@rule(ops.Dequantize)
def _two_bits_as_unsigned(node: Node, b: Builder) -> Value | None:
    return with_other_sign(b, node) if node.inputs[0].dtype is DType.INT2 else None
