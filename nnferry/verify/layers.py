"""The second stage: the models are compared a layer at a time, so that rounding cannot build up.

The first model shows its inner tensors. The second model's file is cut at the match of each: the match becomes an
output, and its users read a new input, which gets the first model's values. One run then tests every part.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nnferry.engines.base import EngineError
from nnferry.errors import Error
from nnferry.ir import Array, Value
from nnferry.support.records import frozen
from nnferry.verify.bias import bias_of
from nnferry.verify.comparator import Comparator, Measure, as_floats
from nnferry.verify.flow import Flow, is_decision, is_partial_sum, is_quantizer, rounds_inside
from nnferry.verify.judgement import Judgement, Outcome, Trial, judge
from nnferry.verify.matches import Match, find_matches
from nnferry.verify.noise import InvalidInput, Noise
from nnferry.verify.pair import Pair
from nnferry.verify.parts import Part, Rounding, roundings
from nnferry.verify.tensors import Tensor, grids_of, inner_tensors, near_the_end

# How far apart, as a ratio of L2 norms, two tensors without a common name may be and still be taken for matches.
_REACH, _QUANTIZED_REACH = 0.02, 0.4
_MAX_INNER_STEP = 8  # times the last one
_TIE_NOISE = 2**-18
_ZERO_NOISE = 2**-20  # of a tensor's largest value on the first inputs
_FEW_LEVELS = 16  # below this, one step is no small difference

Target = Match | int  # an inner tensor, or the position of an output


@frozen
class Shown:
    """What the second model's cut file computes."""

    outputs: list[Array]
    tensors: dict[str, Array]


@frozen
class Reference:
    """What the first model computes on one set of inputs."""

    inputs: list[Array]
    outputs: list[Array]
    tensors: dict[Value, Array]
    made_up: dict[Value, Array]  # what the users of some tensors got in their place

    def of(self, target: Target) -> Array:
        return self.outputs[target] if isinstance(target, int) else self.tensors[target.ours.value]

    def operand(self, value: Value) -> Array:
        return self.made_up[value] if value in self.made_up else self.tensors[value]


