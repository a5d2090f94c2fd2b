"""Recurrent layers, with the tensors and equations of ONNX's LSTM, GRU and RNN."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import field
from typing import ClassVar, Generic, TypeVar

from nnferry.errors import InvalidModelError
from nnferry.ir.dims import Dim
from nnferry.ir.op import Op, check_float, check_indices, check_rank, require
from nnferry.ir.types import TensorType
from nnferry.support.records import frozen

_Operand = TypeVar("_Operand")


class Direction(enum.Enum):
    FORWARD = "forward"
    REVERSE = "reverse"
    BIDIRECTIONAL = "bidirectional"


@frozen
class RecurrentOperands(Generic[_Operand]):
    """In operand order. D is the number of directions, H the hidden size, and G the number of gates."""

    x: _Operand  # [time, batch, inputs]
    weights: _Operand  # [D, G H, inputs]
    recurrence: _Operand  # [D, G H, H]
    bias: _Operand  # [D, 2 G H]: that of the weights, then that of the recurrence
    states: Sequence[_Operand]  # each [D, batch, H]: the hidden state, and for an LSTM the cell
    peepholes: _Operand | None  # [D, 3 H], only where the operator has them
    lengths: _Operand | None  # [batch], optional


@frozen
class Recurrent(Op):
    """Results: every hidden state as [time, D, batch, H], zero past a sequence's length; then the last states."""

    direction: Direction
    activations: tuple[Op, ...]  # unary operators: those of the forward direction, then those of the reverse
    clip: float | None = None  # bounds the input of each gate's activation
    # The batch changes places with the first axis of the input, of the states and of each result, as in OpenVINO.
    batch_first: bool = field(default=False, kw_only=True)

    gates: ClassVar[int]
    state_count: ClassVar[int] = 1
    activation_count: ClassVar[int]

    @property
    def directions(self) -> int:
        return 2 if self.direction is Direction.BIDIRECTIONAL else 1

    def operands(self, inputs: Sequence[_Operand]) -> RecurrentOperands[_Operand]:
        x, weights, recurrence, bias, *rest = inputs
        states, rest = rest[: self.state_count], rest[self.state_count :]
        peepholes = rest.pop(0) if isinstance(self, Lstm) and self.has_peepholes else None
        return RecurrentOperands(x, weights, recurrence, bias, states, peepholes, rest[0] if rest else None)

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        given, d = self.operands(inputs), self.directions
        check_float(given.x)
        check_rank(given.x, 3, "the input")
        check_rank(given.recurrence, 3, "the recurrence")
        require(len(self.activations) == d * self.activation_count, "the number of activations is wrong")
        require(len(given.states) == self.state_count, "an initial state is missing")
        (first, second, width), hidden = given.x.shape, given.recurrence.shape[2]
        last = (first, d, hidden) if self.batch_first else (d, second, hidden)
        expected = [
            (given.weights, (d, self.gates * hidden, width)),
            (given.recurrence, (d, self.gates * hidden, hidden)),
            (given.bias, (d, 2 * self.gates * hidden)),
            *((state, last) for state in given.states),
        ]
        for operand, shape in expected:
            if not given.x.with_shape(shape).admits(operand):
                raise InvalidModelError(f"an operand is {operand}, but must be {given.x.with_shape(shape)}")
        if given.lengths is not None:
            check_indices(given.lengths)
        return (given.x.with_shape((first, d, second, hidden)), *[given.x.with_shape(last)] * self.state_count)

    def multiply_adds(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return inputs[0].shape[0] * inputs[0].shape[1] * (inputs[1].size + inputs[2].size)


@frozen
class Lstm(Recurrent):
    """Gates in the order input, output, forget, cell."""

    has_peepholes: bool = False
    couples_gates: bool = False  # the forget gate is 1 minus the input gate
    cell_clip: float | None = None  # bounds the cell state, as in TFLite

    gates = 4
    state_count = 2
    activation_count = 3


@frozen
class Gru(Recurrent):
    """Gates in the order update, reset, hidden."""

    linear_before_reset: bool = False

    gates = 3
    activation_count = 2


class Rnn(Recurrent):
    """One gate."""

    gates = 1
    activation_count = 1
