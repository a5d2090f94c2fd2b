"""Steps towards the standard's Attention and RotaryEmbedding, whose kernels broadcast less than the IR."""

from __future__ import annotations

from dataclasses import replace

from nnferry.ir import Builder, Node, Value, ops
from nnferry.passes.heads import first_size, whole_mask, with_every_row
from nnferry.passes.rules import rule


@rule(ops.Attention, order=-20, is_final=True)
def attention_with_whole_mask(node: Node, b: Builder) -> Value | None:
    op, (q, k, v, *given) = node.op_as(ops.Attention), node.inputs
    mask = whole_mask(b, node)
    if mask is None or (given and not op.zeroes_hidden_rows):
        return None
    return b.emit(replace(op, causal=False, zeroes_hidden_rows=True), q, k, v, with_every_row(b, mask, q, k))


@rule(ops.RotaryEmbedding, order=-20, is_final=True)
def rotary_embedding_with_whole_angles(node: Node, b: Builder) -> Value:
    x, *angles = node.inputs
    batch = first_size(b, x, 0)
    if len(angles) == 3:
        return b.emit(node.op, x, *angles[:2], b.expand(angles[2], [batch, 1]))
    return b.emit(node.op, x, *(b.expand(each, [batch, 1, 1]) for each in angles))
