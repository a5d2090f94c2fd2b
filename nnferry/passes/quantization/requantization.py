"""Quantize after Dequantize. int8 and uint8 differ by 128, so going from one to the other loses nothing."""

from __future__ import annotations

from nnferry.ir import Builder, Node, Value, ops
from nnferry.passes.quantization.parameters import dequantize, parameters_of, quantize, retyped, same_steps, stored
from nnferry.passes.rules import rule


@rule(ops.Quantize)
def skip_round_trip(node: Node, b: Builder) -> Value | None:
    """Quantizing to the steps that a value is on gives its integers back, or the same in the other type."""
    found, q = stored(node.inputs[0]), parameters_of(node)
    if found is None or q is None or q.dtype.bits > 16 or not same_steps(found.q, q):
        return None
    if q == found.q:
        return found.integers
    earlier = found.integers.node
    first = parameters_of(earlier, ops.Quantize)
    return quantize(b, earlier.inputs[0], retyped(first, q.dtype)) if earlier and first else None


@rule(ops.Dequantize)
def skip_change_of_type(node: Node, b: Builder) -> Value | None:
    change, q = node.inputs[0].node, parameters_of(node)
    changed = parameters_of(change, ops.Quantize)
    found = stored(change.inputs[0]) if change and changed else None
    if found is None or q is None or changed is None or q.dtype.bits > 16 or not same_steps(found.q, changed):
        return None
    return dequantize(b, found.integers, retyped(q, found.q.dtype))
