"""Which operators become integer ones, and which tensors must share a scale.

A layer, an operator with weights, always does. Another operator does when it lies between layers with nothing
but integer operators on the way. So an input's normalization, the decoding of outputs, and whatever feeds a float
operator anyway keep their precision.
"""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection, Container, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from nnferry.errors import ArgumentError, UnsupportedError
from nnferry.ir import DType, Model, Node, Value, ops
from nnferry.support.records import frozen

# Smaller embedding tables are not worth their scales.
_MIN_TABLE_ELEMENTS = 1024
# A constant this large is a mask, which leaves no steps for the values beside it.
_MAX_CONSTANT = 1e4
_RESCALING = (
    ops.Add,
    ops.Sub,
    ops.Mul,
    ops.Relu,
    ops.Clip,
    ops.LeakyRelu,
    ops.PRelu,
    ops.Sigmoid,
    ops.Tanh,
    ops.Swish,
    ops.HardSwish,
    ops.HardSigmoid,
    ops.Softmax,
)
_TAKE_AN_ACTIVATION = (ops.Filtering, ops.Linear, ops.MatMul, ops.Add, ops.Sub, ops.Mul)


@frozen
class Plan:
    nodes: list[Node]  # in an order of execution, without the activations that are fused into them
    layer_count: int  # in the whole model
    activations: DType | None  # int8 or int16; None leaves them in float
    to_the_ports: bool

    @property
    def layers(self) -> list[Node]:
        return [node for node in self.nodes if weight_operands(node)]

    def tensors(self) -> list[Value]:
        """The activations that get a scale."""
        every = (value for node in self.nodes for value in (*data_operands(node), *results_of(node)))
        return [value for value in dict.fromkeys(every) if not value.is_constant]

    def reached(self, seen: Container[Value]) -> Plan:
        """Without the nodes in branches that no sample takes."""
        return replace(self, nodes=[node for node in self.nodes if results_of(node)[0] in seen])


def weight_operands(node: Node) -> list[tuple[int, int]]:
    """Of a layer: which operands hold weights, each with its axis of output channels."""
    op, operands = node.op, node.inputs
    if isinstance(op, ops.Recurrent):
        return [(index, 1) for index in (1, 2) if _is_plain(operands[index])]
    if isinstance(op, ops.Gather):
        return [(0, op.axis)] if _is_table(operands[0]) else []
    if isinstance(op, ops.MatMul):
        return [(1, operands[1].rank - (2 if op.transpose_b else 1))] if _is_plain(operands[1]) else []
    return [(1, 0)] if isinstance(op, ops.Filtering | ops.Linear) and all(map(_is_plain, operands[1:])) else []


def _is_plain(value: Value) -> bool:
    return value.is_constant and value.dtype is DType.FLOAT32 and value.type.size != 0


def _is_table(value: Value) -> bool:
    return _is_plain(value) and value.rank == 2 and math.prod(value.type.static_shape) >= _MIN_TABLE_ELEMENTS


def _is_look_up(node: Node) -> bool:
    """A table's rows have scales of their own, so what is picked from it needs a new one."""
    return isinstance(node.op, ops.Gather) and node.inputs[0].is_constant


def keeps_scale(node: Node) -> bool:
    """Whether the integer form needs the same parameters on its operands and results."""
    op = node.op
    if _is_look_up(node):
        return False
    if isinstance(op, ops.Resize):
        return op.interpolation is not ops.Interpolation.CUBIC and op.crop is None
    if isinstance(op, ops.Pad):
        return node.inputs[3].is_constant and not node.inputs[3].array()
    if isinstance(op, ops.Reduce):
        return op.kind in (ops.Reduction.MAX, ops.Reduction.MIN)
    return op.moves_data or isinstance(op, ops.MaxPool | ops.AveragePool | ops.Concat | ops.Max | ops.Min)


