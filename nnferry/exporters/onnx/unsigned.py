"""int8 activations as uint8, for the opsets in which ONNX Runtime fails to load them.

On x86 its optimizer makes that change itself. From opset 21 it overlooks the `output_dtype` of the
QuantizeLinear nodes that it has added, and then rejects its own graph.
"""

from __future__ import annotations

from nnferry.exporters.onnx.steps import Unfit, rehearse
from nnferry.ir import Builder, DType, Graph, Node, Value, ops
from nnferry.passes.common import merge_common
from nnferry.passes.engine import rewrite
from nnferry.passes.rules import rule

_FIRST_AFFECTED = 21


def avoid_signed_activations(graph: Graph, opset: int | None) -> None:
    """`opset` is the file's, if it is fixed."""
    if not any(map(_reads_signed_activation, graph.walk())):
        return
    if opset >= _FIRST_AFFECTED if opset else any(map(_raises_the_opset, graph.walk())):
        rewrite(graph, [_read_as_unsigned])
        merge_common(graph, ops.Quantize)


def _reads_signed_activation(node: Node) -> bool:
    if node.op != ops.Dequantize():
        return False
    x, _, zero_point = node.inputs
    return x.dtype is DType.INT8 and not x.is_constant and zero_point.is_constant


def _raises_the_opset(node: Node) -> bool:
    try:
        rehearse(node, _FIRST_AFFECTED - 1)
    except Unfit:
        return True
    return False


@rule(ops.Dequantize)
def _read_as_unsigned(node: Node, b: Builder) -> Value | None:
    if not _reads_signed_activation(node):
        return None

    def shifted(integers: Value) -> Value:
        return b.add(b.cast(integers, DType.UINT8), 128)  # both steps wrap

    x, scale, zero_point = node.inputs
    if made := x.made_by(ops.Quantize):
        op, (real, step, zero) = made
        return b.emit(node.op, b.emit(op, real, step, shifted(zero)), scale, shifted(zero_point))
    return b.emit(node.op, shifted(x), scale, shifted(zero_point))
