"""Recurrent layers, whose two weight matrices are one blob, and Kaldi's memory."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.importers.openvino.layers import recurrent
from nnferry.importers.openvino.legacy.blobs import blob, optional_blob
from nnferry.importers.openvino.site import Site, indices, legacy
from nnferry.ir import DType, TensorType, Value, ops
from nnferry.ir.types import fixed

_DIRECTIONS = {ops.Direction.FORWARD: "forward", ops.Direction.REVERSE: "backward"}


def _parameters(at: Site, op: ops.Recurrent, x: Value) -> Sequence[Value]:
    hidden, (width,) = at.integer("hidden_size"), fixed(x.shape[-1:])
    matrices = at.b.split(blob(at, "weights", [op.gates * hidden, width + hidden]), 1, [width, hidden])
    bias = optional_blob(at, "biases")
    return matrices if bias is None else [*matrices, bias]


def _states(at: Site, op: ops.Recurrent, batch: Value, given: Sequence[Value]) -> Sequence[Value]:
    return given[: op.state_count] or [at.b.full([batch, at.integer("hidden_size")], 0, DType.FLOAT32)] * op.state_count


@legacy("LSTMCell", "GRUCell", "RNNCell")
def cell(at: Site, x: Value, *given: Value) -> list[Value]:
    op = recurrent.operator(at, ops.Direction.FORWARD)
    return recurrent.cell(at, x, *_states(at, op, at.b.dim(x, 0), given), *_parameters(at, op, x))


@legacy("LSTMSequence", "GRUSequence", "RNNSequence")
def sequence(at: Site, x: Value, *given: Value) -> list[Value]:
    b, op, axis = at.b, recurrent.operator(at, at.choice("direction", _DIRECTIONS, "forward")), at.axis(x, 1)
    x = b.move_axis(x, axis, 0)
    states = [b.unsqueeze(state, [0]) for state in _states(at, op, b.dim(x, 1), given)]
    lengths = [indices(b, value) for value in given[op.state_count :]]
    parameters = recurrent.cell_parameters(at, op, _parameters(at, op, x))
    every, *last = recurrent.recur(at, op, x, states, parameters, *lengths)
    return [b.move_axis(b.squeeze(every, [1]), 0, axis), *(b.squeeze(state, [0]) for state in last)]


@legacy("Memory")
def memory(at: Site, x: Value | None = None) -> list[Value]:
    """Two layers share an id: one takes a tensor, and the other gives it in the next call."""
    if at.integer("size", 2) != 2:
        raise UnsupportedError("a memory of more than one step")
    if x is not None:
        return []
    initial = recurrent.zeros(TensorType(DType.FLOAT32, at.layer.outputs[0].dims))
    return [recurrent.read_variable(at, at.text("id"), initial)]
