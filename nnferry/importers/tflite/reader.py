"""TFLite flatbuffers to IR."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from nnferry.errors import ArgumentError, InvalidModelError, UnsupportedError
from nnferry.formats import preprocessing
from nnferry.importers.session import ImportSession
from nnferry.importers.tflite.attachments import read_attachments, read_properties
from nnferry.importers.tflite.dispatch import convert_operator
from nnferry.importers.tflite.file import File, Operator, Signature, Subgraph
from nnferry.importers.tflite.normalization import read_normalization
from nnferry.importers.tflite.scope import Program, Scope
from nnferry.importers.tflite.tensors import Tensor
from nnferry.ir import UNKNOWN, DType, Graph, Model, Node, Port, Source, Value, ops
from nnferry.passes.quantization.interface import input_quantization

_MAX_SIGNATURES = 256


def read(path: Path, session: ImportSession) -> Model:
    file, options = File(path), session.options
    chosen = _chosen_signature(file, options.signature)
    is_whole = not (options.signature or options.inputs or options.outputs or session.given)
    others = [signature for signature in file.signatures if signature is not chosen and is_whole]
    if len(others) > _MAX_SIGNATURES:
        raise UnsupportedError(f"it has more than {_MAX_SIGNATURES} signatures", "choose one with --signature")
    model = (_read_or_describe if others and not options.shapes else _read_signature)(file, chosen, session)
    model.name, model.files = path.stem, file.external.files
    model.properties = read_properties(file)
    if model.properties.keys().isdisjoint(preprocessing.KEYS) and all(map(_has_real_values, model.graph.inputs)):
        model.properties |= read_normalization(file)
    model.attachments = read_attachments(file, path, model.notices)
    model.other_signatures = [_read_or_describe(file, other, session.sibling()) for other in others]
    return model


def _has_real_values(value: Value) -> bool:
    """Integers without a scale are pixels as they are, whatever the metadata says of the float model."""
    return not value.dtype.is_integer or input_quantization(value) is not None


def _chosen_signature(file: File, key: str | None) -> Signature:
    """By default that of the first subgraph, which is what LiteRT runs when it is given no signature."""
    if key is None:
        first = file.subgraphs[0]
        return next((each for each in file.signatures if each.subgraph is first), Signature(None, first, [], []))
    for signature in file.signatures:
        if signature.key == key:
            return signature
    keys = ", ".join(f'"{signature.key}"' for signature in file.signatures)
    raise ArgumentError(f'the model has no signature named "{key}"', f"it has {keys or 'none'}")


def _read_or_describe(file: File, signature: Signature, session: ImportSession) -> Model:
    """A signature that cannot be read at all becomes one Opaque node, so that it does not hide the others."""
    try:
        return _read_signature(file, signature, session)
    except (InvalidModelError, UnsupportedError) as error:
        subgraph, reason = signature.subgraph, error.message
    inputs = [Value(tensor.result_type(), tensor.name) for tensor in subgraph.inputs]
    # With no result, nothing would keep the node in the graph.
    types = tuple(tensor.result_type() for tensor in subgraph.outputs) or (UNKNOWN,)
    node = Node(ops.Opaque("signature", reason, types), inputs, (Source(signature.key or subgraph.name, "signature"),))
    return Model(
        Graph(inputs, node.outputs),
        _ports(subgraph.inputs, signature.input_names),
        _ports(subgraph.outputs, signature.output_names) or [Port("none")],
        sources=[operator.source for operator in subgraph.operators],
        signature=signature.key,
    )


def _read_signature(file: File, signature: Signature, session: ImportSession, shared: Collection[str] = ()) -> Model:
    subgraph = signature.subgraph
    program = Program(file, session, subgraph, convert_operator, shared)
    inputs = [_input(program, *pair) for pair in zip(_ports(subgraph.inputs, signature.input_names), subgraph.inputs)]
    scope = Scope(program, subgraph)
    if program.variables.used and not _initializers(subgraph):
        # It relies on another signature to have given the variables their first values.
        for operator in [operator for each in file.subgraphs for operator in _initializers(each)][:1]:
            convert_operator(scope, operator)
    results = scope.run(inputs)
    outputs = [result for result in results if isinstance(result, Value)]
    if len(outputs) < len(results):
        raise UnsupportedError("one of the model's outputs is a variable's handle or a list")
    session.notices += [
        f'the complex tensor "{tensor.name}" has a last axis for its real and imaginary parts'
        for tensor in (*subgraph.inputs, *subgraph.outputs)
        if tensor.is_complex
    ]
    ports = _ports(subgraph.outputs, signature.output_names)
    variables = program.variables
    model = session.finish(
        list(zip(ports, outputs)), variables.next_states(), variables.private, signature=signature.key
    )
    constants = {handle.name for handle in variables.used} - {state.name for state in model.states}

    def sharing(names: Collection[str]) -> Model | None:
        is_same = constants.isdisjoint(names)
        return None if is_same else _read_signature(file, signature, session.sibling(session.options), names)

    model.sharing = sharing
    return model


def _initializers(subgraph: Subgraph) -> list[Operator]:
    return [operator for operator in subgraph.operators if operator.kind == "CALL_ONCE"]


def _input(program: Program, port: Port, tensor: Tensor) -> Value:
    session = program.session
    shape = [session.dim(None) if size < 0 else size for size in tensor.signature]
    if not (tensor.may_lack_rank and program.file.declares_ranks) or tensor.unsupported:
        return session.add_input(port, tensor.dtype, shape)
    if any(name in session.given or name in session.options.shapes for name in port.names):
        return session.add_input(port, tensor.dtype, None)
    program.unranked.add(tensor)
    return session.add_input(port, DType.UNKNOWN, ())


def _ports(tensors: list[Tensor], keys: list[tuple[str, Tensor]]) -> list[Port]:
    """A tensor that is listed twice takes its signature's keys in turn."""
    waiting: dict[Tensor, list[str]] = {}
    for key, tensor in reversed(keys):
        waiting.setdefault(tensor, []).append(key)
    return [Port(t.name, signature_name=waiting[t].pop() if waiting.get(t) else None) for t in tensors]
