"""What all importers do alike: the interface, the user's shapes and cuts, and nodes that cannot be imported."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nnferry.errors import ArgumentError, Error, InvalidModelError, RuntimeFaultError, UnsupportedError
from nnferry.executor.folding import FoldingBuilder
from nnferry.ir import (
    UNKNOWN,
    Array,
    Dim,
    DType,
    Free,
    Graph,
    Model,
    Port,
    Source,
    State,
    TensorType,
    Value,
    Weights,
    free,
    ops,
)
from nnferry.options import ImportOptions
from nnferry.support.records import frozen


@frozen
class Definition:
    """A function of the user's that stands for a custom operator."""

    name: str
    domain: str
    # From the operands, a look-up of the node's attributes that gives None for a missing one, and the count of results.
    apply: Callable[[Sequence[Value | None], Callable[[str], object], int], list[Value]]


class ImportSession:
    """One model's import. An importer declares inputs, converts nodes, names their results, and finishes."""

    def __init__(
        self,
        options: ImportOptions | None = None,
        given: Mapping[str, Array] | None = None,
        read_definitions: Callable[[ImportSession], list[Definition]] = lambda session: [],
    ) -> None:
        self.options = options or ImportOptions()
        self.given = given or {}  # the inputs of one run, when the model is specialized for them
        self.b = FoldingBuilder()
        self.sources: list[Source] = []
        self.notices: list[str] = []
        self._inputs: dict[Value, Port] = {}
        self._states: dict[Value, State] = {}
        self._tensors: dict[str, Value] = {}
        self._cuts: dict[str, Value] = {}
        self._is_resized = False
        self._dims: dict[str, Free] = {}
        self._read_definitions = read_definitions
        self.definitions = read_definitions(self)  # they build in this session

    def sibling(self, options: ImportOptions | None = None) -> ImportSession:
        """For another graph of the same file, which the user's definitions serve too."""
        return ImportSession(options, None, self._read_definitions)

    def dim(self, name: str | None) -> Dim:
        """A free size of an input. Equal names are the same size."""
        if name is None:
            return free()
        return self.options.dims.get(name, self._dims.setdefault(name, free(name)))

    def add_input(self, port: Port, dtype: DType, shape: Sequence[Dim] | None) -> Value:
        """Declare the next input, with None for a shape that the file does not give. Returns the value to use."""
        given = next((self.given[name] for name in port.names if name in self.given), None)
        asked = next((self.options.shapes[name] for name in port.names if name in self.options.shapes), None)
        if given is not None:
            shape = given.shape
        elif asked is not None:
            if shape is not None and len(shape) != len(asked):
                raise ArgumentError(
                    f'the input "{port.name}" has rank {len(shape)}, but its shape was given {len(asked)} sizes'
                )
            self._is_resized |= any(isinstance(old, int) and old != new for old, new in zip(shape or (), asked))
            shape = [self.dim(size) if isinstance(size, str) else int(size) for size in asked]
        if shape is None:
            hint = f"give it with --shape {port.name}=SIZE,SIZE,..."
            raise UnsupportedError(f'the model does not declare the shape of its input "{port.name}"', hint)
        value = Value(TensorType(dtype, tuple(shape)), port.name)
        self._inputs[value] = port
        if given is not None and given.size <= 64:
            value = self.b.constant(given, dtype, port.name)
        self._tensors.update(dict.fromkeys(port.names, value))
        return value

    def add_state(self, name: str, initial: Weights) -> Value:
        """Declare a tensor that lasts between calls. Returns its value at the start of a call."""
        return self.add_free_state(State(name, initial), initial.shape)

    def add_free_state(self, state: State, shape: Sequence[Dim]) -> Value:
        """The same for one whose sizes may change."""
        value = Value(TensorType(state.initial.dtype, tuple(shape)), state.name)
        self._states[value] = state
        return value

    def order_states(self, names: Sequence[str]) -> None:
        self._states = dict(sorted(self._states.items(), key=lambda item: names.index(item[1].name)))

    def input_with(self, size: Dim) -> tuple[str, int]:
        """The name of an input that has this free size, and the axis."""
        for value, port in self._inputs.items():
            if size in value.shape:
                return port.name, value.shape.index(size)
        raise UnsupportedError("a size that is computed at run time")

    def convert(
        self,
        source: Source,
        inputs: Iterable[Value | None],
        build: Callable[[], Sequence[Value]],
        declared: Callable[[], Sequence[TensorType | None]],
        payload: Callable[[], object] = lambda: None,
        is_known: bool = True,
        obstacle: str | None = None,
        why_unknown: Callable[[], str] = lambda: "unknown operator",
    ) -> list[Value]:
        """The results of `build`; or if that raises UnsupportedError, of an Opaque node of the `declared` types.

        `is_known` says whether the importer has the operator at all, which matters when `build` cannot be tried.
        `obstacle` is a reason not to try it, whatever its operands are.
        """
        self.sources.append(source)
        outer, self.b.sources = self.b.sources, (source,)
        operands = [value for value in inputs if value is not None]
        has_fault = False
        try:
            if obstacle is not None:
                reason, is_consequence = obstacle, False
            elif DType.UNKNOWN not in [value.type.dtype for value in operands]:
                try:
                    return list(build())
                except UnsupportedError as error:
                    reason, is_consequence = error.message, False
                    has_fault = isinstance(error, RuntimeFaultError)
            elif is_known:
                reason, is_consequence = "it follows an operator whose result has no known type", True
            else:
                reason, is_consequence = why_unknown(), False
            results = tuple(type or UNKNOWN for type in declared())
            opaque = ops.Opaque(
                source.qualified_op, reason, results, is_consequence, payload(), not is_known, has_fault
            )
            return self.b.emit_all(opaque, *operands)
        except Error as error:
            error.message = f'{source.qualified_op} "{source.name}": {error.message}'
            raise
        finally:
            self.b.sources = outer

    def definition(self, op: str, domain: str = "") -> Definition | None:
        """The domain matters only among functions of one name."""
        named = [each for each in self.definitions if each.name == op]
        found = [each for each in named if each.domain == domain] or named
        if len(found) > 1:
            raise ArgumentError(f'--operators has {len(found)} definitions of "{op}"', "leave all but one out")
        return found[0] if found else None

    def note(self, difference: str) -> None:
        """Tell the user how the node that is being converted departs from its specification."""
        source = self.b.sources[0]
        notice = f'{source.qualified_op} "{source.name}": {difference}'
        if notice not in self.notices:
            self.notices.append(notice)

    def define(self, names: Sequence[str], value: Value) -> Value:
        """Name a tensor of the main graph. Returns the value to use: a new input, if the user cuts here."""
        for name in names:
            if name in self.options.inputs and name not in self._cuts:
                dtype = value.dtype if value.type.is_known else DType.FLOAT32
                sizes = [n if isinstance(n, int) or n.is_symbol else free() for n in value.shape]
                value = self.add_input(Port(name), dtype, sizes if value.type.is_known else None)
                self._cuts[name] = next(reversed(self._inputs))
        for name in names:
            self._tensors[name] = value
        if names and value.name is None:
            value.name = names[0]
        return value

    def finish(
        self,
        outputs: Sequence[tuple[Port, Value]],
        next_states: Sequence[Value] = (),
        private: Container[str] = (),
        **facts: Any,
    ) -> Model:
        """The model. `next_states` follow the order of `add_state`, and `facts` are further fields of Model.

        A state that is `private` is seen by nothing but this graph, and is left out if no output depends on it.
        """
        options = self.options
        _check_names("tensor", [*options.inputs, *options.outputs], self._tensors)
        _check_names("input", options.shapes, [name for port in self._inputs.values() for name in port.names])
        _check_names("free dimension", options.dims, self._dims)
        if options.outputs:
            outputs = [(Port(name), self._tensors[name]) for name in options.outputs]
        if not outputs:
            raise InvalidModelError("the model has no outputs")
        inputs, states = dict(self._inputs), dict(zip(self._states, next_states, strict=True))
        is_cut = bool(options.inputs or options.outputs)
        if is_cut:
            needed = _needed([value for _, value in outputs], states)
            first = [self._cuts.get(name) or self._tensors[name] for name in options.inputs]
            kept = [value for value in inputs if value in needed or self._was_given(inputs[value])]
            inputs = {value: inputs[value] for value in (*first, *kept) if value in inputs}
            states = {value: after for value, after in states.items() if value in needed}
        elif any(state.name in private for state in self._states.values()):
            seen = [value for value in states if self._states[value].name not in private]
            needed = _needed([*(value for _, value in outputs), *seen], states)
            states = {value: after for value, after in states.items() if value in needed}
        graph = Graph([*inputs, *states], [*(value for _, value in outputs), *states.values()])
        self.b.discard_unused()
        model = Model(graph, list(inputs.values()), [port for port, _ in outputs], [self._states[v] for v in states])
        # A loop's body may be converted more than once.
        return replace(
            model, sources=list(dict.fromkeys(self.sources)), notices=self.notices, is_resized=self._is_resized, **facts
        )

    def _was_given(self, port: Port) -> bool:
        return any(name in self.given for name in port.names)


def _needed(outputs: Sequence[Value], states: Mapping[Value, Value]) -> set[Value]:
    """The values that the outputs depend on, in this call or through state."""
    needed: set[Value] = set()
    pending = list(outputs)
    while pending:
        value = pending.pop()
        if value not in needed:
            needed.add(value)
            pending += value.node.inputs if value.node else [states[value]] if value in states else []
    return needed


def _check_names(what: str, names: Iterable[str], known: Iterable[str]) -> None:
    choices = list(dict.fromkeys(known))
    for name in names:
        if name not in choices:
            many = len(choices) > 12
            shown = ", ".join(f'"{n}"' for n in (difflib.get_close_matches(name, choices, 6, 0) if many else choices))
            hint = f"the closest names are {shown}" if many else f"it has {shown or 'none'}"
            raise ArgumentError(f'the model has no {what} named "{name}"', hint)
