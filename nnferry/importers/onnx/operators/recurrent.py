"""LSTM, GRU and RNN."""

from __future__ import annotations

import math

from nnferry.errors import UnsupportedError
from nnferry.importers import composites
from nnferry.importers.onnx.call import Call, converts
from nnferry.ir import Op, Value, ops

_DIRECTIONS = {direction.value: direction for direction in ops.Direction}
_DEFAULT_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_PLAIN = {op.name.lower(): op for op in (ops.Relu(), ops.Tanh(), ops.Sigmoid(), ops.Softsign(), ops.Softplus())}


@converts("LSTM", "GRU", "RNN")
def recurrent(call: Call) -> list[Value]:
    return recurrent_layer(call, call.op, call.input(1), call.input(2))


def recurrent_layer(call: Call, kind: str, weights: Value, recurrence: Value) -> list[Value]:
    b, op = call.b, _operator(call, kind)
    call.ignore("hidden_size")
    batch_first = call.flag("layout")

    def swapped(x: Value) -> Value:
        return b.transpose(x, (1, 0, 2)) if batch_first else x

    x, hidden = swapped(call.x), b.dim(recurrence, 2)
    bias = call.optional(3) or b.full([op.directions, b.mul(hidden, 2 * op.gates)], 0, x.dtype)
    states = [
        swapped(call.input(index)) if call.optional(index) else b.full([op.directions, b.dim(x, 1), hidden], 0, x.dtype)
        for index in range(5, 5 + op.state_count)
    ]
    trailing = filter(None, [call.optional(7), _lengths(call, x)])
    every, *last = b.emit_all(op, x, weights, recurrence, bias, *states, *trailing)
    return [b.move_axis(every, 2, 0) if batch_first else every, *map(swapped, last)]


def _lengths(call: Call, x: Value) -> Value | None:
    """None where every sequence is known to be whole."""
    lengths = call.optional(4)
    return None if lengths is None or composites.are_whole_sequences(lengths, x) else lengths


def _operator(call: Call, kind: str) -> ops.Recurrent:
    direction = call.choice("direction", _DIRECTIONS, "forward")
    defaults = _DEFAULT_ACTIVATIONS[kind] * (2 if direction is ops.Direction.BIDIRECTIONAL else 1)
    names = (call.texts("activations") or defaults)[: len(defaults)]
    alphas, betas = call.numbers("activation_alpha", []), call.numbers("activation_beta", [])
    common = (
        direction,
        tuple(_activation(name, alphas, betas) for name in names),
        call.number("clip") if "clip" in call.attributes else None,
    )
    if kind == "LSTM":
        return ops.Lstm(*common, has_peepholes=call.optional(7) is not None, couples_gates=call.flag("input_forget"))
    return ops.Gru(*common, call.flag("linear_before_reset")) if kind == "GRU" else ops.Rnn(*common)


def _activation(name: str, alphas: list[float], betas: list[float]) -> Op:
    """An activation that has parameters takes the next ones from the lists."""

    def take(parameters: list[float], default: float) -> float:
        return parameters.pop(0) if parameters else default

    match name.lower():
        case plain if plain in _PLAIN:
            return _PLAIN[plain]
        case "leakyrelu":
            return ops.LeakyRelu(take(alphas, 0.01))
        case "elu":
            return ops.Elu(take(alphas, 1.0))
        case "hardsigmoid":
            return ops.HardSigmoid(take(alphas, 0.2), take(betas, 0.5))
        case "affine" if (take(alphas, 1.0), take(betas, 0.0)) == (1, 0):
            return ops.Clip(-math.inf, math.inf)
    raise UnsupportedError(f'the activation "{name}"')
