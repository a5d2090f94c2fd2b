"""Tries inputs until two models are shown to agree or to differ, or nothing is left to try."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from nnferry.engines.base import EngineUnavailable
from nnferry.engines.isolated import TimeLimitError
from nnferry.errors import Error
from nnferry.feeds.sampling import STYLES, InputSpec
from nnferry.feeds.sizes import Shapes, first_sizes, second_sizes
from nnferry.ir import Array
from nnferry.verify.calls import is_not_finite
from nnferry.verify.layers import Layers
from nnferry.verify.measurement import Difference, measure
from nnferry.verify.pair import Pair
from nnferry.verify.results import SUPPLY_INPUTS, Comparison, TensorError

_MAX_REFUSALS = 40
_RETRIES = 2
_MAX_EXPLAINED = 3
_TIME_BUDGET = 30.0  # seconds, after which no further input is tried just in case it shows more
_QUICK = 1.0  # seconds; if the first model takes less and the second never ends, the second is wrong
_SAFE_STYLES = (2, 4, 6)  # positive numbers, ones and zeros: for a model that fails on the first


class FirstModelFails(Error):
    """The first model runs on none of the inputs that were tried."""


@dataclass(frozen=True)
class _Probe:
    spec: InputSpec
    inputs: list[Array]
    expected: list[Array]
    seconds: float

    @property
    def is_not_finite(self) -> bool:
        return any(map(is_not_finite, self.expected))


class _Mismatch(Exception):
    def __init__(self, probe: _Probe, differences: list[Difference], reason: str | None = None) -> None:
        self.probe, self.differences, self.reason = probe, differences, reason


class Search:
    def __init__(self, pair: Pair) -> None:
        self._pair = pair
        self._deadline = time.monotonic() + _TIME_BUDGET
        self._refusals: list[Error] = []
        self._probes: list[_Probe] = []
        self._has_inner_evidence = False
        self._doubtful: _Mismatch | None = None  # a difference on inputs that may not be valid
        outputs = pair.first.outputs
        self._agreed: list[list[tuple[_Probe, Difference]]] = [[] for _ in outputs]
        # An output that no input's elements reach has been seen whole after one run.
        self._constant = {n for n, value in enumerate(outputs) if pair.is_varying(value)}

    def run(self, with_layers: bool) -> Comparison:
        try:
            self._explore()
        except _Mismatch as mismatch:
            return self._mismatch(mismatch, with_layers)
        result = self._result()
        with suppress(Error):
            result = self._look_inside(result, with_layers)
        if result.status == "verified" and (reason := self._why_unverified(result)):
            return replace(result, status="unverified", reason=reason)
        return result

    def _explore(self) -> None:
        model, sampler = self._pair.first.driven, self._pair.sampler
        first = self._first_that_runs(first_sizes(model, sampler.known_sizes), 0)
        if first is None:
            raise FirstModelFails(self._refusals[0].message if self._refusals else "no size was found that it accepts")
        self._try_styles(first)
        if self._doubtful is not None and not any(self._agreed) and not self._doubtful.probe.is_not_finite:
            raise self._doubtful
        self._refusals.clear()
        good = next((agreed[0][0] for agreed in self._agreed if agreed), first).spec
        if second := self._first_that_runs(second_sizes(model, sampler.known_sizes, good.shapes), good.style):
            self._judge(second)

    def _try_styles(self, first: _Probe) -> None:
        """Judge two inputs of one size, and more while an output has yet to respond to them."""
        is_free = not self._pair.sampler.is_all_given
        not_finite = [first] if first.is_not_finite else []
        if not not_finite:
            self._judge(first)
        for style in range(first.spec.style + 1, STYLES) if is_free else ():
            if len(self._probes) >= 2 and (not self._undecided() or time.monotonic() > self._deadline):
                break
            if probe := self._probe(InputSpec(first.spec.shapes, style)):
                if probe.is_not_finite:
                    not_finite.append(probe)
                elif len(self._probes) < 2 or any(self._may_respond(n, probe) for n in self._undecided()):
                    self._judge(probe)
        if not self._probes:  # every input gives some NaN, so compare what is beside it
            for probe in not_finite[:_MAX_EXPLAINED]:
                self._judge(probe)
        elif len(self._probes) == 1 and is_free:  # only one style is valid
            again = self._probe(replace(self._probes[0].spec, seed=_RETRIES + 1))
            if again is not None:
                self._judge(again)

    def _undecided(self) -> list[int]:
        """The outputs that have been constant so far, but for those that noise or ties keep deciding."""
        return [n for n in self._constant if len(self._probes) - len(self._agreed[n]) < _MAX_EXPLAINED]

    def _may_respond(self, n: int, probe: _Probe) -> bool:
        return not self._agreed[n] or self._responds(n, probe, Difference(0, self._pair.comparators[n].tolerance))

    def _first_that_runs(self, candidates: Iterator[Shapes], style: int) -> _Probe | None:
        may_vary = not self._probes and not self._pair.sampler.is_all_given
        has_integers = not all(value.type.is_float for value in self._pair.first.driven.graph.inputs)
        for shapes in candidates:
            for each in (style, *(_SAFE_STYLES if may_vary and has_integers else ())):
                if probe := self._probe(InputSpec(shapes, each)):
                    return probe
            if len(self._refusals) >= _MAX_REFUSALS or time.monotonic() > self._deadline + _TIME_BUDGET:
                break
        return None

    def _probe(self, spec: InputSpec) -> _Probe | None:
        inputs = self._pair.sampler.make(spec)
        try:
            start = time.monotonic()
            return _Probe(spec, inputs, self._pair.first.run(inputs), time.monotonic() - start)
        except EngineUnavailable:
            raise
        except Error as error:
            self._refusals.append(error)
            return None

    def _judge(self, probe: _Probe) -> None:
        differences = self._measure(probe)
        if any(diff.diverges for diff in differences) and self._is_confirmed(probe, differences):
            raise _Mismatch(probe, differences)
        self._probes.append(probe)
        for n, diff in enumerate(differences):
            if diff.agrees:
                if n in self._constant and self._responds(n, probe, diff):
                    self._constant.remove(n)
                self._agreed[n].append((probe, diff))

    def _measure(self, probe: _Probe) -> list[Difference]:
        try:
            differences = measure(self._pair, probe.inputs, probe.expected)
        except TimeLimitError as error:
            if self._pair.second.weaker or probe.seconds > _QUICK:
                raise
            raise _Mismatch(probe, [], error.message) from error
        except EngineUnavailable:
            raise
        except Error as error:
            mismatch = _Mismatch(probe, [], error.message)
            if self._pair.unstable(probe.inputs) is not None:
                raise mismatch from error
            self._doubtful = self._doubtful or mismatch
            return [Difference(np.inf, 0, is_explained=True) for _ in probe.expected]
        if any(diff.is_undefined for diff in differences):
            plain = [replace(diff, is_explained=False) for diff in differences]
            self._doubtful = self._doubtful or _Mismatch(probe, plain)
        return differences

    def _is_confirmed(self, probe: _Probe, differences: list[Difference]) -> bool:
        """Where chance has a part, a difference must show again on other inputs of the same kind."""
        pair = self._pair
        wrong = [n for n, diff in enumerate(differences) if diff.diverges]
        involves_chance = all(
            pair.comparators[n].is_quantized or pair.first.outputs[n] in pair.flow.decided for n in wrong
        )
        if not involves_chance or pair.sampler.is_all_given:
            return True
        retries = (self._probe(replace(probe.spec, seed=seed + 1)) for seed in range(_RETRIES))
        return any(retry is None or any(r.diverges for r in self._measure(retry)) for retry in retries)

    def _responds(self, n: int, probe: _Probe, diff: Difference) -> bool:
        """Whether the output follows the input by well over the error that is allowed."""
        array, comparator = probe.expected[n], self._pair.comparators[n]
        if self._pair.sampler.is_all_given:
            finite = array[np.isfinite(array)]
            return bool(finite.size and (array[0].size == 1 or (finite != finite[0]).any()))
        for earlier, its in self._agreed[n]:
            if earlier.spec.shapes != probe.spec.shapes:
                continue
            other = earlier.expected[n]
            if other.shape != array.shape:
                return True
            masks = [each.ignored for each in (diff, its) if each.ignored is not None]
            ignored = np.logical_or.reduce([np.isnan(array), np.isnan(other), *masks])
            response = max(comparator.error(array, other, ignored), comparator.error(other, array, ignored))
            if comparator.responds(response, max(diff.allowance, its.allowance), max(diff.error, its.error)):
                return True
        return False

    def _result(self) -> Comparison:
        worst = [
            None if n in self._constant else max((r for _, r in agreed), key=lambda r: r.error, default=None)
            for n, agreed in enumerate(self._agreed)
        ]
        return self._comparison(self._probes, worst)

    def _comparison(self, probes: list[_Probe], differences: list[Difference | None]) -> Comparison:
        pair = self._pair
        outputs = [
            TensorError(
                port.name,
                pair.second.model.outputs[link.position].name if link else "",
                diff.error if diff else None,
                diff.allowance if diff else comparator.tolerance,
            )
            for port, link, diff, comparator in zip(
                pair.first.model.outputs, pair.bridge.outputs, differences, pair.comparators
            )
        ]
        names = [port.name for port in pair.first.driven.inputs]
        sizes = [dict(zip(names, map(list, shapes))) for shapes in dict.fromkeys(p.spec.shapes for p in probes)]
        engines = pair.first.title, pair.second.title
        return Comparison("verified", engines, runs=len(probes), sizes=sizes, outputs=outputs)

    def _output_names(self, positions: list[int]) -> list[str]:
        model = self._pair.first.model
        return [name for n in positions for name in (*model.outputs[n].names, model.graph.outputs[n].name or "")]

    def _look_inside(self, result: Comparison, with_layers: bool) -> Comparison:
        constant = [n for n in sorted(self._constant) if self._pair.bridge.outputs[n]]
        if not with_layers and not (constant and len(self._probes) > 1):
            return result
        # The verdict rests on these tensors, and a file may use a name for something else.
        layers = Layers(self._pair, self._probes[0].inputs, trusts_names=False)
        found = (
            layers.before_saturation(self._output_names(constant), self._probes[1].inputs) if self._probes[1:] else []
        )
        margin = 2 if self._pair.is_quantized else 1
        if wrong := [tensor.name for tensor in found if (tensor.error or 0) > margin * tensor.tolerance]:
            result = replace(result, status="mismatch", divergence=layers.divergence(wrong))
        elif any(tensor.diverges for tensor in found):
            found = []
        self._has_inner_evidence = bool(found)
        return replace(result, layers=list(layers.errors.values()) if with_layers else found)

    def _mismatch(self, mismatch: _Mismatch, with_layers: bool) -> Comparison:
        probe, differences = mismatch.probe, mismatch.differences
        result = self._comparison([probe], [None if diff.is_explained else diff for diff in differences])
        wrong = [n for n, diff in enumerate(differences) if diff.diverges]
        result = replace(result, status="mismatch", reason=mismatch.reason)
        with suppress(Error):
            if wrong:
                result = replace(result, reason=self._other_shape(probe, wrong))
                layers = Layers(self._pair, probe.inputs, trusts_names=not self._pair.settings.is_foreign)
                errors = list(layers.errors.values()) if with_layers else []
                result = replace(result, layers=errors, divergence=layers.divergence(self._output_names(wrong)))
        return result

    def _other_shape(self, probe: _Probe, wrong: list[int]) -> str | None:
        actual = self._pair.actual(probe.inputs, probe.expected)
        for n in wrong:
            if (array := actual[n]) is not None and array.shape != probe.expected[n].shape:
                name, wanted = self._pair.first.model.outputs[n].name, list(probe.expected[n].shape[1:])
                return f'"{name}" has the shape {list(array.shape[1:])}, not {wanted}'
        return None

    def _why_unverified(self, result: Comparison) -> str | None:
        pair = self._pair
        paired = {link.position for link in pair.bridge.outputs if link}
        alone = [port for port, link in zip(pair.first.model.outputs, pair.bridge.outputs) if link is None]
        if alone := alone or [port for n, port in enumerate(pair.second.model.outputs) if n not in paired]:
            return f'the output "{alone[0].name}" has no partner in the other model'
        varying = [n for n, value in enumerate(pair.first.outputs) if pair.is_varying(value)]
        evidence = [result.outputs[n].error for n in varying] or [output.error for output in result.outputs]
        if self._has_inner_evidence or any(error is not None for error in evidence):
            return None
        inputs = "the given inputs" if pair.sampler.is_all_given else "every input that was tried"
        is_steady = all(len(agreed) == len(self._probes) for agreed in self._agreed)
        what = "the outputs are constant or NaN" if is_steady else "ties, noise or NaN decide the outputs"
        return f"{what} on {inputs}; {SUPPLY_INPUTS}"
