"""The standard's operators for transformers, which came with opset 23."""

from __future__ import annotations

import math
from typing import Any

from nnferry.exporters.onnx.steps import TABLE, Emitter, Tensor
from nnferry.exporters.table import has, unless
from nnferry.ir import DType, Node, ops
from nnferry.ir.op import OverAxes
from nnferry.passes.refusal import Cause

TRANSFORMER_OPSET = 23
TRANSFORMER_OPERATORS = (ops.Attention, ops.RotaryEmbedding, ops.RmsNorm)


def _repeats_its_mask(op: ops.Attention, node: Node) -> bool:
    q, k, _, *masks = node.inputs
    return any(own == 1 != x.shape[2] for mask in masks for own, x in zip(mask.shape[2:], (q, k)))


# The standard's causal mask starts at the first key, and ours ends at the last.
square_if_causal = unless(
    "a causal mask after a cache", lambda op, n: op.causal and n.inputs[0].shape[2] != n.inputs[1].shape[2]
)


@TABLE.add(
    ops.Attention,
    "Attention",
    has("a mask that only lowers the scores", hidden=-math.inf),
    unless("hidden rows that do not give zeros", lambda op, node: len(node.inputs) > 3 and not op.zeroes_hidden_rows),
    square_if_causal,
    unless("a mask that broadcasts", _repeats_its_mask, Cause.SIZE),
)
def _attention(w: Emitter, node: Node, *operands: Tensor) -> Tensor:
    op = node.op_as(ops.Attention)
    return w.emit("Attention", *operands, scale=float(op.scale), is_causal=int(op.causal), softcap=float(op.softcap))


def _repeats_its_angles(op: ops.RotaryEmbedding, node: Node) -> bool:
    return node.inputs[-1].shape[0] != node.inputs[0].shape[0]


@TABLE.add(
    ops.RotaryEmbedding,
    "RotaryEmbedding",
    unless("a free number of heads", lambda _, node: not isinstance(node.output.shape[1], int), Cause.FREE_DIMENSION),
    unless("angles that broadcast", _repeats_its_angles, Cause.SIZE),
)
def _rotary_embedding(w: Emitter, node: Node, x: Tensor, cosines: Tensor, sines: Tensor, *positions: Tensor) -> Tensor:
    op, turned = node.op_as(ops.RotaryEmbedding), 2 * cosines.type.shape[-1]
    is_partial = turned != x.type.shape[3]
    options: dict[str, Any] = {"rotary_embedding_dim": turned, "num_heads": x.type.shape[1]} if is_partial else {}
    indices = [w.cast(each, DType.INT64) for each in positions]
    return w.emit("RotaryEmbedding", x, cosines, sines, *indices, interleaved=int(op.interleaved), **options)


def has_whole_last_axes(node: Node) -> bool:
    """Whether a norm is over the last axes, with parameters of just their shape."""
    axes, (x, *parameters) = node.op_as(OverAxes).axes, node.inputs
    is_last = bool(axes) and axes == tuple(range(axes[0], x.rank))
    return is_last and all(parameter.shape == x.shape[axes[0] :] for parameter in parameters)


@TABLE.add(
    ops.RmsNorm, "RMSNormalization", unless("axes that are not the last", lambda _, n: not has_whole_last_axes(n))
)
def _rms_norm(w: Emitter, node: Node, *operands: Tensor) -> Tensor:
    op = node.op_as(ops.RmsNorm)
    return w.emit("RMSNormalization", *operands, axis=-len(op.axes), epsilon=float(op.epsilon))
