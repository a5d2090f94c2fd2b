"""The operators that ONNX Runtime's transformer optimizer fuses."""

from __future__ import annotations

import math

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.onnx.call import MICROSOFT, Call, converts
from nnferry.importers.onnx.operators.attention import usual_scale
from nnferry.importers.onnx.operators.normalization import layer_normalized
from nnferry.importers.onnx.operators.quantization import affine
from nnferry.importers.validation import exactly
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.graph import keep_known_sizes
from nnferry.ir.op import check_rank, require
from nnferry.ir.types import fixed
from nnferry.passes.heads import additive, by_head, causal_mask, first_size, merged_heads

_LOWEST = float(np.finfo(np.float32).min)


def _refuse(call: Call, flags: tuple[str, ...], operands: dict[int, str]) -> None:
    for name in flags:
        if call.flag(name):
            raise UnsupportedError(f"the attribute {name}")
    for index, name in operands.items():
        if call.item(index) is not None:
            raise UnsupportedError(f"the operand {name}")


def _visible(b: Builder, mask: Value, keys: Value) -> Value:
    """Which keys count, from their number in each sequence, or from ones and zeros."""
    if mask.rank == 1 and mask.shape[0] == keys.shape[0]:
        slots = b.arange(first_size(b, keys, 2))
        return b.emit(ops.Less(), slots, b.along(b.cast(mask, DType.INT64), 0, 4))
    if mask.rank not in (2, 3):
        raise UnsupportedError(f"a mask of the type {mask.type}")
    return b.emit(ops.Greater(), b.unsqueeze(mask, range(1, 5 - mask.rank)), 0)


def _attended(
    call: Call, operands: list[Value], pasts: list[Value], mask: Value | None, bias: Value | None
) -> list[Value]:
    """The result, and all keys and values. `operands` are the queries and the new keys and values, by head."""
    b, (q, *new), hidden = call.b, operands, call.number("mask_filter_value", -10000)
    for x in new:
        check_rank(x.type, 4, "a key or value")
        keep_known_sizes(x, x.type.with_size(1, q.shape[1]))
    k, v = (b.concat([past, x], 2) for past, x in zip(pasts, new)) if pasts else new
    size, is_causal = q.shape[3], call.flag("unidirectional")
    scale = usual_scale(call, size if isinstance(size, int) else 1)
    if not isinstance(size, int) and not call.number("scale", 0):
        q = b.mul(q, b.emit(ops.Rsqrt(), b.cast(b.dim(q, 3), q.dtype)))
    masks = [_visible(b, mask, k)] if mask else []
    if bias is None and not (is_causal and (masks or q.shape[2] != new[0].shape[2])):
        op = ops.Attention(scale, is_causal, hidden=hidden if masks else -math.inf)
        return [merged_heads(b, b.emit(op, q, k, v, *masks)), k, v]
    # The lowest float32 does not fit float16, and ONNX Runtime computes in float32.
    dtype = DType.FLOAT32 if q.dtype is DType.FLOAT16 and (masks or is_causal) else q.dtype
    terms = [additive(b, each, hidden, dtype) for each in masks]
    if is_causal:
        length = first_size(b, q, 2)
        is_visible = causal_mask(b, length, first_size(b, k, 2), b.size(pasts[0], 2) if pasts else 0)
        # ONNX Runtime hides nothing from the last query, however many keys there are.
        is_last = b.emit(ops.Equal(), b.positions(length, 2, 4, DType.INT64), b.plus(length, -1))
        terms = [b.where(b.emit(ops.Or(), is_visible, is_last), terms[0] if terms else b.constant(0, dtype), _LOWEST)]
    terms += [b.cast(b.with_rank(bias, 4), dtype)] if bias else []
    result = b.emit(ops.Attention(scale), *(b.cast(x, dtype) for x in (q, k, v)), b.sum(terms))
    return [merged_heads(b, b.cast(result, q.dtype)), k, v]


