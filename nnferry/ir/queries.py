"""Questions about values that rewrites and exporters share."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from nnferry.ir import ops
from nnferry.ir.graph import Node, Value
from nnferry.ir.model import Model
from nnferry.ir.op import Op


def uniform_value(value: Value) -> float | None:
    """The number that every element of a constant equals."""
    if value.weights is None or value.type.size == 0:
        return None
    array = value.array()
    first = array.flat[0]
    return first.item() if array.flat[-1] == first and (array == first).all() else None


def is_filled_with(value: Value, number: float) -> bool:
    """Whether every element is exactly `number`, as the value's type holds it."""
    found = uniform_value(value)
    if found is None:
        return False
    with np.errstate(over="ignore"):
        return bool(found == (value.dtype.numpy.type(number).item() if value.dtype.is_float else number))


def is_clipped_to(value: Value, low: float, high: float) -> bool:
    """Whether a Clip keeps the value within these whole bounds."""
    while value.node is not None and (value.node.op.moves_data or isinstance(value.node.op, ops.Rounder)):
        value = value.node.inputs[0]
    clip = value.made_by(ops.Clip)
    return clip is not None and low <= clip[0].low and clip[0].high <= high


def is_weight(value: Value) -> bool:
    """Whether `value` is a constant, plain or quantized."""
    if dequantized := value.made_by(ops.Dequantize):
        return all(operand.is_constant for operand in dequantized[1])
    return value.is_constant


def is_half(value: Value) -> bool:
    return value.weights is not None and value.weights.half is not None


def gives_no_elements(node: Node) -> bool:
    """Whether each result has a fixed shape, and is empty."""
    return not [y for y in node.outputs if 0 not in y.type.shape or not y.type.is_static]


def situation_of(node: Node) -> Hashable:
    """Equal for nodes that differ only in their weights' values and in which unknowns their sizes are."""
    return node.op, *map(_operand_situation, node.inputs)


def _operand_situation(value: Value) -> Hashable:
    type = value.type
    sizes = type.shape if type.is_static else tuple([size if isinstance(size, int) else None for size in type.shape])
    return type.dtype, sizes, type.contents and type.integers, value.weights is None


def layer_channel_axis(layer: Node) -> int:
    """The channel axis of a convolution's or a fully connected layer's input and result."""
    rank = layer.output.rank
    return layer.op.layout.channel_axis(rank) if isinstance(layer.op, ops.Filtering) else rank - 1


def copied_operands(node: Node) -> Sequence[int]:
    """The operands whose elements the operator only copies; none if it does more."""
    op = node.op
    if op.moves_data or isinstance(op, ops.SpaceToBatch):
        return (0,)
    if isinstance(op, ops.Resize) and op.interpolation is ops.Interpolation.NEAREST and op.crop is None:
        return (0,)
    if isinstance(op, ops.ScatterND | ops.ScatterElements) and op.combine is ops.Combine.REPLACE:
        return (0, 2)
    copied: dict[type[Op], Sequence[int]] = {ops.Pad: (0, 3), ops.Where: (1, 2), ops.Concat: range(len(node.inputs))}
    return copied.get(type(op), ())


def unreadable_operators(model: Model) -> dict[str, str]:
    """The source's operators that could not be imported, with the reason."""
    found = [node.op for node in model.graph.walk() if isinstance(node.op, ops.Opaque)]
    return {op.name: op.reason for op in found if not op.is_consequence}
