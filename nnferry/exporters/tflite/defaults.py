"""The sizes that free dimensions have until the user resizes an input."""

from __future__ import annotations

from nnferry.errors import Error
from nnferry.exporters.tflite.translation import TABLE
from nnferry.ir import Dim, Free, Graph
from nnferry.ir.copying import copy_graph
from nnferry.ir.dims import substitute

_CANDIDATES = (1, 32, 128, 1024)


def default_sizes(graph: Graph) -> dict[Free, Dim]:
    """1 for each, as is usual, unless the model cannot be allocated with that: a window must fit, for example."""
    axes = [(axis, size) for value in graph.inputs for axis, size in enumerate(value.shape) if isinstance(size, Free)]
    batches = {size for axis, size in axes if axis == 0}
    choices: list[dict[Free, Dim]] = [{size: 1 if size in batches else n for _, size in axes} for n in _CANDIDATES]
    if choices[0] == choices[-1]:
        return choices[0]
    return next((sizes for sizes in choices if _runs_with(graph, sizes)), choices[0])


def _runs_with(graph: Graph, sizes: dict[Free, Dim]) -> bool:
    types = [value.type.with_shape(substitute(size, sizes) for size in value.shape) for value in graph.inputs]
    try:
        sized = copy_graph(graph, types)
    except Error:
        return False
    return not any(TABLE.refusal(node) or any(0 in y.shape for y in node.outputs) for node in sized.nodes())
