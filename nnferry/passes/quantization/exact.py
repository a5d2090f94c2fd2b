"""The executor's fusion: only layers, and only where no number has to change."""

from __future__ import annotations

from nnferry.ir import Builder, Node, Value, ops
from nnferry.passes.quantization.layers import is_product, stored_weights
from nnferry.passes.quantization.parameters import read_as, stored, written_as
from nnferry.passes.rules import rule


@rule(ops.Quantize)
def fuse_exact_layers(node: Node, b: Builder) -> Value | None:
    """In float, a sum near a tie rounds the other way now and then, and a deep network magnifies that."""
    real = node.inputs[0]
    last, result = real.node if real.sole_user else None, written_as(real)
    if last is None or result is None:
        return None
    is_activated = isinstance(last.op, ops.Relu | ops.Clip) and last.inputs[0].sole_user is not None
    layer = last.inputs[0].node if is_activated else last
    weights = stored_weights(layer) if layer else None
    if layer is None or weights is None or (x := read_as(layer.inputs[0])) is None:
        return None
    operands = [found for value in layer.inputs if (found := stored(value))]
    if len(operands) < len(layer.inputs) or not all(is_product(bias.q, x, weights.q) for bias in operands[2:]):
        return None
    op = ops.Fused(layer.op, tuple(each.q for each in operands), (result,), last.op if is_activated else None)
    return b.emit(op, *(each.integers for each in operands))
