"""Recognises rotary embedding as Transformers writes it: x cos + concat(-second half, first half) sin."""

from __future__ import annotations

import itertools

import numpy as np

from nnferry.ir import Builder, DType, Node, Value, ops
from nnferry.ir.queries import is_filled_with
from nnferry.passes.heads import is_alike
from nnferry.passes.rules import rule


def _factors(value: Value) -> list[list[Value]]:
    product = value.made_by(ops.Mul)
    return [product[1], product[1][::-1]] if product and value.sole_user else []


def _is_half(part: Value, x: Value, index: int) -> bool:
    """Whether this is the first or the second half of the last axis of x."""
    node, size = part.node, x.shape[3]
    if node is None or node.inputs[0] is not x or part.type.with_size(3, 2 * part.shape[3]) != x.type:
        return False
    if isinstance(node.op, ops.Split):
        return len(node.outputs) == 2 and part is node.outputs[index]
    if node.op != ops.Slice((3,), (1,)) or node.inputs[1].type.integers is None or not isinstance(size, int):
        return False
    return slice(node.inputs[1].type.integers[0], None).indices(size)[0] == index * size // 2


def _is_turned(value: Value, x: Value) -> bool:
    joined = value.made_by(ops.Concat)
    if joined is None or joined[0].axis != 3 or len(joined[1]) != 2 or value.type != x.type:
        return False
    negated, first = joined[1]
    negation = negated.made_by(ops.Neg)
    seconds = negation[1] if negation else [a for a, factor in _factors(negated) if is_filled_with(factor, -1)]
    return _is_half(first, x, 0) and any(second.rank == 4 and _is_half(second, x, 1) for second in seconds)


def _has_equal_halves(angles: Value) -> bool:
    """Along the last axis."""
    if angles.is_constant:
        low, high = np.split(angles.array(), 2, -1)
        return np.array_equal(low, high)
    if angles.node is None:
        return False
    op, (first, *others), last = angles.node.op, angles.node.inputs, angles.rank - 1
    if isinstance(op, ops.Concat):
        return op.axis == last and others == [first]
    keeps_rows = (
        isinstance(op, ops.Unary | ops.Cast | ops.Reshape | ops.Unsqueeze | ops.Squeeze)
        or (isinstance(op, ops.Mul) and others[0].type.size == 1)
        or (isinstance(op, ops.Gather) and op.axis < first.rank - 1)
        or (isinstance(op, ops.Slice) and last not in op.axes)
    )
    return keeps_rows and first.shape[-1:] == angles.shape[-1:] and _has_equal_halves(first)


def _fits(angles: Value, x: Value) -> bool:
    """One row for each token, which all heads share."""
    shape = (1,) * (4 - angles.rank) + angles.shape
    fits_batch = shape[0] == 1 or is_alike(shape[0], x.shape[0])
    return fits_batch and all(map(is_alike, shape[1:], (1, *x.shape[2:]))) and _has_equal_halves(angles)


@rule(ops.Add, description="written-out rotary embedding as one operator")
def raise_rotary_embedding(node: Node, b: Builder) -> Value | None:
    result = node.output
    if result.rank != 4 or result.dtype is not DType.FLOAT32 or not isinstance(size := result.shape[3], int):
        return None
    for first, second in (node.inputs, node.inputs[::-1]):
        for (x, cosines), (turned, sines) in itertools.product(_factors(first), _factors(second)):
            if size and x.shape[3:] == (size,) and _is_turned(turned, x) and _fits(cosines, x) and _fits(sines, x):
                halves = (b.cut(b.squeeze(b.with_rank(each, 4), [1]), 2, 0, size // 2) for each in (cosines, sines))
                return b.emit(ops.RotaryEmbedding(), x, *halves)
    return None
