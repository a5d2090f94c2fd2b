"""Drives a runtime in a model's terms: its order of ports, and a series of calls from fresh state."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nnferry.engines.base import Array, EngineError, Runtime, RuntimePort

SAMPLE_SIZE = 2**14
Names = tuple[str, ...]


@dataclass(frozen=True)
class Wiring:
    inputs: list[Names]
    outputs: list[Names]
    states: list[tuple[str, Array]]  # with their first values, for a file that has them as trailing ports
    is_cut: bool = False  # `outputs` are some of the file's tensors, so only their names can find them


@dataclass(frozen=True)
class Sketch:
    """An inner tensor's elements, or a sample that is taken at the same places in every tensor of that size."""

    shape: tuple[int, ...]
    views: list[Array]  # as it is; then with axis 1 moved last, and with the last axis moved to 1


class Harness:
    """Every array that goes in or out has an extra first axis, with one entry for each call."""

    def __init__(self, open_runtime: Callable[[], Runtime], wiring: Wiring) -> None:
        self._runtime = runtime = open_runtime()
        self._wiring = wiring
        self._has_run = False
        self._state_count = len(runtime.inputs) - len(wiring.inputs)
        if not 0 <= self._state_count <= len(wiring.states) or (
            len(runtime.outputs) < len(wiring.outputs) + self._state_count and not wiring.is_cut
        ):
            counts = f"{len(runtime.inputs)} inputs and {len(runtime.outputs)} outputs"
            raise EngineError(f"{runtime.title} finds {counts}, not {len(wiring.inputs)} and {len(wiring.outputs)}")
        self._inputs = _positions(wiring.inputs, runtime.inputs)
        self._outputs = _positions(wiring.outputs, runtime.outputs, by_name_only=wiring.is_cut)

    def check(self) -> None:
        """Nothing: that this object exists shows that the file opens."""

    def close(self) -> None:
        self._runtime.close()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        calls = self._calls(inputs)
        return [_stacked([results[position] for results in calls]) for position in self._outputs]

    def sketch(self, inputs: Sequence[Array]) -> dict[str, Sketch]:
        """Every output of the last call, exposed tensors among them, under each of its names."""
        sketches: dict[str, Sketch] = {}
        for port, array in zip(self._runtime.outputs, self._calls(inputs)[-1]):
            if array.dtype.kind in "fiub":
                sketches.update(dict.fromkeys(port.names, _sketch(array)))
        return sketches

    def meets_nan(self, inputs: Sequence[Array]) -> bool:
        """Whether any output or exposed tensor has a NaN or has overflowed."""
        return any(is_spoilt(array) for results in self._calls(inputs) for array in results)

    def _calls(self, inputs: Sequence[Array]) -> list[list[Array]]:
        ports = self._runtime.inputs
        if self._has_run and self._wiring.states:
            self._runtime.reset()
        self._has_run = True
        state_inputs = [n for n in range(len(ports)) if n not in self._inputs]
        state_outputs = [n for n in range(len(self._runtime.outputs)) if n not in self._outputs]
        values = {n: self._first_state(ports[n], index) for index, n in enumerate(state_inputs)}
        calls = []
        for call in range(len(inputs[0]) if inputs else 1):
            values.update((n, array[call]) for n, array in zip(self._inputs, inputs))
            calls.append(self._runtime.run([np.asarray(values[n]) for n in range(len(ports))]))
            values.update((n, calls[-1][m]) for n, m in zip(state_inputs, state_outputs))
        return calls

    def _first_state(self, port: RuntimePort, index: int) -> Array:
        states = self._wiring.states
        named = [initial for name, initial in states if name in port.names]
        return named[0] if named and len(states) != self._state_count else states[index][1]


def is_spoilt(array: Array) -> bool:
    """Whether there is a NaN or an overflow. Minus infinity is neither: masks are made of it."""
    return array.dtype.kind == "f" and not (array < np.inf).all()


def _positions(wanted: Sequence[Names], ports: Sequence[RuntimePort], by_name_only: bool = False) -> list[int]:
    """Where the runtime has each port: by name where that is beyond doubt, and otherwise in order."""
    found = [[n for n, port in enumerate(ports) if set(names) & set(port.names)] for names in wanted]
    if by_name_only:
        for names, positions in zip(wanted, found):
            if not positions:
                raise EngineError(f'the runtime does not show the tensor "{names[0]}"')
    elif any(len(positions) != 1 for positions in found) or len({n for (n,) in found}) != len(found):
        return list(range(len(wanted)))
    return [positions[0] for positions in found]


def _stacked(arrays: list[Array]) -> Array:
    return np.stack(arrays if len({array.shape for array in arrays}) == 1 else arrays[-1:])


def _sketch(array: Array) -> Sketch:
    views = [array, np.moveaxis(array, 1, -1), np.moveaxis(array, -1, 1)] if array.ndim > 2 else [array]
    size = math.prod(array.shape)
    if size <= SAMPLE_SIZE:
        return Sketch(array.shape, [view.flatten() for view in views])
    places = np.random.default_rng(size).integers(0, size, SAMPLE_SIZE)
    return Sketch(array.shape, [view[np.unravel_index(places, view.shape)] for view in views])
