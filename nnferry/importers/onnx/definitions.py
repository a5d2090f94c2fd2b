"""The user's ONNX functions, as definitions of the custom operators of any format."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from nnferry.errors import ArgumentError, InvalidModelError, UnsupportedError, context
from nnferry.formats.onnx_messages import AttributeProto, FunctionProto, ModelProto, NodeProto
from nnferry.importers.files import map_file
from nnferry.importers.onnx.graphs import GraphReader
from nnferry.importers.onnx.ordering import subgraphs
from nnferry.importers.onnx.tensors import TensorStore
from nnferry.importers.session import Definition, ImportSession
from nnferry.ir import Value

_HINT = "write function.to_function_proto().SerializeToString() of a function of onnxscript to the file"
_TRUTH = {"true": 1, "false": 0}


def read_definitions(path: Path, session: ImportSession) -> list[Definition]:
    """The file is a function, or a model. A model's functions count, and so does its graph, by its name."""
    with context(f"cannot read the operators of {path}"):
        content = map_file(path)[:]
        model = _parsed(content)
    reader = GraphReader(session, TensorStore(path, content), model)
    return [Definition(f.name, f.domain, partial(_applied, reader, f, path)) for f in model.functions]


def _parsed(content: bytes) -> ModelProto:
    for kind in (ModelProto, FunctionProto):
        try:
            message = kind.FromString(content)
        except DecodeError:
            continue
        if isinstance(message, FunctionProto) and message.name and message.output:
            return ModelProto(functions=[message])
        if isinstance(message, ModelProto) and (message.graph.output or message.functions):
            for function in message.functions:
                function.opset_import.extend(() if function.opset_import else message.opset_import)
            if message.graph.output and all(function.name != message.graph.name for function in message.functions):
                message.functions.append(_as_function(message))
            return message
    raise ArgumentError("it is no ONNX function or model", _HINT)


def _as_function(model: ModelProto) -> FunctionProto:
    graph = model.graph
    constants = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in graph.initializer]
    inputs = [x.name for x in graph.input if all(x.name != tensor.name for tensor in graph.initializer)]
    outputs = [y.name for y in graph.output]
    return helper.make_function("", graph.name, inputs, outputs, [*constants, *graph.node], model.opset_import)


def _applied(
    reader: GraphReader,
    function: FunctionProto,
    path: Path,
    operands: Sequence[Value | None],
    attribute: Callable[[str], object],
    count: int,
) -> list[Value]:
    with context(f"its definition in {path.name}"):
        if len(operands) > len(function.input) or count > len(function.output):
            counts = f"{len(function.input)} operands and {len(function.output)} results"
            raise InvalidModelError(f"it has {counts}, and the node has {len(operands)} and {count}")
        return reader.apply(function, operands, dict(_arguments(reader, function, attribute)), count)


def _arguments(
    reader: GraphReader, function: FunctionProto, attribute: Callable[[str], object]
) -> Iterator[tuple[str, AttributeProto]]:
    """A function does not declare the types of its attributes, but its nodes show them."""
    uses = {use.ref_attr_name: (node, use.type) for node, use in _references(function.node)}
    defaults = {default.name for default in function.attribute_proto}
    for name, (node, kind) in uses.items():
        if (value := attribute(name)) is not None:
            yield name, _typed(name, value, kind)
        elif name not in defaults and node.op_type == "Constant":
            raise InvalidModelError(f'the node lacks the attribute "{name}", and the function has no default for it')


def _references(nodes: Sequence[NodeProto]) -> Iterator[tuple[NodeProto, AttributeProto]]:
    for node in nodes:
        yield from ((node, use) for use in node.attribute if use.ref_attr_name)
        for graph in subgraphs(node):
            yield from _references(graph.node)


def _typed(name: str, value: Any, kind: Any) -> AttributeProto:
    """OpenVINO has every attribute as text, with commas in a list."""
    label = AttributeProto.AttributeType.Name(kind)
    converters: dict[str, Callable[[Any], Any]] = {"FLOAT": float, "INT": _integer, "STRING": str}
    convert = converters.get(label.removesuffix("S"))
    try:
        if label == "TENSOR" and isinstance(value, np.ndarray):
            return helper.make_attribute(name, numpy_helper.from_array(value))
        if convert is None:
            raise UnsupportedError(f'the attribute "{name}" of the type {label}')
        if not label.endswith("S"):
            return helper.make_attribute(name, convert(value))
        items = [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value
        return helper.make_attribute(name, list(map(convert, np.ravel(items).tolist())), attr_type=kind)
    except (ValueError, TypeError, OverflowError):
        raise InvalidModelError(f'the attribute "{name}" is {value!r:.40}, but must have the type {label}') from None


def _integer(value: Any) -> int:
    if isinstance(value, float) and not value.is_integer():
        raise ValueError
    return int(_TRUTH.get(value.strip().lower(), value) if isinstance(value, str) else value)
