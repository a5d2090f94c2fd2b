"""Scatters whose constant indices say more than they need to."""

from __future__ import annotations

import numpy as np

from nnferry.ir import Builder, Node, Value, ops
from nnferry.passes.rules import rule


@rule(ops.ScatterND)
def scatter_whole_rows(node: Node, b: Builder) -> Value | None:
    """Indices that run through a whole axis need not name it. PyTorch writes `x[:, a:b] = y` element by element."""
    x, indices, updates = node.inputs
    if not indices.is_constant or indices.rank < 2 or indices.type.size == 0:
        return None
    *_, length, depth = indices.type.static_shape
    if depth < 2 or x.shape[depth - 1] != length:
        return None
    rows, columns = indices.array()[..., :-1], indices.array()[..., -1]
    if (columns != np.arange(length)).any() or (rows != rows[..., :1, :]).any():
        return None
    return b.emit(node.op, x, b.constant(rows[..., 0, :], indices.dtype), updates)
