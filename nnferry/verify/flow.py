"""What a graph tells about how its results may differ between two right implementations."""

from __future__ import annotations

from nnferry.ir import DType, Model, Node, Value, ops

# A tiny change of an operand can change their results by much.
_DECISIONS = (
    ops.ArgMaxPool,
    ops.ArgReduce,
    ops.Atan2,
    ops.Comparison,
    ops.DetectionOutput,
    ops.FloorDiv,
    ops.Mod,
    ops.NonMaxSuppression,
    ops.NonZero,
    ops.Opaque,
    ops.PaddedNonMaxSuppression,
    ops.Rem,
    ops.Rounder,
    ops.Sign,
    ops.TopK,
    ops.Unique,
)
_SATURATING = (ops.Sigmoid, ops.HardSigmoid, ops.Softmax, ops.Tanh)


def is_decision(node: Node) -> bool:
    if isinstance(node.op, ops.Cast):
        return node.inputs[0].type.is_float and not node.output.type.is_float
    if isinstance(node.op, ops.GridSample):
        return node.op.interpolation is ops.Interpolation.NEAREST
    return isinstance(node.op, _DECISIONS)


def is_saturating(node: Node) -> bool:
    """Whether the node may give the same for operands that differ much."""
    return is_decision(node) or isinstance(node.op, _SATURATING)


class Flow:
    """Sorts the values of a model's main graph by what they depend on."""

    def __init__(self, model: Model) -> None:
        graph = model.graph
        self.varying = set(graph.inputs)  # on the inputs' elements, not only their shapes
        self.inexact = {value for value in graph.inputs if value.type.is_float}  # on rounded arithmetic
        self.decided: set[Value] = set()  # on a decision about something inexact, which a tie can turn
        self.quantized: set[Value] = set()  # on quantized weights or activations
        self.has_quantized_activations = False
        self.has_decided_layers = False  # a layer takes what decisions gave, as in a binary network
        self.has_quantized_recurrence = False
        self.has_half_arithmetic = False
        for node in graph.nodes():
            if not isinstance(node.op, ops.ShapeOf):
                self._follow(node)
        if model.states:  # these bring anything to any output, a call later
            for values in (self.decided, self.quantized):
                if not values.isdisjoint(graph.outputs[len(model.outputs) :]):
                    values.update(graph.outputs)

    def _follow(self, node: Node) -> None:
        nodes = [node, *(inner for region in node.op.regions for inner in region.walk())]
        is_varying = not self.varying.isdisjoint(node.inputs)
        is_inexact = is_varying and any(v in self.inexact or v.type.is_float for v in (*node.inputs, *node.outputs))
        quantizes = any(isinstance(each.op, ops.Affine | ops.FakeQuantize | ops.Fused) for each in nodes)
        decides = is_inexact and any(map(is_decision, nodes))
        for values, applies in (
            (self.varying, is_varying),
            (self.inexact, is_inexact),
            (self.decided, decides or not self.decided.isdisjoint(node.inputs)),
            (self.quantized, quantizes or not self.quantized.isdisjoint(node.inputs)),
        ):
            if applies:
                values.update(node.outputs)
        self.has_decided_layers |= isinstance(node.op, ops.Filtering | ops.Linear) and node.inputs[0] in self.decided
        self.has_quantized_activations |= is_varying and quantizes
        self.has_quantized_recurrence |= isinstance(node.op, ops.Recurrent) and node.inputs[0] in self.quantized
        self.has_half_arithmetic |= is_varying and any(value.dtype is DType.FLOAT16 for value in node.outputs)
        self.has_half_arithmetic |= any(value.dtype is DType.BFLOAT16 for value in (*node.inputs, *node.outputs))
