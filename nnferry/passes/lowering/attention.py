"""Attention, its cache and rotary embedding by their formulas."""

from __future__ import annotations

import math

import numpy as np

from nnferry.ir import Builder, DType, Node, Value, ops
from nnferry.ir.builder import Size
from nnferry.ir.types import fixed
from nnferry.passes.heads import additive, by_head, first_size, merged_heads, whole_mask, with_every_row
from nnferry.passes.lowering.support import SLOWER
from nnferry.passes.rules import rule


def _has_plain_mask(node: Node) -> bool:
    op = node.op_as(ops.Attention)
    is_additive = all(mask.type.is_float for mask in node.inputs[3:])
    return is_additive and op == ops.Attention(op.scale, softcap=op.softcap)


@rule(ops.Attention)
def attention_with_additive_mask(node: Node, b: Builder) -> Value | None:
    """Hidden rows are found in the mask, which the layers share, and not in the scores."""
    if _has_plain_mask(node):
        return None
    op, (q, k, v, *given) = node.op_as(ops.Attention), node.inputs
    plain, mask = ops.Attention(op.scale, softcap=op.softcap), whole_mask(b, node)
    if mask is None:
        return b.emit(plain, q, k, v)
    bias = additive(b, mask, -math.inf, q.dtype)
    if not (given and op.zeroes_hidden_rows):
        return b.emit(plain, q, k, v, bias)
    is_visible = mask if mask.dtype is DType.BOOL else b.emit(ops.Greater(), mask, float(np.finfo(q.dtype.numpy).min))
    sees_any = b.reduce(ops.Reduction.MAX, b.cast(is_visible, q.dtype), [3])
    if sees_any.is_constant and sees_any.array().all():
        return b.emit(plain, q, k, v, bias)
    return b.mul(b.emit(plain, q, k, v, b.where(b.emit(ops.Greater(), sees_any, 0), bias, 0)), sees_any)


@rule(ops.Attention, description="attention as matrix products and Softmax", order=SLOWER)
def attention_by_formula(node: Node, b: Builder) -> Value | None:
    """Heads that share their keys become more rows of one head, so that no key or value is copied."""
    if not _has_plain_mask(node):
        return None
    op, (q, k, v, *masks) = node.op_as(ops.Attention), node.inputs
    heads, shared = fixed([q.shape[1], k.shape[1] if isinstance(k.shape[1], int) else v.shape[1]])
    rows = q if op.scale == 1 else b.mul(q, op.scale)
    if heads != shared:
        rows = _grouped(b, rows, shared)
        masks = [_grouped_mask(b, mask, q, shared) for mask in masks]
    scores = b.emit(ops.MatMul(transpose_b=True), rows, k)
    if op.softcap:
        scores = b.mul(b.emit(ops.Tanh(), b.div(scores, op.softcap)), op.softcap)
    result = b.emit(ops.MatMul(), b.emit(ops.Softmax(3), b.sum([scores, *masks])), v)
    if heads == shared:
        return result
    return b.reshaped(result, [first_size(b, q, 0), heads, first_size(b, q, 2), first_size(b, v, 3)])


