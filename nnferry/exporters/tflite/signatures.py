"""A model's signatures as subgraphs, with its state in variables."""

from __future__ import annotations

from dataclasses import dataclass, field

from nnferry.exporters.tflite import workarounds
from nnferry.exporters.tflite.defaults import default_sizes
from nnferry.exporters.tflite.flatbuffer import Table
from nnferry.exporters.tflite.lowerings.recurrent import states_in_operators
from nnferry.exporters.tflite.subgraph import ExtraType, Subgraph, Tensor
from nnferry.exporters.tflite.translation import Translation, own_tensors
from nnferry.ir import Dim, Free, Model, Port, State, Value


@dataclass
class Signature:
    key: str
    subgraph: Subgraph
    inputs: list[Port]
    outputs: list[Port]


@dataclass
class Program:
    """Everything that runs. The first subgraphs are those of the signatures, in their order."""

    subgraphs: list[Subgraph]
    signatures: list[Signature] = field(default_factory=list)
    sizes: dict[Free, Dim] = field(default_factory=dict)  # of the inputs' free dimensions, until they are resized
    notices: list[str] = field(default_factory=list)


def translate(model: Model) -> Program:
    models = [model, *model.other_signatures]
    program = Program([Subgraph(each.signature or "main") for each in models])
    variables = _Variables(program.subgraphs)
    for each, subgraph in zip(models, list(program.subgraphs)):
        program.sizes |= default_sizes(each.graph)
        program.signatures.append(_signature(each, subgraph, program, variables))
    for subgraph in program.subgraphs:
        workarounds.keep_shared_tensors(subgraph)
    return program


def _signature(model: Model, subgraph: Subgraph, program: Program, variables: _Variables) -> Signature:
    graph, inputs, outputs = model.graph, list(model.inputs), list(model.outputs)
    translation = Translation(graph, subgraph, program.subgraphs)
    subgraph.inputs = [translation.declared(value) for value in graph.inputs[: len(inputs)]]
    held = states_in_operators(graph) if model.states else set()
    returned = list(range(len(outputs)))
    assigned: dict[int, Tensor] = {}  # a variable's handle, by the graph's output
    passed: list[State] = []
    for index, (state, before) in enumerate(zip(model.states, graph.inputs[len(inputs) :]), len(outputs)):
        if state.name in held:
            continue
        if _fits_variable(state, before, graph.outputs[index]):
            handle = variables.handle(state, subgraph)
            subgraph.add("READ_VARIABLE", [handle], [translation.declared(before)])
            if graph.outputs[index] is not before:
                assigned[index] = handle
        else:
            returned.append(index)
            subgraph.inputs.append(translation.declared(before))
            names = state.ports or (f"{state.name}_in", f"{state.name}_out")
            inputs.append(Port(names[0]))
            outputs.append(Port(names[1]))
            passed.append(state)
    if passed:
        program.notices.append(_state_notice(passed, inputs[len(model.inputs)], outputs[len(model.outputs)]))
    computed = translation.run()
    subgraph.outputs = own_tensors(subgraph, [computed[index] for index in returned])
    for index, handle in assigned.items():
        subgraph.add("ASSIGN_VARIABLE", [handle, computed[index]], [])
    for port, tensor in zip([*inputs, *outputs], [*subgraph.inputs, *subgraph.outputs], strict=True):
        tensor.name = port.name
    return Signature(model.signature or "serving_default", subgraph, inputs, outputs)


def _state_notice(states: list[State], first_input: Port, first_output: Port) -> str:
    others = f", and {len(states) - 1} more follow them" if len(states) > 1 else ""
    start = ", and start with the size 0 along the axis that grows" if 0 in states[0].initial.shape else ""
    why = "" if states[0].is_exposed else " has free dimensions, so it"
    return (
        f'the state "{states[0].name}"{why} is the input "{first_input.name}" '
        f'and the output "{first_output.name}"{others}: feed each call what the last one gave{start}'
    )


def _fits_variable(state: State, before: Value, after: Value) -> bool:
    return not state.is_exposed and before.shape == state.initial.shape and after.type.admits(before.type)


class _Variables:
    """Signatures share a variable by its name. One subgraph, which is called once, gives all their first values."""

    def __init__(self, subgraphs: list[Subgraph]) -> None:
        self._subgraphs = subgraphs
        self._setup = Subgraph("initialize_variables")
        self._names: set[str] = set()
        self._callers: set[Subgraph] = set()

    def handle(self, state: State, user: Subgraph) -> Tensor:
        if not self._names:
            self._subgraphs.append(self._setup)
        if state.name not in self._names:
            self._names.add(state.name)
            self._setup.add("ASSIGN_VARIABLE", [_handle(state, self._setup), self._setup.weights(state.initial)], [])
        if user not in self._callers:
            self._callers.add(user)
            options = Table("CallOnceOptions", init_subgraph_index=self._subgraphs.index(self._setup))
            user.add("CALL_ONCE", [], [], options)
        return _handle(state, user)


def _handle(state: State, subgraph: Subgraph) -> Tensor:
    options = Table("VarHandleOptions", container="", shared_name=state.name)
    return subgraph.emit("VAR_HANDLE", [], Tensor(ExtraType.RESOURCE, (), f"{state.name}_handle"), options)
