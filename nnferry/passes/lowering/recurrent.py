"""LSTM, GRU and RNN as matrix products and activations, step by step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from nnferry.ir import Builder, DType, Node, Op, Value, ops
from nnferry.passes.lowering.support import SLOWER, split_weights
from nnferry.passes.rules import rule

# Up to this many steps, straight code is smaller and faster than a loop.
_FEW_STEPS = 8
_MAX_UNROLLED_STEPS = 1024

# From the projected input of one step and the states to the next states.
Cell = Callable[[Value, Sequence[Value]], list[Value]]


@rule(ops.Recurrent, description="a bidirectional layer as two", order=-1)
def directions_apart(node: Node, b: Builder) -> list[Value] | None:
    op = node.op_as(ops.Recurrent)
    if op.directions == 1 or op.batch_first:
        return None
    x, *per_direction = node.inputs
    lengths = [per_direction.pop()] if op.operands(node.inputs).lengths is not None else []
    halves = zip(*(split_weights(b, operand, 2) for operand in per_direction))
    activations = op.activations[: op.activation_count], op.activations[op.activation_count :]
    forward, backward = (
        b.emit_all(replace(op, direction=direction, activations=functions), x, *operands, *lengths)
        for direction, functions, operands in zip((ops.Direction.FORWARD, ops.Direction.REVERSE), activations, halves)
    )
    return [b.concat(pair, 1 if n == 0 else 0) for n, pair in enumerate(zip(forward, backward))]


@rule(ops.Recurrent, order=-2)
def full_lengths_dropped(node: Node, b: Builder) -> list[Value] | None:
    op = node.op_as(ops.Recurrent)
    given = op.operands(node.inputs)
    if op.batch_first or given.lengths is None or not isinstance(given.x.shape[0], int):
        return None
    return b.emit_all(node.op, *node.inputs[:-1]) if (given.lengths.array() == given.x.shape[0]).all() else None


@rule(ops.Recurrent, description="a reverse layer as a forward one on the reversed sequence")
def reverse_as_forward(node: Node, b: Builder) -> list[Value] | None:
    op, (x, *others) = node.op_as(ops.Recurrent), node.inputs
    if op.direction is not ops.Direction.REVERSE or op.batch_first or op.operands(node.inputs).lengths is not None:
        return None
    backwards = ops.Reverse((0,))
    sequence, *last = b.emit_all(replace(op, direction=ops.Direction.FORWARD), b.emit(backwards, x), *others)
    return [b.emit(backwards, sequence), *last]


class _Layer:
    """One direction of a layer. The input's share of every gate is computed for all the steps at once."""

    def __init__(self, node: Node, b: Builder) -> None:
        self.b, self.op = b, node.op_as(ops.Recurrent)
        self.given = given = self.op.operands(node.inputs)
        self.hidden = given.recurrence.type.static_shape[2]
        self.recurrence = b.squeeze(given.recurrence, [0])
        bias, self.recurrent_bias = b.split(b.squeeze(given.bias, [0]), 0, [self.op.gates * self.hidden] * 2)
        if not isinstance(self.op, ops.Gru):
            bias = b.add(bias, self.recurrent_bias)
        self.projected = b.emit(ops.Linear(), given.x, b.squeeze(given.weights, [0]), bias)
        self.states = [b.squeeze(state, [0]) for state in given.states]
        self._cell = self._lstm() if isinstance(self.op, ops.Lstm) else self._gru() if self.op.gates > 1 else self._rnn

    def step(self, time: Value, projected: Value, states: Sequence[Value]) -> list[Value]:
        """The next states. Past its length, a sequence keeps those that it has."""
        following = self._cell(projected, states)
        if self.given.lengths is None:
            return following
        is_running = self._is_running(time)
        return [self.b.where(is_running, new, old) for new, old in zip(following, states)]

    def results(self, sequence: Value, states: Sequence[Value]) -> list[Value]:
        b = self.b
        if self.given.lengths is not None:
            sequence = b.where(self._is_running(b.positions(b.dim(sequence, 0), 0, 3)), sequence, 0)
            states = [b.where(self._is_running(b.constant(0, DType.INT32)), state, 0) for state in states]
        return [b.unsqueeze(sequence, [1]), *(b.unsqueeze(state, [0]) for state in states)]

    def _is_running(self, time: Value) -> Value:
        b, lengths = self.b, self.given.lengths
        assert lengths is not None
        return b.emit(ops.Less(), b.cast(time, DType.INT32), b.cast(b.unsqueeze(lengths, [1]), DType.INT32))

    def _gate(self, activation: Op, x: Value) -> Value:
        return self.b.emit(activation, x if self.op.clip is None else self.b.clip(x, -self.op.clip, self.op.clip))

    def _rnn(self, projected: Value, states: Sequence[Value]) -> list[Value]:
        total = self.b.add(projected, self.b.emit(ops.Linear(), states[0], self.recurrence))
        return [self._gate(self.op.activations[0], total)]

    def _gru(self) -> Cell:
        b, op, size = self.b, self.op, self.hidden
        assert isinstance(op, ops.Gru)
        parts = zip(*(split_weights(b, operand, 3) for operand in (self.recurrence, self.recurrent_bias)))
        of_update, of_reset, of_candidate = parts

        def cell(projected: Value, states: Sequence[Value]) -> list[Value]:
            (hidden,), (update, reset, candidate) = states, b.split(projected, 1, [size] * 3)
            update = self._gate(op.activations[0], b.add(update, b.emit(ops.Linear(), hidden, *of_update)))
            reset = self._gate(op.activations[0], b.add(reset, b.emit(ops.Linear(), hidden, *of_reset)))
            if op.linear_before_reset:
                recalled = b.mul(reset, b.emit(ops.Linear(), hidden, *of_candidate))
            else:
                recalled = b.emit(ops.Linear(), b.mul(reset, hidden), *of_candidate)
            candidate = self._gate(op.activations[1], b.add(candidate, recalled))
            return [b.add(b.mul(b.sub(1, update), candidate), b.mul(update, hidden))]

        return cell

    def _lstm(self) -> Cell:
        b, op, size = self.b, self.op, self.hidden
        assert isinstance(op, ops.Lstm)
        peepholes = [] if self.given.peepholes is None else b.split(self.given.peepholes, 1, [size] * 3)

        def cell(projected: Value, states: Sequence[Value]) -> list[Value]:
            hidden, memory = states
            sums = b.split(b.add(projected, b.emit(ops.Linear(), hidden, self.recurrence)), 1, [size] * 4)

            def gate(n: int, seen: Value) -> Value:
                return self._gate(
                    op.activations[0], b.add(sums[n], b.mul(seen, peepholes[n])) if peepholes else sums[n]
                )

            admitted = gate(0, memory)
            kept = b.sub(1, admitted) if op.couples_gates else gate(2, memory)
            memory = b.add(b.mul(kept, memory), b.mul(admitted, self._gate(op.activations[1], sums[3])))
            if op.cell_clip is not None:
                memory = b.clip(memory, -op.cell_clip, op.cell_clip)
            return [b.mul(gate(1, memory), b.emit(op.activations[2], memory)), memory]

        return cell


