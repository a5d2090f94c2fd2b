"""`nnferry.inspect`: what a model takes, gives and costs."""

from __future__ import annotations

import math
from collections import Counter
from contextlib import suppress
from dataclasses import field

from nnferry.api.storage import check_model
from nnferry.errors import ArgumentError
from nnferry.images.metadata import stored_options
from nnferry.ir import Dim, Model, Node, Port, Value, ops
from nnferry.ir.queries import unreadable_operators
from nnferry.support.records import frozen


@frozen
class TensorInfo:
    name: str
    dtype: str
    shape: list[int | str] | None  # text for a free size; None where the type is not known


@frozen
class Inspection:
    format: str | None
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    states: list[TensorInfo]
    signatures: list[str]
    operators: dict[str, int]  # under the source format's names, most frequent first
    unsupported: dict[str, str]  # the operators that could not be imported, with the reason
    parameters: int
    multiply_adds: int | None  # for one call; None if that depends on free sizes. A loop's body counts once.
    properties: dict[str, str]
    unsupported_signatures: dict[str, dict[str, str]] = field(default_factory=dict)  # `unsupported`, by signature
    preprocessing: str | None = None  # what the metadata says of pictures, as the options of `run`


def inspect(model: Model) -> Inspection:
    """Describe a loaded model."""
    check_model(model)
    graph, nodes = model.graph, list(model.graph.walk())
    names = [source.qualified_op for source in model.sources] or [node.op.name for node in nodes]
    work = [_multiply_adds(node) for node in nodes]
    weights = {value.weights for value in graph.constants() if _is_parameter(value)}
    return Inspection(
        format=model.format,
        inputs=list(map(_describe, model.inputs, graph.inputs)),
        outputs=list(map(_describe, model.outputs, graph.outputs)),
        states=[_describe(Port(state.name), v) for state, v in zip(model.states, graph.inputs[len(model.inputs) :])],
        signatures=[each.signature for each in (model, *model.other_signatures) if each.signature],
        operators=dict(Counter(names).most_common()),
        unsupported=unreadable_operators(model),
        parameters=sum(math.prod(each.shape) for each in weights if each is not None),
        multiply_adds=sum(n for n in work if isinstance(n, int)) if all(isinstance(n, int) for n in work) else None,
        properties=dict(model.properties),
        preprocessing=_preprocessing(model),
        unsupported_signatures={
            each.signature or "": found for each in model.other_signatures if (found := unreadable_operators(each))
        },
    )


def _preprocessing(model: Model) -> str | None:
    """What cannot be read is still among the properties."""
    with suppress(ArgumentError):
        return stored_options(model).flags() or None
    return None


def _describe(port: Port, value: Value) -> TensorInfo:
    shape = [size if isinstance(size, int) else str(size) for size in value.shape]
    return TensorInfo(port.name, str(value.dtype), shape if value.type.is_known else None)


def _multiply_adds(node: Node) -> Dim:
    return node.op.multiply_adds(node.input_types, [value.type for value in node.outputs])


def _is_parameter(constant: Value) -> bool:
    """Learned numbers, as against sizes, indices, scalars and quantization parameters."""
    uses = [(node.op, index) for node, index in constant.uses]
    if any(isinstance(op, ops.Affine | ops.FakeQuantize) for op, _ in uses):
        return any(index == 0 for _, index in uses)
    return constant.type.is_float and constant.rank > 0
