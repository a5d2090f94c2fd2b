"""Attention, in the form that OpenVINO joins with a cache in its state."""

from __future__ import annotations

import math

from nnferry.exporters.openvino.net import TABLE, Net, Tensor
from nnferry.exporters.table import dtypes, has, unless
from nnferry.ir import DType, Node, ops
from nnferry.ir.types import fixed
from nnferry.passes.refusal import Cause


def continues_a_cache(node: Node) -> bool:
    """Whether the keys end in a new one for each query, as OpenVINO's kernel for a cache takes for granted."""
    joined = node.inputs[1].made_by(ops.Concat)
    if joined is None:
        return False
    lengths = node.inputs[0].shape[2], joined[1][-1].shape[2]
    return lengths[0] == lengths[1] or all(not isinstance(n, int) and n.is_symbol for n in lengths)


def _is_not_square(op: ops.Attention, node: Node) -> bool:
    q, k, _, *mask = node.inputs
    return op.causal and (bool(mask) or q.shape[2] != k.shape[2])


@TABLE.add(
    ops.Attention,
    "ScaledDotProductAttention",
    dtypes(DType.FLOAT16, DType.FLOAT32),
    has("a cap on the scores", softcap=0),
    unless(
        "a free head size",
        lambda _, n: not all(isinstance(x.shape[3], int) for x in n.inputs[:3]),
        Cause.FREE_DIMENSION,
    ),
    unless("a causal mask after a cache, or with another", _is_not_square),
    unless("a boolean mask", lambda _, node: node.inputs[-1].dtype is DType.BOOL, Cause.TYPE),
    unless("zeros for hidden rows", lambda op, node: op.zeroes_hidden_rows and len(node.inputs) > 3),
)
def attention(net: Net, node: Node, q: Tensor, k: Tensor, v: Tensor, *mask: Tensor) -> Tensor:
    op, dtype = node.op_as(ops.Attention), q.type.dtype
    heads, size = fixed(q.type.shape[1::2])
    operands = [q, _repeated(net, k, heads), _repeated(net, v, heads), *mask]
    if op.scale != 1 / math.sqrt(size):
        operands += [*([] if mask else [net.constant(0, dtype)]), net.constant(op.scale, dtype)]
    return net.add("ScaledDotProductAttention", 13, operands, node.output.type, causal=op.causal)


def _repeated(net: Net, x: Tensor, heads: int) -> Tensor:
    """Each head several times. The kernel for a cache recognizes these layers, and copies nothing."""
    shared, size = x.type.shape[1::2]
    if shared == heads or not isinstance(shared, int):
        return x
    single, count = net.unsqueeze(x, [2]), heads // shared
    copies = net.add(
        "Broadcast",
        3,
        [single, net.constant([1, 1, count, 1, 1])],
        single.type.with_size(2, count),
        mode="bidirectional",
    )
    sizes = net.constant([0, heads, -1, *fixed([size])])
    return net.add("Reshape", 1, [copies, sizes], x.type.with_size(1, heads), special_zero=True)
