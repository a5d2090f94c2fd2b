"""Any engine in a model's terms: inputs and outputs in the model's order, and state carried between runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import TYPE_CHECKING

from nnferry.engines.base import Engine, EngineError, EngineOptions, fed_name
from nnferry.feeds.matching import Names, match, namesakes
from nnferry.support.records import frozen

if TYPE_CHECKING:
    from nnferry.ir import Array, Model


@frozen
class Interface:
    inputs: list[Names]
    outputs: list[Names]
    states: list[tuple[str, Array]]  # with their first values, for a file that has them as last inputs and outputs
    is_cut: bool = False  # `outputs` are some of the file's tensors, so only their names can find them
    # By state's name: each axis of its first value that has a size of an input, with that input's place and axis.
    follows: dict[str, list[tuple[int, int, int]]] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model) -> Interface:
        states = [(state.name, state.initial.array()) for state in model.states]
        places = {port.name: n for n, port in enumerate(model.inputs)}
        follows = {
            state.name: [(axis, places[name], other) for axis, name, other in state.follows if name in places]
            for state in model.states
        }
        inputs, outputs = ([port.names for port in ports] for ports in (model.inputs, model.outputs))
        return cls(inputs, outputs, states, follows=follows)


class MatchedEngine(Engine):
    """`options` are those that the engine opens with. The inputs of cut tensors follow those of the interface, and
    exposed tensors its outputs."""

    def __init__(self, open: Callable[[], Engine], interface: Interface, options: EngineOptions) -> None:
        self._engine = engine = open()
        self.title, self._interface, self._has_run = engine.title, interface, False
        inputs, outputs = ([tensor.names for tensor in side] for side in (engine.inputs, engine.outputs))
        fed = _by_name([(fed_name(tensor.names[0]),) for tensor in options.cut], inputs)
        own = sorted(set(range(len(inputs))).difference(fed))
        state_count = len(own) - len(interface.inputs)
        lacks_outputs = len(outputs) < len(interface.outputs) + state_count and not interface.is_cut
        if lacks_outputs or not 0 <= state_count <= len(interface.states):
            counts = f"{len(own)} inputs and {len(outputs)} outputs"
            raise EngineError(f"{self.title} finds {counts}, not {len(interface.inputs)} and {len(interface.outputs)}")
        self._inputs = [*(own[n] for n in match(interface.inputs, [inputs[n] for n in own])), *fed]
        self._outputs = (_by_name if interface.is_cut else match)(interface.outputs, outputs)
        self._others = [n for n in range(len(outputs)) if n not in self._outputs]
        self._outputs += self._others if options.exposed else []
        self.inputs = [engine.inputs[n] for n in self._inputs]
        self.outputs = [engine.outputs[n] for n in self._outputs]
        # A file may lack states that nothing reads, and then only names tell which it has.
        states = interface.states
        self._first_state: dict[int, Array] = {}
        self._follows: dict[int, list[tuple[int, int, int]]] = {}
        for index, n in enumerate(n for n in range(len(inputs)) if n not in self._inputs):
            named = namesakes(inputs[n], [(name,) for name, _ in states]) if len(states) != state_count else []
            default = engine.inputs[n].default
            name, initial = states[named[0] if named else index]
            self._first_state[n] = initial if default is None else default
            self._follows[n] = interface.follows.get(name, [])
        self._state = self._first_state

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        if not self._has_run:
            self._state = {n: _sized(first, self._follows[n], arrays) for n, first in self._first_state.items()}
        given = self._state | dict(zip(self._inputs, arrays, strict=True))
        self._has_run = True
        results = self._engine.run([given[n] for n in range(len(given))])
        self._state = {n: results[other] for n, other in zip(self._state, self._others)}
        return [results[n] for n in self._outputs]

    def reset(self) -> None:
        if self._has_run and self._interface.states:
            self._engine.reset()
        self._state, self._has_run = self._first_state, False

    def close(self) -> None:
        self._engine.close()


def _sized(first: Array, follows: Sequence[tuple[int, int, int]], inputs: Sequence[Array]) -> Array:
    for axis, place, other in follows:
        first = first.repeat(inputs[place].shape[other], axis)
    return first


def _by_name(wanted: Sequence[Names], among: Sequence[Names]) -> list[int]:
    places = {name: n for n, names in reversed(list(enumerate(among))) for name in names}
    found = [next((places[name] for name in names if name in places), -1) for names in wanted]
    if -1 in found:
        raise EngineError(f'the runtime does not show the tensor "{wanted[found.index(-1)][0]}"')
    return found
