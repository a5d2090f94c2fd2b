"""The second stage: the models are compared a layer at a time, so that rounding cannot build up.

The first model shows its inner tensors. The second model's file is cut at the twin of each: the twin becomes an
output, and its users read a new input, which gets the first model's values. One run then tests every part.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nnferry.engines.base import EngineError
from nnferry.ir import Array, Value, ops
from nnferry.verify.bias import bias_of
from nnferry.verify.comparator import Comparator, Measure, as_floats
from nnferry.verify.flow import Flow, is_decision, rounds_inside
from nnferry.verify.judgement import Judgement, Outcome, Trial, judge
from nnferry.verify.noise import InvalidInput, Noise
from nnferry.verify.pair import Pair
from nnferry.verify.parts import Part, Rounding, roundings
from nnferry.verify.tensors import Tensor, grids_of, inner_tensors, near_the_end
from nnferry.verify.twins import Twin, find_twins

# How far apart, as a ratio of L2 norms, two tensors without a common name may be and still be taken for twins.
_REACH, _QUANTIZED_REACH = 0.02, 0.4
_UNRELATED = 0.9
_MAX_MERGES = 3
_RECURRENT_DOUBT = 0.5  # an integer LSTM rounds in every round, where nothing can cut it or measure its noise
_FEW_LEVELS = 16  # below this, one step is no small difference

Target = Twin | int  # an inner tensor, or the position of an output
_Shown = tuple[list[Array], dict[str, Array]]  # the second model's outputs, and its inner tensors by name


@dataclass(frozen=True)
class Reference:
    """What the first model computes on one set of inputs."""

    inputs: list[Array]
    outputs: list[Array]
    tensors: dict[Value, Array]
    made_up: dict[Value, Array]  # what the users of some tensors got in their place

    def operand(self, value: Value) -> Array:
        return self.made_up[value] if value in self.made_up else self.tensors[value]


class Layers:
    """The twins of two models at one size. They are found on `inputs`."""

    def __init__(self, pair: Pair, inputs: list[Array], only_last: bool = False) -> None:
        """With `only_last`, the cuts are those shortly before a decision or an output."""
        self._pair, model, other = pair, pair.first.model, pair.second.imported
        self._other_flow = Flow(other)
        self._tensors = inner_tensors(model, pair.flow)
        if only_last:
            near = near_the_end(model)
            self._tensors = [tensor for tensor in self._tensors if tensor.value in near]
        self._grids, self._other_grids = grids_of(model), grids_of(other)
        self.is_quantized = any(pair.quantized)
        self.first_reference = reference = self.reference(inputs)
        theirs = inner_tensors(other, self._other_flow)
        outputs, arrays = pair.second.run_inside(pair.second_inputs(inputs), [tensor.name for tensor in theirs])
        self.whole_outputs = dict(zip(pair.paired, pair.as_first(outputs, pair.paired)))  # without fusions
        ours = {
            tensor: reference.tensors[tensor.value] for tensor in self._tensors if tensor.value in reference.tensors
        }
        reach = (
            _QUANTIZED_REACH
            if self.is_quantized
            else max(_REACH, pair.comparator(model.graph.outputs[0], False).tolerance)
        )
        self.twins = find_twins(ours, _usable(theirs, arrays, _calls(inputs)), reach)
        self.cut_at(self.twins)
        self.elements = sum(array.size for array in ours.values())

    def cut_at(self, twins: list[Twin]) -> None:
        self.twins, self._cuts = twins, {twin.ours.value: twin for twin in twins}
        targets: list[Target] = [*twins, *self._pair.paired]
        self.parts = {target: Part.before([self.value(target)], self._cuts) for target in targets}
        self._find_roundings(twins)

    def _find_roundings(self, twins: list[Twin]) -> None:
        pair, ours, theirs = self._pair, {twin.ours.value for twin in twins}, {twin.theirs.value for twin in twins}
        self._roundings = roundings(pair.first.model, pair.flow, self._grids, ours)
        self._other_roundings = roundings(pair.second.imported, self._other_flow, self._other_grids, theirs)

    def value(self, target: Target) -> Value:
        return self._pair.first.outputs[target] if isinstance(target, int) else target.ours.value

    def feeders(self, target: Target) -> list[Twin]:
        return [self._cuts[value] for value in self.parts[target].inputs if value in self._cuts]

    def upstream(self, target: Target) -> set[Target]:
        """The target, and every cut that it depends on. State may bring anything to anything."""
        found: set[Target] = {target}
        pending: list[Target] = [target, *(self.twins if self._pair.first.model.states else ())]
        while pending:
            found.add(pending[-1])
            pending += [twin for twin in self.feeders(pending.pop()) if twin not in found]
        return found

    def reference(self, inputs: list[Array], fed: Mapping[Twin, Array] | None = None) -> Reference:
        """With `fed`, the users of these tensors get those values."""
        first, given = self._pair.first, {twin.ours.value: array for twin, array in (fed or {}).items()}
        names = [tensor.name for tensor in ([twin.ours for twin in self.twins] if fed else self._tensors)]
        outputs, arrays = first.run_inside(inputs, names, {twin.ours.name: x for twin, x in (fed or {}).items()})
        tensors = {tensor.value: array for tensor, array in _usable(self._tensors, arrays, _calls(inputs)).items()}
        return Reference(inputs, outputs, tensors, given)

    def evened(self, seed: int) -> dict[Twin, Array]:
        """Evenly spread operands for the layers that quantize theirs as they run.

        The rounding error of such a layer follows its largest operand, so that one outlier could outweigh a fault.
        """
        hybrid = (target for target, part in self.parts.items() if any(map(rounds_inside, part.nodes)))
        rng, fed = np.random.default_rng(seed), {}
        for twin in dict.fromkeys(twin for target in hybrid for twin in self.feeders(target) if not twin.ours.grid):
            like = self.first_reference.tensors[twin.ours.value]
            mean, reach = like.mean(), 2 * like.std()
            if np.isfinite(reach):
                low, high = max(mean - reach, like.min()), min(mean + reach, like.max())
                fed[twin] = np.asarray(low + (high - low) * rng.random(like.shape, np.float32), like.dtype)
        return fed

    def check(self, reference: Reference) -> dict[Target, Judgement]:
        """Judge every part. Raises InvalidInput."""
        # The other runtimes' integer fusions overflow on some processors. Both sets of LiteRT's kernels are right.
        is_fused_first = not self._pair.has_quantized_weights or self._pair.second.format == "tflite"
        judgements = self._check(reference, plain=not is_fused_first)
        if is_fused_first and self.is_quantized and not self._pair.second.weaker and _differing(judgements):
            again = self._check(reference, plain=True)
            judgements |= {target: again[target] for target in _differing(judgements) if target in again}
        return judgements

    def check_outputs(self, reference: Reference, positions: list[int]) -> list[Judgement]:
        plain = self._pair.has_quantized_weights
        shown = self._run(reference, self._fed(reference), plain) if positions else ([], {})
        return [self._judge(n, reference, shown) for n in positions]

    def _fed(self, reference: Reference) -> dict[str, Array]:
        if any(twin.ours.value not in reference.tensors for twin in self.twins):
            raise InvalidInput("a tensor changes its shape from call to call")
        return {twin.theirs.name: twin.to_theirs(reference.operand(twin.ours.value)) for twin in self.twins}

    def _check(self, reference: Reference, plain: bool) -> dict[Target, Judgement]:
        """Two tensors may have one name or nearly the same numbers by chance. So where such twins differ, the parts
        before and after them are tried as one."""
        fed = self._fed(reference)
        self._find_roundings(self.twins)
        shown = self._run(reference, fed, plain)
        first = {target: self._judge(target, reference, shown) for target in self.parts}
        judgements, merged, loose = dict(first), set[Twin](), set[Twin]()
        for _ in range(_MAX_MERGES):
            differing = _differing(judgements)
            earliest = [target for target in differing if set(differing).isdisjoint(self.feeders(target))]
            doubtful = [self._doubtful(target, judgements[target], reference, merged) for target in earliest]
            if not doubtful or not all(doubtful):
                break
            merged.update(*doubtful)
            for twin in (twin for twin in self.twins if twin in merged):
                if self.comparator(twin).measure is Measure.NORM or not loose.isdisjoint(self.feeders(twin)):
                    loose.add(twin)
            self._find_roundings([twin for twin in self.twins if twin not in loose])
            before, shown = shown, self._run_without(merged, reference, fed, shown, plain)
            judgements = {
                target: self._judge(target, reference, shown)
                if self._is_touched(target, merged, before, shown)
                else found
                for target, found in judgements.items()
                if target not in merged
            }
        if not (differing := _differing(judgements)):
            return judgements
        # The fault lies in the first of the parts that were merged with one that still differs.
        for twin in reversed(self.twins):
            if twin in merged and any(twin in self.feeders(target) for target in differing):
                differing.append(twin)
        return {t: first[t] if t in merged else judgements[t] for t in self.parts if t in judgements or t in differing}

    def _is_touched(self, target: Target, merged: set[Twin], before: _Shown, after: _Shown) -> bool:
        if isinstance(target, int) or not merged.isdisjoint(self.feeders(target)):
            return True
        return not np.array_equal(before[1][target.theirs.name], after[1][target.theirs.name])

    def _doubtful(self, target: Target, found: Judgement, reference: Reference, merged: set[Twin]) -> list[Twin]:
        """The twins that may be to blame for a part's difference."""
        if feeders := [twin for twin in self._loosely_paired(target, _MAX_MERGES) if twin not in merged]:
            return feeders
        if isinstance(target, int):
            return []
        if target.kind == "levels" and (found.is_biased or (target.is_named and target.distance < _UNRELATED)):
            return []
        arrays = (self._expected(user, reference) for user in self.parts if target in self.feeders(user))
        # A constant output would agree whatever came before it.
        return [target] if all(array.size and array.min() < array.max() for array in arrays) else []

    def _loosely_paired(self, target: Target, depth: int) -> list[Twin]:
        """The looser tolerance after quantization lets a tensor pass for its neighbour, such as the same plus a bias.
        These are the twins without a common name just before `target` that may have passed so, or follow one."""
        found = []
        for twin in (twin for twin in self.feeders(target) if depth and not twin.is_named):
            if (before := self._loosely_paired(twin, depth - 1)) or self.comparator(twin).measure is Measure.NORM:
                found += [*before, twin]
        return found

    def _run_without(
        self, twins: set[Twin], reference: Reference, fed: dict[str, Array], shown: _Shown, plain: bool
    ) -> _Shown:
        """As if the file were not cut at `twins`: they get the second model's own values, until those are steady."""
        names = [twin.theirs.name for twin in twins]
        for _ in twins:
            fed |= {name: shown[1][name] for name in names}
            shown = self._run(reference, fed, plain)
            if all(np.array_equal(fed[name], shown[1][name], equal_nan=True) for name in names):
                break
        return shown

    def _expected(self, target: Target, reference: Reference) -> Array:
        return reference.outputs[target] if isinstance(target, int) else reference.tensors[target.ours.value]

    def _run(self, reference: Reference, fed: dict[str, Array], plain: bool) -> _Shown:
        second = self._pair.second
        outputs, tensors = second.run_inside(self._pair.second_inputs(reference.inputs), list(fed), fed, plain)
        if missing := fed.keys() - tensors.keys():
            raise EngineError(f'{second.title} does not show the tensor "{min(missing)}"')
        return outputs, tensors

    def _judge(self, target: Target, reference: Reference, shown: _Shown) -> Judgement:
        expected, (outputs, tensors) = self._expected(target, reference), shown
        if isinstance(target, int):
            return self._compare(target, reference, expected, self._pair.as_first(outputs, [target])[0])
        return self._compare(target, reference, expected, target.to_ours(tensors[target.theirs.name], expected))

    def _compare(self, target: Target, reference: Reference, expected: Array, actual: Array) -> Judgement:
        part, comparator, grid = self.parts[target], self.comparator(target), self._grids.get(self.value(target))
        if grid is not None and isinstance(target, Twin) and target.kind != "levels" and expected.shape == actual.shape:
            ends = np.sort(
                np.broadcast_arrays(*(grid.stored.start + n * grid.stored.step for n in (0, grid.levels - 1))), 0
            )
            expected, actual = (np.clip(array, *ends) for array in (expected, actual))  # the twin need not saturate
        if grid is not None and comparator.measure is Measure.SHARE:
            expected, actual = (np.rint((x - grid.stored.start) / grid.stored.step) for x in (expected, actual))
        is_decided = any(map(is_decision, part.nodes)) or (grid is not None and comparator.measure is Measure.SHARE)
        trial = Trial(comparator, expected, actual, is_decided or comparator.measure is Measure.NORM)
        is_recurrent = any(isinstance(node.op, ops.Recurrent) and rounds_inside(node) for node in part.nodes)
        if is_recurrent and trial.error < _RECURRENT_DOUBT:
            trial.doubt()
        source = (lambda: Noise(part.as_model(), self._operands(part, reference)), list)
        (found,) = judge([trial], [source], self._pair.noise_amount)
        is_stepped = comparator.measure is Measure.ELEMENTS and np.any(comparator.step) and grid is not None
        if found.outcome is Outcome.AGREES and is_stepped and grid and grid.levels <= 256 and not self._is_lossy:
            bias, limit = bias_of(as_floats(expected), as_floats(actual), comparator.step, part.nodes)
            if bias > limit:
                return Judgement(
                    Outcome.DIFFERS, bias, limit, reason=f"is off by {bias:.2g} steps on average", is_biased=True
                )
        return found

    @property
    def _is_lossy(self) -> bool:
        return self._pair.settings.has_rounded_weights or self._pair.settings.tolerance is not None

    def comparator(self, target: Target) -> Comparator:
        pair, value = self._pair, self.value(target)
        if isinstance(target, int):
            link = pair.bridge.outputs[target]
            theirs = pair.second.imported.graph.outputs[link.position] if link else value
        else:
            theirs = target.theirs.value
        rounding = max(self._roundings.get(value, Rounding.NONE), self._other_roundings.get(theirs, Rounding.NONE))
        grid = self._grids.get(value)
        if isinstance(target, Twin):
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
        return replace(comparator, step=step)

    def _operands(self, part: Part, reference: Reference) -> list[Array]:
        model, calls = self._pair.first.model, _calls(reference.inputs)
        states = (np.stack([state.initial.array()] * calls) for state in model.states)
        arrays = dict(zip(model.graph.inputs, [*self._pair.first.entering(reference.inputs), *states]))
        return [arrays[value] if value in arrays else reference.operand(value) for value in part.inputs]


def _differing(judgements: Mapping[Target, Judgement]) -> list[Target]:
    return [target for target, found in judgements.items() if found.outcome is Outcome.DIFFERS]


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
