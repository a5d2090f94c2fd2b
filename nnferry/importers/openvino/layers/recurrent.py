"""Recurrent cells and sequences, and variables."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.openvino import LSTM_GATES, RECURRENT_ACTIVATIONS
from nnferry.importers import composites
from nnferry.importers.openvino.site import Site, indices, modern
from nnferry.importers.validation import at_least, exactly, static_sizes
from nnferry.ir import Op, TensorType, Value, Weights, ops
from nnferry.ir.types import inverse

_ACTIVATIONS = {name: op for op, name in RECURRENT_ACTIVATIONS.items()}
_DEFAULT_ACTIVATIONS = {"lst": ("sigmoid", "tanh", "tanh"), "gru": ("sigmoid", "tanh"), "rnn": ("tanh",)}


def operator(at: Site, direction: ops.Direction) -> ops.Recurrent:
    family = at.layer.type.lower()[:3]
    names = at.words("activations", _DEFAULT_ACTIVATIONS[family])[: len(_DEFAULT_ACTIVATIONS[family])]
    if not set(names) <= set(_ACTIVATIONS):
        raise UnsupportedError(f"the activations {', '.join(names)}")
    activations: tuple[Op, ...] = tuple(_ACTIVATIONS[name] for name in names)
    activations *= 2 if direction is ops.Direction.BIDIRECTIONAL else 1
    clip = at.real("clip", 0) or None
    if family == "gru":
        return ops.Gru(direction, activations, clip, at.flag("linear_before_reset"))
    return (ops.Lstm if family == "lst" else ops.Rnn)(direction, activations, clip)


def recur(
    at: Site, op: ops.Recurrent, x: Value, states: Sequence[Value], parameters: Sequence[Value], *lengths: Value
) -> list[Value]:
    """The operands are laid out as ours, but the gates and the one bias are as OpenVINO has them."""
    b, (weights, recurrence, bias) = at.b, exactly(3, parameters, "weights and biases")
    directions, _, hidden = static_sizes(recurrence, 3, "the recurrence")
    if isinstance(op, ops.Lstm):
        order = np.arange(4 * hidden).reshape(4, hidden)[list(inverse(LSTM_GATES))].ravel()
        weights, recurrence, bias = (b.gather(part, order, 1) for part in parameters)
    if isinstance(op, ops.Gru) and op.linear_before_reset:
        bias, last = b.split(bias, 1, [3 * hidden, hidden])
        second = b.pad(last, [0, 2 * hidden], [0, 0])
    else:
        second = b.full([directions, op.gates * hidden], 0, bias.dtype)
    return b.emit_all(op, x, weights, recurrence, b.concat([bias, second], 1), *states, *lengths)


def cell_parameters(at: Site, op: ops.Recurrent, given: Sequence[Value]) -> list[Value]:
    b, (weights, recurrence, *rest) = at.b, at_least(2, given, "weights and biases")
    if len(rest) > 1 and (rest[1].array().any() or at.flag("input_forget")):
        raise UnsupportedError("peepholes or coupled gates")
    width = (op.gates + at.flag("linear_before_reset")) * static_sizes(recurrence, 2, "the recurrence")[1]
    bias = rest[0] if rest else b.full([width], 0, weights.dtype)
    return [b.unsqueeze(part, [0]) for part in (weights, recurrence, bias)]


@modern("LSTMCell", "GRUCell", "RNNCell")
def cell(at: Site, x: Value, *operands: Value) -> list[Value]:
    b, op = at.b, operator(at, ops.Direction.FORWARD)
    states = [b.unsqueeze(state, [0]) for state in operands[: op.state_count]]
    _, *last = recur(at, op, b.unsqueeze(x, [0]), states, cell_parameters(at, op, operands[op.state_count :]))
    return [b.squeeze(state, [0]) for state in last]


@modern("LSTMSequence", "GRUSequence", "RNNSequence")
def sequence(at: Site, x: Value, *operands: Value) -> list[Value]:
    b, op = at.b, operator(at, at.member("direction", ops.Direction))
    at_least(op.state_count + 5, (x, *operands), "operands")
    states, (lengths, *parameters) = operands[: op.state_count], operands[op.state_count :]
    if len(parameters) > 3 and parameters[3].array().any():
        raise UnsupportedError("peepholes")
    x, *starts = (b.transpose(value, [1, 0, 2]) for value in (x, *states))
    given = [] if composites.are_whole_sequences(lengths, x) else [indices(b, lengths)]
    if given and not isinstance(x.shape[0], int):
        given = []
        if not _is_from_sizes(lengths):
            at.note("with a free time axis, OpenVINO ignores the sequence lengths, and so does nnferry")
    every, *last = recur(at, op, x, starts, parameters[:3], *given)
    return [b.transpose(every, [2, 1, 0, 3]), *(b.transpose(state, [1, 0, 2]) for state in last)]


def _is_from_sizes(lengths: Value) -> bool:
    """As converters spell whole sequences."""
    while lengths.node is not None and (lengths.node.op.moves_data or isinstance(lengths.node.op, ops.Cast)):
        lengths = lengths.node.inputs[0]
    return lengths.made_by(ops.ShapeOf) is not None


def read_variable(at: Site, name: str, initial: Weights) -> Value:
    if name not in at.context.read:
        at.context.read[name] = at.context.session.add_state(name, initial)
    return at.context.read[name]


def zeros(type: TensorType) -> Weights:
    shape = type.static_shape
    return Weights(type.dtype, shape, lambda: np.zeros(shape, type.dtype.numpy))
