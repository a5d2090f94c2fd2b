"""Looks inside both models: which of the first's tensors the second has too, and where that ends."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnferry.feeds.matching import stem
from nnferry.ir import Array, Model, Source, ops
from nnferry.verify.calls import TensorSample, is_not_finite
from nnferry.verify.comparator import Comparator
from nnferry.verify.encodings import Encoding, inner_encodings, real_values
from nnferry.verify.flow import is_saturating
from nnferry.verify.pair import Pair
from nnferry.verify.results import Divergence, TensorError
from nnferry.verify.side import Side

_MAX_SUSPECTS = 4
_MAX_CANDIDATES = 64  # tensors of one size that a tensor is held against
_PREVIEW = 251  # elements that narrow the candidates down
_FINALISTS = 4
_CARRIERS = (ops.Affine, ops.Cast, ops.Concat, ops.FakeQuantize)  # they may vanish in a conversion
_MAX_STEPS_BACK = 8  # nodes before the one that hides the signal


@dataclass(frozen=True)
class _Layer:
    name: str
    source: Source
    encoding: Encoding | None
    operands: tuple[str, ...]  # keys of other layers
    is_ambiguous: bool  # other tensors of the file have the same name


def _layers_of(model: Model) -> dict[str, _Layer]:
    """The file's tensors that depend on the inputs' elements, in order. Of namesakes, the last has its name as key."""
    encodings = inner_encodings(model)
    results = [(source, tensor) for source in model.sources for tensor in source.outputs if tensor and tensor.name]
    inputs = [name for port in model.inputs for name in port.names]
    counts = Counter([*inputs, *(tensor.name for _, tensor in results)])
    last = {tensor.name: index for index, (_, tensor) in enumerate(results)}
    keys = dict.fromkeys(inputs, "")  # what each name stands for so far
    layers = {}
    for index, (source, tensor) in enumerate(results):
        operands = tuple(keys[operand.name] for operand in source.inputs if operand and operand.name in keys)
        if operands and tensor.weights is None and not source.op.upper().startswith("SHAPE"):
            key = keys[tensor.name] = tensor.name if last[tensor.name] == index else f"{tensor.name}\0{index}"
            layers[key] = _Layer(tensor.name, source, encodings.get(tensor.name), operands, counts[tensor.name] > 1)
    return layers


def _samples(side: Side, layers: Mapping[str, _Layer], inputs: Sequence[Array]) -> dict[str, TensorSample]:
    found = side.sample(inputs, tuple(key for key, layer in layers.items() if key == layer.name))
    return {key: _decoded(found[key], layer.encoding) for key, layer in layers.items() if key in found}


def _decoded(sample: TensorSample, encoding: Encoding | None) -> TensorSample:
    return replace(sample, views=[real_values(view, encoding) for view in sample.views])


def _is_whole(array: Array) -> bool:
    return array.dtype.kind != "f" or bool((array == np.rint(array)).all())


def _rescaled(array: Array, like: Array) -> Array:
    """Quantized integers whose parameters their file does not show, read with those that give `like`'s spread."""
    if array.size < 2 or not _is_whole(array) or _is_whole(like) or not array.std():
        return array
    return np.asarray((array - array.mean()) * (like.std() / array.std()) + like.mean())


