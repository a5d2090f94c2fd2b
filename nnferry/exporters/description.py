"""An IR node in the form of a source node, which is what a target file asks about."""

from __future__ import annotations

import dataclasses

import numpy as np

from nnferry.ir import Node, Op, Source, SourceTensor, Value, ops
from nnferry.ir.queries import is_weight

_DERIVED_ATTRIBUTES = ("depthwise", "last_axis", "spatial")
_WINDOW_FIELDS = tuple(field.name for field in dataclasses.fields(ops.Window))


def attribute_names(kind: type[Op]) -> set[str]:
    """What `described` gives an operator of this class."""
    names = {field.name for field in dataclasses.fields(kind)}
    return names | set(_DERIVED_ATTRIBUTES) | set(_WINDOW_FIELDS if "window" in names else ())


def tensor_of(value: Value) -> SourceTensor:
    """Quantized weights count as constant."""
    stored = value.node.inputs[0] if value.node is not None and is_weight(value) else value
    return SourceTensor(value.name or "", value.type, stored.weights)


def described(node: Node) -> Source:
    """An IR node, with its window's fields as attributes, and without the settings that have no effect."""
    op, attributes = node.op, dict(vars(node.op))
    x = node.inputs[0] if node.inputs else None
    if x is not None and isinstance(op, ops.Filtering | ops.Pool):
        _, channels, sizes = op.layout.split(x.shape)
        attributes |= vars(op.window)
        pads = op.window.explicit_pads(sizes)
        if op.window.rounding is ops.Rounding.CEIL and getattr(op.window.floored(sizes), "pads", None) == pads:
            attributes["rounding"] = ops.Rounding.FLOOR
        if isinstance(op, ops.AveragePool) and pads is not None and not np.any(pads):
            attributes["counts_padding"] = False
        attributes["depthwise"] = isinstance(op, ops.Filtering) and op.groups == channels
    if x is not None and "axis" in attributes:
        attributes["last_axis"] = attributes["axis"] == x.rank - 1
    if x is not None and isinstance(op, ops.Resize):
        layouts = [name for name, axes in (("channels_last", {1, 2}), ("channels_first", {2, 3})) if axes >= {*op.axes}]
        attributes["spatial"] = layouts[0] if layouts and x.rank == 4 else "none"
    inputs, outputs = (tuple(map(tensor_of, values)) for values in (node.inputs, node.outputs))
    return Source(node.label, op.name, attributes=attributes, inputs=inputs, outputs=outputs)
