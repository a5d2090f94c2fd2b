"""Rewrites an operator on stored integers as one on the real numbers that they stand for."""

from __future__ import annotations

from nnferry.ir import Builder, Node, Value, ops
from nnferry.passes.quantization.parameters import dequantize, parameters_of, quantize
from nnferry.passes.quantization.selection import selected_operands


def lifted(node: Node, b: Builder) -> list[Value] | None:
    """A selection among Quantize's results, between Dequantize and Quantize."""
    indices = selected_operands(node)
    # These bring in the integer 0, which is not the real one.
    if not indices or isinstance(node.op, ops.Relu | ops.SpaceToBatch) or not node.outputs[0].dtype.is_integer:
        return None
    found = {parameters_of(node.inputs[n].node, ops.Quantize) for n in indices if not node.inputs[n].is_constant}
    q = found.pop() if len(found) == 1 else None
    if q is None or q.axis is not None or q.dtype.bits > 16:
        return None
    operands = [dequantize(b, value, q) if n in indices else value for n, value in enumerate(node.inputs)]
    return [quantize(b, result, q) for result in b.emit_all(node.op, *operands)]
