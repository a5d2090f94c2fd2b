"""ONNX has no state, so a converted file takes each as an input "s", which may have a default, and returns "s_next"."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnferry.ir import Graph, Model, State, Value, Weights

_NEXT = "_next"


def with_states_of(model: Model, other: Model) -> Model:
    """`model`, with such inputs and outputs as state where `other` keeps state and has no partners for them."""
    count = len(other.outputs)
    names = [port.name.removesuffix(_NEXT) for port in model.outputs[count:] if port.name.endswith(_NEXT)]
    if model.states or not other.states or not names or len(names) != len(model.outputs) - count:
        return model
    results = model.graph.outputs
    inputs = {port.name: value for port, value in zip(model.inputs, model.graph.inputs)}
    # The importer has made a constant of an input with a default.
    before = [inputs.get(name) or Value(after.type, name) for name, after in zip(names, results[count:])]
    if not all(value.type.is_static for value in before):
        return model
    ports = [port for port in model.inputs if port.name not in names]
    graph = Graph([*(inputs[port.name] for port in ports), *before], results)
    states = [State(name, Weights.of(np.zeros(x.type.static_shape, x.dtype.numpy))) for name, x in zip(names, before)]
    return replace(model, graph=graph, inputs=ports, outputs=model.outputs[:count], states=states)
