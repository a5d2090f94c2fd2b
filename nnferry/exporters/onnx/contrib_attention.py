"""ONNX Runtime's own operators for attention, rotary embedding and RMS norm."""

from __future__ import annotations

import math
from typing import Any

from nnferry.exporters.onnx.contrib import contrib
from nnferry.exporters.onnx.operators.attention import has_whole_last_axes
from nnferry.ir import Builder, DType, Node, Value, ops
from nnferry.ir.types import fixed
from nnferry.passes.heads import SWAP, additive, by_head, first_size, merged_heads, whole_mask, with_every_row
from nnferry.passes.rules import rule

FLOATS = (DType.FLOAT16, DType.FLOAT32)


def _was_split_by_head(x: Value) -> bool:
    swapped = x.made_by(ops.Transpose)
    return swapped is not None and swapped[0].perm == SWAP


@rule(ops.Attention, description="attention as MultiHeadAttention", order=-10)
def multi_head_attention(node: Node, b: Builder) -> Value | None:
    op, (q, k, v, *given) = node.op_as(ops.Attention), node.inputs
    heads, _, size = fixed([q.shape[1], q.shape[3], v.shape[3]])
    if q.dtype not in FLOATS or op.softcap or k.shape[1] != heads or (given and op.zeroes_hidden_rows):
        return None
    keys = bias = None
    is_causal = op.causal and q.shape[2] == k.shape[2] and not given
    if given and given[0].dtype is DType.BOOL and given[0].shape == (q.shape[0], 1, 1, k.shape[2]) and not op.causal:
        keys = b.cast(b.squeeze(given[0], [1, 2]), DType.INT32)
    elif q.dtype is DType.FLOAT16 and op.hidden != -math.inf:
        return None  # float16 may not hold it
    elif not is_causal and (mask := whole_mask(b, node)):
        bias = with_every_row(b, additive(b, mask, -math.inf, q.dtype), q, k)
    # The kernel also takes keys and values by head, if both are and their heads have one size.
    is_merged = (_was_split_by_head(k) and _was_split_by_head(v)) or size != q.shape[3]
    pair = [merged_heads(b, x) for x in (k, v)] if is_merged else [k, v]
    queries = merged_heads(b, q)
    options: dict[str, Any] = {"mask_filter_value": float(op.hidden)} if keys else {}
    (result,) = contrib(
        b,
        "MultiHeadAttention",
        [queries, *pair, None, keys, bias],
        [queries.type.with_size(2, heads * size)],
        num_heads=heads,
        scale=float(op.scale),
        unidirectional=int(is_causal),
        **options,
    )
    return by_head(b, result, heads)


@rule(ops.CachedAttention, description="attention with a cache as GroupQueryAttention", order=-10)
def group_query_attention(node: Node, b: Builder) -> list[Value] | None:
    op, (*projected, keys, values, last, total) = node.op_as(ops.CachedAttention), node.inputs[:7]
    (size,) = fixed(node.outputs[1].shape[3:])
    rotary = node.inputs[7:]
    if keys.dtype not in FLOATS or size % (16 if rotary else 8) or node.outputs[2].shape[3] != size:
        return None
    split = projected[0].node
    is_packed = (
        split is not None and isinstance(split.op, ops.Split) and split.op.axis == 2 and split.outputs == projected
    )
    inputs: list[Value | None] = [split.inputs[0], None, None] if split and is_packed else [*projected]
    inputs += [None, None] if keys.shape[2] == 0 else [keys, values]
    inputs += [b.cast(last, DType.INT32), b.cast(total, DType.INT32), *rotary[:2]]
    return contrib(
        b,
        "GroupQueryAttention",
        [*inputs, *(b.cast(positions, DType.INT64) for positions in rotary[2:])],
        [result.type for result in node.outputs],
        num_heads=op.heads,
        kv_num_heads=op.shared_heads,
        scale=float(op.scale),
        softcap=float(op.softcap),
        local_window_size=-1 if op.window is None else op.window,
        do_rotary=int(bool(rotary)),
        rotary_interleaved=int(op.interleaved),
    )


@rule(ops.RotaryEmbedding, description="rotary embedding as ONNX Runtime's", order=-10)
def contrib_rotary_embedding(node: Node, b: Builder) -> Value | None:
    op, (x, cosines, sines, *given) = node.op_as(ops.RotaryEmbedding), node.inputs
    heads, size, pairs = fixed([x.shape[1], x.shape[3], cosines.shape[-1]])
    if x.dtype not in FLOATS:
        return None
    if given:
        tables, positions = [cosines, sines], b.cast(given[0], DType.INT64)
    else:
        # The kernel takes only tables, so each token gets a row of its own.
        rows = [first_size(b, cosines, axis) for axis in (0, 1)]
        tables = [b.reshape(angles, [-1, pairs]) for angles in (cosines, sines)]
        positions = b.reshaped(b.arange(b.product(rows)), rows)
    if positions.shape[0] != x.shape[0]:
        positions = b.expand(positions, [first_size(b, x, 0), 1])
    operand = merged_heads(b, x) if _was_split_by_head(x) else x
    options: dict[str, Any] = {"num_heads": heads, "rotary_embedding_dim": 2 * pairs if 2 * pairs != size else 0}
    inputs = [operand, positions, *tables]
    (result,) = contrib(b, "RotaryEmbedding", inputs, [operand.type], interleaved=int(op.interleaved), **options)
    return result if operand is x else by_head(b, result, heads)


@rule(ops.RmsNorm, description="RMS norm as SimplifiedLayerNormalization", order=-10)
def simplified_layer_norm(node: Node, b: Builder) -> list[Value] | None:
    """It stands in the standard's domain, but only ONNX Runtime has it."""
    op = node.op_as(ops.RmsNorm)
    if not has_whole_last_axes(node):
        return None
    options = {"axis": -len(op.axes), "epsilon": float(op.epsilon)}
    return contrib(b, "SimplifiedLayerNormalization", node.inputs, [node.output.type], "", **options)
