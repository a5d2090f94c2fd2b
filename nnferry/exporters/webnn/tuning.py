"""Rewrites that keep Chromium from forming an integer kernel that it then cannot run."""

from __future__ import annotations

import numpy as np

from nnferry.ir import Builder, DType, Node, Value, ops
from nnferry.ir.queries import is_weight
from nnferry.passes.rules import rule


@rule(ops.Filtering, ops.Linear, ops.MatMul)
def asymmetric_weights_as_unsigned(node: Node, b: Builder) -> Value | None:
    """Its int8 kernels take only weights with a zero point of 0, but its fusion does not check that."""
    x, weights, *bias = node.inputs
    dequantized = weights.made_by(ops.Dequantize)
    if dequantized is None or not is_weight(weights):
        return None
    op, (integers, scale, zero_point) = dequantized
    if integers.dtype is not DType.INT8 or not zero_point.array().any():
        return None
    integers, zero_point = (b.constant(part.array().view(np.uint8) ^ np.uint8(128)) for part in (integers, zero_point))
    return b.emit(node.op, x, b.emit(op, integers, scale, zero_point), *bias)
