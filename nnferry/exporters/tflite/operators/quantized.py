"""Quantize, Dequantize and integer kernels."""

from __future__ import annotations

import numpy as np

from nnferry.executor.registry import evaluate
from nnferry.exporters.table import constant, dtypes
from nnferry.exporters.tflite.conditions import F32, I8, I16, I32, I64, U8
from nnferry.exporters.tflite.translation import TABLE, Call, plain
from nnferry.ir import DType, Node, Value, Weights, ops
from nnferry.passes.refusal import Cause, Refusal


def _has_kernel(node: Node) -> Refusal | None:
    op, (x, scale, zero_point) = node.op_as(ops.Affine), node.inputs
    if op.block is not None:
        return Refusal(Cause.QUANTIZATION, "quantization by block")
    if not (np.isfinite(scale.array()) & (scale.array() > 0)).all():
        return Refusal(Cause.QUANTIZATION, "a scale that is not positive")
    if zero_point.dtype is I16 and (zero_point.array().any() or scale.type.size != 1):
        return Refusal(Cause.QUANTIZATION, "int16 with a zero point, or per axis")
    if zero_point.dtype.bits < 8 and not x.is_constant:
        return Refusal(Cause.COMPUTED_OPERAND, f"{zero_point.dtype} computed at run time")
    return None


_CONDITIONS = (dtypes(F32, operand=1), constant(1, 2, what="parameters"), _has_kernel)


@TABLE.add(ops.Quantize, "QUANTIZE", dtypes(I8, U8, I16, operand=2), *_CONDITIONS)
@TABLE.add(ops.Dequantize, "DEQUANTIZE", dtypes(DType.INT2, DType.INT4, I8, U8, I16), *_CONDITIONS)
def change_type(call: Call) -> None:
    call.emit(call.inputs[:1])


@TABLE.add(ops.Dequantize, "a float32 constant", dtypes(I32, I64), constant(0, what="integers"), *_CONDITIONS)
def bias_as_float(call: Call) -> None:
    """A bias that no integer kernel took: DEQUANTIZE has no kernel for it, and float32 is no larger."""
    (real,) = evaluate(call.node, [value.array() for value in call.node.inputs])
    call.translation.alias(call.node.output, call.subgraph.weights(Weights.of(real), call.output.name))


plain(ops.Identity, "QUANTIZE")


def float_form(node: Node) -> Node:
    """A detached node with the operator that an integer kernel stands for."""
    op = node.op_as(ops.Fused)
    operands = [
        Value(value.type.with_dtype(F32)) if parameters else Value(value.type, weights=value.weights)
        for value, parameters in zip(node.inputs, op.inputs)
    ]
    real = Node(op.op, operands, node.sources)
    for stand_in, value in zip(real.outputs, node.outputs):
        stand_in.type = stand_in.type.with_shape(value.shape)
    return real


@TABLE.add(ops.Fused, "the operator's integer kernel", lambda node: TABLE.refusal(float_form(node)))
def integer_kernel(call: Call) -> None:
    real = float_form(call.node)
    for stand_in, value in zip(real.inputs, call.node.inputs):
        call.translation.sizes.identify(stand_in, value)
    call.translation.write(real, call.inputs, call.outputs, call.node.op_as(ops.Fused).activation)
