"""Compares models that draw random numbers. The first one draws, and both files are cut there and given its numbers."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from nnferry.engines.base import EngineError, EngineUnavailable
from nnferry.errors import Error
from nnferry.feeds.plan import Budget, work_of
from nnferry.feeds.sampling import InputSpec, Sampler
from nnferry.feeds.sizes import first_sizes, graph_at
from nnferry.ir import Array, Dim, Model
from nnferry.ir.types import differ
from nnferry.verify.bridge import Bridge
from nnferry.verify.calls import is_not_finite
from nnferry.verify.distribution import difference, is_frozen
from nnferry.verify.draws import Draw, draws_of, named_results, random_nodes, with_noise_as_inputs
from nnferry.verify.pair import Pair, Settings
from nnferry.verify.results import Comparison
from nnferry.verify.side import MemorySide, Side
from nnferry.verify.stages import Verdict

_SAMPLED_INPUTS, _MAX_CALLS, _UNCUT_CALLS, _MAX_ELEMENTS = 2, 1000, 64, 2**20
# Their runtimes seed them anew in each call, so that samples repeat. Our executor says what they should draw.
_BADLY_DRAWN = {("openvino", "Multinomial"), ("onnx", "Dropout")}


class _FedSide(Side):
    """A side whose random tensors are further inputs, and whose random nodes' operands are further outputs."""

    def __init__(self, side: Side, draws: Sequence[Draw], twins: Mapping[str, str]) -> None:
        """`twins` has this file's name for each tensor of the first model's `draws`."""
        self.side = side
        self.noise = {name: twins[name] for draw in draws for name in draw.results}
        given = {port.name for port in side.model.outputs}
        self._operands = {f"{name}/operand" if name in given else name: twins[name] for name in _operands(draws)}
        super().__init__(self._fed(side.model), side.path, side.format, side.import_options)
        self.weaker = side.weaker

    def _fed(self, model: Model) -> Model:
        return with_noise_as_inputs(model, self.noise, self._operands)

    @cached_property
    def imported(self) -> Model:
        return self._fed(self.side.imported)

    @cached_property
    def _names(self) -> dict[str, str]:
        """What the file calls each of these tensors."""
        values = named_results(self.side.imported)
        return {name: values[name].name or name for name in (*self.noise.values(), *self._operands.values())}

    @property
    def title(self) -> str:
        return self.side.title

    def close(self) -> None:
        self.side.close()

    def run(self, inputs: Sequence[Array], plain: bool = False) -> list[Array]:
        return self.run_cut(inputs, (), None, plain)[0]

    def run_inside(
        self, inputs: Sequence[Array], names: Sequence[str], fed: Mapping[str, Array] | None = None, plain: bool = True
    ) -> tuple[list[Array], dict[str, Array]]:
        return self.run_cut(inputs, names, fed, plain)

    def run_cut(
        self, inputs: Sequence[Array], names: Sequence[str], fed: Mapping[str, Array] | None, plain: bool
    ) -> tuple[list[Array], dict[str, Array]]:
        return self.run_with(self.entering(list(inputs)), names, fed, plain)

    def run_with(
        self, inputs: Sequence[Array], names: Sequence[str], fed: Mapping[str, Array] | None, plain: bool
    ) -> tuple[list[Array], dict[str, Array]]:
        """`inputs` end with the noise, or else the model draws its own. The tensors include what it drew itself."""
        count = len(self.side.inputs)
        noise = {self._names[name]: array for name, array in zip(self.noise.values(), inputs[count:])}
        shown = list(dict.fromkeys([*self._names.values(), *names]))
        outputs, tensors = self.side.run_cut(inputs[:count], shown, {**noise, **(fed or {})}, plain)
        if missing := set(self._names.values()) - tensors.keys():
            raise EngineUnavailable(f'{self.title} does not show the tensor "{min(missing)}"')
        for name, array in noise.items():
            if (own := tensors[name].shape) != array.shape:
                raise EngineError(f'the noise "{name}" has the shape {list(own[1:])}, not {list(array.shape[1:])}')
        outputs += [tensors[self._names[name]] for name in self._operands.values()]
        given = dict(zip(self.inputs[count:], inputs[count:]))
        drawn = {name: tensors[self._names[twin]] for name, twin in self.noise.items()}
        return [given.get(value, array) for value, array in zip(self.outputs, outputs)], tensors | drawn


