"""A fused LSTM of a TFLite source stays that operator, with its integer arithmetic and its own state."""

from __future__ import annotations

from nnferry.exporters.tflite.conditions import F32
from nnferry.exporters.tflite.own_ops import SourceLstm
from nnferry.exporters.tflite.parameters import stated_parameters
from nnferry.ir import Builder, Graph, Model, Node, Value, ops
from nnferry.ir.queries import is_half
from nnferry.passes.rules import Rule, rule

_SWAP = (1, 0, 2)


def _state_name(x: Value) -> str | None:
    """The input that x is a reshaped view of, if nothing else reads it."""
    while x.sole_user is not None and (reshaped := x.made_by(ops.Reshape)):
        x = reshaped[1][0]
    return x.name if x.node is None and not x.is_constant and x.sole_user is not None else None


def _output_index(x: Value) -> int | None:
    """The only output that x becomes, through reshapes and rounding."""
    while (user := x.sole_user) is not None and isinstance(user.op, ops.Reshape | ops.Affine):
        x = user.output
    return next(iter(x.uses))[1] if len(x.uses) == 1 and x.is_output else None


def _affine(b: Builder, op: ops.Affine, x: Value, parameters: ops.Quantization) -> Value:
    return b.emit(op, x, b.constant(parameters.scales[0], F32), b.constant(parameters.zero_points[0], parameters.dtype))


def keeping_source_lstms(model: Model) -> Rule:
    places = {state.name: index for index, state in enumerate(model.states, len(model.outputs))}

    @rule(ops.Lstm, order=-20)
    def source_lstm_as_it_was(node: Node, b: Builder) -> list[Value] | None:
        if [source.op for source in node.sources] != ["UNIDIRECTIONAL_SEQUENCE_LSTM"]:
            return None
        (source,), given = node.sources, node.op_as(ops.Lstm).operands(node.inputs)
        names = [_state_name(state) or "" for state in given.states]
        if any(name not in places or places[name] != _output_index(y) for name, y in zip(names, node.outputs[1:])):
            return None
        first, weights, result = source.inputs[0], source.inputs[2], source.outputs[0]
        if first is None or weights is None or result is None or is_half(given.weights):
            return None
        computed = [n for n, tensor in enumerate(source.inputs) if tensor and tensor.weights is None]
        was_dequantized = bool(weights.scales) and given.weights.is_constant
        if not set(computed) <= {0, *SourceLstm.state_operands} or was_dequantized:
            return None
        op = SourceLstm(source, given.recurrence.type.static_shape[2], tuple(names))
        order = range(3) if source.attributes.get("time_major") else _SWAP
        x, taken, returned = b.transpose(given.x, order), stated_parameters(first), stated_parameters(result)
        if taken is None or returned is None:
            y = b.emit(op, x)
        else:
            y = b.emit(ops.Fused(op, (taken,), (returned,)), _affine(b, ops.Quantize(), x, taken))
            y = _affine(b, ops.Dequantize(), y, returned)
        return [b.unsqueeze(b.transpose(y, order), [1]), *given.states]

    return source_lstm_as_it_was


def states_in_operators(graph: Graph) -> set[str]:
    """The states that need no variable."""
    operators = (node.op.op if isinstance(node.op, ops.Fused) else node.op for node in graph.nodes())
    return {name for op in operators if isinstance(op, SourceLstm) for name in op.states}
