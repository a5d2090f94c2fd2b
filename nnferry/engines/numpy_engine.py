"""Our executor as an engine."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from nnferry.engines.base import Engine, EngineOptions, TensorInfo, fed_name
from nnferry.engines.matched import Interface, MatchedEngine
from nnferry.errors import ArgumentError
from nnferry.executor import threads
from nnferry.executor.bands import copied
from nnferry.executor.scheduler import Schedule
from nnferry.importers.reading import read_model
from nnferry.ir import Array, Graph, Model, Value
from nnferry.ir.copying import copy_graph
from nnferry.ir.graph import Return


class NumpyEngine(Engine):
    """Opened plain or with exposed tensors, it runs the graph as it is, before any pass.

    States are its last inputs, and follow the model's outputs.
    """

    title = "nnferry's executor"

    def __init__(self, model: Model, options: EngineOptions) -> None:
        self._options, self._is_plain = options, options.plain or bool(options.exposed)
        graph, wanted = model.graph, set(options.exposed)
        if not self._is_plain:
            from nnferry.engines.numpy_target import compile_for_numpy

            graph = compile_for_numpy(model)
        elif options.cut:
            graph = copy_graph(graph)
        exposed = [value for node in graph.nodes() for value in node.outputs if value.name in wanted] if wanted else []
        cut = {tensor.names[0] for tensor in options.cut}
        fed = [_fed(value) for value in exposed if value.name in cut]
        graph = Graph([*graph.inputs, *fed], [*graph.outputs, *exposed]) if exposed else graph
        self._schedule = Schedule(graph, keeps_constants=options.keeps_weights)
        states = [(state.name,) for state in model.states]
        inputs = [*(port.names for port in model.inputs), *states, *((value.name or "",) for value in fed)]
        outputs = [*(port.names for port in model.outputs), *states, *((value.name or "",) for value in exposed)]
        self.inputs = [TensorInfo(names, None, value.dtype.numpy) for names, value in zip(inputs, graph.inputs)]
        self.outputs = [TensorInfo(names, None, value.dtype.numpy) for names, value in zip(outputs, graph.outputs)]

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        if self._is_plain:
            return self._schedule.run(arrays, self._options.observer)
        with threads.using(self._options.threads or threads.available()):
            results = self._schedule.run(arrays, self._options.observer)
            try:
                # Copies, since a result may be a view of an input, of the weights or of another result.
                return [copied(result) for result in results]
            except MemoryError as error:
                raise ArgumentError(f"the outputs do not fit in memory: {error}") from error


def _fed(value: Value) -> Value:
    """A new input that the users of `value` read in its place."""
    fed = Value(value.type, fed_name(value.name or ""))
    for user, index in list(value.uses):
        if not isinstance(user.op, Return):
            user.set_input(index, fed)
    return fed


def open_numpy(source: Model | Path, options: EngineOptions) -> Engine:
    model = read_model(source, options.import_options) if isinstance(source, Path) else source
    return MatchedEngine(partial(NumpyEngine, model, options), Interface.of(model), options)
