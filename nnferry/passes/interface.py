"""Changes that the user asks for: the layout of inputs and outputs, and weights stored as float16."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnferry.ir import Builder, DType, Layout, Model, Perm, Value, Weights, ops
from nnferry.ir.graph import replace_uses
from nnferry.ir.types import inverse, permute
from nnferry.passes.layout.tracking import layout_of

# Smaller constants are settings, such as an epsilon, that rounding would harm and that take no room.
_MIN_HALVED = 16


def move_interface(model: Model, layout: Layout) -> None:
    """Transpose to `layout` each input and output that the graph uses in the other one."""

    def change(value: Value) -> Perm | None:
        return layout.other.perm_to(layout, value.rank) if layout_of(value) is layout.other else None

    graph, b = model.graph, Builder()
    input_perms = [change(value) for value in graph.inputs[: len(model.inputs)]]
    output_perms = [change(value) for value in graph.outputs[: len(model.outputs)]]
    for index, perm in enumerate(input_perms):
        if perm is not None:
            old = graph.inputs[index]
            graph.inputs[index] = Value(old.type.with_shape(permute(old.shape, perm)), old.name)
            replace_uses(old, b.transpose(graph.inputs[index], inverse(perm)))
    for index, perm in enumerate(output_perms):
        if perm is not None:
            graph.sink.set_input(index, b.transpose(graph.outputs[index], perm))
    b.discard_unused()
    model.inputs = [replace(port, moved=perm) for port, perm in zip(model.inputs, input_perms)]
    model.outputs = [replace(port, moved=perm) for port, perm in zip(model.outputs, output_perms)]
    if all(layout_of(value) is None for value in (*graph.inputs, *graph.outputs)):
        model.notices.append("no input or output has a channel axis that the graph shows, so none was moved")


def store_as_half(model: Model) -> None:
    """Round the float32 weights to float16, but for those that it cannot hold."""
    too_large = 0
    for value in model.graph.constants():
        weights = value.weights
        if weights is None or weights.dtype is not DType.FLOAT32 or weights.half:
            continue
        is_parameter = any(isinstance(user.op, ops.Affine | ops.FakeQuantize) for user in value.users)
        if is_parameter or np.prod(weights.shape) < _MIN_HALVED:
            continue
        array = weights.array()
        if np.abs(array).max(initial=0, where=np.isfinite(array)) > np.finfo(np.float16).max:
            too_large += 1
        else:
            value.weights = _halved(weights)
            value.type = value.weights.type()
    if too_large:
        model.notices.append(f"{too_large} constant(s) stay float32: their values are too large for float16")


def _halved(weights: Weights) -> Weights:
    return Weights(weights.dtype, weights.shape, lambda: weights.array().astype(np.float16), half=True)


def store_as_float32(model: Model) -> bool:
    """Undo `store_as_half`, but for its rounding. Returns whether any weights were float16."""
    halves = {value: value.weights for value in model.graph.constants() if value.weights and value.weights.half}
    for value, half in halves.items():
        value.weights = Weights(half.dtype, half.shape, half.array)
    return bool(halves)
