"""Keeps the most harmful layers in float, until pictures that the calibration did not see reach a PSNR.

Each sample is measured with the ranges of the other folds, as in cross-validation, so none is lost to calibration.
"""

from __future__ import annotations

import bisect
import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from nnferry.errors import UnsupportedError
from nnferry.ir import Array, DType, Model, Node
from nnferry.quantizer.accuracy import MAX_MEASURED_SAMPLES
from nnferry.quantizer.calibration import Calibration
from nnferry.quantizer.insertion import quantized
from nnferry.quantizer.picture_output import PictureOutput, decibels, squared_error
from nnferry.quantizer.samples import Samples, open_plain
from nnferry.support.records import frozen

FOLDS = 4
# Fewer pictures than this say little of how pictures differ, so variants of them are measured too.
ENOUGH_PICTURES = 8
_DEVIATIONS = 2
_FAILED_RETURNS = 3


@frozen
class Choice:
    in_float: list[Node]  # the most harmful first
    held_out: float  # the lowest PSNR of a held-out sample
    margin: float  # how much lower that of a new picture may be

    @property
    def expected(self) -> float:
        return self.held_out - self.margin


@dataclass(eq=False)
class _Case:
    fold: int
    sample: Samples  # of one
    exact: Array  # the float model's picture
    psnr: float = 0  # as last measured


def margin_of(psnrs: Sequence[float]) -> float:
    """In dB, from the worst figure to an RMS error two deviations above the median.

    The deviation is that of the worse half, since pictures that do well are no risk.
    """
    errors = [10 ** (-psnr / 20) for psnr in psnrs]
    median = statistics.median(errors)
    deviation = math.sqrt(statistics.fmean([(error - median) ** 2 for error in errors if error > median] or [0]))
    return max(20 * math.log10((median + _DEVIATIONS * deviation) / max(errors)), 0) if deviation else 0


def choose_float_layers(
    calibration: Calibration, folds: Sequence[Samples], picture: PictureOutput, wanted: float
) -> Choice:
    """`folds` are the samples to measure, in the calibration's parts."""
    search = _Search(calibration, folds, picture, wanted)
    if (choice := search.measure(())).expected >= wanted and search.suits_the_samples(()):
        return choice
    order = search.by_harm()
    # With every layer in float, nothing would be quantized.
    most = min(len(order), len(calibration.plan(()).layers) - 1)
    count = bisect.bisect_left(range(most + 1), True, 1, key=lambda count: search.reaches(order[:count]))
    if count > most:
        raise _out_of_reach(search.measure(order[:most]), wanted, calibration.plan(()).activations, folds[0].warnings)
    return search.measure(search.without_needless(order[:count]))