def _unrolled(node: Node, b: Builder, limit: int) -> list[Value] | None:
    op, count = node.op_as(ops.Recurrent), node.inputs[0].shape[0]
    if op.directions != 1 or op.batch_first or not isinstance(count, int) or not 0 < count <= limit:
        return None
    layer = _Layer(node, b)
    states, outputs = layer.states, {}
    for time in range(count)[:: 1 if op.direction is ops.Direction.FORWARD else -1]:
        projected = b.squeeze(b.cut(layer.projected, 0, time, time + 1), [0])
        states = layer.step(b.constant(time, DType.INT32), projected, states)
        outputs[time] = states[0]
    return layer.results(b.stack([outputs[time] for time in range(count)], 0), states)


@rule(ops.Recurrent, description="a recurrent layer unrolled", order=SLOWER)
def unrolled_if_short(node: Node, b: Builder) -> list[Value] | None:
    return _unrolled(node, b, _FEW_STEPS)


@rule(ops.Recurrent, description="a recurrent layer as a loop", order=SLOWER + 1)
def as_loop(node: Node, b: Builder) -> list[Value] | None:
    op = node.op_as(ops.Recurrent)
    if op.directions != 1 or op.batch_first:
        return None
    layer = _Layer(node, b)
    count, batch, _ = b.sizes(layer.projected)
    steps = b.cast(b.dim(layer.projected, 0), DType.INT32)

    def body(carried: list[Value]) -> list[Value]:
        done, sequence, *states = carried
        time = done if op.direction is ops.Direction.FORWARD else b.sub(b.sub(steps, 1), done)
        states = layer.step(time, b.gather(layer.projected, time), states)
        # The sequence keeps its shape from round to round, which every back end's loop can carry.
        filled = b.emit(ops.ScatterND(), sequence, b.reshape(time, [1, 1]), b.unsqueeze(states[0], [0]))
        return [b.add(done, 1), filled, *states]

    empty = b.full([count, batch, layer.hidden], 0, layer.projected.dtype)
    initial = [b.constant(0, DType.INT32), empty, *layer.states]
    _, sequence, *states = b.loop(initial, lambda carried: b.emit(ops.Less(), carried[0], steps), body)
    return layer.results(sequence, states)


@rule(ops.Recurrent, description="a recurrent layer unrolled", order=SLOWER + 2)
def unrolled(node: Node, b: Builder) -> list[Value] | None:
    return _unrolled(node, b, _MAX_UNROLLED_STEPS)
