"""LSTM, RNN and SVDF. They keep their state in tensors that they write in place."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnferry.errors import UnsupportedError
from nnferry.importers.tflite.call import Call, converts
from nnferry.importers.validation import static_sizes
from nnferry.ir import Builder, DType, Op, Value, ops
from nnferry.ir.op import check_rank, require
from nnferry.support.records import frozen

_LAYER_NORM_EPSILON = 1e-8
# TFLite lists gates as input, forget, cell and output.
_GATE_ORDER = (0, 3, 1, 2)
_IDENTITY = ops.LeakyRelu(1.0)


@frozen
class _Cell:
    """Where one direction's tensors stand among an LSTM's operands."""

    call: Call
    first: int  # the input gate's weights
    state: int  # the hidden state, which the cell follows
    norms: int | None = None

    def group(self, start: int, count: int) -> list[Value | None]:
        return [self.call.weights(n) if self.call.has(n) else None for n in range(start, start + count)]

    @property
    def weights(self) -> list[Value | None]:
        return self.group(self.first, 4)

    @property
    def recurrence(self) -> list[Value | None]:
        return self.group(self.first + 4, 4)

    @property
    def peepholes(self) -> list[Value | None]:
        """Those of the input, forget, cell and output gates."""
        of_input, of_forget, of_output = self.group(self.first + 8, 3)
        return [of_input, of_forget, None, of_output]

    @property
    def biases(self) -> list[Value | None]:
        return self.group(self.first + 11, 4)

    @property
    def projection(self) -> list[Value]:
        return [value for value in self.group(self.first + 15, 2) if value] if self.call.has(self.first + 15) else []

    @property
    def gains(self) -> list[Value | None]:
        return [None] * 4 if self.norms is None else self.group(self.norms, 4)

    @property
    def activation(self) -> Op | None:
        """The integer kernel has tanh, whatever the file says."""
        return ops.Tanh() if self.call.result_dtype.is_integer else self.call.activation

    @property
    def clip(self) -> float | None:
        clip, q = self.call.option("cell_clip", 0.0), self.call.tensor(self.state + 1).quantization
        limits = [*([clip] if clip > 0 else []), *([q.scales[0] * q.dtype.limits[1]] if q else [])]
        return min(limits, default=None)


def _present(values: Sequence[Value | None]) -> list[Value]:
    require(all(value is not None for value in values), "the weights of a gate are missing")
    return [value for value in values if value is not None]


def _stacked(b: Builder, matrices: Sequence[Value]) -> Value:
    """[1, rows of all, columns]. Quantized weights stay so, with one scale a row."""
    sources = [matrix.made_by(ops.Dequantize) for matrix in matrices]
    stored = [found[1] for found in sources if found and not found[0].axis and found[1][0].is_constant]
    if len(stored) < len(matrices) or len({operands[0].dtype for operands in stored}) > 1:
        return b.unsqueeze(b.concat(matrices, 0), [0])
    integers = b.unsqueeze(b.concat([operands[0] for operands in stored], 0), [0])
    scale, zero_point = (b.concat([b.expand(each[n], [b.dim(each[0], 0)]) for each in stored], 0) for n in (1, 2))
    return b.emit(ops.Dequantize(1), integers, scale, zero_point)


def _state(call: Call, b: Builder, index: int, width: Value) -> Value:
    return b.reshape(call.real(index), [-1, width])


def _lstm(cell: _Cell, b: Builder, x: Value, direction: ops.Direction) -> Value:
    """Every hidden state for a time-major sequence."""
    call = cell.call
    if call.option("diagonal_recurrent_tensors", False):
        raise UnsupportedError("diagonal recurrent weights")
    (of_output,) = _present(cell.recurrence[3:])
    check_rank(of_output.type, 2, "the recurrence")
    states = [_state(call, b, cell.state + n, b.dim(of_output, 1 - n)) for n in range(2)]
    if cell.activation is None:
        call.note("with no activation, LiteRT's output gate passes the cell's input and not its state; so does nnferry")
    if cell.projection or any(cell.gains) or cell.weights[0] is None or cell.activation is None:
        y, states = _scan(b, x, states, lambda step, held: _lstm_step(cell, b, step, *held), direction)
    else:
        weights, recurrence, bias = (
            _stacked(b, _present([group[gate] for gate in _GATE_ORDER]))
            for group in (cell.weights, cell.recurrence, cell.biases)
        )
        peepholes = [_stacked(b, _present([cell.peepholes[n] for n in _GATE_ORDER[:3]]))] if cell.peepholes[3] else []
        activations = (ops.Sigmoid(), cell.activation, cell.activation)
        op = ops.Lstm(direction, activations, has_peepholes=bool(peepholes), cell_clip=cell.clip)
        y, states = _whole(b, op, [x, weights, recurrence, bias], states, peepholes)
    for n, state in enumerate(states):
        call.scope.update(call.tensor(cell.state + n), state)
    return y


def _whole(
    b: Builder, op: ops.Recurrent, operands: list[Value], states: list[Value], extra: Sequence[Value] = ()
) -> tuple[Value, list[Value]]:
    x, weights, recurrence, bias = operands
    if (stored := bias.made_by(ops.Dequantize)) is not None:
        integers, scale, zero_point = stored[1]
        bias = b.mul(b.cast(b.sub(integers, zero_point), DType.FLOAT32), scale)
    bias = b.concat([bias, b.full(b.dims(bias), 0, bias.dtype)], 1)
    y, *last = b.emit_all(op, x, weights, recurrence, bias, *(b.unsqueeze(state, [0]) for state in states), *extra)
    return b.squeeze(y, [1]), last


def _clipped(b: Builder, x: Value, limit: float | None) -> Value:
    return b.emit(ops.Clip(-limit, limit), x) if limit and limit > 0 else x


def _lstm_step(cell: _Cell, b: Builder, x: Value, hidden: Value, memory: Value) -> list[Value]:
    def gate(n: int, activation: Op, seen: Value) -> Value:
        weights, recurrence, bias = _present([cell.weights[n], cell.recurrence[n], cell.biases[n]])
        total = b.add(b.emit(ops.Linear(), x, weights), b.emit(ops.Linear(), hidden, recurrence))
        if (peephole := cell.peepholes[n]) is not None:
            total = b.add(total, b.mul(seen, peephole))
        if (gain := cell.gains[n]) is not None:
            return b.emit(activation, b.emit(ops.LayerNorm((1,), _LAYER_NORM_EPSILON), total, gain, bias))
        return b.emit(activation, b.add(total, bias))

    activation = cell.activation or _IDENTITY
    forget = gate(1, ops.Sigmoid(), memory)
    admit = b.sub(1, forget) if cell.weights[0] is None else gate(0, ops.Sigmoid(), memory)
    fresh = gate(2, activation, memory)
    memory = _clipped(b, b.add(b.mul(forget, memory), b.mul(admit, fresh)), cell.clip)
    hidden = b.mul(gate(3, ops.Sigmoid(), memory), b.emit(activation, memory) if cell.activation else fresh)
    if cell.projection:
        hidden = _clipped(b, b.emit(ops.Linear(), hidden, *cell.projection), cell.call.option("proj_clip", 0.0))
    return [hidden, memory]


def _scan(
    b: Builder,
    x: Value,
    states: list[Value],
    step: Callable[[Value, list[Value]], list[Value]],
    direction: ops.Direction,
) -> tuple[Value, list[Value]]:
    """Apply `step` along the first axis. Returns the first state after each step, and the last states."""
    if x.shape[0] == 1:
        states = step(b.squeeze(x, [0]), states)
        return b.unsqueeze(states[0], [0]), states
    length = b.cast(b.dim(x, 0), DType.INT32)
    times = b.along(b.cast(b.arange(b.dim(x, 0)), DType.INT32), 0, 3)

    def body(carried: list[Value]) -> list[Value]:
        count, history, *held = carried
        time = count if direction is ops.Direction.FORWARD else b.sub(b.sub(length, 1), count)
        held = step(b.gather(x, time), held)
        return [b.add(count, 1), b.where(b.emit(ops.Equal(), times, time), held[0], history), *held]

    history = b.full([b.dim(x, 0), *b.dims(states[0])], 0, x.dtype)
    first = [b.constant(0, DType.INT32), history, *states]
    _, history, *states = b.loop(first, lambda carried: b.emit(ops.Less(), carried[0], length), body)
    return history, states


def _swapped(call: Call, b: Builder, x: Value, *, default: bool = False) -> Value:
    """To time-major order, or back."""
    check_rank(x.type, 3, "the sequence")
    return x if call.option("time_major", default) else b.transpose(x, (1, 0, 2))


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM")
def sequence_lstm(call: Call, b: Builder) -> Value:
    return _swapped(call, b, _lstm(_Cell(call, 1, 18, 20), b, _swapped(call, b, call.input(0)), ops.Direction.FORWARD))


@converts("LSTM")
def single_lstm(call: Call, b: Builder) -> Value | list[Value]:
    if call.option("kernel_type", "FULL") == "FULL":
        return b.squeeze(_lstm(_Cell(call, 1, 18, 20), b, b.unsqueeze(call.input(0), [0]), ops.Direction.FORWARD), [0])
    both = b.concat([call.input(0), call.input(1)], 1)
    gates = b.emit(ops.Linear(), both, call.input(2), call.real(3))
    admit, fresh, forget, reveal = b.split(gates, 1, [gates.type.static_shape[1] // 4] * 4)
    admit, forget, reveal = (b.emit(ops.Sigmoid(), gate) for gate in (admit, forget, reveal))
    memory = b.add(b.mul(admit, b.emit(ops.Tanh(), fresh)), b.mul(forget, call.input(4)))
    hidden = b.mul(reveal, b.emit(ops.Tanh(), memory))
    call.scope.update(call.tensor(1), hidden)
    call.scope.update(call.tensor(4), memory)
    return [hidden, memory, both, gates]


def _rnn(call: Call, b: Builder, x: Value, first: int, direction: ops.Direction) -> Value:
    weights, recurrence, bias = (_stacked(b, [call.weights(first + n)]) for n in range(3))
    state = _state(call, b, first + 3, b.dim(recurrence, 2))
    y, (last,) = _whole(b, ops.Rnn(direction, (call.activation or _IDENTITY,)), [x, weights, recurrence, bias], [state])
    call.scope.update(call.tensor(first + 3), last)
    return y


@converts("RNN")
def single_rnn(call: Call, b: Builder) -> Value:
    return b.squeeze(_rnn(call, b, b.unsqueeze(call.input(0), [0]), 1, ops.Direction.FORWARD), [0])


@converts("UNIDIRECTIONAL_SEQUENCE_RNN")
def sequence_rnn(call: Call, b: Builder) -> Value:
    return _swapped(call, b, _rnn(call, b, _swapped(call, b, call.input(0)), 1, ops.Direction.FORWARD))


@converts("BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional(call: Call, b: Builder) -> list[Value]:
    is_lstm = call.kind.endswith("LSTM")
    auxiliary = 39 if is_lstm else 9
    if any(call.has(n) for n in range(auxiliary + 1, len(call.operator.inputs))):
        raise UnsupportedError("weights for an auxiliary input")
    # With no weights of its own, the auxiliary input is what the reverse direction reads.
    ahead, back = (_swapped(call, b, call.input(n), default=is_lstm) for n in (0, auxiliary * call.has(auxiliary)))
    forward, reverse = ops.Direction.FORWARD, ops.Direction.REVERSE
    if is_lstm:
        results = [_lstm(_Cell(call, 1, 35), b, ahead, forward), _lstm(_Cell(call, 18, 37), b, back, reverse)]
    else:
        results = [_rnn(call, b, ahead, 1, forward), _rnn(call, b, back, 5, reverse)]
    results = [b.concat(results, 2)] if call.option("merge_outputs", False) else results
    return [_swapped(call, b, y, default=is_lstm) for y in results]


@converts("SVDF")
def svdf(call: Call, b: Builder) -> Value:
    """A linear layer, then for each of its outputs a filter over time. `rank` neighbours add up to one unit."""
    features, taps = b.emit(ops.Linear(), call.input(0), call.weights(1)), call.weights(2)
    filters, length = static_sizes(taps, 2, "the filter over time")
    history = b.reshape(call.real(4), [-1, filters, length])
    history = b.concat([b.slice(history, [2], [1], [length]), b.unsqueeze(features, [2])], 2)
    call.scope.update(call.tensor(4), history)
    rank = call.option("rank")
    terms = b.reshape(b.mul(history, taps), [-1, filters // rank, rank * length])
    y = b.reduce(ops.Reduction.SUM, terms, [2], keep=False)
    y = b.add(y, call.real(3)) if call.has(3) else y
    # The integer kernel ignores its activation.
    return y if call.activation is None or call.result_dtype.is_integer else b.emit(call.activation, y)
