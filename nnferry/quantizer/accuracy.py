"""What quantization costs: in all, and operator by operator."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from nnferry.executor.scheduler import execute
from nnferry.ir import Array, Model, Node
from nnferry.quantizer.insertion import Calibrated, quantized
from nnferry.quantizer.picture_output import PictureOutput, decibels, squared_error
from nnferry.quantizer.samples import Samples, open_plain
from nnferry.support.records import frozen

MAX_MEASURED_SAMPLES = 32
COSTLIEST = 5
_SEARCHED_SECTIONS = 3


@frozen
class OperatorCost:
    name: str
    op: str
    error: float  # of the worst output, on the first sample, with this operator alone quantized


@frozen
class Accuracy:
    errors: dict[str, float]  # by output
    psnr: float | None = None  # over all the samples, if the result is a picture
    lowest_psnr: float | None = None
    worst: tuple[Array, Array] | None = None  # the pictures with that figure: the float model's, and the other's


def accuracy(model: Model, samples: Samples, picture: PictureOutput | None) -> Accuracy:
    energies, worst = np.zeros((len(model.outputs), 2)), None
    squares: list[float] = []
    for exact, rounded in samples.run("measuring the error", [samples.model, model], most=MAX_MEASURED_SAMPLES):
        energies += [_energies(*pair) for pair in zip(exact, rounded)]
        if picture is not None:
            pictures = picture.pixels(exact), picture.pixels(rounded)
            squares.append(squared_error(*pictures))
            worst = pictures if squares[-1] == max(squares) else worst
    errors = {port.name: _relative(*pair) for port, pair in zip(model.outputs, energies)}
    return Accuracy(errors, decibels(fmean(squares)), decibels(max(squares)), worst) if squares else Accuracy(errors)


def costliest(calibrated: Calibrated, samples: Samples, picture: PictureOutput | None) -> list[OperatorCost]:
    """Sections of the model are tried first, so that n operators take a few times sqrt(n) runs."""
    inputs = samples.first() if picture is None else picture.centre_of(samples.first())

    def run(model: Model) -> list[Array]:
        return open_plain(model).run(inputs) if picture is None else execute(model.graph, inputs)

    exact, nodes = run(calibrated.model), calibrated.plan.nodes
    length = math.ceil(math.sqrt(len(nodes) / _SEARCHED_SECTIONS))
    sections = [nodes[start : start + length] for start in range(0, len(nodes), length)]
    is_searched = len(nodes) > len(sections) + _SEARCHED_SECTIONS * length
    total, done = len(sections) + _SEARCHED_SECTIONS * length if is_searched else len(nodes), 0

    def error_of(part: Sequence[Node]) -> float:
        nonlocal done
        samples.progress("ranking operators", done, total)
        done += 1
        rounded = run(quantized(calibrated, part))
        return max(_relative(*_energies(*pair)) for pair in zip(exact, rounded))

    if is_searched:
        nodes = [node for part in sorted(sections, key=error_of)[-_SEARCHED_SECTIONS:] for node in part]
    costs = [OperatorCost(n.label, n.sources[0].op if n.sources else n.op.name, error_of([n])) for n in nodes]
    samples.progress("ranking operators", total, total)
    worst: dict[str, OperatorCost] = {}
    for cost in sorted(costs, key=lambda cost: -cost.error):
        worst.setdefault(cost.name, cost)
    return list(worst.values())[:COSTLIEST]


def _energies(exact: Array, rounded: Array) -> tuple[float, float]:
    """The squared norms of the difference and of the exact tensor. Elements that one lacks count as zeros."""
    shape = tuple(map(max, exact.shape, rounded.shape))
    first, second = np.zeros(shape), np.zeros(shape)
    first[tuple(map(slice, exact.shape))], second[tuple(map(slice, rounded.shape))] = exact, rounded
    is_finite = np.isfinite(first)
    return float(np.square(second[is_finite] - first[is_finite]).sum()), float(np.square(first[is_finite]).sum())


def _relative(noise: float, signal: float) -> float:
    if noise == 0:
        return 0.0
    return math.sqrt(noise / signal) if signal and not math.isnan(noise) else math.inf
