"""TFLite flatbuffers to IR."""

from __future__ import annotations

from pathlib import Path

from nnferry.errors import ArgumentError, UnsupportedError, context
from nnferry.formats import preprocessing
from nnferry.importers.files import map_file
from nnferry.importers.session import ImportSession
from nnferry.importers.tflite.attachments import read_attachments, read_properties
from nnferry.importers.tflite.dispatch import convert_operator
from nnferry.importers.tflite.file import File, Signature
from nnferry.importers.tflite.normalization import read_normalization
from nnferry.importers.tflite.scope import Program, Scope
from nnferry.importers.tflite.tensors import Tensor
from nnferry.ir import Model, Port, Value
from nnferry.passes.quantization.interface import input_quantization

_MAX_SIGNATURES = 256


def read(path: Path, session: ImportSession) -> Model:
    file, options = File(map_file(path)), session.options
    chosen = _chosen_signature(file, options.signature)
    model = _read_signature(file, chosen, session)
    model.name = path.stem
    model.properties = read_properties(file)
    if model.properties.keys().isdisjoint(preprocessing.KEYS) and all(map(_has_real_values, model.graph.inputs)):
        model.properties |= read_normalization(file)
    model.attachments = read_attachments(file, path, model.notices)
    if not (options.signature or options.inputs or options.outputs or session.given):
        others = [signature for signature in file.signatures if signature is not chosen]
        if len(others) > _MAX_SIGNATURES:
            raise UnsupportedError(f"it has more than {_MAX_SIGNATURES} signatures", "choose one with --signature")
        for other in others:
            with context(f'signature "{other.key}"'):
                model.other_signatures.append(_read_signature(file, other, ImportSession()))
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


def _read_signature(file: File, signature: Signature, session: ImportSession) -> Model:
    subgraph = signature.subgraph
    program = Program(file, session, subgraph, convert_operator)
    inputs = [
        session.add_input(port, tensor.dtype, [session.dim(None) if size < 0 else size for size in tensor.signature])
        for port, tensor in zip(_ports(subgraph.inputs, signature.input_names), subgraph.inputs)
    ]
    results = Scope(program, subgraph).run(inputs)
    outputs = [result for result in results if isinstance(result, Value)]
    if len(outputs) < len(results):
        raise UnsupportedError("one of the model's outputs is a variable's handle")
    session.notices += [
        f'the complex tensor "{tensor.name}" has a last axis for its real and imaginary parts'
        for tensor in (*subgraph.inputs, *subgraph.outputs)
        if tensor.is_complex
    ]
    ports = _ports(subgraph.outputs, signature.output_names)
    return session.finish(list(zip(ports, outputs)), program.variables.next_states(), signature=signature.key)


def _ports(tensors: list[Tensor], keys: list[tuple[str, Tensor]]) -> list[Port]:
    """A tensor that is listed twice takes its signature's keys in turn."""
    waiting: dict[Tensor, list[str]] = {}
    for key, tensor in reversed(keys):
        waiting.setdefault(tensor, []).append(key)
    return [Port(t.name, signature_name=waiting[t].pop() if waiting.get(t) else None) for t in tensors]
