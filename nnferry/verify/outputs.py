"""The first stage: both models run whole on many inputs, and their outputs are compared."""

from __future__ import annotations

import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from nnferry.engines.base import EngineUnavailable
from nnferry.engines.isolated import TimeLimitError
from nnferry.errors import Error
from nnferry.feeds.plan import Plan
from nnferry.feeds.sampling import STYLES, InputSpec
from nnferry.feeds.sizes import Shapes, first_sizes, second_sizes
from nnferry.ir import Array, ops
from nnferry.support.records import frozen
from nnferry.verify.calls import is_not_finite
from nnferry.verify.coverage import Coverage
from nnferry.verify.judgement import Judgement, Outcome, Trial, judge
from nnferry.verify.noise import InvalidInput, Noise
from nnferry.verify.pair import Pair

_MAX_REFUSALS = 40
_SEARCH_TIME = 60.0  # seconds, to find sizes at which the first model runs
_QUICK = 1.0  # seconds; if the first model takes less and the second never ends, the second is wrong
_SAFE_STYLES = (2, 4, 6)  # positive numbers, ones and zeros: for a model that fails on the first
_MAX_UNJUDGED = 2  # inputs that noise decides, after which an output is left to the layers
# On an input that the first model would refuse, these may never end, or overwrite the runtime's memory.
_NEED_VALID_INPUTS = (ops.While, ops.ScatterElements, ops.ScatterND)


class FirstModelFails(Error):
    """The first model runs on none of the inputs that were tried."""


class Mismatch(Exception):
    """`judgements` are by the position of the output. Without them, `reason` says what went wrong."""

    def __init__(self, spec: InputSpec, judgements: dict[int, Judgement], reason: str | None = None) -> None:
        self.spec, self.judgements, self.reason = spec, judgements, reason


@frozen
class _Probe:
    spec: InputSpec
    inputs: list[Array]
    expected: list[Array]
    seconds: float
    second: Future[list[Array]] | None  # what the second model gave, if it ran at the same time

    @property
    def is_finite(self) -> bool:
        return not any(map(is_not_finite, self.expected))


@dataclass
class Evidence:
    """What the inputs have shown of one output."""

    responds: bool  # it agreed on two inputs on which it has plainly different values
    is_left_to_layers: bool
    judgements: dict[InputSpec, Judgement] = field(default_factory=dict)
    moves: bool = False  # it has plainly different values on two inputs, whether it agreed on them or not
    seen: Array | None = None  # its value on the first input on which it agreed

    def having(self, outcome: Outcome) -> dict[InputSpec, Judgement]:
        return {spec: found for spec, found in self.judgements.items() if found.outcome is outcome}

    @property
    def is_enough(self) -> bool:
        is_open = self.is_left_to_layers or self.having(Outcome.IN_DOUBT)
        return self.responds and bool(self.having(Outcome.AGREES)) and not is_open

    @property
    def is_mostly_enough(self) -> bool:
        """Where no layers can settle the inputs in doubt, these count for nothing."""
        return self.responds and len(self.having(Outcome.AGREES)) > len(self.having(Outcome.IN_DOUBT))


