"""Whether tensors agree, differ, or cannot be judged because rounding noise or ties decide them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np

from nnferry.errors import Error
from nnferry.ir import Array
from nnferry.support.records import frozen
from nnferry.verify.comparator import Comparator, Measure, as_floats
from nnferry.verify.noise import FLOAT_NOISE, InvalidInput, Noise

_NOISE_RUNS, _TIE_RUNS = (0, 2, 1, *range(4, 30, 2)), range(4)
_MIN_RUNS = 5  # after these, only for a few elements among many, whose noise may have been small by chance
_MARGIN = 8  # a difference of up to this many times an element's noise shows nothing
_NORM_MARGIN = 3
_TIE_GAIN = 32  # more noise, so that it turns every tie that rounding may turn
_MANY = 1000  # elements
_CHAOS = 0.02  # of an element's scale
_JUMP = 10  # tolerances
_MAX_LEFT_OUT = 0.25  # of the elements that are not zero


class Outcome(enum.Enum):
    AGREES = enum.auto()
    DIFFERS = enum.auto()
    NOISY = enum.auto()  # noise explains the difference, but decides too much of the tensor
    IN_DOUBT = enum.auto()  # noise does not explain all of it, but turns decisions that might


@frozen
class Judgement:
    outcome: Outcome
    error: float
    tolerance: float
    left_out: int = 0  # elements that differ by no more than their own noise
    reason: str | None = None  # what differs, if `error` does not say it
    is_biased: bool = False  # no element is more than one step off, but too many are in one direction


class Trial:
    """One tensor in both models. `is_decided` says that it depends on something that a tie can turn."""

    def __init__(
        self, comparator: Comparator, expected: Array, actual: Array, is_decided: bool, elsewhere: Array | None = None
    ) -> None:
        self.comparator, self.expected, self.actual, self.is_decided = comparator, expected, actual, is_decided
        self._errors = comparator.errors(expected, actual, elsewhere)
        self._left_out = np.zeros(self._errors.shape, bool)
        self.error = comparator.total(self._errors)
        self._is_in_doubt = self._is_chaotic = False
        self.runs = 0
        self.is_above_noise = False  # so that further runs of the same noise would not change the outcome

    @property
    def differs(self) -> bool:
        return self.error > self.comparator.tolerance

    @property
    def needs_noise(self) -> bool:
        return self.differs and not self._is_in_doubt and not self._is_chaotic

    def judgement(self) -> Judgement:
        count, tolerance = int(np.count_nonzero(self._left_out)), self.comparator.tolerance
        if self._is_chaotic:
            return Judgement(Outcome.NOISY, self.error, tolerance, count)
        if self.differs:
            outcome = Outcome.IN_DOUBT if self._is_in_doubt else Outcome.DIFFERS
            shapes = (list(array.shape[1:]) for array in (self.actual, self.expected))
            reason = None if self.actual.shape == self.expected.shape else "has the shape {}, not {}".format(*shapes)
            return Judgement(outcome, self.error, tolerance, reason=reason)
        if not count:
            return Judgement(Outcome.AGREES, self.error, tolerance)
        signal = self.expected.size if self.comparator.measure is Measure.SHARE else np.count_nonzero(self.expected)
        return Judgement(
            Outcome.NOISY if count > _MAX_LEFT_OUT * signal else Outcome.AGREES, self.error, tolerance, count
        )

    def allow_for_noise(self, steady: Array, disturbed: Array, is_half: bool) -> None:
        if self.comparator.measure is not Measure.ELEMENTS or not self._are_alike(steady, disturbed):
            return
        expected = as_floats(self.expected)
        noise = _MARGIN * np.abs(as_floats(disturbed) - steady)
        if is_half:  # the user asked for less precision, and not for another result
            noise = np.minimum(
                noise, self.comparator.tolerance * np.abs(expected).max(initial=0, where=np.isfinite(expected))
            )
        differences = np.abs(self.actual - expected)
        self._leave_out(differences <= noise)
        # Where the least disturbance moves most of a tensor by much, the estimate itself is no longer to be trusted.
        is_large = noise * self._errors > _CHAOS * differences
        self._is_chaotic |= not is_half and 2 * int(is_large.sum()) > max(int(np.count_nonzero(expected)), _MANY)
        explained = int(self._left_out.sum())
        left, self.runs = int((self._errors > self.comparator.tolerance).sum()) - explained, self.runs + 1
        self.is_above_noise = left > (max(explained, _MANY) if self.runs < _MIN_RUNS else explained // 10)

    def allow_for_ties(self, steady: Array, disturbed: Array) -> None:
        comparator = self.comparator
        moved = comparator.errors(steady, disturbed)
        if comparator.measure is Measure.NORM:
            self._is_in_doubt |= _NORM_MARGIN * comparator.total(moved) >= self.error
            return
        jumps = moved > (0 if comparator.measure is Measure.SHARE else min(_JUMP * comparator.tolerance, 0.1))
        if self._are_alike(steady, disturbed):
            self._leave_out(jumps)
        self._is_in_doubt |= bool(jumps.any())

    def doubt(self) -> None:
        self._is_in_doubt = True

    def _are_alike(self, *arrays: Array) -> bool:
        return len({array.shape for array in (self.expected, self.actual, *arrays)}) == 1

    def _leave_out(self, elements: Array) -> None:
        self._left_out |= elements & (self._errors > self.comparator.tolerance)
        self.error = self.comparator.total(np.where(self._left_out, 0, self._errors))


# Opens the noise of a model, with what turns the model's outputs into one array for each trial.
NoiseSource = tuple[Callable[[], Noise], Callable[[list[Array]], Sequence[Array]]]


def judge(trials: Sequence[Trial], sources: Iterable[NoiseSource], amount: float) -> list[Judgement]:
    """Noise costs several runs, so it is measured only while a difference is left. Raises InvalidInput."""
    for open, arrange in sources:
        if any(trial.needs_noise for trial in trials):
            try:
                noise = open()
            except InvalidInput:
                raise
            except Error:
                for trial in (trial for trial in trials if trial.is_decided):
                    trial.doubt()
                continue
            with suppress(Error):  # the noise may lead to an index that is out of range
                _allow_for(noise, arrange, trials, amount)
    return [trial.judgement() for trial in trials]


def _allow_for(
    noise: Noise, arrange: Callable[[list[Array]], Sequence[Array]], trials: Sequence[Trial], amount: float
) -> None:
    steady = arrange(noise.steady)
    for trial in trials:
        trial.runs, trial.is_above_noise = 0, False

    def run(amount: float, number: int) -> list[tuple[Trial, Array, Array]]:
        found = zip(trials, steady, arrange(noise.disturbed(amount, number)))
        return [each for each in found if each[0].needs_noise]

    for number in _NOISE_RUNS:
        waiting = [
            t for t in trials if t.needs_noise and t.comparator.measure is Measure.ELEMENTS and not t.is_above_noise
        ]
        for trial, before, after in run(amount, number) if waiting else ():
            trial.allow_for_noise(before, after, amount > FLOAT_NOISE)
            if trial.is_decided and trial.differs:
                trial.allow_for_ties(before, after)
    for number in _TIE_RUNS:
        waiting = [trial for trial in trials if trial.needs_noise and trial.is_decided]
        gain = _TIE_GAIN ** (2 if any(trial.comparator.measure is Measure.NORM for trial in waiting) else 1)
        for trial, before, after in run(max(gain * FLOAT_NOISE, 4 * amount), number) if waiting else ():
            if trial.is_decided:
                trial.allow_for_ties(before, after)
