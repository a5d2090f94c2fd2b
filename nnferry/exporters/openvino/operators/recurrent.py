"""Recurrent layers as sequences, whose batch comes first."""

from __future__ import annotations

import numpy as np

from nnferry.exporters.openvino import workarounds
from nnferry.exporters.openvino.net import TABLE, Net, Tensor
from nnferry.exporters.table import constant, unless
from nnferry.formats.openvino import LSTM_GATES, RECURRENT_ACTIVATIONS
from nnferry.ir import DType, Node, TensorType, ops
from nnferry.passes.refusal import Cause


def _has_other_activations(op: ops.Recurrent, node: Node) -> bool:
    forward = op.activations[: op.activation_count]
    return op.activations != forward * op.directions or not set(forward) <= set(RECURRENT_ACTIVATIONS)


_CONDITIONS = (
    unless("these activations", _has_other_activations),
    # OpenVINO's bound also applies to an LSTM's cell, on its way to the output.
    unless("clipping", lambda op, node: op.clip is not None),
    unless(
        "weights of free size",
        lambda op, node: not all(x.type.is_static for x in node.inputs[1:3]),
        Cause.FREE_DIMENSION,
    ),
    unless("sequence lengths with free sizes", workarounds.ignores_lengths, Cause.FREE_DIMENSION),
    constant(3, what="a bias"),
)
_plain_cell = unless(
    "peepholes, coupled gates or a bound on the cell",
    lambda op, node: op.has_peepholes or op.couples_gates or op.cell_clip is not None,
)


def _reordered(net: Net, x: Tensor, hidden: int) -> Tensor:
    order = np.arange(4 * hidden).reshape(4, hidden)[list(LSTM_GATES)].ravel()
    if x.weights is not None:
        return net.rearranged(x, x.type.static_shape, lambda array: array[:, order])
    return net.add("Gather", 8, [x, net.constant(order, DType.INT32), net.constant(1)], x.type, batch_dims=0)


def _transposed(net: Net, x: Tensor, perm: list[int]) -> Tensor:
    """With a batch of one, or one direction, no element moves."""
    shape = [x.type.shape[axis] for axis in perm]
    moved, sizes = [axis for axis in perm if x.type.shape[axis] != 1], [n if isinstance(n, int) else -1 for n in shape]
    if x.weights is not None or moved != sorted(moved) or sizes.count(-1) > 1 or 0 in sizes:
        return net.transpose(x, perm)
    return net.add("Reshape", 1, [x, net.constant(sizes)], x.type.with_shape(shape), special_zero=False)


@TABLE.add(ops.Lstm, "LSTMSequence", *_CONDITIONS, _plain_cell)
@TABLE.add(ops.Gru, "GRUSequence", *_CONDITIONS)
@TABLE.add(ops.Rnn, "RNNSequence", *_CONDITIONS)
def sequence(net: Net, node: Node, *operands: Tensor) -> list[Tensor]:
    op, attributes = node.op_as(ops.Recurrent), dict[str, object]()
    given = op.operands(operands)
    hidden = given.recurrence.type.static_shape[2]
    first, second = np.split(node.inputs[3].array(), 2, axis=1)
    bias = first + second
    if isinstance(op, ops.Gru):
        attributes["linear_before_reset"] = op.linear_before_reset
        if op.linear_before_reset:
            bias = np.concatenate([bias[:, : 2 * hidden], first[:, 2 * hidden :], second[:, 2 * hidden :]], axis=1)
    parameters = [given.weights, given.recurrence, net.constant(bias, given.x.type.dtype)]
    if isinstance(op, ops.Lstm):
        parameters = [_reordered(net, part, hidden) for part in parameters]
    (time, batch, _), result = given.x.type.shape, given.x.type
    lengths = given.lengths or net.add(
        "Broadcast", 3, [net.dim(given.x, 0), net.dim(given.x, 1)], TensorType(DType.INT64, (batch,)), mode="numpy"
    )
    batch_first = {x: _transposed(net, x, [1, 0, 2]) for x in dict.fromkeys((given.x, *given.states))}
    last = result.with_shape([batch, op.directions, hidden])
    every, *states = net.add_all(
        f"{op.name.upper()}Sequence",
        5,
        [*(batch_first[x] for x in (given.x, *given.states)), lengths, *parameters],
        [result.with_shape([batch, op.directions, time, hidden]), *[last] * op.state_count],
        direction=op.direction.value,
        hidden_size=hidden,
        activations=[RECURRENT_ACTIVATIONS[activation] for activation in op.activations[: op.activation_count]],
        activations_alpha="",
        activations_beta="",
        clip=0,
        **attributes,
    ).outputs
    return [_transposed(net, every, [2, 1, 0, 3]), *(_transposed(net, state, [1, 0, 2]) for state in states)]
