"""What the float model's tensors look like on the samples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from nnferry.errors import ArgumentError
from nnferry.ir import Array, Node, Value, ops
from nnferry.ir.queries import layer_channel_axis
from nnferry.quantizer.plan import Plan
from nnferry.quantizer.samples import Samples

BINS = 2048
# Beyond this, products of scales overflow float32.
_MAX_RANGE = 2.0**64


@dataclass
class Statistics:
    bounds: dict[Value, tuple[float, float]] = field(default_factory=dict)  # these include 0
    histograms: dict[Value, Array] = field(default_factory=dict)  # BINS counts between the bounds
    means: dict[Node, Array] = field(default_factory=dict)  # of a layer's input, by channel
    calls: Counter[Node] = field(default_factory=Counter)  # how many went into each mean

    def add_mean(self, node: Node, mean: Array, calls: int) -> None:
        before = self.means.get(node, 0)
        self.calls[node] += calls
        self.means[node] = before + (mean - before) * calls / self.calls[node]

    def widen(self, value: Value, low: float, high: float) -> None:
        before = self.bounds.get(value, (0, 0))
        self.bounds[value] = min(low, before[0]), max(high, before[1])


def merged(parts: Sequence[Statistics]) -> Statistics:
    """Those of all the parts' samples."""
    if len(parts) == 1:
        return parts[0]
    whole = Statistics()
    for part in parts:
        for value, bounds in part.bounds.items():
            whole.widen(value, *bounds)
        for node, mean in part.means.items():
            whole.add_mean(node, mean, part.calls[node])
    for part in parts:
        for value, counts in part.histograms.items():
            own_edges, edges = (np.linspace(*each.bounds[value], BINS + 1) for each in (part, whole))
            spread = np.diff(np.interp(edges, own_edges, np.append(0, counts.cumsum())))
            whole.histograms[value] = whole.histograms.get(value, 0) + spread
    return whole


def observe(plan: Plan, folds: Sequence[Samples], *, with_histograms: bool) -> list[Statistics]:
    """The statistics of each part of the samples."""
    parts, watched, layers = [Statistics() for _ in folds], set(plan.tensors()), set(plan.layers)

    def note_bounds(found: Statistics, value: Value, array: Array) -> None:
        if value not in watched:
            return
        low, high = float(array.min(initial=0)), float(array.max(initial=0))
        if not high - low < _MAX_RANGE:
            raise _has_no_range(value)
        found.widen(value, low, high)
        for node in value.users:
            if node in layers and array.size and isinstance(node.op, ops.Conv | ops.Linear):
                axis = layer_channel_axis(node)
                mean = array.mean(tuple(n for n in range(array.ndim) if n != axis), np.float64)
                found.add_mean(node, mean, 1)

    def note_histogram(found: Statistics, value: Value, array: Array) -> None:
        low, high = found.bounds.get(value, (0, 0))
        if high - low > np.finfo(np.float32).tiny * BINS:
            places = ((array - low) * (BINS / (high - low))).astype(np.int32).clip(0, BINS - 1)
            found.histograms[value] = found.histograms.get(value, 0) + np.bincount(places.ravel("K"), minlength=BINS)

    passes = {"finding ranges": note_bounds, **({"weighing outliers": note_histogram} if with_histograms else {})}
    for stage, observer in passes.items():
        for samples, part in zip(folds, parts):
            for _ in samples.run(stage, [samples.model], partial(observer, part)):
                pass
    return parts


def input_energies(layers: Sequence[Node], samples: Samples) -> dict[Node, Array]:
    """For each Linear that a sample reaches, the sum of the squares of each of its inputs."""
    watched = {layer.inputs[0] for layer in layers}
    sums: dict[Value, Array] = {}

    def note(value: Value, array: Array) -> None:
        if value in watched:
            sums[value] = sums.get(value, 0) + np.square(array, dtype=np.float64).sum(tuple(range(array.ndim - 1)))

    for _ in samples.run("weighing the inputs", [samples.model], note):
        pass
    return {layer: sums[layer.inputs[0]] for layer in layers if layer.inputs[0] in sums}


def _has_no_range(value: Value) -> ArgumentError:
    what = f'the result of "{value.node.label}"' if value.node else f'"{value.name}"'
    return ArgumentError(
        f"{what} holds NaN, infinity or huge values, so it has no range",
        "check that the samples are scaled as the model expects, or spare the nodes beside it with --keep-float",
    )
