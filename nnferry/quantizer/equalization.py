"""Evens out the channels before a depthwise convolution, which one scale for the whole tensor would starve.

A weak channel is multiplied in the layer that gives it and divided in the depthwise filter. Both have a scale for
each such channel, so their weights lose nothing, and the float model computes the same.
"""

from __future__ import annotations

import numpy as np

from nnferry.ir import Array, Builder, DType, Node, Value, ops
from nnferry.ir.graph import remove_unused
from nnferry.ir.queries import layer_channel_axis
from nnferry.quantizer.plan import Plan
from nnferry.quantizer.samples import Samples
from nnferry.support.records import frozen

# A raised channel keeps this much room for inputs unlike the samples.
_HEADROOM = 2
_MAX_GAIN = 32
# Swish does not commute with a gain, and so costs one more product: only for channels this weak.
_MIN_GAIN_THROUGH_SWISH = 4


@frozen
class _Chain:
    producer: Node
    activation: Node | None
    depthwise: Node


def equalize(plan: Plan, samples: Samples) -> None:
    """Edits the model of `samples`, so the plan is then out of date."""
    layers = set(plan.layers)
    chains = {chain.producer.output: chain for node in plan.layers if (chain := _chain_from(node, layers))}
    reaches: dict[Value, Array] = {}

    def note(value: Value, array: Array) -> None:
        if value in chains:
            others = tuple(axis for axis in range(array.ndim) if axis != layer_channel_axis(chains[value].producer))
            reaches[value] = np.maximum(reaches.get(value, 0), np.abs(array).max(others, initial=0))

    if chains:
        for _ in samples.run("evening out channels", [samples.model], note):
            pass
    for value, reach in reaches.items():
        _raise_weak_channels(chains[value], reach)


def _chain_from(producer: Node, layers: set[Node]) -> _Chain | None:
    if not isinstance(producer.op, ops.Conv):
        return None
    activation, user = None, producer.output.sole_user
    if user is not None and isinstance(user.op, ops.Relu | ops.LeakyRelu | ops.Swish):
        activation, user = user, user.output.sole_user
    if user is None or user not in layers or not isinstance(user.op, ops.Conv) or user.op.layout != producer.op.layout:
        return None
    is_depthwise = user.op.groups > 1 and user.op.groups == producer.inputs[1].shape[0]
    return _Chain(producer, activation, user) if is_depthwise else None


def _raise_weak_channels(chain: _Chain, reach: Array) -> None:
    if not 0 < reach.max() < np.inf:
        return
    gains = np.clip(reach.max() / _HEADROOM / np.where(reach > 0, reach, np.inf), 1, _MAX_GAIN)
    swish = chain.activation if chain.activation and isinstance(chain.activation.op, ops.Swish) else None
    if gains.max() <= (_MIN_GAIN_THROUGH_SWISH if swish else 1):
        return
    for index in range(1, len(chain.producer.inputs)):
        _scale_rows(chain.producer, index, gains)
    _scale_rows(chain.depthwise, 1, 1 / gains)
    if swish:
        b, x = Builder(swish.sources), chain.producer.output
        restoring = (1 / gains).reshape(-1, *[1] * (x.rank - 1 - layer_channel_axis(chain.producer)))
        gate = b.emit(ops.Sigmoid(), b.mul(x, b.constant(restoring, DType.FLOAT32)))
        chain.depthwise.set_input(0, b.mul(x, gate))
        remove_unused([swish])


def _scale_rows(node: Node, index: int, factors: Array) -> None:
    weights = node.inputs[index].array()
    scaled = weights.reshape(len(factors), -1) * factors[:, None]
    node.set_input(index, Builder().constant(scaled.reshape(weights.shape), DType.FLOAT32, node.inputs[index].name))
