"""What quantization costs: in all, and operator by operator."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnferry.ir import Array, Model, Node
from nnferry.quantizer.insertion import Calibrated, quantized
from nnferry.quantizer.samples import Samples, open_plain

MAX_MEASURED_SAMPLES = 32
COSTLIEST = 5
_SEARCHED_SECTIONS = 3


@dataclass(frozen=True)
class OperatorCost:
    name: str
    op: str
    error: float  # of the worst output, on the first sample, with this operator alone quantized


def output_errors(model: Model, samples: Samples) -> dict[str, float]:
    energies = np.zeros((len(model.outputs), 2))
    for exact, rounded in samples.run("measuring the error", [samples.model, model], most=MAX_MEASURED_SAMPLES):
        energies += [_energies(*pair) for pair in zip(exact, rounded)]
    return {port.name: _relative(*pair) for port, pair in zip(model.outputs, energies)}


def costliest(calibrated: Calibrated, samples: Samples) -> list[OperatorCost]:
    """Sections of the model are tried first, so that n operators take a few times sqrt(n) runs."""
    inputs = samples.first()
    exact, nodes = open_plain(calibrated.model).run(inputs), calibrated.plan.nodes
    length = math.ceil(math.sqrt(len(nodes) / _SEARCHED_SECTIONS))
    sections = [nodes[start : start + length] for start in range(0, len(nodes), length)]
    is_searched = len(nodes) > len(sections) + _SEARCHED_SECTIONS * length
    total, done = len(sections) + _SEARCHED_SECTIONS * length if is_searched else len(nodes), 0

    def error_of(part: Sequence[Node]) -> float:
        nonlocal done
        samples.progress("ranking operators", done, total)
        done += 1
        rounded = open_plain(quantized(calibrated, part)).run(inputs)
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
