"""The layout of inputs and outputs, for `--io-layout`."""

from __future__ import annotations

from dataclasses import replace

from nnferry.ir import Builder, Layout, Model, Perm, Value
from nnferry.ir.graph import replace_uses
from nnferry.ir.types import inverse, permute
from nnferry.passes.layout.tracking import layout_of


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
