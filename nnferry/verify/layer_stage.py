"""Chooses the inputs on which layers are compared, and gathers what they show of each output."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from nnferry.feeds.sampling import InputSpec
from nnferry.ir import Array
from nnferry.verify.calls import is_not_finite
from nnferry.verify.comparator import Measure
from nnferry.verify.judgement import Judgement, Outcome
from nnferry.verify.layers import Layers, Reference, Target
from nnferry.verify.matches import Match
from nnferry.verify.merging import judge_parts
from nnferry.verify.noise import InvalidInput
from nnferry.verify.pair import Pair
from nnferry.verify.results import Divergence, TensorError

UNSTABLE = "is NaN, or changes with the least rounding error, as at a tie"
_MAX_SUSPECTS = 4
_MAX_ELEMENTS = 3 * 10**7  # of inner tensors, over all inputs of one size after the first
_MADE_UP_GAINS = (1, 8, 0.1, 100)


@dataclass
class Findings:
    layers: dict[str, TensorError] = field(default_factory=dict)  # the worst of each inner tensor
    outputs: dict[int, Judgement] = field(default_factory=dict)  # the worst of each output's last part
    end_to_end: dict[int, float] = field(default_factory=dict)
    rounded_inside: dict[str, None] = field(default_factory=dict)  # tensors that got the looser tolerance
    agreed: set[int] = field(default_factory=set)  # outputs all of whose parts agreed, and follow their operands
    doubts: dict[int, str] = field(default_factory=dict)  # why another output is not among them
    spec: InputSpec | None = None  # the input on which a part differs
    reason: str | None = None
    divergence: Divergence | None = None


def compare_layers(
    pair: Pair, specs: Sequence[InputSpec], wanted: Sequence[int], responding: Sequence[int], only_last: bool = False
) -> Findings:
    """`wanted` are the outputs that need a verdict, of which `responding` are known to follow the inputs."""
    pair.settings.progress("verifying: a layer at a time", 0, 0)
    findings, groups = Findings(), defaultdict(list)
    for spec in specs:
        groups[spec.shapes, spec.calls].append(spec)
    for number, group in enumerate(groups.values()):
        stage = _Stage(pair, findings, Layers(pair, pair.sampler.make(group[0]), only_last))
        stage.run(group)
        if findings.spec is not None:
            break
        if number == 0:
            stage.conclude(wanted, responding, group[-1])
    return findings


class _Stage:
    """One size."""

    def __init__(self, pair: Pair, findings: Findings, layers: Layers) -> None:
        self._pair, self._findings, self._layers = pair, findings, layers
        self._agreeing: set[Target] = set()
        self._unjudged: set[Target] = set()
        self._moving: set[Target] = set()
        self._last: Reference = layers.first_reference

    def run(self, specs: Sequence[InputSpec]) -> None:
        pair, layers, first = self._pair, self._layers, self._layers.first_reference
        for n, array in layers.whole_outputs.items():
            self._findings.end_to_end.setdefault(n, pair.comparators[n].error(first.outputs[n], array))
        for number, spec in enumerate(specs[: max(_MAX_ELEMENTS // max(layers.elements, 1), 1)]):
            evened = layers.evened(number)
            reference = layers.reference(pair.sampler.make(spec), evened) if number or evened else first
            with suppress(InvalidInput):
                self._record(spec, self._judged(reference))
            if self._findings.spec is not None:
                return
            still = [n for n in pair.paired if n not in self._moving]
            self._moving.update(
                n for n in still if pair.comparators[n].responds(first.outputs[n], reference.outputs[n])
            )
            self._last = reference

    def _judged(self, reference: Reference) -> dict[Target, Judgement]:
        judgements = judge_parts(self._pair, self._layers, reference)
        differing = [target for target, found in judgements.items() if found.outcome is Outcome.DIFFERS]
        if differing and reference.made_up:
            # The second model may take an operand from a copy, which the made-up values do not reach.
            natural = judge_parts(self._pair, self._layers, self._layers.reference(reference.inputs))
            judgements = {t: natural[t] if t in differing else each for t, each in judgements.items() if t in natural}
        return judgements

    def conclude(self, wanted: Sequence[int], responding: Sequence[int], other: InputSpec) -> None:
        findings, unjudged = self._findings, self._unjudged - self._agreeing
        upstream = {n: self._layers.upstream(n) for n in wanted}
        for n in wanted:
            if n not in self._agreeing or not unjudged.isdisjoint(upstream[n]):
                where = next((t.ours.name for t in self._layers.matches if t in unjudged & upstream[n]), None)
                findings.doubts[n] = f'"{where}", on which it depends, {UNSTABLE}' if where else f"it {UNSTABLE}"
        judged = [n for n in wanted if n not in findings.doubts]
        still = [n for n in judged if n not in self._moving and n not in responding]
        findings.agreed = {*judged} - {*still}
        findings.doubts |= dict.fromkeys(still, "it is constant")
        if still:
            if self._last is self._layers.first_reference and not self._pair.sampler.is_all_given:
                self._last = self._layers.reference(self._pair.sampler.make(other))
            self._feed_made_up(still)

    def _feed_made_up(self, outputs: list[int]) -> None:
        """Give made-up values to the last tensors that follow the inputs, so that what hid them is tested too."""
        layers, first, findings = self._layers, self._layers.first_reference, self._findings
        frontier: dict[Match, None] = {}
        pending, seen = list[Target](outputs), set()
        while pending:
            for match in layers.feeders(pending.pop()):
                if match not in seen:
                    seen.add(match)
                    one, other = (reference.tensors[match.ours.value] for reference in (first, self._last))
                    is_moving = self._last is first or layers.comparator(match).responds(one, other)
                    frontier.update({match: None}) if is_moving and one.min() < one.max() else pending.append(match)
        layers.cut_at([match for match in layers.matches if match in frontier])
        for seed, gain in enumerate(_MADE_UP_GAINS if frontier else ()):
            rng = np.random.default_rng(seed)
            fed = {match: _made_up(match, first.tensors[match.ours.value], gain, rng) for match in frontier}
            reference = layers.reference(first.inputs, fed)
            moved = [n for n in outputs if self._pair.comparators[n].responds(first.outputs[n], reference.outputs[n])]
            with suppress(InvalidInput):
                moved = [n for n in moved if not is_not_finite(reference.outputs[n])]
                for n, found in zip(moved, layers.check_outputs(reference, moved)):
                    if found.outcome is Outcome.AGREES:
                        findings.agreed.add(n)
                        del findings.doubts[n]
                    elif found.outcome is Outcome.DIFFERS:
                        findings.doubts[n] = "it is constant, and its last nodes differ on made-up operands"
                    if found.outcome in (Outcome.AGREES, Outcome.DIFFERS):
                        outputs.remove(n)
            if not outputs:
                return

    def _record(self, spec: InputSpec, judgements: dict[Target, Judgement]) -> None:
        findings = self._findings
        for target, found in judgements.items():
            if found.outcome not in (Outcome.AGREES, Outcome.DIFFERS):
                self._unjudged.add(target)
                continue
            self._agreeing.add(target)
            if self._layers.comparator(target).measure is Measure.NORM:
                findings.rounded_inside[self._name(target)] = None
            if isinstance(target, int):
                findings.outputs[target] = max(findings.outputs.get(target, found), found, key=_severity)
                continue
            name, sources = target.ours.name, self._layers.parts[target].sources(self._pair.flow)
            node = sources[-1].name if sources else None
            error = TensorError(name, target.theirs.name, found.error, found.tolerance, node, found.left_out)
            findings.layers[name] = max(findings.layers.get(name, error), error, key=_severity)
        for target, found in judgements.items():
            if found.outcome is Outcome.DIFFERS:
                name = self._name(target)
                what = found.reason or f"has the error {found.error:.2g} (tolerance {found.tolerance:.2g})"
                findings.spec, findings.reason = spec, f'"{name}" {what} on the first model\'s own operands'
                findings.divergence = self._divergence(target, name)
                return

    def _name(self, target: Target) -> str:
        return self._pair.first.model.outputs[target].name if isinstance(target, int) else target.ours.name

    def _divergence(self, target: Target, name: str) -> Divergence | None:
        sources = self._layers.parts[target].sources(self._pair.flow)
        if not sources:
            return None
        first, *others = sources
        tensor = next((tensor.name for tensor in first.outputs if tensor), name) if others else name
        return Divergence(first.name, first.qualified_op, tensor, [source.name for source in others[:_MAX_SUSPECTS]])


def _severity(found: Judgement | TensorError) -> float:
    return (found.error or 0) / max(found.tolerance, 1e-9)


def _made_up(match: Match, like: Array, gain: float, rng: np.random.Generator) -> Array:
    if grid := match.ours.grid:
        levels = rng.integers(1, grid.levels, like.shape) if grid.levels > 2 else rng.integers(0, 2, like.shape)
        return np.asarray(grid.stored.start + levels * grid.stored.step, like.dtype)
    largest = max(float(np.abs(like).max(initial=0, where=np.isfinite(like))), 1)
    reach = min(gain * largest, float(np.finfo(like.dtype if like.dtype.kind == "f" else np.float32).max) / 2)
    return rng.uniform(-reach, reach, like.shape).astype(like.dtype)
