"""LiteRT for Microcontrollers, which has no kernels for uint8 but QUANTIZE and DEQUANTIZE, and no free dimensions."""

from __future__ import annotations

from nnferry.backends.own_rules import OwnRules
from nnferry.backends.rules import tflite_integers
from nnferry.exporters.tflite.tuning.arithmetic import keep_float32_between_operators, one_hot_product_as_lookup
from nnferry.ir import Builder, DType, Graph, Node, Op, Value, ops
from nnferry.passes.engine import rewrite
from nnferry.passes.quantization.lifting import lifted
from nnferry.passes.quantization.parameters import dequantize, parameters_of, quantize, retyped
from nnferry.passes.refusal import free_inputs
from nnferry.passes.rules import RewriteLog, rule, rules_in

_PLAIN_BYTES = ops.Quantization.of(DType.UINT8, 1, 0)


def _prepare(graph: Graph, log: RewriteLog) -> None:
    tflite_integers.round_ties_exactly(graph, log)
    rewrite(graph, [_copy_before_rounding, _signed_activations], log)


@rule(Op)
def _copy_before_rounding(node: Node, b: Builder) -> list[Value] | None:
    return lifted(node, b) if node.outputs and node.outputs[0].dtype is DType.UINT8 else None


@rule(ops.Dequantize, description="uint8 activations as int8")
def _signed_activations(node: Node, b: Builder) -> Value | None:
    rounding = node.inputs[0].node
    written, read = parameters_of(rounding, ops.Quantize), parameters_of(node)
    if rounding is None or written is None or read is None or read.dtype is not DType.UINT8:
        return None
    return dequantize(b, quantize(b, rounding.inputs[0], retyped(written, DType.INT8)), retyped(read, DType.INT8))


@rule(ops.Quantize, description="uint8 by way of int8", order=-8)
def unsigned_from_signed(node: Node, b: Builder) -> Value | None:
    q = parameters_of(node)
    if q is None or q.dtype is not DType.UINT8 or q.axis is not None:
        return None
    signed = retyped(q, DType.INT8)
    return b.emit(ops.Fused(ops.Identity(), (signed,), (q,)), quantize(b, node.inputs[0], signed))


@rule(ops.Cast, description="a cast of uint8 as quantization with the scale 1", order=-8)
def unsigned_cast(node: Node, b: Builder) -> Value | None:
    (x,), dtype = node.inputs, node.output.dtype
    if x.dtype is DType.UINT8 and dtype is not DType.UINT8:
        return b.cast(b.cast(dequantize(b, x, _PLAIN_BYTES), DType.FLOAT32 if dtype.is_float else DType.INT32), dtype)
    if dtype is DType.UINT8 and x.dtype is not DType.UINT8:
        wrapped = b.emit(ops.Mod(), b.cast(x, DType.INT32), 256)
        return quantize(b, b.cast(wrapped, DType.FLOAT32), _PLAIN_BYTES)
    return None


RULES = OwnRules(
    prepare=_prepare,
    lowerings=(unsigned_from_signed, unsigned_cast, *rules_in(tflite_integers)),
    tuning=(keep_float32_between_operators, one_hot_product_as_lookup),
    has_signatures=False,  # it runs the first subgraph alone, and can crash on loading another signature
    interface=lambda model: free_inputs(model, "LiteRT for Microcontrollers"),
)
