"""`nnferry.run`: a model on arrays, in our executor or in another engine."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from numpy.typing import ArrayLike

from nnferry.engines.base import Engine, EngineOptions
from nnferry.engines.choice import fastest_engines
from nnferry.engines.registry import AUTO, check_engine, open_engine
from nnferry.errors import Error
from nnferry.executor.threads import available
from nnferry.feeds.inputs import checked_inputs
from nnferry.feeds.matching import find_input
from nnferry.ir import Array, Model, Port, ops
from nnferry.ir.copying import copy_model

# A specialized model has inputs of up to this many elements as constants.
_MAX_SETTING = 64


class Runner:
    """A model that is prepared once, on its first inputs, and then runs any number of times.

    `threads` is by default the engine's own choice. `runs_once` saves memory, as weights are then not kept.
    With `auto`, an engine that fails gives way to the next, and `engine` names the one at work.
    """

    def __init__(
        self,
        model: Model,
        engine: str = "numpy",
        *,
        threads: int | None = None,
        runs_once: bool = False,
        avoids_copies: bool = False,
    ):
        check_engine(engine)
        self.model = model
        self._is_auto = engine == AUTO
        self.engine, *self._fallbacks = fastest_engines(model, runs_once=runs_once) if self._is_auto else [engine]
        self._options = EngineOptions(threads=threads, keeps_weights=not runs_once, avoids_copies=avoids_copies)
        self._has_opaque = any(isinstance(node.op, ops.Opaque) for node in model.graph.walk())
        self._prepared: Engine | None = None
        self._prepared_for: list[tuple[object, ...]] = []

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The outputs by name, in the model's order.

        Each call starts from the model's initial state. Inputs named after states take its place, and the result
        then ends with every new state under its name.
        """
        model, ports = self.model, _ports_with_state(self.model)
        arrays = checked_inputs(model, ports, inputs)
        results = self._results(arrays)
        gives_state = any(find_input(ports, name) >= len(model.inputs) for name in inputs)
        wanted = [*model.outputs, *(ports[len(model.inputs) :] if gives_state else [])]
        return {port.name: result for port, result in zip(wanted, results)}

    def warnings(self, inputs: Mapping[str, ArrayLike]) -> list[str]:
        """Where the engine may give other numbers than the model means."""
        if self.engine != "openvino":
            return []
        from nnferry.exporters.openvino.wide_integers import narrowed_inputs, narrowing_gaps

        return narrowed_inputs(inputs) or [gap.refusal.detail for gap in narrowing_gaps(self.model.graph)]

    def _results(self, arrays: list[Array]) -> list[Array]:
        while self._fallbacks:
            with suppress(Error):
                return self._engine_for(arrays).run(arrays)
            self.engine, self._prepared = self._fallbacks.pop(0), None
        return self._engine_for(arrays).run(arrays)

    def _engine_for(self, arrays: list[Array]) -> Engine:
        model = self.model
        if not self._has_opaque or model.specialize is None:
            self._prepared = self._prepared or self._prepare(model)
            return self._prepared
        # A rank or an axis may depend on the inputs' sizes, or on the values of the small ones.
        given = arrays[: len(model.inputs)]
        key: list[tuple[object, ...]] = [(x.shape, x.size <= _MAX_SETTING and x.tobytes()) for x in given]
        if self._prepared is None or key != self._prepared_for:
            self._prepared = self._prepare(model.specialize({p.name: x for p, x in zip(model.inputs, given)}))
            self._prepared_for = key
        return self._prepared

    def _prepare(self, model: Model) -> Engine:
        if model.states:
            states = _ports_with_state(model)[len(model.inputs) :]
            outputs = [*model.outputs, *(Port(f"{port.name}_next") for port in states)]
            model = replace(copy_model(model), inputs=[*model.inputs, *states], outputs=outputs, states=[])
        if not self._is_auto:
            return open_engine(self.engine, model, self._options)
        # Only a conversion works around the faults of a runtime. LiteRT's own choice is one thread.
        threads = self._options.threads or (available() if self.engine == "litert" else None)
        return open_engine(self.engine, replace(model, is_as_in_file=False), replace(self._options, threads=threads))


def latency(call: Callable[[], object], repeat: int) -> float:
    """The median time of `repeat` calls, in seconds."""
    seconds = []
    for _ in range(repeat):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def _ports_with_state(model: Model) -> list[Port]:
    """The model's inputs, then one for each state, under a name that no input or output has."""
    ports = list(model.inputs)
    taken = {name for port in (*model.inputs, *model.outputs) for name in port.names}
    for state in model.states:
        name = state.name
        while name in taken:
            name += "_state"
        taken.add(name)
        ports.append(Port(name))
    return ports
