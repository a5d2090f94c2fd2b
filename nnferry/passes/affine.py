"""Reads a node as a constant scale or shift."""

from __future__ import annotations

import numpy as np

from nnferry.ir import Builder, Node, Value, ops
from nnferry.ir.queries import is_weight
from nnferry.support.records import frozen


@frozen
class Step:
    """`op` of `x` and `constant`, in that order. The constant is finite, and does not broadcast x."""

    op: ops.Binary
    x: Value
    constant: Value

    @property
    def scales(self) -> bool:
        return isinstance(self.op, ops.Mul | ops.Div)


def constant_step(node: Node) -> Step | None:
    op = node.op
    if not isinstance(op, ops.Add | ops.Sub | ops.Mul | ops.Div) or not node.output.type.is_float:
        return None
    x, constant = node.inputs[::-1] if op.is_commutative and is_weight(node.inputs[0]) else node.inputs
    if not is_weight(constant) or node.output.type != x.type:
        return None
    if constant.is_constant:
        array = constant.array()
        if not np.isfinite(array).all() or (isinstance(op, ops.Div) and not array.all()):
            return None
    return Step(op, x, constant)


def by_channel(b: Builder, step: Step, axis: int) -> Value | None:
    """The step's constant as one element for each position along `axis`, if it varies along no other."""
    channels, constant = step.x.shape[axis], step.constant
    shape = (1,) * (step.x.rank - constant.rank) + constant.shape
    if not isinstance(channels, int) or any(size != 1 for n, size in enumerate(shape) if n != axis):
        return None
    vector = b.expand(b.reshape(constant, [-1]), [channels])
    return vector if is_weight(vector) else None
