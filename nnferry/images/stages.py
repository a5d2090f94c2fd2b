"""Cuts a graph at its statistics of the whole picture, into stages that each see only a few rows around a pixel.

The graph has the whole picture's size. A stage is that part of it for a band of rows, with the statistics that
earlier stages gathered as further inputs.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

from nnferry.errors import UnsupportedError
from nnferry.executor.folding import FoldingBuilder
from nnferry.images.geometry import Placement, peak_bytes, trace
from nnferry.images.stretching import stretch
from nnferry.ir import Builder, Graph, Model, Node, Port, TensorType, Value, ops
from nnferry.ir.copying import copy_graph, rebuild
from nnferry.ir.graph import dependencies, replace_uses
from nnferry.ir.types import Perm, inverse, permute
from nnferry.support.records import frozen

_REDUCTIONS = (ops.Reduction.MEAN, ops.Reduction.SUM, ops.Reduction.MAX, ops.Reduction.MIN)
# A band has this many times the rows that it loses at its edges, as far as memory allows.
_ROWS_PER_LOST = 28
_MAX_BAND_MEMORY = 2**27


@frozen
class Statistic:
    """`result` stands for a reduction of `operand`, or without a `kind`, for its variance."""

    result: Value
    operand: Value
    axes: tuple[int, ...]
    kind: ops.Reduction | None


@frozen
class Rows:
    """How a tensor lies along the picture's height."""

    value: Value
    placement: Placement

    @property
    def step(self) -> Fraction:
        return self.placement[0].step

    @property
    def count(self) -> int:
        return self.value.type.static_shape[self.placement[0].axis]

    @property
    def perm(self) -> Perm:
        """The order of axes in which a band is one piece of memory, with the channels last."""
        sides = [reach.axis for reach in self.placement]
        batch = [0] if self.value.shape[0] == 1 and 0 not in sides else []
        return (*batch, *sides, *(axis for axis in range(self.value.rank) if axis not in (*batch, *sides)))

    @property
    def axis(self) -> int:
        """Of the rows, in that order."""
        return self.perm.index(self.placement[0].axis)

    def shape(self, count: int) -> tuple[int, ...]:
        """Of so many rows, in that order."""
        return permute(self.value.type.with_size(self.placement[0].axis, count).static_shape, self.perm)


@frozen
class Stage:
    model: Model  # takes `reads`, and gives `writes` as they are stored
    reads: Sequence[Value]
    writes: Sequence[Value]
    height: int  # of a band, in the picture's pixels
    starts: Sequence[int]
    margins: Sequence[int]  # for each of `writes`, how many rows at a band's lower edge are not the whole picture's
    work: int  # in multiply-adds, and at least 1


@frozen
class Stages:
    graph: Graph
    height: int
    rows: Mapping[Value, Rows]
    statistics: Sequence[Statistic]
    stages: Sequence[Stage]


def cut(graph: Graph, placements: Mapping[Value, Placement], height: int, stride: int, memory: float) -> Stages:
    """Takes the graph apart, which has one output. Raises UnsupportedError if a stage would still see everything.

    `memory` is what the tensors of a band should take.
    """
    rows = {value: Rows(value, placement) for value, placement in placements.items()}
    statistics = [each for node in graph.nodes() for each in _taken_out(node, rows)]
    operands = {each.result: each.operand for each in statistics}
    levels: dict[Value, int] = {}
    nodes = dependencies([*operands.values(), *graph.outputs])

    def level(value: Value) -> int:
        return level(operands[value]) + 1 if value in operands else levels.get(value, 0)

    for node in nodes:
        levels.update(dict.fromkeys(node.outputs, max(map(level, node.inputs))))
    stored = {*operands.values(), graph.outputs[0]}
    stored.update(x for node in nodes for x in node.inputs if x in rows and level(x) < level(node.outputs[0]))
    if graph.outputs[0] not in rows or graph.outputs[0].node is None:
        raise UnsupportedError("the result does not lie over the picture")
    stages = []
    for number in range(level(graph.outputs[0]) + 1):
        writes = [value for value in rows if value in stored and level(value) == number]
        earlier = {value for value in stored if level(value) < number}
        if writes:
            stages.append(_stage(writes, earlier, set(graph.inputs), rows, height, stride, memory))
    return Stages(graph, height, rows, statistics, stages)


def _taken_out(node: Node, rows: dict[Value, Rows]) -> list[Statistic]:
    """Makes the node's statistics of the whole picture free values, if it has any."""
    op, x, b = node.op, node.inputs[0], Builder()
    if isinstance(op, ops.InstanceNorm):
        axes = tuple(op.layout.spatial_axes(x.rank))
    elif isinstance(op, ops.LayerNorm) or (isinstance(op, ops.Reduce) and op.kind in _REDUCTIONS):
        axes = op.axes
    else:
        return []
    if x not in rows or not x.type.is_float or any(reach.axis not in axes for reach in rows[x].placement):
        return []
    reduced = TensorType(x.dtype, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)))
    first, variance = Value(reduced), Value(reduced)
    if isinstance(op, ops.Reduce):
        replace_uses(node.output, first)
        return [Statistic(first, x, axes, op.kind)]
    scale, bias = node.inputs[1:]
    if isinstance(op, ops.InstanceNorm):
        scale, bias = (b.along(each, op.layout.channel_axis(x.rank), x.rank) for each in (scale, bias))
    gain = b.div(scale, b.emit(ops.Sqrt(), b.add(variance, op.epsilon)))
    y = b.add(b.mul(b.sub(x, first), gain), bias)
    rows[y] = Rows(y, rows[x].placement)
    del rows[node.output]
    replace_uses(node.output, y)
    return [Statistic(first, x, axes, ops.Reduction.MEAN), Statistic(variance, x, axes, None)]


