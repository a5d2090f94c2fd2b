"""Attention and rotary embedding."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnferry.ir.dims import Dim, free
from nnferry.ir.op import Op, check_float, check_indices, check_rank, require, same_dtype
from nnferry.ir.types import DType, TensorType, broadcast, differ, fixed, unify
from nnferry.support.records import frozen


@frozen
class Attention(Op):
    """softmax(scale q k' + mask) v, for tensors of [batch, heads, sequence, size].

    Operands: queries, keys, values, and optionally a mask of rank 4 that broadcasts to the scores. A float mask is
    added; a boolean one adds `hidden` where it is false. Keys and values may have fewer heads, each for a run of the
    queries' heads. A cache that grows is a Concat before them.
    """

    scale: float
    causal: bool = False  # the last query sees all keys, and each one before it sees one fewer
    softcap: float = 0  # if not 0, the scores are softcap tanh(scores / softcap) before the mask
    hidden: float = -math.inf
    zeroes_hidden_rows: bool = False  # a query gives zeros if its mask is nowhere above the lowest float

    def infer(self, q: TensorType, k: TensorType, v: TensorType, mask: TensorType | None = None) -> TensorType:
        check_float(q)
        same_dtype(q, k, v, None if mask is None or mask.dtype is DType.BOOL else mask)
        for x, what in ((q, "the query"), (k, "the key"), (v, "the value"), (mask or q, "the mask")):
            check_rank(x, 4, what)
        for x in (k, v):
            unify(q.shape[0], x.shape[0], "the batch sizes")
        heads, shared = fixed([q.shape[1], unify(k.shape[1], v.shape[1], "the heads of keys and values")])
        require(shared and heads % shared == 0, f"{heads} heads of queries cannot share {shared} heads of keys")
        unify(q.shape[3], k.shape[3], "the head sizes of queries and keys")
        scores = q.with_size(3, unify(k.shape[2], v.shape[2], "the numbers of keys and values"))
        if mask is not None:
            fits = scores.admits(scores.with_shape(broadcast(scores.shape, mask.shape)))
            require(fits, f"the mask {mask} does not fit the scores {scores}")
        return q.with_size(3, v.shape[3])

    def multiply_adds(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return (inputs[0].size + outputs[0].size) * inputs[1].shape[2]


@frozen
class RotaryEmbedding(Op):
    """Turns pairs of elements in each head of x, which is [batch, heads, sequence, size].

    Operands: x, and cosines and sines as [batch or 1, sequence, pairs]; or as tables of [positions, pairs], and then
    the positions as [batch or 1, sequence]. Elements after the pairs stay as they are.
    """

    interleaved: bool = False  # a pair is two neighbours, and not one element from each half

    def infer(
        self, x: TensorType, cosines: TensorType, sines: TensorType, positions: TensorType | None = None
    ) -> TensorType:
        check_float(x)
        same_dtype(x, cosines, sines)
        check_rank(x, 4, "the input")
        check_rank(cosines, 3 if positions is None else 2, "the cosine")
        require(cosines.admits(sines), f"the cosines {cosines} and the sines {sines} differ in shape")
        if positions is not None:
            check_indices(positions)
            check_rank(positions, 2, "the position")
        batch, length = (positions or cosines).shape[:2]
        require(batch == 1 or not differ(batch, x.shape[0]), f"{positions or cosines} does not fit the batch of {x}")
        unify(length, x.shape[2], "the numbers of positions and of tokens")
        pairs, size = fixed([cosines.shape[-1], x.shape[3]])
        require(0 < 2 * pairs <= size, f"a head of {size} elements does not have {pairs} pairs")
        return x.without_contents()


@frozen
class CachedAttention(Op):
    """Causal attention that stores its new keys and values in a cache, in which each sequence has its own length.

    Operands: queries, keys and values as [batch, sequence, heads x size]; the cache's keys and values as [batch,
    heads, capacity, size]; each sequence's last position; and the longest length, as a scalar. Both count the new
    tokens. If these are all, they are a first prompt: it starts at position 0, and may be padded at its end.
    Tables of cosines and sines may follow, for a RotaryEmbedding of the new queries and keys, and then their
    positions, if those are not their places in the cache. A first prompt counts up from the very first of them.

    Results: the attention, and the two caches. They grow to the longest length, and hold zeros after the new tokens.
    """

    heads: int
    shared_heads: int  # of keys and values
    scale: float
    softcap: float = 0
    window: int | None = None  # how many keys a query sees at most
    interleaved: bool = False

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        require(len(operands) in (7, 9, 10), f"there cannot be {len(operands)} operands")
        q, k, v, keys, values, last, total, *rotary = operands
        require(self.heads > 0 and self.shared_heads > 0, "the numbers of heads must be positive")
        by_head = [_by_head(x, n) for x, n in zip((q, k, v), (self.heads, self.shared_heads, self.shared_heads))]
        Attention(self.scale).infer(*by_head)
        unify(q.shape[1], k.shape[1], "the numbers of queries and new keys")
        for cache, new in zip((keys, values), by_head[1:]):
            require(cache.admits(new.with_size(2, free())), f"the cache {cache} does not fit {new}")
        for x, rank, what in ((last, 1, "the last position"), (total, 0, "the longest length")):
            check_indices(x)
            check_rank(x, rank, what)
        if rotary:
            positions = rotary[2:] or [last.with_shape(q.shape[:2])]
            RotaryEmbedding().infer(by_head[0], rotary[0], rotary[1], *positions)
        capacity, (longest,) = unify(keys.shape[2], values.shape[2], "the caches' sizes"), total.contents or (None,)
        grown = max(capacity, longest) if isinstance(capacity, int) and isinstance(longest, int) else free()
        result = q.with_size(2, self.heads * by_head[2].shape[3])
        return result, by_head[1].with_size(2, grown), by_head[2].with_size(2, grown)

    def multiply_adds(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return (inputs[0].size + outputs[0].size) * outputs[1].shape[2]


ATTENTION_OPERATORS = (Attention, CachedAttention, RotaryEmbedding)


def _by_head(x: TensorType, heads: int) -> TensorType:
    check_rank(x, 3, "a query, key or value")
    (width,) = fixed(x.shape[2:])
    require(width % heads == 0, f"{x} does not divide into {heads} heads")
    return x.with_shape((x.shape[0], heads, x.shape[1], width // heads))
