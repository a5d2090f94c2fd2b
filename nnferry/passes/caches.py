"""The cache of a decoder: inputs that come back as outputs, longer by the new tokens."""

from __future__ import annotations

import numpy as np

from nnferry.errors import ArgumentError
from nnferry.ir import Builder, DType, Graph, Model, Port, State, TensorType, Value, Weights, ops
from nnferry.ir.graph import remove_unused
from nnferry.support.records import frozen

BEAM_INDEX = "beam_idx"  # OpenVINO's name for the input that says which row of the cache each sequence continues


@frozen
class Cache:
    """Places among the graph's inputs and outputs, and the axis that grows."""

    input: int
    output: int
    axis: int


def _continued(output: Value) -> tuple[Value, int] | None:
    """The tensor that an output continues, and along which axis."""
    while cast := output.made_by(ops.Cast):
        output = cast[1][0]
    if joined := output.made_by(ops.Concat):
        past, axis = joined[1][0], joined[0].axis
    elif output.node and isinstance(output.node.op, ops.CachedAttention) and output is not output.node.outputs[0]:
        past, axis = output.node.inputs[2 + output.node.outputs.index(output)], 2
    else:
        return None
    while past.node and (isinstance(past.node.op, ops.Cast) or _is_reordering(past)):
        past = past.node.inputs[0]
    return past, axis


def _is_reordering(value: Value) -> bool:
    picked = value.made_by(ops.Gather)
    return picked is not None and picked[0].axis == 0 and picked[1][1].rank == 1


def find_caches(graph: Graph) -> list[Cache]:
    """In the order of the inputs. A size that is fixed cannot grow, so such an input is no cache."""
    places = {value: index for index, value in enumerate(graph.inputs)}
    found: dict[int, Cache] = {}
    for index, output in enumerate(graph.outputs):
        past, axis = _continued(output) or (output, 0)
        is_continued = past in places and past is not output and past.type.admits(output.type)
        if is_continued and not isinstance(past.shape[axis], int):
            found.setdefault(places[past], Cache(places[past], index, axis))
    return [found[place] for place in sorted(found)]


def make_stateful(model: Model) -> None:
    """Turn the caches into states that start empty, with the input that reorders them for beam search."""
    graph, count = model.graph, len(model.inputs)
    caches = [cache for cache in find_caches(graph) if cache.input < count and cache.output < len(model.outputs)]
    if not caches:
        if any(0 in state.initial.shape for state in model.states):
            return
        hint = "a cache is an input with a free size that an output continues, as past_key_values and present"
        raise ArgumentError(f"--stateful finds no cache in {model.label}", hint)
    pasts = [graph.inputs[cache.input] for cache in caches]
    inputs = [(port, x) for port, x in zip(model.inputs, graph.inputs) if x not in pasts]
    moved = {cache.output for cache in caches}
    outputs = [(port, y) for n, (port, y) in enumerate(zip(model.outputs, graph.outputs)) if n not in moved]
    if not outputs:
        raise ArgumentError(f"--stateful would leave {model.label} no output, as all belong to its cache")
    states = [_state(model, cache, inputs) for cache in caches]
    is_named = any(BEAM_INDEX in port.names for port in (*model.inputs, *model.outputs))
    if not is_named and all(cache.axis and past.shape[0] == pasts[0].shape[0] for cache, past in zip(caches, pasts)):
        inputs.append((Port(BEAM_INDEX), _reordered(pasts)))
        model.notices.append(f'the new input "{BEAM_INDEX}" says which sequence each row continues: give 0, 1, 2...')
    presents = [graph.outputs[cache.output] for cache in caches]
    model.graph = Graph(
        [*(x for _, x in inputs), *graph.inputs[count:], *pasts],
        [*(y for _, y in outputs), *graph.outputs[len(model.outputs) :], *presents],
    )
    remove_unused([graph.sink])
    model.inputs, model.outputs = [port for port, _ in inputs], [port for port, _ in outputs]
    model.states = [*model.states, *states]


def _state(model: Model, cache: Cache, others: list[tuple[Port, Value]]) -> State:
    past, before, after = model.graph.inputs[cache.input], model.inputs[cache.input], model.outputs[cache.output]
    follows = []
    for axis, size in enumerate(past.shape):
        if axis == cache.axis or isinstance(size, int):
            continue
        named = [(port.name, x.shape.index(size)) for port, x in others if size in x.shape]
        batches = [(port.name, 0) for port, x in others if axis == 0 and x.rank]
        if not named + batches:
            hint = f"fix it with --shape {before.name}=SIZE,SIZE,..., and give the axis that grows a name"
            raise ArgumentError(f'--stateful cannot tell the first size of axis {axis} of "{before.name}"', hint)
        follows.append((axis, *(named + batches)[0]))
    shape = [0 if axis == cache.axis else size if isinstance(size, int) else 1 for axis, size in enumerate(past.shape)]
    initial = Weights.of(np.zeros(shape, past.dtype.numpy), past.dtype)
    return State(before.name + after.name, initial, (before.name, after.name), tuple(follows))


def _reordered(pasts: list[Value]) -> Value:
    """Make the users of each cache read its rows in the order of a new input, which is returned."""
    order = Value(TensorType(DType.INT32, pasts[0].shape[:1]), BEAM_INDEX)
    for past in pasts:
        uses, rows = list(past.uses), Builder().gather(past, order)
        for node, index in uses:
            node.set_input(index, rows)
    return order
