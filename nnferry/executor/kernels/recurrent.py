"""Recurrent layers. The product with the input is one for all steps, so only the recurrence is in the loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nnferry.executor.arrays import widened
from nnferry.executor.registry import kernel, kernel_of
from nnferry.ir import Array, Op, ops

Activation = Callable[[Array], Array]
# From one step's projected input and the states before it, the states after it.
Cell = Callable[[Array, Sequence[Array]], Sequence[Array]]


def _activation(op: Op, clip: float | None) -> Activation:
    function = kernel_of(op)
    if clip is None:
        return lambda x: np.asarray(function(op, x))
    return lambda x: np.asarray(function(op, x.clip(-clip, clip)))


def _lstm_cell(op: ops.Lstm, activations: Sequence[Op], recurrence: Array, peepholes: Array | None) -> Cell:
    gate, candidate = (_activation(each, op.clip) for each in activations[:2])
    output, size = _activation(activations[2], None), len(recurrence)

    def step(x: Array, states: Sequence[Array]) -> Sequence[Array]:
        hidden, cell = states
        sums = x + hidden @ recurrence
        if peepholes is not None:
            sums[:, :size] += peepholes[:size] * cell
            sums[:, 2 * size : 3 * size] += peepholes[2 * size :] * cell
        gates = gate(sums[:, : 3 * size])
        admit, emit, keep = gates[:, :size], gates[:, size : 2 * size], gates[:, 2 * size :]
        cell = (1 - admit if op.couples_gates else keep) * cell + admit * candidate(sums[:, 3 * size :])
        if op.cell_clip is not None:
            cell = cell.clip(-op.cell_clip, op.cell_clip)
        if peepholes is not None:
            emit = gate(sums[:, size : 2 * size] + peepholes[size : 2 * size] * cell)
        return emit * output(cell), cell

    return step


def _gru_cell(op: ops.Gru, activations: Sequence[Op], recurrence: Array, inner_bias: Array) -> Cell:
    gate, candidate = (_activation(each, op.clip) for each in activations)
    size = len(recurrence)
    for_gates, for_candidate = recurrence[:, : 2 * size], recurrence[:, 2 * size :]

    def step(x: Array, states: Sequence[Array]) -> Sequence[Array]:
        (hidden,) = states
        gates = gate(x[:, : 2 * size] + hidden @ for_gates)
        update, reset = gates[:, :size], gates[:, size:]
        if op.linear_before_reset:
            recalled = reset * (hidden @ for_candidate + inner_bias)
        else:
            recalled = (reset * hidden) @ for_candidate + inner_bias
        return ((1 - update) * candidate(x[:, 2 * size :] + recalled) + update * hidden,)

    return step


def _cell(op: ops.Recurrent, given: ops.RecurrentOperands[Array], direction: int) -> tuple[Cell, Array]:
    """One direction's cell, and the bias to add to its projected input."""
    activations = op.activations[direction * op.activation_count :][: op.activation_count]
    recurrence = given.recurrence[direction].T
    outer, inner = given.bias[direction].reshape(2, -1)
    if isinstance(op, ops.Lstm):
        peepholes = None if given.peepholes is None else given.peepholes[direction]
        return _lstm_cell(op, activations, recurrence, peepholes), outer + inner
    if isinstance(op, ops.Gru):
        gated = 2 * len(recurrence)
        bias = np.concatenate([(outer + inner)[:gated], outer[gated:]])
        return _gru_cell(op, activations, recurrence, inner[gated:]), bias
    activation = _activation(activations[0], op.clip)
    return lambda x, states: (activation(x + states[0] @ recurrence),), outer + inner


@kernel(ops.Lstm, ops.Gru, ops.Rnn)
def recurrent(op: ops.Recurrent, *operands: Array) -> list[Array]:
    given = op.operands([widened(operand) for operand in operands])
    if not op.batch_first:
        return _run(op, given)
    states = [state.swapaxes(0, 1) for state in given.states]
    sequence, *last = _run(op, replace(given, x=given.x.swapaxes(0, 1), states=states))
    return [sequence.swapaxes(0, 2), *(state.swapaxes(0, 1) for state in last)]


def _run(op: ops.Recurrent, given: ops.RecurrentOperands[Array]) -> list[Array]:
    (time, batch, width), lengths = given.x.shape, given.lengths
    if lengths is not None and not ((lengths >= 0) & (lengths <= time)).all():
        raise ValueError(f"the sequence lengths {lengths.tolist()} are not between 0 and {time}")
    sequence = np.empty((time, op.directions, batch, given.recurrence.shape[2]), given.x.dtype)
    last = []
    for direction in range(op.directions):
        step, bias = _cell(op, given, direction)
        projected = given.x.reshape(time * batch, width) @ given.weights[direction].T + bias
        projected = projected.reshape(time, batch, len(bias))
        states: Sequence[Array] = [state[direction] for state in given.states]
        backwards = direction == 1 or op.direction is ops.Direction.REVERSE
        for t in reversed(range(time)) if backwards else range(time):
            before, states = states, step(projected[t], states)
            sequence[t, direction] = states[0]
            if lengths is not None:
                ended = t >= lengths
                sequence[t, direction, ended] = 0
                states = [np.where(ended[:, None], old, new) for old, new in zip(before, states)]
        if lengths is not None:  # an empty sequence ends in zeros, as in ONNX Runtime
            states = [np.where(lengths[:, None] == 0, 0, state) for state in states]
        last.append(states)
    return [sequence, *(np.stack(states) for states in zip(*last))]