class _DrawingSide(_FedSide):
    """The first model. It draws once for each set of inputs, and is given those numbers from then on."""

    def __init__(self, side: Side, draws: Sequence[Draw]) -> None:
        super().__init__(side, draws, {name: name for name in _tensors(draws)})
        self.tried: list[list[Array]] = []  # the first few inputs on which it ran well
        self._drawn: dict[bytes, list[Array]] = {}  # the inputs with their noise

    @property
    def driven(self) -> Model:
        return self.side.model

    def run(self, inputs: Sequence[Array], plain: bool = False) -> list[Array]:
        if _key(inputs) in self._drawn:
            return super().run(inputs, plain)
        outputs, tensors = self.run_with(inputs, (), None, plain)
        entering = [*inputs, *(tensors[name] for name in self.noise)]
        if len(set(map(len, entering))) > 1:  # of noise whose shape changes, only the last call's is at hand
            if self.model.states:
                raise EngineUnavailable("the noise changes its shape from call to call")
            entering, outputs = ([array[-1:] for array in arrays] for arrays in (entering, outputs))
        self._drawn[_key(inputs)] = entering
        if len(self.tried) < _SAMPLED_INPUTS and not any(map(is_not_finite, outputs)):
            self.tried.append(list(inputs))
        return outputs

    def entering(self, inputs: list[Array]) -> list[Array]:
        if _key(inputs) not in self._drawn:
            self.run(inputs)
        return self._drawn[_key(inputs)]


def _key(inputs: Sequence[Array]) -> bytes:
    return b"".join(hashlib.sha256(str(x.shape).encode() + x.tobytes()).digest() for x in inputs)


def _operands(draws: Sequence[Draw]) -> list[str]:
    noise = {name for draw in draws for name in draw.results}
    return list(dict.fromkeys(name for draw in draws for name in draw.operands if name not in noise))


def _tensors(draws: Sequence[Draw]) -> list[str]:
    return [name for draw in draws for name in (*draw.results, *draw.operands)]


def with_same_noise(first: Side, second: Side, settings: Settings, compare: Callable[[Pair], Verdict]) -> Verdict:
    """What `compare` finds on the same noise, and then whether both draw it from the same distributions."""
    draws = draws_of(first.model)
    by_name = _twins_by_name(draws, first, second)
    twins = by_name or (_twins_in_order(draws, second) if settings.is_foreign else {})
    if why := _obstacle(draws, first, second, twins):
        return _without_comparing(first, second, settings, why)
    sides = _DrawingSide(first, draws), _FedSide(second, draws, twins)
    if left := [*random_nodes(sides[0].model), *random_nodes(sides[1].model)]:
        return _without_comparing(first, second, settings, f'the noise of "{left[0].label}" cannot be replaced')
    pair = Pair(*sides, settings)
    verdict = compare(pair)
    if verdict.comparison.status != "mismatch":
        verdict = _with_distributions(verdict, pair, *sides, draws)
    if verdict.comparison.status == "mismatch" and not by_name:
        reason = "the models differ, but their random nodes have other names, and may not stand for each other"
        return Verdict(replace(verdict.comparison, status="unverified", reason=reason))
    return verdict


def _twins_by_name(draws: Sequence[Draw], first: Side, second: Side) -> dict[str, str]:
    """A tensor that is an output may go by that name alone."""
    ours, theirs = named_results(first.model), [named_results(model) for model in (second.model, second.imported)]
    twins = {}
    for name in _tensors(draws):
        names = (other for other, value in ours.items() if value is ours.get(name))
        for other in names:
            shapes = [values[other].shape for values in theirs if other in values]
            if len(shapes) == 2 and all(_fits(ours[name].shape, shape) for shape in shapes):
                twins[name] = other
    return twins if twins.keys() == set(_tensors(draws)) else {}


def _fits(shape: Sequence[Dim], other: Sequence[Dim]) -> bool:
    return len(shape) == len(other) and not any(map(differ, shape, other))


def _twins_in_order(draws: Sequence[Draw], second: Side) -> dict[str, str]:
    others = draws_of(second.model)
    kinds = [[(type(d.node.op), len(d.results), len(d.operands)) for d in each] for each in (draws, others)]
    return dict(zip(_tensors(draws), _tensors(others))) if kinds[0] == kinds[1] else {}


