"""Compares models that draw random numbers. The first one draws, and both files are cut there and given its numbers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nnferry.engines.base import EngineUnavailable
from nnferry.errors import Error
from nnferry.feeds.plan import Budget, work_of
from nnferry.feeds.sampling import InputSpec, Sampler
from nnferry.feeds.sizes import first_sizes, graph_at
from nnferry.ir import Array, Dim, Model
from nnferry.ir.types import differ
from nnferry.verify.bridge import Bridge
from nnferry.verify.distribution import difference, is_frozen
from nnferry.verify.draws import Draw, draws_of, named_results, random_nodes
from nnferry.verify.fed_sides import SAMPLED_INPUTS, DrawingSide, FedSide, tensors_of
from nnferry.verify.pair import Pair, Settings
from nnferry.verify.results import Comparison
from nnferry.verify.side import MemorySide, Side
from nnferry.verify.stages import Verdict

_MAX_CALLS, _UNCUT_CALLS, _MAX_ELEMENTS = 1000, 64, 2**20
# Their runtimes seed them anew in each call, so that samples repeat. Our executor says what they should draw.
_BADLY_DRAWN = {("openvino", "Multinomial"), ("onnx", "Dropout")}


def with_same_noise(first: Side, second: Side, settings: Settings, compare: Callable[[Pair], Verdict]) -> Verdict:
    """What `compare` finds on the same noise, and then whether both draw it from the same distributions."""
    draws = draws_of(first.model)
    by_name = _matches_by_name(draws, first, second)
    matches = by_name or (_matches_in_order(draws, second) if settings.is_foreign else {})
    if why := _obstacle(draws, first, second, matches):
        return _without_comparing(first, second, settings, why)
    sides = DrawingSide(first, draws), FedSide(second, draws, matches)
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


def _matches_by_name(draws: Sequence[Draw], first: Side, second: Side) -> dict[str, str]:
    """A tensor that is an output may go by that name alone."""
    ours, theirs = named_results(first.model), [named_results(model) for model in (second.model, second.imported)]
    matches = {}
    for name in tensors_of(draws):
        names = (other for other, value in ours.items() if value is ours.get(name))
        for other in names:
            shapes = [values[other].shape for values in theirs if other in values]
            if len(shapes) == 2 and all(_fits(ours[name].shape, shape) for shape in shapes):
                matches[name] = other
    return matches if matches.keys() == set(tensors_of(draws)) else {}


def _fits(shape: Sequence[Dim], other: Sequence[Dim]) -> bool:
    return len(shape) == len(other) and not any(map(differ, shape, other))


def _matches_in_order(draws: Sequence[Draw], second: Side) -> dict[str, str]:
    others = draws_of(second.model)
    kinds = [[(type(d.node.op), len(d.results), len(d.operands)) for d in each] for each in (draws, others)]
    return dict(zip(tensors_of(draws), tensors_of(others))) if kinds[0] == kinds[1] else {}


def _obstacle(draws: Sequence[Draw], first: Side, second: Side, matches: Mapping[str, str]) -> str | None:
    outermost = {draw.node for draw in draws}
    if inner := [node for node in random_nodes(first.model) if node not in outermost]:
        return f'"{inner[0].label}" draws its noise inside a loop or a branch'
    if first.driven is not first.model:
        return "a part of a model cannot be given its noise"
    if not second.can_cut:
        return f"{second.title} cannot be given noise"
    sides = ((matches.keys(), first.model), (matches.values(), second.model))
    if not matches or not all(set(names) <= named_results(model).keys() for names, model in sides):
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
    verdict: Verdict, pair: Pair, first: DrawingSide, second: FedSide, draws: Sequence[Draw]
) -> Verdict:
    """Both are called many times on the same inputs and the same noise, and show what they would have drawn."""
    reference: FedSide = first
    if any((first.format, source.op) in _BADLY_DRAWN for draw in draws for source in draw.node.sources):
        reference = DrawingSide(MemorySide(first.side.model), draws)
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


def _frozen_output(pair: Pair, first: FedSide, second: FedSide, inputs: list[Array], calls: int) -> str | None:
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
    return max(min(_MAX_CALLS, Budget().left // (SAMPLED_INPUTS * work), _MAX_ELEMENTS // elements), 2)
