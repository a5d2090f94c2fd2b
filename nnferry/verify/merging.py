"""Judges every part, and tells a wrong pairing from a fault.

Two tensors may have one name or nearly the same numbers by chance. Where such matches differ, the parts before and
after them are tried as one. A fault still shows in that larger part, and a wrong pairing does not.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nnferry.ir import ops
from nnferry.verify.comparator import Measure
from nnferry.verify.flow import rounds_inside
from nnferry.verify.judgement import Judgement, Outcome
from nnferry.verify.layers import Layers, Reference, Shown, Target
from nnferry.verify.matches import Match
from nnferry.verify.pair import Pair

_MAX_MERGES = 3
_RECURRENT_DOUBT = 0.5  # an integer LSTM rounds in every round, where nothing can cut it or measure its noise
_UNRELATED = 0.9  # as a ratio of L2 norms


def judge_parts(pair: Pair, layers: Layers, reference: Reference) -> dict[Target, Judgement]:
    """Raises InvalidInput."""
    # The other runtimes' integer fusions overflow on some processors. Both sets of LiteRT's kernels are right.
    plain = pair.has_quantized_weights and pair.second.format != "tflite"
    judgements = _Merger(layers, reference, plain).judgements()
    if not plain and any(pair.quantized) and not pair.second.weaker and (differing := _differing(judgements)):
        again = _Merger(layers, reference, plain=True).judgements()
        judgements |= {target: again[target] for target in differing if target in again}
    for target in _differing(judgements):
        nodes = (node for node in layers.parts[target].nodes if isinstance(node.op, ops.Recurrent))
        if any(map(rounds_inside, nodes)) and judgements[target].error < _RECURRENT_DOUBT:
            judgements[target] = replace(judgements[target], outcome=Outcome.IN_DOUBT)
    return judgements


class _Merger:
    def __init__(self, layers: Layers, reference: Reference, plain: bool) -> None:
        self._layers, self._reference, self._plain = layers, reference, plain
        self._fed = layers.fed(reference)
        self._merged: set[Match] = set()
        self._loose: set[Match] = set()  # those of them whose part had the looser tolerance, which the next inherits
        layers.find_roundings(layers.matches)
        self._shown = layers.run(reference, self._fed, plain)

    def judgements(self) -> dict[Target, Judgement]:
        layers, merged = self._layers, self._merged
        first = {target: layers.judge(target, self._reference, self._shown) for target in layers.parts}
        current = dict(first)
        for _ in range(_MAX_MERGES):
            differing = _differing(current)
            earliest = [target for target in differing if set(differing).isdisjoint(layers.feeders(target))]
            doubtful = [self._doubtful(target, current[target]) for target in earliest]
            if not any(doubtful):
                break
            before = self._shown
            self._merge({match for matches in doubtful for match in matches})
            current = {target: found for target, found in current.items() if target not in merged}
            for target in [target for target in current if self._has_changed(target, before)]:
                current[target] = layers.judge(target, self._reference, self._shown)
        # A fault lies in the first of the parts that were merged with one that still differs.
        differing = _differing(current)
        for match in reversed(layers.matches):
            if match in merged and any(match in layers.feeders(target) for target in differing):
                differing.append(match)
        return {t: current.get(t, first[t]) for t in layers.parts if t in current or t in differing}

    def _doubtful(self, target: Target, found: Judgement) -> list[Match]:
        """The matches that may be to blame for a part's difference."""
        layers = self._layers
        if feeders := [match for match in self._loosely_paired(target, _MAX_MERGES) if match not in self._merged]:
            return feeders
        if isinstance(target, int):
            return []
        if target.kind == "levels" and (found.is_biased or (target.is_named and target.distance < _UNRELATED)):
            return []
        arrays = (self._reference.of(user) for user in layers.parts if target in layers.feeders(user))
        # A constant output would agree whatever came before it.
        return [target] if all(array.size and array.min() < array.max() for array in arrays) else []

    def _loosely_paired(self, target: Target, depth: int) -> list[Match]:
        """The looser tolerance after quantization lets a tensor pass for its neighbour, such as the same plus a bias.
        These are the matches without a common name just before `target` that may have passed so, or follow one."""
        found = []
        for match in (match for match in self._layers.feeders(target) if depth and not match.is_named):
            if (before := self._loosely_paired(match, depth - 1)) or self._is_loose(match):
                found += [*before, match]
        return found

    def _is_loose(self, match: Match) -> bool:
        return self._layers.comparator(match).measure is Measure.NORM

    def _merge(self, matches: set[Match]) -> None:
        """As if the file were not cut there: the matches get the second model's own values, until those are steady."""
        layers = self._layers
        self._merged |= matches
        for match in (match for match in layers.matches if match in self._merged):
            if self._is_loose(match) or not self._loose.isdisjoint(layers.feeders(match)):
                self._loose.add(match)
        layers.find_roundings([match for match in layers.matches if match not in self._loose])
        names = [match.theirs.name for match in self._merged]
        for _ in names:
            self._fed |= {name: self._shown.tensors[name] for name in names}
            self._shown = layers.run(self._reference, self._fed, self._plain)
            if all(np.array_equal(self._fed[name], self._shown.tensors[name], equal_nan=True) for name in names):
                break

    def _has_changed(self, target: Target, before: Shown) -> bool:
        """Matches may cross, so a merge can change a part that the first model's graph does not connect to it."""
        if isinstance(target, int) or not self._merged.isdisjoint(self._layers.feeders(target)):
            return True
        return not np.array_equal(before.tensors[target.theirs.name], self._shown.tensors[target.theirs.name])


def _differing(judgements: Mapping[Target, Judgement]) -> list[Target]:
    return [target for target, found in judgements.items() if found.outcome is Outcome.DIFFERS]
