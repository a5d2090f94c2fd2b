"""The operators that ONNX Runtime's transformer optimizer fuses, taken apart again."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.importers.onnx.call import MICROSOFT, Call, converts
from nnferry.importers.onnx.operators.normalization import layer_normalized
from nnferry.importers.onnx.operators.quantization import affine
from nnferry.importers.validation import exactly
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.types import fixed


def _refuse(call: Call, flags: tuple[str, ...], operands: dict[int, str]) -> None:
    for name in flags:
        if call.flag(name):
            raise UnsupportedError(f"the attribute {name}")
    for index, name in operands.items():
        if call.item(index) is not None:
            raise UnsupportedError(f"the operand {name}")


def _by_head(b: Builder, x: Value, heads: int) -> Value:
    """From [batch, length, heads x size] to [batch, heads, length, size]."""
    batch, length, width = b.dims(x)
    return b.transpose(b.reshape(x, [batch, length, heads, b.div(width, heads)]), (0, 2, 1, 3))


def _merged_heads(b: Builder, x: Value) -> Value:
    batch, heads, length, size = b.dims(x)
    return b.reshape(b.transpose(x, (0, 2, 1, 3)), [batch, length, b.mul(heads, size)])


def _visible(b: Builder, mask: Value, keys: Value) -> Value:
    """Which keys count, from their number in each sequence, or from ones and zeros."""
    if mask.rank == 1 and mask.shape[0] == keys.shape[0]:
        return b.emit(ops.Less(), b.arange(b.dim(keys, 2)), b.along(b.cast(mask, DType.INT64), 0, 4))
    if mask.rank not in (2, 3):
        raise UnsupportedError(f"a mask of the type {mask.type}")
    return b.emit(ops.Greater(), b.unsqueeze(mask, range(1, 5 - mask.rank)), 0)


def _attended(call: Call, queries: Value, keys: Value, values: Value, mask: Value | None, bias: Value | None) -> Value:
    b, hidden = call.b, call.number("mask_filter_value", -10000)
    scores = _scores(call, queries, keys)
    scores = b.add(scores, bias) if bias else scores
    if mask:
        scores = b.add(scores, b.where(_visible(b, mask, keys), 0, b.constant(hidden, scores.dtype)))
    if call.flag("unidirectional"):
        length, total = b.dim(queries, 2), b.dim(keys, 2)
        places = b.unsqueeze(b.add(b.arange(length), b.sub(total, length)), [1])
        scores = b.where(b.emit(ops.LessEqual(), b.arange(total), places), scores, -math.inf)
    return _weighted(b, scores, values)


def _scores(call: Call, queries: Value, keys: Value) -> Value:
    b = call.b
    scale = call.number("scale", 0) or b.emit(ops.Rsqrt(), b.cast(b.dim(queries, 3), queries.dtype))
    return b.mul(b.emit(ops.MatMul(transpose_b=True), queries, keys), scale)


def _weighted(b: Builder, scores: Value, values: Value) -> Value:
    return _merged_heads(b, b.emit(ops.MatMul(), b.emit(ops.Softmax(3), scores), values))


def _self_attention(
    call: Call, projected: Value, mask: Value | None, past: Value | None, bias: Value | None
) -> list[Value]:
    b, heads = call.b, call.integer("num_heads")
    (width,) = exactly(1, fixed(projected.shape[2:]), "axes after batch and sequence")
    parts = b.split(projected, 2, call.integers("qkv_hidden_sizes", [width // 3] * 3, 3))
    queries, keys, values = (_by_head(b, part, heads) for part in parts)
    if past:
        keys, values = (b.concat([b.gather(past, n), new], 2) for n, new in enumerate((keys, values)))
    result = _attended(call, queries, keys, values, mask, bias)
    return [result, b.stack([keys, values], 0)] if call.wants(1) else [result]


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
    queries, keys, values = (_by_head(b, x, heads) if x.rank == 3 else x for x in operands)
    if call.optional(6):
        keys, values = b.concat([call.input(6), keys], 2), b.concat([call.input(7), values], 2)
    return [_attended(call, queries, keys, values, call.optional(4), call.optional(5)), keys, values]


@converts("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(call: Call) -> list[Value]:
    b, words, mask = call.b, call.x, call.optional(7)
    call.ignore("mask_index_type")
    positions = call.optional(8) or b.arange(b.dim(words, 1))
    total = b.add(b.gather(call.input(2), words), b.gather(call.input(3), positions))
    if call.optional(1):
        total = b.add(total, b.gather(call.input(4), call.input(1)))
    result = layer_normalized(b, total, call.input(5), call.input(6), 2, call.number("epsilon", 1e-12))
    lengths = b.reduce(ops.Reduction.SUM, mask, [1], keep=False) if mask else b.full([b.dim(words, 0)], 0, DType.INT32)
    return [result, lengths, total]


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
    by_head = _by_head(b, x, heads or width // (2 * half)) if x.rank == 3 else x
    if positions.rank < 2:  # the position of the first
        positions = b.unsqueeze(b.add(b.arange(b.dim(by_head, 2)), b.reshape(positions, [])), [0])
    result = _rotated(b, by_head, positions, tables, half, call.flag("interleaved"))
    return _merged_heads(b, result) if x.rank == 3 else result


def _rotated(b: Builder, x: Value, positions: Value, tables: Sequence[Value], half: int, is_interleaved: bool) -> Value:
    """Turns the first `half` pairs of each head by the cosines and sines that the tables have for its position."""
    cosine, sine = (b.unsqueeze(b.gather(b.slice(table, [1], [0], [half]), positions), [1]) for table in tables)
    cuts = ((0, 2 * half, 2), (1, 2 * half, 2)) if is_interleaved else ((0, half, 1), (half, 2 * half, 1))
    real, imaginary = (b.slice(x, [3], [start], [stop], [step]) for start, stop, step in cuts)
    turned = [b.sub(b.mul(real, cosine), b.mul(imaginary, sine)), b.add(b.mul(imaginary, cosine), b.mul(real, sine))]
    result = b.reshape(b.stack(turned, 4), [*b.dims(real)[:3], 2 * half]) if is_interleaved else b.concat(turned, 3)
    return result if x.shape[3] == 2 * half else b.concat([result, b.slice(x, [3], [2 * half], [ops.END])], 3)


@converts("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(call: Call) -> list[Value]:
    _refuse(call, ("qk_output",), dict.fromkeys(range(10, len(call.items)), "after position_ids"))
    if call.integer("smooth_softmax", 0) == 1:
        raise UnsupportedError("smooth softmax")
    b, heads, shared = call.b, call.integer("num_heads"), call.integer("kv_num_heads")
    if call.optional(1):
        queries, *pair = (_by_head(b, x, count) for x, count in zip(call.inputs(3), (heads, shared, shared)))
    else:
        queries, *pair = b.split(_by_head(b, call.x, heads + 2 * shared), 1, [heads, shared, shared])
    length, total = b.dim(queries, 2), call.scalar(6, DType.INT64)
    # A first prompt starts at 0, whatever its padding.
    known = b.sub(b.add(b.reshape(b.cast(call.input(5), DType.INT64), [-1, 1]), 1), length)
    places = b.add(b.where(b.emit(ops.Equal(), length, total), 0, known), b.arange(length))
    is_interleaved = call.flag("rotary_interleaved")
    if call.flag("do_rotary"):
        tables, positions = [call.input(7), call.input(8)], call.optional(9) or places
        (half,) = exactly(1, fixed(tables[0].shape[1:]), "axes after the position in its cache")
        queries, pair[0] = (_rotated(b, x, positions, tables, half, is_interleaved) for x in (queries, pair[0]))
    places = b.reshape(places, [-1, 1, length, 1])
    cache = [_stored(b, call.optional(3 + n), new, places, total) for n, new in enumerate(pair)]
    keys, values = (b.gather(x, [head * shared // heads for head in range(heads)], 1) for x in cache)
    scores = _scores(call, queries, keys)
    if cap := call.number("softcap", 0):
        scores = b.mul(b.emit(ops.Tanh(), b.div(scores, cap)), cap)
    ages = b.sub(places, b.arange(b.dim(keys, 2)))
    is_visible = b.emit(ops.GreaterEqual(), ages, 0)
    if (window := call.integer("local_window_size", -1)) >= 0:
        is_visible = b.emit(ops.And(), is_visible, b.emit(ops.Less(), ages, window))
    return [_weighted(b, b.where(is_visible, scores, -math.inf), values), *cache]


def _stored(b: Builder, past: Value | None, new: Value, places: Value, total: Value) -> Value:
    """The cache with the new keys or values at their places, and zeros after them."""
    if past is None:
        return new
    grown = b.pad(past, [0] * 4, [0, 0, b.maximum(b.sub(total, b.dim(past, 2)), 0), 0])
    is_earlier = b.emit(ops.Less(), b.unsqueeze(b.arange(b.dim(grown, 2)), [1]), b.slice(places, [2], [0], [1]))
    return b.emit(ops.ScatterElements(2), b.where(is_earlier, grown, 0), b.expand(places, b.shape(new)), new)


@converts("BiasAdd", domain=MICROSOFT)
def bias_add(call: Call) -> Value:
    return call.b.add(call.b.add(*call.inputs(2)), call.input(2))
