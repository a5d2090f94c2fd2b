"""The parts into which cuts divide a graph."""

from __future__ import annotations

import enum
from collections.abc import Collection, Sequence

from nnferry.ir import Builder, Graph, Model, Node, Port, Source, Value, ops
from nnferry.ir.copying import rebuild
from nnferry.passes.quantization.selection import selected_operands
from nnferry.support.records import frozen
from nnferry.verify.flow import APPROXIMATED, Flow, is_quantizer, rounds_inside
from nnferry.verify.tensors import Grid

_SAME_STEP = 1e-6
_TABULATED = (*APPROXIMATED, ops.Exp, ops.Rsqrt, ops.Sqrt)  # 16-bit kernels interpolate in a table


class Rounding(enum.IntEnum):
    """What quantization does on the way from the cuts to a tensor."""

    NONE = 0
    LAST = 1  # one rounding, and no arithmetic after it: right results are at most one step apart
    INSIDE = 2


def roundings(model: Model, flow: Flow, grids: dict[Value, Grid], cuts: Collection[Value]) -> dict[Value, Rounding]:
    found: dict[Value, Rounding] = {}
    for node in model.graph.nodes():
        if flow.varying.isdisjoint(node.outputs):
            continue
        before = max((found.get(x, Rounding.NONE) for x in node.inputs if x not in cuts), default=Rounding.NONE)
        nested = (inner for region in node.op.regions for inner in region.walk())
        if rounds_inside(node) or any(is_quantizer(inner) or rounds_inside(inner) for inner in nested):
            after = Rounding.INSIDE
        elif is_quantizer(node):
            after = _after_quantizer(before, grids.get(node.inputs[0]), grids.get(node.outputs[0]))
            if node.outputs[0].dtype.bits == 16 and (maker := node.inputs[0].node) and isinstance(maker.op, _TABULATED):
                after = Rounding.INSIDE
        elif isinstance(node.op, ops.Dequantize | ops.Cast) or selected_operands(node):
            after = before
        else:
            after = Rounding.INSIDE if before else Rounding.NONE
        found.update(dict.fromkeys(node.outputs, after))
    return found


def _after_quantizer(before: Rounding, earlier: Grid | None, own: Grid | None) -> Rounding:
    if earlier is not None and own is not None:
        ratios = own.real.step.min() / earlier.real.step.max(), own.real.step.max() / earlier.real.step.min()
        if all(abs(ratio - 1) < _SAME_STEP for ratio in ratios):  # only the type or the range changes
            return before
        if min(ratios) > 1:
            return max(before, Rounding.LAST)
    return Rounding.INSIDE if before else Rounding.LAST


@frozen
class Part:
    """The nodes that compute `outputs` from cuts and from the graph's inputs."""

    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value]

    @staticmethod
    def before(outputs: Sequence[Value], cuts: Collection[Value]) -> Part:
        nodes: dict[Node, None] = {}
        inputs: dict[Value, None] = {}
        seen: set[Node] = set()
        pending: list[Value | Node] = [value.node or value for value in reversed(outputs)]
        while pending:
            item = pending[-1]
            if isinstance(item, Value) or item in nodes:
                pending.pop()
                inputs.update({item: None} if isinstance(item, Value) and not item.is_constant else {})
            elif item in seen:
                nodes[item] = None
            else:
                seen.add(item)
                pending += [x.node if x.node and x not in cuts else x for x in reversed(item.inputs)]
        return Part(list(nodes), list(inputs), list(outputs))

    def sources(self, flow: Flow) -> list[Source]:
        """The file's nodes that work on the inputs' elements."""
        varying = (node for node in self.nodes if not flow.varying.isdisjoint(node.outputs))
        # The first reader of a TFLite tensor gets the Dequantize node that all readers share.
        found = (
            source
            for node in varying
            for source in node.sources
            if not isinstance(node.op, ops.Dequantize) or not any(tensor and tensor.scales for tensor in source.inputs)
        )
        return list(dict.fromkeys(found)) or [source for node in self.nodes[-1:] for source in node.sources]

    def as_model(self) -> Model:
        b = Builder()
        copies = {value: Value(value.type) for value in self.inputs}
        inputs = list(copies.values())

        def copy_of(value: Value) -> Value:
            return copies[value] if value in copies else Value(value.type, weights=value.weights)

        for node in self.nodes:
            b.sources = node.sources
            results = rebuild(node, b, [copy_of(value) for value in node.inputs])
            copies.update((old, new) for old, new in zip(node.outputs, results) if old not in copies)
        return model_around(Graph(inputs, [copy_of(value) for value in self.outputs]))


def model_around(graph: Graph) -> Model:
    inputs = [Port(f"input_{n}") for n in range(len(graph.inputs))]
    return Model(graph, inputs, [Port(f"output_{n}") for n in range(len(graph.outputs))])
