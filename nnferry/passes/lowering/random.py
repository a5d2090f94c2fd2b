"""Every distribution from evenly spread float32 numbers."""

from __future__ import annotations

import math
from dataclasses import replace

from nnferry.ir import Builder, DType, Node, Value, ops
from nnferry.passes.rules import rule


@rule(ops.RandomFill, description="float64 noise drawn in float32", order=-1)
def noise_in_float32(node: Node, b: Builder) -> Value | None:
    op = node.op_as(ops.RandomFill)
    if op.dtype is DType.FLOAT32:
        return None
    return b.cast(b.emit(replace(op, dtype=DType.FLOAT32), *node.inputs), op.dtype)


@rule(ops.RandomFill, order=-1)
def random_scalar(node: Node, b: Builder) -> Value | None:
    return None if node.output.rank else b.reshape(b.emit(node.op, b.vector([1])), [])


@rule(ops.RandomNormal, description="normal noise from uniform noise")
def box_muller(node: Node, b: Builder) -> Value:
    """Both halves come from one node, as a second one with the same seed would repeat the first."""
    op = node.op_as(ops.RandomNormal)
    pairs = b.emit(ops.RandomUniform(op.seed, op.dtype), b.vector([2, *b.elements(node.inputs[0])]))
    radius = b.emit(ops.Sqrt(), b.mul(b.emit(ops.Log(), b.sub(1, b.gather(pairs, 0))), -2))
    return b.mul(radius, b.emit(ops.Cos(), b.mul(b.gather(pairs, 1), 2 * math.pi)))


@rule(ops.Multinomial, description="Multinomial from uniform noise")
def inverse_transform_sampling(node: Node, b: Builder) -> Value:
    """A sample's class is the number of running sums that its mark has passed."""
    logits, count = node.inputs
    weights = b.emit(ops.Softmax(1), b.cast(logits, DType.FLOAT32))
    sums = b.emit(ops.Accumulate(1), weights)
    unit = b.emit(ops.RandomUniform(node.op_as(ops.Multinomial).seed), b.vector([b.size(logits, 0), count]))
    # The last sum is not exactly 1, and a mark beyond it would pick a class that cannot occur.
    marks = b.mul(unit, b.cut(sums, 1, -1))
    passed = b.emit(ops.LessEqual(), b.unsqueeze(sums, [1]), b.unsqueeze(marks, [2]))
    classes = b.reduce(ops.Reduction.SUM, b.cast(passed, DType.INT32), [2], keep=False)
    return b.cast(classes, DType.INT64)
