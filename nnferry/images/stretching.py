"""Frees a graph from the picture size that its constants were written for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from nnferry.errors import UnsupportedError
from nnferry.executor.folding import FoldingBuilder
from nnferry.images.geometry import Trace, resize_factor, trace
from nnferry.images.mirrors import joined_borders_as_pad
from nnferry.images.ports import picture_axes
from nnferry.ir import Builder, Graph, Node, TensorType, Value, ops
from nnferry.ir.copying import copy_graph
from nnferry.ir.graph import remove_unused, replace_uses
from nnferry.passes.engine import rewrite


class _LiteralBuilder(Builder):
    """Keeps a computation of sizes, though its result is known."""

    def simplified(self, node: Node) -> list[Value]:
        return list(node.outputs)

    def scaled_size(self, x: Value, axis: int, factor: Fraction = Fraction(1)) -> Value:
        return self.emit(
            ops.FloorDiv(), self.mul(self.gather(self.shape(x), axis), factor.numerator), factor.denominator
        )


def stretched(graph: Graph, types: Sequence[TensorType]) -> Graph:
    """A copy that follows the height and width of the inputs that `types` changes, which must be pictures."""
    graph = copy_graph(graph, b=FoldingBuilder())
    rewrite(graph, [joined_borders_as_pad])
    changed = [value for value, type in zip(graph.inputs, types) if value.shape != type.shape]
    found = [picture_axes(value) if value.type.is_static and value.rank > 2 else None for value in changed]
    if not all(found):
        raise UnsupportedError("an input that is no picture changes its size")
    stretch(graph, [trace(graph, value, axes[0]) for value, axes in zip(changed, found) if axes])
    return graph


def stretch(graph: Graph, traces: list[Trace]) -> None:
    """Rewrite the graph in place, so that sizes and bounds follow the pictures that `traces` start from.

    At the graph's own size, nothing changes.
    """
    b, pools = _LiteralBuilder(), []
    for node in graph.nodes():
        x = node.inputs[0]
        restoring = next((found for found in traces if node.outputs[0] in found.restored), None)
        found = next((found for found in traces if x in found.placements), None)
        if restoring is not None:
            _restore_sizes(node, restoring, b)
        elif found is None or not all(value.type.is_static for value in node.outputs):
            continue
        elif isinstance(node.op, ops.Reshape):
            _stretch_reshape(node, found, b)
        elif isinstance(node.op, ops.Resize) and len(node.inputs) > 1:
            _set_sizes(node, b.vector([b.scaled_size(x, axis, resize_factor(node, axis)) for axis in node.op.axes]))
        elif isinstance(node.op, ops.Slice):
            _stretch_slice(node, found, b)
        elif isinstance(node.op, ops.Expand) and x.rank == node.output.rank:
            node.set_input(1, b.vector([n if m == 1 else 1 for m, n in zip(x.shape, node.output.type.static_shape)]))
        elif isinstance(node.op, ops.AveragePool | ops.MaxPool):
            pools.append(node)
    for node in pools:
        _stretch_pool(node, b)
    b.discard_unused()


def _set_sizes(node: Node, sizes: Value) -> None:
    if isinstance(node.op, ops.Resize):
        node.op = replace(node.op, scales=None)
    node.set_input(1, sizes)


def _restore_sizes(node: Node, found: Trace, b: _LiteralBuilder) -> None:
    model, shape = found.restored[node.output], node.output.type.static_shape
    sides = zip(found.placements[node.output], found.placements[model])
    sizes = {new.axis: b.scaled_size(model, old.axis) for new, old in sides}
    axes = node.op.axes if isinstance(node.op, ops.Resize) else range(len(shape))
    _set_sizes(node, b.vector([sizes.get(axis, shape[axis]) for axis in axes]))


def _stretch_reshape(node: Node, found: Trace, b: _LiteralBuilder) -> None:
    x, shape = node.inputs[0], node.output.type.static_shape
    sizes: list[int | Value] = list(shape)
    if node.output in found.placements:
        for old, new in zip(found.placements[x], found.placements[node.output]):
            sizes[new.axis] = b.scaled_size(x, old.axis, old.step / new.step)
    else:
        # The picture is flattened, so the axis that holds all of it takes what is left.
        first, last = sorted(reach.axis for reach in found.placements[x])
        outside, through = (math.prod(x.type.static_shape[:axis]) for axis in (first, last + 1))
        for axis in range(len(shape)):
            if math.prod(shape[:axis]) <= outside and math.prod(shape[: axis + 1]) >= through:
                sizes[axis] = -1
    node.set_input(1, b.vector(sizes))


def _stretch_slice(node: Node, found: Trace, b: Builder) -> None:
    """A crop keeps its distance from the far edge."""
    x, stops = node.inputs[0], node.inputs[2].type.integers
    if stops is None or node.output not in found.placements:
        return
    sizes = {reach.axis: x.type.static_shape[reach.axis] for reach in found.placements[x]}
    bounds = [
        stop if axis not in sizes or stop < 0 else ops.END if stop >= sizes[axis] else stop - sizes[axis]
        for axis, stop in zip(node.op_as(ops.Slice).axes, stops)
    ]
    node.set_input(2, b.vector(bounds))


def _stretch_pool(node: Node, b: Builder) -> None:
    """One window over the whole picture is a global pool."""
    op, x = node.op_as(ops.Pool), node.inputs[0]
    sizes = op.layout.split(x.shape)[2]
    if op.window.kernel == sizes and not any(map(any, op.window.explicit_pads(sizes) or ())):
        kind = ops.Reduction.MAX if isinstance(op, ops.MaxPool) else ops.Reduction.MEAN
        replace_uses(node.output, b.reduce(kind, x, op.layout.spatial_axes(x.rank)))
        remove_unused([node])
