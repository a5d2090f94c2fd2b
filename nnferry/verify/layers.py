"""Looks inside both models: which of the first's tensors the second has too, and where that ends."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnferry.ir import Array, Model, Source, ops
from nnferry.runtimes.harness import Sketch
from nnferry.verify.bridge import stem
from nnferry.verify.flow import Encoding, inner_encodings, is_blinding, real_values
from nnferry.verify.gauge import Gauge, has_nan
from nnferry.verify.pair import Pair
from nnferry.verify.results import Divergence, TensorError
from nnferry.verify.side import Side

_MAX_SUSPECTS = 4
_MAX_RIVALS = 64  # tensors of one size that a tensor is held against
_MAX_STEPS_BACK = 8  # nodes before the one that hides the signal


@dataclass(frozen=True)
class _Layer:
    source: Source
    encoding: Encoding | None
    operands: tuple[str, ...]


def _layers_of(model: Model) -> dict[str, _Layer]:
    """The file's tensors that depend on the inputs' elements, each after those that it is computed from."""
    encodings = inner_encodings(model)
    layers = {
        tensor.name: _Layer(
            source, encodings.get(tensor.name), tuple(operand.name for operand in source.inputs if operand)
        )
        for source in model.sources
        for tensor in source.outputs
        if tensor and tensor.name and tensor.weights is None and not source.op.upper().startswith("SHAPE")
    }
    inputs = {name for port in model.inputs for name in port.names}
    inputs |= {name for name, layer in layers.items() if not layer.operands and layer.source.name in inputs}
    ordered: dict[str, _Layer] = {}
    seen = set(inputs)
    for last in layers:
        stack = [last]
        while stack:
            name = stack[-1]
            seen.add(name)
            operands = layers[name].operands if name not in inputs else ()
            if (earlier := next((n for n in operands if n in layers and n not in seen), None)) is not None:
                stack.append(earlier)
            elif stack.pop() and any(n in inputs or n in ordered for n in operands):
                ordered[name] = layers[name]
    return ordered


def _sketches(side: Side, layers: Mapping[str, _Layer], inputs: Sequence[Array]) -> dict[str, Sketch]:
    found = side.sketch(inputs, tuple(layers))
    return {
        name: replace(found[name], views=[real_values(view, layer.encoding) for view in found[name].views])
        for name, layer in layers.items()
        if name in found
    }


class Layers:
    """The inner tensors on one set of inputs. Tensors pair by name, or else by having the same numbers."""

    def __init__(self, pair: Pair, inputs: list[Array]) -> None:
        self._pair = pair
        self._layers = _layers_of(pair.first.imported)
        self._ours = _sketches(pair.first, self._layers, inputs)
        shaken = _sketches(pair.first, self._layers, pair.jittered(inputs, 0))
        theirs = _sketches(pair.second, _layers_of(pair.second.imported), pair.second_inputs(inputs))
        by_size, by_stem = defaultdict(list), defaultdict(list)
        for name, sketch in theirs.items():
            by_size[math.prod(sketch.shape)].append(name)
            by_stem[stem(name)].append(name)
        self.errors: dict[str, TensorError] = {}
        named = {name: [name] if name in theirs else by_stem[stem(name)] for name in self._ours}
        claimed = {other for namesakes in named.values() for other in namesakes}
        latest: dict[int, int] = {}  # by size, the place of the last tensor that agreed
        for name, sketch in self._ours.items():
            if has_nan(sketch.views[0]):
                continue
            size, gauge = math.prod(sketch.shape), self._gauge(name)
            noise = gauge.error(sketch.views[0], shaken[name].views[0])
            allowance = min(gauge.allowance(noise), gauge.ceiling)
            best = _closest(gauge, sketch, {other: theirs[other] for other in named[name]})
            # Another converter may have used the name for something else.
            is_in_doubt = best is None or (best[0] > allowance and pair.settings.is_foreign)
            if is_in_doubt and np.unique(sketch.views[0]).size > min(2, size - 1):
                start = max(latest.get(size, 0) - _MAX_RIVALS // 4, 0)
                near = by_size[size][start : start + _MAX_RIVALS]
                twin = _closest(gauge, sketch, {n: theirs[n] for n in near if best is None or n not in claimed})
                best = twin if twin is not None and twin[0] <= allowance else best
            if best is not None:
                self.errors[name] = TensorError(name, best[1], best[0], allowance, self._layers[name].source.name)
                if best[0] <= allowance:
                    latest[size] = by_size[size].index(best[1])

    def _gauge(self, name: str) -> Gauge:
        encoding, is_integer = self._layers[name].encoding, self._ours[name].views[0].dtype.kind != "f"
        gauge = self._pair.gauge(self._pair.is_quantized)
        return replace(gauge, step=encoding.scale if encoding else float(is_integer))

    def divergence(self, outputs: Iterable[str]) -> Divergence | None:
        """The first tensor that leads to one of `outputs`, and neither agrees nor leads to one that does."""
        agreeing = [n for n, error in self.errors.items() if not error.diverges and np.ptp(self._floats(n)) > 0]
        wrong = set(outputs)
        tainted = set(wrong)
        for name, layer in self._layers.items():
            if not tainted.isdisjoint(layer.operands):
                tainted.add(name)
        cleared = self._ancestors(name for name in agreeing if name not in tainted)
        suspects = [name for name in self._ancestors(wrong) if name not in cleared]
        if evident := next((n for n in suspects if n in self.errors and self.errors[n].diverges), None):
            suspects = [name for name in self._ancestors([evident]) if name not in cleared]
        if not suspects:
            return None
        first = self._layers[suspects[0]].source
        others = dict.fromkeys(
            self._layers[name].source.name for name in suspects if self._layers[name].source is not first
        )
        return Divergence(first.name, first.qualified_op, suspects[0], list(others)[:_MAX_SUSPECTS])

    def _floats(self, name: str) -> Array:
        view = self._ours[name].views[0]
        return np.nan_to_num(view.astype(np.float64)) if view.size else np.zeros(1)

    def _ancestors(self, names: Iterable[str]) -> dict[str, None]:
        found, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) in self._layers and name not in found:
                found.add(name)
                pending += self._layers[name].operands
        return {name: None for name in self._layers if name in found}

    def before_blinding(self, outputs: Iterable[str], other_inputs: list[Array]) -> list[TensorError]:
        """The last tensors that still respond to the input, before an ArgMax, a Sigmoid or the like hides that."""
        nodes = self._pair.first.model.graph.nodes()
        decided = {s for node in nodes if not self._pair.flow.decided.isdisjoint(node.outputs) for s in node.sources}
        blinding = decided | {source for node in nodes if is_blinding(node) for source in node.sources}
        only_moves = (node.op.moves_data or isinstance(node.op, ops.Affine | ops.Concat) for node in nodes)
        computing = {source for node, moves in zip(nodes, only_moves) if not moves for source in node.sources}
        elsewhere = _sketches(self._pair.first, self._layers, other_inputs)
        found: dict[str, TensorError] = {}
        pending: list[tuple[str, int | None]] = [(name, None) for name in outputs]  # with the steps since blinding
        seen = set()
        while pending:
            name, steps = item = pending.pop()
            if name not in self._layers or item in seen or (steps or 0) > _MAX_STEPS_BACK:
                continue
            seen.add(item)
            layer, error = self._layers[name], self.errors.get(name)
            if steps is not None and name in self._ours and layer.source not in decided:
                gauge = self._gauge(name)
                response = gauge.error(self._ours[name].views[0], elsewhere[name].views[0])
                if gauge.is_telling(response, error.tolerance if error else gauge.tolerance):
                    if error is not None:
                        found[name] = error
                        continue
                    if layer.source in computing and layer.source not in blinding:
                        return []  # the second model should have this tensor: agreement before it would prove little
            after = 0 if layer.source in blinding else None if steps is None else steps + 1
            pending += [(operand, after) for operand in layer.operands]
        return list(found.values())


def _closest(gauge: Gauge, sketch: Sketch, others: Mapping[str, Sketch]) -> tuple[float, str] | None:
    """The least error among the tensors of the same size, in any layout."""
    errors = (
        (gauge.error(sketch.views[0], view), name)
        for name, other in others.items()
        if math.prod(other.shape) == math.prod(sketch.shape)
        for view in other.views
    )
    return min(errors, default=None)