def data_operands(node: Node) -> list[Value]:
    """The operands that are quantized as activations are."""
    if _is_look_up(node):
        return []
    return node.inputs if isinstance(node.op, ops.Binary | ops.Concat) else node.inputs[:1]


def fused_activation(node: Node) -> Node | None:
    """The clamp that follows, if the integer kernel does it too."""
    user = node.outputs[0].sole_user if isinstance(node.op, _TAKE_AN_ACTIVATION) else None
    return user if user is not None and isinstance(user.op, ops.Relu | ops.Clip) else None


def results_of(node: Node) -> list[Value]:
    return (fused_activation(node) or node).outputs


def make_plan(
    model: Model,
    keep_float: Sequence[str],
    activations: DType | None,
    to_the_ports: bool,
    harmful: Collection[Node] = (),
) -> Plan:
    """The nodes that `keep_float` names stay in float, and so do the `harmful` ones.

    With `to_the_ports`, the operators before the first layer and after the last are quantized too.
    """
    every, weights_only = list(model.graph.walk()), activations is None
    spared = {*_named(every, keep_float), *harmful}
    layers = [node for node in every if weight_operands(node)]
    if not layers:
        raise UnsupportedError("the model has no convolution, matrix product or table with float weights to quantize")
    chosen = {node for node in layers if node not in spared and fused_activation(node) not in spared}
    if not chosen:
        raise ArgumentError("--keep-float spares every operator that has weights")
    chosen = {node for node in chosen if weights_only or not isinstance(node.op, ops.Recurrent)}
    if not chosen:
        raise UnsupportedError("the activations of recurrent layers cannot be quantized", "use --weights-only")
    if not weights_only:
        candidates = [node for node in every if node not in spared and _has_integer_form(node)]
        chosen |= set(_between(chosen, candidates, model, to_the_ports))
        chosen -= {fused_activation(node) for node in chosen}
    return Plan([node for node in every if node in chosen], len(layers), activations, to_the_ports)


def _between(layers: set[Node], candidates: list[Node], model: Model, to_the_ports: bool) -> list[Node]:
    integers = {value for node in layers for value in (*data_operands(node), *node.outputs)}
    integers.update(model.graph.inputs if to_the_ports else [])
    fed = []
    for node in candidates:
        if all(value in integers or value.is_constant for value in data_operands(node)):
            fed.append(node)
            integers.update(node.outputs)
    useful = {*layers, *([model.graph.sink] if to_the_ports else [])}
    for node in reversed(fed):
        if any(user in useful for value in node.outputs for user in value.users):
            useful.add(node)
    # Moving integers loses nothing.
    return [node for node in fed if node in useful or (node.op.moves_data and node.inputs[0].node in useful)]


def _has_integer_form(node: Node) -> bool:
    is_mean = isinstance(node.op, ops.Reduce) and node.op.kind is ops.Reduction.MEAN
    if not (is_mean or isinstance(node.op, _RESCALING) or keeps_scale(node)):
        return False
    operands = data_operands(node)
    if all(value.is_constant for value in operands) or any(value.dtype is not DType.FLOAT32 for value in operands):
        return False
    return all(np.abs(value.array()).max(initial=0) < _MAX_CONSTANT for value in operands if value.is_constant)


def _named(nodes: list[Node], patterns: Sequence[str]) -> set[Node]:
    names = {
        node: [node.label, *(source.name for source in node.sources), node.outputs[0].name or ""] for node in nodes
    }
    found: set[Node] = set()
    for pattern in patterns:
        matches = {node for node in nodes if pattern in names[node]}
        matches = matches or {node for node in nodes if any(fnmatchcase(name, pattern) for name in names[node])}
        if not matches:
            close = difflib.get_close_matches(pattern, dict.fromkeys(node.label for node in nodes), 6, 0)
            hint = "the closest names are " + ", ".join(f'"{name}"' for name in close)
            raise ArgumentError(f'the model has no node named "{pattern}"', hint)
        found |= matches
    return found