class Layers:
    """The inner tensors on one set of inputs. Tensors pair by name, or else by having the same numbers."""

    def __init__(self, pair: Pair, inputs: list[Array], trusts_names: bool) -> None:
        """Unless it `trusts_names`, a tensor that differs from its namesake may still agree with another."""
        self._pair, self._trusts_names = pair, trusts_names
        self._layers = _layers_of(pair.first.imported)
        self._ours = _samples(pair.first, self._layers, inputs)
        self._perturbed = _samples(pair.first, self._layers, pair.jittered(inputs, 0))
        self._theirs = _samples(pair.second, _layers_of(pair.second.imported), pair.second_inputs(inputs))
        self.errors = dict(self._pairs())

    def _pairs(self) -> Iterator[tuple[str, TensorError]]:
        by_size, by_stem = defaultdict(list), defaultdict(list)
        for name, sample in self._theirs.items():
            by_size[math.prod(sample.shape)].append(name)
            by_stem[stem(name)].append(name)
        named = {name: [name] if name in self._theirs else by_stem[stem(name)] for name in self._ours}
        named = {name: [] if self._layers[name].is_ambiguous else others for name, others in named.items()}
        claimed = {other for namesakes in named.values() for other in namesakes}
        latest: dict[int, int] = {}  # by size, the place of the last tensor that agreed
        for name, sample in self._ours.items():
            elements, size = sample.views[0], math.prod(sample.shape)
            if is_not_finite(elements):
                continue
            allowance = self._allowance(name)
            best = self._closest(name, named[name])
            is_in_doubt = best is None or (best[0] > allowance and not self._trusts_names)
            if is_in_doubt and np.unique(elements).size > min(2, size - 1):
                start = max(latest.get(size, 0) - _MAX_CANDIDATES // 4, 0)
                candidates = by_size[size][start : start + _MAX_CANDIDATES]
                twin = self._closest(name, [other for other in candidates if best is None or other not in claimed])
                best = twin if twin is not None and twin[0] <= allowance else best
            if best is not None:
                yield name, TensorError(name, best[1], best[0], allowance, self._layers[name].source.name)
                if best[0] <= allowance:
                    latest[size] = by_size[size].index(best[1])

    def _closest(self, name: str, others: Sequence[str]) -> tuple[float, str] | None:
        """The least error among the tensors of the same size, in any layout."""
        ours, comparator = self._ours[name], self._comparator(name)
        elements = ours.views[0]
        views = [
            (other, _rescaled(view, elements) if comparator.is_quantized else view)
            for other in others
            if math.prod(self._theirs[other].shape) == math.prod(ours.shape)
            for view in self._theirs[other].views
        ]
        preview = slice(None, None, elements.size // _PREVIEW + 1)
        views.sort(key=lambda item: np.nan_to_num(np.abs(item[1][preview] - 1.0 * elements[preview]), nan=np.inf).sum())
        return min(((comparator.error(elements, view), other) for other, view in views[:_FINALISTS]), default=None)

    def _allowance(self, name: str) -> float:
        comparator = self._comparator(name)
        noise = comparator.error(self._ours[name].views[0], self._perturbed[name].views[0])
        return min(comparator.allowance(noise), comparator.ceiling)

    def _comparator(self, name: str) -> Comparator:
        encoding, is_integer = self._layers[name].encoding, self._ours[name].views[0].dtype.kind != "f"
        comparator = self._pair.comparator(self._pair.is_quantized)
        return replace(comparator, step=encoding.scale if encoding else float(is_integer))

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
        return Divergence(first.name, first.qualified_op, self._layers[suspects[0]].name, list(others)[:_MAX_SUSPECTS])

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

    def before_saturation(self, outputs: Iterable[str], other_inputs: list[Array]) -> list[TensorError]:
        """The last tensors that still respond to the input, before an ArgMax, a Sigmoid or the like hides that."""
        nodes = self._pair.first.model.graph.nodes()
        decided = {s for node in nodes if not self._pair.flow.decided.isdisjoint(node.outputs) for s in node.sources}
        saturating = decided | {source for node in nodes if is_saturating(node) for source in node.sources}
        only_moves = (node.op.moves_data or isinstance(node.op, _CARRIERS) for node in nodes)
        computing = {source for node, moves in zip(nodes, only_moves) if not moves for source in node.sources}
        elsewhere = _samples(self._pair.first, self._layers, other_inputs)
        found: dict[str, TensorError] = {}
        pending: list[tuple[str, int | None]] = [(name, None) for name in outputs]  # with the steps since saturation
        seen = set()
        while pending:
            name, steps = item = pending.pop()
            if name not in self._layers or item in seen or (steps or 0) > _MAX_STEPS_BACK:
                continue
            seen.add(item)
            layer, error = self._layers[name], self.errors.get(name)
            if steps is not None and name in self._ours and layer.source not in decided:
                comparator = self._comparator(name)
                response = comparator.error(self._ours[name].views[0], elsewhere[name].views[0])
                allowance = self._allowance(name)
                if comparator.responds(response, allowance) and (allowance < comparator.ceiling or comparator.is_fixed):
                    if error is not None:
                        found[name] = error
                        continue
                    if layer.source in computing and layer.source not in saturating:
                        return []  # the second model should have this tensor: agreement before it would prove little
            after = 0 if layer.source in saturating else None if steps is None else steps + 1
            pending += [(operand, after) for operand in layer.operands]
        return list(found.values())
