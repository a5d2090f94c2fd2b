"""Subgraphs and variables. What a branch or a loop may assign becomes a further result of it."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.importers.tflite.call import Call, converts
from nnferry.importers.tflite.variables import Handle
from nnferry.ir import Builder, Value
from nnferry.ir.op import require


class _Region:
    """Runs the subgraphs of one operator, passing handles by and variables along."""

    def __init__(self, call: Call, *options: str) -> None:
        self._scope = call.scope
        self._variables = call.scope.program.variables
        self._before = dict(self._variables.current)
        self.indices: list[int] = [call.option(option) for option in options]
        subgraphs = map(call.scope.program.file.subgraph, self.indices)
        assigned = set().union(*map(self._variables.assigned_by, subgraphs))
        if assigned - self._before.keys():
            raise UnsupportedError("a variable that is first assigned inside a loop or branch")
        self.assigned = [key for key in self._before if key in assigned]

    def held(self) -> list[Value]:
        return [self._before[key] for key in self.assigned]

    def run(self, index: int, arguments: Sequence[Value | Handle], held: Sequence[Value]) -> list[Value | Handle]:
        """The subgraph's results, followed by the variables."""
        self._variables.current = self._before | dict(zip(self.assigned, held))
        try:
            return [*self._scope.call(index, arguments), *(self._variables.current[key] for key in self.assigned)]
        finally:
            self._variables.current = dict(self._before)

    def finish(self, results: Sequence[Value]) -> list[Value]:
        """Take the variables from the end of the results."""
        count = len(results) - len(self.assigned)
        self._variables.current.update(zip(self.assigned, results[count:]))
        return list(results[:count])


def _contents(call: Call) -> list[Value | Handle]:
    return [call.scope.content(call.tensor(n)) for n in range(len(call.operator.inputs))]


def _values(contents: Sequence[Value | Handle]) -> list[Value]:
    return [content for content in contents if isinstance(content, Value)]


@converts("IF", takes_complex=True)
def if_(call: Call, b: Builder) -> list[Value]:
    region, arguments = _Region(call, "then_subgraph_index", "else_subgraph_index"), _contents(call)[1:]
    if any(tensor.is_resource for tensor in call.operator.outputs):
        raise UnsupportedError("a variable that is chosen at run time")
    then, otherwise = region.indices
    results = b.branch(
        call.raw(0),
        lambda: _values(region.run(then, arguments, region.held())),
        lambda: _values(region.run(otherwise, arguments, region.held())),
    )
    return region.finish(results)


@converts("WHILE", takes_complex=True)
def while_(call: Call, b: Builder) -> list[Value | Handle]:
    region, initial = _Region(call, "cond_subgraph_index", "body_subgraph_index"), _contents(call)
    condition, body = region.indices
    program = call.scope.program
    if program.variables.assigned_by(program.file.subgraph(condition)):
        raise UnsupportedError("a loop whose condition assigns a variable")
    subgraph = program.file.subgraph(body)
    require(len(subgraph.inputs) == len(subgraph.outputs) == len(initial), "the body does not fit the operands")
    # What the body only hands on is not carried, so that weights and sizes stay constants inside it.
    changing = [n for n, tensor in enumerate(subgraph.inputs) if subgraph.outputs[n] is not tensor]
    changing = [n for n in changing if isinstance(initial[n], Value)]

    def operands(carried: Sequence[Value]) -> list[Value | Handle]:
        now = dict(zip(changing, carried))
        return [now.get(n, content) for n, content in enumerate(initial)]

    def test(carried: list[Value]) -> Value:
        return _values(region.run(condition, operands(carried), carried[len(changing) :]))[0]

    def step(carried: list[Value]) -> list[Value]:
        results = region.run(body, operands(carried), carried[len(changing) :])
        if any(isinstance(old, Handle) and old != new for old, new in zip(initial, results)):
            raise UnsupportedError("a variable that is chosen at run time")
        return _values([*(results[n] for n in changing), *results[len(initial) :]])

    return operands(region.finish(b.loop([*_values([initial[n] for n in changing]), *region.held()], test, step)))


@converts("STABLEHLO_COMPOSITE", takes_complex=True)
def composite(call: Call, b: Builder) -> list[Value | Handle]:
    return call.scope.call(call.option("decomposition_subgraph_index"), _contents(call))


@converts("CALL_ONCE")
def call_once(call: Call, b: Builder) -> list[Value]:
    variables = call.scope.program.variables
    if call.scope.depth:
        raise UnsupportedError("initialization inside a loop or branch")
    call.scope.call(call.option("init_subgraph_index"), [])
    variables.declare_initialized()
    return []


@converts("READ_VARIABLE", takes_complex=True)
def read_variable(call: Call, b: Builder) -> Value:
    return call.scope.program.variables.read(call.scope.handle(call.tensor(0)))


@converts("ASSIGN_VARIABLE", takes_complex=True)
def assign_variable(call: Call, b: Builder) -> list[Value]:
    call.scope.program.variables.current[call.scope.handle(call.tensor(0))] = call.raw(1)
    return []
