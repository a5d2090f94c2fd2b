"""The shapes and masks of attention, for importers, rules and exporters."""

from __future__ import annotations

import math

import numpy as np

from nnferry.ir import Builder, Dim, DType, Node, Value, ops
from nnferry.ir.builder import Size
from nnferry.ir.op import check_rank, require

SWAP = (0, 2, 1, 3)  # between [batch, sequence, heads, size] and [batch, heads, sequence, size]


def is_alike(first: Dim, second: Dim) -> bool:
    """Equal, or both free. OpenVINO names no size, so nothing says that ids and positions have one length."""
    return first == second or not (isinstance(first, int) or isinstance(second, int))


def first_size(b: Builder, x: Value, axis: int) -> Size:
    """A size of x, read from the first tensor that x has it from. So all layers share what is computed from it."""
    size = x.shape[axis]
    while not isinstance(size, int) and x.node is not None:
        earlier = next((operand for operand in x.node.inputs if size in operand.shape), None)
        if earlier is None:
            break
        x, axis = earlier, earlier.shape.index(size)
    return b.size(x, axis)


def by_head(b: Builder, x: Value, heads: int) -> Value:
    """From [batch, sequence, heads x size] to [batch, heads, sequence, size]."""
    check_rank(x.type, 3, "a query, key or value")
    width = b.size(x, 2)
    require(heads > 0 and (isinstance(width, Value) or width % heads == 0), f"{x.type} does not have {heads} heads")
    size = b.div(width, heads) if isinstance(width, Value) else width // heads
    return b.transpose(b.reshaped(x, [first_size(b, x, 0), first_size(b, x, 1), heads, size]), SWAP)


def merged_heads(b: Builder, x: Value) -> Value:
    """The inverse of `by_head`, which it undoes if that made x."""
    batch, heads, length, size = x.shape
    swapped = x.made_by(ops.Transpose)
    rows = swapped[1][0] if swapped and swapped[0].perm == SWAP else b.transpose(x, SWAP)
    if (split := rows.made_by(ops.Reshape)) and split[1][0].shape == (batch, length, heads * size):
        return split[1][0]
    return b.reshaped(rows, [first_size(b, x, 0), first_size(b, x, 2), b.product([b.size(x, 1), b.size(x, 3)])])


def causal_mask(b: Builder, queries: Size, keys: Size, offset: Size) -> Value:
    """True where a key's position is at most a query's plus `offset`."""
    places = b.arange(queries) if offset == 0 else b.add(b.arange(queries), offset)
    return b.emit(ops.LessEqual(), b.reshape(b.arange(keys), [1, 1, 1, -1]), b.reshape(places, [1, 1, -1, 1]))


def additive(b: Builder, mask: Value, hidden: float, dtype: DType) -> Value:
    """A mask as what is added to the scores."""
    if mask.dtype is not DType.BOOL:
        return mask
    lowest = float(np.finfo(dtype.numpy).min)
    return b.where(mask, 0, b.constant(hidden if math.isinf(hidden) else max(hidden, lowest), dtype))


def whole_mask(b: Builder, node: Node) -> Value | None:
    """The mask of an Attention together with its causal one. It is boolean only where false hides a key wholly."""
    op, (q, k, _, *given) = node.op_as(ops.Attention), node.inputs
    mask = given[0] if given else None
    if mask is not None and op.hidden != -math.inf:
        mask = additive(b, mask, op.hidden, q.dtype)
    if not op.causal:
        return mask
    queries, keys = first_size(b, q, 2), first_size(b, k, 2)
    offset = 0 if q.shape[2] == k.shape[2] else b.sub(b.scalar(keys), b.scalar(queries))
    is_visible = causal_mask(b, queries, keys, offset)
    if mask is None:
        return is_visible
    return b.emit(ops.And(), is_visible, mask) if mask.dtype is DType.BOOL else b.where(is_visible, mask, -math.inf)


def with_every_row(b: Builder, mask: Value, q: Value, k: Value | None = None) -> Value:
    """A mask with a row for each query and, given the keys, a column for each."""
    wanted = [(mask.shape[2], q), *([(mask.shape[3], k)] if k else [])]
    sizes = [1 if size == x.shape[2] else first_size(b, x, 2) for size, x in wanted]
    return mask if set(sizes) == {1} else b.expand(mask, [1, 1, *sizes, 1][:4])
