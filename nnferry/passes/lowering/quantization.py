"""Quantize, Dequantize and FakeQuantize for targets that lack a form. Compressed weights stay compressed."""

from __future__ import annotations

from nnferry.executor.registry import evaluate
from nnferry.ir import Builder, DType, Node, Value, ops
from nnferry.ir.queries import is_filled_with
from nnferry.passes.quantization.arithmetic import as_float, decoded, reals_of, rescaled, steps_of
from nnferry.passes.quantization.matrices import with_other_sign
from nnferry.passes.rules import rule


@rule(ops.Dequantize)
def wide_constant_as_float(node: Node, b: Builder) -> Value | None:
    """A bias: float32 is no larger."""
    if node.inputs[0].dtype.bits < 32 or not all(value.is_constant for value in node.inputs):
        return None
    return b.constant(evaluate(node, [value.array() for value in node.inputs])[0], name=node.inputs[0].name)


@rule(ops.Dequantize)
def unsigned_weights_as_signed(node: Node, b: Builder) -> Value | None:
    x = node.inputs[0]
    return with_other_sign(b, node) if x.dtype.is_unsigned and x.dtype.bits <= 16 else None


@rule(ops.Dequantize)
def through_float32(node: Node, b: Builder) -> Value | None:
    x, scale, zero_point = node.inputs
    if scale.dtype is not DType.FLOAT16:
        return None
    return b.cast(b.emit(node.op, x, b.cast(scale, DType.FLOAT32), zero_point), scale.dtype)


@rule(ops.Dequantize, description="quantization as float arithmetic")
def rounding_in_float(node: Node, b: Builder) -> Value | None:
    """Dequantize after Quantize needs no integer type at all."""
    rounding = node.inputs[0].node
    if rounding is None or not isinstance(rounding.op, ops.Quantize):
        return None
    return reals_of(b, node, steps_of(b, rounding))


@rule(ops.Dequantize, description="quantization by block as float arithmetic")
def blocks_as_an_axis(node: Node, b: Builder) -> Value | None:
    """With each block along an axis of its own, the parameters broadcast and need not be repeated."""
    op, (x, scale, zero_point) = node.op_as(ops.Dequantize), node.inputs
    if op.axis is None or op.block is None or not x.type.is_static or x.type.static_shape[op.axis] % op.block:
        return None
    shape = x.type.static_shape
    blocks = decoded(b, node, b.reshape(x, [*shape[: op.axis], -1, op.block, *shape[op.axis + 1 :]]))
    if not is_filled_with(zero_point, 0):
        blocks = b.sub(blocks, as_float(b, b.unsqueeze(zero_point, [op.axis + 1])))
    real = b.mul(blocks, b.unsqueeze(b.cast(scale, DType.FLOAT32), [op.axis + 1]))
    return b.cast(b.reshape(real, shape), scale.dtype)


@rule(ops.Dequantize, description="quantization as float arithmetic")
def dequantize_as_arithmetic(node: Node, b: Builder) -> Value:
    return reals_of(b, node, decoded(b, node, node.inputs[0]))


@rule(ops.Dequantize, description="weights widened to the next integer type", order=1)
def widen_nibbles(node: Node, b: Builder) -> Value | None:
    x, scale, zero_point = node.inputs
    if x.dtype.bits >= 8:
        return None
    dtype = DType.INT4 if x.dtype.bits == 2 and x.is_constant else DType.INT8
    x, zero_point = (
        b.constant(v.weights.shifted(dtype, 0), name=v.name) if v.weights else b.cast(v, dtype) for v in (x, zero_point)
    )
    return b.emit(node.op, x, scale, zero_point)


@rule(ops.Cast, order=1)
def packed_weights_through_float(node: Node, b: Builder) -> Value | None:
    """Some targets read integers of 2 or 4 bits only to dequantize them."""
    (x,) = node.inputs
    return b.cast(as_float(b, x), node.output.dtype) if x.is_constant and x.dtype.bits < 8 else None


@rule(ops.Quantize, description="quantization as float arithmetic")
def quantize_as_arithmetic(node: Node, b: Builder) -> Value:
    return b.cast(steps_of(b, node), node.output.dtype)


@rule(ops.FakeQuantize, description="FakeQuantize as float arithmetic")
def fake_quantize_as_arithmetic(node: Node, b: Builder) -> Value:
    if all(value.is_constant for value in node.inputs):
        return b.constant(evaluate(node, [value.array() for value in node.inputs])[0])
    return rescaled(b, *node.inputs, levels=node.op_as(ops.FakeQuantize).levels)
