"""Tensors with no elements, on which many kernels and XNNPACK fail."""

from __future__ import annotations

import numpy as np

from nnferry.executor.registry import evaluate
from nnferry.ir import Builder, Node, Op, Value, ops
from nnferry.passes.rules import rule

# These may make something out of nothing.
_SUMS = (ops.Einsum, ops.Reduce, ops.Linear, ops.Pad, ops.NonZero)


def is_empty(value: Value) -> bool:
    return 0 in value.shape and value.type.is_static


def is_known_beforehand(node: Node) -> bool:
    """Whether empty tensors leave the node nothing to compute."""
    if not any(map(is_empty, (*node.inputs, *node.outputs))) or isinstance(node.op, ops.Opaque) or node.op.regions:
        return False
    if all(map(is_empty, node.outputs)) or isinstance(node.op, ops.MatMul | ops.ScatterND | ops.ScatterElements):
        return True
    return isinstance(node.op, _SUMS) and all(value.is_constant or is_empty(value) for value in node.inputs)


def _nothing(b: Builder, value: Value) -> Value:
    return b.constant(np.zeros(value.type.static_shape), value.dtype)


@rule(Op, order=-30)
def known_without_elements(node: Node, b: Builder) -> list[Value] | None:
    if not is_known_beforehand(node):
        return None
    if all(map(is_empty, node.outputs)):
        return [_nothing(b, value) for value in node.outputs]
    if isinstance(node.op, ops.ScatterND | ops.ScatterElements):
        return node.inputs[:1]
    arrays = [(value if value.is_constant else _nothing(b, value)).array() for value in node.inputs]
    return [b.constant(array, value.dtype) for array, value in zip(evaluate(node, arrays), node.outputs)]
