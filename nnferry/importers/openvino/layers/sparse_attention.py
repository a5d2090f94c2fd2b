"""Attention to chosen blocks of keys, as attention to all keys with a mask. Sequences are padded on the left."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.importers.openvino.site import Site, modern, scalar
from nnferry.importers.validation import exactly
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.op import check_rank, require
from nnferry.ir.types import fixed
from nnferry.passes.lowering.detection import pick_in_rows, top

_HIDDEN = -1e30


def _block(at: Site, name: str = "key_block_size", default: int | None = None) -> int:
    size = at.integer(name, default)
    require(size > 0, f"{name} is {size}")
    return size


def _query_places(b: Builder, query: Value, lengths: Value) -> Value:
    """[batch, 1, queries, 1]: where each query stands among the keys of its sequence."""
    first = b.sub(b.along(b.cast(lengths, DType.INT32), 0, 4), b.cast(b.dim(query, 2), DType.INT32))
    return b.add(first, b.positions(b.dim(query, 2), 2, 4))


def _for_each_head(b: Builder, x: Value, heads: Value) -> Value:
    return b.gather(x, b.div(b.mul(b.arange(heads), b.dim(x, 1)), heads), 1)


@modern("SparseAttention")
def sparse_attention(at: Site, query: Value, key: Value, value: Value, *others: Value) -> Value:
    b, block = at.b, _block(at)
    (blocks, counts), (lengths, scale, sinks) = exactly(2, others[:2], "choices"), (*others[2:], None, None, None)[:3]
    for x in (query, key, value, blocks):
        check_rank(x.type, 4, "an operand")
    (_, heads, queries, depth), total = b.dims(query), b.cast(b.dim(key, 2), DType.INT32)
    lengths = b.cast(lengths or b.reshape(total, [1]), DType.INT32)
    own = _query_places(b, query, lengths)
    places = b.sub(b.positions(b.dim(key, 2), 3, 4), b.sub(total, b.along(lengths, 0, 4)))
    owners = b.emit(ops.FloorDiv(), places, block)
    is_listed = b.emit(ops.Less(), b.positions(b.dim(blocks, 3), 3, 4), b.unsqueeze(b.cast(counts, DType.INT32), [3]))
    hits = b.emit(
        ops.Equal(), b.unsqueeze(b.where(is_listed, b.cast(blocks, DType.INT32), -1), [4]), b.unsqueeze(owners, [3])
    )
    seen = b.reduce(ops.Reduction.MAX, b.cast(hits, query.dtype), [3], keep=False)
    seen = _for_each_head(b, b.gather(seen, b.div(b.arange(queries), _block(at, "query_block_size", 1)), 2), heads)
    tests = [b.emit(ops.GreaterEqual(), places, 0)]
    if at.flag("causal", True):
        is_incomplete = b.emit(ops.Equal(), owners, b.emit(ops.FloorDiv(), b.add(own, 1), block))
        seen = b.maximum(seen, b.cast(is_incomplete, query.dtype))
        tests.append(b.emit(ops.LessEqual(), places, own))
    for test in tests:
        seen = b.mul(seen, b.cast(test, query.dtype))
    factor = scalar(b, scale, query.dtype) if scale else b.emit(ops.Rsqrt(), b.cast(depth, query.dtype))
    scores = b.mul(b.emit(ops.MatMul(transpose_b=True), query, _for_each_head(b, key, heads)), factor)
    scores = b.where(b.emit(ops.Greater(), seen, 0), scores, _HIDDEN)
    if sinks:
        scores = b.concat([scores, b.expand(b.along(sinks, 1, 4), [*b.dims(scores)[:3], 1])], 3)
    shares = b.emit(ops.Softmax(3), scores)
    shares = b.mul(b.cut(shares, 3, 0, -1) if sinks else shares, seen)
    return b.emit(ops.MatMul(), shares, _for_each_head(b, value, heads))


@modern("SparseAttentionIndexer")
def indexer(at: Site, query: Value, keys: Value, lengths: Value, weights: Value | None = None) -> list[Value]:
    """The best of the whole blocks that each query can see, with -1 after them, and their numbers."""
    b, block = at.b, _block(at)
    if at.integer("num_selection_heads", 1) != 1:
        raise UnsupportedError("several selection heads")
    check_rank(query.type, 4, "the query")
    check_rank(keys.type, 3, "the key tensor")
    room, total = at.integer("token_budget") // block, b.dim(keys, 1)
    scores = b.emit(ops.Relu(), b.emit(ops.MatMul(transpose_b=True), query, b.unsqueeze(keys, [1])))
    scores = b.mul(scores, b.unsqueeze(b.transpose(weights, [0, 2, 1]), [3])) if weights else scores
    visible = b.div(b.maximum(b.add(_query_places(b, query, lengths), 1), 0), block)
    visible = b.minimum(visible, b.cast(total, DType.INT32))
    is_visible = b.emit(ops.Less(), b.positions(total, 3, 4), visible)
    scores = b.where(is_visible, b.reduce(ops.Reduction.SUM, scores, [1]), _HIDDEN)
    best = b.cast(top(b, b.pad_axis(scores, 3, 0, room, _HIDDEN), room)[1], DType.INT32)
    counts = b.expand(b.minimum(visible, room), [*b.dims(scores)[:3], 1])
    return [b.where(b.emit(ops.Less(), b.positions(room, 3, 4), counts), best, -1), b.squeeze(counts, [3])]


def _rows(b: Builder, x: Value, places: Value) -> Value:
    """For each sequence, its own rows of x. One that does not exist is a row of zeros."""
    count = b.cast(b.dim(x, 1), DType.INT32)
    return pick_in_rows(
        b, b.pad_axis(x, 1, 0, 1), b.where(b.emit(ops.Less(), places, 0), count, b.minimum(places, count))
    )


@modern("QSAPrepare")
def block_keys(at: Site, raw: Value, cached: Value, lengths: Value, *others: Value) -> list[Value]:
    """The key of a whole block is the mean of its tokens, normalized, and turned as its first token is.

    The other results are the tokens of the incomplete block, and the angles of its first one.
    """
    b, block = at.b, _block(at)
    cos, sin, gain, pending, pending_angles = exactly(5, others, "further operands")
    for x in (raw, cached, pending):
        check_rank(x.type, 3, "a key tensor")
    batch, fresh, depth = b.dims(raw)
    lengths = b.expand(b.along(b.cast(lengths, DType.INT32), 0, 2), [batch, 1])
    first_fresh = b.sub(lengths, b.cast(fresh, DType.INT32))
    past = b.maximum(first_fresh, 0)
    done, whole = b.div(past, block), b.div(lengths, block)
    start, rest = b.mul(done, block), b.mul(whole, block)

    def tokens(new: Value, old: Value, places: Value) -> Value:
        """What belongs to the tokens at these places in their sequences, and zeros past the end."""
        among_new = b.add(b.sub(places, first_fresh), b.cast(b.dim(old, 1), DType.INT32))
        return _rows(
            b, b.concat([old, new], 1), b.where(b.emit(ops.Less(), places, past), b.sub(places, start), among_new)
        )

    most = b.div(b.add(fresh, block - 1), block)
    members = tokens(raw, pending, b.add(start, b.positions(b.mul(most, block), 1, 2)))
    keys = b.reduce(ops.Reduction.MEAN, b.reshape(members, [batch, most, block, depth]), [2], keep=False)
    if gain.type.size != 0:
        keys = b.emit(ops.RmsNorm((2,), at.real("epsilon", 1e-6)), keys, gain)
    if cos.type.size != 0:
        check_rank(cos.type, 3, "the tensor of cosines")
        width = fixed(cos.shape[-1:])[0]
        angles = b.expand(b.concat([cos, sin], 2), [batch, fresh, 2 * width]), b.unsqueeze(pending_angles, [1])
        cos, sin = b.split(tokens(*angles, b.add(start, b.mul(b.positions(most, 1, 2), block))), 2, [width] * 2)
        turned = b.concat([b.emit(ops.Neg(), b.cut(keys, 2, width // 2, width)), b.cut(keys, 2, 0, width // 2)], 2)
        keys = b.concat([b.add(b.mul(b.cut(keys, 2, 0, width), cos), b.mul(turned, sin)), b.cut(keys, 2, width)], 2)
        pending_angles = b.squeeze(tokens(*angles, rest), [1])
    blocks = b.positions(b.cast(b.reduce(ops.Reduction.MAX, whole, [0, 1], keep=False), DType.INT64), 1, 2)
    among_new = b.add(b.sub(blocks, done), b.cast(b.dim(cached, 1), DType.INT32))
    places = b.where(
        b.emit(ops.Less(), blocks, done), blocks, b.where(b.emit(ops.Less(), blocks, whole), among_new, -1)
    )
    left = tokens(raw, pending, b.add(rest, b.positions(block - 1, 1, 2)))
    return [_rows(b, b.concat([cached, keys], 1), places), left, pending_angles]
