"""Two models on one set of inputs, and whether noise or ties explain how they differ."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from nnferry.errors import Error
from nnferry.ir import Array
from nnferry.verify.pair import Pair

_NOISE_RUNS = 3


@dataclass(frozen=True)
class Difference:
    """One output on one set of inputs."""

    error: float
    allowance: float
    is_explained: bool = False  # the output is so uncertain that the error shows nothing
    ignored: Array | None = None  # the elements that ties decide
    is_undefined: bool = False  # it is explained because the inputs were not valid

    @property
    def agrees(self) -> bool:
        return self.error <= self.allowance and not self.is_explained

    @property
    def diverges(self) -> bool:
        return self.error > self.allowance and not self.is_explained


def measure(pair: Pair, inputs: list[Array], expected: list[Array]) -> list[Difference]:
    """Compare every output. Each explanation of a difference costs more than the last, so they come in turn."""
    measurement = _Measurement(pair, inputs, expected)
    if measurement.diverges:
        measurement.rerun_plain()
    for seed in range(_NOISE_RUNS):
        if measurement.diverges and pair.settings.tolerance is None:
            measurement.allow_for_noise(seed)
    # Ties may have made the noise that explains a float model's error, and the other elements can still be judged.
    if measurement.diverges or (measurement.was_noisy and not pair.is_quantized):
        measurement.leave_out_ties()
    return measurement.differences


class _Measurement:
    def __init__(self, pair: Pair, inputs: list[Array], expected: list[Array]) -> None:
        self._pair, self._inputs = pair, inputs
        self._expectations, self._actuals = [expected], [pair.actual(inputs, expected)]
        self._variants: list[list[Array]] = []  # the first model's outputs, on runs that should give about the same
        self.differences = [
            Difference(self._error(n), comparator.tolerance, is_explained=pair.bridge.outputs[n] is None)
            for n, comparator in enumerate(pair.comparators)
        ]

    @property
    def diverges(self) -> bool:
        return any(diff.diverges for diff in self.differences)

    @property
    def was_noisy(self) -> bool:
        return any(diff.is_explained and link for diff, link in zip(self.differences, self._pair.bridge.outputs))

    def rerun_plain(self) -> None:
        """A runtime's own fusions are not the model's doing, and its integer ones vary with the processor."""
        pair = self._pair
        with suppress(Error):
            if not pair.first.weaker:
                self._expectations.append(pair.first.run(self._inputs, plain=True))
        with suppress(Error):
            if pair.is_quantized and not pair.second.weaker:
                self._actuals.append(pair.actual(self._inputs, self._expectations[0], plain=True))
        # Both of LiteRT's sets of kernels are right. The others' fusions may overflow, which is no noise.
        if pair.is_quantized and pair.first.format == "tflite":
            self._variants += self._expectations[1:]
        self.differences = [replace(diff, error=self._error(n)) for n, diff in enumerate(self.differences)]

    def allow_for_noise(self, seed: int) -> None:
        with suppress(Error):
            self._variants.append(self._pair.first.run(self._pair.jittered(self._inputs, seed)))
        self.differences = [self._with_noise(n, diff) for n, diff in enumerate(self.differences)]

    def leave_out_ties(self) -> None:
        masks = self._pair.unstable(self._inputs)
        if masks is None:
            self.differences = [replace(diff, is_explained=True, is_undefined=True) for diff in self.differences]
            return
        for n, mask in enumerate(masks):
            if self.differences[n].agrees or not mask.any() or self._pair.bridge.outputs[n] is None:
                continue
            # Layers spread each turned decision, so what the trials moved is only a sample of what ties can move.
            is_spread = self._pair.flow.has_decided_layers and 2 * mask.sum() > np.count_nonzero(
                self._expectations[0][n]
            )
            if mask.all() or is_spread:
                self.differences[n] = replace(self.differences[n], is_explained=True)
            elif mask.shape == self._expectations[0][n].shape:
                diff = Difference(self._error(n, mask), self._pair.comparators[n].tolerance, ignored=mask)
                self.differences[n] = self._with_noise(n, diff)

    def _error(self, n: int, ignored: Array | None = None) -> float:
        errors = (
            self._pair.comparators[n].error(expected[n], actual, ignored)
            for expected in self._expectations
            for actuals in self._actuals
            if (actual := actuals[n]) is not None
        )
        return min(errors, default=np.inf)

    def _with_noise(self, n: int, diff: Difference) -> Difference:
        if diff.error <= diff.allowance:
            return diff
        comparator, expected = self._pair.comparators[n], self._expectations[0][n]
        noise = max((comparator.error(expected, variant[n], diff.ignored) for variant in self._variants), default=0.0)
        explained = comparator.allowance(noise)
        # After a decision, that much noise means that the rows or classes themselves change, so no error is small.
        is_decided = self._pair.first.outputs[n] in self._pair.flow.decided
        least = 0 if explained > comparator.ceiling and is_decided else comparator.ceiling
        is_explained = diff.is_explained or least < diff.error <= explained
        return replace(diff, allowance=min(explained, comparator.ceiling), is_explained=is_explained)
