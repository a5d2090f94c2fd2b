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
_batch_first = unless("the time before the batch", lambda op, node: not op.batch_first, Cause.LAYOUT)


def _reordered(net: Net, x: Tensor, hidden: int) -> Tensor:
    order = np.arange(4 * hidden).reshape(4, hidden)[list(LSTM_GATES)].ravel()
    if x.weights is not None:
        return net.rearranged(x, x.type.static_shape, lambda array: array[:, order])
    return net.add("Gather", 8, [x, net.constant(order, DType.INT32), net.constant(1)], x.type, batch_dims=0)


@TABLE.add(ops.Lstm, "LSTMSequence", *_CONDITIONS, _plain_cell, _batch_first)
@TABLE.add(ops.Gru, "GRUSequence", *_CONDITIONS, _batch_first)
@TABLE.add(ops.Rnn, "RNNSequence", *_CONDITIONS, _batch_first)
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
    lengths = given.lengths
    if lengths is None:
        one_each = TensorType(DType.INT64, given.x.type.shape[:1])
        lengths = net.add("Broadcast", 3, [net.dim(given.x, 1), net.dim(given.x, 0)], one_each, mode="numpy")
    return net.add_all(
        f"{op.name.upper()}Sequence",
        5,
        [given.x, *given.states, lengths, *parameters],
        [value.type for value in node.outputs],
        direction=op.direction.value,
        hidden_size=hidden,
        activations=[RECURRENT_ACTIVATIONS[activation] for activation in op.activations[: op.activation_count]],
        activations_alpha="",
        activations_beta="",
        clip=0,
        **attributes,
    ).outputs
