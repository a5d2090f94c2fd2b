"""Forms that the GPU computes rightly, for those that it refuses or gets wrong."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnferry.backends.rules.litert_gpu import limits
from nnferry.executor.registry import evaluate, has_kernel
from nnferry.ir import Builder, DType, Node, Op, Value, Weights, ops
from nnferry.ir.op import AlongAxis
from nnferry.ir.queries import is_half, is_weight
from nnferry.passes.lowering.support import LAST_RESORT, SLOWER
from nnferry.passes.quantization.arithmetic import steps_of
from nnferry.passes.rules import rule

_RANK = 4


@rule(ops.Dequantize, description="quantized weights stored as float32", order=-30)
def weights_as_floats(node: Node, b: Builder) -> Value | None:
    """The GPU would expand them as it loads the model, but takes them only as an integer kernel's."""
    return _computed(node, b)[0] if is_weight(node.output) else None


@rule(Op, order=-29)
def computed_beforehand(node: Node, b: Builder) -> list[Value] | None:
    """The GPU takes no operator whose operands are all constant, and folding leaves those that would grow."""
    is_known = all(map(is_weight, node.inputs)) and all(y.type.is_static for y in node.outputs)
    return _computed(node, b) if is_known and has_kernel(node.op) and not node.op.regions else None


def _computed(node: Node, b: Builder) -> list[Value]:
    op, inputs = node.op, [x if x.node is None else _computed(x.node, b)[0] for x in node.inputs]
    detached = Node(op, [Value(x.type, weights=x.weights) for x in inputs])

    def result(n: int, y: Value) -> Value:
        shape = y.type.static_shape
        weights = Weights(y.dtype, shape, lambda: evaluate(detached, [x.array() for x in inputs])[n])
        return b.constant(weights, name=inputs[0].name)

    return [result(n, y) for n, y in enumerate(node.outputs)]


@rule(ops.Binary, ops.Where, ops.Pad, ops.Accumulate, ops.Softmax, description="a low rank as rank 4", order=-8)
def at_rank_four(node: Node, b: Builder) -> Value | None:
    """With a batch of one, constants and computed tensors line up."""
    op, (x, *others) = node.op, node.inputs
    added = _RANK - node.output.rank
    if isinstance(op, ops.Elementwise):
        is_done = all(operand.rank == _RANK or _is_number(operand, node) for operand in node.inputs)
        if added < 0 or is_done or limits.refusal(node):
            return None
        y = b.emit(
            op, *(operand if _is_number(operand, node) else b.with_rank(operand, _RANK) for operand in node.inputs)
        )
    elif added <= 0:
        return None
    elif isinstance(op, AlongAxis):
        y = b.emit(replace(op, axis=op.axis + added), b.with_rank(x, _RANK))
    else:
        before, after = (b.vector([*[0] * added, *b.elements(side)]) for side in others[:2])
        y = b.emit(op, b.with_rank(x, _RANK), before, after, others[2])
    return b.squeeze(y, range(added))


def _is_number(operand: Value, node: Node) -> bool:
    return operand.is_constant and operand.rank == 0 and not all(x.is_constant for x in node.inputs)


@rule(ops.Sub, ops.Div, ops.FloorDiv, ops.Mod, order=LAST_RESORT, is_final=True)
def constant_as_computed(node: Node, b: Builder) -> Value | None:
    """The GPU would swap the two operands."""
    first, second = node.inputs
    if first.dtype is not DType.INT32 or not first.is_constant:
        return None
    return b.emit(node.op, b.add(b.mul(second, 0), first), second)


@rule(ops.Binary, ops.MatMul, order=-7)
def operand_copied(node: Node, b: Builder) -> Value | None:
    """Not for comparisons, which can then only be tests for NaN: a GPU need not keep that."""
    x, y = node.inputs
    if x is not y or isinstance(node.op, ops.Comparison) or x.dtype is DType.BOOL:
        return None
    return b.emit(node.op, x, b.emit(ops.Neg(), b.emit(ops.Neg(), x))) if limits.refusal(node) else None


@rule(ops.Gather, ops.Where, description="float16 weights stored as float32", order=-9)
def halves_as_floats(node: Node, b: Builder) -> list[Value] | None:
    if not any(map(is_half, node.inputs)):
        return None
    return b.emit_all(node.op, *(b.constant(x.array(), name=x.name) if is_half(x) else x for x in node.inputs))


@rule(ops.Pow, description="Pow of the magnitude, with the sign apart", order=SLOWER + 1)
def power_of_magnitude(node: Node, b: Builder) -> Value | None:
    base, exponent = node.inputs
    if not base.dtype.is_float or not limits.has_signed_power(node):
        return None
    is_odd = b.cast(b.emit(ops.Equal(), b.emit(ops.Mod(), exponent, 2), 1), base.dtype)
    is_negative = b.cast(b.emit(ops.Less(), base, 0), base.dtype)
    return b.mul(b.emit(node.op, b.emit(ops.Abs(), base), exponent), b.sub(1, b.mul(b.mul(is_negative, is_odd), 2)))


@rule(ops.Conv, ops.MaxPool, ops.AveragePool, description="a Pad kept apart from the next window")
def padding_kept_apart(node: Node, b: Builder) -> Value | None:
    """A maximum with the least float stands between the two."""
    x, *others = node.inputs
    if not limits.joins_padding(node) or x.node is None or not isinstance(x.node.op, ops.Pad | ops.Concat):
        return None
    return b.emit(node.op, b.maximum(x, float(np.finfo(np.float32).min)), *others)


@rule(ops.ArgReduce, order=-7)
def search_along_width(node: Node, b: Builder) -> Value | None:
    (x,), op = node.inputs, node.op_as(ops.ArgReduce)
    if op.axis != x.rank - 1:
        return None
    *outer, length = b.sizes(x)
    found = b.emit(replace(op, axis=2), b.reshaped(x, [1, b.product(outer), length, 1]))
    return b.cast(b.reshaped(b.cast(found, DType.INT32), [*outer, 1]), DType.INT64)


@rule(ops.Cast, order=-8)
def wrapped_before_cast(node: Node, b: Builder) -> Value | None:
    if not limits.wraps_around(node):
        return None
    low, wide = node.output.dtype.limits[0], b.cast(node.inputs[0], DType.INT32)
    wrapped = b.add(b.emit(ops.Mod(), b.sub(wide, low), 256), low) if low else b.emit(ops.Mod(), wide, 256)
    return b.emit(node.op, wrapped)


@rule(ops.Cast, description="quantization as float arithmetic", order=-8)
def steps_as_floats(node: Node, b: Builder) -> Value | None:
    rounding = node.inputs[0].node
    if rounding is None or not isinstance(rounding.op, ops.Quantize):
        return None
    return b.cast(steps_of(b, rounding), node.output.dtype)
