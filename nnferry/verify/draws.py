"""The random tensors of a model, and two ways to make it repeat itself: noise as inputs, and noise from a table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nnferry.ir import Builder, DType, Graph, Model, Node, Op, Port, TensorType, Value, ops
from nnferry.ir.builder import Size
from nnferry.ir.copying import copy_graph, copy_model
from nnferry.ir.graph import remove_unused, replace_uses
from nnferry.passes.lowering.random import inverse_transform_sampling
from nnferry.support.records import frozen
from nnferry.verify.parts import model_around

_TABLE_SIZE = 1021


@frozen
class Draw:
    """One of a file's random nodes, by the names of its tensors."""

    node: Node
    results: tuple[str, ...]
    operands: tuple[str, ...]  # the computed floats that its distribution depends on


def random_nodes(model: Model) -> list[Node]:
    return [node for node in model.graph.walk() if isinstance(node.op, ops.Random)]


def draws_of(model: Model) -> list[Draw]:
    """Those of the main graph. A result that has no name in the file is left out."""
    nodes, draws = model.graph.nodes(), []
    for node in (node for node in nodes if isinstance(node.op, ops.Random)):
        parts = [other for other in nodes if other.sources[:1] == node.sources[:1]] if node.sources else [node]
        declared = [y.name for y in node.sources[0].outputs if y] if node.sources else [node.output.name]
        results = [y.name for part in parts for y in part.outputs if y.name and y.name in declared]
        read = (x for part in parts if not isinstance(part.op, ops.ShapeOf) for x in part.inputs)
        operands = [x.name or "" for x in read if x.type.is_float and x.node and x.node not in parts]
        draws.append(Draw(node, tuple(results), tuple(dict.fromkeys(operands))))
    return draws


def named_results(model: Model) -> dict[str, Value]:
    """The computed tensors of the main graph, by every name that they alone have."""
    results = [(y.name, y, y.name == node.label) for node in model.graph.nodes() for y in node.outputs if y.name]
    # An OpenVINO tensor without a name goes by its layer's, unless another tensor has that.
    own = {name for name, _, is_borrowed in results if not is_borrowed}
    named = [(name, y) for name, y, is_borrowed in results if not (is_borrowed and name in own)]
    counts = Counter(name for name, _ in named)
    values = {name: y for name, y in named if counts[name] == 1}
    ports = zip(model.outputs, model.graph.outputs)
    return values | {name: y for port, y in ports if y.node and y.name for name in port.names}


def with_noise_as_inputs(model: Model, noise: Mapping[str, str], operands: Mapping[str, str]) -> Model:
    """A copy with further inputs for `noise`, and further outputs for `operands`. Both map ports to tensors."""
    model = copy_model(model)
    graph, values = model.graph, named_results(model)
    fed = [Value(values[name].type, port) for port, name in noise.items()]
    inputs = _inserted(graph.inputs, len(model.inputs), fed)
    outputs = _inserted(graph.outputs, len(model.outputs), [values[name] for name in operands.values()])
    cut = Graph(inputs, outputs)
    remove_unused([graph.sink])
    for name, value in zip(noise.values(), fed):
        replace_uses(values[name], value)
    remove_unused([node for name in noise.values() if (node := values[name].node)])
    return replace(
        model, graph=cut, inputs=[*model.inputs, *map(Port, noise)], outputs=[*model.outputs, *map(Port, operands)]
    )


def _inserted(values: Sequence[Value], position: int, further: Sequence[Value]) -> list[Value]:
    return [*values[:position], *further, *values[position:]]


class _TableBuilder(Builder):
    """Looks noise up in a table, from a given place on."""

    def __init__(self, start: Size) -> None:
        super().__init__()
        self._start, self._rng = start, np.random.default_rng(0)

    def emit_all(self, op: Op, *inputs: Value) -> list[Value]:
        if isinstance(op, ops.RandomFill):
            draw = self._rng.standard_normal if isinstance(op, ops.RandomNormal) else self._rng.random
            places = self.add(self.arange(self.product(self.elements(inputs[0]))), self.scalar(self._start))
            noise = self.gather(self.constant(draw(_TABLE_SIZE), op.dtype), self.emit(ops.Mod(), places, _TABLE_SIZE))
            return [self.reshape(noise, inputs[0])]
        results = super().emit_all(op, *inputs)
        return (isinstance(op, ops.Multinomial) and inverse_transform_sampling(self.created[-1], self)) or results


def with_fixed_noise(model: Model, *, takes_start: bool = False) -> Model:
    """A copy, in no file, whose noise comes from a table. With `takes_start`, a further input says from where on."""
    if not random_nodes(model):
        return copy_model(model)
    start = Value(TensorType(DType.INT64, ()))
    graph = copy_graph(model.graph, b=_TableBuilder(start if takes_start else 0))
    graph.inputs = _inserted(graph.inputs, len(model.inputs), [start] * takes_start)
    inputs = [*model.inputs, *[Port("nnferry/noise")] * takes_start]
    return replace(model, graph=graph, inputs=inputs, path=None, is_as_in_file=False, other_signatures=[])


def nodes_alone(model: Model) -> list[Model]:
    """A model for each kind of random node in this one."""
    kinds = {(type(node.op), node.output.dtype, node.inputs[0].dtype): node.op for node in random_nodes(model)}
    models = []
    for (_, _, operand_type), op in kinds.items():
        b, logits = Builder(), Value(TensorType(operand_type, (4, 7)))
        is_filled = isinstance(op, ops.RandomFill)
        noise = b.emit(op, b.vector([4, 7])) if is_filled else b.emit(op, logits, b.scalar(3))
        noise.name = "noise"
        models.append(model_around(Graph([] if is_filled else [logits], [noise])))
    return models
