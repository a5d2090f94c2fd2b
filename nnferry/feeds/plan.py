"""Which inputs to try beyond the first few, in order of promise, and how many of them a model's size allows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nnferry.feeds.sampling import STYLES, InputSpec, Pattern, Sampler
from nnferry.feeds.sizes import Resizer, Shapes, graph_at
from nnferry.ir import Dim, Graph, Model, Node, ops

# Work is counted in multiply-adds and not timed, so that every machine tries the same inputs.
_BUDGET = 10**10
_ELEMENT, _COMPARED_ELEMENT, _NODE, _CALL = 10, 300, 50_000, 500_000
_INFERRED_NODE = 400_000


class Budget:
    def __init__(self) -> None:
        self.left = _BUDGET

    def spend(self, work: int) -> bool:
        """Whether that much was left."""
        fits = work <= self.left
        self.left -= work * fits
        return fits


def work_of(graph: Graph) -> int:
    """About what it costs to run the graph once and compare its outputs. A size that is not known counts as 1."""
    compared = sum(_known(value.type.size) for value in (*graph.inputs, *graph.outputs))
    return _CALL + _COMPARED_ELEMENT * compared + sum(map(_work_of_node, graph.nodes()))


def _work_of_node(node: Node) -> int:
    results = [value.type for value in node.outputs]
    work = _NODE + _known(node.op.multiply_adds(node.input_types, results))
    work += _ELEMENT * sum(_known(result.size) for result in results)
    return work + _rounds(node) * sum(_work_of_node(inner) for region in node.op.regions for inner in region.nodes())


def _rounds(node: Node) -> int:
    """A loop that fills a tensor runs once for each of its rows. Any other counts once."""
    filled = [y for y in node.op.body.outputs if y.made_by(ops.ScatterND)] if isinstance(node.op, ops.While) else []
    return max([1, *(_known(y.shape[0]) for y in filled if y.rank)])


class Plan:
    """`left_out` says, once `inputs` has ended, what the budget did not allow."""

    def __init__(self, model: Model, sampler: Sampler, usual: InputSpec, others: Sequence[Model] = ()) -> None:
        """`usual` is an input on which the model runs well."""
        self._model, self._sampler, self._usual, self._others = model, sampler, usual, others
        self._budget = Budget()
        self._works: dict[Shapes, int | None] = {}
        self.left_out: list[str] = []

    def inputs(self) -> Iterator[InputSpec]:
        if not self._sampler.made_up:
            return
        yield from self._rows()
        usual, resizer = self._usual, Resizer(self._model, self._sampler.known_sizes, self._usual.shapes)
        kinds = {
            "larger and smaller values": [replace(usual, style=style) for style in reversed(range(STYLES))],
            "zeros": [replace(usual, pattern=Pattern.ZEROS)],
            "small sizes": [replace(usual, shapes=shapes) for shapes in resizer.small()],
            "long axes": [replace(usual, shapes=shapes) for shapes in resizer.long(self._others)],
            "ties": [replace(usual, pattern=Pattern.TIES, seed=seed) for seed in range(2)],
            "remainders of the strides": [replace(usual, shapes=shapes) for shapes in resizer.remainders()],
        }
        tried, refused = set(), {}
        # One of each kind in turn, so that a large model still gets some of every kind.
        for row in itertools.zip_longest(*kinds.values()):
            for kind, spec in zip(kinds, row):
                if spec is None or (work := self._work(spec.shapes)) is None:
                    continue
                if self._budget.spend(work):
                    tried.add(kind)
                    yield spec
                else:
                    refused[kind] = True
        self.left_out += [kind for kind in refused if kind not in tried]

    def _rows(self) -> Iterator[InputSpec]:
        """Every row of each embedding table, or as many as half of the budget allows, evenly spread."""
        tables = {n: domain.rows for n, domain in self._sampler.made_up.items() if domain.rows}
        sizes = {n: max(math.prod(self._usual.shapes[n]), 1) for n in tables}
        if not tables or (work := self._work(self._usual.shapes)) is None:
            return
        needed = max(math.ceil(rows / sizes[n]) for n, rows in tables.items())
        calls = max(min(needed, self._budget.left // 2 // work), 1)
        self._budget.spend(calls * work)
        for n, rows in tables.items():
            if (missed := rows - calls * sizes[n]) > 0:
                self.left_out.append(f'{missed} of the {rows} rows that "{self._model.inputs[n].name}" selects')
        yield replace(self._usual, pattern=Pattern.ROWS, calls=calls)

    def _work(self, shapes: Shapes) -> int | None:
        """None for sizes that the model does not take."""
        if shapes not in self._works:
            if self._works and not self._budget.spend(_INFERRED_NODE * len(self._model.graph.nodes())):
                return _BUDGET
            graph = graph_at(self._model, shapes)
            self._works[shapes] = None if graph is None else work_of(graph)
        return self._works[shapes]


def _known(size: Dim) -> int:
    return size if isinstance(size, int) else 1
