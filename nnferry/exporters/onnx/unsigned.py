"""int8 activations as uint8, which holds the same numbers, where ONNX Runtime needs that.

On x86 it fuses only uint8, and makes the change itself, but not for a tensor that has several users.
That costs only speed. For the newer opsets, see `workarounds.rejects_signed_activations`.
"""

from __future__ import annotations

from nnferry.exporters.onnx import workarounds
from nnferry.exporters.onnx.steps import Refused, steps_of
from nnferry.ir import Builder, DType, Graph, Node, Value, ops
from nnferry.passes.common import merge_common
from nnferry.passes.engine import rewrite
from nnferry.passes.rules import rule


def avoid_signed_activations(graph: Graph, opset: int | None, source_format: str | None) -> None:
    """`opset` is the file's, if it is fixed. The author of an ONNX source has chosen its types for ONNX already."""
    signed = [node for node in graph.walk() if _reads_signed_activation(node)]
    if not signed:
        return
    if opset is None and any(map(_raises_the_opset, graph.walk())):
        opset = workarounds.OUTPUT_DTYPE_OPSET
    if opset and workarounds.rejects_signed_activations(opset):
        rewrite(graph, [_quantize_unsigned, _shift_to_unsigned])
    elif source_format != "onnx" and any(len(node.output.uses) > 1 or len(node.inputs[0].uses) > 1 for node in signed):
        rewrite(graph, [_quantize_unsigned])
    merge_common(graph, ops.Quantize)


def _reads_signed_activation(node: Node) -> bool:
    if node.op != ops.Dequantize():
        return False
    x, _, zero_point = node.inputs
    return x.dtype is DType.INT8 and not x.is_constant and zero_point.is_constant


def _raises_the_opset(node: Node) -> bool:
    try:
        steps_of(node, workarounds.OUTPUT_DTYPE_OPSET - 1)
    except Refused:
        return True
    return False


def _shifted(b: Builder, integers: Value) -> Value:
    return b.add(b.cast(integers, DType.UINT8), 128)  # both steps wrap


@rule(ops.Dequantize)
def _quantize_unsigned(node: Node, b: Builder) -> Value | None:
    x, scale, zero_point = node.inputs
    made = x.made_by(ops.Quantize)
    if made is None or not _reads_signed_activation(node):
        return None
    op, (real, step, zero) = made
    return b.emit(node.op, b.emit(op, real, step, _shifted(b, zero)), scale, _shifted(b, zero_point))


@rule(ops.Dequantize)
def _shift_to_unsigned(node: Node, b: Builder) -> Value | None:
    x, scale, zero_point = node.inputs
    return b.emit(node.op, _shifted(b, x), scale, _shifted(b, zero_point)) if _reads_signed_activation(node) else None
