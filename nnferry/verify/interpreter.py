"""Our executor as a runtime, to stand in for one that is missing or refuses a file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from nnferry.engines.base import Runtime, RuntimeOptions, RuntimePort
from nnferry.executor.scheduler import execute
from nnferry.ir import Array, Graph, Model, Port, Value

TITLE = "nnferry's executor"


class Interpreter(Runtime):
    """Runs the model as it is imported, before any pass. State is its trailing ports."""

    title = TITLE

    def __init__(self, path: Path, options: RuntimeOptions, load: Callable[[], Model]) -> None:
        self._load = load
        super().__init__(path, options)

    def _open(self, options: RuntimeOptions) -> None:
        self.model = model = self._load()
        graph, states = model.graph, [Port(state.name) for state in model.states]
        wanted = set(options.exposed)
        exposed = [value for node in graph.nodes() for value in node.outputs if value.name in wanted]
        self.graph = Graph(graph.inputs, [*graph.outputs, *exposed])
        self.inputs = _ports([*model.inputs, *states], self.graph.inputs)
        self.outputs = _ports([*model.outputs, *states, *(Port(v.name or "") for v in exposed)], self.graph.outputs)

    def _run(self, values: list[Array]) -> list[Array]:
        return execute(self.graph, values, self.observe)

    def observe(self, value: Value, array: Array) -> None:
        pass

    def reset(self) -> None:
        """The caller holds the state."""


def _ports(ports: Sequence[Port], values: Sequence[Value]) -> list[RuntimePort]:
    return [RuntimePort(port.names, None, value.dtype.numpy) for port, value in zip(ports, values)]
