"""Reads each free size once, where every layer of a transformer would read it again."""

from __future__ import annotations

from nnferry.ir import Builder, Dim, Graph, TensorType, Value, ops
from nnferry.ir.graph import remove_unused, replace_uses


def share_sizes(graph: Graph) -> None:
    """Take a size from the first tensor that it flows from. `merge_common` then joins the reads."""
    origins: dict[tuple[Value, Dim], tuple[Value, int]] = {}
    caches: dict[TensorType, Value] = {}
    for value in graph.inputs:
        # Equal names of sizes are trusted only among the tensors of a cache, which have the same type.
        first = caches.setdefault(value.type, value) if value.rank == 4 else value
        origins.update({(value, size): (first, axis) for axis, size in enumerate(value.shape)})
    for node in graph.nodes():
        for value in node.outputs:
            for axis, size in enumerate(value.shape):
                earlier = (origins[x, size] for x in node.inputs if (x, size) in origins)
                origins.setdefault((value, size), next(earlier, (value, axis)))
        shape = node.inputs[0].made_by(ops.ShapeOf) if isinstance(node.op, ops.Gather) else None
        if shape is None or node.output.rank:
            continue
        (read,) = node.output.type.contents or (None,)
        if read is not None and (origin := origins.get((shape[1][0], read))):
            replace_uses(node.output, Builder(node.sources).dim(*origin))
            remove_unused([node])