def _grouped(b: Builder, x: Value, shared: int) -> Value:
    batch, heads, length, size = (first_size(b, x, axis) for axis in range(4))
    assert isinstance(heads, int)
    return b.reshaped(x, [batch, shared, b.product([heads // shared, length]), size])


def _grouped_mask(b: Builder, mask: Value, q: Value, shared: int) -> Value:
    (heads,) = fixed(q.shape[1:2])
    if mask.shape[1:3] == (1, 1):
        return mask
    mask = with_every_row(b, mask, q)
    if mask.shape[1] == 1:
        return b.concat([mask] * (heads // shared), 2)
    return _grouped(b, mask if mask.shape[1] == heads else b.expand(mask, [1, heads, 1, 1]), shared)


@rule(ops.RotaryEmbedding, description="rotary embedding by its formula", order=SLOWER)
def rotary_embedding(node: Node, b: Builder) -> Value:
    """x cos + (x turned by a right angle) sin: the form that OpenVINO fuses again."""
    x, cosines, sines, *positions = node.inputs
    pairs, size = fixed([cosines.shape[-1], x.shape[3]])
    angles = [b.unsqueeze(b.gather(table, positions[0]) if positions else table, [1]) for table in (cosines, sines)]
    turned = b.cut(x, 3, 0, 2 * pairs)
    if node.op_as(ops.RotaryEmbedding).interleaved:
        cosine, sine = (b.gather(angle, np.arange(2 * pairs) // 2, 3) for angle in angles)
        sine = b.mul(sine, b.constant([-1, 1] * pairs, x.dtype))
        across = b.gather(turned, np.arange(2 * pairs) ^ 1, 3)
    else:
        cosine, sine = (b.concat([angle, angle], 3) for angle in angles)
        across = b.concat([b.mul(b.cut(turned, 3, pairs), -1), b.cut(turned, 3, 0, pairs)], 3)
    result = b.add(b.mul(turned, cosine), b.mul(across, sine))
    return result if size == 2 * pairs else b.concat([result, b.cut(x, 3, 2 * pairs)], 3)


@rule(ops.CachedAttention, description="attention with a cache as a gather and attention", order=SLOWER)
def cached_attention(node: Node, b: Builder) -> list[Value]:
    op, (*projected, past_keys, past_values, last, total) = node.op_as(ops.CachedAttention), node.inputs[:7]
    q, k, v = (by_head(b, x, n) for x, n in zip(projected, (op.heads, op.shared_heads, op.shared_heads)))
    batch, length, stored = first_size(b, q, 0), first_size(b, q, 2), b.size(past_keys, 2)
    last, total = b.reshape(b.cast(last, DType.INT64), [-1, 1]), b.cast(total, DType.INT64)
    is_prompt = b.emit(ops.Equal(), total, length)
    starts = b.where(is_prompt, 0, b.sub(b.add(last, 1), length))
    places, slots = b.add(starts, b.arange(length)), b.arange(b.maximum(total, stored))
    if rotary := node.inputs[7:]:
        positions = places
        for given in (b.cast(each, DType.INT64) for each in rotary[2:]):
            positions = b.where(is_prompt, b.add(b.slice(given, [0, 1], [0, 0], [1, 1]), places), given)
        q, k = (b.emit(ops.RotaryEmbedding(op.interleaved), x, *rotary[:2], positions) for x in (q, k))
    rows = _rows_of_cache(b, slots, starts, length, stored, b.product([batch, op.shared_heads]), op.shared_heads)
    caches = []
    for past, new in ((past_keys, k), (past_values, v)):
        (size,) = fixed(new.shape[3:])
        zeros = b.full([batch, op.shared_heads, 1, size], 0, new.dtype)
        caches.append(b.gather(b.reshape(b.concat([past, new, zeros], 2), [-1, size]), rows))
    ages = b.sub(b.unsqueeze(places, [1, 3]), slots)
    is_stored = b.emit(ops.LessEqual(), slots, b.reshape(last, [-1, 1, 1, 1]))
    is_visible = b.emit(ops.And(), b.emit(ops.GreaterEqual(), ages, 0), is_stored)
    if op.window is not None:
        is_visible = b.emit(ops.And(), is_visible, b.emit(ops.Less(), ages, op.window))
    core = ops.Attention(op.scale, softcap=op.softcap, zeroes_hidden_rows=op.window is not None)
    return [merged_heads(b, b.emit(core, q, *caches, is_visible)), *caches]


def _rows_of_cache(
    b: Builder, slots: Value, starts: Value, length: Size, stored: Size, count: Size, heads: int
) -> Value:
    """For each head and slot, its row among the `count` heads' old rows, new rows and one row of zeros."""
    new = b.add(b.minimum(b.sub(slots, starts), length), stored)
    within = b.unsqueeze(b.where(b.emit(ops.Less(), slots, starts), slots, new), [1])
    firsts = b.mul(b.arange(count), b.plus(b.plus(stored, length), 1))
    return b.add(b.reshape(firsts, [-1, heads, 1]), within)
