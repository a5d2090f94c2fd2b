"""Arithmetic that has a cheaper form in LiteRT."""

from __future__ import annotations

import numpy as np

from nnferry.exporters.tflite.conditions import F16, F32, I32, U8
from nnferry.ir import Builder, Node, Value, ops
from nnferry.ir.queries import is_half
from nnferry.passes.lowering.arithmetic import pow_as_products
from nnferry.passes.quantization.matrices import with_other_sign
from nnferry.passes.rules import rule


@rule(ops.Pow, description="Pow with a whole exponent as products")
def power_inside_xnnpack(node: Node, b: Builder) -> list[Value] | None:
    return pow_as_products(node, b)


@rule(ops.Cast)
def keep_float32_between_operators(node: Node, b: Builder) -> Value | None:
    """Operators on float16 are computed in float32. Rounding between them is slow, and nobody asked for it."""
    (x,) = node.inputs
    narrowed = x.made_by(ops.Cast)
    if node.output.dtype is not F32 or x.dtype is not F16 or not narrowed or x.node is None:
        return None
    is_asked_for = any(source.op.lower() in ("cast", "castlike", "convert", "convertlike") for source in x.node.sources)
    return narrowed[1][0] if narrowed[1][0].dtype is F32 and x.node.sources and not is_asked_for else None


def _one_hot_positions(x: Value) -> Value | None:
    """The int32 positions, with a last axis of size 1, that x compares with 0, 1, 2..."""
    cast = x.made_by(ops.Cast)
    equal = cast[1][0].made_by(ops.Equal) if cast else None
    if not equal:
        return None
    positions, counted = sorted(equal[1], key=lambda value: value.is_constant)
    if positions.dtype is not I32 or not counted.is_constant or positions.shape != (*x.shape[:-1], 1):
        return None
    numbers = counted.array()
    counts_up = numbers.shape[-1:] == x.shape[-1:] and np.array_equal(numbers.ravel(), np.arange(numbers.shape[-1]))
    return positions if counts_up else None


@rule(ops.Linear, description="a product with one-hot rows as a Gather")
def one_hot_product_as_lookup(node: Node, b: Builder) -> Value | None:
    x, weights, *bias = node.inputs
    positions = _one_hot_positions(x)
    if positions is None or not all(value.is_constant and not is_half(value) for value in (weights, *bias)):
        return None
    rows = weights.array().T
    # A position outside the range has no 1, and takes one of the two rows of zeros.
    table = np.pad(rows, [(1, 1), (0, 0)]) + sum(value.array() for value in bias)
    picks = b.add(b.minimum(b.maximum(b.squeeze(positions, [-1]), -1), len(rows)), 1)
    return b.gather(b.constant(table, F32), picks) if np.isfinite(rows).all() else None


@rule(ops.Dequantize)
def signed_weights_inside_xnnpack(node: Node, b: Builder) -> Value | None:
    """It expands int8 weights with scales by channel once, and leaves a layer on uint8 ones to a slower kernel."""
    is_by_channel = node.op_as(ops.Dequantize).axis is not None
    return with_other_sign(b, node) if is_by_channel and node.inputs[0].dtype is U8 else None
