"""Faults that quantized activations and compressed weights meet."""

from __future__ import annotations

import numpy as np

from nnferry.exporters.openvino.net import Net, Tensor
from nnferry.exporters.openvino.workarounds.support import (
    CPU,
    OLD,
    users_through,
)
from nnferry.exporters.workaround import workaround
from nnferry.ir import Node, ops


@workaround(CPU, "A FakeQuantize with 2 levels crashes unless a binary convolution follows.")
def has_two_levels(op: ops.FakeQuantize, node: Node) -> bool:
    return op.levels <= 2


@workaround(CPU, "A FakeQuantize of 65,536 levels is dropped, with its saturation.")
def has_16_bits(levels: int) -> bool:
    return levels >= 2**16


def _only_rearranges(node: Node) -> bool:
    return isinstance(node.op, ops.Concat) or (node.op.moves_data and not isinstance(node.op, ops.Gather))


@workaround(CPU, "A recurrent sequence does not load with compressed weights.")
def feeds_a_sequence(dequantizer: Node) -> bool:
    return any(isinstance(user.op, ops.Recurrent) for _, user in users_through(dequantizer.output, _only_rearranges))


@workaround(CPU, "A Gather from compressed weights takes any scales for those of rows, and is wrong or crashes.")
def feeds_a_gather(dequantizer: Node) -> bool:
    op, weights = dequantizer.op_as(ops.Dequantize), dequantizer.output
    is_by_row = op.axis == (weights.rank - 1 if op.block else 0)
    tables = (value for value, user in users_through(weights, _only_rearranges) if isinstance(user.op, ops.Gather))
    return op.axis is not None and any(not (is_by_row and table is weights) for table in tables)


@workaround(OLD, "A MatMul reads a scalar scale of its compressed weights as if there were one for each row.")
def parameters_by_row(net: Net, dequantizer: Node, *parameters: Tensor) -> list[Tensor] | None:
    weights = dequantizer.output
    products = [user for user in weights.users if isinstance(user.op, ops.Linear | ops.MatMul)]
    if weights.rank != 2 or not products or not all(x.is_constant for x in dequantizer.inputs):
        return None
    op, (rows, columns) = products[0].op, weights.type.static_shape
    shape = (1, columns) if isinstance(op, ops.MatMul) and not op.transpose_b else (rows, 1)
    return [net.rearranged(part, shape, lambda array: np.broadcast_to(array, shape)) for part in parameters]