def _obstacle(draws: Sequence[Draw], first: Side, second: Side, twins: Mapping[str, str]) -> str | None:
    outermost = {draw.node for draw in draws}
    if inner := [node for node in random_nodes(first.model) if node not in outermost]:
        return f'"{inner[0].label}" draws its noise inside a loop or a branch'
    if first.driven is not first.model:
        return "a part of a model cannot be given its noise"
    if not second.can_cut:
        return f"{second.title} cannot be given noise"
    sides = ((twins.keys(), first.model), (twins.values(), second.model))
    if not twins or not all(set(names) <= named_results(model).keys() for names, model in sides):
        return f'the noise of "{draws[0].node.label}" has no tensor in both files'
    return None


def _without_comparing(first: Side, second: Side, settings: Settings, why: str) -> Verdict:
    """All that the files themselves can show is that the second runs where the first does."""
    comparison = Comparison("unverified", (first.title, second.title), why)
    sampler, bridge = Sampler(first.driven, settings.given), Bridge(first, second, settings.is_foreign)
    try:
        inputs = sampler.make(InputSpec(next(first_sizes(first.driven, sampler.known_sizes)), style=2))
        first.run(inputs)
    except (Error, StopIteration):
        return Verdict(comparison, has_own_noise=True)
    try:
        second.run(bridge.forward(first.entering(inputs)))
    except EngineUnavailable:
        raise
    except Error as error:
        return Verdict(replace(comparison, status="mismatch", reason=error.message), inputs)
    return Verdict(comparison, has_own_noise=True)


def _with_distributions(
    verdict: Verdict, pair: Pair, first: _DrawingSide, second: _FedSide, draws: Sequence[Draw]
) -> Verdict:
    """Both are called many times on the same inputs and the same noise, and show what they would have drawn."""
    reference: _FedSide = first
    if any((first.format, source.op) in _BADLY_DRAWN for draw in draws for source in draw.node.sources):
        reference = _DrawingSide(MemorySide(first.side.model), draws)
    counts = dict.fromkeys(first.noise, 0)
    for inputs in first.tried:
        entering = first.entering(inputs)
        calls = _call_count(first.driven, inputs, [*entering, *first.run_with(entering, (), None, False)[0]])
        ours, theirs = _repeated(entering, calls), _repeated(pair.second_inputs(inputs), calls)
        expected, actual = reference.run_with(ours, (), None, False)[1], second.run_with(theirs, (), None, False)[1]
        if reason := difference(draws, expected, actual) or _frozen_output(pair, first, second, inputs, calls):
            return Verdict(replace(verdict.comparison, status="mismatch", reason=reason))
        counts = {name: count + expected[name].size for name, count in counts.items()}
    if not first.tried:
        reason = "no input gave finite outputs, on which to compare the distribution of the noise"
        return Verdict(replace(verdict.comparison, status="unverified", reason=verdict.comparison.reason or reason))
    return replace(verdict, comparison=replace(verdict.comparison, noise_samples=min(counts.values())))


def _frozen_output(pair: Pair, first: _FedSide, second: _FedSide, inputs: list[Array], calls: int) -> str | None:
    """The cut hides what a runtime's optimizer makes of the nodes after a random one."""
    calls, links = min(calls, _UNCUT_CALLS), pair.bridge.outputs
    expected = first.side.run(_repeated(inputs, calls))
    try:
        actual = second.side.run(_repeated(pair.second_inputs(inputs)[: len(inputs)], calls))
    except EngineUnavailable:
        raise
    except Error as error:
        return error.message
    for port, array, link in zip(first.side.model.outputs, expected, links):
        if link and link.position < len(actual) and is_frozen(array, actual[link.position]):
            return f'"{port.name}" is the same in every call, and does not follow the noise'
    return None


def _repeated(arrays: Sequence[Array], calls: int) -> list[Array]:
    return [np.broadcast_to(x[:1], (calls, *x.shape[1:])) for x in arrays]


def _call_count(model: Model, inputs: Sequence[Array], arrays: Sequence[Array]) -> int:
    work = work_of(graph_at(model, tuple(x.shape[1:] for x in inputs)) or model.graph)
    elements = 1 + sum(array[0].size for array in arrays)
    return max(min(_MAX_CALLS, Budget().left // (_SAMPLED_INPUTS * work), _MAX_ELEMENTS // elements), 2)