class Outputs:
    """`run` raises Mismatch, or leaves the evidence. `specs` are the inputs compared, the usual ones first."""

    def __init__(self, pair: Pair) -> None:
        self._pair = pair
        self.coverage = Coverage(pair)
        self.specs: list[InputSpec] = []
        self.left_out: list[str] = []
        # Rounding builds up in a quantized network, so its outputs show nothing where its layers can be compared.
        by_layers = pair.second.can_cut and pair.settings.tolerance is None and not pair.is_uneven
        self.evidence = [
            Evidence(not pair.is_varying(value), by_layers and is_quantized)
            for value, is_quantized in zip(pair.first.outputs, pair.quantized)
        ]
        self._tried: set[InputSpec] = set()
        self._refusals: list[Error] = []
        self._usual: _Probe | None = None
        self._may_overlap = not any(isinstance(node.op, _NEED_VALID_INPUTS) for node in pair.first.model.graph.walk())

    def run(self) -> None:
        pair = self._pair
        model, sampler = pair.first.driven, pair.sampler
        first = self._first_that_runs(first_sizes(model, sampler.known_sizes), 0)
        if first is None:
            raise FirstModelFails(self._refusals[0].message if self._refusals else "no size was found that it accepts")
        self._try_usual(first)
        if sampler.is_all_given or not self.specs:
            return
        self._refusals.clear()
        usual = self.specs[0]
        if second := self._first_that_runs(second_sizes(model, sampler.known_sizes, usual.shapes), usual.style):
            self._compare(second)
        plan = Plan(model, sampler, usual, [pair.second.model])
        for spec in plan.inputs():
            self._try(spec)
        for spec in self.coverage.further_inputs(self.specs):
            self._try(spec)
        self.left_out = plan.left_out

    def _try_usual(self, first: _Probe) -> None:
        """Two valid inputs of one size."""
        if self._pair.sampler.is_all_given:
            # Only to tell the outputs' offsets from what follows the inputs.
            with suppress(Error):
                halved = [array / 2 if array.dtype.kind == "f" else array for array in first.inputs]
                self._usual = replace(first, expected=self._pair.first.run(halved))
            self._compare(first)
            return
        specs = [replace(first.spec, style=style) for style in range(first.spec.style + 1, STYLES)]
        not_finite = [] if first.is_finite else [first]
        if first.is_finite:
            self._compare(first)
        for spec in specs:
            if len(self.specs) < 2 and (probe := self._probe(spec)):
                if probe.is_finite:
                    self._compare(probe)
                else:
                    not_finite.append(probe)
        for probe in not_finite[:3] if not self.specs else ():  # every input gives some NaN: compare what is beside it
            self._compare(probe)
        if len(self.specs) == 1:  # only one style is valid
            self._try(replace(self.specs[0], seed=1))

    def _first_that_runs(self, candidates: Iterator[Shapes], style: int) -> _Probe | None:
        may_vary = not self.specs and not self._pair.sampler.is_all_given
        has_integers = not all(value.type.is_float for value in self._pair.first.driven.graph.inputs)
        deadline = time.monotonic() + _SEARCH_TIME
        for shapes in candidates:
            for each in (style, *(_SAFE_STYLES if may_vary and has_integers else ())):
                if probe := self._probe(InputSpec(shapes, each)):
                    return probe
            if len(self._refusals) >= _MAX_REFUSALS or time.monotonic() > deadline:
                break
        return None

    def _try(self, spec: InputSpec) -> None:
        if spec not in self._tried and self.coverage.ends(spec) and (probe := self._probe(spec)) and probe.is_finite:
            self._compare(probe)

    def _probe(self, spec: InputSpec) -> _Probe | None:
        """None where the first model fails, which is no fault of the second."""
        self._tried.add(spec)
        self._pair.settings.progress(f"verifying: input {len(self._tried)}", 0, 0)
        inputs, second, probe = self._pair.sampler.make(spec), None, None
        try:
            if self._may_overlap and any(spec.shapes == valid.shapes for valid in self.specs):
                second = self._pair.begin(inputs)
            start = time.monotonic()
            probe = _Probe(spec, inputs, self._pair.first.run(inputs), time.monotonic() - start, second)
        except EngineUnavailable:
            raise
        except Error as error:
            self._refusals.append(error)
        wait([second] if second else [])
        return probe

    def _compare(self, probe: _Probe) -> None:
        try:
            judgements = self._judged(probe)
        except InvalidInput:
            return
        if any(found.outcome is Outcome.DIFFERS for found in judgements.values()):
            raise Mismatch(probe.spec, judgements)
        self.specs.append(probe.spec)
        self._usual = self._usual or probe
        for n, found in judgements.items():
            evidence, array = self.evidence[n], probe.expected[n]
            evidence.judgements[probe.spec] = found
            if found.outcome is Outcome.AGREES and not evidence.responds:
                evidence.responds = self._responds(n, array, evidence.seen)
                evidence.seen = array if evidence.seen is None else evidence.seen
            evidence.moves = evidence.moves or evidence.responds or self._responds(n, array, self._usual.expected[n])
            unjudged = len(evidence.judgements) - len(evidence.having(Outcome.AGREES))
            if unjudged >= _MAX_UNJUDGED and not evidence.having(Outcome.AGREES) and self._pair.second.can_cut:
                evidence.is_left_to_layers |= self._pair.settings.tolerance is None and self.coverage.is_large

    def _responds(self, n: int, array: Array, seen: Array | None) -> bool:
        if self._pair.sampler.is_all_given:
            finite = array[np.isfinite(array)]
            return bool(finite.size and (array[0].size == 1 or (finite != finite[0]).any()))
        if seen is None or seen is array:
            return False
        if seen.shape != array.shape:  # at another size, or with another number of results or of calls
            return not self._is_flat(n, array) and (
                array.shape[1:] != seen.shape[1:] or self._responds(n, array[-1:], seen[:1])
            )
        return self._pair.comparators[n].responds(seen, array)

    def _is_flat(self, n: int, array: Array) -> bool:
        return not array.size or not self._pair.comparators[n].responds(array, np.full_like(array, array.flat[0]))

    def _judged(self, probe: _Probe) -> dict[int, Judgement]:
        pair, expected = self._pair, probe.expected
        actual = self._actual(probe)
        judgements = self._judge(probe, expected, actual)
        # A runtime's own fusions are not the model's doing, and its integer ones vary with the processor.
        for side in (pair.first, *([pair.second] if pair.has_quantized_weights else [])):
            if not side.weaker and any(found.outcome is Outcome.DIFFERS for found in judgements.values()):
                try:
                    if side is pair.first:
                        expected = side.run(probe.inputs, plain=True)
                    else:
                        actual = pair.actual(probe.inputs, expected, plain=True)
                except Error:
                    continue
                again = self._judge(probe, expected, actual)
                judgements |= {n: again[n] for n, found in judgements.items() if found.outcome is Outcome.DIFFERS}
        return judgements

    def _judge(self, probe: _Probe, expected: list[Array], actual: list[Array]) -> dict[int, Judgement]:
        pair, trials = self._pair, {}
        for n, array in zip(pair.paired, actual):
            is_decided = pair.first.outputs[n] in pair.flow.decided
            elsewhere = self._usual.expected[n] if self._usual else None
            trial = trials[n] = Trial(
                pair.comparators[n], expected[n], array, is_decided or pair.quantized[n], elsewhere
            )
            is_plainly_wrong = trial.error == np.inf and not is_decided
            if (self.evidence[n].is_left_to_layers or (pair.is_uneven and self._may_cut)) and not is_plainly_wrong:
                trial.doubt()
        sources = pair.noise_sources(probe.inputs, list(trials))
        return dict(zip(trials, judge(list(trials.values()), sources, pair.noise_amount)))

    @property
    def _may_cut(self) -> bool:
        return self._pair.second.can_cut and self._pair.settings.tolerance is None

    def _actual(self, probe: _Probe) -> list[Array]:
        pair = self._pair
        try:
            if probe.second is not None:
                return pair.as_first(probe.second.result(), pair.paired)
            return pair.actual(probe.inputs, probe.expected)
        except TimeLimitError as error:
            if pair.second.weaker or probe.seconds > _QUICK:
                raise
            raise Mismatch(probe.spec, {}, error.message) from error
        except EngineUnavailable:
            raise
        except Error as error:
            try:
                Noise(pair.first.model, pair.first.entering(probe.inputs))
            except InvalidInput:
                raise
            except Error:
                pass
            raise Mismatch(probe.spec, {}, error.message) from error
