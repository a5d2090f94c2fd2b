"""A model from picture to picture, at whatever size is wanted."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from nnferry.compiler.diagnostics import refuse_unreadable
from nnferry.compiler.pipeline import simplified
from nnferry.errors import ArgumentError, Error
from nnferry.executor.folding import FoldingBuilder
from nnferry.images.geometry import Placement, Reach, Trace, peak_bytes, trace
from nnferry.images.mirrors import joined_borders_as_pad
from nnferry.images.norms import norm_rules
from nnferry.images.ports import PicturePort, picture_axes, picture_output
from nnferry.images.stages import Stages, cut
from nnferry.images.stretching import stretch
from nnferry.images.tiling import Side, Size
from nnferry.ir import Graph, Model, TensorType, Value
from nnferry.ir.copying import copy_graph
from nnferry.passes.engine import rewrite
from nnferry.support.records import frozen

# Where sizes are free, the graph is studied at this one, which every usual stride and scale divides.
_PROBE = 384
# The least overlap of tiles where a result depends on the whole picture.
_GLOBAL_OVERLAP = 32
_COMPANION_RATIOS = tuple(map(Fraction, ("1", "2", "3", "4", "8", "1/2", "1/3", "1/4", "1/8")))


@frozen
class Feed:
    """A picture input, with its size over the first one's."""

    port: PicturePort
    ratios: tuple[Fraction, Fraction]
    is_aligned: bool  # its pixels lie over the output's, as a style picture's do not

    def size_for(self, size: Size) -> Size:
        return int(size[0] * self.ratios[0]), int(size[1] * self.ratios[1])


