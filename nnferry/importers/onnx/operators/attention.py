"""The standard's attention and rotary embedding."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnferry.formats.onnx_messages import TensorProto
from nnferry.importers.onnx.call import Call, converts
from nnferry.importers.onnx.scope import Item
from nnferry.ir import DType, Value, ops
from nnferry.ir.op import check_rank, require
from nnferry.ir.types import differ, fixed
from nnferry.passes.heads import by_head, causal_mask, first_size, merged_heads


def usual_scale(call: Call, head_size: int) -> float:
    require(head_size > 0, "its heads are empty")
    return call.number("scale", 0) or 1 / math.sqrt(head_size)


def _by_definition(call: Call) -> list[Item]:
    call.unread.clear()
    return call.reader.inline_definition(call)


def _is_beyond_the_ir(call: Call) -> bool:
    has_window = any(call.integer(f"{side}_window_size", -1) >= 0 for side in ("left", "right"))
    is_precise = call.integer("softmax_precision", TensorProto.FLOAT) == TensorProto.FLOAT
    operands = call.inputs(3)
    has_free_heads = any(not isinstance(size, int) for x in operands for size in x.shape[x.rank % 2 + 1 :: 2])
    is_mixed = any(x.dtype is not call.x.dtype for x in operands) or call.x.dtype is DType.FLOAT64
    return has_window or not is_precise or has_free_heads or is_mixed or call.wants(3) or call.item(6) is not None


@converts("Attention", since=23)
def attention(call: Call) -> Sequence[Item]:
    if _is_beyond_the_ir(call):
        return _by_definition(call)
    b, mask, past = call.b, call.optional(3), call.optional(4)
    call.ignore("qk_matmul_output_mode")
    counts = [call.integer(name, 0) for name in ("q_num_heads", "kv_num_heads", "kv_num_heads")]
    q, k, v = (x if x.rank == 4 else by_head(b, x, heads) for x, heads in zip(call.inputs(3), counts))
    is_causal = call.flag("is_causal")
    ends_together = q.shape[2] == k.shape[2]
    if past is not None:
        k, v = b.concat([past, k], 2), b.concat([call.input(5), v], 2)
    if mask is not None:
        mask = _for_every_key(call, b.with_rank(mask, 4), k)
    if is_causal and not ends_together:
        is_visible = causal_mask(b, first_size(b, q, 2), first_size(b, k, 2), b.size(past, 2) if past else 0)
        if mask is None or mask.dtype is DType.BOOL:
            mask = b.emit(ops.And(), is_visible, mask) if mask else is_visible
        else:
            mask = b.where(is_visible, mask, -math.inf)
    scale, softcap = usual_scale(call, *fixed(q.shape[3:])), call.number("softcap", 0)
    op = ops.Attention(scale, is_causal and ends_together, softcap, zeroes_hidden_rows=True)
    result = b.emit(op, q, k, v, *([mask] if mask else []))
    return [merged_heads(b, result) if call.x.rank == 3 else result, k, v]


def _for_every_key(call: Call, mask: Value, k: Value) -> Value:
    """A mask may be shorter than the keys, and hides the others."""
    b, given, count = call.b, mask.shape[3], k.shape[2]
    mask = mask if mask.dtype is DType.BOOL else b.cast(mask, k.dtype)
    if given == 1 or not differ(given, count):
        return mask
    missing = fixed([count - given])[0]
    require(missing > 0, f"the mask {mask.type} is longer than the {count} keys")
    return b.pad_axis(mask, 3, 0, missing, 0 if mask.dtype is DType.BOOL else -math.inf)


@converts("RotaryEmbedding", since=23)
def rotary_embedding(call: Call) -> Value | list[Item]:
    if not all(isinstance(size, int) for x in call.inputs(2) for size in x.shape[-1:]):
        return _by_definition(call)
    b, (x, *tables), heads = call.b, call.inputs(3), call.integer("num_heads", 0)
    x = x if x.rank == 4 else by_head(b, x, heads)
    pairs = (call.integer("rotary_embedding_dim", 0) or fixed(x.shape[3:])[0]) // 2
    check_rank(tables[0].type, 2 if call.optional(3) else 3, "the cosine")
    require(not differ(tables[0].shape[-1], pairs), f"the cosines {tables[0].type} do not fit {pairs} pairs")
    positions = [call.input(3)] if call.optional(3) else []
    result = b.emit(ops.RotaryEmbedding(call.flag("interleaved")), x, *tables, *positions)
    return result if call.x.rank == 4 else merged_heads(b, result)
