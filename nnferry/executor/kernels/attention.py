"""Attention and rotary embedding."""

from __future__ import annotations

import numpy as np

from nnferry.errors import ArgumentError
from nnferry.executor.arrays import widened
from nnferry.executor.kernels.linear import mat_mul
from nnferry.executor.kernels.normalization import softmax
from nnferry.executor.registry import kernel
from nnferry.ir import Array, ops


@kernel(ops.Attention)
def attention(op: ops.Attention, q: Array, k: Array, v: Array, mask: Array | None = None) -> Array:
    (batch, heads, length, size), (shared, count) = q.shape, k.shape[1:3]
    rows = (batch, shared, heads // shared * length)
    scores = mat_mul(ops.MatMul(transpose_b=True), (widened(q) * op.scale).reshape(*rows, size), k)
    scores = scores.reshape(batch, heads, length, count)
    if op.softcap:
        scores = np.tanh(scores / op.softcap) * op.softcap
    if mask is not None and mask.dtype == bool:
        mask = np.where(mask, 0, op.hidden).astype(scores.dtype)
    if op.causal:
        is_visible = np.tri(length, count, count - length, bool)
        mask = np.where(is_visible, 0 if mask is None else mask, -np.inf).astype(scores.dtype)
    if mask is not None:
        scores += mask
    weights = softmax(ops.Softmax(3), scores)
    if mask is not None and op.zeroes_hidden_rows:
        np.copyto(weights, 0, where=(mask <= np.finfo(scores.dtype).min).all(-1, keepdims=True))
    return mat_mul(ops.MatMul(), weights.reshape(*rows, count), v).reshape(batch, heads, length, v.shape[3])


@kernel(ops.RotaryEmbedding)
def rotary_embedding(
    op: ops.RotaryEmbedding, x: Array, cosines: Array, sines: Array, positions: Array | None = None
) -> Array:
    cosine, sine = (widened(table if positions is None else table[positions])[:, None] for table in (cosines, sines))
    pairs, result = cosines.shape[-1], np.array(widened(x))
    turned = result[..., : 2 * pairs]
    real, imaginary = (turned[..., 0::2], turned[..., 1::2]) if op.interleaved else np.split(turned, 2, -1)
    real[...], imaginary[...] = real * cosine - imaginary * sine, imaginary * cosine + real * sine
    return result


@kernel(ops.CachedAttention)
def cached_attention(op: ops.CachedAttention, *operands: Array) -> list[Array]:
    *pasts, last, total = operands[3:7]
    batch, length = operands[0].shape[:2]
    q, k, v = (
        x.reshape(batch, length, heads, x.shape[2] // heads).swapaxes(1, 2)
        for x, heads in zip(operands, (op.heads, op.shared_heads, op.shared_heads))
    )
    capacity = max(int(total), pasts[0].shape[2])
    starts = np.zeros(batch, np.int64) if length == total else last + 1 - length
    if starts.min(initial=0) < 0 or starts.max(initial=0) > min(pasts[0].shape[2], capacity - length):
        raise ArgumentError(f"the lengths {(last + 1).tolist()} do not fit {length} new token(s) and the cache")
    places = starts[:, None] + np.arange(length)
    if rotary := operands[7:]:
        given = places if len(rotary) == 2 else rotary[2][0, 0] + places if length == total else rotary[2]
        angles = (*rotary[:2], given)
        q, k = (rotary_embedding(ops.RotaryEmbedding(op.interleaved), x, *angles) for x in (q, k))
    caches = [np.zeros((batch, op.shared_heads, capacity, new.shape[3]), new.dtype) for new in (k, v)]
    for cache, past, new in zip(caches, pasts, (k, v)):
        for n, start in enumerate(starts):
            cache[n, :, :start], cache[n, :, start : start + length] = past[n, :, :start], new[n]
    ages = places[:, None, :, None] - np.arange(capacity)
    is_visible = (ages >= 0) & (np.arange(capacity) <= last[:, None, None, None])
    if op.window is not None:
        is_visible &= ages < op.window
    core = ops.Attention(op.scale, softcap=op.softcap, zeroes_hidden_rows=True)
    result = attention(core, q, caches[0], caches[1], is_visible).swapaxes(1, 2)
    return [result.reshape(batch, length, op.heads * v.shape[3]), *caches]