class SizedModel:
    """`ports` are the picture inputs by position; `types` gives the type of every other input.

    The size that counts is the first picture's, or with `smallest_first`, that of the smallest that shapes an output.
    """

    def __init__(
        self, model: Model, ports: Mapping[int, PicturePort], types: Mapping[int, TensorType], smallest_first: bool
    ) -> None:
        self._model, self._types = model, types
        self.input_names = [port.name for port in model.inputs]
        self._canonical = simplified(model)
        refuse_unreadable(f"run {model.label} on a picture", self._canonical)
        graph, sizes = self._first_static_graph(ports)
        rewrite(graph, [joined_borders_as_pad])
        traced = {index: trace(graph, graph.inputs[index], port.axes) for index, port in ports.items()}
        order = list(ports)
        if smallest_first:
            order.sort(key=lambda n: (traced[n].placements.keys().isdisjoint(graph.outputs), math.prod(sizes[n])))
        traces = [traced[index] for index in order]
        self.own_size = sizes[order[0]]
        self.output_index, self.output, reaches = self._find_output(graph, traces[0])
        result = graph.outputs[self.output_index]
        self.feeds = {
            index: Feed(ports[index], _ratios(sizes[index], self.own_size), result in found.placements)
            for index, found in zip(order, traces)
        }
        self._sizes = sizes
        self.is_global = result not in traces[0].placements or any(found.is_global for found in traces)
        self.sides = self._own_sides = [self._side(side, reach, traces) for side, reach in enumerate(reaches)]
        self.bytes_per_pixel = peak_bytes(graph) / math.prod(self.own_size)
        if None in self.subject.size:
            self._stretched = self._canonical.graph
        else:
            stretch(graph, [found for found, feed in zip(traces, self.feeds.values()) if feed.is_aligned])
            self._stretched = graph
            self._measure_trim_at_stride()

    @property
    def subject(self) -> PicturePort:
        return next(iter(self.feeds.values())).port

    def _first_static_graph(self, ports: Mapping[int, PicturePort]) -> tuple[Graph, dict[int, Size]]:
        failures = []
        for sizes in _candidate_sizes(ports):
            try:
                return self._copy(self._canonical.graph, ports, sizes), sizes
            except Error as error:
                failures.append(error)
        hint = "give a size that it takes with --shape"
        raise ArgumentError(f"the model does not take a picture of {_PROBE}x{_PROBE}: {failures[0].message}", hint)

    def _copy(self, graph: Graph, ports: Mapping[int, PicturePort], sizes: Mapping[int, Size]) -> Graph:
        types = [
            ports[n].type.with_shape(ports[n].shape_at(sizes[n])) if n in ports else self._types.get(n, value.type)
            for n, value in enumerate(graph.inputs)
        ]
        return copy_graph(graph, types, FoldingBuilder())

    def _find_output(self, graph: Graph, found: Trace) -> tuple[int, PicturePort, Sequence[Reach]]:
        """The first output that is a picture. Where the trace does not arrive, the sizes give the scale."""
        for index, (port, value) in enumerate(zip(self._model.outputs, graph.outputs)):
            if not value.type.is_static:
                continue
            reaches, shape = found.placements.get(value), value.type.static_shape
            if reaches is None and value.rank > 2 and (guess := picture_axes(value)) is not None:
                steps = _ratios(self.own_size, (shape[guess[0][0]] or 1, shape[guess[0][1]] or 1))
                reaches = tuple(map(Reach, guess[0], steps)) if steps[0] == steps[1] != self.own_size[0] else None
            if reaches and (picture := picture_output(port.name, value, (reaches[0].axis, reaches[1].axis))):
                return index, picture, reaches
        outputs = ", ".join(f'"{port.name}" is {value.type}' for port, value in zip(self._model.outputs, graph.outputs))
        raise ArgumentError(f"no output of the model is a picture: {outputs}", "write the arrays with -o FILE.npz")

    def _side(self, side: int, reach: Reach, traces: Sequence[Trace]) -> Side:
        strides, scale = [reach.step.numerator], 1 / reach.step
        for found, feed in zip(traces, self.feeds.values()):
            if feed.is_aligned:
                strides += [(found.stride(side) / feed.ratios[side]).numerator, feed.ratios[side].denominator]
        trim = math.floor(self.own_size[side] * scale) - self.output.type.static_shape[reach.axis]
        reaches = [
            (found.placements[value][side], feed.ratios[side])
            for found, feed in zip(traces, self.feeds.values())
            for value in found.placements
            if value.is_output
        ]
        before = max((each.before / ratio for each, ratio in reaches), default=Fraction(0))
        after = max((each.after / ratio for each, ratio in reaches), default=Fraction(0))
        return Side(scale, math.lcm(*strides), trim, trim // 2, before, after, traces[0].smallest)

    def _measure_trim_at_stride(self) -> None:
        """At a size that the stride does not divide, rounding adds to what the graph trims."""
        height, width = (side.rounded_up(length) for side, length in zip(self.sides, self.own_size))
        graph = None if (height, width) == self.own_size else self._graph_at((height, width))
        if graph is not None:
            shape = graph.outputs[self.output_index].type.static_shape
            self.sides = [
                side.with_trim(int(length * side.scale) - shape[axis])
                for side, length, axis in zip(self.sides, (height, width), self.output.axes)
            ]

    def _graph_at(self, size: Size) -> Graph | None:
        sizes = {n: feed.size_for(size) if feed.is_aligned else self._sizes[n] for n, feed in self.feeds.items()}
        sizes[next(iter(self.feeds))] = size
        try:
            graph = self._copy(self._stretched, {n: feed.port for n, feed in self.feeds.items()}, sizes)
        except Error:
            return None
        return graph if graph.outputs[self.output_index].type.is_static else None

    def at(self, size: Size) -> Model | None:
        """The model for pictures of this size, if its result then has the size that it should."""
        graph = self._graph_at(size)
        height, width = (int(length * side.scale) - side.trim for side, length in zip(self.sides, size))
        if graph is None or graph.outputs[self.output_index].shape != self.output.shape_at((height, width)):
            return None
        return self._model if size == self.subject.size else replace(self._canonical, graph=graph)

    def in_stages(self, size: Size, memory: float) -> Stages | None:
        """The model for pictures of this size, cut at its statistics of the whole picture, if that frees it of them."""
        graph = self._graph_at(size) if self.at(size) and not self._model.states else None
        if graph is None:
            return None
        graph = copy_graph(Graph(graph.inputs, [graph.outputs[self.output_index]]))
        rewrite(graph, [joined_borders_as_pad, *norm_rules()])
        placements: dict[Value, Placement] = {}
        for index, feed in self.feeds.items():
            found = trace(graph, graph.inputs[index], feed.port.axes).placements if feed.is_aligned else {}
            for value, placement in found.items():
                placements[value] = tuple(replace(r, step=r.step / ratio) for r, ratio in zip(placement, feed.ratios))
        try:
            return cut(graph, placements, size[0], self.sides[0].stride, memory)
        except Error:
            return None

    def at_own_size(self) -> tuple[Model, Sequence[Side], list[int]]:
        """The model as it is, with its sides and the overlaps of tiles of its size."""
        # The overlap gives way, or the tiles would hardly advance.
        pairs = zip(self._own_sides, self.own_size)
        return self._model, self._own_sides, [max(min(self.overlap(side), n // 3), side.margin) for side, n in pairs]

    def overlap(self, side: Side) -> int:
        return max(side.overlap, side.rounded_up(_GLOBAL_OVERLAP) if self.is_global else 0)

    def size_of(self, index: int) -> Size:
        """The size at which a picture that is not aligned is fed."""
        return self._sizes[index]


def _candidate_sizes(ports: Mapping[int, PicturePort]) -> Iterator[dict[int, Size]]:
    """Sizes to study the graph at. Only trying tells how large a second picture of free size must be."""
    first, *others = ports
    has_free_other = any(None in ports[index].size for index in others)
    for ratio in _COMPANION_RATIOS if has_free_other else _COMPANION_RATIOS[:1]:
        probes = {index: _PROBE if index == first else int(_PROBE * ratio) for index in ports}
        yield {index: (port.size[0] or probes[index], port.size[1] or probes[index]) for index, port in ports.items()}


def _ratios(size: Size, other: Size) -> tuple[Fraction, Fraction]:
    return Fraction(size[0], other[0]), Fraction(size[1], other[1])
