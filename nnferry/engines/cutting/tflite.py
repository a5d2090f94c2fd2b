"""Cuts of a TFLite model."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nnferry.engines.base import TensorInfo, fed_name


def cut(path: Path, signature: str | None, exposed: Sequence[str], tensors: Sequence[TensorInfo]) -> bytes:
    """The model with `exposed` as further outputs, in which the users of each of `tensors` read a new input."""
    model = _read(path)
    index = next((each.subgraphIndex for each in model.signatureDefs or () if _text(each.signatureKey) == signature), 0)
    graph = model.subgraphs[index]
    places, fed = _places(graph), {}
    for tensor in tensors:
        place = places[tensor.names[0]]
        fed[place] = len(graph.tensors)
        graph.tensors.append(copy.copy(graph.tensors[place]))
        graph.tensors[-1].name = fed_name(tensor.names[0])
        graph.tensors[-1].buffer = 0
    for operator in graph.operators:
        operator.inputs = [fed.get(place, place) for place in _listed(operator.inputs)]
    shown = sorted({places[name] for name in exposed if name in places}.difference(_listed(graph.outputs)))
    graph.inputs, graph.outputs = [*_listed(graph.inputs), *fed.values()], [*_listed(graph.outputs), *shown]
    for each in model.signatureDefs or ():
        if each.subgraphIndex == index:
            each.inputs = [*(each.inputs or ()), *(_entry(graph, place) for place in fed.values())]
            each.outputs = [*(each.outputs or ()), *(_entry(graph, place) for place in shown)]
    return _packed(model)


def extract(source: Path, destination: Path, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> None:
    """Write the operators between the tensors as a model."""
    model = _read(source)
    graph = model.subgraphs[0]
    places = _places(graph)
    given, wanted = ([places[tensor.names[0]] for tensor in side] for side in (inputs, outputs))
    needed, operators = {*given, *wanted}, []
    for operator in reversed(graph.operators):
        if not needed.isdisjoint(set(_listed(operator.outputs)).difference(given)):
            operators.append(operator)
            needed.update(*map(_listed, (operator.inputs, operator.outputs, operator.intermediates)))
    kept = sorted(needed - {-1})
    moved = {-1: -1} | {place: n for n, place in enumerate(kept)}
    for operator in operators:
        for field in ("inputs", "outputs", "intermediates"):
            setattr(operator, field, [moved[place] for place in _listed(getattr(operator, field))])
    graph.operators, graph.tensors = operators[::-1], [graph.tensors[place] for place in kept]
    graph.inputs, graph.outputs = ([moved[place] for place in side] for side in (given, wanted))
    if not any("SubgraphIndex" in key for each in operators for key in dir(each.builtinOptions)):
        model.subgraphs = [graph]
    used = {tensor.buffer for each in model.subgraphs for tensor in each.tensors}
    model.buffers = [buffer if n in used else schema.BufferT() for n, buffer in enumerate(model.buffers)]
    model.signatureDefs = model.metadata = model.metadataBuffer = None
    destination.write_bytes(_packed(model))


def _read(path: Path) -> Any:
    data = path.read_bytes()
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    for buffer in model.buffers:
        if buffer.offset > 1:  # its data follows the flatbuffer
            buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    return model


def _packed(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _places(graph: Any) -> dict[str | None, int]:
    return {_text(tensor.name): place for place, tensor in enumerate(graph.tensors)}


def _entry(graph: Any, place: int) -> Any:
    entry = schema.TensorMapT()
    entry.name, entry.tensorIndex = graph.tensors[place].name, place
    return entry


def _text(name: bytes | str | None) -> str | None:
    return name.decode(errors="replace") if isinstance(name, bytes) else name


def _listed(places: Any) -> list[int]:
    return [] if places is None else [int(place) for place in places]