def _self_attention(
    call: Call, projected: Value, mask: Value | None, past: Value | None, bias: Value | None
) -> list[Value]:
    b, heads = call.b, call.integer("num_heads")
    (width,) = exactly(1, fixed(projected.shape[2:]), "axes after batch and sequence")
    parts = b.split(projected, 2, call.integers("qkv_hidden_sizes", [width // 3] * 3, 3))
    pasts = [b.gather(past, n) for n in (0, 1)] if past else []
    result, *cache = _attended(call, [by_head(b, part, heads) for part in parts], pasts, mask, bias)
    return [result, b.stack(cache, 0)] if call.wants(1) else [result]


@converts("Attention", domain=MICROSOFT)
def attention(call: Call) -> list[Value]:
    _refuse(call, ("do_rotary", "past_present_share_buffer"), {6: "past_sequence_length"})
    projected = call.b.emit(ops.MatMul(), *call.inputs(2))
    projected = call.b.add(projected, call.input(2)) if call.optional(2) else projected
    return _self_attention(call, projected, call.optional(3), call.optional(4), call.optional(5))


@converts("QAttention", domain=MICROSOFT)
def integer_attention(call: Call) -> list[Value]:
    _refuse(call, ("do_rotary", "past_present_share_buffer"), {})
    b = call.b
    x, weights = (
        affine(b, ops.Dequantize, value, call.input(3 + n), call.optional(6 + n) or b.constant(0, value.dtype), -1)
        for n, value in enumerate(call.inputs(2))
    )
    projected = b.add(b.emit(ops.MatMul(), x, weights), call.input(2))
    return _self_attention(call, projected, call.optional(5), call.optional(8), None)


@converts("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(call: Call) -> list[Value]:
    _refuse(call, (), {8: "past_sequence_length", 9: "cache_indirection"})
    b, heads = call.b, call.integer("num_heads")
    if call.optional(2) is None:
        raise UnsupportedError("packed queries, keys or values")
    operands = call.inputs(3)
    if bias := call.optional(3):
        width = b.dim(call.x, 2)
        bounds: list[int | Value] = [0, width, b.mul(width, 2), ops.END]
        # Keys and values that are already by head have their bias.
        operands = [
            b.add(x, b.slice(bias, [0], [start], [stop])) if x.rank == 3 else x
            for x, start, stop in zip(operands, bounds, bounds[1:])
        ]
    operands = [x if x.rank == 4 and n else by_head(b, x, heads) for n, x in enumerate(operands)]
    pasts = [call.input(6), call.input(7)] if call.optional(6) else []
    return _attended(call, operands, pasts, call.optional(4), call.optional(5))


@converts("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(call: Call) -> list[Value]:
    b, words, mask = call.b, call.x, call.optional(7)
    call.ignore("mask_index_type")
    positions = call.optional(8) or b.arange(b.dim(words, 1))
    total = b.add(b.gather(call.input(2), words), b.gather(call.input(3), positions))
    if call.optional(1):
        total = b.add(total, b.gather(call.input(4), call.input(1)))
    result = layer_normalized(b, total, call.input(5), call.input(6), 2, call.number("epsilon", 1e-12))
    # Only a 1 counts as a token.
    ones = mask and b.cast(b.emit(ops.Equal(), mask, 1), DType.INT32)
    lengths = b.reduce(ops.Reduction.SUM, ones, [1], keep=False) if ones else b.full([b.dim(words, 0)], 0, DType.INT32)
    return [result, lengths, total]


@converts("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_norm(call: Call) -> list[Value]:
    """The five tables are followed by the mask, their five scales, and their five zero points."""
    tables = [
        call.b.emit(ops.Dequantize(), table, call.scalar(index + 6), call.scalar(index + 11)) if table else None
        for index, table in enumerate(map(call.optional, range(2, 7)), 2)
    ]
    call.items = [*call.items[:2], *tables, call.item(7)]
    return embed_layer_norm(call)[:2]


@converts("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(call: Call) -> Value:
    _refuse(call, ("is_packed_batching",), {})
    if call.number("scale", 1) != 1:
        raise UnsupportedError("a scale")
    b, (x, positions, *tables) = call.b, call.inputs(4)
    half, heads = call.integer("rotary_embedding_dim", 0) // 2 or tables[0].shape[1], call.integer("num_heads", 0)
    width = x.shape[-1]
    if not isinstance(half, int) or not isinstance(width, int):
        raise UnsupportedError("a free head size")
    require(half > 0, "it has no angles")
    turned = x if x.rank == 4 else by_head(b, x, heads or width // (2 * half))
    if positions.rank < 2:  # the position of the first
        positions = b.unsqueeze(b.add(b.arange(first_size(b, turned, 2)), b.reshape(positions, [])), [0])
    tables = [b.cut(table, 1, 0, half) for table in tables]
    result = b.emit(ops.RotaryEmbedding(call.flag("interleaved")), turned, *tables, positions)
    return result if x.rank == 4 else merged_heads(b, result)


@converts("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(call: Call) -> list[Value]:
    _refuse(call, ("qk_output",), dict.fromkeys(range(10, len(call.items)), "after position_ids"))
    if call.integer("smooth_softmax", 0) == 1:
        raise UnsupportedError("smooth softmax")
    if not call.flag("causal", True):
        raise UnsupportedError("attention that is not causal")
    b, heads, shared = call.b, call.integer("num_heads"), call.integer("kv_num_heads")
    check_rank(call.x.type, 3, "the query")
    require(heads > 0 and shared > 0, "the numbers of heads must be positive")
    size = fixed(call.x.shape[2:])[0] // (heads if call.optional(1) else heads + 2 * shared)
    projected = call.inputs(3) if call.optional(1) else b.split(call.x, 2, [n * size for n in (heads, shared, shared)])
    pasts = [_cache(call, index, shared, size) for index in (3, 4)]
    rotary = (
        [call.input(7), call.input(8), *([call.input(9)] if call.optional(9) else [])] if call.flag("do_rotary") else []
    )
    window, softcap = call.integer("local_window_size", -1), call.number("softcap", 0)
    op = ops.CachedAttention(
        heads, shared, usual_scale(call, size), softcap, None if window < 0 else window, call.flag("rotary_interleaved")
    )
    return b.emit_all(op, *projected, *pasts, b.reshape(call.input(5), [-1]), call.scalar(6), *rotary)


def _cache(call: Call, index: int, heads: int, size: int) -> Value:
    past = call.optional(index)
    if past is None:
        return call.b.full([first_size(call.b, call.x, 0), heads, 0, size], 0, call.x.dtype)
    # ONNX Runtime GenAI leaves the head size free, though only one fits.
    check_rank(past.type, 4, "the cache")
    keep_known_sizes(past, past.type.with_size(1, heads).with_size(3, size))
    return past


@converts("BiasAdd", domain=MICROSOFT)
def bias_add(call: Call) -> Value:
    return call.b.add(call.b.add(*call.inputs(2)), call.input(2))