def _stage(
    writes: list[Value],
    earlier: set[Value],
    fed: set[Value],
    rows: Mapping[Value, Rows],
    height: int,
    stride: int,
    memory: float,
) -> Stage:
    graph, reads = _extracted(writes, earlier)
    banded = {inner: rows[outer] for inner, outer in zip(graph.inputs, reads) if outer in rows}
    traces = {x: trace(graph, x, (each.placement[0].axis, each.placement[1].axis)) for x, each in banded.items()}
    if any(found.is_global for found in traces.values()):
        raise UnsupportedError("a stage depends on the whole picture")
    margins, lost = [], 0
    for result, written in zip(graph.outputs, map(rows.__getitem__, writes)):
        first, last = 0, written.count
        for x, found in traces.items():
            if result in found.placements:
                reach = found.placements[result][0]
                first = max(first, math.ceil(reach.before / reach.step))
                last = min(last, math.floor((banded[x].count - reach.after) / reach.step))
        margins.append(written.count - last)
        lost = max(lost, math.ceil((height - (last - first) * written.step) / stride) * stride)
    least = max((math.ceil(found.smallest * banded[x].step) for x, found in traces.items()), default=1)
    band, starts = _bands(height, stride, lost, least, peak_bytes(graph) / height, memory)
    work = sum(_work(node) for node in graph.nodes())
    stretch(graph, list(traces.values()))
    model = _for_band(graph, reads, writes, fed, rows, height - band)
    return Stage(model, reads, writes, band, starts, margins, work)


def _work(node: Node) -> int:
    types = [value.type for value in node.outputs]
    work = node.op.multiply_adds(node.input_types, types)
    return (work if isinstance(work, int) else 0) + 1 + sum(math.prod(t.static_shape) for t in types if t.is_static)


def _extracted(writes: Sequence[Value], earlier: set[Value]) -> tuple[Graph, list[Value]]:
    """A graph of its own for these tensors, and what its inputs stand for."""
    b, reads = Builder(), []
    copies: dict[Value, Value] = {}

    def copy_of(value: Value) -> Value:
        if value not in copies:
            copies[value] = Value(value.type, weights=value.weights)
            reads.extend([] if value.is_constant else [value])
        return copies[value]

    for node in dependencies(writes, through=lambda value: value not in earlier):
        copies.update(zip(node.outputs, rebuild(node, b, [copy_of(value) for value in node.inputs])))
    outputs = [copy_of(value) for value in writes]
    return Graph([copies[value] for value in reads], outputs), reads


def _bands(height: int, stride: int, lost: int, least: int, row_bytes: float, memory: float) -> tuple[int, list[int]]:
    """The height of the fewest equal bands, and where each starts."""
    wanted = max(memory / row_bytes, min(_ROWS_PER_LOST * lost, _MAX_BAND_MEMORY / row_bytes, 4 * memory / row_bytes))
    count = math.ceil(max(height - lost, 1) / max(wanted - lost, lost, stride))
    advance = math.ceil(max((height - lost) / count, least - lost, 1) / stride) * stride
    band = min(advance + lost, height)
    return band, [*range(0, height - band, advance), height - band]


def _for_band(
    graph: Graph, reads: list[Value], writes: list[Value], fed: set[Value], rows: Mapping[Value, Rows], fewer: int
) -> Model:
    """The stage for a band of `fewer` pixels than the picture has, with stored tensors in their order of axes."""

    def banded(value: Value) -> TensorType:
        if value not in rows:
            return value.type
        return value.type.with_size(rows[value].placement[0].axis, rows[value].count - int(fewer / rows[value].step))

    graph, b = copy_graph(graph, [banded(value) for value in reads], FoldingBuilder()), Builder()
    if [value.shape for value in graph.outputs] != [banded(value).shape for value in writes]:
        raise UnsupportedError("a stage takes no other size")
    for index, value in enumerate(writes):
        graph.sink.set_input(index, b.transpose(graph.outputs[index], rows[value].perm))
    for index, (old, value) in enumerate(zip(list(graph.inputs), reads)):
        if value in rows and value not in fed:
            graph.inputs[index] = Value(old.type.with_shape(permute(old.shape, rows[value].perm)))
            replace_uses(old, b.transpose(graph.inputs[index], inverse(rows[value].perm)))
    return Model(graph, [Port(f"x{n}") for n in range(len(reads))], [Port(f"y{n}") for n in range(len(writes))])
