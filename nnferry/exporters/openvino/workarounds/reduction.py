"""Faults of reductions, products and normalizations."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from nnferry.exporters.openvino.net import Net, Tensor
from nnferry.exporters.openvino.workarounds.support import (
    CPU,
    FUSIBLE,
    barrier,
    users_through,
)
from nnferry.exporters.workaround import workaround
from nnferry.ir import Builder, Dim, DType, Node, Op, Value, ops
from nnferry.ir.dims import is_nonnegative
from nnferry.ir.queries import is_filled_with
from nnferry.ir.types import differ
from nnferry.passes.rules import rule

_EMPTY_EXTREMES = {ops.Reduction.MAX: -math.inf, ops.Reduction.MIN: math.inf}


@workaround(CPU, "A maximum starts at the lowest finite float, and so is never minus infinity.")
def infinite_extreme(op: Op, node: Node) -> tuple[ops.Reduce, Value] | None:
    """For an Equal that asks this, as attention does to find wholly masked rows: the reduction and its operand."""
    for extreme, other in (node.inputs, node.inputs[::-1]):
        cast = extreme.made_by(ops.Cast)
        if cast and cast[1][0].dtype.bits < extreme.dtype.bits:
            extreme = cast[1][0]
        made = extreme.made_by(ops.Reduce) if extreme.dtype.is_float and extreme.shape == node.output.shape else None
        if made and made[0].kind in _EMPTY_EXTREMES and is_filled_with(other, _EMPTY_EXTREMES[made[0].kind]):
            return made[0], made[1][0]
    return None


@rule(ops.Equal, order=-1)
def all_infinite(node: Node, b: Builder) -> Value | None:
    if (found := infinite_extreme(node.op, node)) is None:
        return None
    op, x = found
    return b.reduce(ops.Reduction.MIN, b.emit(ops.Equal(), x, _EMPTY_EXTREMES[op.kind]), op.axes)


@workaround(CPU, "A constant by channel that is fused into a reduction of rank 3 is applied along another axis.")
def unfused_reduction(net: Net, node: Node, y: Tensor) -> Tensor | None:
    if node.output.rank != 3 or not node.output.type.is_float:
        return None
    uses = users_through(node.output, lambda user: isinstance(user.op, FUSIBLE))
    operands = (x for _, user in uses if isinstance(user.op, FUSIBLE) for x in user.inputs)
    return barrier(net, y) if any(x.is_constant and x.rank >= 2 and x.shape[-2] != 1 for x in operands) else None


@workaround(CPU, "An integer reduction of rank 3 is wrong once the next layer is fused into it.")
def reduced_as_floats(net: Net, x: Tensor) -> Tensor | None:
    """The plug-in reduces integers as floats anyway."""
    return net.convert(x, DType.FLOAT64) if x.type.dtype.is_integer and x.type.rank == 3 else None


def is_integer_sum(node: Node) -> bool:
    """Whether it is a sum of integers along axes that are never empty, so that a running sum can stand for it."""
    op, x = node.op, node.inputs[0]
    if not isinstance(op, ops.Reduce) or op.kind is not ops.Reduction.SUM or not x.dtype.is_integer:
        return False
    return all(differ(x.shape[axis], 0) for axis in op.axes)


@workaround(CPU, "ReduceSum adds integers in float32.")
def exact_sum(net: Net, node: Node, x: Tensor) -> Tensor | None:
    if not is_integer_sum(node):
        return None
    for axis in node.op_as(ops.Reduce).axes:
        sums = net.add("CumSum", 3, [x, net.constant(axis)], x.type, exclusive=False, reverse=True)
        x = net.add("Slice", 8, [sums, *(net.constant([n]) for n in (0, 1, 1, axis))], x.type.with_size(axis, 1))
    return x


@workaround(CPU, "A sum over a free axis of size 0 is wrong or crashes once the next layer is fused into it.")
def unfused_empty_sum(net: Net, node: Node, sizes: Iterable[Dim], y: Tensor) -> Tensor | None:
    """`sizes` are those summed over. One is harmless if it can be 0 only where the result is empty too."""
    floors: list[Dim] = [1, *(size for size in y.type.shape if not isinstance(size, int))]
    is_safe = all(any(is_nonnegative(size - least) for least in floors) for size in sizes)
    uses = users_through(node.output, lambda user: isinstance(user.op, ops.Reshape | ops.Squeeze))
    return None if is_safe or not any(isinstance(user.op, FUSIBLE) for _, user in uses) else barrier(net, y)


@workaround(CPU, "LRN drops the fraction of its bias.")
def truncates_its_bias(op: ops.LocalResponseNorm, node: Node) -> bool:
    return not float(op.bias).is_integer()


@rule(ops.LocalResponseNorm, order=-1)
def with_whole_bias(node: Node, b: Builder) -> Value | None:
    op = node.op_as(ops.LocalResponseNorm)
    if not truncates_its_bias(op, node) or op.bias < 0:
        return None
    return b.mul(b.emit(replace(op, alpha=op.alpha / op.bias, bias=1.0), *node.inputs), op.bias**-op.beta)
