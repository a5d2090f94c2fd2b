"""What a graph tells about how its results may differ between two right implementations."""

from __future__ import annotations

from nnferry.ir import DType, Model, Node, Source, Value, ops
from nnferry.passes.quantization.dynamic import was_hybrid, was_rounding_nbits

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
# Runtimes compute these to an absolute error, however small the result is.
APPROXIMATED = (
    *(ops.Sigmoid, ops.HardSigmoid, ops.Tanh, ops.Erf, ops.Sin, ops.Cos, ops.Log, ops.Log1p, ops.Expm1, ops.Recurrent),
    *(ops.Gelu, ops.Swish, ops.HardSwish, ops.Softplus, ops.Mish, ops.Elu, ops.Softmax, ops.LogSoftmax),
    *(ops.Asin, ops.Acos, ops.Atan, ops.Sinh, ops.Asinh, ops.Acosh, ops.Atanh),
)


def is_decision(node: Node) -> bool:
    if isinstance(node.op, ops.Cast):
        return node.inputs[0].type.is_float and not node.output.type.is_float
    if isinstance(node.op, ops.GridSample):
        return node.op.interpolation is ops.Interpolation.NEAREST
    return isinstance(node.op, _DECISIONS)


def is_quantizer(node: Node) -> bool:
    if isinstance(node.op, ops.Fused):
        return any(node.op.outputs)
    return isinstance(node.op, ops.Quantize | ops.FakeQuantize)


def rounds_inside(node: Node) -> bool:
    """Whether its runtime quantizes activations where the graph shows no tensor for them."""
    if isinstance(node.op, ops.Fused):
        return not any(node.op.outputs)
    if isinstance(node.op, ops.Recurrent):
        return any(tensor and tensor.scales for source in node.sources for tensor in source.inputs)
    is_layer = isinstance(node.op, ops.Filtering | ops.Linear | ops.MatMul)
    return node.op.rounds_its_input or (is_layer and any(map(_is_hybrid, node.sources)))


def is_partial_sum(value: Value) -> bool:
    """Whether it is a dynamic product that still lacks its zero points' term, and so only resembles the whole one."""
    user = value.sole_user
    if value.node is None or user is None or not isinstance(user.op, ops.Add) or not rounds_inside(value.node):
        return False
    return any(term.node and isinstance(term.node.op, ops.Linear) and term is not value for term in user.inputs)


def _is_hybrid(source: Source) -> bool:
    x, *others = source.inputs or (None,)
    has_integer_weights = any(tensor and tensor.scales for tensor in others)
    return was_rounding_nbits(source) or was_hybrid(source) or bool(x and x.type.is_float and has_integer_weights)


class Flow:
    """Sorts the values of a model's main graph by what they depend on."""

    def __init__(self, model: Model) -> None:
        graph = model.graph
        self.varying = set(graph.inputs)  # on the inputs' elements, not only their shapes
        self.inexact = {value for value in graph.inputs if value.type.is_float}  # on rounded arithmetic
        self.approximated: set[Value] = set()  # on a function that is computed to an absolute error
        self.decided: set[Value] = set()  # on a decision about something inexact, which a tie can turn
        self.quantized: set[Value] = set()  # on quantized activations
        self.has_quantizers = False  # nodes that quantize activations
        self.has_quantized_weights = False
        self.has_quantized_recurrence = False
        self.has_half_arithmetic = False
        self.has_bfloat16 = False
        for node in graph.nodes():
            if not isinstance(node.op, ops.ShapeOf):
                self._follow(node)
        if model.states:  # these bring anything to any output, a call later
            for values in (self.decided, self.quantized, self.approximated):
                if not values.isdisjoint(graph.outputs[len(model.outputs) :]):
                    values.update(graph.outputs)

    def _follow(self, node: Node) -> None:
        nodes = [node, *(inner for region in node.op.regions for inner in region.walk())]
        is_varying = not self.varying.isdisjoint(node.inputs)
        is_inexact = is_varying and any(v in self.inexact or v.type.is_float for v in (*node.inputs, *node.outputs))
        quantizes = is_varying and any(is_quantizer(each) and not each.inputs[0].is_constant for each in nodes)
        hidden = [each for each in nodes if is_varying and rounds_inside(each)]
        for values, starts in (
            (self.varying, False),
            (self.inexact, is_inexact),
            (self.approximated, any(isinstance(each.op, APPROXIMATED) for each in nodes)),
            (self.decided, is_inexact and any(map(is_decision, nodes))),
            (self.quantized, quantizes or hidden),
        ):
            if starts or not values.isdisjoint(node.inputs):
                values.update(node.outputs)
        self.has_quantizers |= quantizes
        self.has_quantized_weights |= any(isinstance(n.op, ops.Affine | ops.FakeQuantize | ops.Fused) for n in nodes)
        self.has_quantized_recurrence |= any(isinstance(each.op, ops.Recurrent) for each in hidden)
        self.has_half_arithmetic |= is_varying and any(value.dtype is DType.FLOAT16 for value in node.outputs)
        self.has_bfloat16 |= any(value.dtype is DType.BFLOAT16 for value in (*node.inputs, *node.outputs))
