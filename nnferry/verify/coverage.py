"""Which branches, loop bodies and bounds the inputs reach, as our executor sees it, and inputs that reach more."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from nnferry.errors import Error
from nnferry.feeds.plan import Budget, work_of
from nnferry.feeds.sampling import InputSpec
from nnferry.ir import Array, Graph, Model, Node, Value, ops
from nnferry.ir.queries import uniform_value
from nnferry.support.records import frozen
from nnferry.verify.flow import Flow
from nnferry.verify.pair import Pair
from nnferry.verify.watching import EndlessLoop, run_watched

_SLOWER = 4  # the executor, against a runtime
_LARGE = 2 * 10**8  # the work of a model that is not run again and again
_CENTRED, _POSITIVE = 0, 2  # styles
_GAINS = (1e2, 1e4, 1e6, 1e8, 1e-4)
_FAR = 1e9  # a bound beyond this stands for none


@frozen
class Region:
    """A branch or a loop's body."""

    node: Node
    index: int

    @property
    def graph(self) -> Graph:
        return self.node.op.regions[self.index]

    def __str__(self) -> str:
        what = ("then branch", "else branch")[self.index] if isinstance(self.node.op, ops.If) else "body"
        return f'the {what} of "{self.node.label}"'


def regions_of(model: Model) -> list[Region]:
    nodes = (node for node in model.graph.walk() if node.op.regions)
    return [Region(node, index) for node in nodes for index in ((0, 1) if isinstance(node.op, ops.If) else (1,))]


class _Watch:
    """What is left to reach in one model."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.regions = {
            value: region
            for region in regions_of(model)
            for value in [*region.graph.inputs, *(y for node in region.graph.nodes() for y in node.outputs)][:1]
        }
        # For each value, the numbers that it has yet to be above (1) or below (-1), with the node that has them.
        self.bounds: dict[Value, list[tuple[Node, float, int]]] = defaultdict(list)
        flow = Flow(model)
        for node in model.graph.nodes():
            for value, bound, side in _bounds(node):
                if (
                    value in flow.varying
                    and value.type.is_float
                    and value not in flow.quantized
                    and 0 < abs(bound) < _FAR
                ):
                    self.bounds[value].append((node, bound, side))

    @property
    def count(self) -> int:
        return len(self.regions) + sum(map(len, self.bounds.values()))

    def see(self, value: Value, array: Array) -> None:
        self.regions.pop(value, None)
        if self.bounds.get(value) and array.size:
            ends = {1: array.max(), -1: array.min()}
            self.bounds[value] = [each for each in self.bounds[value] if not each[2] * (ends[each[2]] - each[1]) >= 0]


def _bounds(node: Node) -> Iterator[tuple[Value, float, int]]:
    op = node.op
    if isinstance(op, ops.Clip):
        yield from ((node.inputs[0], op.low, -1), (node.inputs[0], op.high, 1))
    elif isinstance(op, ops.Min | ops.Max | ops.Less | ops.LessEqual | ops.Greater | ops.GreaterEqual):
        sides = (1,) if isinstance(op, ops.Min) else (-1,) if isinstance(op, ops.Max) else (1, -1)
        for value, other in (node.inputs, node.inputs[::-1]):
            if (bound := uniform_value(other)) is not None and math.isfinite(bound):
                yield from ((value, bound, side) for side in sides)


class Coverage:
    def __init__(self, pair: Pair) -> None:
        self._pair, self._budget = pair, Budget()
        self._seen: dict[InputSpec, bool] = {}
        self._has_loops = any(isinstance(node.op, ops.While) for node in pair.first.model.graph.walk())
        self._was_watched = False

    @cached_property
    def _watches(self) -> list[_Watch]:
        """A foreign model may have a bound or a branch that the first has not."""
        pair = self._pair
        return [_Watch(side.model) for side in (pair.first, pair.second)[: 1 + pair.settings.is_foreign]]

    @cached_property
    def _work(self) -> int:
        return work_of(self._pair.first.model.graph)

    @property
    def is_large(self) -> bool:
        return self._work > _LARGE

    def ends(self, spec: InputSpec) -> bool:
        """False for an input on which a loop may go on for ever, as one that waits for zeros to grow would."""
        return not self._has_loops or self._watch(spec)

    def further_inputs(self, compared: Sequence[InputSpec]) -> Iterator[InputSpec]:
        """Inputs of other magnitudes that reach something that those compared so far did not."""
        usual = compared[0]
        if self.is_large and not any(watch.regions for watch in self._watches):
            return
        gains = [
            (style, sign * gain) for gain in _GAINS for style, sign in ((_CENTRED, 1), (_POSITIVE, 1), (_POSITIVE, -1))
        ]
        alike = [spec for spec in compared if spec.shapes == usual.shapes and spec.calls == 1]
        others = [spec for spec in compared if spec.shapes != usual.shapes]
        for spec in [
            *alike,
            *others[:1],
            *(replace(usual, style=style, gain=gain) for style, gain in gains),
            *others[1:],
        ]:
            before = sum(watch.count for watch in self._watches)
            if not before or (self._seen and not self._budget.spend(_SLOWER * self._work * len(self._watches))):
                return
            if self._watch(spec) and sum(watch.count for watch in self._watches) < before:
                yield spec

    def unreached_regions(self, side: int = 0) -> list[Region]:
        """Those of the first or second model that lie in no other such region."""
        regions = list(self._watches[side].regions.values())
        nested = {node for region in regions for node in region.graph.walk()}
        return [region for region in regions if region.node not in nested]

    def unreached_bounds(self) -> list[str]:
        nodes = (node for watch in self._watches for bounds in watch.bounds.values() for node, _, _ in bounds)
        labels = list(dict.fromkeys(node.label for node in nodes)) if self._was_watched else []
        more = f" and {len(labels) - 1} more" if labels[1:] else ""
        return [f'a bound of "{label}"{more}' for label in labels[:1]]

    def _watch(self, spec: InputSpec) -> bool:
        if spec not in self._seen:
            pair, self._seen[spec] = self._pair, True
            inputs = pair.sampler.make(spec)
            for watch, convert in zip(self._watches, (pair.first.entering, pair.second_inputs)):
                with suppress(Error):
                    try:
                        run_watched(watch.model, convert(inputs), watch.see)
                        self._was_watched = True
                    except EndlessLoop:
                        self._seen[spec] = False
        return self._seen[spec]
