"""ONNX files, from opset 7 to the newest."""

from __future__ import annotations

from pathlib import Path

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.onnx_messages import ModelProto, TensorProto, ValueInfoProto
from nnferry.importers import composites
from nnferry.importers.onnx.graphs import GraphReader
from nnferry.importers.onnx.scope import Item, Scope, opsets_of
from nnferry.importers.onnx.tensors import TensorStore, declared_shape, stored_type
from nnferry.importers.onnx.wire import parse_model
from nnferry.importers.session import ImportSession
from nnferry.ir import UNKNOWN, DType, Model, Port, Value, ops


def read(path: Path, session: ImportSession) -> Model:
    proto, content = parse_model(path)
    if not proto.HasField("graph"):
        raise InvalidModelError("the file holds no graph")
    _check_names_are_text(proto)
    graph, store = proto.graph, TensorStore(path, content)
    reader = GraphReader(session, store, proto)
    scope = Scope(opsets_of(proto.opset_import), is_main=True)
    reader.add_initializers(graph, scope)
    for declared in graph.input:
        if declared.name not in scope.items:
            scope.items[declared.name] = _add_input(declared, reader)
    results = reader.run(graph, scope)
    return session.finish(
        [(Port(declared.name), _output(declared, result, reader)) for declared, result in zip(graph.output, results)],
        name=graph.name or "model",
        files=store.files,
        properties=reader.properties,
    )


def _add_input(declared: ValueInfoProto, reader: GraphReader) -> Value:
    session, port = reader.session, Port(declared.name)
    type = declared.type
    if type.HasField("optional_type"):
        type = type.optional_type.elem_type
        session.notices.append(f'the optional input "{port.name}" must always be given')
    try:
        if not type.HasField("tensor_type"):
            raise UnsupportedError("an input that is not a plain tensor")
        dtype = stored_type(type.tensor_type.elem_type)
    except UnsupportedError as error:
        stand_in = session.add_input(port, UNKNOWN.dtype, ())
        return session.b.emit(ops.Opaque("Input", f'{error.message}: "{port.name}"', (UNKNOWN,)), stand_in)
    return composites.widened(session.b, session.add_input(port, dtype, declared_shape(type, reader.input_dim)))


def _output(declared: ValueInfoProto, result: Item, reader: GraphReader) -> Value:
    value = reader.as_tensor(result, declared.name)
    is_narrowed = declared.type.tensor_type.elem_type == TensorProto.BFLOAT16 and value.dtype is DType.FLOAT32
    return reader.session.b.cast(value, DType.BFLOAT16) if is_narrowed else value


def _check_names_are_text(proto: ModelProto) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    graph = proto.graph
    texts = [graph.name, *(declared.name for declared in (*graph.input, *graph.output))]
    texts += [size.dim_param for declared in graph.input for size in declared.type.tensor_type.shape.dim]
    texts += [text for entry in proto.metadata_props for text in (entry.key, entry.value)]
    if not all(isinstance(text, str) for text in texts):
        raise InvalidModelError("a name or property is not valid UTF-8")