class Layers:
    """The matches of two models at one size. They are found on `inputs`."""

    def __init__(self, pair: Pair, inputs: list[Array], only_last: bool = False) -> None:
        """With `only_last`, the cuts are those shortly before a decision or an output."""
        self._pair, model, other = pair, pair.first.model, pair.second.imported
        self._other_flow = Flow(other)
        self._tensors = inner_tensors(model, pair.flow)
        if only_last:
            near = near_the_end(model)
            self._tensors = [tensor for tensor in self._tensors if tensor.value in near]
        self._grids, self._other_grids = grids_of(model), grids_of(other)
        self.first_reference = reference = self.reference(inputs)
        theirs = [tensor for tensor in inner_tensors(other, self._other_flow) if not is_partial_sum(tensor.value)]
        outputs, arrays = pair.second.run_inside(pair.second_inputs(inputs), [tensor.name for tensor in theirs])
        self.whole_outputs = dict(zip(pair.paired, pair.as_first(outputs, pair.paired)))  # without fusions
        ours = {each: reference.tensors[each.value] for each in self._tensors if each.value in reference.tensors}
        tolerances = (comparator.tolerance for comparator in pair.comparators)
        reach = _QUANTIZED_REACH if any(pair.quantized) else max([_REACH, *tolerances])
        self.matches = find_matches(ours, _usable(theirs, arrays, _calls(inputs)), reach)
        self.cut_at(self.matches)
        self.elements = sum(array.size for array in ours.values())

    def cut_at(self, matches: list[Match]) -> None:
        self.matches, self._cuts = matches, {match.ours.value: match for match in matches}
        targets: list[Target] = [*matches, *self._pair.paired]
        self.parts = {target: Part.before([self.value(target)], self._cuts) for target in targets}
        self.find_roundings(matches)

    def find_roundings(self, matches: list[Match]) -> None:
        """Choose each part's tolerance as if only these were cuts."""
        pair = self._pair
        ours, theirs = {match.ours.value for match in matches}, {match.theirs.value for match in matches}
        self._roundings = roundings(pair.first.model, pair.flow, self._grids, ours)
        self._other_roundings = roundings(pair.second.imported, self._other_flow, self._other_grids, theirs)

    def value(self, target: Target) -> Value:
        return self._pair.first.outputs[target] if isinstance(target, int) else target.ours.value

    def feeders(self, target: Target) -> list[Match]:
        return [self._cuts[value] for value in self.parts[target].inputs if value in self._cuts]

    def upstream(self, target: Target) -> set[Target]:
        """The target, and every cut that it depends on. State may bring anything to anything."""
        found: set[Target] = {target}
        pending: list[Target] = [target, *(self.matches if self._pair.first.model.states else ())]
        while pending:
            found.add(pending[-1])
            pending += [match for match in self.feeders(pending.pop()) if match not in found]
        return found

    def reference(self, inputs: list[Array], fed: Mapping[Match, Array] | None = None) -> Reference:
        """With `fed`, the users of these tensors get those values."""
        first, given = self._pair.first, {match.ours.value: array for match, array in (fed or {}).items()}
        names = [tensor.name for tensor in ([match.ours for match in self.matches] if fed else self._tensors)]
        outputs, arrays = first.run_inside(inputs, names, {match.ours.name: x for match, x in (fed or {}).items()})
        tensors = {tensor.value: array for tensor, array in _usable(self._tensors, arrays, _calls(inputs)).items()}
        return Reference(inputs, outputs, tensors, given)

    def evened(self, seed: int) -> dict[Match, Array]:
        """Evenly spread operands for the layers that quantize theirs as they run.

        The rounding error of such a layer follows its largest operand, so that one outlier could outweigh a fault.
        """
        hybrid = filter(self._is_hybrid, self.parts)
        rng, fed = np.random.default_rng(seed), {}
        for match in dict.fromkeys(match for target in hybrid for match in self.feeders(target) if not match.ours.grid):
            like = self.first_reference.tensors[match.ours.value]
            mean, reach = like.mean(), 2 * like.std()
            if np.isfinite(reach):
                low, high = max(mean - reach, like.min()), min(mean + reach, like.max())
                fed[match] = np.asarray(low + (high - low) * rng.random(like.shape, np.float32), like.dtype)
        return fed

    def check_outputs(self, reference: Reference, positions: list[int]) -> list[Judgement]:
        if not positions:
            return []
        shown = self.run(reference, self.fed(reference), self._pair.has_quantized_weights)
        return [self.judge(n, reference, shown) for n in positions]

    def fed(self, reference: Reference) -> dict[str, Array]:
        if any(match.ours.value not in reference.tensors for match in self.matches):
            raise InvalidInput("a tensor changes its shape from call to call")
        return {match.theirs.name: match.to_theirs(reference.operand(match.ours.value)) for match in self.matches}

    def run(self, reference: Reference, fed: dict[str, Array], plain: bool) -> Shown:
        second = self._pair.second
        outputs, tensors = second.run_inside(self._pair.second_inputs(reference.inputs), list(fed), fed, plain)
        if missing := fed.keys() - tensors.keys():
            raise EngineError(f'{second.title} does not show the tensor "{min(missing)}"')
        return Shown(outputs, tensors)

    def judge(self, target: Target, reference: Reference, shown: Shown) -> Judgement:
        expected = reference.of(target)
        if isinstance(target, int):
            return self._compare(target, reference, expected, self._pair.as_first(shown.outputs, [target])[0])
        return self._compare(target, reference, expected, target.to_ours(shown.tensors[target.theirs.name], expected))

    def _compare(self, target: Target, reference: Reference, expected: Array, actual: Array) -> Judgement:
        part, comparator, grid = self.parts[target], self.comparator(target), self._grids.get(self.value(target))
        if (
            grid is not None
            and isinstance(target, Match)
            and target.kind != "levels"
            and expected.shape == actual.shape
        ):
            ends = [grid.stored.start + n * grid.stored.step for n in (0, grid.levels - 1)]
            # The match need not saturate.
            expected, actual = (np.clip(x, np.minimum(*ends), np.maximum(*ends)) for x in (expected, actual))
        if self._is_rounded_zero(target, expected, actual):
            actual = expected
        if grid is not None and comparator.measure is Measure.SHARE:
            expected, actual = (np.rint((x - grid.stored.start) / grid.stored.step) for x in (expected, actual))
        is_decided = any(map(is_decision, part.nodes)) or (grid is not None and comparator.measure is Measure.SHARE)
        trial = Trial(comparator, expected, actual, is_decided or comparator.measure is Measure.NORM)
        source = (lambda: Noise(part.as_model(), self._operands(part, reference)), list)
        (found,) = judge([trial], [source], self._pair.noise_amount)
        is_stepped = comparator.measure is Measure.ELEMENTS and np.any(comparator.step) and grid is not None
        if found.outcome is Outcome.AGREES and is_stepped and grid and grid.levels <= 256 and not self._is_lossy:
            bias, limit = bias_of(as_floats(expected), as_floats(actual), comparator.step, part.nodes)
            if bias > limit:  # runtimes round exact ties differently, and a tensor may be made of them
                actual = np.where(self._ties(part, reference), expected, actual)
                bias, limit = bias_of(as_floats(expected), as_floats(actual), comparator.step, part.nodes)
            if bias > limit:
                return Judgement(
                    Outcome.DIFFERS, bias, limit, reason=f"is off by {bias:.2g} steps on average", is_biased=True
                )
        return found

    def _is_rounded_zero(self, target: Target, expected: Array, actual: Array) -> bool:
        """A FakeQuantize gives 0 only to the last bit of its range, and a cut gives it exactly."""
        is_after_a_rounding = any(match.ours.grid for match in self.feeders(target))
        if not is_after_a_rounding or expected.shape != actual.shape or expected.dtype.kind != "f":
            return False
        usual = np.abs(self.first_reference.of(target))
        noise = _ZERO_NOISE * usual.max(initial=0, where=np.isfinite(usual))
        return all(np.abs(array).max(initial=0) <= noise for array in (expected, actual))

    def _ties(self, part: Part, reference: Reference) -> Array:
        """The elements that the least noise rounds the other way."""
        try:
            noise = Noise(part.as_model(), self._operands(part, reference))
            up, down = (noise.disturbed(_TIE_NOISE, number)[0] for number in range(2))
        except Error:
            return np.array(False)
        return np.asarray(up != down)

    @property
    def _is_lossy(self) -> bool:
        return self._pair.settings.has_rounded_weights or self._pair.settings.tolerance is not None

    def _other_rounding(self, target: Target) -> Rounding:
        if isinstance(target, Match):
            return self._other_roundings.get(target.theirs.value, Rounding.NONE)
        link, outputs = self._pair.bridge.outputs[target], self._pair.second.imported.graph.outputs
        return self._other_roundings.get(outputs[link.position], Rounding.NONE) if link else Rounding.NONE

    def _is_hybrid(self, target: Target) -> bool:
        """Whether either model's part quantizes its operands as it runs."""
        is_theirs = not self._other_flow.has_quantizers and self._other_rounding(target) is Rounding.INSIDE
        return is_theirs or any(map(rounds_inside, self.parts[target].nodes))

    def comparator(self, target: Target) -> Comparator:
        pair, value = self._pair, self.value(target)
        rounding = max(self._roundings.get(value, Rounding.NONE), self._other_rounding(target))
        grid = self._grids.get(value)
        if isinstance(target, Match):
            step = target.step()
        else:
            step = np.abs(grid.stored.step) if grid else pair.output_comparator(target, False).step
        is_discrete = isinstance(target, int) and pair.comparators[target].measure is Measure.SHARE and grid is None
        is_inside = rounding is Rounding.INSIDE or (rounding is Rounding.LAST and not np.any(step))
        if isinstance(target, int) and is_discrete:
            return pair.output_comparator(target, is_inside)
        comparator = pair.comparator(value, is_inside, bool(np.any(step)))
        if grid is not None and grid.levels < _FEW_LEVELS:
            return Comparator(comparator.tolerance, Measure.SHARE)
        if is_inside and grid is not None:  # a rounding inside the part may have coarser steps than the last
            inner = (self._grids.get(node.outputs[0]) for node in self.parts[target].nodes if is_quantizer(node))
            coarsest = max((float(each.real.step.max()) for each in inner if each), default=0)
            step = step * min(max(coarsest / float(grid.real.step.max()), 1), _MAX_INNER_STEP)
        return replace(comparator, step=step)

    def _operands(self, part: Part, reference: Reference) -> list[Array]:
        model, calls = self._pair.first.model, _calls(reference.inputs)
        states = (np.stack([state.initial.array()] * calls) for state in model.states)
        arrays = dict(zip(model.graph.inputs, [*self._pair.first.entering(reference.inputs), *states]))
        return [arrays[value] if value in arrays else reference.operand(value) for value in part.inputs]


def _calls(inputs: list[Array]) -> int:
    return len(inputs[0]) if inputs else 1


def _usable(tensors: list[Tensor], arrays: Mapping[str, Array], calls: int) -> dict[Tensor, Array]:
    """Those that the runtime shows as the importer understood them."""
    found = ((tensor, arrays[tensor.name]) for tensor in tensors if tensor.name in arrays)
    return {
        tensor: array
        for tensor, array in found
        if array.dtype.kind == tensor.value.dtype.numpy.kind and array.shape[0] == calls
        if tensor.value.type.admits(tensor.value.type.with_shape(array.shape[1:]))
    }