class _Search:
    def __init__(
        self, calibration: Calibration, folds: Sequence[Samples], picture: PictureOutput, wanted: float
    ) -> None:
        self._calibration, self._picture, self._wanted = calibration, picture, wanted
        self._progress = folds[0].progress
        self._errors: dict[tuple[frozenset[Node], _Case, bool], float] = {}
        self._model = functools.lru_cache(FOLDS + 1)(self._quantized)
        samples = [(n, one) for n, fold in enumerate(folds) for one in fold.split(len(fold))]
        samples = samples[:: math.ceil(len(samples) / MAX_MEASURED_SAMPLES)]
        count = max(ENOUGH_PICTURES // len(samples) - 1, 2) if len(samples) < ENOUGH_PICTURES else 0
        variants = [(n, variant) for n, one in samples for variant in one.variants(picture.sized.is_global)[:count]]
        self._cases: list[_Case] = []
        for n, one in (every := [*samples, *variants]):
            self._progress("running the float model", len(self._cases), len(every))
            self._cases.append(_Case(n, one, self._pixels(calibration.model, one)))
        self._samples = self._cases[: len(samples)]

    def measure(self, in_float: Sequence[Node], gives_up: bool = False) -> Choice:
        """With `gives_up`, stop at the first sample that falls short. Those that did worst before come first."""
        self._cases.sort(key=lambda case: case.psnr)
        psnrs: list[float] = []
        for case in self._cases:
            if (frozenset(in_float), case, True) not in self._errors:
                self._progress(f"trying {len(in_float)} layers in float", len(psnrs), len(self._cases))
            psnrs.append(self._psnr(in_float, case, is_held_out=True))
            if gives_up and psnrs[-1] < self._wanted:
                break
        else:
            for case, psnr in zip(self._cases, psnrs):
                case.psnr = psnr
        return Choice(list(in_float), min(psnrs), margin_of(psnrs))

    def suits_the_samples(self, in_float: Sequence[Node]) -> bool:
        """The file has the ranges of all the folds, which are wider."""
        return all(self._psnr(in_float, case, is_held_out=False) >= self._wanted for case in self._samples)

    def reaches(self, in_float: Sequence[Node]) -> bool:
        return self.measure(in_float, gives_up=True).expected >= self._wanted and self.suits_the_samples(in_float)

    def by_harm(self) -> list[Node]:
        """The layers, by the error of each alone on the centre of the worst sample and of a typical one."""
        layers, cases = self._free_layers(), sorted(self._cases, key=lambda case: case.psnr)
        harms = dict.fromkeys(layers, 0.0)
        chosen = list(dict.fromkeys((cases[0], cases[len(cases) // 2])))
        for number, case in enumerate(chosen):
            calibrated = self._calibration.calibrated(held_out=case.fold)
            inputs = self._picture.centre_of(case.sample.first())
            exact = self._picture.run(calibrated.model, inputs)
            for done, layer in enumerate(layers, number * len(layers)):
                self._progress("ranking layers", done, len(chosen) * len(layers))
                if layer in calibrated.plan.nodes:
                    harms[layer] += squared_error(self._picture.run(quantized(calibrated, [layer]), inputs), exact)
        return sorted(layers, key=lambda layer: -harms[layer])

    def without_needless(self, in_float: list[Node]) -> list[Node]:
        """Harms do not quite add up, since neighbours share a rounding. So some layers may go back to integers."""
        failures = 0
        for layer in reversed(in_float[:-1]):
            fewer = [other for other in in_float if other is not layer]
            if self.reaches(fewer):
                in_float = fewer
            elif (failures := failures + 1) == _FAILED_RETURNS:
                break
        return in_float

    def _free_layers(self) -> list[Node]:
        """Those that no integer input or output has its scale from."""
        plan, graph = self._calibration.plan(()), self._calibration.model.graph
        if not plan.to_the_ports or len(plan.layers) == 1:
            return plan.layers
        ports = {*graph.inputs, *graph.outputs}.intersection(plan.tensors())
        return [layer for layer in plan.layers if ports.issubset(self._calibration.plan([layer]).tensors())]

    def _psnr(self, in_float: Sequence[Node], case: _Case, is_held_out: bool) -> float:
        key = frozenset(in_float), case, is_held_out
        if key not in self._errors:
            model = self._model(key[0], case.fold if is_held_out else None)
            self._errors[key] = squared_error(self._pixels(model, case.sample), case.exact)
        return decibels(self._errors[key])

    def _quantized(self, in_float: frozenset[Node], held_out: int | None) -> Model:
        calibrated = self._calibration.calibrated(in_float, held_out)
        return quantized(calibrated, calibrated.plan.nodes)

    def _pixels(self, model: Model, sample: Samples) -> Array:
        return self._picture.pixels(open_plain(model).run(sample.first()))


def _out_of_reach(best: Choice, wanted: float, activations: DType | None, doubts: list[str]) -> UnsupportedError:
    """`doubts` about the samples may be the cause, and would be lost with the result."""
    reached = f"{len(best.in_float)} layers in float, which is all that can be, it is {best.expected:.1f} dB"
    hint = "try --activations int16, or a lower figure" if activations is DType.INT8 else "choose a lower figure"
    return UnsupportedError(f"cannot reach a PSNR of {wanted:g} dB: with {reached}", ". Note: ".join([hint, *doubts]))
